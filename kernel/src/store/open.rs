//! Opening a store by its URL.

use std::sync::Arc;

use super::{Access, Durability, Store, StoreError, sqlite};

/// How to open stores.
///
/// Postgres stores opened through one `Options` or its clones share their connections, if their
/// URLs differ only in the schema.
#[derive(Clone, Debug, Default)]
pub struct Options {
    durability: Durability,
    access: Access,
    #[cfg(feature = "postgres")]
    pools: Arc<super::postgres::Pools>,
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
            Some(("postgres" | "postgresql", _)) => Ok(Arc::new(super::postgres::Postgres::open(
                url,
                self.access,
                self.durability,
                &self.pools,
            )?)),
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
        Ok(Arc::new(sqlite::Sqlite::open(path.as_ref(), self.access, self.durability)?))
    }
}

/// Opens a store with the default [`Options`].
pub fn open(url: &str) -> Result<Arc<dyn Store>, StoreError> {
    Options::new().open(url)
}
