//! What a process is doing, from `/proc`.
//!
//! SQLite has no list of those who wait for its write lock. A waiter shows only as a thread that
//! sleeps between tries.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The state of a process's threads. A greater value hides the lesser ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Every thread has been stopped by a signal.
    Stopped,
    /// No thread can run. Also the answer where there is no `/proc`.
    Waiting,
    /// No thread can run, and one is in a timed sleep.
    Sleeping,
    Running,
}

fn entries(pid: u32, folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(format!("/proc/{pid}/{folder}"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path())
}

fn read(thread: &Path, name: &str) -> String {
    fs::read_to_string(thread.join(name)).unwrap_or_default()
}

/// A process and its descendants.
pub fn tree(pid: u32) -> Vec<u32> {
    let mut all = vec![pid];
    for thread in entries(pid, "task") {
        all.extend(
            read(&thread, "children").split_whitespace().flat_map(str::parse).flat_map(tree),
        );
    }
    all
}

pub fn activity(pid: u32) -> Activity {
    let of_thread = |thread: PathBuf| {
        // The state follows the command's name, which may itself hold brackets.
        match read(&thread, "stat").rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()) {
            Some('R' | 'D') => Activity::Running,
            Some('S') if read(&thread, "wchan").contains("nanosleep") => Activity::Sleeping,
            Some('S') => Activity::Waiting,
            _ => Activity::Stopped,
        }
    };
    entries(pid, "task").map(of_thread).max().unwrap_or(Activity::Waiting)
}

/// Whether it has this file open, under whatever name.
pub fn has_open(pid: u32, file: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    identity(file).is_some_and(|file| entries(pid, "fd").any(|open| identity(&open) == Some(file)))
}
