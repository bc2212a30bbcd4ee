//! A subject behind the driver protocol. A driver is trusted with nothing: it may crash, hang,
//! flood, stop reading or lie about ids.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, Command};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use ctrlrun_model::internal::StepId;
use ctrlrun_model::internal::protocol::{MAX_LINE, Reply, Request, parse_reply};

use crate::mutex::lock;
use crate::process::Process;
use crate::remote::Message;
use crate::subject::{Subject, WorkerProcess};

/// The least that a pipe holds.
const PIPE_CAPACITY: usize = 4096;

/// The program and arguments that start a driver.
pub struct DriverCommand {
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

struct Driver {
    process: Process,
    stdin: Option<Arc<ChildStdin>>,
    /// The last write that could block. The next waits for it, so that lines stay whole and in order.
    writing: Option<JoinHandle<()>>,
    conversation: Arc<Mutex<Conversation>>,
}

#[derive(Default)]
struct Conversation {
    awaited: Vec<(StepId, Sender<Message>)>,
    /// Once set, nothing more is read.
    breach: Option<String>,
}

impl Subject for DriverCommand {
    fn start_worker(&self) -> io::Result<Box<dyn WorkerProcess>> {
        let (process, stdin, stdout) =
            Process::spawn(Command::new(&self.program).args(&self.arguments))?;
        let conversation = Arc::default();
        let shared = Arc::clone(&conversation);
        thread::Builder::new().spawn(move || read_replies(stdout, &shared))?;
        Ok(Box::new(Driver { process, stdin: Some(stdin.into()), writing: None, conversation }))
    }
}

impl WorkerProcess for Driver {
    fn await_reply(&mut self, id: StepId, mailbox: &Sender<Message>) {
        let mut conversation = lock(&self.conversation);
        match &conversation.breach {
            Some(breach) => drop(mailbox.send(Message::Reply(id, Err(breach.clone())))),
            None => conversation.awaited.push((id, mailbox.clone())),
        }
    }

    fn send(&mut self, request: &Request) -> io::Result<()> {
        let stdin = self.stdin.clone().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        let conversation = lock(&self.conversation);
        if conversation.breach.is_some() {
            return Ok(());
        }
        // The pipe is known to be empty only once every earlier request has been answered.
        let could_block = line.len() > PIPE_CAPACITY || conversation.awaited.len() > 1;
        drop(conversation);
        let earlier = self.writing.take().filter(|thread| !thread.is_finished());
        let has_to_wait = could_block || earlier.is_some();
        let write = move || {
            earlier.into_iter().for_each(|thread| drop(thread.join()));
            // A driver that has gone is reported by the reader, which knows more about why.
            drop((&*stdin).write_all(&line));
        };
        if has_to_wait {
            self.writing = Some(thread::Builder::new().spawn(write)?);
        } else {
            write();
        }
        Ok(())
    }

    fn close(&mut self) {
        self.stdin = None;
    }

    fn process(&mut self) -> &mut Process {
        &mut self.process
    }
}

fn read_replies(stdout: impl Read, conversation: &Mutex<Conversation>) {
    let mut stdout = BufReader::new(stdout);
    loop {
        let heard = next_reply(&mut stdout);
        let mut conversation = lock(conversation);
        let awaited = &mut conversation.awaited;
        let breach = match heard {
            Ok((id, reply)) => match awaited.iter().position(|(wanted, _)| wanted.0 == id) {
                Some(at) => {
                    let (id, mailbox) = awaited.remove(at);
                    let _ = mailbox.send(Message::Reply(id, Ok(reply)));
                    continue;
                }
                None if awaited.is_empty() => format!("answered id {id} when nothing was asked"),
                None => {
                    let wanted: Vec<_> = awaited.iter().map(|(id, _)| id.0.to_string()).collect();
                    format!("answered id {id} to request {}", wanted.join(" or "))
                }
            },
            Err(breach) => breach,
        };
        for (id, mailbox) in awaited.drain(..) {
            let _ = mailbox.send(Message::Reply(id, Err(breach.clone())));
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
