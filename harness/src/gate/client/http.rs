//! One HTTP request, on a connection of its own, and never sent again.

use std::error::Error;
use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{MAX_REPLY, Response, document};

pub type Failure = Box<dyn Error + Send + Sync>;

pub struct Outgoing {
    pub address: SocketAddr,
    pub method: String,
    pub path: String,
    /// A later one replaces an earlier one of its name.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Outgoing {
    /// Returns once the reply's head has come.
    pub async fn open(self) -> Result<http::Response<Incoming>, Failure> {
        let builder = http::Request::builder().method(self.method.as_str()).uri(self.path);
        let mut request = builder.body(Full::new(Bytes::from(self.body)))?;
        for (name, value) in
            [("host".into(), self.address.to_string())].into_iter().chain(self.headers)
        {
            request.headers_mut().insert(name.parse::<http::HeaderName>()?, value.parse()?);
        }
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let mut settings = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) =
            settings.title_case_headers(true).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }

    pub async fn send(self) -> Result<Response, Failure> {
        let (head, body) = self.open().await?.into_parts();
        Ok(Response::of_http(Some(head.status.as_u16()), document(&read(body).await?)))
    }
}

pub async fn read(body: Incoming) -> Result<Bytes, Failure> {
    Ok(Limited::new(body, MAX_REPLY).collect().await?.to_bytes())
}

/// Shows `hear` the data of each event of a stream, until it has had enough.
pub async fn read_events(
    body: Incoming,
    mut hear: impl FnMut(&[u8]) -> bool,
) -> Result<(), Failure> {
    let (mut body, mut unread, mut data) = (Limited::new(body, MAX_REPLY), Vec::new(), Vec::new());
    while let Some(frame) = body.frame().await {
        unread.extend(frame?.into_data().unwrap_or_default());
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let line: Vec<u8> = unread.drain(..=end).collect();
            if let Some(more) = line.strip_prefix(b"data:") {
                data.extend(more);
            } else if line.trim_ascii().is_empty() && !hear(&std::mem::take(&mut data)) {
                return Ok(());
            }
        }
    }
    Ok(())
}
