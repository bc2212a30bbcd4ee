//! Which steps a gate may keep waiting.

use ctrlrun_model::internal::protocol::Op;
use ctrlrun_model::internal::{Asked, Does, Event, History, Step, StepId};

/// Whether another step for the same thing may be unfinished, as far as a gate can tell.
pub fn has_rival(history: &History, id: StepId) -> bool {
    let Some(own) = history.step(id) else { return false };
    // Any of these may have kept an outcome from being stored.
    let is_torn = |event: &Event| {
        matches!(
            event,
            Event::TearPlanned(_)
                | Event::Severed(_)
                | Event::WritesRefused(_)
                | Event::StoreEdited(_)
        )
    };
    let is_unfinished = |other: &Asked| {
        let is_definite =
            other.step.remote.succeeds() || matches!(other.step.remote, Does::Declines);
        history.reply(other.id).is_none() || !is_definite || history.current().iter().any(is_torn)
    };
    let mut others = history.current().iter().filter_map(Event::asked).filter(|it| it.id != id);
    others.any(|other| compete(&own.step, &other.step) && is_unfinished(other))
}

fn compete(a: &Step, b: &Step) -> bool {
    match (&a.op, &b.op) {
        (Op::Call(one), Op::Call(other)) => {
            (a.terms.key.is_some() && a.terms.key == b.terms.key)
                || (one.approval.is_some() && one.approval == other.approval)
        }
        (Op::Resume { continuation: one }, Op::Resume { continuation: other }) => one == other,
        _ => false,
    }
}
