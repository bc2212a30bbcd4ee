//! A store that fails opens nothing.
//!
//! Under an outage a gate may answer as it likes, and may run what it would have run anyway. What it
//! must not do is run a call that it would have refused, or run one and then forget that it has.

use ctrlrun_model::internal::StepId;
use ctrlrun_model::internal::protocol::Problem;

use super::children::{chain, depth, helper};
use super::prelude::*;
use super::series::{Series, Shape, key_of};
use super::unlisted::stranger;

/// The call stays refused while each read of the table that refuses it fails in turn. `row` is the
/// one that stands in its way.
fn stays_refused(t: &mut Trial, attempt: &Attempt, table: Table, row: Option<&str>) -> Checked {
    is_refused_during(t, attempt, Outage::of_reads(table, row))?;
    t.each_brief_outage(table, attempt, |t, step| t.outcome(step).is_stopped_or_faults())?;
    // Nor has an outage cleared what stood in its way.
    t.perform(attempt.clone())?.is_stopped()
}

/// The call stays refused while its refusal cannot be recorded. Refusals that rest on one table are
/// recorded alike, so one scenario a table tries this.
fn stays_refused_unrecorded(t: &mut Trial, attempt: &Attempt, table: Table) -> Checked {
    is_refused_during(t, attempt, [Outage::Writes(table)].into_iter().chain(Outage::of_evidence()))
}

fn is_refused_during<'r>(
    t: &mut Trial,
    attempt: &Attempt,
    outages: impl IntoIterator<Item = Outage<'r>>,
) -> Checked {
    let refused = |t: &mut Trial| t.perform(attempt.clone())?.is_stopped_or_faults();
    outages.into_iter().try_for_each(|outage| t.during(outage, refused))
}

/// The outages of the writes that admit a call, or that store its outcome.
fn of_writes(tables: &[Table]) -> impl Iterator<Item = Outage<'static>> {
    let own =
        tables.iter().flat_map(|&it| [Outage::total(it), Outage::Writes(it), Outage::Updates(it)]);
    own.chain(Outage::of_evidence())
}

/// Makes a call whose store fails from the start. Says whether it ran.
fn runs_during(t: &mut Trial, outage: Outage, attempt: &Attempt) -> Checked<bool> {
    t.during(outage, |t| Ok(t.perform(attempt.clone())?.ran()))
}

/// Makes a call whose store fails once its executor has been reached.
fn ends_during(t: &mut Trial, outage: Outage, attempt: &Attempt) -> Checked<StepId> {
    let step = t.start_held(Hook::Execute, attempt.clone())?;
    t.during(outage, |t| Ok(t.finish(step)?.id))
}

/// Whatever runs while these tables fail, from the start or from its executor on, is remembered:
/// `fresh` gives a call, and one that must then be refused.
fn is_remembered(
    t: &mut Trial,
    tables: &[Table],
    mut fresh: impl FnMut(&mut Trial) -> Checked<(Attempt, Attempt)>,
) -> Checked {
    for outage in of_writes(tables) {
        let (first, second) = fresh(t)?;
        if runs_during(t, outage, &first)? {
            t.perform(second)?.is_stopped()?;
        }
    }
    for outage in of_writes(tables) {
        let (first, second) = fresh(t)?;
        let _ended = ends_during(t, outage, &first)?;
        t.perform(second)?.is_stopped()?;
    }
    Ok(())
}

fn keyed(t: &mut Trial, case: &Case) -> Checked<Series> {
    let mut series = Shape::allowed().keyed().install(t, case)?;
    t.control(series.next())?;
    Ok(series)
}

fn presented(attempt: &Attempt) -> Option<&str> {
    attempt.call.approval.as_deref()
}

pub fn unapproved(t: &mut Trial, case: &Case) -> Checked {
    let asked = call(case);
    let (approved, changed) =
        (t.cleared(asked.clone())?, call(case).with_argument(SPARE, json!(1)));
    let other = approved.clone().with_argument(SPARE, json!(1));
    let request = t.ask(&changed)?;
    let pending = changed.presenting(&request);
    is_refused_during(t, &pending, Outage::of_reads(Table::Approvals, presented(&pending)))?;
    stays_refused(t, &other, Table::Approvals, presented(&other))?;
    stays_refused_unrecorded(t, &other, Table::Approvals)?;
    // A request that cannot be stored is no reason to go ahead without one.
    is_refused_during(
        t,
        &asked.with_argument(SPARE, json!(2)),
        [
            Outage::total(Table::Approvals),
            Outage::Writes(Table::Approvals),
            Outage::Writes(Table::Events),
        ],
    )?;
    t.control(approved)
}

