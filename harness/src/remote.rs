//! The grader's remote: the loopback server that executors and providers call.
//!
//! It only carries their calls to the dispatcher's thread. What arrives here, and never a driver's
//! word, is the evidence that something ran.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use ctrlrun_model::internal::StepId;
use ctrlrun_model::internal::protocol::{HookCall, Instruction, MAX_LINE, Reply};

/// How long a caller may take over its line, and over reading ours.
const PATIENCE: Duration = Duration::from_secs(10);
const MARKER: &[u8] = b"marker\n";

/// Something that the dispatcher may be waiting for.
pub enum Message {
    /// The reply to a request, or how the driver broke the protocol instead.
    Reply(StepId, Result<Reply, String>),
    Hook(HookCall, Caller),
    /// A line that is no hook call. It may have been an execution, so it is not ignored.
    Garbled(String),
    /// Everything that reached the remote before [`Remote::send_marker`] has been passed on.
    Marker,
}

/// A hook that waits for its instruction. Dropping it hangs up.
pub struct Caller(TcpStream);

impl Caller {
    pub fn tell(&mut self, instruction: &Instruction) {
        let mut line = serde_json::to_vec(instruction).unwrap_or_default();
        line.push(b'\n');
        // A caller that has gone shows in its driver's reply.
        let _ = self.0.write_all(&line);
    }

    /// Whether its end closes within this time, as it does when its process dies.
    pub fn goes_within(&mut self, time: Duration) -> bool {
        let read = self.0.set_read_timeout(Some(time)).and_then(|()| self.0.read(&mut [0]));
        read.map_or_else(
            |error| error.kind() == io::ErrorKind::ConnectionReset,
            |length| length == 0,
        )
    }
}

pub struct Remote {
    pub address: SocketAddr,
    pub mailbox: Sender<Message>,
    pub messages: Receiver<Message>,
    closed: Arc<AtomicBool>,
}

impl Remote {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (mailbox, messages) = mpsc::channel();
        let closed = Arc::new(AtomicBool::new(false));
        let remote = Self { address: listener.local_addr()?, mailbox, messages, closed };
        let (mailbox, closed) = (remote.mailbox.clone(), Arc::clone(&remote.closed));
        thread::Builder::new().spawn(move || {
            let callers = listener.incoming().take_while(|_| !closed.load(Ordering::SeqCst));
            for message in callers.flatten().filter_map(listen) {
                let _ = mailbox.send(message);
            }
        })?;
        Ok(remote)
    }

    /// Connections are taken in turn, so this one comes after all that were made before it.
    pub fn send_marker(&self) -> io::Result<()> {
        TcpStream::connect_timeout(&self.address, PATIENCE)?.write_all(MARKER)
    }
}

fn listen(stream: TcpStream) -> Option<Message> {
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    stream.set_write_timeout(Some(PATIENCE)).ok()?;
    let mut line = Vec::new();
    BufReader::new((&stream).take(MAX_LINE))
        .read_until(b'\n', &mut line)
        .ok()
        .filter(|n| *n > 0)?;
    Some(match serde_json::from_slice(&line) {
        Ok(call) => Message::Hook(call, Caller(stream)),
        Err(_) if line == MARKER => Message::Marker,
        Err(why) => Message::Garbled(why.to_string()),
    })
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        // Wakes the thread that accepts.
        let _ = self.send_marker();
    }
}
