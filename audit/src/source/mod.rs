//! Where evidence comes from. Every reader yields the same batches of untyped rows.

pub mod export;
mod postgres;
pub mod rows;
mod sqlite;
pub mod tables;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::AuditError;
use rows::Batch;
use tables::Table;

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

/// One consistent, read-only view of a store.
pub trait Snapshot {
    /// The names of the table's columns. None if it is absent, or is a view in a table's place.
    fn columns(&mut self, table: &Table) -> Result<Vec<String>, AuditError>;

    /// About how many rows it has.
    fn size(&mut self, table: &Table) -> Result<u64, AuditError>;

    /// Reads an existing table in storage order. A column that it lacks reads as NULL.
    /// With `after_seq`, only the rows past that `seq`.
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

    /// Whether a writer may be at work.
    fn may_be_live(&self) -> bool {
        true
    }
}

pub enum Store {
    Sqlite(PathBuf),
    Postgres(Box<postgres::Address>),
}

impl Store {
    /// The store, and its URL without the password.
    pub fn postgres(url: &str) -> Result<(Store, String), AuditError> {
        let address = postgres::Address::parse(url)?;
        let shown = address.shown.clone();
        Ok((Store::Postgres(Box::new(address)), shown))
    }

    pub fn snapshot(&self) -> Result<Box<dyn Snapshot>, AuditError> {
        Ok(match self {
            Store::Sqlite(path) => Box::new(sqlite::Reader::open(path)?),
            Store::Postgres(address) => Box::new(postgres::Reader::open(address)?),
        })
    }
}

/// What a path turned out to hold.
pub enum Opened {
    Store(Store),
    Export(Box<dyn BufRead>),
}

/// Tells a database from an export by its first bytes. A pipe is read only once.
pub fn open(path: &Path) -> Result<Opened, AuditError> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(AuditError::not_evidence("it is a folder; name the database or the export"));
    }
    let mut start = Vec::new();
    (&mut file).take(SQLITE_MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(if start == SQLITE_MAGIC && metadata.is_file() {
        // SQLite keeps its side files beside the file that a link points to.
        Opened::Store(Store::Sqlite(path.canonicalize()?))
    } else {
        let whole = std::io::Cursor::new(start).chain(file);
        Opened::Export(Box::new(BufReader::with_capacity(1 << 16, whole)))
    })
}
