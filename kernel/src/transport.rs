//! An HTTP(S) client for executors that says [`NotExecuted`] only on evidence.
//!
//! A failure proves that nothing happened only if it arose while connecting (DNS, TCP or the TLS
//! handshake), inside an executor, before any request was offered in that run or on that
//! [`Connection`]. Every other failure keeps its own error, and the effect becomes ambiguous. No
//! setting widens this. Requests are never retried and redirects never followed.
//!
//! ```no_run
//! # async fn refund() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
//! use ctrlrun_kernel::transport::{Client, Request};
//!
//! let request = Request::post("https://pay.example/refunds")
//!     .header("idempotency-key", ctrlrun_kernel::idempotency_token()?)
//!     .body(r#"{"payment": "pay_1"}"#)?;
//! let reply = Client::new().send(request).await?;
//! # Ok(()) }
//! ```

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use bytes::Bytes;
use http::{HeaderValue, Method, Uri, header};
pub use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use crate::NotExecuted;
use crate::run::Run;

static SYSTEM_ROOTS: LazyLock<Arc<ClientConfig>> =
    LazyLock::new(|| trusting(rustls_native_certs::load_native_certs().certs));

/// Why a request got no reply. An HTTP error status is a reply.
///
/// Return it from the executor unchanged, with `?`, so that the gate can read it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Connecting failed, and nothing had been sent before.
    #[error(transparent)]
    NotExecuted(NotExecuted),
    /// Connecting failed, which proves nothing: something was sent earlier, or no executor is running.
    #[error(transparent)]
    Connect(io::Error),
    /// The request was offered, and no whole reply came in time.
    #[error("no reply within {0:?}")]
    Timeout(Duration),
    /// The request was offered, and the connection broke or the reply was malformed or too long.
    #[error("the exchange failed: {0}")]
    Exchange(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The URL or the certificates cannot be used.
    #[error("{0}")]
    Invalid(&'static str),
}

impl Run {
    /// Whether the error that the executor returned settles this run as `failed`.
    ///
    /// Causes are not searched: a nested call's `NotExecuted` says nothing of the call round it.
    pub fn nothing_happened(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        match error.downcast_ref() {
            // The executor may have kept this error, sent something else, and then returned it.
            Some(Error::NotExecuted(_)) => !self.has_offered(),
            _ => error.is::<NotExecuted>(),
        }
    }
}

/// Settings for requests. It holds no connection and is cheap to clone.
#[derive(Debug, Clone)]
pub struct Client {
    timeout: Duration,
    reply_limit: usize,
    roots: Option<Arc<ClientConfig>>,
    for_executors: bool,
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl Client {
    /// Waits 30 s, takes replies of up to 16 MiB, and trusts the system's certificates.
    pub fn new() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            reply_limit: 16 << 20,
            roots: None,
            for_executors: true,
        }
    }

    /// For fetching keys and feeds. They are no part of any action, so they mark no run.
    pub(crate) fn for_credentials() -> Self {
        Self {
            timeout: Duration::from_secs(5),
            reply_limit: 1 << 20,
            roots: None,
            for_executors: false,
        }
    }

    /// How long to wait for a connection, and then again for the whole reply.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The longest body to accept, in bytes.
    #[must_use]
    pub fn with_reply_limit(self, reply_limit: usize) -> Self {
        Self { reply_limit, ..self }
    }

    /// Trusts these PEM certificates instead of the system's.
    pub fn with_roots(self, pem: &[u8]) -> Result<Self, Error> {
        match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
            Ok(roots) if !roots.is_empty() => Ok(Self { roots: Some(trusting(roots)), ..self }),
            _ => Err(Error::Invalid("the roots are not PEM certificates")),
        }
    }

    /// Sends one request on a connection of its own.
    pub async fn send(&self, request: Request<impl Into<Bytes>>) -> Result<Response<Bytes>, Error> {
        self.connection().send(request).await
    }

    /// [`Client::send`] for a blocking executor.
    pub fn send_blocking(
        &self,
        request: Request<impl Into<Bytes>>,
    ) -> Result<Response<Bytes>, Error> {
        let (request, run) = (request.map(Into::<Bytes>::into), Run::current());
        let send = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .map_err(Error::Connect)?;
            let reply = match run {
                Some(run) => runtime.block_on(run.scope(self.send(request))),
                None => runtime.block_on(self.send(request)),
            };
            // A name lookup that has timed out would otherwise be waited for.
            runtime.shutdown_background();
            reply
        };
        // The calling thread may already be driving a runtime, and cannot enter a second.
        std::thread::scope(|threads| threads.spawn(send).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// A connection that opens on first use and stays open between requests.
    pub fn connection(&self) -> Connection {
        Connection { client: self.clone(), link: None, used: false }
    }

    async fn connect(&self, origin: &Origin) -> io::Result<Link> {
        let connect = async {
            let socket = TcpStream::connect((origin.host.as_str(), origin.port)).await?;
            socket.set_nodelay(true)?;
            if !origin.tls {
                return Link::over(socket, origin).await;
            }
            let name = ServerName::try_from(origin.host.clone()).map_err(io::Error::other)?;
            let roots = self.roots.clone().unwrap_or_else(|| SYSTEM_ROOTS.clone());
            Link::over(tokio_rustls::TlsConnector::from(roots).connect(name, socket).await?, origin)
                .await
        };
        timeout(self.timeout, connect).await?.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot connect to {}:{}: {error}", origin.host, origin.port),
            )
        })
    }
}

