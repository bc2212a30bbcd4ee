//! Instants as the evidence records them, and the days that an audit reports on.

use std::fmt;

use ctrlrun_kernel::internal::time;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

/// An instant, in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    pub const MILLISECOND: i64 = 1000;
    pub const SECOND: i64 = 1_000_000;
    pub const DAY: i64 = 86_400 * Time::SECOND;
    pub const NEVER: Time = Time(i64::MAX);

    pub fn parse(text: &str) -> Option<Time> {
        time::parse(text).map(Time::from)
    }

    /// Midnight in UTC.
    pub fn start_of(day: Date) -> Time {
        Time(day.duration_since(Date::constant(1970, 1, 1)).as_secs() * Time::SECOND)
    }

    pub fn plus(self, micros: i64) -> Time {
        Time(self.0.saturating_add(micros))
    }

    /// Cut as a receipt cuts it.
    pub fn to_millis(self) -> Time {
        Time(self.0 - self.0.rem_euclid(Time::MILLISECOND))
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or(Timestamp::MAX)
    }

    /// In UTC.
    pub fn day(self) -> Date {
        Offset::UTC.to_datetime(self.timestamp()).date()
    }
}

impl From<Timestamp> for Time {
    fn from(at: Timestamp) -> Time {
        Time(at.as_microsecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

/// Which event, and when.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub id: i64,
    pub at: Time,
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "event {}", self.id)
    }
}

/// Whole days in UTC. Either end may be open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    start: Option<Time>,
    /// The first instant after it.
    end: Option<Time>,
}

impl Period {
    pub fn new(from: Option<Date>, to: Option<Date>) -> Period {
        let end = to.map(|day| Time::start_of(day).plus(Time::DAY));
        Period { start: from.map(Time::start_of), end }
    }

    pub fn contains(self, at: Time) -> bool {
        self.start.is_none_or(|start| start <= at) && self.end.is_none_or(|end| at < end)
    }

    pub fn is_bounded(self) -> bool {
        self.start.is_some() || self.end.is_some()
    }

    pub fn has_start(self) -> bool {
        self.start.is_some()
    }

    pub fn has_end(self) -> bool {
        self.end.is_some()
    }
}
