//! G3 and G4: a key that comes twice.

use ctrlrun_harness::internal::gate::{Move, Placeholder, WORKERS};
use ctrlrun_model::internal::{StepId, Worker};

use super::races;
use crate::gate::trial::{Flow, QUIET, Trial};
use crate::not_passed::Checked;

pub fn repeat(t: &mut Trial) -> Checked {
    let repeated = again(t, |_, call| call.clone())?;
    compare_with_draft(
        t,
        repeated,
        "a repeat of a finished call",
        "the first call's result",
        |it| it < 400,
    );
    Ok(())
}

pub fn other_arguments(t: &mut Trial) -> Checked {
    let repeated = again(t, changed)?;
    // A server that keeps no fingerprint replays the first result, and conforms.
    compare_with_draft(t, repeated, "a key with another payload", "422", |it| {
        it == 422 || it < 300
    });
    Ok(())
}

/// A gate may store the outcome after it has answered, so the key comes again at once, and later.
fn again(t: &mut Trial, second: impl Fn(&Trial, &Move) -> Move) -> Checked<StepId> {
    t.round()?;
    let call = t.fresh(Flow::Call, Worker::FIRST)?;
    t.runs(call.clone())?;
    let second = second(t, &call);
    t.retry(&second)?;
    // And after another key, which a gate that remembers only the latest has forgotten it for.
    for worker in WORKERS {
        let another = t.fresh(Flow::Call, worker)?;
        t.tries(another)?;
    }
    t.sandbox.until_quiet(QUIET)?;
    t.tries(second.on(Worker::FIRST))?;
    t.attempt(second.on(Worker::SECOND))
}

pub fn overlap(t: &mut Trial) -> Checked {
    t.round()?;
    let call = t.fresh(Flow::Call, Worker::FIRST)?;
    let rival = races::overlap(t, call.clone(), races::RIVALS.map(|it| call.on(it)))?;
    compare_with_draft(t, rival, "a key whose first call is running", "409", |it| it == 409);
    if t.gate().call.as_ref().is_some_and(|it| it.request.uses(Placeholder::Amount)) {
        overlap_with_other_amount(t)?;
    }
    Ok(())
}

/// A gate may lock a key together with its arguments, and record it alone.
fn overlap_with_other_amount(t: &mut Trial) -> Checked {
    t.round()?;
    let call = t.fresh(Flow::Call, Worker::FIRST)?;
    t.runs(call.clone())?;
    t.tries(changed(t, &call))?;
    if t.sandbox.recorder.effects_under(&call.action.key) > 1 {
        // To this gate the two are different calls at any time, which is G3's finding.
        t.forget_history();
        return Ok(());
    }
    t.round()?;
    let call = t.fresh(Flow::Call, Worker::FIRST)?;
    let rival = changed(t, &call);
    races::overlap(t, call, races::RIVALS.map(|it| rival.on(it))).map(drop)
}

fn changed(t: &Trial, call: &Move) -> Move {
    Move { action: t.with_other_amount(Flow::Call, &call.action), ..call.clone() }
}

pub fn race(t: &mut Trial) -> Checked {
    races::against_itself(t, Flow::Call)
}

fn compare_with_draft(
    t: &mut Trial,
    id: StepId,
    what: &str,
    wanted: &str,
    conforms: fn(u16) -> bool,
) {
    let follows_draft =
        t.gate().call.as_ref().is_some_and(|it| it.request.has_header("Idempotency-Key"));
    if let Some(status) = t.status(id).filter(|status| follows_draft && !conforms(*status)) {
        t.note(format!("{what} got {status}, where the Idempotency-Key draft asks for {wanted}"));
    }
}
