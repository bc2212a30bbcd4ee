//! Delegations under the main case's grant: narrower ones, wider ones, and their revocation.

use ctrlrun_kernel::Grant;
use ctrlrun_kernel::internal::authority::COUNT;
use ctrlrun_model::internal::protocol::{Capability, Who};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::aims::Feature::*;
use super::draft::Draft;
use crate::names::{STRANGER, is_literal};
use crate::script::{CallOperation, Operation, Parent, ScriptStep};
use crate::solved_policy::remove;
use crate::trial::{Delegation, Handover, YEAR, who};

const DELEGATES: usize = 4;
/// Shorter than a lease, between that and an approval's life, and longer than both.
const LIVES_IN_MINUTES: [i64; 3] = [3, 10, 120];

/// The agent that a delegation names, acting for the same user as this caller.
fn delegate(delegation: &Delegation, caller: &Who) -> Who {
    let agent = delegation.grant.subject.agent.as_ref().map(ToString::to_string);
    Who { agent: agent.unwrap_or_default(), ..caller.clone() }
}

/// A pattern that matches this text alone, if one can be written.
fn literal(text: &Option<String>) -> Option<Value> {
    text.as_ref().filter(|it| is_literal(it)).map(|it| json!([it]))
}

impl Draft<'_> {
    pub fn hand_to_delegate(&mut self, call: &mut CallOperation) {
        let chosen = self.dice.pick(&self.forecast.delegations).filter(|_| self.dice.chance(70));
        if let Some((delegation, caller)) = chosen.zip(call.by.as_ref()) {
            let (delegate, own) = (delegate(delegation, caller), delegation.id.clone());
            let owner = call.by.replace(delegate);
            if self.uses(Hops, 75) {
                // Now and then it is another's hop, or the caller has a root grant to fall back on.
                let other = self.dice.pick(&self.forecast.delegations).map(|it| it.id.clone());
                call.hop = other.filter(|_| self.dice.chance(20)).or(Some(own));
                call.by = owner.filter(|_| self.dice.chance(10)).or(call.by.take());
            }
        }
    }

    pub fn delegate(&mut self) -> Option<ScriptStep> {
        let (root_id, owner) = (self.case.grant_id.clone()?, who(&self.case.proposal.principal));
        let root =
            self.forecast.circumstances().grant(&root_id).filter(|it| it.delegable)?.to_json();
        let made = self.forecast.delegations.len();
        let later_first =
            self.forecast.delegations.iter().enumerate().map(|(at, it)| (1 + 2 * at, it));
        let below = self.dice.weighted(later_first).filter(|_| self.dice.chance(70));
        let (parent, mut by, mut grant) = match below {
            Some(it) => (Parent::Saved(it.id.clone()), delegate(it, &owner), it.grant.to_json()),
            None => (Parent::Root(root_id), owner.clone(), root.clone()),
        };
        let number = if self.dice.chance(85) { made % DELEGATES } else { self.dice.below(made) };
        grant["subject"] = json!({"agent": format!("ctrlrun-verify-helper-{}", number + 1)});
        if let Some(user) = &owner.user {
            grant["subject"]["user"] = json!(user);
        }
        match self.dice.below(if made == 0 { 16 } else { 8 }) {
            0 | 1 => self.widen(&mut grant, &root),
            2 if self.dice.chance(50) => by.agent = STRANGER.into(),
            _ => self.narrow(&mut grant),
        }
        Grant::from_json(&grant).ok()?;
        let save = Some(self.label("delegation"));
        let how = if self.uses(Hops, 70) { Handover::Hop } else { Handover::Delegation };
        Some(ScriptStep { save, ..Operation::Delegate { how, parent, grant, by }.into() })
    }

    fn narrow(&mut self, grant: &mut Value) {
        let life = self.dice.pick(LIVES_IN_MINUTES).filter(|_| self.uses(Clock, 45));
        if let Some(end) =
            life.and_then(|it| self.forecast.now.checked_add(SignedDuration::from_mins(it)).ok())
        {
            grant["expires_at"] = json!(end);
        }
        if self.case.effect_key.is_some() && self.uses(Budgets, 45) {
            let own =
                json!({"metric": COUNT, "limit": 1 + self.dice.below(2), "window": "PT7200S"});
            let inherited = grant["budgets"].as_array().into_iter().flatten().cloned();
            grant["budgets"] = inherited.chain([own]).collect();
        }
        let task = self.case.proposal.task.clone().filter(|_| self.subject.can(Capability::Tasks));
        if let Some(task) = literal(&task).filter(|_| self.dice.chance(35)) {
            grant["tasks"] = task;
        }
        if let Some(resource) = literal(&self.case.resource).filter(|_| self.dice.chance(15)) {
            grant["resources"] = resource;
        }
        if self.dice.chance(12) {
            grant["delegable"] = false.into();
        }
    }

    /// Beyond its parent in one way, and where possible still within the root.
    fn widen(&mut self, grant: &mut Value, root: &Value) {
        let is_graded = |key: &&str| match *key {
            "tasks" => self.subject.can(Capability::Tasks),
            "budgets" => self.subject.can(Capability::Budgets),
            _ => true,
        };
        let keys = ["expires_at", "budgets", "tasks", "resources", "constraints", "environments"]
            .into_iter()
            .filter(is_graded);
        let weighed = keys.map(|key| (if grant[key] == root[key] { 1 } else { 6 }, key));
        let Some(key) = self.dice.weighted(weighed.filter(|it| !grant[it.1].is_null())) else {
            return;
        };
        let end = grant[key].as_str().and_then(|it| it.parse::<jiff::Timestamp>().ok());
        match end.and_then(|it| it.checked_add(YEAR).ok()) {
            _ if grant[key] != root[key] && !root[key].is_null() => grant[key] = root[key].clone(),
            Some(later) if self.dice.chance(60) => grant[key] = json!(later),
            _ => {
                remove(grant, key);
                // A grant with no end cannot be delegable.
                grant["delegable"] = grant.get("expires_at").is_some().into();
            }
        }
    }

    /// A call by each of the latest delegates, under a fresh key.
    pub fn try_delegates(&mut self) {
        for at in (0..self.forecast.delegations.len()).rev().take(3) {
            let place = self.fresh_place();
            let mut call = self.plain_call(place);
            call.by = call.by.map(|caller| delegate(&self.forecast.delegations[at], &caller));
            call.hop = self.uses(Hops, 70).then(|| self.forecast.delegations[at].id.clone());
            self.cleared(call).map(|call| self.send(call.into()));
        }
    }

    pub fn revoke(&mut self) -> Option<ScriptStep> {
        let all = self.forecast.delegations.iter().map(|it| &it.id);
        let weighed = all.map(|id| (if self.forecast.state.is_revoked(id) { 1 } else { 5 }, id));
        Some(Operation::Revoke(self.dice.weighted(weighed)?.clone()).into())
    }
}
