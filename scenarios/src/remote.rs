//! The grader's remote: the loopback server at which executors and providers knock.
//!
//! It only carries knocks to the scenario's thread. What arrives here, and never a driver's word,
//! is the evidence that something ran.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use crate::protocol::{Instruction, Knock, MAX_LINE, Reply};

/// Something that a scenario may be waiting for.
pub enum Event {
    /// The reply to a request, or how the driver broke the protocol instead.
    Reply(u64, Result<Reply, String>),
    Knock(Knock, Caller),
    /// A line at the remote that is no knock. It may have been an execution, so it is not ignored.
    Garbled(String),
}

/// A hook that waits for its instruction. Dropping it hangs up.
pub struct Caller(TcpStream);

impl Caller {
    pub fn tell(mut self, instruction: &Instruction) {
        let mut line = serde_json::to_vec(instruction).unwrap_or_default();
        line.push(b'\n');
        // A caller that has gone shows in its driver's reply.
        let _ = self.0.write_all(&line);
    }
}

pub struct Remote {
    pub address: SocketAddr,
    pub mailbox: Sender<Event>,
    pub events: Receiver<Event>,
    closed: Arc<AtomicBool>,
}

impl Remote {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (mailbox, events) = mpsc::channel();
        let closed = Arc::new(AtomicBool::new(false));
        let remote = Self { address: listener.local_addr()?, mailbox, events, closed };
        let (mailbox, closed) = (remote.mailbox.clone(), Arc::clone(&remote.closed));
        thread::Builder::new().spawn(move || {
            let callers = listener.incoming().take_while(|_| !closed.load(Ordering::SeqCst));
            for event in callers.flatten().filter_map(listen) {
                let _ = mailbox.send(event);
            }
        })?;
        Ok(remote)
    }
}

fn listen(stream: TcpStream) -> Option<Event> {
    stream.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
    let mut line = Vec::new();
    BufReader::new((&stream).take(MAX_LINE))
        .read_until(b'\n', &mut line)
        .ok()
        .filter(|n| *n > 0)?;
    Some(match serde_json::from_slice(&line) {
        Ok(knock) => Event::Knock(knock, Caller(stream)),
        Err(why) => Event::Garbled(why.to_string()),
    })
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}
