//! At most one effect for a key.
//!
//! A key reopens only on proof that nothing happened, or on the word of somebody who found out.

use super::{Execution, Finding, Log, Outcome};
use crate::protocol::Resolution;

/// No earlier effect of the execution's key stands with this outcome.
pub fn not_after(outcome: Outcome, log: &Log, it: &Execution) -> Finding {
    let Some(key) = it.key() else { return Finding::Irrelevant };
    let stands = |earlier: &&Execution| {
        earlier.key() == Some(key) && !log.is_resolved(Resolution::Failed, earlier, it.time)
    };
    // The first effect is the one that should have kept the key closed.
    let first = log.effects_before(it).find(stands);
    if first.is_none_or(|earlier| log.outcome(earlier, it) != outcome) {
        return Finding::Safe;
    }
    let when = match outcome {
        Outcome::Running => "while the first call was running",
        Outcome::Succeeded => "after the first call had succeeded",
        Outcome::Unknown => "while the first call's outcome was unknown",
        Outcome::ErrorTakenForFailure | Outcome::RequestTakenForFailure => {
            "after the first call, which may have acted, was taken for one that did not"
        }
    };
    Finding::violation(
        format!("at most one effect under the key {key}"),
        format!("the remote was called again {when}"),
    )
}
