//! The Redis protocol, as far as the proxy has to follow it.
//!
//! Commands look the same in RESP2 and RESP3, and replies are passed on as they come.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::net::TcpStream;

use super::proxy::Stream;
use super::statement::value;
use super::{Effect, Protocol, Request, Statement, Upstream};
use crate::mutex::lock;

/// Far above any command of a scenario.
const MAX_COMMAND: u64 = 64 << 20;

const HOUSEKEEPING: &str = "auth client command config discard echo function hello info module ping \
    psubscribe punsubscribe quit readonly reset script select subscribe time unsubscribe unwatch";
/// Any other command may write.
const READS: &str = "eval_ro evalsha_ro exists fcall_ro get getrange hexists hget hgetall hkeys hlen \
    hmget hscan hvals json.get keys lindex llen lrange mget pttl scan scard sismember smembers \
    smismember sscan strlen ttl type watch xlen xrange xread zcard zcount zrange zrangebyscore zscore";

/// A command's name and arguments.
pub type Command = Vec<Vec<u8>>;

pub struct Endpoint {
    pub host: String,
    pub port: u16,
    /// Where the commands that may write are kept, if they have to be undone.
    pub writes: Option<Arc<Mutex<Vec<Command>>>>,
}

impl Upstream for Endpoint {
    type Protocol = Session;

    async fn connect(&self, _: &mut TcpStream) -> io::Result<(Box<dyn Stream>, Session)> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        Ok((Box::new(stream), Session { queued: None, writes: self.writes.clone() }))
    }
}

#[derive(Default)]
pub struct Session {
    /// What has come since `MULTI`. All of it happens at `EXEC`.
    queued: Option<Vec<Statement>>,
    writes: Option<Arc<Mutex<Vec<Command>>>>,
}

impl Protocol for Session {
    async fn request(
        &mut self,
        client: &mut (impl AsyncBufRead + Unpin + Send),
    ) -> io::Result<Request> {
        let (command, bytes) = read_command(&mut client.take(MAX_COMMAND)).await?;
        let name = command.first().map(|name| value(name).to_lowercase()).unwrap_or_default();
        let own = statement(&name, &command);
        if let Some(writes) = self.writes.as_ref().filter(|_| own.effect == Effect::Commits) {
            lock(writes).push(command);
        }
        let mut refusal = &["the grader refuses this command"][..];
        let statement = match (name.as_str(), self.queued.take()) {
            ("multi", None) => {
                self.queued = Some(Vec::new());
                None
            }
            ("exec", Some(queued)) => {
                // With an argument it fails, and discards the transaction.
                refusal = &["EXEC", "refused"];
                Some(transaction(&queued))
            }
            ("discard" | "reset", _) | (_, None) => Some(own),
            (_, Some(queued)) => {
                self.queued = Some(queued.into_iter().chain([own]).collect());
                None
            }
        };
        Ok(Request { bytes, statement, refusal: encode(refusal), continues: false })
    }

    async fn reply(server: &mut (impl AsyncBufRead + Unpin + Send)) -> io::Result<Vec<u8>> {
        let bytes = server.fill_buf().await?.to_vec();
        server.consume(bytes.len());
        if bytes.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
    }
}

pub fn encode(command: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", command.len()).into_bytes();
    for word in command.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

/// A command, and its bytes as they came.
async fn read_command(client: &mut (impl AsyncBufRead + Unpin)) -> io::Result<(Command, Vec<u8>)> {
    let mut bytes = Vec::new();
    let Some(count) = read_length(client, b'*', &mut bytes).await? else {
        let inline = bytes.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        return Ok((inline.map(Vec::from).collect(), bytes));
    };
    let mut command = Vec::new();
    for _ in 0..count {
        let length = read_length(client, b'$', &mut bytes).await?;
        let (length, start) = (length.ok_or(io::ErrorKind::InvalidData)?, bytes.len());
        let wanted = u64::from(length) + 2;
        if client.take(wanted).read_to_end(&mut bytes).await? as u64 != wanted {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        command.push(bytes[start..bytes.len() - 2].into());
    }
    Ok((command, bytes))
}

/// Adds a line to `bytes`, and gives its number if it starts with `mark`.
async fn read_length(
    client: &mut (impl AsyncBufRead + Unpin),
    mark: u8,
    bytes: &mut Vec<u8>,
) -> io::Result<Option<u32>> {
    let start = bytes.len();
    client.read_until(b'\n', bytes).await?;
    let line = bytes[start..].strip_suffix(b"\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(line.strip_prefix(&[mark]).and_then(|it| str::from_utf8(it).ok()?.trim_end().parse().ok()))
}

fn statement(name: &str, command: &Command) -> Statement {
    let is_in = |list: &str| list.split_whitespace().any(|it| it == name);
    if name.is_empty() || is_in(HOUSEKEEPING) {
        // Its arguments may be a password.
        return Statement::new(&name.to_uppercase(), name.into(), Effect::Nothing);
    }
    let words: Vec<_> = command.iter().map(|word| value(word)).collect();
    let is_script = name.starts_with("eval") || name.starts_with("fcall");
    let subject = words.get(1).map_or("", String::as_str);
    // A key's first parts say what it is for. From the first with a digit on, they say whose it is.
    let parts = subject.split(|c: char| !c.is_alphanumeric());
    let purpose = parts.take_while(|part| is_script || part.chars().all(char::is_alphabetic));
    let shape = format!("{name} {}", purpose.collect::<Vec<_>>().join(":"));
    let effect = if is_in(READS) { Effect::Reads } else { Effect::Commits };
    Statement::new(&words.join(" "), shape, effect)
}

fn transaction(queued: &[Statement]) -> Statement {
    let all = |part: fn(&Statement) -> &str| queued.iter().map(part).collect::<Vec<_>>().join("; ");
    let effect = queued.iter().map(|it| it.effect).max().unwrap_or(Effect::Nothing);
    Statement::new(&format!("MULTI; {}; EXEC", all(|it| &it.text)), all(|it| &it.shape), effect)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_pipeline_is_passed_on_whole_and_a_transaction_happens_at_its_exec() {
        let commands: [&[&str]; 6] = [
            &["AUTH", "secret"],
            &["get", "idem:9f:x"],
            &["MULTI"],
            &["SET", "a", "1\r\n2"],
            &["EXEC"],
            &["EVALSHA", "ab12", "1", "k"],
        ];
        let sent = [commands.map(encode).concat(), b"DEL a\r\n".into()].concat();
        let (mut rest, mut session) = (&sent[..], Session::default());
        let (mut passed, mut seen) = (Vec::new(), Vec::new());
        while let Ok(request) = session.request(&mut rest).await {
            passed.extend(request.bytes);
            seen.extend(request.statement.map(|it| (it.text, it.shape, it.effect)));
        }
        assert_eq!(passed, sent);
        let expected = [
            ("AUTH", "auth", Effect::Nothing),
            ("get idem:9f:x", "get idem", Effect::Reads),
            ("MULTI; SET a 1 2; EXEC", "set a", Effect::Commits),
            ("EVALSHA ab12 1 k", "evalsha ab12", Effect::Commits),
            ("DEL a", "del a", Effect::Commits),
        ];
        assert_eq!(seen, expected.map(|(text, shape, it)| (text.into(), shape.into(), it)));
    }
}
