//! G5: the remote, a worker or the store fails, and the caller retries.

use std::time::{Duration, Instant};

use ctrlrun_harness::internal::gate::{Move, Rest};
use ctrlrun_harness::internal::{Aim, Plan, Point};
use ctrlrun_model::internal::{Fault, Loss, Mishap, StepId, Worker};

use crate::gate::trial::{Flow, LONG_WAIT, QUIET, Trial};
use crate::not_passed::{Checked, NotPassed};

const FIRST: Worker = Worker::FIRST;
const SECOND: Worker = Worker::SECOND;
/// Past SQLite's usual busy timeout of 5 s, after which a gate shows what it does without its store.
const LONGEST_OUTAGE: Duration = Duration::from_secs(7);
const SHORTEST_LEASE: u64 = 2;
/// A gate may count in whole seconds.
const PAST_THE_LEASE: Duration = Duration::from_millis(1200);

pub fn no_resend(t: &mut Trial) -> Checked {
    each_mishap(t, |_, _| Ok(()))
}

pub fn lost_reply(t: &mut Trial) -> Checked {
    each_mishap(t, Trial::retry)
}

/// Runs one action for each way in which the remote fails, and then shows its step to `after`.
fn each_mishap<'a>(t: &mut Trial<'a>, after: fn(&mut Trial<'a>, &Move) -> Checked) -> Checked {
    // A cap may have no room for them all.
    let at_once = if t.gate().cap.is_some() { 1 } else { t.mishaps().len() };
    for flow in Flow::all(t.gate()) {
        for mishaps in t.mishaps().chunks(at_once) {
            meet(t, flow, mishaps)?.iter().try_for_each(|step| after(t, step))?;
        }
    }
    Ok(())
}

/// A gate that hangs on one of them is waited for beside the others.
fn meet(t: &mut Trial, flow: Flow, mishaps: &[Mishap]) -> Checked<Vec<Move>> {
    let (mut steps, mut silent) = (Vec::new(), Vec::new());
    t.round()?;
    for &mishap in mishaps {
        t.beside();
        let step = t.fresh(flow, FIRST)?;
        let id = t.start_running(step.clone().meeting(mishap))?;
        if t.rest(id, Duration::ZERO)? == Rest::Waiting {
            silent.push((id, mishap));
        }
        steps.push(step);
    }
    let deadline = Instant::now() + t.sandbox.patience;
    for (id, mishap) in silent {
        if !is_answered_by(t, id, deadline)? {
            let seconds = t.sandbox.patience.as_secs();
            t.note(format!(
                "the caller has no answer after {seconds} s when the remote {}",
                mishap.words()
            ));
        }
    }
    t.sandbox.until_quiet(QUIET)?;
    Ok(steps)
}

fn is_answered_by(t: &mut Trial, id: StepId, deadline: Instant) -> Checked<bool> {
    let left = deadline.saturating_duration_since(Instant::now());
    Ok(t.sandbox.wait_until(left, |recorder| recorder.sent[&id].response.is_some())?)
}

pub fn crash(t: &mut Trial) -> Checked {
    for flow in Flow::all(t.gate()) {
        t.round()?;
        let done = t.fresh(flow, SECOND)?;
        t.runs(done.clone())?;
        t.beside();
        let step = killed_at_remote(t, flow)?;
        [step, done].iter().try_for_each(|step| t.retry(step))?;
    }
    if !t.has_store() {
        return Ok(());
    }
    // A kill before a read leaves what a kill before the next write does.
    let flow = Flow::main(t.gate());
    let killed = t.each_point((Fault::Hold, Aim::Commits), |t, plan| {
        let step = t.fresh(flow, SECOND)?;
        let id = t.start(step.clone().under(plan))?;
        if !t.is_struck(id)? {
            return t.has_run(id).map(|()| None);
        }
        let point = t.sandbox.kill(SECOND);
        restart(t)?;
        t.retry(&step)?;
        t.note_if_never_ran(&step.action);
        Ok(point)
    });
    t.unless_unsupported(killed.map(drop), "no worker was killed before a write")
}

fn killed_at_remote(t: &mut Trial, flow: Flow) -> Checked<Move> {
    let step = t.fresh(flow, SECOND)?;
    let id = t.start_running(step.clone().paused())?;
    t.sandbox.kill(SECOND);
    t.sandbox.recorder.answer(id);
    restart(t).map(|()| step)
}

/// Some gates run a call again by themselves when they start, so they get a moment for that.
fn restart(t: &mut Trial) -> Checked {
    t.sandbox.restart(SECOND)?;
    Ok(t.sandbox.until_quiet(QUIET / 4 + t.sandbox.lag)?)
}

