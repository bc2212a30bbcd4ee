//! The chain, and what is done to it: anchors, prunes and holds.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Allowed, Barrier, Coverage, Rule, Setup, Shown, State, Transition};
use crate::history::Asked;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retention {
    pub pruned_through: i64,
    /// The first receipt of each hold, and whether the hold is live.
    pub holds: BTreeMap<String, (i64, bool)>,
    /// The head at the last anchor, where that is known.
    anchored: Option<i64>,
    has_anchor: bool,
    pub(super) has_edited_receipt: bool,
    /// A prune may have taken the edited receipt, or the empty chain may have been anchored. No
    /// guarantee says what a check makes of that.
    is_unclear: bool,
}

fn verdict(state: &State, is_intact: bool, rule: Rule, shown: impl Into<Coverage>) -> Allowed {
    Allowed::under(rule).or(Shown::Chain { is_intact }, state.clone(), shown.into() | rule)
}

fn anything(state: &State) -> Allowed {
    Allowed::default().or(Shown::Anything, state.clone(), Coverage::default())
}

pub fn check_chain(state: &State) -> Allowed {
    match &state.retention {
        it if it.has_edited_receipt && it.is_unclear => anything(state),
        it if it.has_edited_receipt => verdict(state, false, Rule::Chain, Transition::ChainBroken),
        it if it.pruned_through > 0 => verdict(state, true, Rule::Prunes, Transition::ChainIntact),
        _ => verdict(state, true, Rule::Chain, Transition::ChainIntact),
    }
}

pub fn check_anchors(state: &State) -> Allowed {
    match &state.retention {
        it if it.has_edited_receipt || it.is_unclear => anything(state),
        it if it.pruned_through > 0 => {
            verdict(state, true, Rule::Superseded, Transition::AnchorsSuperseded)
        }
        it if it.has_anchor => verdict(state, true, Rule::Anchors, Transition::AnchorsHold),
        _ => verdict(state, false, Rule::Anchors, Coverage::default()),
    }
}

pub fn anchor(state: &State, asked: &Asked) -> Allowed {
    let last = asked.step.terms.receipts.as_ref().map(|it| it.last);
    if last.is_some() && last <= state.retention.anchored {
        return Allowed::barred(Barrier::NothingToAnchor, state);
    }
    let may_be_empty = last.is_none_or(|last| last == 0);
    let next = state.with(|State { retention, .. }| {
        (retention.anchored, retention.has_anchor) = (last, true);
        retention.is_unclear |= may_be_empty;
    });
    let shown = Coverage::from(Transition::Anchors) | Rule::Anchors;
    let allowed = Allowed::under(Rule::Anchors).or(Shown::Succeeds, next, shown);
    allowed.or_if(may_be_empty, Shown::RefusedAnyhow, state, Coverage::default())
}

pub fn prune(state: &State, asked: &Asked, through: i64, window: u64, setup: &Setup) -> Allowed {
    let (retention, receipts) = (&state.retention, asked.step.terms.receipts.as_ref());
    if through <= retention.pruned_through || receipts.is_some_and(|it| through >= it.last) {
        return Allowed::barred(Barrier::NothingToPrune, state);
    }
    let mut reached = retention.holds.values().filter(|(first, _)| *first <= through);
    if reached.clone().any(|(_, is_live)| *is_live) {
        return Allowed::barred(Barrier::Held, state);
    }
    let keys = receipts.map_or(&[][..], |it| &it.keys);
    let window = SignedDuration::from_secs(window.try_into().unwrap_or(i64::MAX));
    let edge = asked.at.checked_sub(window).unwrap_or(Timestamp::MIN);
    let charges: Vec<_> = state.weigh_prune(keys, edge, setup).collect();
    if let Some(barrier) = charges.iter().flatten().find_map(|it| it.certain()) {
        return Allowed::barred(barrier, state);
    }
    let next = state.with(|next| {
        next.prune_charges(keys);
        (next.retention.pruned_through, next.retention.has_anchor) = (through, true);
        next.retention.is_unclear |= retention.has_edited_receipt;
    });
    let shown = (Coverage::from(Transition::Prunes) | Rule::Prunes)
        .when(!charges.is_empty(), Transition::PrunesCharges)
        .when(reached.next().is_some(), Transition::PrunesAfterRelease);
    let may_refuse = receipts.is_none()
        || retention.has_edited_receipt
        || retention.is_unclear
        || charges.iter().any(Option::is_some);
    let allowed = Allowed::under(Rule::Prunes).or(Shown::Succeeds, next, shown);
    allowed.or_if(may_refuse, Shown::RefusedAnyhow, state, Coverage::default())
}

pub fn place_hold(state: &State, id: &str, first: i64) -> Allowed {
    if state.retention.holds.contains_key(id) {
        return anything(state);
    }
    let next = state.with(|next| _ = next.retention.holds.insert(id.into(), (first, true)));
    let is_too_late = first <= state.retention.pruned_through;
    let allowed = Allowed::under(Rule::Holds).or(Shown::Succeeds, next, Transition::PlacesHold);
    allowed.or_if(is_too_late, Shown::RefusedAnyhow, state, Coverage::default())
}

pub fn release_hold(state: &State, id: &str) -> Allowed {
    let Some(&(first, true)) = state.retention.holds.get(id) else {
        return Allowed::barred(Barrier::NoLiveHold, state);
    };
    let next = state.with(|next| _ = next.retention.holds.insert(id.into(), (first, false)));
    Allowed::under(Rule::Holds).or(Shown::Succeeds, next, Transition::ReleasesHold)
}
