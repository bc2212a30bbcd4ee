//! G11: an action's events against each other. They are all that is left of a call that waits for
//! an approval, crashed or was pruned.

use crate::facts::action::Action;
use crate::facts::delegations::is_delegation;
use crate::facts::event::{Authority, Data, Event, Kind};
use crate::facts::known::Known;
use crate::findings::comparison::Weight::{Doubt, Proof};
use crate::findings::comparison::{Comparison, at_odds, row_is_gone};
use crate::findings::found::Found;
use crate::findings::kinds::Remark;
use crate::time::Period;
use crate::words::Named;

pub fn judge(known: &Known, action: &Action) -> Found {
    let (mut found, mut seen) = (Found::new(known.period), [0_usize; Kind::ALL.len()]);
    let mut previous: Option<&Event> = None;
    for event in &action.events {
        seen[event.kind as usize] += 1;
        if let Some(lacking) = lacks_before(known, action, event, |kind| seen[kind as usize]) {
            let row = format_args!("{} before {}", lacking.name(), event.stamp);
            found.doubt(Remark::EventAbsent, event.stamp.id, &row);
        }
        judge_names(&mut found, action, event);
        if let Data::Authority(said) = event.data {
            judge_grant(&mut found, known, event, said);
        }
        if event.kind.is_of_a_call()
            && let Some(previous) = previous.replace(event).filter(|_| action.calls() == 1)
        {
            judge_pair(&mut found, previous, event);
        }
    }
    found
}

/// Judges an event that may stand outside any action.
pub fn judge_alone(period: Period, action: Option<&str>, event: &Event) -> Found {
    let (mut found, stamp) = (Found::new(period), event.stamp);
    let names_more = event.key.is_some() || event.approval.is_some();
    match event.kind {
        Kind::Skew if action.is_some() || !names_more => {
            found.date(stamp.at).note(Remark::ClockSkew, stamp.id, &stamp);
        }
        Kind::Delegated | Kind::Revoked | Kind::Rejected if !names_more => {}
        Kind::Resolved | Kind::Granted | Kind::Declined if names_more => {}
        kind => at_odds(&mut found, Doubt, &stamp, format_args!("is {} of no action", kind.name())),
    }
    found
}

/// The kind of event that must come before this one, if there have been too few. `seen` counts
/// this one too.
fn lacks_before(
    known: &Known,
    action: &Action,
    event: &Event,
    seen: impl Fn(Kind) -> usize,
) -> Option<Kind> {
    use Kind::*;
    let each = |needed| (seen(needed) < seen(event.kind)).then_some(needed);
    let any = |needed| (seen(needed) == 0).then_some(needed);
    let last = |kind| action.last(kind, |stamp| stamp < event.stamp).map(|last| last.data);
    match (event.kind, event.data) {
        _ if action.calls() == 0 && !action.name.1.is_empty() => Some(Proposed),
        (Authorised | Unauthorised | Denied, _) => any(Proposed),
        (Evaluated, _) if known.survey.always_needed_a_grant() => {
            each(Proposed).or(each(Authorised))
        }
        (Evaluated | Started, _) => each(Proposed),
        (Requested, _) => match last(Evaluated) {
            Some(Data::Evaluated { decision, .. })
                if decision != Some("approve") && action.calls() == 1 =>
            {
                Some(Evaluated)
            }
            _ => each(Evaluated),
        },
        (Consumed | Expired, _) => each(Evaluated),
        (Reserved | Refused | Invalidated | Reconciling, _) => any(Proposed),
        (Committed | Failed, _) if action.calls() == 1 && seen(Resumed) < seen(Suspended) => {
            Some(Resumed)
        }
        (Committed | Failed | Ambiguous, _) => each(Started),
        (Suspended, _) => any(Started),
        (Resumed, Data::Round { number, .. }) => match last(Suspended) {
            Some(Data::Round { number: suspended, .. }) if suspended == number => None,
            _ => Some(Suspended),
        },
        (Reconciled, _) => each(Reconciling),
        (_, Data::Resolved { state, by_hook: true, .. }) => match last(Reconciled) {
            Some(Data::Reconciled { outcome: Some(outcome) })
                if outcome.replace("not_executed", "failed") == state.name()
                    || action.calls() > 1 =>
            {
                None
            }
            _ => Some(Reconciled),
        },
        _ => None,
    }
}

/// The hash, the key and the approval that an event names.
fn judge_names(found: &mut Found, action: &Action, event: &Event) {
    let (name, kind) = (action.name, event.kind);
    let mut odd = |weight, what: std::fmt::Arguments| at_odds(found, weight, &event.stamp, what);
    if action.calls() > 0 {
        if !(action.proposes_key(event.key) || event.may_lack_key() && event.key.is_none()) {
            odd(Proof, format_args!("names another effect key than {name} was proposed with"));
        }
        if event.hash().is_some_and(|hash| !action.proposes(hash)) {
            odd(Proof, format_args!("has another hash than {name} was proposed with"));
        }
    }
    let precedes_approvals = matches!(
        kind,
        Kind::Proposed | Kind::Authorised | Kind::Unauthorised | Kind::Evaluated | Kind::Resolved
    );
    if kind.is_about_an_approval() && event.approval.is_none() {
        odd(Doubt, format_args!("is {} of no approval", kind.name()));
    } else if precedes_approvals && event.approval.is_some() {
        odd(Doubt, format_args!("is {}, and yet names an approval", kind.name()));
    }
    if matches!(event.data, Data::Refused { as_ambiguous: false, state: None, attempt: None }) {
        odd(Doubt, format_args!("refuses a key for no known reason"));
    }
    if matches!(event.data, Data::Reconciling { key } if key != event.key) {
        odd(Doubt, format_args!("names two effect keys"));
    }
}

fn judge_grant(found: &mut Found, known: &Known, event: &Event, said: Authority) {
    let Some(id) = said.grant.filter(|_| event.kind == Kind::Authorised) else { return };
    let (name, mut both) = (Named("grant", id), Comparison::default());
    both.equal(Doubt, "the reason", "authority_grant", said.reason);
    both.equal(Doubt, "the delegation", is_delegation(id).then_some(id), said.delegation);
    match known.delegations.get(id) {
        Some(stored) => {
            both.equal(Doubt, "the depth", stored.origin.depth, said.depth);
            both.in_order(Doubt, "time", stored.created, event.stamp.at);
        }
        None if is_delegation(id) => {
            return row_is_gone(found, event.stamp.id, &event.stamp, &Named("delegation", id));
        }
        None => {}
    }
    both.report(found, event.stamp.id, [&name, &event.stamp]);
}

/// Two events of one call, the second next after the first.
fn judge_pair(found: &mut Found, first: &Event, second: &Event) {
    use Kind::*;
    let mut both = Comparison::default();
    both.in_order(Proof, "time", first.stamp.at, second.stamp.at);
    match first.kind {
        Proposed | Authorised | Consumed
            if !matches!(second.kind, Committed | Failed | Ambiguous | Suspended) =>
        {
            both.near("time", first.stamp.at, second.stamp.at);
        }
        _ => {}
    }
    let follows_its_spending = matches!(first.kind, Consumed | Started)
        || first.kind == Reserved && second.kind == Started;
    if follows_its_spending
        && (second.kind.outcome().is_some()
            || matches!(second.kind, Reserved | Started | Suspended))
    {
        both.equal(Doubt, "the approval", first.approval, second.approval);
    }
    both.report(found, second.stamp.id, [&first.stamp, &second.stamp]);
}
