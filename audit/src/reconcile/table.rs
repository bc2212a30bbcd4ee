//! A CSV file as people save it: finds its separator and its header, and gives the rows below.

use std::io::{self, BufRead, Chain, Cursor, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};
use unicode_normalization::UnicodeNormalization;

use crate::words::Quoted;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is looked for among this many rows, within this many bytes.
const HEAD_ROWS: usize = 100;
const HEAD_BYTES: u64 = 1 << 18;
const MOST_ROW_BYTES: usize = 1 << 20;

pub struct Table<R> {
    reader: Reader<Tidy<Chain<Cursor<Vec<u8>>, R>>>,
    header: ByteRecord,
    /// Without the unnamed columns at the end.
    width: usize,
    row: ByteRecord,
}

/// For comparing names and statuses, which people type in any case and spacing.
pub fn folded(text: &str) -> String {
    let text: String = trimmed(text).nfkc().flat_map(char::to_lowercase).collect();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn trimmed(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

fn names(record: &ByteRecord) -> Vec<String> {
    record.iter().map(|cell| folded(&String::from_utf8_lossy(cell))).collect()
}

fn width(record: &ByteRecord) -> usize {
    record.len() - record.iter().rev().take_while(|cell| cell.trim_ascii().is_empty()).count()
}

fn reader<R: BufRead>(input: R, separator: u8) -> Reader<Tidy<R>> {
    let tidy = Tidy { input, separator, place: Place::CellStart, after_cr: false, row_bytes: 0 };
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(tidy)
}

impl<R: BufRead> Table<R> {
    /// The header is the first row that has all of the `wanted` columns.
    pub fn open(mut input: R, wanted: &[&str]) -> Result<Table<R>, String> {
        let mut head = Vec::new();
        (&mut input).take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| error.to_string())?;
        if head.starts_with("\u{feff}".as_bytes()) {
            head.drain(..3);
        }
        let (separator, place, header) = find_header(&head, wanted)?;
        let mut reader = reader(Cursor::new(head).chain(input), separator);
        reader.byte_records().nth(place).transpose().map_err(|error| error.to_string())?;
        Ok(Table { reader, width: width(&header), header, row: ByteRecord::new() })
    }

    /// The place of one of the columns that were wanted.
    pub fn column(&self, name: &str) -> Result<usize, String> {
        let (names, wanted) = (names(&self.header), folded(name));
        let mut places = (0..names.len()).filter(|place| names[*place] == wanted);
        match (places.next(), places.next()) {
            (Some(place), None) => Ok(place),
            _ => Err(format!("two columns are named {}; rename one", Quoted(name))),
        }
    }

    /// Moves to the next row of data. False at the end.
    pub fn advance(&mut self) -> Result<bool, String> {
        loop {
            let line = self.reader.position().line();
            match self.reader.read_byte_record(&mut self.row) {
                Ok(false) => return Ok(false),
                Err(error) => return Err(format!("from line {line} on, {error}")),
                // Files that were joined repeat their header.
                Ok(true) if width(&self.row) == 0 || self.row == self.header => {}
                Ok(true) => return Ok(true),
            }
        }
    }

    /// The line that the row ends on.
    pub fn line(&self) -> u64 {
        self.reader.position().line() - 1
    }

    /// A row of another width may have its values under the wrong names.
    pub fn check_width(&self) -> Result<(), String> {
        let (cells, named) = (self.row.len(), self.width);
        if self.row.as_slice().starts_with(b"```") {
            return Err(format!("line {} is a Markdown fence; delete it", self.line()));
        }
        let cause = match cells {
            _ if cells < named => "it is cut short, or is no part of the table",
            _ if width(&self.row) > self.header.len() => {
                "a cell may hold the separator without quotes"
            }
            _ => return Ok(()),
        };
        Err(format!("line {} has {cells} cells where the header has {named}: {cause}", self.line()))
    }

    pub fn cell(&self, place: usize) -> Result<&str, String> {
        let text = str::from_utf8(self.row.get(place).unwrap_or_default());
        text.map(trimmed)
            .map_err(|_| format!("line {} is not UTF-8; save the file as UTF-8", self.line()))
    }

    /// The row's cells that have a column.
    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.row.iter().take(self.width).map(<[u8]>::trim_ascii)
    }
}

