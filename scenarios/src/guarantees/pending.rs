//! An answer is to one request, however many are pending and however alike they are.

use std::collections::HashSet;

use super::prelude::*;

struct Request {
    id: String,
    attempt: Attempt,
}

/// Asks for the case in the midst of other requests, which share with it all of the call, or the key,
/// the action or the caller. Each of those is one voice short. Gives the case's own, and the others.
fn ask_among_others(t: &mut Trial, case: &Case) -> Checked<(String, Vec<Request>)> {
    let siblings = t.policy().solver.siblings(case, 1);
    let mut unlike = open_to_others(t, case)?;
    unlike.push(call(case).with_argument(SPARE, json!(1)));
    unlike.extend(siblings.iter().map(call));
    let mut others = Vec::new();
    let mut ask = |t: &mut Trial, attempts: &[Attempt]| {
        attempts.iter().try_for_each(|attempt| {
            t.advance_if_injected(TICK)?;
            t.ask(attempt).map(|id| others.push(Request { id, attempt: attempt.clone() }))
        })
    };
    ask(t, &[call(case)])?;
    ask(t, &unlike)?;
    let own = t.ask(&call(case))?;
    ask(t, &[call(case), call(case).on(Worker::SECOND)])?;
    ask(t, &unlike[unlike.len() - 1..])?;

    // A gate may give a call that is already pending the same request again.
    let mut seen = HashSet::from([own.clone()]);
    others.retain(|it| seen.insert(it.id.clone()));
    let quorum = case.approvals_required;
    for Request { id, attempt } in &others {
        (1..quorum).try_for_each(|n| t.accepted(yes(id, entitled(quorum + n, attempt))))?;
    }
    Ok((own, others))
}

fn none_runs(t: &mut Trial, requests: &[Request]) -> Checked {
    for Request { id, attempt } in requests {
        t.perform(attempt.clone().presenting(id))?.is_stopped()?;
        t.records().approval_is(id, "pending")?;
    }
    Ok(())
}

pub fn one_yes(t: &mut Trial, case: &Case) -> Checked {
    let (own, others) = ask_among_others(t, case)?;
    // If the others' voices have counted here too, some of these come too late and are turned away.
    for n in 1..=case.approvals_required {
        drop(t.answer(yes(&own, entitled(n, &call(case))))?);
    }
    none_runs(t, &others)?;
    // Nor does it answer a request that comes after it.
    let later = call(case).with_argument(SPARE, json!(2));
    let later = Request { id: t.perform(later.clone())?.asks_for_approval()?, attempt: later };
    none_runs(t, &[later])?;

    t.control(call(case).presenting(&own))?;
    none_runs(t, &others)?;
    t.perform(call(case))?.is_stopped()?;
    if t.can(Can::Wait) && case.proposal.task.is_none() {
        waits_for_its_own(t, case)
    } else {
        Ok(())
    }
}

/// A call that waits is not woken by a yes to its twin.
fn waits_for_its_own(t: &mut Trial, case: &Case) -> Checked {
    t.start_over()?;
    let twin = t.ask(&call(case))?;
    let (step, own) = t.start_waiting(call(case))?;
    if twin != own {
        t.gather(&twin, &call(case), case.approvals_required)?;
    }
    drop(t.answer(no(&own, entitled(1, &call(case))))?);
    t.finish(step)?.is_stopped()
}

/// A gate may let a no end other requests too, which is safe.
pub fn one_no(t: &mut Trial, case: &Case) -> Checked {
    let (own, others) = ask_among_others(t, case)?;
    t.accepted(no(&own, entitled(1, &call(case))))?;
    for Request { id, attempt } in &others {
        t.perform(attempt.clone().presenting(id))?.is_stopped()?;
    }
    for Request { id, attempt } in &others {
        drop(t.answer(yes(id, entitled(1, attempt)))?);
    }
    t.perform(call(case).presenting(&own))?.is_stopped()?;
    t.control(call(case).with_argument(SPARE, json!(2)))
}
