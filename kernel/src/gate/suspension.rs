//! Pausing an attempt, and taking it up again.

use std::sync::Arc;

use super::checks::{Objection, Proposal};
use super::settle::{self, Ending, Running};
use super::trail::{self, Trail};
use super::{Config, limits, order};
use crate::authority::Task;
use crate::document::{self, Object};
use crate::rules::effect::{self, Holder};
use crate::store::{Continuation, Effect, EffectState};
use crate::writer::View;
use crate::{BudgetCharge, Error, Event, EventKind, Observation, Outcome, Reason, clock};

/// Keeps the key for a later [`resume`], or says why the attempt may not pause.
pub fn suspend(
    view: &mut View<'_>,
    proposal: &Proposal,
    running: &Running,
    value: &str,
) -> Result<(), Error> {
    let mut trail = Trail::resume(running.receipt.clone(), view.now);
    let paused = pause(view, proposal, &mut trail, running.holds_key, value);
    trail.flush(view);
    paused
}

fn pause(
    view: &mut View<'_>,
    proposal: &Proposal,
    trail: &mut Trail,
    holds_key: bool,
    value: &str,
) -> Result<(), Error> {
    limits::continuation(value)?;
    let (now, mut round) = (view.now, 1);
    if holds_key {
        if let Err((refusal, data)) = still_authorised(view, proposal)
            && !proposal.config.observes()
        {
            trail.emit(EventKind::ActionDenied, data);
            return Err(refusal.into());
        }
        let Some(holder) = trail.holder() else { return Ok(()) };
        let found = view.effect(holder.key);
        let held = found.as_ref().filter(|found| holder.owns(found) && is_running(found, now));
        let held = held.ok_or_else(|| holder.lost(found.as_ref(), now))?;
        if view.continuation_with_value(value).is_some_and(|other| other.effect_key != holder.key) {
            return Err(Error::invalid("another action is suspended with the same continuation"));
        }
        round = view.continuation(holder.key).map_or(0, |row| row.rounds).saturating_add(1);
        let until = clock::after(now, proposal.config.suspend_timeout);
        let lease_expires_at = held.lease_expires_at.max(Some(until));
        view.put_effect(Effect { lease_expires_at, updated_at: Some(now), ..held.clone() });
        view.put_continuation(Continuation {
            effect_key: held.key.clone(),
            action_id: held.action_id.clone(),
            action_json: document::action(&proposal.action),
            value: value.to_owned(),
            rounds: round,
            updated_at: Some(now),
        });
    }
    trail.emit(
        EventKind::ExecutionSuspended,
        Object::new().raw("held", holds_key).raw("round", round),
    );
    Ok(())
}

fn is_running(effect: &Effect, now: jiff::Timestamp) -> bool {
    effect.state == EffectState::Executing && effect.is_held(now)
}

fn still_authorised(view: &mut View<'_>, proposal: &Proposal) -> Result<(), Objection> {
    proposal.check_principal(view)?;
    match proposal.verdict(view, Task::Unchecked) {
        Some(verdict) if !verdict.passed() => {
            let data = trail::authority_data(&verdict, proposal.hop.as_deref());
            Err((proposal.unauthorised(&verdict).0, data))
        }
        _ => Ok(()),
    }
}

/// A suspended action, rebuilt from its rows.
pub struct Paused {
    pub proposal: Arc<Proposal>,
    trail: Trail,
    /// Whether its start says which task it was for. The Python package's did not before 0.10.
    knows_its_task: bool,
}

fn unknown_continuation() -> Error {
    Error::invalid("no action is suspended with that continuation")
}

