//! Opens a SQLite file so that it does not change, and nothing is left beside it.
//!
//! An ordinary reader creates the side files that are missing. If they are another user's, they
//! lock the gate out. And the last connection to close folds a crashed store's log into it.

#![allow(missing_docs, reason = "only the auditor shares it")]

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rusqlite::{Connection, OpenFlags};
use tempfile::TempDir;
use url::Url;

/// What the names of a database's files end in, where they can hold rows.
pub const PARTS: [&str; 3] = ["", "-wal", "-journal"];
pub const COPY: &str = "copy";

pub type Stamp = Option<(u64, SystemTime)>;

pub fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).and_then(|file| Ok((file.len(), file.modified()?))).ok()
}

pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn stamps(path: &Path) -> [Stamp; PARTS.len()] {
    PARTS.map(|suffix| stamp(&beside(path, suffix)))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Journal {
    WriteAhead,
    Rollback,
}

#[derive(Debug, thiserror::Error)]
pub enum Unread {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    File(io::Error),
    #[error("cannot use a temporary file (TMPDIR names its folder): {0}")]
    Scratch(io::Error),
    #[error("the file changed while it was read; try again")]
    Unsteady,
}

/// What is done to a connection before its first read.
type Setup<'a> = &'a dyn Fn(&mut Connection) -> rusqlite::Result<()>;

pub struct Untouched {
    pub connection: Connection,
    basis: Basis,
}

enum Basis {
    /// Under SQLite's own locks, beside any writers.
    Locks,
    /// With no locks, which holds only if the file still has this stamp afterwards.
    Stamp(PathBuf, Stamp),
    PrivateCopy,
}

impl Untouched {
    /// `path` is no link: SQLite keeps the side files beside the file itself.
    pub fn open(path: &Path, journal: Journal, setup: Setup<'_>) -> Result<Self, Unread> {
        let before = stamp(path);
        let exists = |suffix| beside(path, suffix).exists();
        if journal == Journal::WriteAhead && !exists("-wal") {
            let connection = connect(path, "immutable=1", setup);
            if connection.is_err() && stamp(path) != before {
                return Err(Unread::Unsteady);
            }
            return Ok(Self { connection: connection?, basis: Basis::Stamp(path.into(), before) });
        }
        if (exists("-shm") || !exists("-wal"))
            && let Ok(connection) = connect(path, "mode=ro&readonly_shm=1", setup)
        {
            return Ok(Self { connection, basis: Basis::Locks });
        }
        Self::of_copy(private_copy(path)?, setup)
    }

    /// Reads the database that a private folder holds under the name [`COPY`].
    pub fn of_copy(folder: TempDir, setup: Setup<'_>) -> Result<Self, Unread> {
        // An open file outlives its name, so the copy goes away however the program ends.
        let connection = connect(&folder.path().join(COPY), "mode=rw", setup)?;
        Ok(Self { connection, basis: Basis::PrivateCopy })
    }

    /// Whether what has been read so far is of one moment.
    pub fn held_still(&self) -> bool {
        match &self.basis {
            Basis::Stamp(path, before) => stamp(path) == *before,
            Basis::Locks | Basis::PrivateCopy => true,
        }
    }

    pub fn is_copy(&self) -> bool {
        matches!(self.basis, Basis::PrivateCopy)
    }
}

fn private_copy(path: &Path) -> Result<TempDir, Unread> {
    let folder = TempDir::with_prefix("ctrlrun-copy-").map_err(Unread::Scratch)?;
    let before = stamps(path);
    let copy = |suffix: &str| {
        // Not `fs::copy`, which would carry over a read-only mode.
        let mut source = File::open(beside(path, suffix)).map_err(Unread::File)?;
        File::create(folder.path().join(format!("{COPY}{suffix}")))
            .and_then(|mut target| io::copy(&mut source, &mut target).map(drop))
            .map_err(Unread::Scratch)
    };
    let mut present = PARTS.iter().zip(before).filter(|(_, stamp)| stamp.is_some());
    let copied = present.try_for_each(|(suffix, _)| copy(suffix));
    if stamps(path) == before { copied.map(|()| folder) } else { Err(Unread::Unsteady) }
}

fn connect(path: &Path, parameters: &str, setup: Setup<'_>) -> Result<Connection, Unread> {
    let path = std::path::absolute(path).map_err(Unread::File)?;
    let mut uri = Url::from_file_path(path).expect("the path is absolute");
    uri.set_query(Some(parameters));
    let mode = match parameters {
        "mode=rw" => OpenFlags::SQLITE_OPEN_READ_WRITE,
        _ => OpenFlags::SQLITE_OPEN_READ_ONLY,
    };
    let flags = mode | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(uri.as_str(), flags)?;
    setup(&mut connection)?;
    connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    Ok(connection)
}
