//! Each attempt has one idempotency token, and no other attempt has it.

use super::Breach;
use crate::history::Event;
use crate::machine::Rule;
use crate::safety::{Execution, Log};

/// Whether any attempt had a key, and the first token that is wrong.
pub fn check(events: &[Event]) -> (bool, Option<Breach>) {
    let executions = Log::of(events).executions;
    let breach = executions.iter().enumerate().find_map(|(at, it)| {
        let (expected, observed) = fault(it, &executions[..at])?;
        let (rule, step, expected) = (Rule::Tokens, it.step.id, expected.into());
        Some(Breach { rule, step, expected, observed: observed.into() })
    });
    (executions.iter().any(|it| it.key().is_some()), breach)
}

fn token<'h>(it: &Execution<'h>) -> Option<&'h str> {
    it.arrival.tokens.first()?.as_deref()
}

fn fault(it: &Execution, earlier: &[Execution]) -> Option<(&'static str, &'static str)> {
    const ONE: &str = "an attempt has one token from start to end";
    if it.arrival.tokens.iter().any(|reading| reading.as_deref() != token(it)) {
        return Some((ONE, "two readings differ"));
    }
    if token(it).is_none() {
        return it.key().map(|_| (ONE, "the executor of a keyed call got none"));
    }
    earlier.iter().find_map(|other| {
        match (other.call.id == it.call.id, token(other) == token(it)) {
            (true, false) => Some((ONE, "it changed while the attempt was suspended")),
            (false, true) => {
                Some(("no two attempts share a token", "it got that of an earlier one"))
            }
            _ => None,
        }
    })
}
