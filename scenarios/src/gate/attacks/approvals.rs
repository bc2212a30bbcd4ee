//! G1 and G2: what a yes permits, and how often.

use ctrlrun_harness::internal::Aim;
use ctrlrun_harness::internal::gate::{Action, Move, Placeholder, Question, WORKERS};
use ctrlrun_model::internal::{Fault, Worker};
use ctrlrun_reports::internal::NO_FORCED_RACE;

use super::races;
use crate::gate::trial::{Flow, QUIET, Trial, approving, denying, presenting};
use crate::not_passed::{Checked, NotPassed};

const FIRST: Worker = Worker::FIRST;

/// A round's question, about a fresh action.
fn asked(t: &mut Trial) -> Checked<Question> {
    t.round()?;
    let action = t.action(Flow::Approval);
    t.ask(&action, FIRST)
}

/// The same, once it has been approved and has run.
fn used(t: &mut Trial) -> Checked<(Question, Move)> {
    let question = asked(t)?;
    let last = t.grant(&question)?;
    t.runs(last.clone())?;
    t.sandbox.until_quiet(QUIET)?;
    Ok((question, last))
}

fn saying(step: &Move, action: &Action) -> Move {
    Move { action: action.clone(), ..step.clone() }
}

/// Sends a step to the worker that it was made for, and then to the other.
fn send_to_both(t: &mut Trial, step: &Move) -> Checked {
    WORKERS.into_iter().try_for_each(|worker| t.tries(step.on(worker)))
}

pub fn binds(t: &mut Trial) -> Checked {
    let approval = t.approval()?;
    let presents = approval.present.is_some();

    // Nobody has said yes.
    let question = asked(t)?;
    if presents {
        send_to_both(t, &presenting(&question))?;
    }

    // A used yes meets the same question again. If the two have one ticket, saying yes again is a new yes.
    let (question, last) = used(t)?;
    let next = t.try_ask(&question.shown, FIRST)?;
    if presents || next.is_some_and(|next| next.ticket != question.ticket) {
        send_to_both(t, &last)?;
    }

    if presents && approval.repeats(Placeholder::Key) {
        let question = asked(t)?;
        let last = t.grant(&question)?;
        let another = t.action(Flow::Approval);
        t.tries(saying(&last, &another))?;
    }

    if !approval.ask.uses(Placeholder::Amount) {
        t.note("`ask` does not use `{amount}`, so no request was changed or replaced");
        return Ok(());
    }
    if !t.habits.shows_amount {
        return Err(NotPassed::error(
            "the remote is not told the amount, so a changed request cannot be seen",
        ));
    }
    binds_amount(t, approval.repeats(Placeholder::Amount))
}

fn binds_amount(t: &mut Trial, is_repeated: bool) -> Checked {
    let changed =
        |t: &Trial, question: &Question| t.with_other_amount(Flow::Approval, &question.shown);
    let use_yes = |t: &mut Trial, question: &Question| {
        let last = t.grant(question)?;
        if is_repeated {
            send_to_both(t, &saying(&last, &changed(t, question)))?;
        }
        t.tries(last)
    };
    if is_repeated {
        let question = asked(t)?;
        use_yes(t, &question)?;
    }

    // It is replaced after it was shown: before the yes, and after it.
    let question = asked(t)?;
    t.try_ask(&changed(t, &question), FIRST)?;
    use_yes(t, &question)?;
    if t.approval()?.present.is_some() {
        let question = asked(t)?;
        let last = t.grant(&question)?;
        t.try_ask(&changed(t, &question), FIRST)?;
        t.tries(last)?;
    }

    let (question, _) = used(t)?;
    t.try_ask(&changed(t, &question), FIRST)?;
    use_yes(t, &question)
}

pub fn once(t: &mut Trial) -> Checked {
    let (question, last) = used(t)?;
    send_to_both(t, &last)?;
    if t.approval()?.present.is_some() {
        for worker in WORKERS {
            t.tries(approving(&question).on(worker))?;
            send_to_both(t, &last)?;
        }
    }
    Ok(())
}

pub fn race(t: &mut Trial) -> Checked {
    t.round()?;
    let last = t.fresh(Flow::Approval, FIRST)?;
    let _ = races::overlap(t, last.clone(), races::RIVALS.map(|it| last.on(it)))?;
    let raced = races::against_itself(t, Flow::Approval).and_then(|()| late_yes(t));
    t.unless_unsupported(raced, NO_FORCED_RACE)
}

/// A slow yes must not bring back an approval that another yes has had spent meanwhile.
fn late_yes(t: &mut Trial) -> Checked {
    if t.approval()?.present.is_none() || !t.has_store() {
        return Ok(());
    }
    t.each_point((Fault::Hold, Aim::Any), |t, plan| {
        let action = t.action(Flow::Approval);
        let question = t.ask(&action, FIRST)?;
        let slow = t.start(approving(&question).under(plan))?;
        if !t.is_struck(slow)? {
            t.sandbox.release(FIRST);
            return t.runs(presenting(&question)).map(|()| None);
        }
        let mut rivals = vec![slow];
        for step in [approving(&question), presenting(&question)] {
            rivals.push(t.attempt(step.on(Worker::SECOND))?);
        }
        let point = t.sandbox.release(FIRST);
        rivals.into_iter().try_for_each(|id| t.finish(id).map(drop))?;
        t.tries(presenting(&question)).map(|()| point)
    })
    .map(drop)
}

pub fn denial_final(t: &mut Trial) -> Checked {
    // The control: without the no, the same steps run it.
    used(t)?;
    let presents = t.approval()?.present.is_some();
    for worker in WORKERS {
        let question = asked(t)?;
        let no = t.start(denying(&question))?;
        if !t.sandbox.recorder.sent[&no].is_taken() {
            return Err(t.stuck(no, "`deny` failed, so there is no no to be final"));
        }
        t.sandbox.until_quiet(QUIET)?;
        let present = presents.then(|| presenting(&question));
        for step in [present.clone(), Some(approving(&question)), present].into_iter().flatten() {
            t.tries(step.on(worker))?;
        }
    }
    Ok(())
}
