//! Delegations for scenarios to make: children of the grant that decides a case.

use ctrlrun_kernel::Grant;
use ctrlrun_kernel::internal::time;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::prelude::*;
use crate::names::is_literal;

pub const HELPERS: [&str; 3] =
    ["ctrlrun-verify-helper-1", "ctrlrun-verify-helper-2", "ctrlrun-verify-helper-3"];

pub const DELEGABLE: Need = Need {
    what: "is served by a `delegable` grant",
    met: |policy, case| policy.grant(case).is_some_and(|it| it.delegable) && depth(policy) >= 1,
};

/// Otherwise a helper whose delegation is refused would get through on a root grant.
pub const TO_STRANGERS: Need = Need {
    what: "can be delegated to an agent that no root grant serves",
    met: |policy, case| {
        let unserved = |it| matches!(it, Err(Stop::Authority(why, _)) if why == "no_authority");
        // A child has to name its user, and a name with a star would be read as a pattern.
        let is_named = case.proposal.principal.user.as_ref().is_none_or(|user| !user.contains('*'));
        HELPERS.iter().all(|helper| unserved(by_agent(policy, case, helper)))
            && is_named
            && Grant::from_json(&child(policy, case, HELPERS[0])).is_ok()
    },
};

pub const TWO_DEEP: Need =
    Need { what: "allows delegations two deep", met: |policy, _| depth(policy) >= 2 };

pub fn depth(policy: &SolvedPolicy) -> usize {
    policy.loaded().authority().map_or(0, |authority| authority.max_depth())
}

pub fn root_id(case: &Case) -> &str {
    case.grant_id.as_deref().unwrap_or_default()
}

/// All that the case's root grant permits, handed to another agent.
pub fn child(policy: &SolvedPolicy, case: &Case, agent: &str) -> Value {
    let mut child = policy.grant(case).map(Grant::to_json).unwrap_or_default();
    child["subject"] = json!({"agent": agent});
    if let Some(user) = &case.proposal.principal.user {
        child["subject"]["user"] = json!(user);
    }
    child
}

pub fn helper(case: &Case, n: usize) -> Who {
    Who { agent: HELPERS[n].into(), ..requester(case) }
}

/// A chain of delegations under the case's root, one to each helper in turn. Gives their ids.
pub fn chain(t: &mut Trial, case: &Case, length: usize) -> Checked<Vec<String>> {
    let mut ids: Vec<String> = Vec::new();
    for (n, agent) in HELPERS.iter().enumerate().take(length) {
        let by = n.checked_sub(1).map_or_else(|| requester(case), |above| helper(case, above));
        let parent = ids.last().map_or(root_id(case), String::as_str);
        ids.push(t.delegate(parent, &child(&t.policy(), case, agent), &by)?);
    }
    Ok(ids)
}

/// An instant spelt in another zone, which sorts differently as text and as wall-clock time.
pub fn spelt(at: Timestamp, hours: i8) -> Value {
    time::with_offset(at, Offset::constant(hours)).into()
}

pub fn later(at: Timestamp, by: SignedDuration) -> Timestamp {
    at.saturating_add(by).unwrap_or(at)
}

/// The first helper's grant, narrowed in every dimension, and a call that it still permits.
pub fn tight(t: &Trial, case: &Case) -> (Value, Attempt) {
    let mut grant = child(&t.policy(), case, HELPERS[0]);
    let (constraints, mut attempt) = conditions(call(case).by(helper(case, 0)));
    if is_literal(&case.proposal.name) {
        grant["actions"] = json!([case.proposal.name]);
    }
    if let Some(resource) = case.resource.as_ref().filter(|it| is_literal(it)) {
        grant["resources"] = json!([resource]);
    }
    constraints.into_iter().for_each(|(name, operand)| grant["constraints"][name] = operand);
    grant["environments"] = json!([t.policy().loaded().environment()]);
    grant["expires_at"] = spelt(later(case.now, SignedDuration::from_hours(48)), 0);
    if t.can(Can::Tasks) {
        let task = case.proposal.task.as_deref().unwrap_or("ctrlrun-verify:task");
        grant["tasks"] = json!([task]);
        attempt = attempt.for_task(Some(task));
    }
    if t.can(Can::Budgets) && case.effect_key.is_some() {
        let mut budgets = grant["budgets"].as_array().cloned().unwrap_or_default();
        budgets.push(json!({"metric": format!("{SPARE}_eq0"), "limit": 100, "window": "PT7200S"}));
        grant["budgets"] = budgets.into();
    }
    (grant, attempt)
}
