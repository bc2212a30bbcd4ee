//! JSON columns, spelt as the Python package writes them.

use std::io;

use serde::Serialize;

use super::Cell;

/// A list as Python's `json.dumps` spells it, or NULL if it is empty.
///
/// The Python package updates `approvers` on condition that the column equals its own spelling.
pub fn python_list<T: Serialize>(items: &[T]) -> Cell<'static> {
    if items.is_empty() {
        return Cell::Null;
    }
    let mut out = Vec::new();
    let mut serializer = serde_json::Serializer::with_formatter(&mut out, PythonStyle);
    items.serialize(&mut serializer).expect("a Vec takes every write");
    Cell::Text(String::from_utf8(out).expect("only ASCII is written").into())
}

struct PythonStyle;

impl serde_json::ser::Formatter for PythonStyle {
    fn begin_array_value<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.encode_utf16().try_for_each(|unit| match unit {
            ..0x7f => out.write_all(&[unit as u8]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}
