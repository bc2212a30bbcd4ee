//! Values in the text of a statement.
//!
//! Statements go by the simple query protocol, several to a round trip, which is also all that a
//! transaction pooler can be trusted with. That protocol has no parameters, so every value passes
//! through this file.

use std::fmt::Write;

use crate::store::StoreError;
use crate::store::sql::codec::Record;
use crate::store::sql::{Cell, Dialect, schema::Type};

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

/// An `E''` string means the same whatever `standard_conforming_strings` says.
pub fn quoted(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 3);
    out += "E'";
    escape(text, &mut out, |special| match special {
        b'\'' => "''",
        b'\\' => r"\\",
        _ => "\"",
    });
    out + "'"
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

/// The inside of an `IN (…)`.
pub fn list<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> String {
    texts.into_iter().map(|text| quoted(text.as_ref())).collect::<Vec<_>>().join(",")
}

/// A query that yields the rows, in order. One array a column parses far faster than `VALUES`.
pub fn rows<T: Record>(rows: &[T]) -> String {
    let mut arrays: Vec<String> = T::LAYOUT.written().map(|_| String::new()).collect();
    for row in rows {
        for (array, cell) in arrays.iter_mut().zip(row.cells()) {
            array.push_str(if array.is_empty() { "E'{" } else { "," });
            element(&cell, array);
        }
    }
    let mut query = "SELECT ".to_owned();
    for (array, (_, kind, ..)) in arrays.iter().zip(T::LAYOUT.written()) {
        let kind = if *kind == Type::Key { Type::Text } else { *kind };
        let _ = write!(query, "unnest({array}}}'::{}[]),", kind.name(Dialect::Postgres));
    }
    query.pop();
    query
}

/// Writes an array's element, escaped for the array and again for the string round it.
fn element(cell: &Cell<'_>, out: &mut String) {
    match cell {
        Cell::Null => out.push_str("NULL"),
        Cell::Int(number) => drop(write!(out, "{number}")),
        Cell::Text(text) => {
            out.push('"');
            escape(text, out, |special| match special {
                b'\'' => "''",
                b'\\' => r"\\\\",
                _ => r#"\\""#,
            });
            out.push('"');
        }
    }
}

fn escape(text: &str, out: &mut String, spell: impl Fn(u8) -> &'static str) {
    let mut start = 0;
    for (place, byte) in text.bytes().enumerate() {
        if matches!(byte, b'\'' | b'\\' | b'"') {
            out.push_str(&text[start..place]);
            out.push_str(spell(byte));
            start = place + 1;
        }
    }
    out.push_str(&text[start..]);
}
