//! The SQLite store. One lock covers the file, so a transaction never meets a conflict.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};

use super::sql::codec::{Record, read};
use super::sql::queries::{self, Arguments};
use super::sql::schema::{self, Found};
use super::sql::{Cell, Columns, Dialect};
use super::{
    Access, Changes, Durability, Filter, Head, Options, Row, Rules, Snapshot, Store, StoreError,
    Table, Wanted,
};

/// How long to wait for another process's write lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

pub struct Sqlite {
    path: PathBuf,
    durability: Durability,
    access: Access,
    idle: Mutex<Vec<Connection>>,
}

impl Sqlite {
    pub fn open(path: &Path, options: &Options) -> Result<Self, StoreError> {
        let open = || {
            // Absolute, so that later connections find it, and SQLite never takes it for a URI.
            let path = std::path::absolute(path).map_err(io_error)?;
            match (options.access, path.parent()) {
                (Access::Create, Some(folder)) => {
                    std::fs::create_dir_all(folder).map_err(io_error)?
                }
                _ => path.metadata().map(drop).map_err(io_error)?,
            }
            let (durability, access) = (options.durability, options.access);
            let store = Self { path, durability, access, idle: Mutex::default() };
            store
                .with(|db| if access == Access::ReadOnly { Ok(()) } else { migrate(db, access) })?;
            Ok(store)
        };
        open().map_err(|cause| schema::cannot_open(path.display(), cause))
    }

    fn connect(&self) -> Result<Connection, StoreError> {
        // Even a reader asks for write access, since only that removes the side files on closing.
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, self.access == Access::Create);
        let mut db = Connection::open_with_flags(&self.path, flags)?;
        let mut since = Instant::now();
        db.busy_handler(Some(move |tries| {
            if tries == 0 {
                since = Instant::now();
            }
            pause(since)
        }))?;
        db.set_prepared_statement_cache_capacity(64);
        if self.access == Access::ReadOnly {
            return self.for_reading(db);
        }
        // A longer log needs fewer checkpoints, but each commit that grows the file is slower. A
        // larger cache is slower too: SQLite sweeps all of it after a commit that splits a page.
        let synchronous = self.durability.as_str();
        db.execute_batch(&format!(
            "PRAGMA synchronous = {synchronous}; PRAGMA cache_size = -8000; \
             PRAGMA wal_autocheckpoint = 4000; PRAGMA temp_store = MEMORY"
        ))?;

        Ok(db)
    }

    /// Makes an older store look current, with views that last as long as the connection.
    fn for_reading(&self, mut db: Connection) -> Result<Connection, StoreError> {
        let mut log = self.path.clone().into_os_string();
        log.push("-wal");
        let code =
            db.prepare("SELECT 1 FROM sqlite_master").err().and_then(|e| e.sqlite_error_code());
        if let Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) = code
            && !Path::new(&log).exists()
            && let Ok(uri) = url::Url::from_file_path(&self.path)
        {
            // A read-only folder has no room for side files. With no log, the file is all there is.
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
            db = Connection::open_with_flags(format!("{uri}?immutable=1"), flags)?;
        }
        let found = survey(&db, self.access)?;
        for table in schema::tables(Dialect::Sqlite).filter(|_| !found.is_current()) {
            let name = table.name;
            let columns = table.columns.iter().map(|(column, ..)| {
                let absent = if found.has_column(name, column) { "" } else { "NULL AS " };
                format!("{absent}{column}")
            });
            let columns = columns.collect::<Vec<_>>().join(", ");
            let source = match name {
                _ if found.has_table(name) => format!("{columns} FROM main.{name}"),
                "receipt_chain" => format!("1 AS id, 0 AS seq, '{}' AS hash", Head::genesis().hash),
                _ => format!("{columns} WHERE 0"),
            };
            db.execute_batch(&format!("CREATE TEMP VIEW {name} AS SELECT {source}"))?;
        }
        db.execute_batch("PRAGMA query_only = 1")?;
        Ok(db)
    }

    /// Lends a connection, and rolls back whatever the borrower leaves open.
    fn with<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let db = spare.map_or_else(|| self.connect(), Ok)?;
        let result = work(&db);
        if db.is_autocommit() || run(&db, "ROLLBACK", &[]).is_ok() {
            idle().push(db);
        }
        result
    }
}

