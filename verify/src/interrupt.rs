//! Ctrl-C, SIGTERM and SIGHUP ask a command to stop, so that it can remove its scratch stores.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use crate::failure::Failure;

#[derive(Default)]
pub struct Interrupt {
    raised: Arc<AtomicBool>,
    signal: Arc<AtomicUsize>,
}

/// From here on, the command must look at the flag often.
pub fn watch() -> Result<Interrupt, Failure> {
    let interrupt = Interrupt::default();
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        flag::register_usize(signal, interrupt.signal.clone(), signal as usize)
            .and_then(|_| flag::register(signal, interrupt.raised.clone()))
            .map_err(Failure::internal)?;
    }
    Ok(interrupt)
}

impl Interrupt {
    pub fn flag(&self) -> &Arc<AtomicBool> {
        &self.raised
    }

    /// Fails if a signal has come.
    pub fn check(&self) -> Result<(), Failure> {
        match self.signal.load(Ordering::SeqCst) {
            0 => Ok(()),
            signal => Err(Failure::signalled(signal as u8)),
        }
    }
}
