//! Scratch stores on SQLite: a file a worker, emptied between scenarios.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use serde_json::Value;

use super::{Format, Table};
use crate::halt::Checked;

const PATIENCE: Duration = Duration::from_secs(10);

pub struct File {
    path: PathBuf,
    connection: Option<Connection>,
    has_triggers: bool,
    /// The statements that empty it, once the deployment has made its tables.
    wipe: Option<String>,
}

/// Never the same name twice: an idle driver may still have the last file open.
fn new_name() -> String {
    format!("store-{:016x}.db", rand::random::<u64>())
}

impl File {
    pub fn new(folder: &Path) -> Self {
        Self { path: folder.join(new_name()), connection: None, has_triggers: false, wipe: None }
    }

    pub fn empty(&mut self, format: Format) -> Checked {
        if format == Format::Shared && self.path.exists() {
            return self.delete_records();
        }
        for ending in ["db", "db-wal", "db-shm"] {
            // Whatever stays goes with the folder.
            let _ = fs::remove_file(self.path.with_extension(ending));
        }
        self.path.set_file_name(new_name());
        Ok(())
    }

    /// Far cheaper than having the deployment make its tables again.
    fn delete_records(&mut self) -> Checked {
        self.unlock()?;
        self.accept_writes()?;
        let wipe = match self.wipe.take() {
            Some(known) => known,
            None => self.connection()?.query_row(
                "SELECT group_concat(format('DELETE FROM \"%w\";', name), '') FROM sqlite_master
                 WHERE type = 'table' AND name NOT IN ('schema_version', 'receipt_chain')",
                [],
                |row| row.get(0),
            )?,
        };
        self.edit(&format!("BEGIN IMMEDIATE; {wipe} {}; COMMIT", super::rewind_chain()))?;
        self.wipe = Some(wipe);
        Ok(())
    }

    pub fn url(&self) -> String {
        format!("sqlite://{}", self.path.display())
    }

    fn connection(&mut self) -> rusqlite::Result<&Connection> {
        let connection = match self.connection.take() {
            Some(open) => open,
            None => {
                let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
                let new = Connection::open_with_flags(&self.path, flags)?;
                new.busy_timeout(PATIENCE)?;
                // The grader's own writes need not be durable.
                new.execute_batch("PRAGMA synchronous = OFF")?;
                new
            }
        };
        Ok(self.connection.insert(connection))
    }

    /// `clauses` follow the table's name.
    pub fn rows(&mut self, table: Table, clauses: &str) -> Checked<Vec<Value>> {
        let query = format!("SELECT * FROM {} {clauses}", table.name());
        let mut statement = self.connection()?.prepare(&query)?;
        let columns: Vec<String> = statement.column_names().map(Into::into).collect();
        let (mut found, mut rows) = (statement.query([])?, Vec::new());
        while let Some(row) = found.next()? {
            let cells = columns.iter().enumerate().map(|(at, name)| match row.get_ref(at) {
                Ok(ValueRef::Integer(number)) => (name, Value::from(number)),
                Ok(ValueRef::Text(text)) => (name, str::from_utf8(text).ok().into()),
                _ => (name, Value::Null),
            });
            rows.push(cells.collect());
        }
        Ok(rows)
    }

    pub fn edit(&mut self, statements: &str) -> Checked {
        Ok(self.connection()?.execute_batch(statements)?)
    }

    pub fn refuse_writes(&mut self, table: Table) -> Checked {
        let trigger = |verb| {
            format!(
                "CREATE TRIGGER refuse_{verb} BEFORE {verb} ON {}
                 BEGIN SELECT RAISE(ABORT, 'the grader refuses this write'); END;",
                table.name()
            )
        };
        self.has_triggers = true;
        self.edit(&["insert", "update"].map(trigger).concat())
    }

    pub fn accept_writes(&mut self) -> Checked {
        if std::mem::take(&mut self.has_triggers) {
            self.edit("DROP TRIGGER refuse_insert; DROP TRIGGER refuse_update")?;
        }
        Ok(())
    }

    /// Takes the write lock, unless a driver is inside a write.
    pub fn try_lock(&mut self) -> Checked<bool> {
        let connection = self.connection()?;
        if !connection.is_autocommit() {
            return Ok(true);
        }
        connection.busy_timeout(Duration::ZERO)?;
        let taken = connection.execute_batch("BEGIN IMMEDIATE");
        connection.busy_timeout(PATIENCE)?;
        match taken {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }

    pub fn unlock(&mut self) -> Checked {
        let locked = self.connection.as_ref().is_some_and(|open| !open.is_autocommit());
        if locked { self.edit("ROLLBACK") } else { Ok(()) }
    }
}
