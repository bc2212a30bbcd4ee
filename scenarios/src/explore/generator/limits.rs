//! Limits that a short history can reach, in place of the policy's own.
//!
//! No history could make the thousand calls that fill a real budget. A kind of limit is set only
//! where the policy uses that kind somewhere, so the deployment is known to load it.

use ctrlrun_kernel::internal::authority::COUNT;
use ctrlrun_kernel::{Decision, Grant};
use serde_json::{Value, json};

use super::aims::{Feature, Features};
use crate::dice::Dice;
use crate::solved_policy::{Overrides, SolvedPolicy};
use crate::solver::Case;

/// Shorter than a lease, so that a charge can leave the window while its attempt is alive.
const SHORT_WINDOW: &str = "PT180S";
const SMALL: u64 = 3;

pub fn lowered(
    policy: &SolvedPolicy,
    case: &Case,
    features: Features,
    dice: &mut Dice,
) -> Overrides {
    let (mut overrides, mut entry) = (Overrides::default(), serde_json::Map::new());
    let entries = || policy.loaded().entries().iter();
    let is_keyed = case.effect_key.is_some();
    if features.has(Feature::Ceilings)
        && is_keyed
        && entries().any(|it| it.max_attempts.is_some())
        && case.max_attempts.is_none_or(|most| most > SMALL)
    {
        entry.insert("max_attempts".into(), json!(dice.pick([1, 2, 2, 2, 3, 3])));
    }
    let wants_quorum = features.has(Feature::Quorums)
        && case.approvals_required == 1
        && entries().any(|it| it.approvals_required > 1);
    let is_large = u64::from(case.approvals_required) > SMALL;
    if case.decision == Decision::Approve && (wants_quorum || is_large) {
        entry.insert("approvals_required".into(), json!(2));
    }
    if !entry.is_empty() {
        overrides.actions.insert(case.proposal.name.clone(), entry.into());
    }
    let grant = policy.grant(case).filter(|_| features.has(Feature::Budgets) && is_keyed);
    let budgets = grant.and_then(|grant| budgets(grant, case, dice));
    overrides.grants.extend(case.grant_id.clone().zip(budgets.map(|it| json!({"budgets": it}))));
    overrides
}

/// The grant's budgets, of which one has room for a few such calls. Another may join it that has
/// the same metric and a shorter window.
fn budgets(grant: &Grant, case: &Case, dice: &mut Dice) -> Option<Vec<Value>> {
    let cost = |metric: &str| match metric {
        COUNT => Some(1),
        _ => case.proposal.arguments.get(metric)?.as_u64().filter(|amount| *amount > 0),
    };
    let costs =
        grant.budgets.iter().enumerate().filter_map(|(at, it)| Some((at, cost(&it.metric)?)));
    let (at, cost) = dice.pick(costs)?;
    let room = dice.pick([1, 2, 2, 2, 3, 3, 4])?;
    let limit = cost.checked_mul(room).filter(|it| grant.budgets[at].limit >= (*it).into())?;
    let mut budgets = grant.to_json()["budgets"].as_array()?.clone();
    budgets[at]["limit"] = limit.into();
    match dice.below(10) {
        0..3 => budgets[at]["window"] = SHORT_WINDOW.into(),
        3 if room > 1 => {
            let metric = &grant.budgets[at].metric;
            budgets.push(json!({"metric": metric, "limit": limit - cost, "window": SHORT_WINDOW}));
        }
        _ => {}
    }
    Some(budgets)
}
