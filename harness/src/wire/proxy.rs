//! A loopback proxy in front of a store's server. Workers reach it in plain text.

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use ctrlrun_model::internal::{Fault, Loss};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::{Statement, Tap};
use crate::mutex::lock;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// A server, and how a connection to it starts.
pub trait Upstream: Send + Sync + 'static {
    type Protocol: Protocol;

    fn connect(
        &self,
        client: &mut TcpStream,
    ) -> impl Future<Output = io::Result<(Box<dyn Stream>, Self::Protocol)>> + Send;
}

/// Follows one connection.
pub trait Protocol: Send {
    fn request(
        &mut self,
        client: &mut (impl AsyncBufRead + Unpin + Send),
    ) -> impl Future<Output = io::Result<Request>> + Send;

    /// Some more of what the server says, as the client is to get it.
    fn reply(
        server: &mut (impl AsyncBufRead + Unpin + Send),
    ) -> impl Future<Output = io::Result<Vec<u8>>> + Send;
}

/// A client's messages, up to the next place at which it can be held.
#[derive(Debug, Default)]
pub struct Request {
    pub bytes: Vec<u8>,
    pub statement: Option<Statement>,
    /// What makes the server answer the statement with an error. Its own state then agrees with
    /// what the client hears, which a made-up error would not see to.
    pub refusal: Vec<u8>,
    /// Whether the client sends more before it waits for the reply.
    pub continues: bool,
}

pub struct Proxy {
    pub port: u16,
    is_down: Arc<AtomicBool>,
    connections: Arc<Mutex<JoinSet<io::Result<()>>>>,
    runtime: Runtime,
}

impl Proxy {
    pub fn start(upstream: impl Upstream, tap: Arc<Tap>) -> io::Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let port = listener.local_addr()?.port();
        let proxy = Self { port, is_down: Arc::default(), connections: Arc::default(), runtime };
        let (is_down, connections) = (Arc::clone(&proxy.is_down), Arc::clone(&proxy.connections));
        let upstream = Arc::new(upstream);
        proxy.runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut connections = lock(&connections);
                while connections.try_join_next().is_some() {}
                if !is_down.load(Ordering::SeqCst) {
                    connections.spawn(relay(client, Arc::clone(&upstream), Arc::clone(&tap)));
                }
            }
        });
        Ok(proxy)
    }

    /// Ends every connection, and says how many were open. What was held is never delivered.
    pub fn sever(&self) -> usize {
        let mut connections = std::mem::take(&mut *lock(&self.connections));
        while connections.try_join_next().is_some() {}
        let open = connections.len();
        self.runtime.block_on(connections.shutdown());
        open
    }

    /// While it is down it has no connection, and hangs up on each new one.
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::SeqCst);
        if is_down {
            self.sever();
        }
    }
}

/// What the two directions of a connection tell each other.
#[derive(Default)]
struct Link {
    /// The client hears nothing more.
    is_muted: AtomicBool,
    hang_up: Notify,
    late: OnceLock<Arc<()>>,
}

async fn relay<U: Upstream>(
    mut client: TcpStream,
    upstream: Arc<U>,
    tap: Arc<Tap>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (server, protocol) = upstream.connect(&mut client).await?;
    let (from_server, mut to_server) = tokio::io::split(server);
    let ((from_client, mut to_client), link) = (client.split(), Link::default());
    let forward = async {
        let from_client = BufReader::new(from_client);
        let _ = forward(protocol, from_client, &mut to_server, &tap, &link).await;
        // The client is let go only once the server has closed, so the statement's fate is settled
        // by then: a tear has the same effect on every run.
        to_server.shutdown().await?;
        std::future::pending().await
    };
    let backward = async {
        let mut from_server = BufReader::new(from_server);
        tokio::select! {
            ended = backward::<U::Protocol>(&mut from_server, &mut to_client, &link) => return ended,
            () = link.hang_up.notified() => to_client.shutdown().await?,
        }
        tokio::io::copy(&mut from_server, &mut tokio::io::sink()).await.map(drop)
    };
    tokio::select! {
        ended = forward => ended,
        ended = backward => ended,
    }
}

async fn forward(
    mut protocol: impl Protocol,
    mut client: BufReader<impl AsyncRead + Unpin + Send>,
    server: &mut (impl AsyncWrite + Unpin),
    tap: &Tap,
    link: &Link,
) -> io::Result<()> {
    let mut batch = Vec::new();
    loop {
        let mut request = protocol.request(&mut client).await?;
        match request.statement.as_ref().and_then(|statement| tap.meet(statement)) {
            None => batch.append(&mut request.bytes),
            Some(Fault::Tear(Loss::Refused)) => batch.append(&mut request.refusal),
            Some(Fault::Hold) => {
                send(server, &mut batch).await?;
                tap.released().await;
                batch = request.bytes;
            }
            Some(Fault::Tear(loss)) => {
                link.is_muted.store(true, Ordering::SeqCst);
                send(server, &mut batch).await?;
                if loss == Loss::Request {
                    return Ok(());
                }
                batch.append(&mut request.bytes);
                while request.continues {
                    request = protocol.request(&mut client).await?;
                    batch.append(&mut request.bytes);
                }
                if loss == Loss::Late {
                    link.late.get_or_init(|| tap.late_connection());
                    link.hang_up.notify_one();
                    tap.released().await;
                }
                return send(server, &mut batch).await;
            }
        }
        if client.buffer().is_empty() || !request.continues {
            send(server, &mut batch).await?;
        }
    }
}

async fn send(server: &mut (impl AsyncWrite + Unpin), batch: &mut Vec<u8>) -> io::Result<()> {
    server.write_all(&std::mem::take(batch)).await?;
    server.flush().await
}

async fn backward<P: Protocol>(
    server: &mut BufReader<impl AsyncRead + Unpin + Send>,
    client: &mut (impl AsyncWrite + Unpin),
    link: &Link,
) -> io::Result<()> {
    let mut batch = Vec::new();
    loop {
        batch.extend(P::reply(server).await?);
        if server.buffer().is_empty() && !link.is_muted.load(Ordering::SeqCst) {
            client.write_all(&std::mem::take(&mut batch)).await?;
        }
    }
}
