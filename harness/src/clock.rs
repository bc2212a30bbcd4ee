//! The time that requests carry. It is fixed unless the subject ignores it.

use jiff::{SignedDuration, Timestamp};

/// 2030-01-01, for a request that no time in particular suits, such as the first.
pub const SOME_DAY: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// What the subject's clock shows.
#[derive(Clone, Copy)]
pub enum Clock {
    Injected(Timestamp),
    /// The real time, shifted by this much.
    Real(SignedDuration),
}

impl Clock {
    pub fn now(self) -> Timestamp {
        match self {
            Self::Injected(now) => now,
            Self::Real(shift) => Timestamp::now().saturating_add(shift).unwrap_or_default(),
        }
    }
}
