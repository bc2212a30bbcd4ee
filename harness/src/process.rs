//! A child process and all that it starts: its last words, and its end.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::activity::{self, Activity, activity};
use crate::cleanup::Cleanup;
use crate::mutex::lock;
use crate::signals::signal_tree;

/// How much of its stderr is kept, and how much of that is quoted.
const TAIL_BYTES: usize = 8192;
const TAIL_LINES: usize = 12;

/// Dropping it kills it, and whatever it started.
pub struct Process {
    child: Child,
    cleanup: Option<Cleanup>,
    stderr: Tail,
    stderr_closed: mpsc::Receiver<()>,
}

/// The end of what a process has written to stderr.
#[derive(Clone, Default)]
pub struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Tail {
    pub fn last_lines(&self) -> Vec<String> {
        let tail = String::from_utf8_lossy(lock(&self.0).make_contiguous()).into_owned();
        let lines: Vec<_> = tail.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(|line| (*line).into()).collect()
    }
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut child = command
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
        let (stderr, cleanup) = (Tail::default(), Some(Cleanup::of_process(child.id())));
        let tail = Arc::clone(&stderr.0);
        // Made first, so that its drop ends the child if the thread cannot be started.
        let process = Self { child, cleanup, stderr, stderr_closed };
        thread::Builder::new().spawn(move || keep_tail(errors, &tail, closing))?;
        Ok((process, stdin, stdout))
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stderr(&self) -> Tail {
        self.stderr.clone()
    }

    pub fn last_lines(&self) -> Vec<String> {
        self.stderr.last_lines()
    }

    /// Whether its stderr has closed. This waits for no child, so it is safe beside a tracer.
    pub fn is_silent(&self) -> bool {
        self.stderr_closed.try_recv() == Err(TryRecvError::Disconnected)
    }

    pub fn has_succeeded(&mut self) -> bool {
        self.child.try_wait().is_ok_and(|status| status.is_some_and(|it| it.success()))
    }

    pub fn signal(&self, signal: Signal) {
        // Once it has ended, its id may be another's.
        if self.cleanup.is_some() {
            signal_tree(self.child.id(), signal);
        }
    }

    /// Whether one of its threads, or of its descendants', can run.
    pub fn is_working(&self) -> bool {
        self.tree().into_iter().any(|pid| activity(pid) == Activity::Running)
    }

    /// Its id, and those of its descendants.
    pub fn tree(&self) -> Vec<u32> {
        activity::tree(self.child.id())
    }

    /// Whether it has exited, and so has everything that shared its stderr.
    pub fn has_ended(&mut self) -> bool {
        // A tracer may have collected its exit, which is then an error here.
        let has_ended = self.is_silent() && !matches!(self.child.try_wait(), Ok(None));
        // What is left of its group goes now, since its id may soon be another process's.
        self.cleanup.take_if(|_| has_ended);
        has_ended
    }

    /// Ends the driver and describes what it did wrong, with its last words.
    pub fn kill_and_describe(&mut self, what: &str) -> String {
        // One that closed stdout is usually on its way out, and its own exit status says more.
        let _ = self.stderr_closed.recv_timeout(Duration::from_millis(20));
        self.cleanup = None;
        let code = self.child.wait().ok().and_then(|status| status.code());
        let _ = self.stderr_closed.recv_timeout(Duration::from_secs(1));
        let status = code.map(|code| format!(" (exit code {code})")).unwrap_or_default();
        match &self.last_lines()[..] {
            [] => format!("the driver {what}{status}; it wrote nothing to stderr"),
            last => format!("the driver {what}{status}; its stderr ends:\n{}", last.join("\n")),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It is killed before it is waited for, while its id is still its own.
        self.cleanup = None;
        let _ = self.child.wait();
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
