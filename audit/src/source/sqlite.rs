//! Reads a SQLite file without changing it or leaving anything beside it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ctrlrun_kernel::internal::untouched::{COPY, Journal, Unread, Untouched};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode};
use tempfile::TempDir;

use super::rows::{Batch, Cell, MAX_VALUE_BYTES, too_large};
use super::snapshot::Snapshot;
use super::tables::Table;
use crate::error::AuditError;

pub struct Reader(Untouched);

impl Reader {
    pub fn open(path: &Path) -> Result<Reader, AuditError> {
        Untouched::open(path, read_header(path)?, &begin).map(Reader).map_err(unread)
    }

    /// Reads the database that a private folder holds under the name [`COPY`].
    pub fn of_copy(folder: TempDir) -> Result<Reader, AuditError> {
        read_header(&folder.path().join(COPY))?;
        Untouched::of_copy(folder, &begin).map(Reader).map_err(unread)
    }
}

/// Starts the one read transaction.
fn begin(connection: &mut Connection) -> rusqlite::Result<()> {
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES as i32)?;
    connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON; BEGIN")
}

fn unread(why: Unread) -> AuditError {
    match why {
        Unread::Sqlite(error) => error.into(),
        Unread::File(error) => error.into(),
        Unread::Scratch(error) => AuditError::Scratch(error),
        Unread::Unsteady => AuditError::Unsteady,
    }
}

/// Refuses a file that ends inside a page, and says which journal it keeps.
fn read_header(path: &Path) -> Result<Journal, AuditError> {
    let truncated = || AuditError::not_evidence("the database is truncated: it ends inside a page");
    let mut file = File::open(path)?;
    let mut header = [0; 100];
    file.read_exact(&mut header).map_err(|_| truncated())?;
    let page = match u16::from_be_bytes([header[16], header[17]]) {
        1 => 65536,
        size => u64::from(size),
    };
    let journal = if header[19] == 2 { Journal::WriteAhead } else { Journal::Rollback };
    if file.metadata()?.len().is_multiple_of(page) { Ok(journal) } else { Err(truncated()) }
}

impl Snapshot for Reader {
    fn columns(&mut self, table: &Table) -> Result<Vec<String>, AuditError> {
        // A view or a virtual table has no root page. Either could run for ever.
        let sql = "SELECT lower(c.name) FROM sqlite_schema t, pragma_table_info(t.name) c
                   WHERE t.type = 'table' AND t.rootpage > 0 AND lower(t.name) = ?1";
        let mut statement = self.0.connection.prepare(sql)?;
        let names = statement.query_map([table.name], |row| row.get(0))?;
        Ok(names.collect::<Result<_, _>>()?)
    }

    fn size(&mut self, table: &Table) -> Result<u64, AuditError> {
        let sql = format!("SELECT max(rowid) - min(rowid) + 1 FROM {}", table.name);
        let size = self.0.connection.query_row(&sql, [], |row| row.get::<_, i64>(0));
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
        let mut statement = self.0.connection.prepare(&sql)?;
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
        self.0.held_still()
    }
}
