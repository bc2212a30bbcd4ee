//! A transaction that runs statements, for work on more rows than a [`Snapshot`] could hold.
//!
//! [`Snapshot`]: crate::store::Snapshot

use std::time::Duration;

use super::codec::{Decode, read};
use super::ids::Ids;
use super::{Cell, Columns};
use crate::store::StoreError;

/// What a session may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// It sees one moment, and takes no lock.
    Read,
    /// It may stay silent for this long, while it waits for someone else.
    Write(Duration),
}

pub type Work<'a> = &'a mut dyn FnMut(&mut dyn Session) -> Result<(), StoreError>;
pub type Visit<'a> = &'a mut dyn FnMut(&dyn Columns) -> Result<(), StoreError>;

/// A store in the shared format.
pub trait Database: Send + Sync {
    /// Runs `work` once, and commits unless it fails.
    fn session(&self, intent: Intent, work: Work<'_>) -> Result<(), StoreError>;
}

pub trait Session {
    /// Passes on a query's rows as they come.
    fn each(&mut self, sql: &str, cells: &[Cell<'_>], visit: Visit<'_>) -> Result<(), StoreError>;

    /// Runs a statement, and says how many rows it wrote.
    fn execute(&mut self, sql: &str, cells: &[Cell<'_>]) -> Result<u64, StoreError>;

    /// Takes the lock that the writers of receipts take.
    fn lock_chain(&mut self) -> Result<(), StoreError>;

    /// Waits for the holds that are being placed, and keeps out further ones.
    fn lock_holds(&mut self) -> Result<(), StoreError>;

    /// Deletes the receipts up to a `seq`, and says how many there were.
    fn delete_receipts(&mut self, through: i64) -> Result<u64, StoreError>;

    /// Deletes those of these ledger rows that meet a condition, and says how many did.
    fn delete_charges(&mut self, ids: &Ids, condition: &str) -> Result<u64, StoreError>;
}

pub const DELETE_RECEIPTS: &str = "DELETE FROM @receipts WHERE seq IS NOT NULL AND seq <= ?1";

impl dyn Session + '_ {
    pub fn all<T: Decode>(&mut self, sql: &str, cells: &[Cell<'_>]) -> Result<Vec<T>, StoreError> {
        let mut rows = Vec::new();
        self.each(sql, cells, &mut |row| read(row).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    pub fn one<T: Decode>(&mut self, sql: &str) -> Result<Option<T>, StoreError> {
        Ok(self.all(sql, &[])?.pop())
    }
}