/// The separator, how many rows come before the header, and the header.
fn find_header(head: &[u8], wanted: &[&str]) -> Result<(u8, usize, ByteRecord), String> {
    let mut likeliest: Option<((usize, usize), &str, ByteRecord)> = None;
    for separator in SEPARATORS {
        let rows = reader(head, separator).into_byte_records().map_while(Result::ok);
        let rows: Vec<_> = rows.take(HEAD_ROWS).collect();
        for (place, row) in rows.iter().enumerate() {
            let names = names(row);
            let lacking: Vec<_> = wanted.iter().filter(|it| !names.contains(&folded(it))).collect();
            let Some(absent) = lacking.first() else { return Ok((separator, place, row.clone())) };
            // A header has as many cells as the rows below it, and no fewer of them filled.
            let is_like_next = rows.get(place + 1).is_none_or(|next| next.len() == row.len());
            let filled = names.iter().filter(|name| !name.is_empty()).count();
            let likeness = (wanted.len() - lacking.len(), filled * usize::from(is_like_next));
            if likeliest.as_ref().is_none_or(|(best, ..)| likeness > *best) {
                likeliest = Some((likeness, **absent, row.clone()));
            }
        }
    }
    let is_utf16 =
        matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, _, 0, ..] | [0, _, 0, ..]);
    Err(match likeliest {
        _ if is_utf16 => "it is UTF-16; save it as UTF-8".to_owned(),
        _ if head.trim_ascii().is_empty() => "it is empty".to_owned(),
        Some((_, absent, header)) if str::from_utf8(header.as_slice()).is_ok() => {
            let names =
                header.iter().map(String::from_utf8_lossy).filter(|it| !it.trim().is_empty());
            let names: Vec<_> = names.take(100).map(|it| Quoted(it.trim()).to_string()).collect();
            format!("it has no column {}. Its columns are: {}", Quoted(absent), names.join(", "))
        }
        _ => "its header is not UTF-8 text; save it as CSV in UTF-8".to_owned(),
    })
}

/// Gives the `csv` crate what it expects: LF after every line, and no space before an opening
/// quote. It also refuses a quote that is never closed, which would swallow the rows after it.
struct Tidy<R> {
    input: R,
    separator: u8,
    place: Place,
    after_cr: bool,
    row_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    CellStart,
    Plain,
    Quoted,
    AfterQuote,
}

impl<R: BufRead> Read for Tidy<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut written = 0;
        while written == 0 && !out.is_empty() {
            let at_end = self.input.fill_buf()?.is_empty();
            if at_end && self.place == Place::Quoted {
                return Err(io::Error::other("a quote is opened and never closed"));
            } else if self.row_bytes > MOST_ROW_BYTES {
                return Err(io::Error::other(
                    "a row is longer than 1 MiB; a quote may be unclosed",
                ));
            } else if at_end && self.row_bytes == 0 {
                break;
            }
            let bytes = if at_end { b"\n" } else { self.input.fill_buf()? };
            let taken = bytes.len().min(out.len());
            for &byte in &bytes[..taken] {
                let is_half_a_crlf =
                    std::mem::replace(&mut self.after_cr, byte == b'\r') && byte == b'\n';
                if is_half_a_crlf || byte == b' ' && self.place == Place::CellStart {
                    continue;
                }
                let byte = if byte == b'\r' { b'\n' } else { byte };
                self.place = match (self.place, byte) {
                    (Place::Quoted, b'"') => Place::AfterQuote,
                    (Place::Quoted, _) | (Place::CellStart | Place::AfterQuote, b'"') => {
                        Place::Quoted
                    }
                    _ if byte == b'\n' || byte == self.separator => Place::CellStart,
                    _ => Place::Plain,
                };
                let ends_row = byte == b'\n' && self.place == Place::CellStart;
                self.row_bytes = if ends_row { 0 } else { self.row_bytes + 1 };
                out[written] = byte;
                written += 1;
            }
            self.input.consume(if at_end { 0 } else { taken });
        }
        Ok(written)
    }
}
