//! YAML as the Python package reads it: one UTF-8 document, typed by the rules of YAML 1.1.
//!
//! Syntax is the parser's business. This module adds the typing, the limits, and a place in the
//! file for every value and every error.

mod compose;
mod error;
mod node;
mod scalar;

use std::{fs::File, io::Read, path::Path};

use serde_json::Value;

pub(crate) use error::is_invisible;
pub use error::{DocumentError, Location, Problem, nearest, quote};
pub use node::{Fields, Key, Kind, Node, is_blank, trim};
pub use scalar::{iso_time, resolve};

/// The largest file that is read.
pub const MAX_BYTES: usize = 8 << 20;

/// The deepest nesting, with aliases written out.
pub const MAX_DEPTH: usize = 128;

/// The most keys and values in a document, with aliases written out.
pub const MAX_VALUES: usize = 1_000_000;

/// A document's text, and the name that errors give it.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    text: String,
}

impl Source {
    /// Text from memory.
    pub fn new(name: &str, text: &str) -> Source {
        Source { name: name.into(), text: text.strip_prefix('\u{feff}').unwrap_or(text).into() }
    }

    /// The text of a file.
    pub fn read(path: &Path) -> Result<Source, DocumentError> {
        Source::read_with_digest(path).map(|(source, _)| source)
    }

    /// The text of a file, and the hash of its bytes as they were. A pipe can be read only once.
    pub fn read_with_digest(path: &Path) -> Result<(Source, crate::Digest), DocumentError> {
        let name = path.display().to_string();
        let bytes = read_bounded(path).map_err(|problem| problem.in_file(&name, ""))?;
        match str::from_utf8(&bytes) {
            Ok(text) => Ok((Source::new(&name, text), crate::Digest::of(&bytes))),
            Err(error) => Err(not_utf8(&bytes, error.valid_up_to()).in_file(&name, "")),
        }
    }

    /// The name that errors give the document.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text, without a byte order mark.
    pub fn contents(&self) -> &str {
        &self.text
    }

    /// Parses the document and hands it to `reader`. An error from either names the file.
    pub fn parse<T>(
        &self,
        reader: impl FnOnce(&Node) -> Result<T, Problem>,
    ) -> Result<T, DocumentError> {
        compose::document(&self.text)
            .and_then(|root| reader(&root))
            .map_err(|problem| problem.in_file(&self.name, &self.text))
    }

    /// The document as a JSON value. Floats and unquoted dates are refused.
    pub fn value(&self) -> Result<Value, DocumentError> {
        self.parse(Node::value)
    }
}

/// Reads a file, or as much of it as shows that it is too large.
pub(crate) fn read_bounded(path: &Path) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::whole(format!("cannot be read: {error}")))?;
    if bytes.len() > MAX_BYTES { Err(too_large()) } else { Ok(bytes) }
}

fn too_large() -> Problem {
    Problem::whole(format!("is larger than the limit of {} MiB", MAX_BYTES >> 20))
        .hint("check that this is the file you meant")
}

fn not_utf8(bytes: &[u8], valid: usize) -> Problem {
    let problem = match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Problem::whole("is UTF-16, not UTF-8"),
        _ => Problem::new(
            Location::after(&String::from_utf8_lossy(&bytes[..valid])),
            format!("the byte {:#04x} is not UTF-8", bytes[valid]),
        ),
    };
    problem.hint("save the file as UTF-8")
}
