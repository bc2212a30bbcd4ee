//! How stored values are named in a sentence.

use std::fmt;

use serde::{Deserialize, Serialize};

const MAX_QUOTED_CHARS: usize = 160;

/// Stored text: cut short, and quoted with its control characters escaped unless it is a plain name.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:@".contains(&byte);
        match self.0.char_indices().nth(MAX_QUOTED_CHARS) {
            Some((cut, _)) => write!(f, "{:?}...", &self.0[..cut]),
            None if !self.0.is_empty() && self.0.bytes().all(plain) => f.write_str(self.0),
            None => write!(f, "{:?}", self.0),
        }
    }
}

/// A row, by its table's noun and its key: `effect refund:17`.
#[derive(Clone, Copy)]
pub struct Named<'a>(pub &'static str, pub &'a str);

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.0, Quoted(self.1))
    }
}

/// A row that has a number for its key: `event 12`.
pub struct Numbered(pub &'static str, pub i64);

impl fmt::Display for Numbered {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.0, self.1)
    }
}

/// Which receipt: its place in the chain if it has one, and its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReceiptName<'a> {
    pub seq: Option<i64>,
    pub id: &'a str,
}

impl ReceiptName<'_> {
    /// Where findings about it sort.
    pub fn order(self) -> i64 {
        self.seq.unwrap_or(0)
    }
}

impl fmt::Display for ReceiptName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.seq {
            Some(seq) => write!(f, "receipt {seq} ({})", Quoted(self.id)),
            None => Named("receipt", self.id).fmt(f),
        }
    }
}
