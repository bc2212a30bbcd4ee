//! What runs stays within each budget.
//!
//! An effect counts to the end of the window, and for as long as its outcome is unknown. One that
//! provably did nothing, or was resolved as failed, does not count.

use jiff::SignedDuration;

use super::denials::live_chains;
use super::{Execution, Finding, Log};
use crate::protocol::Resolution;
use crate::terms::Charge;

pub fn fits(log: &Log, it: &Execution) -> Finding {
    let own = charges(log, it);
    if it.resumes.is_some() || own.is_empty() {
        return Finding::Irrelevant;
    }
    let earlier: Vec<_> = (log.effects_before(it))
        .filter(|earlier| !log.is_resolved(Resolution::Failed, earlier, it.time))
        .map(|earlier| (earlier, charges(log, earlier)))
        .collect();
    // The gate charged this call at some instant between the two, and the later one counts less.
    let now = it.call.at.max(it.arrival.at);
    for (grant, Charge { metric, amount, limit, window }) in own {
        let counts = |earlier: &Execution| {
            now.duration_since(earlier.call.at) <= *window
                || (earlier.is_lost_by(it.time)
                    && !log.is_resolved(Resolution::Committed, earlier, it.time))
        };
        let cost = |theirs: &[(&str, &Charge)]| {
            let same = theirs.iter().find(|(id, charge)| *id == grant && charge.metric == *metric);
            same.map_or(0, |(_, charge)| u128::from(charge.amount))
        };
        let spent = earlier.iter().filter(|(it, _)| counts(it)).map(|(_, theirs)| cost(theirs));
        let sum = spent.sum::<u128>() + u128::from(*amount);
        if sum > u128::from(*limit) {
            let extent = match *window {
                SignedDuration::MAX => "all".into(),
                _ => format!("{window:#}, under the grant {grant}"),
            };
            return Finding::violation(
                format!("`{metric}` adds up to at most {limit} in {extent}"),
                format!("it adds up to {sum}"),
            );
        }
    }
    Finding::Safe
}

/// What the call is charged whichever of its chains the gate chose, with each grant's id.
fn charges<'a>(log: &'a Log, it: &'a Execution) -> Vec<(&'a str, &'a Charge)> {
    let chains: Vec<_> = live_chains(log, it).collect();
    let first = chains.first().copied().unwrap_or_default().iter();
    first
        .filter(|grant| chains.iter().all(|chain| chain.iter().any(|other| other.id == grant.id)))
        .flat_map(|grant| grant.charges.iter().map(|charge| (grant.id.as_str(), charge)))
        .collect()
}
