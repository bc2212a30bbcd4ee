//! Rows as they were stored, and reading them with suspicion.

use std::fmt;

use ctrlrun_kernel::Digest;

use super::tables::Table;
use crate::error::AuditError;
use crate::json::{self, Document};
use crate::time::Time;
use crate::words::Quoted;

/// The largest value that is read. It is held in memory whole.
pub const MAX_VALUE_BYTES: usize = 256 << 20;
const BATCH_BYTES: usize = 128 << 10;
const BATCH_CELLS: usize = 8 << 10;

#[derive(Clone, Copy)]
pub enum Cell {
    Null,
    Integer(i64),
    /// A range of the batch's text.
    Text(u32, u32),
    NotUtf8,
    OtherType,
}

/// Some rows of one table, in two allocations.
pub struct Batch {
    pub table: &'static Table,
    text: String,
    cells: Vec<Cell>,
}

impl Batch {
    pub fn new(table: &'static Table) -> Batch {
        Batch { table, text: String::new(), cells: Vec::new() }
    }

    pub fn push(&mut self, cell: Cell) {
        self.cells.push(cell);
    }

    pub fn push_text(&mut self, bytes: &[u8]) {
        let start = self.text.len() as u32;
        self.cells.push(match str::from_utf8(bytes) {
            Ok(text) => {
                self.text.push_str(text);
                Cell::Text(start, self.text.len() as u32)
            }
            Err(_) => Cell::NotUtf8,
        });
    }

    /// Ends a row, and hands the batch on if it is full.
    pub fn end_row(&mut self, sink: &mut dyn FnMut(Batch)) {
        if self.text.len() >= BATCH_BYTES || self.cells.len() >= BATCH_CELLS {
            let text = String::with_capacity(BATCH_BYTES + BATCH_BYTES / 16);
            let cells = Vec::with_capacity(self.cells.len());
            sink(std::mem::replace(self, Batch { table: self.table, text, cells }));
        }
    }

    /// Whether it holds a value so large that no other batch should be in memory with it.
    pub fn is_large(&self) -> bool {
        self.text.len() > 16 * BATCH_BYTES
    }

    /// Gives its cells as bytes that no other cells would give.
    pub fn encode(&self, mut write: impl FnMut(&[u8])) {
        for cell in &self.cells {
            match *cell {
                Cell::Null => write(b"n"),
                Cell::Integer(number) => {
                    write(b"i");
                    write(&number.to_be_bytes());
                }
                Cell::Text(start, end) => {
                    write(b"t");
                    write(&(end - start).to_be_bytes());
                    write(&self.text.as_bytes()[start as usize..end as usize]);
                }
                Cell::NotUtf8 | Cell::OtherType => write(b"x"),
            }
        }
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        self.cells.chunks(self.table.columns.len()).map(|cells| Row { batch: self, cells })
    }
}

/// The refusal for something that is past the limit.
pub fn too_large(what: &dyn fmt::Display) -> AuditError {
    let limit = MAX_VALUE_BYTES >> 20;
    AuditError::NotEvidence(format!(
        "{what} is larger than {limit} MiB, the most that an audit reads"
    ))
}

/// What is wrong with a column: "its `ts` is not a time".
#[derive(Clone, Debug)]
pub struct Flaw(pub String);

impl Flaw {
    pub fn new(field: &str, problem: &str) -> Flaw {
        Flaw(format!("its `{field}` {problem}"))
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    batch: &'a Batch,
    cells: &'a [Cell],
}

/// A type that a column can be read as.
pub trait Column<'a>: Sized {
    const EXPECTED: &'static str;

    fn from_text(_: &'a str) -> Option<Self> {
        None
    }
    fn from_integer(_: i64) -> Option<Self> {
        None
    }
}

impl<'a> Column<'a> for &'a str {
    const EXPECTED: &'static str = "is not text";

    fn from_text(text: &'a str) -> Option<Self> {
        Some(text)
    }
}

impl Column<'_> for i64 {
    const EXPECTED: &'static str = "is not an integer";

    fn from_integer(number: i64) -> Option<Self> {
        Some(number)
    }
}

impl Column<'_> for Time {
    const EXPECTED: &'static str = "is not a time with an offset";

    fn from_text(text: &str) -> Option<Self> {
        Time::parse(text)
    }
}

impl Column<'_> for Digest {
    const EXPECTED: &'static str = "is not a hash";

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl<'a> Column<'a> for Document<'a> {
    const EXPECTED: &'static str = "is not JSON, or repeats a key";

    fn from_text(text: &'a str) -> Option<Self> {
        json::parse(text).ok().filter(|document| document.repeated_key.is_none())
    }
}

impl<'a> Row<'a> {
    pub fn table(self) -> &'static Table {
        self.batch.table
    }

    /// Its columns by name. One that is neither text nor an integer is null.
    pub fn to_json(self) -> serde_json::Value {
        let value = |column: &&'static str| {
            let text = self.get::<&str>(column).map(serde_json::Value::from);
            (*column, text.or_else(|_| self.get::<i64>(column).map(Into::into)).unwrap_or_default())
        };
        self.table().columns.iter().map(value).collect()
    }

    /// Reads a column that may be NULL.
    pub fn nullable<T: Column<'a>>(self, column: &str) -> Result<Option<T>, Flaw> {
        let index = self.batch.table.columns.iter().position(|name| json::is_same(name, column));
        let value = match self.cells[index.expect("the table lists this column")] {
            Cell::Null => return Ok(None),
            Cell::Integer(number) => T::from_integer(number),
            Cell::Text(start, end) => T::from_text(&self.batch.text[start as usize..end as usize]),
            Cell::NotUtf8 => return Err(Flaw::new(column, "is not UTF-8")),
            Cell::OtherType => None,
        };
        value.map(Some).ok_or_else(|| Flaw::new(column, T::EXPECTED))
    }

    pub fn get<T: Column<'a>>(self, column: &str) -> Result<T, Flaw> {
        self.nullable(column)?.ok_or_else(|| Flaw::new(column, "is missing"))
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Table { name, columns } = self.batch.table;
        match (self.get(columns[0]), self.get::<i64>(columns[0])) {
            (Ok(key), _) => write!(f, "row {} of `{name}`", Quoted(key)),
            (_, Ok(key)) => write!(f, "row {key} of `{name}`"),
            _ => write!(f, "a row of `{name}`"),
        }
    }
}
