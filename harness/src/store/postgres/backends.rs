//! Which of the server's backends serve one worker.
//!
//! Other sandboxes and other people use the server too, so "a backend waits for a lock" says nothing
//! until it is known whose both are. The server names each backend as its connection starts.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufRead, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::mutex::lock;
use crate::wire::postgres::frames::Frame;
use crate::wire::postgres::{Endpoint, Session};
use crate::wire::{Protocol, Request, Stream, Upstream};

/// The kinds of authentication message to which a client says nothing: success, and SASL's last.
const UNANSWERED: [[u8; 4]; 2] = [0_u32.to_be_bytes(), 12_u32.to_be_bytes()];

/// The connections through one proxy.
#[derive(Default)]
pub struct Backends {
    open: Mutex<HashSet<i32>>,
    was_reached: AtomicBool,
}

impl Backends {
    /// The process ids of those that are open.
    pub fn ids(&self) -> Vec<i32> {
        lock(&self.open).iter().copied().collect()
    }

    /// Whether there has ever been one.
    pub fn was_reached(&self) -> bool {
        self.was_reached.load(Ordering::SeqCst)
    }
}

/// An endpoint that keeps a list of its backends.
pub struct Listing {
    pub endpoint: Endpoint,
    pub backends: Arc<Backends>,
}

/// A session, whose backend is on the list for as long as it lives.
pub struct Listed {
    session: Session,
    backends: Arc<Backends>,
    id: Option<i32>,
}

impl Upstream for Listing {
    type Protocol = Listed;

    async fn connect(&self, client: &mut TcpStream) -> io::Result<(Box<dyn Stream>, Listed)> {
        self.backends.was_reached.store(true, Ordering::SeqCst);
        let (mut server, session) = self.endpoint.connect(client).await?;
        let mut listed = Listed { session, backends: Arc::clone(&self.backends), id: None };
        let mut said = Vec::new();
        loop {
            let frame = Frame::read(&mut server).await?.without_channel_binding();
            said.extend(frame.bytes());
            match (frame.tag, frame.body.first_chunk()) {
                (b'R', Some(kind)) if !UNANSWERED.contains(kind) => {
                    client.write_all(&std::mem::take(&mut said)).await?;
                    server.write_all(&Frame::read(client).await?.bytes()).await?;
                    server.flush().await?;
                }
                (b'K', Some(id)) => {
                    listed.id = Some(i32::from_be_bytes(*id));
                    lock(&self.backends.open).extend(listed.id);
                }
                (b'Z' | b'E', _) => {
                    return client.write_all(&said).await.map(|()| (server, listed));
                }
                _ => {}
            }
        }
    }
}

impl Protocol for Listed {
    async fn request(
        &mut self,
        client: &mut (impl AsyncBufRead + Unpin + Send),
    ) -> io::Result<Request> {
        self.session.request(client).await
    }

    async fn reply(server: &mut (impl AsyncBufRead + Unpin + Send)) -> io::Result<Vec<u8>> {
        Session::reply(server).await
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        lock(&self.backends.open).retain(|id| Some(*id) != self.id);
    }
}
