//! Postgres wire frames, and which of them commit.

use std::collections::HashSet;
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

    /// Whether the server, after this client frame, finishes what it was sent.
    pub fn ends_batch(&self) -> bool {
        matches!(self.tag, b'Q' | b'S')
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

/// Follows one client's frames. A prepared COMMIT happens at its Execute, not at its Parse.
#[derive(Default)]
pub struct Commits {
    statements: HashSet<Vec<u8>>,
    portals: HashSet<Vec<u8>>,
}

impl Commits {
    /// Whether this frame makes the server commit.
    pub fn commits(&mut self, frame: &Frame) -> bool {
        let mut fields = frame.body.split(|byte| *byte == 0);
        let (first, second) =
            (fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
        let (names, commits) = match frame.tag {
            b'Q' => return holds_commit(first),
            b'E' => return self.portals.contains(first),
            b'P' => (&mut self.statements, holds_commit(second)),
            b'B' => (&mut self.portals, self.statements.contains(second)),
            _ => return false,
        };
        if commits {
            names.insert(first.into());
        } else {
            names.remove(first);
        }
        false
    }
}

/// Whether one of these statements is COMMIT or END, outside quotes and comments.
fn holds_commit(mut sql: &[u8]) -> bool {
    let mut at_start = true;
    while let Some(&byte) = sql.first() {
        let word = |from: &[u8]| {
            from.iter().take_while(|b| b.is_ascii_alphanumeric() || **b == b'_').count()
        };
        let through = |opener: usize, closer: &[u8]| {
            let found = sql[opener..].windows(closer.len()).position(|window| window == closer);
            found.map_or(sql.len(), |at| opener + at + closer.len())
        };
        let (length, starts_next) = match (byte, sql.get(1)) {
            (b';', _) => (1, true),
            (b'-', Some(b'-')) => (through(2, b"\n"), at_start),
            (b'/', Some(b'*')) => (through(2, b"*/"), at_start),
            (b'\'' | b'"', _) => (through(1, &[byte]), false),
            (b'$', _) if sql.get(1 + word(&sql[1..])) == Some(&b'$') => {
                let tag = &sql[..word(&sql[1..]) + 2];
                (through(tag.len(), tag), false)
            }
            _ if byte.is_ascii_whitespace() => (1, at_start),
            _ => (word(sql).max(1), false),
        };
        let (token, rest) = sql.split_at(length);
        if at_start && (token.eq_ignore_ascii_case(b"commit") || token.eq_ignore_ascii_case(b"end"))
        {
            return true;
        }
        (sql, at_start) = (rest, starts_next);
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(tag: u8, body: &str) -> Frame {
        Frame { tag, body: body.into() }
    }

    #[test]
    fn only_a_commit_statement_commits() {
        for sql in ["COMMIT", " commit;", "END", "UPDATE t SET a = $1; /* x */ Commit", "--\nend"] {
            assert!(holds_commit(sql.as_bytes()), "{sql}");
        }
        for sql in [
            "UPDATE t SET state = 'a; COMMIT'",
            "SELECT \"; commit\"",
            "DO $x$ BEGIN NULL; END $x$",
            "SELECT 1 -- ; COMMIT",
            "committed",
            "SELECT '",
        ] {
            assert!(!holds_commit(sql.as_bytes()), "{sql}");
        }
    }

    #[test]
    fn a_prepared_commit_happens_at_each_execute() {
        let mut seen = Commits::default();
        let frames = [
            (frame(b'P', "s1\0COMMIT\0\0\0"), false),
            (frame(b'B', "\0s1\0"), false),
            (frame(b'E', "\0\0\0\0\0"), true),
            (frame(b'P', "\0INSERT INTO t VALUES ($1)\0\0\0"), false),
            (frame(b'B', "\0\0COMMIT\0"), false),
            (frame(b'E', "\0\0\0\0\0"), false),
            (frame(b'B', "\0s1\0"), false),
            (frame(b'E', "\0\0\0\0\0"), true),
        ];
        for (frame, commits) in frames {
            assert_eq!(seen.commits(&frame), commits, "{frame:?}");
        }
    }

    #[test]
    fn channel_binding_is_not_offered() {
        let offer = frame(b'R', "\0\0\0\x0aSCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0");
        assert_eq!(offer.without_channel_binding(), frame(b'R', "\0\0\0\x0aSCRAM-SHA-256\0\0"));
    }
}
