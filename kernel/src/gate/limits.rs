//! What is checked before it queues, so that every store accepts the same requests.

use std::time::Duration;

use unicode_general_category::{GeneralCategory, get_general_category};

use crate::Error;

/// Postgres cannot index much more.
const MOST_KEY_BYTES: usize = 2048;

pub fn positive(what: &str, span: Duration) -> Result<(), Error> {
    if span < Duration::from_micros(1) {
        return Err(Error::invalid(format!("the {what} must be a microsecond or more")));
    }
    Ok(())
}

/// Text that goes into a column of its own, or that a row is looked up by.
pub fn key(what: &str, text: &str) -> Result<(), Error> {
    let problem = match text {
        "" => "is empty",
        _ if text.len() > MOST_KEY_BYTES => "is longer than 2,048 bytes",
        _ if text.contains('\0') => "holds a NUL character",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("the {what} {problem}")))
}

/// A person's name in the evidence. It must not be able to hide or forge a line where it is shown.
pub fn name(what: &str, text: &str) -> Result<(), Error> {
    use GeneralCategory::{Control, Format, LineSeparator, ParagraphSeparator};
    key(what, text)?;
    let hidden = |c| {
        matches!(get_general_category(c), Control | Format | LineSeparator | ParagraphSeparator)
    };
    if text.chars().any(hidden) {
        return Err(Error::invalid(format!("the {what} {text:?} holds a control character")));
    }
    Ok(())
}

/// The Python package cannot resume any key of a store that holds a continuation outside ASCII.
pub fn continuation(text: &str) -> Result<(), Error> {
    key("continuation", text)?;
    if !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(Error::invalid("the continuation is not printable ASCII"));
    }
    Ok(())
}

/// An error's text, as every store can hold it.
pub fn error_text(error: impl std::fmt::Display) -> String {
    const MOST_BYTES: usize = 16 * 1024;
    let text = error.to_string();
    text[..text.floor_char_boundary(MOST_BYTES)].replace('\0', "\\0")
}