/// Finds what a continuation would resume. It only reads.
pub fn find(view: &mut View<'_>, config: &Arc<Config>, value: &str) -> Result<Paused, Error> {
    let row = view.continuation_with_value(value).ok_or_else(unknown_continuation)?;
    let action = document::read_action(&row.action_json);
    let action = action.ok_or_else(|| Error::invalid("the suspended action's row is damaged"))?;
    config.check_environment(&action)?;
    let events = view.run(&row.action_id);
    let last = |events: &[Event], kind| events.iter().rposition(|event| event.kind == kind);
    let events = &events[..last(&events, EventKind::ExecutionStarted).map_or(0, |place| place + 1)];
    let events = &events[last(events, EventKind::ActionProposed).unwrap_or(0)..];
    let text = |kind, key: &str| Some(events[last(events, kind)?].data()[key].as_str()?.to_owned());

    let proposal = Proposal {
        config: config.clone(),
        hash: action.hash().map_err(Error::invalid)?,
        action: Arc::new(action),
        key: Some(row.effect_key.clone()),
        task: text(EventKind::ExecutionStarted, "task"),
        hop: text(EventKind::ExecutionStarted, "hop"),
        lease: config.lease,
    };
    let mut trail = proposal.trail(view);
    let approval_id = events.last().and_then(|started| started.approval_id.as_deref());
    approval_id.and_then(|id| view.approval(id)).iter().for_each(|row| trail.cite(row));
    let receipt = &mut trail.receipt;
    receipt.attempt = view.effect(&row.effect_key).map_or(1, |effect| effect.attempt);
    receipt.started_at = events.first().map_or(view.now, |proposed| proposed.at);
    receipt.precondition_at_request = text(EventKind::ApprovalConsumed, "precondition_at_request");
    receipt.precondition_at_recheck = text(EventKind::ApprovalConsumed, "precondition_at_recheck");
    let paid =
        view.ledger(&row.effect_key).into_iter().filter(|row| row.attempt == receipt.attempt);
    receipt.budget_charges = paid
        .map(|row| BudgetCharge { grant_id: row.grant_id, metric: row.metric, amount: row.amount })
        .collect();
    let said = events.last().map(Event::data).unwrap_or_default();
    let knows_its_task = ["task", "hop"].iter().any(|key| said.get(key).is_some());
    Ok(Paused { proposal: Arc::new(proposal), trail, knows_its_task })
}

/// Takes the continuation. An action that has lost its right to run ends ambiguous, since its
/// earlier rounds may have had an effect.
pub fn resume(view: &mut View<'_>, paused: &Paused, value: &str) -> Result<Running, Error> {
    let (proposal, now) = (&paused.proposal, view.now);
    let mut trail = Trail::resume(paused.trail.receipt.clone(), now);
    let holder: Holder<'_> = paused.trail.holder().ok_or_else(unknown_continuation)?;
    let row = view.continuation(holder.key).filter(|row| row.value == value);
    let row = row.ok_or_else(unknown_continuation)?;
    let held = view.effect(holder.key).filter(|found| holder.owns(found) && is_running(found, now));
    let held = held.ok_or_else(|| effect::refusal(Reason::Ambiguous, holder.key))?;
    trail.emit(EventKind::ExecutionResumed, Object::new().raw("round", row.rounds));
    view.put_continuation(Continuation { value: String::new(), updated_at: Some(now), ..row });

    let task = match paused.knows_its_task {
        true => Task::Is(proposal.task.as_deref()),
        false => Task::Unchecked,
    };
    let permitted = order::standing()
        .try_for_each(|check| proposal.check_standing(check, view, &mut trail, task))
        .and_then(|()| proposal.check_upstream())
        .inspect_err(|(refusal, _)| trail.overrule(refusal.reason));
    if proposal.config.observes() {
        let blocked_reason = permitted.err().map(|(refusal, _)| refusal.reason.to_string());
        trail.receipt.observed =
            Some(Observation { execution: Outcome::Ambiguous, blocked_reason });
    } else if let Err((refusal, data)) = permitted {
        trail.emit(EventKind::ActionDenied, data);
        settle::settle(view, trail, true, &Ending::Ambiguous(format!("not resumed: {refusal}")));
        return Err(refusal.into());
    }
    trail.flush(view);
    let deadline = held.lease_expires_at.filter(|_| !proposal.config.observes());
    Ok(Running { receipt: trail.receipt, holds_key: true, is_resumed: true, deadline })
}
