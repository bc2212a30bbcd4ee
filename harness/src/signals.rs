//! Signalling a child process and all that it started.

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::activity;

/// Signals a child's process group, and those of its descendants that have left the group.
pub fn signal_tree(pid: u32, signal: Signal) {
    let tree = activity::tree(pid);
    // Either fails only for what has gone already, or is not ours to signal.
    let _ = killpg(Pid::from_raw(pid.cast_signed()), signal);
    for pid in tree {
        let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
    }
}

/// Kills a child that has not been waited for, and whatever it started.
pub fn kill_tree(pid: u32) {
    signal_tree(pid, Signal::SIGKILL);
}