impl Store for Sqlite {
    fn transact(&self, wanted: &Wanted, rules: &mut dyn Rules) -> Result<(), StoreError> {
        self.with(|db| {
            run(db, "BEGIN IMMEDIATE", &[])?;
            let changes = rules.judge(load(db, wanted)?);
            if changes.is_empty() {
                return Ok(());
            }
            write(db, changes, rules)?;
            // After an I/O error the log may hold the commit or not.
            db.prepare_cached("COMMIT")?
                .execute([])
                .map(drop)
                .map_err(|error| StoreError::UnknownCommit(error.to_string()))
        })
    }

    fn read(&self, wanted: &Wanted) -> Result<Snapshot, StoreError> {
        self.with(|db| run(db, "BEGIN", &[]).and_then(|()| load(db, wanted)))
    }

    fn scan(
        &self,
        table: Table,
        filter: &Filter,
        visit: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        self.with(|db| {
            run(db, "BEGIN", &[])?;
            for scan in queries::scans(table, filter) {
                let mut statement = db.prepare_cached(&local(&scan.sql))?;
                let mut rows = statement.query(params_from_iter(&scan.arguments))?;
                while let Some(row) = rows.next()? {
                    if visit((scan.row)(row)?).is_break() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }
}

fn load(db: &Connection, wanted: &Wanted) -> Result<Snapshot, StoreError> {
    let mut snapshot = Snapshot::default();
    fetch(db, wanted, &mut snapshot)?;
    // A generation of ancestors at a time. No id is asked for twice, so a cycle ends.
    let (mut asked, mut done) = (HashSet::new(), 0);
    while done < snapshot.delegations.len() {
        let latest = &snapshot.delegations[done..];
        asked.extend(latest.iter().map(|row| row.id.clone()));
        let parents = latest.iter().map(|row| row.parent_id.clone());
        let delegations = parents.filter(|id| asked.insert(id.clone())).collect();
        done = snapshot.delegations.len();
        fetch(db, &Wanted { delegations, ..Wanted::default() }, &mut snapshot)?;
    }
    Ok(snapshot)
}

fn fetch(db: &Connection, wanted: &Wanted, snapshot: &mut Snapshot) -> Result<(), StoreError> {
    for load in queries::loads(Dialect::Sqlite, wanted) {
        let mut statement = db.prepare_cached(&local(load.sql))?;
        let mut query = |arguments: &[Cell<'_>]| {
            let mut rows = statement.query(params_from_iter(arguments))?;
            while let Some(row) = rows.next()? {
                (load.keep)(snapshot, row)?;
            }
            Ok::<_, StoreError>(())
        };
        match &load.arguments {
            Arguments::AnyOf(keys) => keys.iter().try_for_each(|&key| query(&[key.into()]))?,
            Arguments::AnyPair(keys, others) => {
                for &key in keys {
                    others.iter().try_for_each(|&other| query(&[key.into(), other.into()]))?;
                }
            }
            Arguments::Once(arguments) => query(arguments)?,
        }
    }
    Ok(())
}

fn write(db: &Connection, changes: Changes, rules: &mut dyn Rules) -> Result<(), StoreError> {
    /// Builds each table's statements once.
    macro_rules! put {
        ($rows:expr, $kind:ty, replace: $replace:literal) => {{
            static SQL: LazyLock<[String; CHUNKS.len()]> =
                LazyLock::new(|| CHUNKS.map(|rows| insertion::<$kind>(rows, $replace)));
            insert(db, &SQL, &$rows)?;
        }};
    }
    put!(changes.effects, super::Effect, replace: true);
    put!(changes.approvals, super::Approval, replace: true);
    put!(changes.continuations, super::Continuation, replace: true);
    put!(changes.delegations, super::Delegation, replace: true);
    put!(changes.ledger, super::LedgerRow, replace: false);
    for release in &changes.releases {
        let super::Release { effect_key, attempt, released_at } = release;
        run(db, queries::RELEASE, &[effect_key.into(), (*attempt).into(), (*released_at).into()])?;
    }
    put!(changes.events, crate::Event, replace: false);
    if !changes.receipts.is_empty() {
        let mut statement = db.prepare_cached(&local(queries::HEAD))?;
        let mut head: Head = read(statement.query([])?.next()?.ok_or_else(queries::no_head)?)?;
        let receipts = rules.seal(&mut head, changes.receipts);
        put!(receipts, super::ReceiptRow, replace: false);
        run(db, queries::MOVE_HEAD, &[head.seq.into(), (&head.hash).into()])?;
    }
    Ok(())
}

/// How many rows go into one statement. Each statement opens its cursors afresh, and on a table
/// with `AUTOINCREMENT` it also rewrites the counter.
const CHUNKS: [usize; 3] = [32, 4, 1];

fn insert<T: Record>(
    db: &Connection,
    statements: &[String; CHUNKS.len()],
    mut rows: &[T],
) -> Result<(), StoreError> {
    for (size, sql) in CHUNKS.into_iter().zip(statements) {
        while let Some((chunk, rest)) = rows.split_at_checked(size) {
            db.prepare_cached(sql)?.execute(params_from_iter(chunk.iter().flat_map(T::cells)))?;
            rows = rest;
        }
    }
    Ok(())
}

fn insertion<T: Record>(rows: usize, replace: bool) -> String {
    let layout = T::LAYOUT;
    let row = format!("({})", vec!["?"; layout.written().count()].join(","));
    let conflict = if replace { layout.or_replace() } else { String::new() };
    // Any error rolls back the whole transaction, so a statement needs no journal of its own.
    let insert = layout.insert().replace("INSERT", "INSERT OR FAIL");
    local(&format!("{insert} VALUES {} {conflict}", vec![row; rows].join(",")))
}

fn migrate(db: &Connection, access: Access) -> Result<(), StoreError> {
    let pending = || {
        let found = survey(db, access)?;
        Ok::<_, StoreError>(
            [found.migration(Dialect::Sqlite), found.tuning(Dialect::Sqlite)].concat(),
        )
    };
    // A store that is refused is left untouched, so look before changing its journal mode.
    run(db, "BEGIN", &[])?;
    let is_ready = pending()?.is_empty();
    run(db, "COMMIT", &[])?;
    let since = Instant::now();
    // This change can find the file busy without calling the busy handler.
    while let Err(error) = db.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(())) {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !pause(since) {
            return Err(error.into());
        }
    }
    if !is_ready {
        run(db, "BEGIN IMMEDIATE", &[])?;
        db.execute_batch(&local(&pending()?.join(";")))?;
        run(db, "COMMIT", &[])?;
    }
    Ok(())
}

fn survey(db: &Connection, access: Access) -> Result<Found, StoreError> {
    let names = |sql: &str| -> rusqlite::Result<Vec<String>> {
        db.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
    };
    let mut found = Found {
        tables: names(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'",
        )?,
        indexes: names("SELECT name FROM sqlite_master WHERE type = 'index'")?,
        ..Found::default()
    };
    if found.has_table("schema_version") {
        found.migrations = names("SELECT migration_id FROM schema_version ORDER BY 1")?;
    }
    if !found.is_current() {
        let sql = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c \
                   WHERE t.type = 'table'";
        let mut statement = db.prepare(sql)?;
        let columns = statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        found.columns = columns.collect::<Result<_, _>>()?;
    }
    found.check(access).map_err(StoreError::Open)?;
    Ok(found)
}

/// Sleeps a moment, and says whether to try again. SQLite's own handler soon sleeps for 100 ms,
/// in which a busy rival takes the lock hundreds of times.
fn pause(waiting_since: Instant) -> bool {
    let waited = waiting_since.elapsed();
    std::thread::sleep((waited / 8).clamp(Duration::from_micros(50), Duration::from_millis(1)));
    waited < LOCK_PATIENCE
}

fn run(db: &Connection, sql: &str, arguments: &[Cell<'_>]) -> Result<(), StoreError> {
    db.prepare_cached(&local(sql))?.execute(params_from_iter(arguments))?;
    Ok(())
}

/// A SQLite file has no schema to name.
fn local(sql: &str) -> String {
    sql.replace('@', "")
}

fn io_error(error: std::io::Error) -> StoreError {
    StoreError::Open(error.to_string())
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::{ConstraintViolation, TooBig, TypeMismatch, Unknown};
        match error.sqlite_error_code() {
            None | Some(ConstraintViolation | TooBig | TypeMismatch | Unknown) => {
                Self::Rejected(error.to_string())
            }
            Some(_) => Self::Unavailable(error.to_string()),
        }
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Cell::Null => ValueRef::Null,
            Cell::Text(text) => ValueRef::Text(text.as_bytes()),
            Cell::Int(number) => ValueRef::Integer(*number),
        };
        value.to_sql(target)
    }
}

impl Columns for rusqlite::Row<'_> {
    fn get(&self, index: usize) -> Option<Cow<'_, str>> {
        match self.get_ref(index).ok()? {
            ValueRef::Null => None,
            ValueRef::Integer(number) => Some(number.to_string().into()),
            ValueRef::Real(number) => Some(number.to_string().into()),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes)),
        }
    }
}
