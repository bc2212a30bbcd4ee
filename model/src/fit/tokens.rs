//! Each attempt has one idempotency token, and no other attempt has it.

use super::Breach;
use crate::history::Event;
use crate::machine::{Coverage, Rule};
use crate::safety::{Execution, Log};

/// The rules that were put to the test, and the first token that is wrong under each.
pub fn check(events: &[Event]) -> (Coverage, Vec<Breach>) {
    let executions = Log::of(events).executions;
    let (mut coverage, mut breaches) = (Coverage::default(), Vec::<Breach>::new());
    for (at, it) in executions.iter().enumerate() {
        let rule = if it.key().is_some() { Rule::Tokens } else { Rule::KeylessToken };
        coverage = coverage | rule;
        if let Some((expected, observed)) = fault(it, &executions[..at])
            && breaches.iter().all(|earlier| earlier.rule != rule)
        {
            let (expected, observed) = (expected.into(), observed.into());
            breaches.push(Breach { rule, step: it.step.id, expected, observed });
        }
    }
    (coverage, breaches)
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
