//! A row of `budget_ledger`, and the limits that it counts against.

use ctrlrun_kernel::Grant;
use serde::{Deserialize, Serialize};

use crate::source::rows::{Flaw, Row};
use crate::time::Time;
use crate::words::Numbered;

#[derive(Serialize, Deserialize)]
pub struct LedgerRow<'a> {
    pub id: i64,
    pub grant: &'a str,
    pub metric: &'a str,
    pub amount: i64,
    pub attempt: i64,
    pub consumed: Time,
    pub released: Option<Time>,
}

impl<'a> LedgerRow<'a> {
    pub fn read(row: Row<'a>) -> Result<LedgerRow<'a>, Flaw> {
        let charge = LedgerRow {
            id: row.get("id")?,
            grant: row.get("grant_id")?,
            metric: row.get("metric")?,
            amount: row.get("amount")?,
            attempt: row.get("attempt")?,
            consumed: row.get("consumed_at")?,
            released: row.nullable("released_at")?,
        };
        if charge.amount < 0 { Err(Flaw::new("amount", "is negative")) } else { Ok(charge) }
    }

    pub fn name(&self) -> Numbered {
        Numbered("ledger row", self.id)
    }
}

/// A budget's limit, and its window in microseconds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub amount: i128,
    pub window: i64,
}

/// The limits that a grant puts on a metric.
pub fn limits(grant: &Grant, metric: &str) -> impl Iterator<Item = Limit> {
    grant.budgets.iter().filter(move |budget| budget.metric == metric).map(|budget| Limit {
        amount: (&budget.limit).try_into().unwrap_or(i128::MAX),
        window: budget.window.as_secs().saturating_mul(Time::SECOND),
    })
}

/// While a charge's outcome is unknown, it counts whatever its age.
#[derive(Clone, Copy, Debug)]
pub struct Unknown {
    /// The id of the event that shows it to be ambiguous.
    pub since_event: i64,
    pub until: Time,
    /// The id of its resolution's event, or 0.
    pub until_event: i64,
}

/// A charge as its budget's sums see it. These are the one table that is held in memory.
#[derive(Clone, Copy, Debug)]
pub struct Spending {
    pub id: i64,
    pub amount: i64,
    pub consumed: Time,
    pub released: Time,
    /// The id of its reservation's event, or 0.
    pub reserved_in: i64,
    pub unknown: Option<Unknown>,
    /// For how many microseconds after `consumed` the row may still have been unwritten.
    pub wait: u32,
    pub revision: Option<u16>,
}
