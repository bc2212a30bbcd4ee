//! How rows are shown. Their text comes from agents, so all of it goes through `visible`.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use ctrlrun_kernel::internal::time::millis;
use ctrlrun_kernel::store::{Approval, Effect};
use ctrlrun_kernel::{Action, Event};
use ctrlrun_reports::visible;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::console;
use crate::failure::{Failure, Outcome};

/// Writes rows as they come: a JSON object a line, or text.
pub struct Listing {
    out: BufWriter<StdoutLock<'static>>,
    json: bool,
    is_empty: bool,
}

impl Listing {
    pub fn new(json: bool) -> Self {
        Self { out: BufWriter::new(io::stdout().lock()), json, is_empty: true }
    }

    pub fn row(
        &mut self,
        json: impl FnOnce() -> String,
        text: impl FnOnce() -> Vec<String>,
    ) -> Result<(), Failure> {
        self.is_empty = false;
        let row = if self.json { json() + "\n" } else { lines(&text()) };
        Ok(self.out.write_all(row.as_bytes())?)
    }

    /// Says `nothing` if there was no row, unless a program is reading.
    pub fn finish(mut self, nothing: &str) -> Outcome {
        if self.is_empty && !self.json {
            writeln!(self.out, "{}", visible(nothing))?;
        }
        self.out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}

fn lines(lines: &[String]) -> String {
    lines.iter().map(|line| format!("{}\n", visible(line))).collect()
}

/// Prints the lines of a successful command.
pub fn say(text: &[String]) -> Outcome {
    console::print(lines(text))?;
    Ok(ExitCode::SUCCESS)
}

/// Prints one result, as the document or as the text.
pub fn result(json: bool, document: &Value, text: &[String]) -> Outcome {
    if !json {
        return say(text);
    }
    console::print(format!("{document}\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// A JSON value for people: a string without its quotes, and `-` for null.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A word that a shell reads back as this text, even after `visible` has passed over it.
pub fn shell_word(text: &str) -> String {
    if visible(text) == text {
        // No store holds a NUL.
        return shlex::try_quote(text).unwrap_or_default().into();
    }
    let escaped = |byte: u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).to_string(),
        false => format!("\\x{byte:02x}"),
    };
    format!("$'{}'", text.bytes().map(escaped).collect::<String>())
}

/// `AGENT` or `AGENT/USER`.
pub fn who(agent: &str, user: Option<&str>) -> String {
    user.map_or(agent.to_owned(), |user| format!("{agent}/{user}"))
}

/// All that an action's hash covers.
pub fn action_json(action: &Action) -> Value {
    json!({
        "action": action.name,
        "arguments": action.arguments,
        "principal": {"agent": action.principal.agent, "user": action.principal.user},
        "resource": action.resource,
        "environment": action.environment,
    })
}

/// A receipt, or the value of [`action_json`]. Nothing is cut short: an approver answers for all of it.
pub fn action_lines(action: &Value) -> Vec<String> {
    let principal = &action["principal"];
    vec![
        field("action", plain(&action["action"])),
        field("arguments", &action["arguments"]),
        field("resource", plain(&action["resource"])),
        field("agent", plain(&principal["agent"])),
        field("user", plain(&principal["user"])),
        field("environment", plain(&action["environment"])),
    ]
}

pub fn field(name: &str, value: impl std::fmt::Display) -> String {
    format!("  {name:<12} {value}")
}

pub fn effect_json(effect: &Effect) -> Value {
    json!({
        "effect_key": effect.key,
        "state": effect.state.as_str(),
        "action_id": effect.action_id,
        "attempt": effect.attempt,
        "created_at": time(effect.created_at),
        "updated_at": time(effect.updated_at),
        "lease_expires_at": time(effect.lease_expires_at),
        "error": effect.error,
        "resolved_by": effect.resolved_by,
    })
}

pub fn approval_json(approval: &Approval) -> Value {
    json!({
        "approval_id": approval.id,
        "action_hash": approval.action_hash,
        "status": approval.status.as_str(),
        "approver": approval.approver,
        "created_at": time(approval.created_at),
        "expires_at": millis(approval.expires_at),
        "granted_at": time(approval.granted_at),
        "consumed_at": time(approval.consumed_at),
    })
}

pub fn event_json(event: &Event) -> Value {
    json!({
        "event_id": event.id,
        "ts": millis(event.at),
        "type": event.kind.as_str(),
        "action_id": event.action_id,
        "effect_key": event.effect_key,
        "approval_id": event.approval_id,
        "data": event.data(),
    })
}

pub fn time(at: Option<Timestamp>) -> Value {
    at.map(millis).into()
}
