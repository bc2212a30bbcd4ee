//! Scratch stores on SQLite: a file a sandbox, emptied between scenarios.

mod hold;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use ctrlrun_model::internal::protocol::Capability;
use ctrlrun_model::internal::{Step, StepId};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::statvfs;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use serde_json::Value;

use super::{Backend, Format, Holder, Location, ScratchStore, StoreFeature, Table, Window, Writes};
use crate::dispatcher::Dispatcher;
use crate::error::{Error, Result};
use crate::shared::Shared;

const PATIENCE: Duration = Duration::from_secs(10);
/// With less room than this on the disk, or under the limit on a file's size, a write of the
/// subject's may have failed for want of it. Other sandboxes take and free some meanwhile.
const ROOM_ON_DISK: u64 = 4 << 20;
const ROOM_IN_FILE: u64 = 256 << 10;
const ENDINGS: [&str; 3] = ["db", "db-wal", "db-shm"];

/// Files in this folder.
pub struct Sqlite(pub PathBuf);

impl Backend for Sqlite {
    fn capability(&self) -> Capability {
        Capability::Sqlite
    }

    fn lacks(&self, feature: StoreFeature) -> Option<&str> {
        match feature {
            StoreFeature::ForcedRace | StoreFeature::OneLock => None,
            StoreFeature::TornConnection => {
                Some("it needs a connection to cut: give --store-url a Postgres URL")
            }
            StoreFeature::RowLocks => {
                Some("it needs a store that two can write at once: give --store-url a Postgres URL")
            }
            StoreFeature::OwnClock => {
                Some("it needs a store with a clock of its own: give --store-url a Postgres URL")
            }
        }
    }

    fn usual_sandboxes(&self) -> usize {
        8
    }

    fn create(&self) -> Result<Box<dyn ScratchStore>> {
        let path = self.0.join(new_name());
        Ok(Box::new(File {
            path,
            connection: None,
            has_triggers: false,
            wipe: None,
            stopped: None,
        }))
    }
}

struct File {
    path: PathBuf,
    connection: Option<Connection>,
    has_triggers: bool,
    /// The statements that empty it, once the subject has made its tables.
    wipe: Option<String>,
    stopped: Option<hold::Stopped>,
}

/// Never the same name twice: an idle driver may still have the last file open.
fn new_name() -> String {
    format!("store-{:016x}.db", rand::random::<u64>())
}

impl ScratchStore for File {
    fn url(&self) -> String {
        format!("sqlite://{}", self.path.display())
    }

    /// A reader that closes the file drops every lock of this process on it, so none is kept.
    fn lend(&mut self) -> Result<Location> {
        if self.is_locked() {
            return Err(Error::failed("the store cannot be read while a racer is being held"));
        }
        self.connection = None;
        Ok(Location::File(self.path.clone()))
    }

    fn empty(&mut self, format: Format) -> Result {
        if format == Format::Shared && self.path.exists() {
            return self.delete_records();
        }
        self.remove();
        self.path.set_file_name(new_name());
        Ok(())
    }

