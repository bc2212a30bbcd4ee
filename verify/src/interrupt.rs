//! Ctrl-C, SIGTERM and SIGHUP ask a command to stop, so that it can remove its scratch stores.
//!
//! A command that has not stopped after a moment is ended from here, wherever it is. A second
//! signal ends it at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use ctrlrun_harness::internal::{Leftover, remove_leftovers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::failure::Failure;

/// How long a command has to stop by itself, and how long the removal of what it left may then take.
const TIME_TO_STOP: Duration = Duration::from_millis(800);
const TIME_TO_REMOVE: Duration = Duration::from_millis(900);

#[derive(Clone, Default)]
pub struct Interrupt {
    raised: Arc<AtomicBool>,
    signal: Arc<OnceLock<u8>>,
}

/// From here on, the command should look at the flag often.
pub fn watch() -> Result<Interrupt, Failure> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).map_err(Failure::internal)?;
    let interrupt = Interrupt::default();
    let shared = interrupt.clone();
    let listen = move || {
        for signal in signals.forever().map(|signal| signal as u8) {
            if shared.signal.set(signal).is_err() {
                remove_leftovers(Leftover::Folder);
                exit(signal);
            }
            shared.raised.store(true, Ordering::SeqCst);
            thread::spawn(move || end_soon(signal));
        }
    };
    thread::Builder::new().spawn(listen).map_err(Failure::internal)?;
    Ok(interrupt)
}

fn end_soon(signal: u8) {
    thread::sleep(TIME_TO_STOP);
    thread::spawn(move || {
        remove_leftovers(Leftover::Schema);
        exit(signal)
    });
    thread::sleep(TIME_TO_REMOVE);
    // On its own thread, since stderr may be a pipe that nobody reads.
    thread::spawn(|| {
        tracing::warn!("the server does not answer, so scratch schemas may be left on it")
    });
    thread::sleep(Duration::from_millis(50));
    exit(signal)
}

fn exit(signal: u8) -> ! {
    signal_hook::low_level::exit(128 + i32::from(signal))
}

impl Interrupt {
    pub fn flag(&self) -> &Arc<AtomicBool> {
        &self.raised
    }

    /// The result of some work, unless a signal has come, which may have cut it short.
    pub fn unless_raised<T>(&self, result: Result<T, Failure>) -> Result<T, Failure> {
        self.signal.get().map_or(result, |signal| Err(Failure::signalled(*signal)))
    }
}
