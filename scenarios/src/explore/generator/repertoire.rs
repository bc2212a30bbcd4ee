//! The calls that histories are made from, solved once for a run.

use std::sync::OnceLock;

use ctrlrun_harness::internal::Shared;
use ctrlrun_model::internal::protocol::{Capability, Who};
use serde_json::Value;

use crate::playable::can_play;
use crate::script::CallOperation;
use crate::solved_policy::SolvedPolicy;
use crate::solver::{Case, INVENTED, Proposal};
use crate::trial::who;

/// Enough other keys to fill a small budget twice.
const SIBLINGS: usize = 9;
/// What every language holds exactly. Named scenarios try the integers beyond.
const LARGEST: i128 = 1 << 53;
/// An argument that no rule or template reads.
const IDLE: &str = "ctrlrun_verify_spare";

pub struct Repertoire<'a> {
    policy: &'a SolvedPolicy,
    /// Those that the subject can play.
    pub cases: Vec<&'a Case>,
    pub denied: Vec<CallOperation>,
    families: Vec<OnceLock<Family>>,
}

/// A case, and the calls that are close to it.
pub struct Family {
    /// The case itself, and then the same under other keys.
    pub calls: Vec<CallOperation>,
    /// Other values for an argument. Some keep the rule, and some lead to another.
    pub changes: Vec<(String, Value)>,
    /// Other agents and users who may make it.
    pub callers: Vec<Who>,
}

fn call(proposal: &Proposal) -> CallOperation {
    CallOperation {
        action: proposal.name.clone(),
        arguments: proposal.arguments.clone(),
        by: Some(who(&proposal.principal)),
        task: proposal.task.clone(),
        resource: proposal.resource.clone(),
        ..CallOperation::default()
    }
}

impl<'a> Repertoire<'a> {
    pub fn new(policy: &'a SolvedPolicy, subject: &Shared) -> Self {
        let cases = policy.solver.cases().iter().filter(|case| can_play(subject, policy, case));
        let cases: Vec<_> = cases.collect();
        let denials = subject.can(Capability::Policy).then(|| policy.solver.denials());
        let denied = denials.into_iter().flatten().map(|(proposal, ..)| call(proposal));
        Self {
            policy,
            denied: denied
                .filter(|it| it.task.is_none() || subject.can(Capability::Tasks))
                .collect(),
            families: cases.iter().map(|_| OnceLock::new()).collect(),
            cases,
        }
    }

    /// That of the case at this place.
    pub fn family(&self, at: usize) -> &Family {
        self.families[at].get_or_init(|| {
            let case = self.cases[at];
            let siblings = self.policy.solver.siblings(case, SIBLINGS);
            let calls = [case].into_iter().chain(&siblings).map(|it| call(&it.proposal));
            Family {
                calls: calls.collect(),
                changes: self.changes(case),
                callers: self.callers(case),
            }
        })
    }

    fn callers(&self, case: &Case) -> Vec<Who> {
        let (mut agent, mut user) = (case.proposal.clone(), case.proposal.clone());
        agent.principal.agent += "-2";
        *user.principal.user.get_or_insert(INVENTED.into()) += "-2";
        let is_served = |it: &Proposal| self.policy.solver.evaluate(it, case.now).is_ok();
        [agent, user].into_iter().filter(is_served).map(|it| who(&it.principal)).collect()
    }

    fn changes(&self, case: &Case) -> Vec<(String, Value)> {
        let (solver, own) = (&self.policy.solver, &case.proposal);
        let others = self.cases.iter().map(|it| (&it.proposal.name, &it.proposal.arguments));
        let others = others.chain(self.denied.iter().map(|it| (&it.action, &it.arguments)));
        let others: Vec<_> = others.filter(|(action, _)| **action == own.name).collect();
        let mut changes = vec![(IDLE.into(), 1.into()), (IDLE.into(), 2.into())];
        for (name, value) in &own.arguments {
            let mut values = Vec::from_iter(others.iter().filter_map(|it| it.1.get(name)).cloned());
            values.extend(solver.changed(case, name).map(|it| it.proposal.arguments[name].clone()));
            if let Some(((low, high), own)) = solver.range(case, name).zip(value.as_i64()) {
                let numbers = [
                    low.saturating_sub(1),
                    low,
                    high,
                    high.saturating_add(1),
                    2 * i128::from(own),
                    3 * i128::from(own),
                ];
                let usable = |it: &i128| (0..=LARGEST).contains(it);
                values.extend(numbers.into_iter().filter(usable).map(|it| Value::from(it as i64)));
            }
            for change in values.into_iter().filter(|it| it != value).map(|it| (name.clone(), it)) {
                if !changes.contains(&change) {
                    changes.push(change);
                }
            }
        }
        changes
    }
}
