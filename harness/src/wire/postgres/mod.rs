//! A loopback proxy in front of Postgres that tears connections at a chosen COMMIT.
//!
//! Drivers reach it in plain text. It speaks to the server as the user's URL says.

pub mod frames;
mod upstream;

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ctrlrun_model::internal::{Loss, Tear};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::Wire;
use crate::process::lock;
use crate::store::postgres::Server;
use frames::{Commits, Frame, read_sized, sized};
use upstream::Upstream;

#[derive(Default)]
struct Plan {
    commits: usize,
    tear: Option<Tear>,
}

impl Plan {
    fn count(&mut self) -> Option<Loss> {
        self.commits += 1;
        self.tear.filter(|tear| tear.commit == self.commits).map(|tear| tear.loss)
    }
}

pub struct Proxy {
    url: String,
    plan: Arc<Mutex<Plan>>,
    connections: Arc<Mutex<JoinSet<io::Result<()>>>>,
    runtime: Runtime,
}

impl Proxy {
    pub fn start(server: &Server, schema: &str) -> io::Result<Self> {
        let upstream = Arc::new(Upstream::new(&server.options)?);
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let url = server.url(schema, Some(listener.local_addr()?.port()));
        let proxy = Self { url, plan: Arc::default(), connections: Arc::default(), runtime };
        let (plan, connections) = (Arc::clone(&proxy.plan), Arc::clone(&proxy.connections));
        proxy.runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                lock(&connections).spawn(relay(client, Arc::clone(&upstream), Arc::clone(&plan)));
            }
        });
        Ok(proxy)
    }
}

impl Wire for Proxy {
    fn url(&self) -> &str {
        &self.url
    }

    fn arm(&self, tear: Option<Tear>) {
        *lock(&self.plan) = Plan { commits: 0, tear };
    }

    fn disarm(&self) -> usize {
        std::mem::take(&mut *lock(&self.plan)).commits
    }

    fn sever(&self) -> usize {
        let mut connections = std::mem::take(&mut *lock(&self.connections));
        while connections.try_join_next().is_some() {}
        let open = connections.len();
        self.runtime.block_on(connections.shutdown());
        open
    }
}

async fn relay(
    mut client: TcpStream,
    upstream: Arc<Upstream>,
    plan: Arc<Mutex<Plan>>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut startup = read_sized(&mut client).await?;
    while upstream::asks_for_encryption(&startup) {
        client.write_all(b"N").await?;
        startup = read_sized(&mut client).await?;
    }
    let (from_server, mut to_server) = tokio::io::split(upstream.connect().await?);
    to_server.write_all(&sized(&startup)).await?;
    to_server.flush().await?;
    let (from_client, to_client) = client.split();
    let muted = AtomicBool::new(false);
    let forward = async {
        let _ = forward(BufReader::new(from_client), &mut to_server, &plan, &muted).await;
        // The client is let go only once the server has closed, so the transaction's fate is
        // settled by then: a tear has the same effect on every run.
        to_server.shutdown().await?;
        std::future::pending().await
    };
    tokio::select! {
        ended = forward => ended,
        ended = backward(BufReader::new(from_server), to_client, &muted) => ended,
    }
}

async fn forward(
    mut client: BufReader<impl AsyncRead + Unpin>,
    server: &mut (impl AsyncWrite + Unpin),
    plan: &Mutex<Plan>,
    muted: &AtomicBool,
) -> io::Result<()> {
    let (mut commits, mut batch) = (Commits::default(), Vec::new());
    loop {
        let frame = Frame::read(&mut client).await?;
        let loss = if commits.commits(&frame) { lock(plan).count() } else { None };
        muted.fetch_or(loss.is_some(), Ordering::SeqCst);
        if loss == Some(Loss::Commit) {
            return Ok(());
        }
        batch.extend(frame.bytes());
        let last = muted.load(Ordering::SeqCst) && frame.ends_batch();
        if last || client.buffer().is_empty() {
            server.write_all(&std::mem::take(&mut batch)).await?;
            server.flush().await?;
        }
        if last {
            return Ok(());
        }
    }
}

async fn backward(
    mut server: BufReader<impl AsyncRead + Unpin>,
    mut client: impl AsyncWrite + Unpin,
    muted: &AtomicBool,
) -> io::Result<()> {
    let mut batch = Vec::new();
    loop {
        batch.extend(Frame::read(&mut server).await?.without_channel_binding().bytes());
        if server.buffer().is_empty() && !muted.load(Ordering::SeqCst) {
            client.write_all(&std::mem::take(&mut batch)).await?;
        }
    }
}
