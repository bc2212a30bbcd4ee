//! Sessions on SQLite. One that writes takes the file's one lock as late as it can.
//!
//! Every other writer waits from then on. Deleting row by row writes each page to the log, and
//! emptying a table does not, so where few rows stay, it is quicker to put those back.

use rusqlite::{Connection, params_from_iter};

use super::Sqlite;
use super::statement::{commit, local, run};
use crate::store::StoreError;
use crate::store::sql::Cell;
use crate::store::sql::ids::Ids;
use crate::store::sql::session::{DELETE_RECEIPTS, Database, Intent, Session, Visit, Work};

/// Fewer rows than this are deleted in a moment, whichever way.
const MANY_ROWS: i64 = 1000;

impl Database for Sqlite {
    fn session(&self, intent: Intent, work: Work<'_>) -> Result<(), StoreError> {
        self.durably(|db| {
            if intent == Intent::Read {
                run(db, "BEGIN", &[])?;
                return Ok(work(&mut Open(db)));
            }
            // The rows that are set aside need not fit in memory.
            db.execute_batch("PRAGMA temp_store = FILE")?;
            let worked = work(&mut Open(db)).and_then(|()| commit(db));
            // A failure to tidy up must not pass for a failure to commit.
            let _ = db.execute_batch(if db.is_autocommit() { "" } else { "ROLLBACK" });
            // The change of `temp_store` also drops the temporary tables.
            let _ = db.execute_batch("PRAGMA temp_store = MEMORY");
            Ok(worked)
        })?
    }
}

struct Open<'a>(&'a Connection);

impl Open<'_> {
    fn number(&self, query: &str, cells: &[i64]) -> Result<i64, StoreError> {
        let number = self.0.query_row(query, params_from_iter(cells), |row| row.get(0));
        Ok(number.map(Option::unwrap_or_default)?)
    }

    /// A trigger would take rows that are put back for new ones.
    fn has_triggers(&self, table: &str) -> Result<bool, StoreError> {
        let triggers = "SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ?1";
        Ok(self.0.prepare(triggers)?.exists([table])?)
    }

    /// Leaves a table with the rows of `kept_TABLE`, and says how many fewer those are.
    fn put_back(&mut self, table: &str) -> Result<u64, StoreError> {
        let all = self.execute(&format!("DELETE FROM {table}"), &[])?;
        let back = format!("INSERT INTO {table} SELECT * FROM kept_{table} ORDER BY rowid");
        Ok(all.saturating_sub(self.execute(&back, &[])?))
    }
}

impl Session for Open<'_> {
    fn each(&mut self, sql: &str, cells: &[Cell<'_>], visit: Visit<'_>) -> Result<(), StoreError> {
        let mut statement = self.0.prepare(&local(sql))?;
        let mut rows = statement.query(params_from_iter(cells))?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }

    fn execute(&mut self, sql: &str, cells: &[Cell<'_>]) -> Result<u64, StoreError> {
        self.lock_chain()?;
        Ok(self.0.prepare_cached(&local(sql))?.execute(params_from_iter(cells))? as u64)
    }

    fn lock_chain(&mut self) -> Result<(), StoreError> {
        Ok(self.0.execute_batch(if self.0.is_autocommit() { "BEGIN IMMEDIATE" } else { "" })?)
    }

    fn lock_holds(&mut self) -> Result<(), StoreError> {
        self.lock_chain()
    }

    fn delete_receipts(&mut self, through: i64) -> Result<u64, StoreError> {
        const GOING: &str = "FROM receipts WHERE seq IS NOT NULL AND seq <= ?1";
        let going = self.number(&format!("SELECT count(*) {GOING}"), &[through])?;
        let staying = |db: &Self| {
            Ok::<_, StoreError>(db.number("SELECT count(*) FROM receipts", &[])? - going)
        };
        if going <= MANY_ROWS.max(3 * staying(self)?) || self.has_triggers("receipts")? {
            return self.execute(DELETE_RECEIPTS, &[through.into()]);
        }
        // Before the lock, since no writer changes a receipt. The indexes name the rows that stay,
        // the unchained too, without a read of every receipt.
        let last = self.number("SELECT max(rowid) FROM receipts", &[])?;
        let set_aside = format!(
            "CREATE TEMP TABLE kept_receipts AS SELECT * FROM receipts WHERE rowid IN (\
             SELECT +rowid FROM receipts WHERE +rowid <= ?2 EXCEPT SELECT rowid {GOING}) ORDER BY rowid"
        );
        self.0.execute(&set_aside, [through, last])?;
        let newer = "INSERT INTO kept_receipts SELECT * FROM receipts WHERE rowid > ?1";
        self.execute(newer, &[last.into()])?;
        // A `VACUUM` in between may have numbered the rows anew.
        if self.number("SELECT count(*) FROM kept_receipts", &[])? != staying(self)? {
            return Err(StoreError::Conflict("the receipts changed during the prune".to_owned()));
        }
        self.put_back("receipts")
    }

    fn delete_charges(&mut self, ids: &Ids, condition: &str) -> Result<u64, StoreError> {
        const LEDGER: &str = "budget_ledger";
        self.lock_chain()?;
        // A small row is soon put back, and its key's place in the index is a page of its own.
        let is_few = ids.count() <= MANY_ROWS
            || ids.count() <= self.number("SELECT count(*) FROM budget_ledger", &[])? / 4;
        if is_few || self.has_triggers(LEDGER)? {
            let delete = format!("DELETE FROM {LEDGER} WHERE id BETWEEN ?1 AND ?2 AND {condition}");
            return ids.runs().map(|(a, b)| self.execute(&delete, &[a.into(), b.into()])).sum();
        }
        self.0.execute_batch(&format!(
            "DROP TABLE IF EXISTS temp.kept_{LEDGER}; \
             CREATE TEMP TABLE kept_{LEDGER} AS SELECT * FROM {LEDGER} LIMIT 0"
        ))?;
        let keep = format!("INSERT INTO kept_{LEDGER} SELECT * FROM {LEDGER} WHERE id > ?1");
        let through_a_run = format!("{keep} AND id <= ?3 AND NOT (id >= ?2 AND {condition})");
        let mut done = i64::MIN;
        for (first, last) in ids.runs() {
            self.execute(&through_a_run, &[done.into(), first.into(), last.into()])?;
            done = last;
        }
        self.execute(&keep, &[done.into()])?;
        self.put_back(LEDGER)
    }
}
