//! One thing that a worker asks of its store.

/// How much of a statement, and of each of its values, is kept for people to read.
const LONGEST_TEXT: usize = 400;
const LONGEST_VALUE: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// With its values.
    pub text: String,
    /// Without them, so that it is the same in each call.
    pub shape: String,
    pub effect: Effect,
}

/// What a statement may do. Where that cannot be told, it is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It touches no data, as `BEGIN` and `PING` do not.
    Nothing,
    Reads,
    /// It writes, and a later statement makes that last.
    Writes,
    /// It makes a write last: a `COMMIT`, or a write outside a transaction.
    Commits,
}

impl Statement {
    pub fn new(text: &str, shape: String, effect: Effect) -> Self {
        let words: Vec<_> = text.split_whitespace().take(LONGEST_TEXT).collect();
        Self { text: shortened(&words.join(" "), LONGEST_TEXT), shape, effect }
    }
}

/// A value, for people.
pub fn value(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(|c: char| c.is_control() && !c.is_whitespace()) => {
            shortened(text, LONGEST_VALUE)
        }
        _ => format!("<{} bytes>", bytes.len()),
    }
}

pub fn shortened(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
