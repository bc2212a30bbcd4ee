//! The connections of a store that is only read.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rusqlite::Connection;

use super::format;
use super::statement::{cannot_open, run, wait_for_locks};
use super::untouched::{Journal, PARTS, Stamp, Unread, Untouched, stamps};
use crate::mutex::lock;
use crate::store::StoreError;

/// Each read connects afresh, since a gate may have started or stopped since the last.
pub struct Reader {
    path: PathBuf,
    /// A private copy is too dear to make again, so it serves while the files keep these stamps.
    copy: Mutex<Option<([Stamp; PARTS.len()], Untouched)>>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let reader =
            Self { path: path.canonicalize().map_err(cannot_open)?, copy: Mutex::default() };
        reader.with(|_| Ok(())).map(|()| reader)
    }

    pub fn with<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let copy = || lock(&self.copy);
        let now = stamps(&self.path);
        let kept = copy().take().filter(|(then, _)| *then == now);
        let view = kept.map_or_else(|| self.connect(now), |(_, view)| Ok(view))?;
        let result = work(&view.connection);
        if !view.held_still() {
            return Err(unavailable(Unread::Unsteady));
        }
        let db = &view.connection;
        if view.is_copy() && (db.is_autocommit() || run(db, "ROLLBACK", &[]).is_ok()) {
            *copy() = Some((now, view));
        }
        result
    }

    fn connect(&self, [_, _, rollback]: [Stamp; PARTS.len()]) -> Result<Untouched, StoreError> {
        // The header would say, but closing a file drops this process's locks on it, a gate's too.
        let journal = if rollback.is_some() { Journal::Rollback } else { Journal::WriteAhead };
        let view = Untouched::open(&self.path, journal, &wait_for_locks).map_err(unavailable)?;
        format::present_as_current(&view.connection)?;
        view.connection.execute_batch("PRAGMA query_only = 1")?;
        Ok(view)
    }
}

fn unavailable(why: Unread) -> StoreError {
    StoreError::Unavailable(why.to_string())
}
