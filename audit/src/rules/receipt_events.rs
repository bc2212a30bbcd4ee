//! G11: a receipt repeats what the events of its call say, and the chain protects only the receipt.
//!
//! Calls can share an action id, and nothing says which event is whose. So each receipt must find
//! an event that agrees with it, of each kind that its call wrote. If every call has a receipt, each
//! event must find one too.

use super::hops::HOPS_FROM;
use crate::facts::action::Action;
use crate::facts::event::{Data, Event, Kind};
use crate::facts::known::Known;
use crate::facts::receipt::{Decided, Ending, Outcome, Receipt};
use crate::findings::comparison::Weight::{self, Doubt, Proof};
use crate::findings::comparison::{Comparison, at_odds};
use crate::findings::found::Found;
use crate::findings::kinds::Remark;

/// How many records are tried against one. Among more, the right one may not have been tried.
const MOST_CANDIDATES: usize = 128;

/// The first receipt version that has preconditions.
const FINGERPRINTS_FROM: u8 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Written {
    Always,
    Perhaps,
    Never,
}

pub fn judge(known: &Known, action: &Action) -> Found {
    let mut found = Found::new(known.period);
    let is_whole =
        action.calls() <= action.receipts.len() && action.receipts.len() <= MOST_CANDIDATES;
    for &kind in Kind::ALL.iter().filter(|kind| kind.is_of_a_call()) {
        let before = (found.violations.len(), found.notes.len());
        let mut demanded = 0;
        for receipt in
            action.receipts.iter().filter(|it| written(action, it, kind) == Written::Always)
        {
            demanded += 1;
            if demanded <= action.count(kind) {
                find_event(&mut found, action, receipt, kind);
            } else if kind != Kind::Proposed && (kind.outcome().is_none() || receipt.is_observed())
            {
                // Without one of those two, another rule has a violation.
                let row = format_args!("{} for {}", kind.name(), receipt.name);
                found.doubt(Remark::EventAbsent, receipt.name.order(), &row);
            }
        }
        let is_settled = before != (found.violations.len(), found.notes.len())
            || action.count(kind) == 1 && demanded == 1;
        if is_whole && !is_settled && !action.receipts.is_empty() {
            let standing = action.of(kind).filter(|event| !is_superseded(action, event));
            standing.for_each(|event| find_receipt(&mut found, action, event));
        }
    }
    let mut blocked = action.receipts.iter().filter(|receipt| receipt.ending == Ending::Blocked);
    if let Some(receipt) =
        blocked.nth(action.count(Kind::Refused) + action.count(Kind::Invalidated))
    {
        let row = format_args!("the refusal for {}", receipt.name);
        found.doubt(Remark::EventAbsent, receipt.name.order(), &row);
    }
    found
}

/// A call is judged again once its reconcile hook has answered, and another grant may decide it then.
fn is_superseded(action: &Action, event: &Event) -> bool {
    let asked = action.of(Kind::Reconciling).next().filter(|_| action.calls() == 1);
    let verdicts = [Kind::Authorised, Kind::Unauthorised].map(|kind| action.of(kind).next_back());
    event.kind == Kind::Authorised
        && asked.is_some_and(|asked| {
            event.stamp < asked.stamp && verdicts.iter().flatten().any(|it| it.stamp > asked.stamp)
        })
}

fn find_event(found: &mut Found, action: &Action, receipt: &Receipt, kind: Kind) {
    let is_last = kind.outcome().is_some() || kind == Kind::Denied;
    let at = if is_last { receipt.finished } else { receipt.started };
    let candidates = action.around(kind, at, MOST_CANDIDATES);
    let compared = candidates.map(|event| (event.stamp, compare(action, receipt, event)));
    if let Some((event, mut both)) = closest(compared) {
        if action.count(kind) > MOST_CANDIDATES {
            both.weaken();
        }
        both.report(found, receipt.name.order(), [&receipt.name, &event]);
    }
}

fn find_receipt(found: &mut Found, action: &Action, event: &Event) {
    let may_own = |receipt: &&Receipt| written(action, receipt, event.kind) != Written::Never;
    let mut candidates = action.receipts.iter().filter(may_own).peekable();
    if candidates.peek().is_none() {
        let what = format_args!("is {}, which no call of {} wrote", event.kind.name(), action.name);
        return at_odds(found, Doubt, &event.stamp, what);
    }
    let compared = candidates.map(|receipt| (receipt.name, compare(action, receipt, event)));
    if let Some((receipt, both)) = closest(compared) {
        both.report(found, receipt.order(), [&receipt, &event.stamp]);
    }
}