/// A kept-alive connection. It reconnects when the server has closed it or the URL names another.
///
/// Once it has offered a request it never says [`NotExecuted`] again, in any run.
#[derive(Debug)]
pub struct Connection {
    client: Client,
    link: Option<Link>,
    used: bool,
}

impl Connection {
    /// Sends one request and reads the whole reply.
    pub async fn send(
        &mut self,
        request: Request<impl Into<Bytes>>,
    ) -> Result<Response<Bytes>, Error> {
        let (origin, request) = split(with_length(request.map(Into::into)).map(Full::new))?;
        // The link is put back only after a whole exchange, so a broken or cancelled one is closed.
        let mut kept = self.link.take().filter(|link| link.origin == origin);
        if let Some(link) = &mut kept
            && !matches!(timeout(self.client.timeout, link.sender.ready()).await, Ok(Ok(())))
        {
            kept = None;
        }
        let mut link = match kept {
            Some(link) => link,
            None => self.client.connect(&origin).await.map_err(|error| self.judge(error))?,
        };

        // Marked before the write: a write that fails may still have sent some of it.
        self.used = true;
        if self.client.for_executors {
            Run::mark_offered();
        }
        let exchange = async {
            let (head, body) = link.sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, self.client.reply_limit).collect().await?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        let reply = timeout(self.client.timeout, exchange)
            .await
            .map_err(|_| Error::Timeout(self.client.timeout))?
            .map_err(Error::Exchange)?;
        self.link = Some(link);
        Ok(reply)
    }

    fn judge(&self, failed_connect: io::Error) -> Error {
        if !self.used && Run::current().is_some_and(|run| !run.has_offered()) {
            Error::NotExecuted(NotExecuted::caused_by(failed_connect))
        } else {
            Error::Connect(failed_connect)
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
struct Origin {
    tls: bool,
    host: String,
    port: u16,
}

/// An open socket, and the task that drives it.
#[derive(Debug)]
struct Link {
    origin: Origin,
    sender: SendRequest<Full<Bytes>>,
    task: AbortHandle,
}

impl Link {
    async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        origin: &Origin,
    ) -> io::Result<Self> {
        let (sender, connection) =
            http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        Ok(Self { origin: origin.clone(), sender, task: tokio::spawn(connection).abort_handle() })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// RFC 9110 §8.6: a method that expects content states its length even when there is none. hyper
/// leaves it out then, and some servers answer 411.
fn with_length(mut request: Request<Bytes>) -> Request<Bytes> {
    let expects_content = [Method::POST, Method::PUT, Method::PATCH].contains(request.method());
    let is_chunked = request.headers().contains_key(header::TRANSFER_ENCODING);
    if expects_content && request.body().is_empty() && !is_chunked {
        request.headers_mut().entry(header::CONTENT_LENGTH).or_insert(0.into());
    }
    request
}

/// Moves the URL's origin out of the request line and into the `Host` header.
fn split<B>(mut request: Request<B>) -> Result<(Origin, Request<B>), Error> {
    let uri = request.uri().clone();
    let (tls, authority) = match (uri.scheme_str(), uri.authority()) {
        (Some("http"), Some(authority)) => (false, authority),
        (Some("https"), Some(authority)) => (true, authority),
        _ => return Err(Error::Invalid("the URL must start with http:// or https://")),
    };
    if authority.as_str().contains('@') {
        return Err(Error::Invalid("credentials go in a header, not in the URL"));
    }
    let port = match authority.port_u16() {
        Some(port) => port,
        None if authority.as_str() != authority.host() => {
            return Err(Error::Invalid("bad port in the URL"));
        }
        None if tls => 443,
        None => 80,
    };
    let host = HeaderValue::from_str(authority.as_str())
        .map_err(|_| Error::Invalid("bad host in the URL"))?;
    request.headers_mut().entry(header::HOST).or_insert(host);
    *request.uri_mut() = uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    Ok((Origin { tls, host: authority.host().trim_matches(['[', ']']).to_owned(), port }, request))
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no C++ compiler")]
fn trusting(certificates: Vec<CertificateDer<'static>>) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
    Arc::new(config)
}
