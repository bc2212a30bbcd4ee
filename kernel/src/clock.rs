//! Where the time comes from.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use jiff::Timestamp;

/// The clock that every deadline, budget window and stored time follows.
///
/// A function that returns a [`Timestamp`] is a clock too.
pub trait Clock: Send + Sync {
    /// The present instant.
    fn now(&self) -> Timestamp;
}

impl<F: Fn() -> Timestamp + Send + Sync> Clock for F {
    fn now(&self) -> Timestamp {
        self()
    }
}

/// The host's clock.
#[derive(Debug, Clone, Copy, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

/// A clock for tests, which moves only when told to.
#[derive(Debug)]
pub struct ManualClock(AtomicI64);

impl ManualClock {
    /// A clock that stands at this instant.
    pub fn new(at: Timestamp) -> Self {
        Self(at.as_microsecond().into())
    }

    /// Puts the clock at this instant.
    pub fn set(&self, at: Timestamp) {
        self.0.store(at.as_microsecond(), SeqCst);
    }

    /// Moves the clock forward.
    pub fn advance(&self, by: Duration) {
        self.set(after(self.now(), by));
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_microsecond(self.0.load(SeqCst)).unwrap_or(Timestamp::MAX)
    }
}

/// A deadline, no later than the last instant that a store can spell.
pub(crate) fn after(now: Timestamp, span: Duration) -> Timestamp {
    crate::time::to_micros(now.checked_add(span).unwrap_or(Timestamp::MAX))
}
