//! Holding a process at SQLite's locks.
//!
//! SQLite has no connection to stand in. But each transaction starts by taking a lock, at a byte that
//! its file format fixes, and the write lock is another. So the grader traces the process's system
//! calls, and leaves the thread stopped on its way into the one that takes the lock. Transactions
//! are serializable, so there is no window inside one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use super::Tap;
use crate::error::{Error, Result};

/// Shows a process's transactions to its tap. Dropping it lets the process go on, untraced.
pub struct Tracer {
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<Option<PathBuf>>>,
}

impl Tracer {
    /// Traces these processes, and all that they start. The tap has to be armed already, and the
    /// call must not be under way: transactions count from when the processes have come to rest.
    pub fn attach(processes: Vec<u32>, tap: Arc<Tap>) -> Result<Self> {
        let (is_over, (tell, attached)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let flag = Arc::clone(&is_over);
        // Only the thread that attached may trace, and the system detaches when that ends.
        let thread = thread::Builder::new().spawn(move || {
            let traced = trace::attach(&processes).map(|traced| traced.at_rest(&tap));
            let _ = tell.send(traced.as_ref().map(drop).map_err(ToString::to_string));
            traced.into_iter().for_each(|it| it.follow(&tap, &flag));
            std::fs::read_link("/proc/thread-self").ok().map(|own| Path::new("/proc").join(own))
        })?;
        let tracer = Self { is_over, thread: Some(thread) };
        attached.recv().map_err(Error::failed)?.map(|()| tracer).map_err(|why| {
            Error::Unsupported(format!("holding a process at SQLite's locks needs ptrace: {why}"))
        })
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
        let entry = self.thread.take().and_then(|thread| thread.join().ok()?);
        // A join returns just before the system has detached, which the next tracer needs.
        while entry.as_ref().is_some_and(|entry| entry.exists()) {
            thread::yield_now();
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod trace {
    pub enum Traced {}

    pub fn attach(_: &[u32]) -> std::io::Result<Traced> {
        Err(std::io::Error::other("that is done on Linux only"))
    }

    impl Traced {
        pub fn at_rest(self, _: &super::Tap) -> Self {
            self
        }

        pub fn follow(self, _: &super::Tap, _: &super::AtomicBool) {}
    }
}

#[cfg(target_os = "linux")]
mod trace {
    use std::collections::{BTreeSet, HashMap, HashSet};
    use std::fs::{self, File};
    use std::io;
    use std::os::unix::fs::FileExt;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::{Duration, Instant};

    use ctrlrun_model::internal::Fault;
    use nix::errno::Errno;
    use nix::libc;
    use nix::sys::ptrace::{self, Options};
    use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
    use nix::unistd::Pid;

    use crate::activity::{Activity, activity};
    use crate::wire::sleepers::{STILLNESS, has_slept};
    use crate::wire::{Aim, Effect, Statement, Tap};

    /// In the database file: a reader takes the first for a moment, and a writer keeps the second.
    const PENDING: i64 = 0x4000_0000;
    const RESERVED: i64 = PENDING + 1;
    /// In the `-shm` file of a write-ahead log.
    const WAL_WRITE: i64 = 120;
    const WAL_READ_MARKS: std::ops::Range<i64> = 123..128;
    /// A thread in a run of system calls stops again within this time. After it, polling slows down.
    const BUSY: Duration = Duration::from_micros(300);
    /// A process with a thread that never rests is not waited for any longer.
    const LONGEST_UNREST: Duration = Duration::from_millis(250);
    /// A thread that has made more is taken to poll.
    const MOST_TRANSACTIONS: usize = 24;

    enum Lock {
        Reads,
        Writes,
        EndsWrite,
    }

    #[derive(Default)]
    pub struct Traced {
        /// For each thread, the system call at which it last stopped. It stops on the way out too.
        entered: HashMap<Pid, String>,
        /// Holding one of these would only make the rival wait.
        writers: HashSet<Pid>,
        held: Option<Pid>,
        /// Threads that a timer has woken, and that are left stopped.
        sleepers: Vec<Pid>,
        processes: Vec<u32>,
        is_counting: bool,
        /// The threads that were there at the start, oldest first.
        known: Vec<Pid>,
        transactions: HashMap<Pid, usize>,
    }

    pub fn attach(processes: &[u32]) -> io::Result<Traced> {
        let options = Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK;
        let (mut seen, mut refusal) = (BTreeSet::new(), Some(Errno::ESRCH));
        // A thread may start another before it is seized.
        loop {
            let tasks = processes.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
            let ids = tasks.flatten().filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
            let new: Vec<_> = ids.map(Pid::from_raw).filter(|id| seen.insert(*id)).collect();
            if new.is_empty() {
                let (known, processes) = (seen.into_iter().collect(), processes.to_vec());
                let traced = Traced { known, processes, ..Traced::default() };
                return refusal.map_or(Ok(traced), |errno| Err(errno.into()));
            }
            for thread in new {
                let seized =
                    ptrace::seize(thread, options).and_then(|()| ptrace::interrupt(thread));
                refusal = refusal.and(seized.err());
            }
        }
    }

    impl Traced {
        /// Lets each thread finish the transaction that it is in.
        pub fn at_rest(mut self, tap: &Tap) -> Self {
            let began = Instant::now();
            // A thread that has just been stopped does not run either, so this looks twice.
            while (self.serve(tap) || self.is_running() || self.serve(tap) || self.is_running())
                && began.elapsed() < LONGEST_UNREST
            {
                std::thread::yield_now();
            }
            Self { is_counting: true, ..self }
        }

        pub fn follow(mut self, tap: &Tap, is_over: &AtomicBool) {
            let mut last_stop = Instant::now();
            while !is_over.load(Ordering::SeqCst) {
                if let Some(thread) = self.held.take_if(|_| !tap.is_closed()) {
                    let _ = ptrace::syscall(thread, None);
                }
                if self.serve(tap) {
                    last_stop = Instant::now();
                } else if self.must_wake_sleepers(tap, last_stop) {
                    self.sleepers.drain(..).for_each(|thread| _ = ptrace::syscall(thread, None));
                } else if last_stop.elapsed() < BUSY {
                    std::thread::yield_now();
                } else {
                    std::thread::sleep(BUSY);
                }
            }
        }

        fn is_running(&self) -> bool {
            self.processes.iter().any(|pid| activity(*pid) == Activity::Running)
        }

        /// Once the plan has struck, nothing is left to miss.
        fn must_wake_sleepers(&self, tap: &Tap, last_stop: Instant) -> bool {
            !self.sleepers.is_empty()
                && (tap.aim().is_none() || (last_stop.elapsed() > STILLNESS && !self.is_running()))
        }

        /// Deals with a thread that has stopped, and says whether there was one.
        fn serve(&mut self, tap: &Tap) -> bool {
            // The grader's other children are not this thread's to wait for.
            let flags = WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD | WaitPidFlag::WNOHANG;
            let (thread, signal) = match waitpid(None, Some(flags)) {
                Ok(WaitStatus::PtraceSyscall(thread)) if self.keeps(thread, tap) => return true,
                Ok(WaitStatus::PtraceSyscall(thread) | WaitStatus::PtraceEvent(thread, ..)) => {
                    (thread, None)
                }
                Ok(WaitStatus::Stopped(thread, signal)) => (thread, Some(signal)),
                _ => return false,
            };
            // It fails only for a thread that has been killed.
            let _ = ptrace::syscall(thread, signal);
            true
        }

        /// Whether a thread that has stopped at a system call is to stay so.
        fn keeps(&mut self, thread: Pid, tap: &Tap) -> bool {
            let call = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap_or_default();
            if self.entered.remove(&thread).is_some_and(|entered| entered == call) {
                let stays = !self.writers.contains(&thread) && has_slept(thread, &call);
                if stays {
                    tap.note_timer();
                    self.sleepers.push(thread);
                }
                return stays;
            }
            let is_held = self.holds(thread, call, tap);
            self.held = self.held.or(is_held.then_some(thread));
            is_held
        }

        fn holds(&mut self, thread: Pid, call: String, tap: &Tap) -> bool {
            let lock = lock(thread, &call);
            self.entered.insert(thread, call);
            let (text, effect) = match lock {
                Some(Lock::Reads) if self.is_counting && !self.writers.contains(&thread) => {
                    let count = self.transactions.entry(thread).or_default();
                    *count += 1;
                    (format!("starts SQLite transaction {count}"), Effect::Reads)
                }
                Some(Lock::Writes) if self.writers.insert(thread) && self.is_counting => {
                    // It reads already, so a race is forced at the start of the transaction instead.
                    let is_aimed_at = tap.aim() != Some(Aim::Any);
                    let effect = if is_aimed_at { Effect::Commits } else { Effect::Nothing };
                    ("takes the write lock".into(), effect)
                }
                Some(Lock::EndsWrite) => {
                    self.writers.remove(&thread);
                    return false;
                }
                _ => return false,
            };
            // The SQL cannot be seen, so a transaction is known by its thread and its number there.
            let number = self.transactions.get(&thread).map(|count| MOST_TRANSACTIONS.min(*count));
            let age = self.known.iter().position(|known| *known == thread);
            let shape = format!("{effect:?} {age:?} {number:?}");
            tap.meet(&Statement::new(&text, shape, effect)) == Some(Fault::Hold)
        }
    }

    /// What a line of `/proc/*/syscall` does to SQLite's locks.
    fn lock(thread: Pid, call: &str) -> Option<Lock> {
        let mut words = call.split_whitespace();
        words.next().filter(|number| number.parse() == Ok(libc::SYS_fcntl))?;
        let mut arguments = words.map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
        let (command, address) = (arguments.nth(1)?? as i32, arguments.next()??);
        if ![libc::F_SETLK, libc::F_SETLKW, libc::F_OFD_SETLK].contains(&command) {
            return None;
        }
        let mut flock = [0; size_of::<libc::flock>()];
        File::open(format!("/proc/{thread}/mem")).ok()?.read_exact_at(&mut flock, address).ok()?;
        let kind = i16::from_ne_bytes(*flock.first_chunk()?);
        let start = &flock[std::mem::offset_of!(libc::flock, l_start)..];
        match (i32::from(kind), i64::from_ne_bytes(*start.first_chunk()?)) {
            (libc::F_RDLCK, at) if at == PENDING || WAL_READ_MARKS.contains(&at) => {
                Some(Lock::Reads)
            }
            (libc::F_WRLCK, RESERVED | WAL_WRITE) => Some(Lock::Writes),
            (libc::F_UNLCK, 0 | PENDING | WAL_WRITE) => Some(Lock::EndsWrite),
            _ => None,
        }
    }
}