/// The candidate that differs least. None if one agrees.
fn closest<'a, T>(
    compared: impl Iterator<Item = (T, Comparison<'a>)>,
) -> Option<(T, Comparison<'a>)> {
    let mut best: Option<(T, Comparison)> = None;
    for (candidate, both) in compared {
        both.weight()?;
        if best.as_ref().is_none_or(|(_, least)| both.weight() < least.weight()) {
            best = Some((candidate, both));
        }
    }
    best
}

/// Whether the reason is a policy's own, and not that of a check before or after the policy.
fn is_policy_reason(reason: &str) -> bool {
    matches!(reason, "decision" | "unknown_action" | "no_matching_rule")
        || reason.starts_with("rule[")
}

fn passed_the_policy(receipt: &Receipt) -> bool {
    let later = ["budget_", "out_of_scope", "scope_", "upstream_", "approvals_unverifiable"];
    let is_later = |reason: &str| later.iter().any(|start| reason.starts_with(start));
    receipt.reason.is_some_and(|reason| is_policy_reason(reason) || is_later(reason))
}

fn written(action: &Action, receipt: &Receipt, kind: Kind) -> Written {
    use Written::{Always, Never, Perhaps};
    let (ending, resumed) = (receipt.ending, action.was_resumed());
    let (is_enforced, ran) = (matches!(ending, Ending::Ran(_)), !ending.is_refusal());
    let either = |always, perhaps| match (always, perhaps) {
        (true, _) => Always,
        (false, true) => Perhaps,
        (false, false) => Never,
    };
    let is_unauthorised =
        || receipt.reason.is_some_and(|it| it == "no_authority" || it.starts_with("authority_"));
    match kind {
        Kind::Proposed => Always,
        Kind::Authorised => either(receipt.grant.is_some() && passed_the_policy(receipt), true),
        Kind::Unauthorised => either(is_unauthorised(), resumed),
        Kind::Evaluated => either(!resumed && passed_the_policy(receipt), true),
        Kind::Denied => either(ending == Ending::Denied, ran),
        Kind::Requested => either(false, ending == Ending::Denied),
        Kind::Expired | Kind::Invalidated | Kind::Refused => either(false, !is_enforced || resumed),
        Kind::Consumed => either(is_enforced && receipt.approval.is_some() && !resumed, true),
        Kind::Reserved => {
            either(is_enforced && receipt.effect_key.is_some(), ending != Ending::Denied)
        }
        Kind::Started => either(ran, false),
        Kind::Committed | Kind::Failed | Kind::Ambiguous => match ending {
            Ending::Ran(outcome) | Ending::Observed(Some(outcome)) => {
                either(kind.outcome() == Some(outcome), false)
            }
            _ => either(false, ran),
        },
        Kind::Suspended | Kind::Resumed => either(false, ran),
        _ => Perhaps,
    }
}

fn compare<'a>(action: &Action, receipt: &Receipt<'a>, event: &Event<'a>) -> Comparison<'a> {
    let (mut both, at, resumed) = (Comparison::default(), event.stamp.at, action.was_resumed());
    // A denial for a budget or a scope has no key, and gives the time of refusal as its start.
    let is_bare = receipt.ending == Ending::Denied && receipt.effect_key.is_none();
    if !(is_bare || event.may_lack_key() && event.key.is_none()) {
        both.equal(Proof, "the effect key", receipt.effect_key, event.key);
    }
    both.not_before(Proof, "time", receipt.finished, at);
    if !is_bare && !resumed {
        both.in_order(Proof, "time", receipt.started, at);
    }
    match event.kind {
        Kind::Proposed if !is_bare && !resumed => both.near("time", receipt.started, at),
        Kind::Denied if receipt.ending != Ending::Denied => {}
        Kind::Denied | Kind::Committed | Kind::Failed | Kind::Ambiguous => {
            both.near("time", receipt.finished, at);
        }
        _ => {}
    }
    compare_approval(&mut both, receipt, event, resumed);
    compare_data(&mut both, receipt, event, resumed);
    both
}

