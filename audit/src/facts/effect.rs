//! A row of `effects`, and one of `continuations`.

use serde::{Deserialize, Serialize};

use super::receipt::{Outcome, action_hash};
use crate::json::Document;
use crate::source::rows::{Flaw, Row};
use crate::time::Time;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Reserved,
    Executing,
    Ended(Outcome),
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            State::Reserved => "reserved",
            State::Executing => "executing",
            State::Ended(outcome) => outcome.name(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Effect<'a> {
    pub action: &'a str,
    pub attempt: i64,
    pub state: State,
    pub lease: Option<Time>,
    pub error: Option<&'a str>,
    /// Whether the key's events show that an executor wrote `error`, whatever it says.
    pub is_executors_error: bool,
    pub created: Option<Time>,
    pub updated: Option<Time>,
    pub resolved_by: Option<&'a str>,
}

impl<'a> Effect<'a> {
    pub fn read(row: Row<'a>) -> Result<Effect<'a>, Flaw> {
        let state = match row.get("state")? {
            "reserved" => State::Reserved,
            "executing" => State::Executing,
            other => {
                State::Ended(Outcome::parse(other).ok_or_else(|| Flaw::new("state", "is unknown"))?)
            }
        };
        Ok(Effect {
            action: row.get("action_id")?,
            attempt: row.get("attempt")?,
            state,
            lease: row.nullable("lease_expires_at")?,
            error: row.nullable("error")?,
            is_executors_error: false,
            created: row.nullable("created_at")?,
            updated: row.nullable("updated_at")?,
            resolved_by: row.nullable("resolved_by")?,
        })
    }

    /// None while it is held.
    pub fn outcome(&self) -> Option<Outcome> {
        if let State::Ended(outcome) = self.state { Some(outcome) } else { None }
    }

    /// The state that its error says it was resolved to, and the text after "by".
    pub fn resolution(&self) -> Option<(Outcome, &'a str)> {
        let error = self.error.filter(|_| !self.is_executors_error)?;
        let (state, rest) = error.strip_prefix("resolved ")?.split_once(" by ")?;
        Some((Outcome::parse(state)?, rest))
    }

    pub fn is_resolved(&self) -> bool {
        self.resolved_by.is_some() || self.resolution().is_some()
    }
}

/// What a suspended action would resume as.
#[derive(Serialize, Deserialize)]
pub struct Continuation<'a> {
    pub action: &'a str,
    pub rounds: i64,
    pub updated: Option<Time>,
}

impl<'a> Continuation<'a> {
    /// With the hash of the action that it holds.
    pub fn read(row: Row<'a>, scratch: &mut Vec<u8>) -> Result<(Continuation<'a>, String), Flaw> {
        let (action, held): (&str, Document) = (row.get("action_id")?, row.get("action_json")?);
        if held.root.at("action_id").text() != Some(action) {
            return Err(Flaw::new("action_json", "is of another action than its `action_id`"));
        }
        let (rounds, updated) = (row.get("rounds")?, row.nullable("updated_at")?);
        let hash = action_hash(&held.root, "name", scratch).to_string();
        Ok((Continuation { action, rounds, updated }, hash))
    }
}
