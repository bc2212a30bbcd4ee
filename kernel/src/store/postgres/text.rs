//! Values in the text of a statement.
//!
//! Statements go by the simple query protocol, several to a round trip, which is also all that a
//! transaction pooler can be trusted with. That protocol has no parameters, so every value passes
//! through this file.

use std::fmt::Write;

use crate::store::sql::codec::Record;
use crate::store::sql::{Cell, Dialect, schema::Type};
use crate::store::{Durability, StoreError};

/// Statements for one round trip.
pub struct Script<'a> {
    /// The quoted schema and a dot.
    prefix: &'a str,
    text: String,
    statements: usize,
}

impl<'a> Script<'a> {
    pub fn new(prefix: &'a str) -> Self {
        Self { prefix, text: String::new(), statements: 0 }
    }

    /// Adds a statement and returns its place. `template` is our own text: `@` in it becomes the
    /// schema, and `?1` the first argument, which is SQL that this file made.
    pub fn add(&mut self, template: &str, arguments: &[String]) -> usize {
        let mut rest = template;
        while let Some(place) = rest.find(['@', '?']) {
            self.text += &rest[..place];
            if let [b'?', digit, ..] = rest.as_bytes()[place..] {
                self.text += &arguments[usize::from(digit - b'1')];
                rest = &rest[place + 2..];
            } else {
                self.text += self.prefix;
                rest = &rest[place + 1..];
            }
        }
        self.text += rest;
        self.text.push(';');
        self.statements += 1;
        self.statements - 1
    }

    pub fn is_empty(&self) -> bool {
        self.statements == 0
    }

    /// The text so far, leaving the script empty.
    pub fn take(&mut self) -> Result<String, StoreError> {
        self.statements = 0;
        let text = std::mem::take(&mut self.text);
        // A NUL would end the message early, and Postgres cannot store one anyway.
        if text.contains('\0') {
            return Err(StoreError::Rejected("a value holds a NUL character".to_owned()));
        }
        Ok(text)
    }
}

/// Expressions that set what this transaction's commit waits for.
pub fn flush(durability: Durability) -> &'static str {
    match durability {
        // A setting that waits for more, or for less of a standby, is the owner's choice. A warning
        // is the only sign that the wait was cancelled.
        Durability::Full => {
            "set_config('client_min_messages', 'warning', true), set_config('synchronous_commit', \
             replace(current_setting('synchronous_commit'), 'off', 'on'), true)"
        }
        Durability::Normal => "set_config('synchronous_commit', 'off', true)",
    }
}

/// An `E''` string means the same whatever `standard_conforming_strings` says.
pub fn quoted(text: &str) -> String {
    // Searching for one character is many times faster than replacing.
    if text.contains('\'') || text.contains('\\') {
        return format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"));
    }
    ["E'", text, "'"].concat()
}

pub fn literal(cell: &Cell<'_>) -> String {
    match cell {
        Cell::Null => "NULL".to_owned(),
        Cell::Int(number) => format!("({number})"),
        Cell::Text(text) => quoted(text),
    }
}

pub fn literals(cells: &[Cell<'_>]) -> Vec<String> {
    cells.iter().map(literal).collect()
}

/// A `text[]` of these texts.
pub fn texts<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> String {
    let texts: Vec<T> = texts.into_iter().collect();
    let cells: Vec<Cell<'_>> = texts.iter().map(|text| text.as_ref().into()).collect();
    array(cells.iter())
}

/// A `text[]` of these cells.
///
/// The server splits one string far faster than it parses a list, or an array's own syntax, in
/// which JSON would need every quote escaped.
fn array<'a>(cells: impl Iterator<Item = &'a Cell<'a>> + Clone) -> String {
    const BETWEEN: char = '\u{1f}';
    const NULL: char = '\u{1e}';
    let mut joined = String::new();
    for cell in cells.clone() {
        match cell {
            Cell::Null => joined.push(NULL),
            Cell::Int(number) => drop(write!(joined, "{number}")),
            Cell::Text(text)
                if text.is_empty() || text.contains(BETWEEN) || text.contains(NULL) =>
            {
                let spelled: Vec<_> = cells.map(|cell| literal(cell) + "::text").collect();
                return format!("ARRAY[{}]", spelled.join(","));
            }
            Cell::Text(text) => joined.push_str(text),
        }
        joined.push(BETWEEN);
    }
    joined.pop();
    format!("string_to_array({}, '{BETWEEN}', '{NULL}')", quoted(&joined))
}

/// A query that yields the rows, in order. A column that has one value throughout is sent once.
pub fn rows<T: Record>(rows: &[T]) -> String {
    let rows: Vec<_> = rows.iter().map(Record::cells).collect();
    let mut query = "SELECT ".to_owned();
    for (place, (_, kind, ..)) in T::LAYOUT.written().enumerate() {
        let column = rows.iter().map(|row| &row[place]);
        // The first column is what makes several rows of it.
        if (place > 0 || rows.len() == 1) && column.clone().all(|cell| *cell == rows[0][place]) {
            query += &literal(&rows[0][place]);
        } else {
            query.extend(["unnest(", &array(column), ")"]);
        }
        if !matches!(kind, Type::Key | Type::Text) {
            query.extend(["::", kind.name(Dialect::Postgres)]);
        }
        query.push(',');
    }
    query.pop();
    query
}
