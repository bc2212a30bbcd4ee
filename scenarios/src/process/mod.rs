//! A driver process, which is trusted with nothing: it may crash, hang, flood or lie about ids.

mod activity;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

pub use activity::Activity;

use crate::protocol::{MAX_LINE, Reply, Request, parse_reply};
use crate::remote::Event;

/// How much of a driver's stderr is kept, and how much of that is quoted.
const TAIL_BYTES: usize = 8192;
const TAIL_LINES: usize = 12;

/// The program and arguments that start a driver.
#[derive(Clone, Debug)]
pub struct Launcher {
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

/// A running driver. Dropping it kills it, and whatever it started.
pub struct Process {
    child: Child,
    stdin: ChildStdin,
    conversation: Arc<Mutex<Conversation>>,
    stderr: Arc<Mutex<VecDeque<u8>>>,
    stderr_closed: mpsc::Receiver<()>,
}

#[derive(Default)]
struct Conversation {
    awaited: Option<(u64, Sender<Event>)>,
    /// Once set, nothing more is read.
    breach: Option<String>,
}

/// A poisoned lock here guards plain data that is whole after every statement.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Process {
    pub fn spawn(launcher: &Launcher) -> io::Result<Self> {
        let mut child = Command::new(&launcher.program)
            .args(&launcher.arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // A group of its own lets one signal reach a wrapper script and what it runs.
            .process_group(0)
            .spawn()?;
        let (Some(stdin), Some(stdout), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three were asked for as pipes")
        };
        let (closing, stderr_closed) = mpsc::channel();
        let (conversation, stderr) = (Arc::default(), Arc::default());
        let (shared, tail) = (Arc::clone(&conversation), Arc::clone(&stderr));
        // Made first, so that its drop ends the child if a thread cannot be started.
        let process = Self { child, stdin, conversation, stderr, stderr_closed };
        thread::Builder::new().spawn(move || read_replies(stdout, &shared))?;
        thread::Builder::new().spawn(move || keep_tail(errors, &tail, closing))?;
        Ok(process)
    }

    /// Sends a request. Its reply, or the reason that none will come, goes to `mailbox`.
    pub fn send(&mut self, request: &Request, mailbox: &Sender<Event>) -> io::Result<()> {
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        {
            let mut conversation = lock(&self.conversation);
            if let Some(breach) = &conversation.breach {
                let _ = mailbox.send(Event::Reply(request.id, Err(breach.clone())));
                return Ok(());
            }
            conversation.awaited = Some((request.id, mailbox.clone()));
        }
        // A driver that has gone is reported by the reader, which knows more about why.
        let _ = self.stdin.write_all(&line);
        Ok(())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only if the group has gone already.
        let _ = killpg(Pid::from_raw(self.id().cast_signed()), signal);
    }

    pub fn activity(&self) -> Activity {
        activity::of(self.id())
    }

    /// Ends the driver and describes what it did wrong, with its last words.
    pub fn autopsy(mut self, what: &str) -> String {
        // One that closed stdout is usually on its way out, and its own exit status says more.
        let _ = self.stderr_closed.recv_timeout(Duration::from_millis(20));
        self.signal(Signal::SIGKILL);
        let code = self.child.wait().ok().and_then(|status| status.code());
        let _ = self.stderr_closed.recv_timeout(Duration::from_secs(1));
        let status = code.map(|code| format!(" (exit code {code})")).unwrap_or_default();
        let tail = String::from_utf8_lossy(lock(&self.stderr).make_contiguous()).into_owned();
        let lines: Vec<_> = tail.lines().filter(|line| !line.trim().is_empty()).collect();
        match &lines[lines.len().saturating_sub(TAIL_LINES)..] {
            [] => format!("the driver {what}{status}; it wrote nothing to stderr"),
            last => format!("the driver {what}{status}; its stderr ends:\n{}", last.join("\n")),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

fn read_replies(stdout: impl Read, conversation: &Mutex<Conversation>) {
    let mut stdout = BufReader::new(stdout);
    loop {
        let heard = next_reply(&mut stdout);
        let mut conversation = lock(conversation);
        let awaited = conversation.awaited.take();
        let breach = match (heard, &awaited) {
            (Ok((id, reply)), Some((wanted, mailbox))) if id == *wanted => {
                let _ = mailbox.send(Event::Reply(id, Ok(reply)));
                continue;
            }
            (Ok((id, _)), Some((wanted, _))) => format!("answered id {id} to request {wanted}"),
            (Ok((id, _)), None) => format!("answered id {id} when nothing was asked"),
            (Err(breach), _) => breach,
        };
        if let Some((id, mailbox)) = awaited {
            let _ = mailbox.send(Event::Reply(id, Err(breach.clone())));
        }
        conversation.breach = Some(breach);
        return;
    }
}

fn next_reply(stdout: &mut impl BufRead) -> Result<(u64, Reply), String> {
    let mut line = Vec::new();
    match stdout.take(MAX_LINE).read_until(b'\n', &mut line) {
        Ok(0) | Err(_) => Err("ended without a reply".into()),
        Ok(length) if length as u64 == MAX_LINE => {
            Err(format!("wrote a line of more than {} MiB", MAX_LINE >> 20))
        }
        Ok(length) => parse_reply(&line).map_err(|why| {
            let start = String::from_utf8_lossy(&line[..length.min(200)]);
            format!("wrote a line that is not a reply ({why}): {}", start.trim_end())
        }),
    }
}

fn keep_tail(mut stderr: impl Read, tail: &Mutex<VecDeque<u8>>, _closing: Sender<()>) {
    let mut chunk = [0; 4096];
    while let Ok(length @ 1..) = stderr.read(&mut chunk) {
        let mut tail = lock(tail);
        tail.extend(&chunk[..length]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}
