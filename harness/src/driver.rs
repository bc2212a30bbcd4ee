//! A subject behind the driver protocol. A driver is trusted with nothing: it may crash, hang,
//! flood, stop reading or lie about ids.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, Command};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread;

use ctrlrun_model::internal::StepId;
use ctrlrun_model::internal::protocol::{MAX_LINE, Reply, Request, parse_reply};

use crate::process::{Process, lock};
use crate::remote::Message;
use crate::subject::{Subject, WorkerProcess};

/// The least that a pipe holds. A driver has read each request before it gets the next.
const PIPE_CAPACITY: usize = 4096;

/// The program and arguments that start a driver.
pub struct DriverCommand {
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

struct Driver {
    process: Process,
    stdin: Option<Arc<ChildStdin>>,
    conversation: Arc<Mutex<Conversation>>,
}

#[derive(Default)]
struct Conversation {
    awaited: Option<(u64, Sender<Message>)>,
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
        Ok(Box::new(Driver { process, stdin: Some(stdin.into()), conversation }))
    }
}

impl WorkerProcess for Driver {
    fn send(&mut self, request: &Request, mailbox: &Sender<Message>) -> io::Result<()> {
        let stdin = self.stdin.clone().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        {
            let mut conversation = lock(&self.conversation);
            if let Some(breach) = &conversation.breach {
                let _ = mailbox.send(Message::Reply(StepId(request.id), Err(breach.clone())));
                return Ok(());
            }
            conversation.awaited = Some((request.id, mailbox.clone()));
        }
        let could_block = line.len() > PIPE_CAPACITY;
        // A driver that has gone is reported by the reader, which knows more about why.
        let write = move || drop((&*stdin).write_all(&line));
        if could_block {
            thread::Builder::new().spawn(write)?;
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
        let awaited = conversation.awaited.take();
        let breach = match (heard, &awaited) {
            (Ok((id, reply)), Some((wanted, mailbox))) if id == *wanted => {
                let _ = mailbox.send(Message::Reply(StepId(id), Ok(reply)));
                continue;
            }
            (Ok((id, _)), Some((wanted, _))) => format!("answered id {id} to request {wanted}"),
            (Ok((id, _)), None) => format!("answered id {id} when nothing was asked"),
            (Err(breach), _) => breach,
        };
        if let Some((id, mailbox)) = awaited {
            let _ = mailbox.send(Message::Reply(StepId(id), Err(breach.clone())));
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
