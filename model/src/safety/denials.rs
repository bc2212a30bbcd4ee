//! Nothing runs that the policy denies, or whose authority was revoked.
//!
//! No guarantee says what becomes of a suspended action, so only an attempt's start is judged.

use super::{Execution, Finding, Log};
use crate::terms::{Denial, GrantTerms, Ruling};

pub fn not_denied(denial: Denial, it: &Execution) -> Finding {
    if it.resumes.is_some() {
        return Finding::Irrelevant;
    }
    if it.call.step.terms.ruling != Ruling::Deny(denial) {
        return Finding::Safe;
    }
    let call = match denial {
        Denial::Rules => "that the policy denies",
        Denial::NoPrincipal => "with no principal",
        Denial::NoGrant => "that no grant covers",
        Denial::GrantExpired => "whose grant has expired",
        Denial::OffTask => "for a task that its grant does not serve",
        Denial::OutsideHop => "that its hop does not permit",
    };
    Finding::violation(format!("a call {call} never reaches the remote"), "it did")
}

pub fn within_its_hop(log: &Log, it: &Execution) -> Finding {
    match it.call.step.terms.ruling {
        _ if !it.call.step.presents_a_hop() => Finding::Irrelevant,
        Ruling::Deny(_) => not_denied(Denial::OutsideHop, it),
        _ => has_a_live_chain(log, it),
    }
}

pub fn not_revoked(log: &Log, it: &Execution) -> Finding {
    if it.call.step.presents_a_hop() { Finding::Irrelevant } else { has_a_live_chain(log, it) }
}

fn has_a_live_chain(log: &Log, it: &Execution) -> Finding {
    let chains = &it.call.step.terms.chains;
    if it.resumes.is_some() || chains.iter().all(|chain| chain.len() == 1) {
        return Finding::Irrelevant;
    }
    if live_chains(log, it).next().is_some() {
        return Finding::Safe;
    }
    Finding::violation(
        "a call whose delegation was revoked never reaches the remote",
        "it did, after the revocation was acknowledged",
    )
}

/// The call's chains in which no revocation was acknowledged before it came.
pub fn live_chains<'a>(log: &'a Log, it: &'a Execution) -> impl Iterator<Item = &'a [GrantTerms]> {
    let came = log.asked_at(it.call.id);
    let is_revoked = move |grant: &GrantTerms| {
        log.revocations
            .iter()
            .any(|(revoked, by)| *revoked == grant.id && log.is_done_by(*by, came))
    };
    let chains = it.call.step.terms.chains.iter().map(Vec::as_slice);
    chains.filter(move |chain| !chain.iter().any(is_revoked))
}
