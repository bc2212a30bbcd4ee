//! The protocol's messages, over a socket that may be encrypted.

use std::io::{self, Read, Write};
use std::ops::Range;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{DataRowBody, ErrorFields, Message};
use rustls::{ClientConnection, Stream};

use crate::socket::{Dialled, Patience, Patient};
use crate::{Error, certificate, tls};

/// Postgres sends no message longer than this. Another kind of server can seem to.
const MOST_MESSAGE_BYTES: u32 = 1 << 30;

pub struct Wire {
    pub socket: Patient,
    tls: Option<Box<ClientConnection>>,
    received: BytesMut,
    chunk: Box<[u8]>,
}

impl Wire {
    pub fn new((socket, handshake): Dialled, patience: Patience) -> Result<Self, Error> {
        let mut socket = Patient { socket, patience };
        let tls = handshake.map(|(config, name)| {
            let mut tls = ClientConnection::new(config, name).map_err(io::Error::other)?;
            tls.complete_io(&mut socket).map(|_| Box::new(tls))
        });
        let tls = tls.transpose().map_err(tls::failed_handshake)?;
        Ok(Self { socket, tls, received: BytesMut::new(), chunk: vec![0; 64 * 1024].into() })
    }

    /// What binds a login to this TLS connection, if anything can.
    pub fn end_point(&self) -> Option<Vec<u8>> {
        certificate::end_point(self.tls.as_ref()?.peer_certificates()?.first()?)
    }

    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> io::Result<()> {
        let mut bytes = BytesMut::new();
        write(&mut bytes)?;
        match &mut self.tls {
            None => self.socket.write_all(&bytes),
            Some(tls) => {
                let mut stream = Stream::new(&mut **tls, &mut self.socket);
                stream.write_all(&bytes).and_then(|()| stream.flush())
            }
        }
    }

    pub fn receive(&mut self) -> io::Result<Message> {
        loop {
            if let [_, a, b, c, d, ..] = self.received[..]
                && u32::from_be_bytes([a, b, c, d]) > MOST_MESSAGE_BYTES
            {
                return Err(unexpected());
            }
            if let Some(message) = Message::parse(&mut self.received)? {
                return Ok(message);
            }
            let length = match &mut self.tls {
                None => self.socket.read(&mut self.chunk),
                Some(tls) => Stream::new(&mut **tls, &mut self.socket).read(&mut self.chunk),
            };
            match length? {
                0 => return Err(io::Error::other("the server closed the connection")),
                length => self.received.extend_from_slice(&self.chunk[..length]),
            }
        }
    }
}

pub fn unexpected() -> io::Error {
    io::Error::other("the server's answer is not in Postgres's protocol")
}

/// An error or a notice from the server.
#[derive(Default)]
pub struct Report {
    pub severity: String,
    code: String,
    message: String,
}

impl Report {
    pub fn read(mut fields: ErrorFields<'_>) -> io::Result<Self> {
        let mut report = Self::default();
        while let Some(field) = fields.next()? {
            let part = match field.type_() {
                // `V` follows `S`, and is not translated. A pooler sends only `S`.
                b'S' | b'V' => &mut report.severity,
                b'C' => &mut report.code,
                b'M' => &mut report.message,
                _ => continue,
            };
            *part = String::from_utf8_lossy(field.value_bytes()).into_owned();
        }
        Ok(report)
    }
}

impl From<Report> for Error {
    fn from(Report { code, message, .. }: Report) -> Self {
        Self::Server { code, message }
    }
}

/// A row of a result. Its values are text.
pub struct Row {
    body: DataRowBody,
    columns: Vec<Option<Range<usize>>>,
}

impl Row {
    pub(crate) fn new(body: DataRowBody) -> io::Result<Self> {
        Ok(Self { columns: body.ranges().collect()?, body })
    }

    /// A column, or `None` for NULL.
    pub fn bytes(&self, column: usize) -> Option<&[u8]> {
        self.body.buffer().get(self.columns.get(column)?.clone()?)
    }

    /// The same, as text.
    pub fn text(&self, column: usize) -> Option<std::borrow::Cow<'_, str>> {
        self.bytes(column).map(String::from_utf8_lossy)
    }
}
