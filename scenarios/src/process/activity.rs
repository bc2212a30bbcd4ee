//! What a driver's threads are doing, from `/proc`.
//!
//! SQLite has no list of those who wait for its write lock. A waiter shows only as a thread that
//! sleeps between tries.

use std::fs;

/// The state of a process and its descendants. A greater value hides the lesser ones.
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

pub fn of(pid: u32) -> Activity {
    let Ok(threads) = fs::read_dir(format!("/proc/{pid}/task")) else {
        return Activity::Waiting;
    };
    let mut overall = Activity::Stopped;
    for thread in threads.flatten() {
        let read = |name| fs::read_to_string(thread.path().join(name)).unwrap_or_default();
        // The state follows the command's name, which may itself hold brackets.
        let state = read("stat").rsplit_once(") ").and_then(|(_, rest)| rest.chars().next());
        overall = overall.max(match state {
            Some('R' | 'D') => return Activity::Running,
            Some('S') if read("wchan").contains("nanosleep") => Activity::Sleeping,
            Some('S') => Activity::Waiting,
            _ => Activity::Stopped,
        });
        let children = read("children");
        overall = children.split_whitespace().flat_map(str::parse).map(of).fold(overall, Ord::max);
    }
    overall
}
