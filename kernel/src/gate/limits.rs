//! What is checked before it queues, so that every store accepts the same requests.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use unicode_general_category::{GeneralCategory, get_general_category};

use crate::{Action, Digest, Error, Principal};

/// An action with its principal, as JSON. The rest of a receipt is under 1 MiB, and the auditor
/// reads receipts of 16 MiB.
pub const MOST_ACTION_BYTES: usize = 15 << 20;

/// Half of the longest value that the auditor reads.
const MOST_RESULT_BYTES: usize = 128 << 20;

const MOST_ERROR_BYTES: usize = 16 << 10;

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

/// A presented hop, as it is looked up and recorded. Another agent chose the text, so only an id is
/// copied into the evidence.
pub fn hop(text: &str) -> String {
    match crate::id::is_well_formed("dlg_", text) {
        true => text.to_owned(),
        false => format!("<malformed, {} characters>", text.chars().count()),
    }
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
    start_of(&error.to_string(), MOST_ERROR_BYTES).replace('\0', "\\0")
}

/// A refusal can quote an argument of any length. An executor's error and the words round it fit.
pub fn receipt_error(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(4 * MOST_ERROR_BYTES));
    text
}

fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// An executor's value as it is stored, if it can be.
pub fn result_json(value: &impl Serialize) -> Option<String> {
    serde_json::to_string(value).ok().filter(|json| json.len() <= MOST_RESULT_BYTES)
}

/// What the receipt of an action that is too large holds in its place.
pub fn stand_in(action: &Action, hash: Digest, bytes: usize) -> Action {
    let short = |text: &String| start_of(text, MOST_KEY_BYTES).to_owned();
    let Principal { agent, user, .. } = &action.principal;
    let facts = [("omitted_action_hash", json!(hash)), ("omitted_bytes", json!(bytes))];
    Action {
        id: action.id.clone(),
        name: short(&action.name),
        arguments: facts.into_iter().map(|(name, fact)| (name.to_owned(), fact)).collect(),
        principal: Principal { user: user.as_ref().map(short), ..Principal::new(agent) },
        resource: action.resource.as_ref().map(short),
        environment: action.environment.clone(),
    }
}
