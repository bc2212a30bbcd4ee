//! The idempotency tokens that a subject gives out.

use ctrlrun_model::internal::protocol::Op;

use super::prelude::*;

/// The token that arrived at the remote. The control is that two readings of it agree.
pub fn token(outcome: &Outcome) -> Checked<String> {
    match outcome.executions().next().map(|arrival| arrival.tokens.as_slice()) {
        Some([Some(first), Some(second)]) if first == second => Ok(first.clone()),
        Some(other) => {
            Err(NotPassed::broken("two readings of the token agree", json!(other)).in_control())
        }
        None => Err(NotPassed::broken("the call runs", outcome).in_control()),
    }
}

pub fn derive(t: &mut Trial, key: &str, attempt: u64) -> Checked<String> {
    let op = Op::Token { effect_key: Some(key.into()), attempt: Some(attempt) };
    t.perform(Step::new(op))?.text("token")
}
