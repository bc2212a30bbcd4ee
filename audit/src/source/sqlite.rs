//! Reads a SQLite file without changing it or leaving anything beside it.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tempfile::TempDir;
use url::Url;

use super::rows::{Batch, Cell, MAX_VALUE_BYTES, too_large};
use super::snapshot::Snapshot;
use super::tables::Table;
use crate::error::AuditError;

/// What the names of a database's files end in, where they can hold rows.
pub const PARTS: [&str; 3] = ["", "-wal", "-journal"];
pub const COPY: &str = "copy";

pub struct Reader {
    connection: Connection,
    path: PathBuf,
    access: Access,
}

enum Access {
    /// Under SQLite's own locks, beside any writers.
    Shared,
    /// With no locks, which holds only if the file still has this stamp afterwards.
    Unlocked(Stamp),
    /// From a private copy.
    Copied,
}

pub type Stamp = Option<(u64, SystemTime)>;

pub fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).and_then(|file| Ok((file.len(), file.modified()?))).ok()
}

pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

impl Reader {
    pub fn open(path: &Path) -> Result<Reader, AuditError> {
        let before = stamp(path);
        let uses_wal = read_header(path)?;
        let exists = |suffix| beside(path, suffix).exists();
        let reader = |connection, access| Reader { connection, path: path.to_owned(), access };

        // An ordinary read-only open would create the side files that are missing.
        if uses_wal && !exists("-wal") {
            let connection = connect(path, "immutable=1");
            if connection.is_err() && stamp(path) != before {
                return Err(AuditError::Unsteady);
            }
            return Ok(reader(connection?, Access::Unlocked(before)));
        }
        if (exists("-shm") || !exists("-wal"))
            && let Ok(connection) = connect(path, "mode=ro&readonly_shm=1")
        {
            return Ok(reader(connection, Access::Shared));
        }
        Reader::of_copy(private_copy(path)?)
    }

    /// Reads the database that a private folder holds under the name [`COPY`].
    pub fn of_copy(folder: TempDir) -> Result<Reader, AuditError> {
        let path = folder.path().join(COPY);
        read_header(&path)?;
        // An open file outlives its name, so the copy goes away however the audit ends.
        Ok(Reader { connection: connect(&path, "mode=rw")?, path, access: Access::Copied })
    }
}

/// Refuses a file that ends inside a page, and says whether it is in WAL mode.
fn read_header(path: &Path) -> Result<bool, AuditError> {
    let truncated = || AuditError::not_evidence("the database is truncated: it ends inside a page");
    let mut file = File::open(path)?;
    let mut header = [0; 100];
    file.read_exact(&mut header).map_err(|_| truncated())?;
    let page = match u16::from_be_bytes([header[16], header[17]]) {
        1 => 65536,
        size => u64::from(size),
    };
    if file.metadata()?.len().is_multiple_of(page) { Ok(header[19] == 2) } else { Err(truncated()) }
}

fn private_copy(path: &Path) -> Result<TempDir, AuditError> {
    let folder = TempDir::with_prefix("ctrlrun-audit-").map_err(AuditError::Scratch)?;
    let stamps = || PARTS.map(|suffix| stamp(&beside(path, suffix)));
    let before = stamps();
    let copy = |suffix: &str| -> Result<(), AuditError> {
        // Not `fs::copy`, which would carry over a read-only mode.
        let mut source = File::open(beside(path, suffix))?;
        File::create(folder.path().join(format!("{COPY}{suffix}")))
            .and_then(|mut target| std::io::copy(&mut source, &mut target))
            .map_err(AuditError::Scratch)?;
        Ok(())
    };
    let mut present = PARTS.iter().zip(before).filter(|(_, stamp)| stamp.is_some());
    let copied = present.try_for_each(|(suffix, _)| copy(suffix));
    if stamps() == before { copied.map(|()| folder) } else { Err(AuditError::Unsteady) }
}

/// Opens the file and starts the one read transaction.
fn connect(path: &Path, parameters: &str) -> Result<Connection, AuditError> {
    let mut uri = Url::from_file_path(std::path::absolute(path)?).expect("the path is absolute");
    uri.set_query(Some(parameters));
    let mode = match parameters {
        "mode=rw" => OpenFlags::SQLITE_OPEN_READ_WRITE,
        _ => OpenFlags::SQLITE_OPEN_READ_ONLY,
    };
    let flags = mode | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(uri.as_str(), flags)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES as i32)?;
    connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON; BEGIN")?;
    connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    Ok(connection)
}

impl Snapshot for Reader {
    fn columns(&mut self, table: &Table) -> Result<Vec<String>, AuditError> {
        // A view or a virtual table has no root page. Either could run for ever.
        let sql = "SELECT lower(c.name) FROM sqlite_schema t, pragma_table_info(t.name) c
                   WHERE t.type = 'table' AND t.rootpage > 0 AND lower(t.name) = ?1";
        let mut statement = self.connection.prepare(sql)?;
        let names = statement.query_map([table.name], |row| row.get(0))?;
        Ok(names.collect::<Result<_, _>>()?)
    }

    fn size(&mut self, table: &Table) -> Result<u64, AuditError> {
        let sql = format!("SELECT max(rowid) - min(rowid) + 1 FROM {}", table.name);
        let size = self.connection.query_row(&sql, [], |row| row.get::<_, i64>(0));
        Ok(size.map_or(0, i64::unsigned_abs))
    }

    fn scan(
        &mut self,
        table: &'static Table,
        after_seq: Option<i64>,
        sink: &mut dyn FnMut(Batch),
    ) -> Result<(), AuditError> {
        let list = table.select_list(&self.columns(table)?, str::to_owned);
        // An index is part of the evidence, and could be made to leave rows out.
        let rest = after_seq.map_or("NOT INDEXED".to_owned(), |seq| format!("WHERE seq > {seq}"));
        let sql = format!("SELECT {list} FROM {} {rest}", table.name);
        let mut statement = self.connection.prepare(&sql)?;
        let mut rows = statement.query([])?;
        let mut batch = Batch::new(table);
        let unread = |error: rusqlite::Error| match error.sqlite_error_code() {
            Some(ErrorCode::TooBig) => too_large(&format_args!("a value in `{}`", table.name)),
            _ => error.into(),
        };
        while let Some(row) = rows.next().map_err(unread)? {
            for index in 0..table.columns.len() {
                match row.get_ref(index)? {
                    ValueRef::Null => batch.push(Cell::Null),
                    ValueRef::Integer(number) => batch.push(Cell::Integer(number)),
                    ValueRef::Text(bytes) => batch.push_text(bytes),
                    ValueRef::Real(_) | ValueRef::Blob(_) => batch.push(Cell::OtherType),
                }
            }
            batch.end_row(sink);
        }
        sink(batch);
        Ok(())
    }

    fn held_still(&self) -> bool {
        match self.access {
            Access::Unlocked(before) => stamp(&self.path) == before,
            Access::Shared | Access::Copied => true,
        }
    }
}