    fn check_health(&mut self) -> Result {
        let folder = self.path.parent().unwrap_or(&self.path);
        let disk = statvfs(folder).map_err(std::io::Error::from)?;
        let free = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
        let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE).map_err(std::io::Error::from)?;
        let sizes = ENDINGS.iter().flat_map(|it| fs::metadata(self.path.with_extension(it)));
        let largest = sizes.map(|it| it.len()).max().unwrap_or_default();
        // Some file systems count neither blocks nor inodes.
        let is_full = (disk.blocks() > 0 && free < ROOM_ON_DISK.into())
            || (disk.files() > 0 && disk.files_available() == 0);
        if is_full || largest + ROOM_IN_FILE > limit {
            return Err(Error::failed(format!(
                "there is no room for scratch stores in `{}`; set TMPDIR to another place",
                folder.display()
            )));
        }
        Ok(())
    }

    fn select(&mut self, table: Table, clauses: &str) -> Result<Vec<Value>> {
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

    fn edit(&mut self, statements: &str) -> Result {
        Ok(self.connection()?.execute_batch(statements)?)
    }

    fn try_edit(&mut self, statements: &str) -> Result<bool> {
        if !self.try_lock()? {
            return Ok(false);
        }
        let edited = self.edit(&format!("{statements}; COMMIT"));
        edited.and(self.unlock()).map(|()| true)
    }

    fn begin_edit(&mut self, statements: &str) -> Result {
        self.edit(&format!("BEGIN IMMEDIATE; {statements}"))
    }

    fn commit_edit(&mut self) -> Result {
        self.edit("COMMIT")
    }

    fn until_rest_or_blocked(&mut self, via: &mut Dispatcher, id: StepId) -> Result {
        let worker = via.pending(id).step.worker;
        let tree = via.process(worker).map(|process| process.tree()).unwrap_or_default();
        hold::comes_to_queue(self, via, id, &tree).map(drop)
    }

    fn rewind_ledger(&self) -> &'static str {
        // Its counter is a row, which went with the others.
        ""
    }

    fn undecodable_text(&self) -> Option<&'static str> {
        Some("CAST(x'ff' AS TEXT)")
    }

    fn refuse_writes(&mut self, table: Table, writes: Writes) -> Result {
        let trigger = |verb| {
            let when =
                if verb == "delete" { format!("OLD.{} > 1", table.order()) } else { "1".into() };
            format!(
                "CREATE TRIGGER refuse_{verb} BEFORE {verb} ON {} WHEN {when}
                 BEGIN SELECT RAISE(ABORT, 'the grader refuses this write'); END;",
                table.name()
            )
        };
        self.has_triggers = true;
        match writes {
            Writes::All => self.edit(&["insert", "update"].map(trigger).concat()),
            Writes::Updates => self.edit(&trigger("update")),
            Writes::LaterDeletes => self.edit(&trigger("delete")),
        }
    }

    fn accept_writes(&mut self) -> Result {
        if std::mem::take(&mut self.has_triggers) {
            let dropped = |verb| format!("DROP TRIGGER IF EXISTS refuse_{verb};");
            self.edit(&["insert", "update", "delete"].map(dropped).concat())?;
        }
        Ok(())
    }

    fn literal(&self, text: &str) -> String {
        format!("CAST(x'{}' AS TEXT)", hex::encode(text))
    }

    /// The grader's write lock would fail a sound transaction that reads first, which another
    /// schema may well have.
    fn holder(&self, subject: &Shared) -> Holder {
        let can_step = subject.can(Capability::StoreFormat) && subject.can(Capability::Step);
        if can_step { Holder::Store } else { Holder::Tracer }
    }

    fn hold(
        &mut self,
        via: &mut Dispatcher,
        window: Window,
        racer: Step,
    ) -> Result<(StepId, bool)> {
        hold::hold(self, via, window, racer)
    }

    fn release(&mut self, via: &mut Dispatcher) -> Result {
        self.unlock()?;
        self.stopped.take().map_or(Ok(()), |stopped| stopped.resume(via))
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.remove();
    }
}

impl File {
    fn remove(&mut self) {
        self.connection = None;
        for ending in ENDINGS {
            // Whatever stays goes with the folder.
            let _ = fs::remove_file(self.path.with_extension(ending));
        }
    }

    /// Far cheaper than having the deployment make its tables again.
    fn delete_records(&mut self) -> Result {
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

    /// Takes the write lock, unless a driver is inside a write.
    fn try_lock(&mut self) -> Result<bool> {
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

    /// A number that changes whenever another connection commits.
    fn data_version(&mut self) -> Result<i64> {
        Ok(self.connection()?.pragma_query_value(None, "data_version", |row| row.get(0))?)
    }

    fn is_locked(&self) -> bool {
        self.connection.as_ref().is_some_and(|open| !open.is_autocommit())
    }

    fn unlock(&mut self) -> Result {
        if self.is_locked() { self.edit("ROLLBACK") } else { Ok(()) }
    }
}
