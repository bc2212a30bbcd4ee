//! What a run must not leave behind.
//!
//! Each thing is removed when its guard is dropped. They are also listed for the whole process, so
//! that a signal can remove them while the thread that holds the guards is stuck.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use nix::sys::signal::Signal;

use crate::mutex::lock;
use crate::signals::signal_tree;

/// In the order of removal: a process could write to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leftover {
    Process,
    Folder,
    /// The only kind whose removal waits for somebody else.
    Schema,
}

type Removal = Arc<dyn Fn() + Send + Sync>;

static LISTED: Mutex<BTreeMap<(Leftover, u64), Removal>> = Mutex::new(BTreeMap::new());

/// Removes something when dropped.
pub struct Cleanup((Leftover, u64));

impl Cleanup {
    /// `remove` may run twice, and at the same time.
    pub fn new(kind: Leftover, remove: impl Fn() + Send + Sync + 'static) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let key = (kind, SERIAL.fetch_add(1, Ordering::Relaxed));
        lock(&LISTED).insert(key, Arc::new(remove));
        Self(key)
    }

    /// Kills a child, and whatever it started.
    pub fn of_process(pid: u32) -> Self {
        Self::new(Leftover::Process, move || signal_tree(pid, Signal::SIGKILL))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // It stays listed until it is gone.
        let remove = lock(&LISTED).get(&self.0).cloned();
        remove.inspect(|remove| remove());
        lock(&LISTED).remove(&self.0);
    }
}

/// Removes everything up to this kind, for a process that is about to exit.
pub fn remove_leftovers(up_to: Leftover) {
    let removals: Vec<_> =
        lock(&LISTED).range(..=(up_to, u64::MAX)).map(|it| it.1.clone()).collect();
    removals.iter().for_each(|remove| remove());
}

/// A private folder that is removed when dropped.
pub struct ScratchFolder {
    path: PathBuf,
    _cleanup: Cleanup,
}

impl ScratchFolder {
    pub fn new(prefix: &str, parent: &Path) -> io::Result<Self> {
        let path = tempfile::TempDir::with_prefix_in(prefix, parent)?.keep();
        let doomed = path.clone();
        let remove = move || drop(fs::remove_dir_all(&doomed));
        Ok(Self { path, _cleanup: Cleanup::new(Leftover::Folder, remove) })
    }

    /// Unless `TMPDIR` says where, it is in memory if the system offers that. No scenario cuts the
    /// power, so a kernel's syncs would prove nothing here and only be waited for.
    pub fn for_grading() -> io::Result<Self> {
        let within = |parent: &Path| Self::new("ctrlrun-verify-", parent);
        let in_memory = std::env::var_os("TMPDIR").is_none().then(|| within("/dev/shm".as_ref()));
        in_memory.and_then(Result::ok).map_or_else(|| within(&std::env::temp_dir()), Ok)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// A shell that removes something if this process dies with no chance to, as it does by SIGKILL.
/// Its stdin then closes with no line in it.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn of_group(pid: u32, signal: Signal) -> io::Result<Self> {
        let name = signal.as_str().trim_start_matches("SIG");
        Self::start(&format!("kill -s {name} -- -{pid}"), "".as_ref())
    }

    /// It waits for the processes that write there to have gone.
    pub fn of_folder(path: &Path) -> io::Result<Self> {
        Self::start("{ sleep 1; rm -rf -- \"$1\"; }", path)
    }

    fn start(removal: &str, argument: &Path) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("read _ || {removal}"), "ctrlrun-watchdog"]).arg(argument);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.process_group(0).spawn().map(Self)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.stdin.as_mut().map(|stdin| stdin.write_all(b"\n"));
        let _ = self.0.wait();
    }
}
