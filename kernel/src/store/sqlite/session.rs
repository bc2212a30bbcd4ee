//! Sessions on SQLite. One that writes has the file's one lock from its start.

use rusqlite::{Connection, params_from_iter};

use super::Sqlite;
use super::statement::{commit, local, run};
use crate::Error;
use crate::store::StoreError;
use crate::store::sql::Cell;
use crate::store::sql::session::{DELETE_RECEIPTS, Database, Intent, Session, Visit, Work};

/// Fewer receipts than this are deleted in a moment, whichever way.
const MANY_RECEIPTS: i64 = 1000;

impl Database for Sqlite {
    fn session(&self, intent: Intent, work: Work<'_>) -> Result<(), Error> {
        self.with(|db| {
            if intent == Intent::Read {
                run(db, "BEGIN", &[])?;
                return Ok(work(&mut Open(db)));
            }
            // The receipts that a prune sets aside need not fit in memory.
            db.execute_batch("PRAGMA temp_store = FILE; BEGIN IMMEDIATE")?;
            let worked = work(&mut Open(db)).and_then(|()| Ok(commit(db)?));
            // A failure to tidy up must not pass for a failure to commit.
            let _ = db.execute_batch(if db.is_autocommit() { "" } else { "ROLLBACK" });
            let _ = db.execute_batch("PRAGMA temp_store = MEMORY");
            Ok(worked)
        })?
    }
}

struct Open<'a>(&'a Connection);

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
        Ok(self.0.prepare(&local(sql))?.execute(params_from_iter(cells))? as u64)
    }

    fn lock_chain(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    fn lock_holds(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Every writer waits meanwhile. Deleting row by row writes each page to the log, and emptying
    /// a table does not, so where few receipts stay, it is quicker to put those back.
    fn delete_receipts(&mut self, through: i64) -> Result<u64, StoreError> {
        let question = format!(
            "SELECT ?1 - first > max(3 * (last - ?1), {MANY_RECEIPTS}) AND NOT EXISTS \
             (SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'receipts') \
             FROM (SELECT (SELECT min(seq) FROM receipts WHERE seq IS NOT NULL) AS first, \
             (SELECT max(seq) FROM receipts WHERE seq IS NOT NULL) AS last)"
        );
        if !self.0.query_row(&question, [through], |row| row.get::<_, bool>(0))? {
            return self.execute(DELETE_RECEIPTS, &[through.into()]);
        }
        // The indexes name the rows that stay, the unchained too, without a read of every receipt.
        self.execute(
            "CREATE TEMP TABLE kept AS SELECT * FROM receipts WHERE rowid IN (\
             SELECT rowid FROM receipts EXCEPT \
             SELECT rowid FROM receipts WHERE seq IS NOT NULL AND seq <= ?1) ORDER BY rowid",
            &[through.into()],
        )?;
        let all = self.execute("DELETE FROM receipts", &[])?;
        let kept = self.execute("INSERT INTO receipts SELECT * FROM kept ORDER BY rowid", &[])?;
        self.execute("DROP TABLE kept", &[]).map(|_| all - kept)
    }
}
