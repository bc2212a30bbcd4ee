//! Where a table's running numbers skip, or its times go back.

use crate::time::{Stamp, Time};

/// Hosts whose clocks agree as they should never put a later event this much earlier.
pub const MOST_DISORDER: i64 = 60 * Time::SECOND;

/// Stretches of rows in which neither happens, each by its first and its last.
#[derive(Default)]
pub struct Numbering(Vec<(Stamp, Stamp)>);

impl Numbering {
    /// Postgres skips numbers whenever a transaction is rolled back, so there only times matter.
    pub fn add(&mut self, row: Stamp, may_skip: bool) {
        match self.0.last_mut() {
            Some((_, last))
                if (last.id.checked_add(1) == Some(row.id) || may_skip && last.id < row.id)
                    && row.at >= last.at.plus(-MOST_DISORDER) =>
            {
                *last = row
            }
            _ => self.0.push((row, row)),
        }
    }

    pub fn merge(&mut self, other: Numbering) {
        self.0.extend(other.0);
    }

    /// The stretches in the order of their numbers.
    pub fn sorted(mut self) -> Vec<(Stamp, Stamp)> {
        self.0.sort_unstable();
        self.0
    }
}
