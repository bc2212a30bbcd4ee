//! Scratch stores: made for a run, emptied between scenarios, and gone when dropped.
//!
//! The deployment under test creates the tables, so that its own schema is what gets graded. The
//! grader reads and edits rows only where the driver declares the shared store format.

mod postgres;
mod server;
mod sqlite;

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

pub use postgres::Schema;
pub use server::{Link, Server};
pub use sqlite::File;

use crate::halt::Checked;

/// A table of the shared store format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    Effects,
    Approvals,
    Delegations,
    Events,
    Receipts,
    Chain,
    Ledger,
}

impl Table {
    pub fn name(self) -> &'static str {
        match self {
            Self::Effects => "effects",
            Self::Approvals => "approvals",
            Self::Delegations => "delegations",
            Self::Events => "events",
            Self::Receipts => "receipts",
            Self::Chain => "receipt_chain",
            Self::Ledger => "budget_ledger",
        }
    }

    fn order(self) -> &'static str {
        match self {
            Self::Effects | Self::Approvals | Self::Delegations => "created_at",
            Self::Events => "event_id",
            Self::Receipts => "seq",
            Self::Chain | Self::Ledger => "id",
        }
    }
}

/// Which rows of a table to read.
#[derive(Clone, Copy)]
pub enum Pick<'a> {
    All,
    Newest,
    /// Those with this text in this column.
    With(&'static str, &'a str),
}

fn rewind_chain() -> String {
    format!("UPDATE receipt_chain SET seq = 0, hash = '{}'", ctrlrun_kernel::Digest::GENESIS)
}

/// Where a run keeps its stores.
pub enum Site {
    Sqlite(PathBuf),
    Postgres(Arc<Server>),
}

impl Site {
    pub fn scratch(&self) -> Checked<Scratch> {
        Ok(match self {
            Self::Sqlite(folder) => Scratch::Sqlite(File::new(folder)),
            Self::Postgres(server) => Scratch::Postgres(Box::new(Schema::new(Arc::clone(server))?)),
        })
    }
}

/// One worker's store.
pub enum Scratch {
    Sqlite(File),
    Postgres(Box<Schema>),
}

/// Whether the grader may assume the shared store format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Shared,
    Private,
}

impl Scratch {
    /// Makes it a store with no records.
    pub fn empty(&mut self, format: Format) -> Checked {
        match self {
            Self::Sqlite(file) => file.empty(format),
            Self::Postgres(schema) => schema.empty(format),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(file) => file.url(),
            Self::Postgres(schema) => schema.url(None),
        }
    }

    /// Rows of a table, oldest first, each as an object of its columns.
    pub fn rows(&mut self, table: Table, pick: Pick) -> Checked<Vec<Value>> {
        let order = table.order();
        let clauses = match pick {
            Pick::All => format!("ORDER BY {order}"),
            Pick::Newest => format!("ORDER BY {order} DESC LIMIT 1"),
            Pick::With(column, text) => {
                format!("WHERE {column} = {} ORDER BY {order}", self.literal(text))
            }
        };
        match self {
            Self::Sqlite(file) => file.rows(table, &clauses),
            Self::Postgres(schema) => schema.rows(table, &clauses),
        }
    }

    /// Runs statements behind the deployment's back. Text goes in through [`Scratch::literal`].
    pub fn edit(&mut self, statements: &str) -> Checked {
        match self {
            Self::Sqlite(file) => file.edit(statements),
            Self::Postgres(schema) => schema.edit(statements),
        }
    }

    /// An SQL expression for a text, in hex so that no text can be read as SQL.
    pub fn literal(&self, text: &str) -> String {
        let hex = hex::encode(text);
        match self {
            Self::Sqlite(_) => format!("CAST(x'{hex}' AS TEXT)"),
            Self::Postgres(_) => format!("convert_from(decode('{hex}', 'hex'), 'UTF8')"),
        }
    }

    /// Makes every insert and update of a table fail, until [`Scratch::accept_writes`].
    pub fn refuse_writes(&mut self, table: Table) -> Checked {
        match self {
            Self::Sqlite(file) => file.refuse_writes(table),
            Self::Postgres(schema) => schema.refuse_writes(table),
        }
    }

    pub fn accept_writes(&mut self) -> Checked {
        match self {
            Self::Sqlite(file) => file.accept_writes(),
            Self::Postgres(schema) => schema.drop_triggers(),
        }
    }
}

/// A private folder that is removed when dropped.
///
/// Unless `TMPDIR` says where, it is in memory if the system offers that. No scenario cuts the
/// power, so a kernel's syncs would prove nothing here and only be waited for.
pub fn folder() -> std::io::Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    let builder = builder.prefix("ctrlrun-verify-");
    let in_memory = std::env::var_os("TMPDIR").is_none().then(|| builder.tempdir_in("/dev/shm"));
    in_memory.and_then(Result::ok).map_or_else(|| builder.tempdir(), Ok)
}
