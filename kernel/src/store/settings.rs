//! What a store is opened with.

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