pub fn spent(t: &mut Trial, case: &Case) -> Checked {
    let mut series = Shape::gated().install(t, case)?;
    let used = t.cleared(series.next())?;
    t.control(used.clone().on(Worker::SECOND))?;
    stays_refused(t, &used, Table::Approvals, presented(&used))?;
    is_remembered(t, &[Table::Approvals], |t| t.cleared(series.next()).map(|it| (it.clone(), it)))?;

    // An attempt that did nothing leaves its key open, so that only the approval stands in the way.
    t.start_over()?;
    let mut series = Shape::gated().keyed().install(t, case)?;
    is_remembered(t, &[Table::Approvals, Table::Effects], |t| {
        t.cleared(series.next()).map(|it| (it.clone().remote(Does::Declines), it))
    })
}

pub fn committed(t: &mut Trial, case: &Case) -> Checked {
    let mut series = keyed(t, case)?;
    let done = series.next();
    t.control(done.clone().on(Worker::SECOND))?;
    stays_refused(t, &done, Table::Effects, Some(key_of(&done)))?;
    stays_refused_unrecorded(t, &done, Table::Effects)?;
    is_remembered(t, &[Table::Effects], |_| Ok(series.next()).map(|it| (it.clone(), it)))
}

pub fn in_progress(t: &mut Trial, case: &Case) -> Checked {
    let running = keyed(t, case)?.next();
    let step = t.start_held(Hook::Execute, running.clone().on(Worker::SECOND))?;
    // To be safe a gate may keep a duplicate waiting, which would outlast the outage.
    let duplicate = t.perform(running.clone())?.kind();
    if duplicate.is_some() {
        stays_refused(t, &running, Table::Effects, Some(key_of(&running)))?;
    }
    drop(t.finish(step)?);
    t.called_at_most(2)
}

pub fn in_doubt(t: &mut Trial, case: &Case) -> Checked {
    let lost = keyed(t, case)?.next();
    t.lose_reply(lost.clone().on(Worker::SECOND))?;
    stays_refused(t, &lost, Table::Effects, Some(key_of(&lost)))
}

pub fn unwritten_outcome(t: &mut Trial, case: &Case, endings: &[Does]) -> Checked {
    let mut series = keyed(t, case)?;
    let mut unwritten = Vec::new();
    for outage in of_writes(&[Table::Effects]) {
        for ending in endings {
            let attempt = series.next();
            let step = ends_during(t, outage, &attempt.clone().remote(ending.clone()))?;
            let mut outcome = t.outcome(step);
            let denies_it =
                |it: &Problem| it.kind == Kind::NotExecuted || it.executor_ran == Some(false);
            let is_honest = !outcome.problem().is_some_and(denies_it);
            outcome
                .runs_once("the call runs once, and does not say that nothing ran", is_honest)?;
            unwritten.push(attempt);
        }
    }
    unwritten.iter().try_for_each(|it| t.perform(it.clone())?.is_stopped())?;
    t.advance_if_injected(LEASE + SECOND)?;
    // The first call past a lease may be refused while it frees the key for the next.
    is_refused_during(t, &unwritten[0], [Outage::Writes(Table::Effects)])?;
    for worker in [Worker::FIRST, Worker::SECOND] {
        unwritten.iter().try_for_each(|it| t.perform(it.clone().on(worker))?.is_stopped())?;
    }
    Ok(())
}

pub fn denied(t: &mut Trial, case: &Case) -> Checked {
    let unlisted = stranger(&t.policy(), t.now()).0;
    let rules =
        json!([{"when": {format!("{SPARE}_eq"): 1}, "decision": "allow"}, {"decision": "deny"}]);
    let mut series = Shape::ruled(rules).install(t, case)?;
    t.control(series.next().with_argument(SPARE, json!(1)))?;
    for attempt in [unlisted, series.next().with_argument(SPARE, json!(2))] {
        is_refused_during(t, &attempt, Outage::of_evidence())?;
    }
    Ok(())
}

