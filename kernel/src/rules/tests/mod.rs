//! The rules on their own, with no store, so that a run takes milliseconds.

mod approval;
mod chain;
mod derived;
mod effect;

use jiff::Timestamp;

/// The last second of every lease and approval in these tests.
const DEADLINE: i64 = 100;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}