fn compare_approval<'a>(
    both: &mut Comparison<'a>,
    receipt: &Receipt<'a>,
    event: &Event<'a>,
    resumed: bool,
) {
    let is_certain = match event.kind {
        // Old releases drop the approval on resuming, and an observed receipt need not name one.
        _ if receipt.approval.is_none() && (resumed || receipt.is_observed()) => return,
        // An approval that is not needed is spent after the key is taken.
        Kind::Reserved if receipt.decision != Decided::Approve && event.approval.is_none() => {
            return;
        }
        Kind::Consumed | Kind::Reserved | Kind::Started => true,
        Kind::Committed | Kind::Failed | Kind::Ambiguous => true,
        Kind::Expired | Kind::Invalidated | Kind::Refused => !receipt.is_observed(),
        Kind::Suspended => false,
        _ if event.approval.is_some() => false,
        _ => return,
    };
    let weight = Weight::proof_if(is_certain && event.approval.is_some());
    both.equal(weight, "the approval", receipt.approval, event.approval);
}

fn compare_data<'a>(
    both: &mut Comparison<'a>,
    receipt: &Receipt<'a>,
    event: &Event<'a>,
    resumed: bool,
) {
    let reason = receipt.reason;
    match event.data {
        Data::Proposed { hash } => {
            both.equal(Doubt, "the action's hash", receipt.action_hash, hash)
        }
        // The Python package lets a call made inside an executor overwrite the outer receipt's grant,
        // task and hop, so those prove nothing.
        Data::Authority(said) if !resumed => match event.kind {
            Kind::Unauthorised => both.echoed("the reason", reason, said.reason),
            _ if receipt.grant.is_some() => {
                both.equal(Doubt, "the grant", receipt.grant, said.grant)
            }
            _ => {}
        },
        Data::Started { task, hop } if receipt.version >= HOPS_FROM && !resumed => {
            both.equal(Doubt, "the task", receipt.task, task);
            both.equal(Doubt, "the hop", receipt.hop, hop);
        }
        Data::Evaluated { decision, reason: said }
            if !resumed && reason.is_some_and(is_policy_reason) =>
        {
            both.echoed("the decision", receipt.decision.name(), decision);
            both.echoed("the reason", reason, said);
        }
        Data::Denied { reason: said, error, .. } if receipt.ending == Ending::Denied => {
            if receipt.decision == Decided::Deny {
                both.echoed("the reason", reason, said);
            }
            if error.is_some_and(|error| !receipt.error.unwrap_or_default().contains(error)) {
                both.equal(Doubt, "the error", receipt.error, error);
            }
        }
        Data::Consumed { approver, needed, fingerprints: [pinned, rechecked] } => {
            if receipt.approval.is_some() {
                both.echoed("the approver", receipt.approver, approver);
            }
            if !resumed && matches!(receipt.ending, Ending::Ran(_)) {
                let said = if needed { Decided::Approve } else { Decided::Allow };
                both.equal(Doubt, "the decision", receipt.decision.name(), said.name());
            }
            if needed && receipt.version >= FINGERPRINTS_FROM && !receipt.ending.is_refusal() {
                both.echoed("the precondition", receipt.fingerprint_at_request, pinned);
                both.echoed("the recheck", receipt.fingerprint_at_recheck, rechecked);
            }
        }
        Data::Invalidated { fingerprints: [_, rechecked @ Some(_)], .. } => {
            both.equal(Doubt, "the recheck", receipt.fingerprint_at_recheck, rechecked);
        }
        Data::Reserved { attempt, .. } if !receipt.ending.is_refusal() => {
            both.echoed("the attempt", receipt.attempt, attempt);
        }
        Data::Refused { attempt: attempt @ Some(_), .. } => {
            both.echoed("the attempt", receipt.attempt, attempt);
        }
        Data::Ended { error, succeeded_attempt } => {
            if event.kind.outcome() != Some(Outcome::Committed) || error.is_some() {
                both.echoed("the error", receipt.error, error);
            }
            if succeeded_attempt.is_some() {
                both.echoed("the attempt", receipt.attempt, succeeded_attempt);
            }
        }
        _ => {}
    }
}
