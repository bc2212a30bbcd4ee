//! Finds the inputs that a scenario needs in a policy that it has never seen.
//!
//! For one rule and one grant, what must hold of the arguments is a formula (`puzzle`) whose atoms
//! each test one argument. Those tests cut an argument's values into a few classes, so one value
//! from each (`values`) is all that a complete search (`formula`) has to try. Every answer is
//! then confirmed by the rules that the kernel itself runs.

mod cases;
mod denials;
mod formula;
mod glob;
mod puzzle;
mod rules;
#[cfg(test)]
mod tests;
mod values;
mod vary;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use ctrlrun_harness::internal::lock;
use ctrlrun_kernel::{
    Action, Decision, Policy, Principal,
    internal::{
        authority::{Charge, Delegations, Pattern, Task},
        policy::{CHANGE_ACTION, CHANGE_PREFIX},
    },
};
use jiff::Timestamp;
use serde_json::{Map, Value};

use formula::Unsolved;
pub(crate) use rules::{Bypass, bypasses, unreachable_rules};

/// How each string that the solver makes up starts.
pub const INVENTED: &str = "ctrlrun-verify";

/// A call to make.
#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    /// The action's name.
    pub name: String,
    /// Who calls.
    pub principal: Principal,
    /// With what.
    pub arguments: Map<String, Value>,
    /// For which task.
    pub task: Option<String>,
    /// A call-site resource, only where the entry has no `resource:` template and the grant or the
    /// effect key needs one.
    pub resource: Option<String>,
}

/// A proposal that runs, at once or when approved, and what a gate makes of it.
#[derive(Clone, Debug)]
pub struct Case {
    /// The call.
    pub proposal: Proposal,
    /// An instant at which it runs: where possible, more than 400 days before its grant expires.
    pub now: Timestamp,
    /// `Allow` or `Approve`.
    pub decision: Decision,
    /// The receipt's `decision_reason`.
    pub reason: String,
    /// The action's resource.
    pub resource: Option<String>,
    /// The action's effect key.
    pub effect_key: Option<String>,
    /// The grant that decides, if the policy has authority.
    pub grant_id: Option<String>,
    /// Each cited control that names an approver's role, and that role.
    pub roles: Vec<(String, String)>,
    /// How many principals must approve, if any must.
    pub approvals_required: u32,
    /// The ceiling on attempts.
    pub max_attempts: Option<u64>,
    /// How many such calls fit every budget at once: at least 1, and `u64::MAX` if unlimited.
    /// It is 0 only for a rule that the search gave up on.
    pub room: u64,
}

impl Case {
    /// Whether it has arguments that reach its rule.
    pub(crate) fn is_solved(&self) -> bool {
        self.room > 0
    }
}

/// Why a proposal does not run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The resource or the effect key cannot be made from the arguments.
    Template,
    /// Authority refuses, for this reason and naming this grant.
    Authority(String, Option<String>),
    /// The policy denies, for this reason.
    Policy(String),
    /// The entry pins an upstream.
    Upstream,
    /// A budget cannot measure it, has no key to charge, or is too small for it.
    Budget,
}

/// The solver for one policy in one environment.
#[derive(Debug)]
pub struct Solver {
    policy: Policy,
    environment: String,
    /// Whether it solves the pinned actions, as for a gate whose upstream fits, and no others.
    is_for_pins: bool,
    found: OnceLock<cases::Found>,
    denials: OnceLock<Vec<denials::Denial>>,
    /// The actions for which a search for denials or for other keys gave up.
    half_searched: Mutex<BTreeSet<String>>,
    interrupted: Arc<AtomicBool>,
}

impl Solver {
    /// A solver. The search runs when [`Solver::cases`] is first called.
    pub fn new(policy: &Policy, environment: &str) -> Solver {
        let (found, denials, half_searched, interrupted) = Default::default();
        Solver {
            policy: policy.clone(),
            environment: environment.into(),
            is_for_pins: false,
            found,
            denials,
            half_searched,
            interrupted,
        }
    }

    /// Once this flag is set, searches end early, and what they give is incomplete.
    pub(crate) fn stopped_by(self, interrupted: &Arc<AtomicBool>) -> Solver {
        Solver { interrupted: Arc::clone(interrupted), ..self }
    }

    pub(crate) fn for_pins(self) -> Solver {
        Solver { is_for_pins: true, ..self }
    }

