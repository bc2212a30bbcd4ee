//! Scratch stores on SQLite: a new file each time.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use serde_json::Value;

use super::Table;
use crate::halt::Checked;

const PATIENCE: Duration = Duration::from_secs(10);

/// The folder that holds a run's files.
pub struct Folder {
    path: PathBuf,
    made: AtomicU64,
    /// An empty store as the deployment made it. A copy is much cheaper than its migrations.
    template: OnceLock<Vec<u8>>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), made: AtomicU64::new(0), template: OnceLock::new() }
    }
}

pub struct File {
    folder: Arc<Folder>,
    path: Option<PathBuf>,
    connection: Option<Connection>,
}

impl File {
    pub fn new(folder: Arc<Folder>) -> Self {
        Self { folder, path: None, connection: None }
    }

    pub fn empty(&mut self) -> Checked {
        self.remove();
        // Never the same name twice: a pooled driver may still have the last file open.
        let number = self.folder.made.fetch_add(1, Ordering::Relaxed);
        let path = self.path.insert(self.folder.path.join(format!("store-{number}.db")));
        if let Some(template) = self.folder.template.get() {
            fs::write(path, template)?;
        }
        Ok(())
    }

    /// Makes this store, which has no records yet, the one that later stores are copies of.
    pub fn keep_as_template(&mut self) -> Checked {
        self.connection()?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        // Closing any descriptor of the file would drop the connection's locks.
        self.connection = None;
        let _ = self.folder.template.set(fs::read(self.path())?);
        Ok(())
    }

    fn path(&self) -> &Path {
        self.path.as_deref().unwrap_or(&self.folder.path)
    }

    pub fn url(&self) -> String {
        format!("sqlite://{}", self.path().display())
    }

    fn connection(&mut self) -> rusqlite::Result<&Connection> {
        let connection = match self.connection.take() {
            Some(open) => open,
            None => {
                let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
                let new = Connection::open_with_flags(self.path(), flags)?;
                new.busy_timeout(PATIENCE)?;
                new.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
                new
            }
        };
        Ok(self.connection.insert(connection))
    }

    pub fn rows(&mut self, table: Table) -> Checked<Vec<Value>> {
        let query = format!("SELECT * FROM {} ORDER BY {}, rowid", table.name(), table.order());
        let mut statement = self.connection()?.prepare_cached(&query)?;
        let columns: Vec<String> = statement.column_names().into_iter().map(Into::into).collect();
        let rows = statement.query_map([], |row| {
            let cell = |at| {
                Ok::<Value, rusqlite::Error>(match row.get_ref(at)? {
                    ValueRef::Integer(number) => number.into(),
                    ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
                    _ => Value::Null,
                })
            };
            columns.iter().enumerate().map(|(at, name)| Ok((name.clone(), cell(at)?))).collect()
        })?;
        Ok(rows.map(|row| row.map(Value::Object)).collect::<Result<_, _>>()?)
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
        self.edit(&["insert", "update"].map(trigger).concat())
    }

    pub fn accept_writes(&mut self) -> Checked {
        self.edit("DROP TRIGGER refuse_insert; DROP TRIGGER refuse_update")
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

    fn remove(&mut self) {
        self.connection = None;
        let Some(path) = self.path.take() else { return };
        for ending in ["db", "db-wal", "db-shm"] {
            // Whatever stays goes with the folder.
            let _ = fs::remove_file(path.with_extension(ending));
        }
    }
}
