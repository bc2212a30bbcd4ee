//! A loopback HTTP(S) server that does as a test says.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;

/// What to do after reading a request.
#[derive(Clone)]
pub enum Then {
    Reply(u16, String),
    /// Status 200, with what this makes of the request's body.
    Answer(Arc<dyn Fn(&str) -> String + Send + Sync>),
    ReplyAndClose,
    Reset,
    Stall,
}

pub struct Server {
    pub url: String,
    /// Its certificate, in PEM.
    pub root: String,
    state: Arc<Mutex<State>>,
    accepting: JoinHandle<()>,
    /// Keeps the port from being given to anyone else once the server stops listening.
    _port: TcpSocket,
}

struct State {
    then: Then,
    requests: Vec<String>,
    connections: usize,
}

impl Server {
    pub fn http(then: Then) -> Self {
        Self::start(false, then)
    }

    pub fn https(then: Then) -> Self {
        Self::start(true, then)
    }

    /// An address that refuses connections.
    pub async fn closed() -> Self {
        let mut server = Self::http(Then::Reset);
        server.stop_listening().await;
        server
    }

    fn start(tls: bool, then: Then) -> Self {
        let bind = |address: SocketAddr| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseport(true).unwrap();
            socket.bind(address).unwrap();
            socket
        };
        let port = bind(([127, 0, 0, 1], 0).into());
        let address = port.local_addr().unwrap();
        let listener = bind(address).listen(16).unwrap();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "the provider that the client uses")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key);
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));

        let state = Arc::new(Mutex::new(State { then, requests: Vec::new(), connections: 0 }));
        let shared = state.clone();
        let accepting = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                shared.lock().unwrap().connections += 1;
                if matches!(shared.lock().unwrap().then, Then::Reset) {
                    socket.set_zero_linger().unwrap();
                }
                if !tls {
                    tokio::spawn(serve(socket, shared.clone()));
                } else if let Ok(stream) = acceptor.accept(socket).await {
                    tokio::spawn(serve(stream, shared.clone()));
                }
            }
        });
        let url = format!("{}://{address}", if tls { "https" } else { "http" });
        Self { url, root: identity.cert.pem(), state, accepting, _port: port }
    }

    pub async fn stop_listening(&mut self) {
        self.accepting.abort();
        assert!((&mut self.accepting).await.is_err());
    }

    pub fn now(&self, then: Then) {
        self.state.lock().unwrap().then = then;
    }

    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }

    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    state: Arc<Mutex<State>>,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") {
            stream.read_line(&mut request).await.ok().filter(|read| *read > 0)?;
        }
        let length =
            request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut request).await.ok()?;
        let then = {
            let mut state = state.lock().unwrap();
            state.requests.push(request.clone());
            match &state.then {
                Then::Answer(answer) => Then::Reply(200, answer(request.split_once("\r\n\r\n")?.1)),
                other => other.clone(),
            }
        };
        let reply = match then {
            Then::Reply(status, body) => {
                format!(
                    "HTTP/1.1 {status} X\r\nlocation: /moved\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                )
            }
            Then::ReplyAndClose => {
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n".into()
            }
            Then::Reset | Then::Answer(_) => return None,
            Then::Stall => std::future::pending().await,
        };
        stream.write_all(reply.as_bytes()).await.ok()?;
        stream.flush().await.ok()?;
    }
}