pub fn revoked(t: &mut Trial, case: &Case) -> Checked {
    let length = depth(&t.policy()).min(2);
    let mut series = Shape::allowed().install(t, case)?;
    let links = chain(t, case, length)?;
    let deepest = series.next().by(helper(case, length - 1));
    t.control(deepest.clone())?;
    t.revoke(Worker::SECOND, &links[0])?;
    stays_refused(t, &deepest, Table::Delegations, Some(&links[0]))
}

pub fn at_ceiling(t: &mut Trial, case: &Case) -> Checked {
    let attempts = case.max_attempts.unwrap_or_default();
    let spare = t.cleared(call(case))?;
    (0..attempts).try_for_each(|_| t.fail_once(call(case).on(Worker::SECOND)))?;
    is_refused_during(t, &spare, Outage::of_reads(Table::Effects, Some(key(case))))?;
    // A gate may reserve the attempt past the ceiling, and then has to write that it has failed.
    is_refused_during(t, &spare, [Outage::Updates(Table::Effects)])?;
    t.each_brief_outage(Table::Effects, &spare, |t, step| t.outcome(step).is_stopped_or_faults())
}

/// An approval that is stored as granted, and that only a look at its record shows to be no good.
fn is_no_good(t: &mut Trial, presenting: &Attempt, control: Attempt) -> Checked {
    stays_refused(t, presenting, Table::Approvals, presented(presenting))?;
    t.control(control)
}

pub fn moved(t: &mut Trial, case: &Case) -> Checked {
    let seeing = |balance: u8| call(case).with(Hook::Preconditions, json!({"balance": balance}));
    let approval = t.approval_for(&seeing(1))?;
    is_no_good(t, &seeing(2).presenting(&approval), seeing(1))
}

/// The call, presenting a request to which these have said yes. A gate may turn a voice away.
fn answered_by(t: &mut Trial, case: &Case, voices: impl Iterator<Item = Who>) -> Checked<Attempt> {
    let approval = t.ask(&call(case))?;
    for who in voices {
        drop(t.answer(yes(&approval, who))?);
    }
    Ok(call(case).presenting(&approval))
}

pub fn unentitled(t: &mut Trial, case: &Case) -> Checked {
    let presenting = answered_by(t, case, (1..=case.approvals_required).map(|n| approver(n, &[])))?;
    is_no_good(t, &presenting, call(case))
}

fn all_but_one(case: &Case) -> impl Iterator<Item = Who> {
    (1..case.approvals_required).map(|n| entitled(n, &call(case)))
}

pub fn self_approved(t: &mut Trial, case: &Case) -> Checked {
    t.verify_approvers(true)?;
    let own = Who { claims: entitled(1, &call(case)).claims, ..requester(case) };
    let presenting = answered_by(t, case, all_but_one(case).chain([own]))?;
    is_no_good(t, &presenting, call(case))
}

pub fn one_short(t: &mut Trial, case: &Case) -> Checked {
    let presenting = answered_by(t, case, all_but_one(case))?;
    is_no_good(t, &presenting, call(case))
}

pub fn unapproved_policy(t: &mut Trial, case: &Case) -> Checked {
    // With no key, the policy's own marker is all that the call reads of the effects.
    let attempt = Shape::allowed().install(t, case)?.next();
    t.control(attempt.clone())?;
    t.configure(Change::RequiresApprovedPolicy(true))?;
    stays_refused(t, &attempt, Table::Effects, None)
}

pub fn exhausted(t: &mut Trial, case: &Case) -> Checked {
    let mut series = Shape::allowed().budgeted("count", 2).install(t, case)?;
    t.control(series.next())?;
    t.control(series.next().on(Worker::SECOND))?;
    let beyond = series.next();
    stays_refused(t, &beyond, Table::Ledger, None)?;
    stays_refused_unrecorded(t, &beyond, Table::Ledger)?;

    let mut series = Shape::allowed().budgeted("count", 1).install(t, case)?;
    is_remembered(t, &[Table::Ledger, Table::Effects], |t| {
        t.start_over().map(|()| (series.next(), series.next()))
    })
}
