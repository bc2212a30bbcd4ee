//! As many calls as a scenario likes, with any values, on a policy that is cut down to admit them.
//!
//! The action, the caller and the names of the arguments stay the user's.

use super::prelude::*;
use crate::solved_policy::remove;

/// The argument that tells the calls apart.
const SERIAL: &str = "ctrlrun_verify_serial";
const KEY_PREFIX: &str = "ctrlrun-verify:";
/// The largest integer that every reader of JSON holds exactly. A gate may turn larger ones away.
pub const PORTABLE: i128 = (1 << 53) - 1;

/// What the cut-down policy says of the action.
pub struct Shape {
    entry: Value,
    limits: Vec<(&'static str, Value)>,
}

impl Shape {
    pub fn allowed() -> Self {
        Self::of(json!({"decision": "allow"}))
    }

    pub fn gated() -> Self {
        Self::of(json!({"decision": "approve"}))
    }

    pub fn ruled(rules: Value) -> Self {
        Self::of(json!({"rules": rules}))
    }

    fn of(entry: Value) -> Self {
        Self { entry, limits: Vec::new() }
    }

    pub fn keyed(mut self) -> Self {
        self.entry["effect"] = json!(format!("{KEY_PREFIX}{{{SERIAL}}}"));
        self
    }

    /// For a case under a grant.
    pub fn constrained(mut self, constraints: Value) -> Self {
        self.limits.push(("constraints", constraints));
        self
    }

    /// For a case under a grant. A charge needs a key, so it has one.
    pub fn budgeted(mut self, metric: &str, limit: u64) -> Self {
        self.limits.push(("budgets", json!([{"metric": metric, "limit": limit, "window": "P1D"}])));
        self.keyed()
    }

    /// Puts it in the place of the case's entry, and of the limits of its grant.
    pub fn install(self, t: &mut Trial, case: &Case) -> Checked<Series> {
        let Self { entry, limits } = self;
        let is_budgeted = limits.iter().any(|(name, _)| *name == "budgets");
        let policy = t.policy().edited(case, |it| {
            it.at_least(if is_budgeted { 7 } else { 2 });
            *it.entry() = entry.clone();
            it.sole_grant(|grant| {
                ["resources", "constraints", "budgets"].iter().for_each(|key| remove(grant, key));
                limits.iter().for_each(|(name, limit)| grant[name] = limit.clone());
            });
        })?;
        let told: String = limits.iter().map(|(name, it)| format!(", under {name} {it}")).collect();
        t.install(&policy, &format!("the action is just {entry}{told}"))?;
        let mut plain = call(case).but(|call| (call.resource, call.effect_key) = (None, None));
        (plain.roles, plain.quorum) = (Vec::new(), 1);
        Ok(Series { plain, is_keyed: entry.get("effect").is_some(), made: 0 })
    }
}

pub struct Series {
    plain: Attempt,
    pub is_keyed: bool,
    made: u64,
}

impl Series {
    /// A call that differs from all before it, in its key too if it has one.
    pub fn next(&mut self) -> Attempt {
        self.made += 1;
        self.named(json!(format!("call-{}", self.made)))
    }

    /// The call whose key is made of this text or integer.
    pub fn named(&self, serial: Value) -> Attempt {
        let text = serial.as_str().map_or_else(|| serial.to_string(), Into::into);
        let key = self.is_keyed.then(|| format!("{KEY_PREFIX}{text}"));
        self.plain.clone().with_argument(SERIAL, serial).but(|call| call.effect_key = key)
    }
}

pub fn key_of(attempt: &Attempt) -> &str {
    attempt.call.effect_key.as_deref().unwrap_or_default()
}

/// An integer of any size.
pub fn integer(number: i128) -> Value {
    ctrlrun_kernel::internal::json::integer(&number.into())
}

/// The argument that the case's budget measures, else one that holds an integer, else the usual name.
pub fn amount_of(policy: &SolvedPolicy, case: &Case) -> String {
    let metrics = policy.grant(case).into_iter().flat_map(|it| &it.budgets).map(|it| &it.metric);
    let integers = case.proposal.arguments.iter().filter(|(_, value)| value.is_number());
    let mut names = metrics.chain(integers.map(|(name, _)| name));
    names.find(|name| *name != "count").map_or("amount".into(), Clone::clone)
}
