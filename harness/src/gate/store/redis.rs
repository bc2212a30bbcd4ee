//! A gate's keys on Redis, which has no scratch space of its own.
//!
//! On a server of the user's, a key is removed only if it was not there at the start, and a command
//! that went through the wire names it.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;

use super::throwaway::Throwaway;
use crate::cleanup::{Cleanup, Leftover};
use crate::error::{Error, Result};
use crate::mutex::lock;
use crate::wire::redis::{Command, Endpoint, encode};
use crate::wire::{Proxy, Tap};

const PATIENCE: Duration = Duration::from_secs(10);
/// The names of the keys that are there already have to be kept in memory.
const MOST_KEYS: usize = 1_000_000;

pub struct Host {
    url: Url,
    pub(super) throwaway: Option<Throwaway>,
}

impl Host {
    pub fn reach(url: Option<&str>, interrupted: &AtomicBool) -> Result<Self> {
        let parsed = |url: &str| {
            Url::parse(url)
                .map_err(|why| Error::Failed(format!("the store URL cannot be read: {why}")))
        };
        if let Some(url) = url {
            return Ok(Self { url: parsed(url)?, throwaway: None });
        }
        let local = |port| parsed(&format!("redis://127.0.0.1:{port}/0"));
        let answers = |port| local(port).is_ok_and(|url| Connection::open(&url).is_ok());
        let throwaway = Throwaway::redis(interrupted, answers)?;
        Ok(Self { url: local(throwaway.port.number)?, throwaway: Some(throwaway) })
    }

    pub fn create(&self) -> Result<Keys> {
        let url = self.url.clone();
        let mut connection = Connection::open(&url).map_err(|why| unusable(&url, &why))?;
        if self.throwaway.is_some() {
            connection.ask(&["FLUSHALL"]).map_err(|why| unusable(&url, &why))?;
            return Ok(Keys { url, writes: None, _cleanup: None });
        }
        let before = connection.keys().map_err(|why| unusable(&url, &why))?;
        let writes = Arc::<Mutex<Vec<Command>>>::default();
        let (server, written) = (url.clone(), Arc::clone(&writes));
        let remove = move || {
            let writes = lock(&written).clone();
            let removed = Connection::open(&server).and_then(|mut it| it.remove(&writes, &before));
            if let Err(why) = removed {
                tracing::warn!("the gate's keys could not be removed from Redis: {why}");
            }
        };
        Ok(Keys {
            url,
            writes: Some(writes),
            _cleanup: Some(Cleanup::new(Leftover::Schema, remove)),
        })
    }

    pub fn redact(&self, text: &str) -> String {
        self.url.password().map_or(text.into(), |word| text.replace(&format!(":{word}@"), ":***@"))
    }
}

pub struct Keys {
    url: Url,
    writes: Option<Arc<Mutex<Vec<Command>>>>,
    _cleanup: Option<Cleanup>,
}

impl Keys {
    pub fn way(&self, tap: Arc<Tap>) -> Result<(Proxy, String)> {
        let (host, port) = address(&self.url);
        let proxy = Proxy::start(Endpoint { host, port, writes: self.writes.clone() }, tap)?;
        let mut url = self.url.clone();
        url.set_host(Some("127.0.0.1")).map_err(Error::failed)?;
        let _ = (url.set_port(Some(proxy.port)), url.set_scheme("redis"));
        Ok((proxy, url.into()))
    }

    pub fn ping(&self) -> Result {
        Connection::open(&self.url).map(drop).map_err(|why| unusable(&self.url, &why))
    }
}

fn address(url: &Url) -> (String, u16) {
    (
        url.host_str().unwrap_or("localhost").trim_matches(['[', ']']).into(),
        url.port().unwrap_or(6379),
    )
}

fn unusable(url: &Url, why: &io::Error) -> Error {
    let (host, port) = address(url);
    Error::Failed(format!("cannot use the Redis server at {host}:{port}: {why}"))
}

/// One of the grader's own.
struct Connection(BufReader<TcpStream>);

impl Connection {
    fn open(url: &Url) -> io::Result<Self> {
        let mut tries =
            address(url).to_socket_addrs()?.map(|it| TcpStream::connect_timeout(&it, PATIENCE));
        let first = tries.next().ok_or(io::ErrorKind::NotFound)?;
        let stream = first.or_else(|why| tries.find_map(io::Result::ok).ok_or(why))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut connection = Self(BufReader::new(stream));
        if let Some(password) = url.password() {
            let login = ["AUTH", url.username(), password].into_iter().filter(|it| !it.is_empty());
            connection
                .ask(&login.map(|it| percent_decode_str(it).collect()).collect::<Command>())?;
        }
        match url.path().trim_start_matches('/') {
            "" | "0" => connection.ask(&["PING"])?,
            database => connection.ask(&["SELECT", database])?,
        };
        Ok(connection)
    }

    /// The strings of the reply, however it nests them.
    fn ask(&mut self, command: &[impl AsRef<[u8]>]) -> io::Result<Vec<Vec<u8>>> {
        self.0.get_mut().write_all(&encode(command))?;
        let (mut strings, mut owed) = (Vec::new(), 1_u64);
        while owed > 0 {
            let mut line = String::new();
            self.0.read_line(&mut line)?;
            let (mark, rest) =
                line.trim_end().split_at_checked(1).ok_or(io::ErrorKind::UnexpectedEof)?;
            owed -= 1;
            match (mark, rest.parse::<u64>()) {
                ("-", _) => return Err(io::Error::new(io::ErrorKind::InvalidInput, rest)),
                ("*", Ok(count)) => owed = owed.saturating_add(count),
                ("$", Ok(length)) => {
                    let mut string = Vec::new();
                    (&mut self.0).take(length).read_to_end(&mut string)?;
                    self.0.read_exact(&mut [0; 2])?;
                    strings.push(string);
                }
                ("+" | ":" | "*" | "$", _) => {}
                _ => return Err(io::Error::other("it does not speak the Redis protocol")),
            }
        }
        Ok(strings)
    }

    fn keys(&mut self) -> io::Result<HashSet<Vec<u8>>> {
        let (mut keys, mut cursor) = (HashSet::new(), b"0".to_vec());
        loop {
            let mut reply = self.ask(&[&b"SCAN"[..], &cursor, b"COUNT", b"1000"])?.into_iter();
            cursor = reply.next().ok_or(io::ErrorKind::InvalidData)?;
            keys.extend(reply);
            if keys.len() > MOST_KEYS {
                return Err(io::Error::other(format!(
                    "it has over {MOST_KEYS} keys; name an emptier database"
                )));
            }
            if cursor == b"0" {
                return Ok(keys);
            }
        }
    }

    fn remove(&mut self, writes: &[Command], spared: &HashSet<Vec<u8>>) -> io::Result<()> {
        let mut doomed = HashSet::new();
        for command in writes.iter().collect::<HashSet<_>>() {
            match self.ask(&[&["COMMAND".into(), "GETKEYS".into()], &command[..]].concat()) {
                // It names no key.
                Err(why) if why.kind() == io::ErrorKind::InvalidInput => {}
                keys => doomed.extend(keys?),
            }
        }
        doomed.difference(spared).try_for_each(|key| self.ask(&[&b"DEL"[..], key]).map(drop))
    }
}
