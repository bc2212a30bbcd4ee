//! Postgres wire frames.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

/// Far above any frame of a scenario.
const MAX_FRAME: usize = 64 << 20;

/// A message after the startup packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Its type.
    pub tag: u8,
    /// What follows its length.
    pub body: Vec<u8>,
}

/// Reads a length, which counts itself, and the bytes that it announces.
pub async fn read_sized(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await? as usize;
    if !(4..=MAX_FRAME).contains(&length) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "not a Postgres frame"));
    }
    let mut body = Vec::new();
    from.take(length as u64 - 4).read_to_end(&mut body).await?;
    if body.len() == length - 4 { Ok(body) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

pub fn sized(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

impl Frame {
    /// Reads one.
    pub async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        Ok(Self { tag: from.read_u8().await?, body: read_sized(from).await? })
    }

    /// As it is on the wire.
    pub fn bytes(&self) -> Vec<u8> {
        [&[self.tag][..], &sized(&self.body)].concat()
    }

    /// Takes SCRAM's channel binding out of the server's offer: the client has no channel to bind.
    pub fn without_channel_binding(mut self) -> Self {
        const SASL: [u8; 4] = 10_u32.to_be_bytes();
        if let (b'R', Some(offer)) = (self.tag, self.body.strip_prefix(&SASL)) {
            let kept =
                offer.split_inclusive(|byte| *byte == 0).filter(|m| !m.ends_with(b"-PLUS\0"));
            self.body = SASL.iter().chain(kept.flatten()).copied().collect();
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(tag: u8, body: &str) -> Frame {
        Frame { tag, body: body.into() }
    }

    #[test]
    fn channel_binding_is_not_offered() {
        let offer = frame(b'R', "\0\0\0\x0aSCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0");
        assert_eq!(offer.without_channel_binding(), frame(b'R', "\0\0\0\x0aSCRAM-SHA-256\0\0"));
    }
}
