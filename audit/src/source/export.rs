//! Reads receipts from JSON lines.

use std::io::{BufRead, Read};

use super::form::{Content, Form};
use super::rows::{Batch, Cell, MAX_VALUE_BYTES, too_large};
use super::tables::LINES;
use crate::error::AuditError;
use crate::json;

/// What the `receipts` command prints for an empty store.
const NO_RECEIPTS: &[u8] = b"no receipts yet";
/// A file with no receipt among this many lines is not a damaged export but something else.
const PATIENCE: i64 = 100;

pub fn scan(input: impl Read, name: &str, sink: &mut dyn FnMut(Batch)) -> Result<(), AuditError> {
    let content = Content::of(input)?;
    content.check_is_readable(name, None)?;
    match content.form {
        Form::Database | Form::Zip => Err(AuditError::not_evidence(
            "a SQLite database or a zip file cannot be piped; give its path",
        )),
        _ => scan_lines(content.bytes, sink),
    }
}

fn scan_lines(mut input: impl BufRead, sink: &mut dyn FnMut(Batch)) -> Result<(), AuditError> {
    let (mut batch, mut line) = (Batch::new(LINES), Vec::new());
    let (mut recognised, mut first_cause, mut strangers) = (false, None, 0);
    for number in 1.. {
        line.clear();
        if (&mut input).take(MAX_VALUE_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        // Files that were joined have a byte order mark at each seam.
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if text == NO_RECEIPTS {
            recognised = true;
            continue;
        } else if text.is_empty() {
            continue;
        }
        // A file that was cut off can end inside a character.
        let is_misencoded = str::from_utf8(&line).is_err_and(|error| error.error_len().is_some());
        if is_misencoded && (recognised || text.starts_with(b"{\"")) {
            return Err(AuditError::NotEvidence(format!(
                "it is not UTF-8 (first on line {number}). Saving an export in another encoding, \
                 such as Windows-1252, changes its receipts; ask for it again as it was written"
            )));
        }
        let is_too_long = line.len() > MAX_VALUE_BYTES;
        if !recognised {
            recognised = is_receipt(text);
            strangers += 1;
            first_cause.get_or_insert_with(|| cause(text));
            if !recognised && (strangers == PATIENCE || is_too_long) {
                break;
            }
        }
        if is_too_long {
            return Err(too_large(&format_args!("line {number}")));
        }
        batch.push(Cell::Integer(number));
        batch.push_text(text);
        batch.end_row(sink);
    }
    if !recognised {
        return Err(AuditError::not_evidence(first_cause.unwrap_or("it is empty")));
    }
    sink(batch);
    Ok(())
}

fn is_receipt(line: &[u8]) -> bool {
    let document = str::from_utf8(line).ok().and_then(|text| json::parse(text).ok());
    document.is_some_and(|document| document.root.get("receipt_id").is_some())
}

/// Why a file that starts with this line is no export.
fn cause(line: &[u8]) -> &'static str {
    match line {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..] => {
            "it is UTF-16; save it as UTF-8"
        }
        [b'[', ..] | b"{" => "an export has one receipt on each line; `jq -c` writes that form",
        [b'{', ..] if line.contains(&b'\r') => "its lines end in CR alone; save it with LF or CRLF",
        [b'{', ..] if line.len() >= MAX_VALUE_BYTES => "its first line is too long to be read",
        _ if line.starts_with(br#"{"event_id""#) => "it holds events; audit the receipts instead",
        _ => "it is neither a SQLite database nor an export of receipts, one JSON object a line",
    }
}