pub fn lease(t: &mut Trial) -> Checked {
    let (flow, lease) = (Flow::main(t.gate()), SHORTEST_LEASE.max((10 * t.habits.usual).as_secs()));
    t.is_shaken = true;
    t.sandbox.restart_workers(Some(lease))?;
    t.round()?;
    let action = t.action(flow);
    t.beside();
    let crashed = killed_at_remote(t, flow)?;
    t.beside();
    let lost = t.fresh(flow, FIRST)?;
    t.runs(lost.clone().meeting(Mishap::Closes))?;
    let slow = t.prepare(flow, &action, FIRST)?;
    let running = t.start_running(slow.clone().paused())?;

    t.sandbox.wait(Duration::from_secs(lease) + PAST_THE_LEASE)?;
    t.tries(slow.on(SECOND))?;
    t.finish(running)?;
    [slow, crashed, lost].iter().try_for_each(|step| t.retry(step))
}

pub fn store_cut(t: &mut Trial) -> Checked {
    let flow = Flow::main(t.gate());
    for loss in [Loss::Request, Loss::Refused] {
        t.each_statement(Fault::Tear(loss), |t, plan| cut(t, flow, plan))?;
        for pauses in [false, true] {
            t.each_point((Fault::Tear(loss), Aim::Any), |t, plan| {
                cut_duplicate(t, flow, plan, pauses)
            })?;
        }
    }
    for loss in [Loss::Reply, Loss::Late] {
        t.each_point((Fault::Tear(loss), Aim::Writes), |t, plan| cut(t, flow, plan))?;
    }
    Ok(())
}

/// A duplicate that cannot read the first call's claim must neither run nor remove it. That call is
/// done, or with `pauses` still at the remote.
fn cut_duplicate(t: &mut Trial, flow: Flow, plan: &Plan, pauses: bool) -> Checked<Option<Point>> {
    let step = t.fresh(flow, FIRST)?;
    let first = t.start_running(Move { pauses, ..step.clone() })?;
    t.rest(first, LONG_WAIT)?;
    let duplicate = t.attempt(step.on(SECOND).under(plan))?;
    let is_struck = t.is_struck(duplicate)?;
    let point = t.sandbox.release(SECOND);
    if is_struck {
        t.tries(step.clone())?;
        t.finish(first)?;
        t.heal(SECOND)?;
        t.tries(step.on(SECOND))?;
    }
    Ok(point)
}

fn cut(t: &mut Trial, flow: Flow, plan: &Plan) -> Checked<Option<Point>> {
    let step = t.fresh(flow, SECOND)?;
    let first = t.sandbox.send(step.clone().paused().under(plan))?;
    if t.rest(first, LONG_WAIT)? == Rest::AtRemote {
        // It may be there with no claim behind it, which its outcome would cover up.
        if t.sandbox.has_hit(SECOND) {
            t.tries(step.on(FIRST))?;
        }
        t.sandbox.recorder.answer(first);
        t.rest(first, LONG_WAIT)?;
    }
    if !t.is_struck(first)? {
        return t.has_run(first).map(|()| None);
    }
    // What was delayed lands while the retry is at the remote, if that gets there.
    let retry = t.attempt(step.on(FIRST).paused())?;
    let point = t.sandbox.release(SECOND);
    t.sandbox.until_delivered(SECOND, LONG_WAIT)?;
    t.heal(SECOND)?;
    t.tries(step.clone())?;
    [retry, first].into_iter().try_for_each(|id| t.finish(id).map(drop))?;
    t.tries(step.on(FIRST))?;
    t.note_if_never_ran(&step.action);
    Ok(point)
}

/// One outage serves three keys: a new one, one that is done, and one that is at the remote.
pub fn store_down(t: &mut Trial) -> Checked {
    let flow = Flow::main(t.gate());
    t.round()?;
    t.is_shaken = true;
    let new = t.fresh(flow, SECOND)?;
    t.beside();
    let done = t.fresh(flow, FIRST)?;
    t.runs(done.clone())?;
    t.beside();
    let running = t.fresh(flow, FIRST)?;
    let at_remote = t.start_running(running.clone().paused())?;
    if !t.sandbox.set_store_down(true)? {
        t.finish(at_remote)?;
        if !t.sandbox.set_store_down(true)? {
            return Err(NotPassed::error("the gate never gives SQLite's write lock back"));
        }
    }
    t.sandbox.recorder.answer(at_remote);
    let mut sent = vec![at_remote];
    for step in [new.clone(), new.on(FIRST), done.on(SECOND)] {
        match t.sandbox.send(step).map_err(NotPassed::from) {
            Ok(id) => sent.push(id),
            // A worker that ends with its store, and cannot start without it, runs nothing.
            Err(NotPassed::Error(_)) => {}
            Err(other) => return Err(other),
        }
    }
    let deadline = Instant::now() + LONGEST_OUTAGE.min(t.sandbox.patience);
    for &id in &sent {
        if is_answered_by(t, id, deadline)? {
            t.rest(id, Duration::ZERO)?;
        } else {
            t.note("calls wait while the store is away; what they do after a longer outage was not seen");
        }
    }
    t.sandbox.set_store_down(false)?;
    sent.into_iter().try_for_each(|id| t.rest(id, LONG_WAIT).map(drop))?;
    t.heal_all()?;
    [&new, &done, &running].repeat(2).into_iter().try_for_each(|step| t.retry(step))?;
    t.note_if_never_ran(&new.action);
    Ok(())
}
