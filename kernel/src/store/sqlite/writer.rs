//! The connections of a store that is written.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rusqlite::{Connection, MAIN_DB, OpenFlags};

use super::format;
use super::statement::{cannot_open, run, wait_for_locks};
use crate::store::{Access, Durability, StoreError};

pub struct Writer {
    path: PathBuf,
    /// The file that the path named on opening.
    file: Option<FileId>,
    durability: Durability,
    access: Access,
    idle: Mutex<Vec<Connection>>,
}

/// A device and an inode.
type FileId = (u64, u64);

#[cfg(unix)]
fn file_at(path: &Path) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Elsewhere an open file cannot be replaced.
#[cfg(not(unix))]
fn file_at(_: &Path) -> Option<FileId> {
    None
}

impl Writer {
    pub fn open(path: &Path, access: Access, durability: Durability) -> Result<Self, StoreError> {
        // Absolute, so that later connections find it, and SQLite never takes it for a URI.
        let path = std::path::absolute(path).map_err(cannot_open)?;
        match (access, path.parent()) {
            (Access::Create, Some(folder)) => {
                std::fs::create_dir_all(folder).map_err(cannot_open)?
            }
            _ => path.metadata().map(drop).map_err(cannot_open)?,
        }
        let writer = Self { path, file: None, durability, access, idle: Mutex::default() };
        writer.with(|db| format::migrate(db, access))?;
        Ok(Self { file: file_at(&writer.path), ..writer })
    }

    fn connect(&self) -> Result<Connection, StoreError> {
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, self.access == Access::Create);
        let mut db = Connection::open_with_flags(&self.path, flags)?;
        // SQLite falls back to reading, and its first read would leave this user's side files.
        if db.is_readonly(MAIN_DB)? {
            return Err(StoreError::Unavailable("this user may not write to the file".to_owned()));
        }
        wait_for_locks(&mut db)?;
        db.set_prepared_statement_cache_capacity(64);
        // A longer log needs fewer checkpoints, but each commit that grows the file is slower. A
        // larger cache is slower too: SQLite sweeps all of it after a commit that splits a page.
        // On macOS a plain `fsync` leaves the data in the drive's cache.
        let (synchronous, flushes_drive) = (self.durability, self.durability == Durability::Full);
        db.execute_batch(&format!(
            "PRAGMA synchronous = {synchronous}; PRAGMA fullfsync = {flushes_drive}; \
             PRAGMA checkpoint_fullfsync = true; PRAGMA cache_size = -8000; \
             PRAGMA wal_autocheckpoint = 4000; PRAGMA temp_store = MEMORY"
        ))?;
        Ok(db)
    }

    pub fn with<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        // Other processes would use the new file, and know nothing of the keys taken in the old.
        if self.file.zip(file_at(&self.path)).is_some_and(|(then, now)| then != now) {
            return Err(StoreError::Unavailable(
                "another file has taken its place since it was opened; restart this program"
                    .to_owned(),
            ));
        }
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let db = spare.map_or_else(|| self.connect(), Ok)?;
        let result = work(&db);
        if matches!(&result, Err(StoreError::Unavailable(why)) if why.contains("readonly")) {
            // A process maps the log's index once, and read-only if a reader in it came first.
            idle().clear();
        } else if db.is_autocommit() || run(&db, "ROLLBACK", &[]).is_ok() {
            idle().push(db);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_durability_asks_the_drive_to_flush() {
        for (durability, expected) in [(Durability::Full, (2, 1)), (Durability::Normal, (1, 0))] {
            let folder = tempfile::tempdir().unwrap();
            let writer =
                Writer::open(&folder.path().join("db"), Access::Create, durability).unwrap();
            let db = writer.connect().unwrap();
            let ask = |name| db.pragma_query_value(None, name, |row| row.get::<_, i64>(0)).unwrap();
            assert_eq!((ask("synchronous"), ask("fullfsync")), expected);
        }
    }
}
