//! Clients in several OS processes.
//!
//! A worker reads its job as a line, says `ready`, waits for another line, runs, and prints what it
//! measured. It stops early when its stdin closes, so none outlives its parent.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ctrlrun_harness::internal::Cleanup;

use super::clients::{Clients, Measured};
use super::{Job, Until, fault};
use crate::console;
use crate::failure::Failure;

const LOOK_FOR_INTERRUPT: Duration = Duration::from_millis(50);

/// Is gone when dropped, before the store that it uses is removed.
struct Worker(Child, Option<Cleanup>);

impl Drop for Worker {
    fn drop(&mut self) {
        drop(self.1.take());
        _ = self.0.wait();
    }
}

impl Worker {
    /// Starts a worker whose lines go to `lines`, followed by `None` if it dies.
    fn start(job: &Job, lines: mpsc::Sender<Option<String>>) -> io::Result<Worker> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["bench", "--worker"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = command.spawn()?;
        let cleanup = Cleanup::of_process(child.id());
        let mut worker = Worker(child, Some(cleanup));
        let mut output = BufReader::new(worker.0.stdout.take().expect("it is piped")).lines();
        std::thread::spawn(move || {
            (0..2).try_for_each(|_| lines.send(output.next().and_then(Result::ok)))
        });
        // On stdin, because other users can read a command line and the URL may hold a password.
        worker.tell(&serde_json::to_string(job)?)?;
        Ok(worker)
    }

    fn tell(&mut self, line: &str) -> io::Result<()> {
        writeln!(self.0.stdin.as_mut().expect("it is piped"), "{line}")
    }
}

pub fn spread(job: &Job, processes: u32, stop: &AtomicBool) -> Result<Measured, Failure> {
    let (sender, lines) = mpsc::channel();
    let start = |process: u32| {
        let share = |total: u64| {
            total / u64::from(processes) + u64::from(total % u64::from(processes) > process.into())
        };
        let until =
            if let Until::Done(total) = job.until { Until::Done(share(total)) } else { job.until };
        let clients = share(job.clients.into()) as u32;
        Worker::start(&Job { process, clients, until, ..job.clone() }, sender.clone())
    };
    let mut workers = (0..processes).map(start).collect::<io::Result<Vec<_>>>().map_err(fault)?;
    let next_line = || loop {
        match lines.recv_timeout(LOOK_FOR_INTERRUPT) {
            Ok(line) => return line.ok_or_else(|| fault("one of its processes ended early")),
            Err(_) if stop.load(Ordering::Relaxed) => return Err(fault("it was interrupted")),
            Err(_) => {}
        }
    };
    (0..processes).try_for_each(|_| next_line().map(drop))?;
    workers.iter_mut().try_for_each(|worker| worker.tell("go")).map_err(fault)?;

    let mut total = Measured::default();
    for _ in 0..processes {
        let measured: Measured = serde_json::from_str(&next_line()?).map_err(fault)?;
        total.elapsed = total.elapsed.max(measured.elapsed);
        total.latencies.add(&measured.latencies);
        total.written += measured.written;
    }
    Ok(total)
}

pub fn serve() -> Result<(), Failure> {
    let next_line = || io::stdin().lines().next().and_then(Result::ok);
    let job = serde_json::from_str(&next_line().unwrap_or_default()).map_err(fault)?;
    let clients = Clients::open(&job)?.warmed()?;
    console::print("ready\n")?;
    next_line();

    let stop = Arc::new(AtomicBool::new(false));
    let orphaned = stop.clone();
    std::thread::spawn(move || orphaned.store(next_line().is_none(), Ordering::Relaxed));
    console::print(serde_json::to_string(&clients.run(&stop)?).map_err(fault)? + "\n")
}
