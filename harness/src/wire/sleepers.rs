//! Keeping a traced process's polling threads out of a call's way.
//!
//! Connections of one process share SQLite's read lock. So a transaction that starts while a polling
//! thread reads takes no lock, and the tracer misses it. A thread that a timer wakes is therefore left
//! stopped for as long as another has work to do, as a busy host might leave it.

use std::time::Duration;

use nix::libc;
use nix::sys::ptrace;
use nix::unistd::Pid;

/// With no system call for this long, the call may be waiting for one of the sleepers.
pub const STILLNESS: Duration = Duration::from_millis(40);

/// Whether this line of `/proc/*/syscall`, which the thread is leaving, was a wait that a timer ended.
pub fn has_slept(thread: Pid, call: &str) -> bool {
    let mut words = call.split_whitespace();
    match words.next().and_then(|number| number.parse().ok()) {
        Some(libc::SYS_nanosleep | libc::SYS_clock_nanosleep) => result(thread) == Some(0),
        // With no descriptor to watch, it is a sleep.
        Some(libc::SYS_pselect6) => words.next() == Some("0x0") && result(thread) == Some(0),
        Some(libc::SYS_futex | libc::SYS_restart_syscall) => {
            result(thread) == Some(-i64::from(libc::ETIMEDOUT))
        }
        _ => false,
    }
}

#[cfg(target_arch = "x86_64")]
fn result(thread: Pid) -> Option<i64> {
    Some(ptrace::getregs(thread).ok()?.rax.cast_signed())
}

#[cfg(target_arch = "aarch64")]
fn result(thread: Pid) -> Option<i64> {
    Some(ptrace::getregs(thread).ok()?.regs[0].cast_signed())
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn result(_: Pid) -> Option<i64> {
    None
}
