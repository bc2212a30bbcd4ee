//! What a database must offer to be audited.

use super::rows::Batch;
use super::tables::Table;
use crate::error::AuditError;

/// One consistent, read-only view of a store.
pub trait Snapshot {
    /// The names of the table's columns. None if it is absent, or is a view in a table's place.
    fn columns(&mut self, table: &Table) -> Result<Vec<String>, AuditError>;

    /// Whether the auditor's role may read an existing table.
    fn may_read(&mut self, _: &Table) -> Result<bool, AuditError> {
        Ok(true)
    }

    /// Where else to look if this is no store, as the end of a sentence.
    fn elsewhere(&mut self) -> Result<String, AuditError> {
        Ok(String::new())
    }

    /// About how many rows it has.
    fn size(&mut self, table: &Table) -> Result<u64, AuditError>;

    /// Reads an existing table, events in the order of their ids. A column that it lacks reads as
    /// NULL. With `after_seq`, only the rows past that `seq`.
    fn scan(
        &mut self,
        table: &'static Table,
        after_seq: Option<i64>,
        sink: &mut dyn FnMut(Batch),
    ) -> Result<(), AuditError>;

    /// False if the view may have been torn by a writer, so that the audit must start again.
    fn held_still(&self) -> bool {
        true
    }
}
