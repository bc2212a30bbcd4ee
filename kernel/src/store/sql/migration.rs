//! What format a database has, and the statements that bring it to the current one.

use super::schema::{CHAIN, Column, EFFECTS, INDEXES, Layout, MIGRATIONS, VERSIONS, tables};
use super::{Dialect, indexes};
use crate::store::{Access, Head, StoreError};
use crate::time;

/// What a database holds.
#[derive(Debug, Default)]
pub struct Found {
    pub tables: Vec<String>,
    pub indexes: Vec<String>,
    /// Pairs of table and column. Needed only if the store is not current.
    pub columns: Vec<(String, String)>,
    pub migrations: Vec<String>,
}

impl Found {
    pub fn has_table(&self, table: &str) -> bool {
        self.tables.iter().any(|found| found == table)
    }

    pub fn has_column(&self, table: &str, column: &str) -> bool {
        self.columns.iter().any(|found| found.0 == table && found.1 == column)
    }

    pub fn is_current(&self) -> bool {
        self.migrations == MIGRATIONS
    }

    /// Refuses a database that is not a store of a format that we know.
    pub fn check(&self, access: Access) -> Result<(), String> {
        if let Some(id) = self.migrations.iter().find(|id| !MIGRATIONS.contains(&id.as_str())) {
            return Err(format!("it has a newer format (migration {id:?}); upgrade ctrlrun"));
        }
        if let Some((_, id)) = self.migrations.iter().zip(MIGRATIONS).find(|(had, id)| had != id) {
            return Err(format!("its history of migrations lacks {id}"));
        }
        let is_ours = self.has_table(VERSIONS.name)
            || EFFECTS.columns[..4].iter().all(|column| self.has_column(EFFECTS.name, column.0));
        match self.tables.first() {
            None if access != Access::Create => Err("it holds no store".to_owned()),
            Some(table) if !is_ours => {
                Err(format!("it holds no store, but other tables such as {table:?}"))
            }
            _ => Ok(()),
        }
    }

    /// The statements that bring the store to the current format. They only add.
    pub fn migration(&self, dialect: Dialect) -> Vec<String> {
        if self.is_current() {
            return Vec::new();
        }
        let applied = self.migrations.len();
        let define = |(name, kind, constraints, _): &Column| {
            format!("{name} {} {constraints}", kind.name(dialect))
        };
        let mut statements = Vec::new();
        for Layout { name, columns } in tables(dialect) {
            if self.has_table(name) {
                let absent = columns.iter().filter(|column| !self.has_column(name, column.0));
                let add = |column| format!("ALTER TABLE @{name} ADD COLUMN {}", define(column));
                statements.extend(absent.map(add));
            } else if columns[0].3 > applied {
                let columns: Vec<_> = columns.iter().map(define).collect();
                statements.push(format!("CREATE TABLE @{name} ({})", columns.join(", ")));
            }
        }
        statements.extend(INDEXES.map(|index| format!("CREATE {index}")));
        if applied < CHAIN.columns[0].3 {
            let genesis = Head::genesis().hash;
            let head = format!("@receipt_chain VALUES (1, 0, '{genesis}') ON CONFLICT DO NOTHING");
            statements.push(format!("INSERT INTO {head}"));
        }
        let (now, version) = (time::column(jiff::Timestamp::now()), env!("CARGO_PKG_VERSION"));
        statements.extend(MIGRATIONS[applied..].iter().map(|id| {
            format!(
                "INSERT INTO @schema_version VALUES ('{id}', '{now}', 'ctrlrun-kernel {version}')"
            )
        }));
        statements
    }

    /// The statements that add those of our own indexes that it lacks.
    pub fn tuning(&self, dialect: Dialect) -> Vec<String> {
        indexes::all(dialect)
            .into_iter()
            .filter(|(name, _)| !self.indexes.iter().any(|found| found == name))
            .map(|(name, on)| format!("CREATE INDEX IF NOT EXISTS {name} ON {on}"))
            .collect()
    }
}

/// An error in opening the store at `place`.
pub fn cannot_open(place: impl std::fmt::Display, cause: StoreError) -> StoreError {
    StoreError::Open(format!("{place}: {}", cause.cause()))
}
