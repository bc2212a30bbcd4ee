//! An action that needs approval runs on a yes that no "no" has ended, and once for that yes.

use super::{Execution, Finding, Log};
use crate::history::{Asked, Event};
use crate::protocol::{Call, Hook, Op};
use crate::terms::Ruling;

pub const NOBODY_SAID_YES: &str = "it ran, and nobody had said yes";

pub fn is_granted(log: &Log, it: &Execution) -> Finding {
    if !needs_approval(it) {
        return Finding::Irrelevant;
    }
    let approvals = approvals_of(log, it);
    if approvals.iter().any(|approval| is_good(log, approval, it)) {
        return Finding::Safe;
    }
    let observed = match approvals.iter().find(|approval| is_denied(log, approval, it)) {
        Some(approval) => format!("it ran after a no to {approval}"),
        None => NOBODY_SAID_YES.into(),
    };
    Finding::violation("a call that needs approval runs only once that is granted", observed)
}

pub fn is_unspent(log: &Log, it: &Execution) -> Finding {
    if !needs_approval(it) {
        return Finding::Irrelevant;
    }
    let mut approvals = approvals_of(log, it);
    approvals.retain(|approval| is_good(log, approval, it));
    let spends_one = |earlier: &&Execution| {
        earlier.call.step.terms.ruling == Ruling::Approve && {
            let theirs = approvals_of(log, earlier);
            // One that had a choice is taken to have spent an approval that this call cannot use.
            !theirs.is_empty() && theirs.iter().all(|approval| approvals.contains(approval))
        }
    };
    if approvals.is_empty() || log.effects_before(it).filter(spends_one).count() < approvals.len() {
        return Finding::Safe;
    }
    Finding::violation(
        format!("at most one effect for the approval {}", approvals.join(" or ")),
        "the remote was called for it again",
    )
}

/// A resumption is part of the execution that was approved.
fn needs_approval(it: &Execution) -> bool {
    it.resumes.is_none() && it.call.step.terms.ruling == Ruling::Approve
}

/// The approval that the call presented or waited for. If it did neither, a gate may use any that
/// was requested for the same action and arguments.
fn approvals_of<'h>(log: &Log<'h>, it: &Execution<'h>) -> Vec<&'h str> {
    let Some(call) = it.call.step.call() else { return Vec::new() };
    if let Some(named) = call.approval.as_deref().or_else(|| requested_by(log, it.call)) {
        return vec![named];
    }
    let alike = |asked: &&Asked| {
        let same = |other: &Call| {
            other.action == call.action && other.arguments.values == call.arguments.values
        };
        log.asked_at(asked.id) < it.time && asked.step.call().is_some_and(same)
    };
    let mut all: Vec<_> =
        log.steps().filter(alike).filter_map(|it| requested_by(log, it)).collect();
    all.sort_unstable();
    all.dedup();
    all
}

fn requested_by<'h>(log: &Log<'h>, call: &Asked) -> Option<&'h str> {
    log.requests.get(&call.id).copied()
}

fn answers<'h>(log: &Log<'h>, approval: &str, grant: bool) -> impl Iterator<Item = &'h Asked> {
    log.steps().filter(move |asked| {
        matches!(&asked.step.op, Op::Answer(it) if it.approval == approval && it.grant == grant)
    })
}

fn is_good(log: &Log, approval: &str, it: &Execution) -> bool {
    answers(log, approval, true).any(|yes| log.may_be_done_by(yes.id, it.time))
        && !is_denied(log, approval, it)
}

/// Whether a no was acknowledged before the call came, or before it was woken from its wait.
fn is_denied(log: &Log, approval: &str, it: &Execution) -> bool {
    let woken = log.events[..it.time].iter().rposition(
        |event| matches!(event, Event::ProviderAnswered(id, Hook::Wait, _) if *id == it.call.id),
    );
    let came = woken.unwrap_or(log.asked_at(it.call.id));
    answers(log, approval, false).any(|no| log.is_done_by(no.id, came))
}
