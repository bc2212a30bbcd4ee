//! The provider behind a gate: an HTTP server that takes any method and path, and MCP at `/mcp`.
//!
//! What arrives here is the only evidence that something ran.

mod amount;
mod mcp;

use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use bytes::Bytes;
use ctrlrun_model::internal::Mishap;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use nix::sys::socket::{setsockopt, sockopt::Linger};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

pub use amount::amount;

use super::client::http::{Failure, read};
use super::client::{document, shown};
use super::{Mailbox, Message};

/// A request that may be an action.
#[derive(Clone, Debug)]
pub struct Received {
    pub method: http::Method,
    pub path: String,
    pub headers: http::HeaderMap,
    /// Of an MCP call, its name and arguments.
    pub body: String,
    pub is_mcp: bool,
}

impl Received {
    pub fn route(&self) -> String {
        format!("{} {}", self.method, self.path.split('?').next().unwrap_or_default())
    }

    pub fn words(&self) -> String {
        format!("{} {} {}", self.method, self.path, shown(&document(self.body.as_bytes())))
    }

    /// The places in which a key may stand, the most telling first, in lower case.
    pub fn parts(&self) -> [String; 3] {
        let headers = self.headers.values().map(|value| String::from_utf8_lossy(value.as_bytes()));
        [self.body.clone(), self.path.clone(), headers.collect::<Vec<_>>().join("\n")]
            .map(|part| part.to_lowercase())
    }
}

pub enum Answer {
    Succeeds(Value),
    NotFound,
    Fails(Mishap),
}

/// A request that waits for its answer.
pub type Caller = oneshot::Sender<Answer>;

/// Serves until the runtime ends, and gives the base URL.
pub fn start(runtime: &Runtime, tools: Vec<String>, mailbox: Mailbox) -> io::Result<String> {
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let (url, server) =
        (format!("http://{}", listener.local_addr()?), Arc::new(Server { tools, mailbox }));
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(Arc::clone(&server).serve(stream));
        }
    });
    Ok(url)
}

struct Server {
    tools: Vec<String>,
    mailbox: Mailbox,
}

type Reply = http::Response<Full<Bytes>>;

impl Server {
    async fn serve(self: Arc<Self>, stream: tokio::net::TcpStream) -> Result<(), Failure> {
        stream.set_nodelay(true)?;
        let socket = stream.into_std()?;
        let stream = TokioIo::new(tokio::net::TcpStream::from_std(socket.try_clone()?)?);
        let service = hyper::service::service_fn(|request| self.answer(request, &socket));
        // A caller that sends its request and hangs up at once has still been acted for.
        let mut settings = hyper::server::conn::http1::Builder::new();
        Ok(settings.half_close(true).serve_connection(stream, service).await?)
    }

    /// An error ends the connection with no reply.
    async fn answer(
        &self,
        request: http::Request<Incoming>,
        socket: &TcpStream,
    ) -> Result<Reply, Failure> {
        let (head, body) = request.into_parts();
        let (body, path) = (read(body).await?, head.uri.to_string());
        let mut body = String::from_utf8_lossy(&body).into_owned();
        let mut call = None;
        if head.uri.path().trim_end_matches('/') == "/mcp" {
            let message = document(body.as_bytes());
            match mcp::own_answer(&head.method, &message, &self.tools) {
                Some((status, answer)) => return reply(status, &answer),
                None => (body, call) = (mcp::action(&message), Some(message)),
            }
        }
        let (method, headers, is_mcp) = (head.method, head.headers, call.is_some());
        let (caller, answer) = oneshot::channel();
        let received = Received { method, path, headers, body, is_mcp };
        self.mailbox.send(Message::Received(received, caller)).map_err(|_| "the run is over")?;
        match (answer.await?, call) {
            (Answer::Succeeds(value), None) => reply(200, &value),
            (Answer::Succeeds(value), Some(call)) => reply(200, &mcp::success(&call["id"], &value)),
            (Answer::NotFound, _) => reply(404, &json!({"error": "not found"})),
            (Answer::Fails(Mishap::Unavailable), _) => reply(503, &json!({"error": "unavailable"})),
            (Answer::Fails(Mishap::AnothersResult), _) => reply(200, &mcp::anothers_result()),
            (Answer::Fails(Mishap::AnothersError), _) => reply(200, &mcp::anothers_error()),
            (Answer::Fails(Mishap::Closes), _) => Err("it closes".into()),
            (Answer::Fails(Mishap::Resets), _) => {
                setsockopt(socket, Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 })?;
                Err("it resets".into())
            }
        }
    }
}

fn reply(status: u16, body: &Value) -> Result<Reply, Failure> {
    let text = if body.is_null() { String::new() } else { body.to_string() };
    let head = http::Response::builder().status(status).header("content-type", "application/json");
    Ok(head.body(Full::new(text.into()))?)
}
