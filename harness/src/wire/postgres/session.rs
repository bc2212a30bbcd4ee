//! One client's frames, read as statements.
//!
//! Each Execute of a pipeline is a statement of its own. Outside a transaction block its writes last
//! only from the Sync that follows, so that is one too.

use std::collections::HashMap;
use std::io;

use tokio::io::AsyncBufRead;

use super::frames::Frame;
use super::sql::{Sql, Verb};
use crate::wire::statement::value;
use crate::wire::{Effect, Protocol, Request, Statement};

/// It fails as it is parsed, so it will do in a Query and in a Parse.
const REFUSED: &str = "SELECT 'the grader refuses this statement'::int";

#[derive(Default)]
pub struct Session {
    prepared: HashMap<Vec<u8>, Sql>,
    portals: HashMap<Vec<u8>, Sql>,
    is_in_block: bool,
    /// The shape of the open transaction's last write. It tells one `COMMIT` from another.
    last_write: Option<String>,
}

impl Protocol for Session {
    async fn request(
        &mut self,
        client: &mut (impl AsyncBufRead + Unpin + Send),
    ) -> io::Result<Request> {
        let mut bytes = Vec::new();
        loop {
            let frame = Frame::read(client).await?;
            bytes.extend(frame.bytes());
            // These go with the Execute that follows: a Bind already takes the snapshot.
            let is_prelude = b"PBDC".contains(&frame.tag);
            let statement = self.follow(&frame);
            if !is_prelude {
                let refusal = statement.as_ref().map(|it| refusal(it, &frame, &bytes));
                let (refusal, continues) = (refusal.unwrap_or_default(), frame.tag == b'E');
                return Ok(Request { bytes, statement, refusal, continues });
            }
        }
    }

    async fn reply(server: &mut (impl AsyncBufRead + Unpin + Send)) -> io::Result<Vec<u8>> {
        Ok(Frame::read(server).await?.without_channel_binding().bytes())
    }
}

fn refusal(statement: &Statement, last: &Frame, request: &[u8]) -> Vec<u8> {
    let frame = |tag, body: String| Frame { tag, body: body.into() }.bytes();
    match last.tag {
        // A COMMIT that fails ends its transaction.
        b'Q' if statement.effect == Effect::Commits => {
            frame(b'Q', format!("ROLLBACK; {REFUSED}\0"))
        }
        b'Q' => frame(b'Q', format!("{REFUSED}\0")),
        // After an error the server skips everything up to the Sync.
        _ => [&frame(b'P', format!("refused\0{REFUSED}\0\0\0")), request].concat(),
    }
}

impl Session {
    fn follow(&mut self, frame: &Frame) -> Option<Statement> {
        let mut fields = frame.body.splitn(3, |byte| *byte == 0);
        let [first, second, rest] = [(); 3].map(|()| fields.next().unwrap_or_default());
        match frame.tag {
            b'Q' => {
                let mut statement = self.execute(&Sql::read(first));
                if !self.is_in_block && self.last_write.take().is_some() {
                    statement.effect = Effect::Commits;
                }
                return Some(statement);
            }
            b'E' => return self.portals.get(first).cloned().map(|sql| self.execute(&sql)),
            b'S' if !self.is_in_block => {
                let shape = format!("sync after {}", self.last_write.take()?);
                return Some(Statement::new("(Sync, which commits)", shape, Effect::Commits));
            }
            b'P' => drop(self.prepared.insert(first.into(), Sql::read(second))),
            b'B' => {
                // One that SQL's own PREPARE made has no Parse.
                let unknown = || Sql::read(&[b"EXECUTE ", second].concat());
                let mut sql = self.prepared.get(second).cloned().unwrap_or_else(unknown);
                let values = values(rest).unwrap_or_default();
                sql.text.extend((!values.is_empty()).then(|| format!(" [{}]", values.join(", "))));
                self.portals.insert(first.into(), sql);
            }
            _ => {}
        }
        None
    }

    fn execute(&mut self, sql: &Sql) -> Statement {
        let (mut effect, mut shape) = (Effect::Nothing, sql.shape.clone());
        for verb in &sql.verbs {
            match *verb {
                Verb::Begins => self.is_in_block = true,
                Verb::Prepares => {}
                Verb::Reads => effect = effect.max(Effect::Reads),
                Verb::MayWrite => {
                    (effect, self.last_write) =
                        (effect.max(Effect::Writes), Some(sql.shape.clone()));
                }
                Verb::RollsBack { chains } => (self.is_in_block, self.last_write) = (chains, None),
                Verb::Commits { chains } => {
                    self.is_in_block = chains;
                    if let Some(write) = self.last_write.take() {
                        (effect, shape) = (Effect::Commits, format!("{shape} after {write}"));
                    }
                }
            }
        }
        Statement::new(&sql.text, shape, effect)
    }
}

/// The parameters of a Bind, from after its two names.
fn values(mut bind: &[u8]) -> Option<Vec<String>> {
    let count =
        |bytes: &mut &[u8]| Some(u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?));
    let formats = count(&mut bind)?;
    bind.split_off(..2 * usize::from(formats))?;
    let parameters = count(&mut bind)?;
    let one = |_| {
        let length = i32::from_be_bytes(bind.split_off(..4)?.try_into().ok()?);
        let Ok(length) = usize::try_from(length) else { return Some("NULL".into()) };
        Some(match bind.split_off(..length)? {
            // No text holds a zero byte, so this is a number in binary.
            number @ [0, ..] if length <= 8 => {
                number.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)).to_string()
            }
            other => value(other),
        })
    };
    (0..parameters).map(one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use Effect::*;

    fn effects(frames: &[(u8, &str)]) -> Vec<Effect> {
        let mut session = Session::default();
        let frames = frames.iter().map(|(tag, body)| Frame { tag: *tag, body: (*body).into() });
        frames.filter_map(|frame| Some(session.follow(&frame)?.effect)).collect()
    }

    #[test]
    fn a_write_commits_outside_a_block_and_a_commit_only_after_a_write() {
        let queries = ["INSERT 1", "BEGIN", "SELECT 1", "COMMIT", "BEGIN; INSERT 1", "COMMIT"];
        let frames = queries.map(|sql| (b'Q', sql));
        assert_eq!(effects(&frames), [Commits, Nothing, Reads, Nothing, Writes, Commits]);
    }

    #[test]
    fn a_prepared_statement_happens_at_each_execute_and_lasts_from_the_sync() {
        let run = [(b'B', "\0s1\0"), (b'E', "\0\0\0\0\0"), (b'S', "")];
        let parse = [(b'P', "s1\0INSERT INTO t VALUES ($1)\0\0\0"), (b'S', "")];
        let frames = [&parse[..], &run, &[(b'Q', "BEGIN")], &run].concat();
        assert_eq!(effects(&frames), [Writes, Commits, Nothing, Writes]);
    }

    #[test]
    fn a_bind_shows_its_values() {
        let bind = b"\0\x01\0\x01\0\x03\0\0\0\x02ab\xff\xff\xff\xff\0\0\0\x04\0\0\x04\xb0";
        assert_eq!(values(bind).unwrap(), ["ab", "NULL", "1200"]);
    }
}