    pub(crate) fn interrupt(&self) -> &Arc<AtomicBool> {
        &self.interrupted
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// One case for each action, rule and deciding grant that can run, in the order written.
    ///
    /// Where grants overlap, it prefers an input that no other grant serves. Amounts that a budget
    /// measures are small, and positive if the rules allow. The policy-change action has no case.
    pub fn cases(&self) -> &[Case] {
        &self.found.get_or_init(|| self.find_cases()).cases
    }

    /// The rules for which the search gave up, each as the case that it would be. They have no
    /// arguments, so they cannot be played.
    pub(crate) fn unsolved(&self) -> &[Case] {
        &self.found.get_or_init(|| self.find_cases()).unsolved
    }

    /// An action for which a search for denials or for other keys has given up.
    pub(crate) fn half_searched(&self) -> Option<String> {
        lock(&self.half_searched).first().cloned()
    }

    /// The answer of such a search, if it has one.
    fn noting<T>(&self, action: &str, answer: Result<T, Unsolved>) -> Option<T> {
        if matches!(answer, Err(Unsolved::GaveUp)) {
            lock(&self.half_searched).insert(action.into());
        }
        answer.ok()
    }

    /// What a gate with an empty store makes of a proposal.
    pub fn evaluate(&self, proposal: &Proposal, now: Timestamp) -> Result<Case, Stop> {
        let mut case = self.evaluate_unbudgeted(proposal, now)?;
        let Some((authority, id)) = self.policy.authority().zip(case.grant_id.as_ref()) else {
            return Ok(case);
        };
        let charges = authority.charges(id, &proposal.arguments, &Delegations::new());
        for Charge { amount, limit, .. } in charges.map_err(|_| Stop::Budget)? {
            if case.effect_key.is_none() || amount > limit {
                return Err(Stop::Budget);
            }
            let fit = limit.unsigned_abs().checked_div(amount.unsigned_abs());
            case.room = case.room.min(fit.unwrap_or(u64::MAX));
        }
        Ok(case)
    }

    fn evaluate_unbudgeted(&self, proposal: &Proposal, now: Timestamp) -> Result<Case, Stop> {
        let Proposal { name, principal, arguments, task, .. } = proposal;
        let (resource, effect_key) = self.resolve(proposal).ok_or(Stop::Template)?;
        let mut grant_id = None;
        if let Some(authority) = self.policy.authority() {
            let (arguments, principal) = (arguments.clone(), principal.clone());
            let action =
                Action::new(name, arguments, principal, resource.clone(), &self.environment);
            let task = Task::Is(task.as_deref());
            let verdict = authority.evaluate(&action, task, None, &Delegations::new(), now);
            if !verdict.passed() {
                return Err(Stop::Authority(verdict.reason.to_string(), verdict.grant_id));
            }
            grant_id = verdict.grant_id;
        }
        let ruling = self.policy.decide(name, arguments);
        let entry = self.policy.entry(name).filter(|_| ruling.decision != Decision::Deny);
        let entry = entry.ok_or_else(|| Stop::Policy(ruling.reason.to_string()))?;
        if entry.pin.is_some() && !self.is_for_pins {
            return Err(Stop::Upstream);
        }
        Ok(Case {
            proposal: proposal.clone(),
            now,
            decision: ruling.decision,
            reason: ruling.reason.to_string(),
            resource,
            effect_key,
            grant_id,
            roles: ruling.roles().map(|(control, role)| (control.into(), role.into())).collect(),
            approvals_required: entry.approvals_required,
            max_attempts: entry.max_attempts,
            room: u64::MAX,
        })
    }

    /// The resource and the effect key, unless a template fails.
    fn resolve(&self, proposal: &Proposal) -> Option<(Option<String>, Option<String>)> {
        let Proposal { name, arguments, resource, .. } = proposal;
        if name == CHANGE_ACTION {
            let key = format!("{CHANGE_PREFIX}{}", arguments.get("to")?.as_str()?);
            return Some((resource.clone(), Some(key)));
        }
        let entry = self.policy.entry(name);
        let resource = match (resource, entry.and_then(|entry| entry.resource.as_ref())) {
            (None, Some(template)) => Some(template.resource(arguments).ok()?),
            _ => resource.clone(),
        };
        let effect = entry.and_then(|entry| entry.effect.as_ref());
        let key =
            effect.map(|it| it.effect_key(arguments, resource.as_deref())).transpose().ok()?;
        let reserved = key.as_ref().is_some_and(|key| key.starts_with(CHANGE_PREFIX));
        (!reserved).then_some((resource, key))
    }
}

/// A concrete value that the pattern matches.
pub fn instance(pattern: &Pattern) -> String {
    glob::Glob::from(pattern).filled(INVENTED, 1)
}

/// Whether there is a value that `pattern` matches and none of `others` does. It builds such values
/// and matches them itself, so it does not share a mistake with the kernel's rule for containment.
pub(crate) fn reaches_beyond(pattern: &Pattern, others: &[Pattern]) -> bool {
    let own = glob::Glob::from(pattern);
    let mut values =
        values::FILLERS.iter().flat_map(|it| values::DEPTHS.map(|n| own.filled(it, n)));
    values.any(|value| others.iter().all(|other| !glob::Glob::from(other).matches(&value)))
}
