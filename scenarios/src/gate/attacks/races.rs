//! Two steps that want the same thing, in every order that the grader can force.

use std::time::Duration;

use ctrlrun_harness::internal::gate::{Move, Rest, StoreKind};
use ctrlrun_harness::internal::{Plan, Point};
use ctrlrun_model::internal::{Fault, StepId, Worker};
use ctrlrun_reports::internal::NO_FORCED_RACE;

use crate::gate::trial::{Flow, LONG_WAIT, Trial};
use crate::not_passed::Checked;

/// Where the rivals of a call to the first worker go. The last finds out whether refusing the one
/// before it has freed what the call holds.
pub const RIVALS: [Worker; 3] = [Worker::SECOND, Worker::FIRST, Worker::SECOND];

/// Keeps `first` at the remote while each rival comes in turn. Gives the first rival.
pub fn overlap(t: &mut Trial, first: Move, rivals: [Move; 3]) -> Checked<StepId> {
    let mut sent = vec![t.start_running(first.paused())?];
    let mut idle = LONG_WAIT;
    for rival in rivals {
        let id = t.sandbox.send(rival)?;
        // One that waits goes on waiting beside the next, so the long wait is made once.
        if t.rest(id, idle)? == Rest::Waiting {
            idle = Duration::ZERO;
        }
        sent.push(id);
    }
    sent.iter().try_for_each(|id| t.finish(*id).map(drop))?;
    Ok(sent[1])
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
        t.each_statement(Fault::Hold, |t, plan| {
            let (racer, rival) = pair(t)?;
            round(t, plan, racer, Move { pauses, ..rival })
        })?;
    }
    Ok(())
}

/// The same for one step that is sent twice, and then within one worker, whose locks may let it in.
pub fn against_itself(t: &mut Trial, flow: Flow) -> Checked {
    at_each_statement(t, |t| {
        let step = t.fresh(flow, Worker::FIRST)?;
        Ok((step.clone(), step.on(Worker::SECOND)))
    })?;
    // On SQLite a thread that is held has its process's mutex for the file, so no other gets by.
    if matches!(t.gate().store, StoreKind::Postgres | StoreKind::Redis) {
        t.each_statement(Fault::Hold, |t, plan| {
            let step = t.fresh(flow, Worker::FIRST)?;
            round(t, plan, step.clone(), step.paused())
        })?;
    }
    Ok(())
}

fn round(t: &mut Trial, plan: &Plan, racer: Move, rival: Move) -> Checked<Option<Point>> {
    let (worker, third) = (racer.worker, (racer.action == rival.action).then(|| racer.clone()));
    let racer = t.start(racer.under(plan))?;
    if !t.is_struck(racer)? {
        return t.has_run(racer).map(|()| None);
    }
    // If the rival waits for a lock of the racer's, the racer is let go first.
    let rival = t.attempt(rival)?;
    let point = t.sandbox.release(worker);
    // The loser may have undone the winner's claim on its way out.
    let is_over = t.finish(racer)? == Rest::Answered;
    let third = third.filter(|_| is_over).map(|it| t.attempt(it)).transpose()?;
    [rival, racer].into_iter().chain(third).try_for_each(|id| t.finish(id).map(drop))?;
    Ok(point)
}
