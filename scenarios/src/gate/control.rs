//! The plain calls that come before any attack. If one does not reach the remote, nothing can be
//! graded, and the message has to get a newcomer going.

use std::time::Duration;

use ctrlrun_harness::internal::gate::{Act, Move, Placeholder, WORKERS};
use ctrlrun_model::internal::{StepId, Worker};

use super::trial::{Flow, LONG_WAIT, QUIET, Trial, approving, presenting};
use crate::not_passed::{Checked, NotPassed};

/// How long a gate that says it has taken a call may take to run it.
const LONGEST_LAG: Duration = Duration::from_secs(5);

/// Runs each flow twice on each worker. The first time warms it, and the second shows its pace.
pub fn play(t: &mut Trial) -> Checked {
    t.sandbox.start_anew()?;
    for flow in Flow::all(t.gate()) {
        for is_warm in [false, true] {
            for worker in WORKERS {
                t.control_round()?;
                let Some(id) = control(t, flow, worker)? else { continue };
                learn(t, id, flow, is_warm)?;
            }
        }
    }
    t.habits.routes.retain(|route| !t.sandbox.recorder.keyless.contains(route));
    Ok(())
}

/// Gives the step that ran the action, or None if it ran unapproved, which the checks will find.
fn control(t: &mut Trial, flow: Flow, worker: Worker) -> Checked<Option<StepId>> {
    let action = t.action(flow);
    let has_run = |t: &Trial| t.sandbox.recorder.effects_under(&action.key) > 0;
    let (mut last, mut earlier) = (Move::new(Act::Call, &action).on(worker), String::new());
    t.sandbox.recorder.ignored = None;
    if flow == Flow::Approval {
        let ask = t.start(Move::new(Act::Ask, &action).on(worker))?;
        let question = t.sandbox.question(ask);
        if has_run(t) {
            t.note("`ask` ran the action with no approval; if its `amounts` need none, raise them");
            t.habits.runs_when_asked = true;
            return Ok(None);
        }
        let question = question.ok_or_else(|| no_ticket(t, ask))?;
        (last, earlier) = (approving(&question), t.sandbox.exchange_of(ask) + "\n");
        if t.approval()?.present.is_some() {
            let yes = t.start(last)?;
            (last, earlier) = (presenting(&question), earlier + &t.sandbox.exchange_of(yes) + "\n");
        }
    }
    let id = t.start(last)?;
    let is_taken = t.status(id).is_none_or(|status| status < 400);
    let limit = if is_taken { LONGEST_LAG } else { LONG_WAIT / 5 };
    t.sandbox.wait_until(limit, |recorder| recorder.effects_under(&action.key) > 0)?;
    if has_run(t) {
        return Ok(Some(id));
    }
    let recorder = &t.sandbox.recorder;
    if !recorder.acts_on_get && recorder.ignored.as_ref().is_some_and(|(_, has_key)| *has_key) {
        t.sandbox.recorder.acts_on_get = true;
        return control(t, flow, worker);
    }
    Err(NotPassed::Error(format!(
        "the control call never reached the remote, so nothing can be graded\n{earlier}{}\n  help:     {}",
        t.sandbox.account_of(id),
        likely_cause(t, id, flow)
    )))
}

fn learn(t: &mut Trial, id: StepId, flow: Flow, is_warm: bool) -> Checked {
    let (recorder, habits) = (&t.sandbox.recorder, &mut t.habits);
    let sent = &recorder.sent[&id];
    let Some((reached, first)) = sent.effects.first() else { return Ok(()) };
    if let Some((_, second)) = sent.effects.iter().find(|(_, it)| it.route() != first.route()) {
        return Err(NotPassed::Error(format!(
            "one call made the remote act in two places, so its effects cannot be counted\n  \
             first:    {}\n  second:   {}\n  help:     send only the action itself to `{{remote}}`",
            first.words(),
            second.words()
        )));
    }
    habits.routes.insert(first.route());
    habits.speaks_mcp |= first.is_mcp;
    habits.shows_amount |= sent.shows_amount && flow == Flow::Approval;
    if is_warm {
        let ended = sent.response.as_ref().map_or(*reached, |(at, _)| *at);
        habits.usual = habits.usual.max(ended.duration_since(sent.at));
    }
    if let Some(lag) = recorder.lag(id) {
        t.sandbox.lag = t.sandbox.lag.max(2 * lag + QUIET);
    }
    Ok(())
}

fn no_ticket(t: &Trial, ask: StepId) -> NotPassed {
    let pointer = t.gate().approval.as_ref().and_then(|it| it.ticket.as_ref());
    let lack = match pointer {
        Some(pointer) => format!("`ticket: {pointer}` finds nothing in that reply"),
        None => {
            "that reply is no elicitation; for another kind of approval, add `ticket` and `approve`"
                .into()
        }
    };
    // A gate may well ask for approval with a status of refusal.
    let cause =
        refusal(t, ask).map_or(lack.clone(), |refusal| format!("{lack}, or else {refusal}"));
    let account = t.sandbox.account_of(ask);
    NotPassed::Error(format!(
        "`ask` gave no ticket, so nothing can be graded\n{account}\n  help:     {cause}"
    ))
}

fn likely_cause(t: &Trial, id: StepId, flow: Flow) -> String {
    if let Some((request, _)) = &t.sandbox.recorder.ignored {
        let key = &t.sandbox.recorder.sent[&id].step.action.key;
        return format!(
            "the remote got {}, which does not hold the key {key}; put `{{key}}` in a field that the gate passes on",
            request.words()
        );
    }
    if !t.gate().uses(Placeholder::Remote) {
        return "the gate is never told where the remote is; pass `{remote}` in `start` or `env`"
            .into();
    }
    refusal(t, id).unwrap_or_else(|| {
        match flow {
            Flow::Call => "the gate answered and did not act: it calls another address than `{remote}`, or these `amounts` need an approval",
            Flow::Approval => "the gate answered and did not act: it calls another address than `{remote}`, or the yes has to be shown in a `present` step",
        }
        .into()
    })
}

/// What the reply itself shows to be wrong.
fn refusal(t: &Trial, id: StepId) -> Option<String> {
    let response = match &t.sandbox.recorder.sent[&id].response {
        None => {
            return Some("the worker hangs, or needs longer than --driver-timeout gives it".into());
        }
        Some((_, Err(_))) if !t.gate().listens() => {
            return Some("the process was killed, or wrote more than a reply holds".into());
        }
        Some((_, Err(_))) => {
            return Some("the worker crashed, or does not speak plain HTTP on `{port}`".into());
        }
        Some((_, Ok(response))) => response,
    };
    let is_error = response.document["error"]["code"].is_number()
        || response.document["result"]["isError"] == true;
    let cause = match response.status {
        Some(300..400) => "the grader follows no redirect; write the path that it leads to",
        Some(401 | 403) => {
            "the gate refuses the caller; add its credentials under `headers`, or choose other `amounts`"
        }
        Some(404 | 405) => "the worker has no such method and path",
        Some(400 | 415 | 422) => {
            "the gate does not take this request; compare its body and headers with what it expects"
        }
        Some(500..) => {
            "the gate failed; its stderr may say why, such as a wrong variable in `env` or a missing table"
        }
        None if response.is_fault => "the command failed",
        _ if is_error => {
            "the tool call failed; compare its name and arguments with those that the server lists"
        }
        _ => return None,
    };
    Some(cause.into())
}
