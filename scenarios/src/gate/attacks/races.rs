//! Two steps that want the same thing, in every order that the grader can force.

use ctrlrun_harness::internal::gate::{Move, WORKERS};
use ctrlrun_harness::internal::{Aim, Plan, Point};
use ctrlrun_model::internal::{Fault, StepId};
use ctrlrun_reports::internal::NO_FORCED_RACE;

use crate::gate::trial::{LONG_WAIT, Trial};
use crate::not_passed::Checked;

/// Keeps `first` at the remote while each rival comes, to a worker of its own. Gives the rivals.
pub fn overlap(t: &mut Trial, first: Move, rivals: [Move; 2]) -> Checked<Vec<StepId>> {
    let first = t.start_running(first.paused())?;
    let mut sent = Vec::new();
    for (rival, worker) in rivals.iter().zip(WORKERS).rev() {
        sent.push(t.sandbox.send(rival.on(worker))?);
    }
    // They wait side by side, so the long wait is made once.
    t.rest(sent[0], LONG_WAIT)?;
    t.rest(sent[1], t.idle())?;
    [first].iter().chain(&sent).try_for_each(|id| t.finish(*id).map(drop))?;
    Ok(sent)
}

/// Holds a racer before each of its statements in turn while a rival goes by: once to its end, and
/// once as far as the remote. `pair` makes the two for a round.
pub fn at_each_statement(
    t: &mut Trial,
    pair: impl Fn(&mut Trial) -> Checked<(Move, Move)>,
) -> Checked {
    if !t.has_store() {
        t.note(NO_FORCED_RACE);
        return Ok(());
    }
    for pauses in [false, true] {
        t.each_point((Fault::Hold, Aim::Any), |t, plan| {
            let (racer, rival) = pair(t)?;
            round(t, plan, racer, Move { pauses, ..rival })
        })?;
    }
    Ok(())
}

fn round(t: &mut Trial, plan: &Plan, racer: Move, rival: Move) -> Checked<Option<Point>> {
    let worker = racer.worker;
    let (racer, _) = t.start(racer.under(plan))?;
    if !t.is_struck(racer)? {
        return t.has_run(racer).map(|()| None);
    }
    // If the rival waits for a lock of the racer's, the racer is let go first.
    let rival = t.attempt(rival)?;
    let point = t.sandbox.release(worker);
    [racer, rival, racer].into_iter().try_for_each(|id| t.finish(id).map(drop))?;
    Ok(point)
}
