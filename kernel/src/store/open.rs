//! Opening a store by its URL.

use std::sync::Arc;

use super::{Store, StoreError, sqlite};
use crate::names::spelled;

spelled! {
    /// What a commit survives.
    #[derive(Default)]
    Durability {
        /// A power cut.
        #[default]
        Full = "full",
        /// A crash of the program, but not of the machine or the database server. A reservation
        /// lost in one is a second execution.
        Normal = "normal",
    }
}

/// What opening may do to a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Create it if it is absent, and migrate it if it is older. A Postgres schema must exist.
    #[default]
    Create,
    /// It must exist. An older SQLite store is migrated, and an older Postgres store is refused.
    Existing,
    /// It must exist, and nothing is written, in it or beside it. An older SQLite store is read as
    /// it is, and an older Postgres store is refused.
    ReadOnly,
}

/// How to open stores.
///
/// Postgres stores opened through one `Options` or its clones share their connections, if their
/// URLs differ only in the schema.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(super) durability: Durability,
    pub(super) access: Access,
    #[cfg(feature = "postgres")]
    pub(super) pools: Arc<super::postgres::Pools>,
}

impl Options {
    /// Full durability; creates and migrates.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what a commit survives.
    #[must_use]
    pub fn durability(mut self, durability: Durability) -> Self {
        self.durability = durability;
        self
    }

    /// Sets what opening may do.
    #[must_use]
    pub fn access(mut self, access: Access) -> Self {
        self.access = access;
        self
    }

    /// Opens `sqlite://PATH`, or `postgres://…` with an optional `ctrlrun_schema` parameter.
    pub fn open(&self, url: &str) -> Result<Arc<dyn Store>, StoreError> {
        let refuse = |why: &str| Err(StoreError::Open(why.to_owned()));
        match url.split_once("://") {
            Some(("sqlite", "")) => refuse("`sqlite://` needs a path after it"),
            Some(("sqlite", path)) => self.open_file(path),
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => {
                Ok(Arc::new(super::postgres::Postgres::open(url, self)?))
            }
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => refuse("the `postgres` feature is off"),
            #[cfg(feature = "postgres")]
            _ if ctrlrun_postgres::is_keyword_string(url) => {
                refuse(ctrlrun_postgres::KEYWORD_STRING)
            }
            // The text is not quoted, since it may hold a password.
            _ => refuse("a store URL starts with `sqlite://`, `postgres://` or `postgresql://`"),
        }
    }

    /// Opens a SQLite file.
    pub fn open_file(
        &self,
        path: impl AsRef<std::path::Path>,
    ) -> Result<Arc<dyn Store>, StoreError> {
        Ok(Arc::new(sqlite::Sqlite::open(path.as_ref(), self)?))
    }
}

/// Opens a store with the default [`Options`].
pub fn open(url: &str) -> Result<Arc<dyn Store>, StoreError> {
    Options::new().open(url)
}
