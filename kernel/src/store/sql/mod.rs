//! What the SQLite and Postgres stores share: the tables, how rows map to them, and the queries.
//!
//! In the text of a statement `@` stands for the schema's prefix and `?1` for a parameter.

pub mod codec;
pub mod ids;
mod indexes;
pub mod migration;
mod python_json;
pub mod queries;
pub mod schema;
pub mod session;

use std::borrow::Cow;

/// The two spellings of SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

/// A value on its way into a statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    Text(Cow<'a, str>),
    Int(i64),
}

/// A row that a query returned.
pub trait Columns {
    /// The column as text, or `None` for NULL.
    fn get(&self, index: usize) -> Option<Cow<'_, str>>;
}
