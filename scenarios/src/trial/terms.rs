//! What the policy says of a call, written into its step so that the checks need no policy.
//!
//! It uses the policy's loader and evaluator alone. Where it cannot tell, it claims nothing.

use ctrlrun_harness::internal::{Sandbox, Settings, Shared};
use ctrlrun_kernel::internal::authority::COUNT;
use ctrlrun_kernel::{Action, Decision, Grant, Policy};
use ctrlrun_model::internal::protocol::{
    Call, Capability, Entry, Hook, Identity, Instruction, Op, Who,
};
use ctrlrun_model::internal::{
    Charge, Child, Denial, Event, GrantTerms, History, Ruling, Step, Terms,
};
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::containment::standing;
use crate::driver::principal;

/// The resource and the effect key that the policy's templates give, unless one of them fails.
pub fn from_templates(policy: &Policy, call: &Call) -> Option<(Option<String>, Option<String>)> {
    let (entry, arguments) = (policy.entry(&call.action), &call.arguments.values);
    let resource = match entry.and_then(|it| it.resource.as_ref()) {
        Some(template) => Some(template.resource(arguments).ok()?),
        None => call.resource.clone(),
    };
    let key = entry.and_then(|it| it.effect.as_ref());
    let key = key.map(|it| it.effect_key(arguments, resource.as_deref())).transpose().ok()?;
    Some((resource, key))
}

/// What the terms of a step follow from.
#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    pub policy: &'a Policy,
    pub shared: &'a Shared,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub delegations: &'a [Delegation],
}

#[derive(Clone)]
pub struct Delegation {
    pub id: String,
    pub parent: String,
    pub grant: Grant,
}

/// The terms of a step that is about to be played in this sandbox.
pub fn of(step: &Step, policy: &Policy, sandbox: &Sandbox) -> Terms {
    let (shared, settings, now) = (sandbox.shared(), sandbox.settings(), sandbox.now());
    Circumstances { policy, shared, settings, now, delegations: &made(sandbox.history()) }
        .terms(step)
}

/// The delegations that the subject has made on its current store.
fn made(history: &History) -> Vec<Delegation> {
    let asked = history.current().iter().filter_map(Event::asked);
    let made = asked.filter_map(|asked| {
        let (parent, grant, _) = asked.step.op.delegation()?;
        let id = history.reply(asked.id)?.as_ref().ok()?.get("delegation")?.as_str()?.into();
        Some(Delegation { id, parent: parent.into(), grant: Grant::from_json(grant).ok()? })
    });
    made.collect()
}

impl<'a> Circumstances<'a> {
    pub fn terms(self, step: &Step) -> Terms {
        match &step.op {
            Op::Call(call) if self.shared.can(Capability::Policy) => self.of_call(step, call),
            Op::Call(call) => Terms { key: call.effect_key.clone(), ..Terms::default() },
            Op::Delegate { parent, grant, by } | Op::Hop { parent, grant, by, .. } => {
                self.of_delegation(parent, grant, by)
            }
            _ => Terms { receipts: step.terms.receipts.clone(), ..Terms::default() },
        }
    }

    fn of_call(self, step: &Step, call: &Call) -> Terms {
        let (policy, can) = (self.policy, |capability| self.shared.can(capability));
        let decided = policy.decide(&call.action, &call.arguments.values);
        let ruling = match decided.decision {
            Decision::Allow => Ruling::Allow,
            Decision::Approve => Ruling::Approve,
            _ => Ruling::Deny(Denial::Rules),
        };
        let named = match call.entry {
            Entry::Execute => Some((call.resource.clone(), call.effect_key.clone())),
            Entry::Protect | Entry::Wait => from_templates(policy, call),
        };
        let Some((resource, key)) = named else {
            return Terms { ruling, is_partial: true, ..Terms::default() };
        };
        let entry = policy.entry(&call.action);
        let mut terms = Terms {
            key,
            ruling,
            resource: resource.clone(),
            quorum: entry.map_or(1, |it| it.approvals_required),
            roles: decided.roles().map(|(_, role)| role.into()).collect(),
            max_attempts: entry
                .and_then(|it| it.max_attempts)
                .filter(|_| can(Capability::Ceilings)),
            is_partial: entry.is_some_and(|it| it.pin.is_some()),
            ..Terms::default()
        };
        let identity = &self.settings.identity;
        if identity.is_none() && call.principal.is_none() {
            terms.ruling = Ruling::Deny(Denial::NoPrincipal);
        }
        let is_graded = policy.authority().is_some() && can(Capability::Authority);
        let caller = caller(step, call, identity).filter(|_| is_graded);
        if let (Some(caller), Ruling::Allow | Ruling::Approve) = (caller, terms.ruling) {
            let (arguments, environment) =
                (call.arguments.values.clone(), &self.settings.environment);
            let action =
                Action::new(&call.action, arguments, principal(&caller), resource, environment);
            match self.chains(&action, call) {
                Ok(chains) => terms.chains = chains,
                Err(_) if call.hop.is_some() => terms.ruling = Ruling::Deny(Denial::OutsideHop),
                Err(denial) => terms.ruling = Ruling::Deny(denial),
            }
        }
        // A budget may refuse a call that it cannot measure, or that has no key to charge.
        let is_measured = |it: &GrantTerms| {
            let budgets = self.grant(&it.id).map_or(0, |grant| grant.budgets.len());
            budgets == 0 || (budgets == it.charges.len() && terms.key.is_some())
        };
        terms.is_partial |=
            can(Capability::Budgets) && !terms.chains.iter().flatten().all(is_measured);
        terms
    }

    fn of_delegation(self, parent: &str, child: &Value, by: &Who) -> Terms {
        let chain = self.chain(parent, &Map::new());
        let most = self.policy.authority().map_or(0, |authority| authority.max_depth());
        let permits = |it: &&Grant| {
            it.delegable
                && chain.len() <= most
                && !it.is_expired(self.now)
                && it.subject.matches(&principal(by))
        };
        let child = match self.grant(parent).filter(permits) {
            Some(parent) => Grant::from_json(child).ok().and_then(|child| standing(&child, parent)),
            None => Some(Child::NotPermitted),
        };
        Terms { chains: vec![chain], child, ..Terms::default() }
    }

    /// A root grant, or a delegation.
    pub fn grant(self, id: &str) -> Option<&'a Grant> {
        let delegated = self.delegations.iter().find(|it| it.id == id).map(|it| &it.grant);
        delegated.or(self.policy.authority()?.root(id).map(|root| &root.grant))
    }

    fn chains(self, action: &Action, call: &Call) -> Result<Vec<Vec<GrantTerms>>, Denial> {
        let Some(authority) = self.policy.authority() else { return Ok(Vec::new()) };
        let roots =
            authority.grants_for(&action.name).into_iter().map(|it| (it.id.as_str(), &it.grant));
        let delegated = self.delegations.iter().map(|it| (it.id.as_str(), &it.grant));
        let mut serving: Vec<_> = roots.chain(delegated).collect();
        if let Some(hop) = &call.hop {
            serving.retain(|(id, _)| id == hop && authority.root(id).is_none());
        }
        let task = call.task.as_deref();
        let mut keep = |denial, serves: &dyn Fn(&Grant) -> bool| {
            serving.retain(|(_, grant)| serves(grant));
            if serving.is_empty() { Err(denial) } else { Ok(()) }
        };
        keep(Denial::NoGrant, &|it| {
            it.mismatch(action).is_none() && it.accepts(&action.arguments)
        })?;
        keep(Denial::GrantExpired, &|it| !it.is_expired(self.now))?;
        keep(Denial::OffTask, &|it| !self.shared.can(Capability::Tasks) || it.serves(task))?;

        // Of several roots that serve a call, the one with the smallest id decides it.
        let first_root =
            serving.iter().map(|it| it.0).filter(|id| authority.root(id).is_some()).min();
        serving.retain(|(id, _)| authority.root(id).is_none() || Some(*id) == first_root);
        Ok(serving.into_iter().map(|(id, _)| self.chain(id, &action.arguments)).collect())
    }

    /// A grant and then its ancestors, with what each charges a call that has these arguments.
    fn chain(self, id: &str, arguments: &Map<String, Value>) -> Vec<GrantTerms> {
        let terms = |id: &str| {
            let grant = self.grant(id);
            let charging = grant.filter(|_| self.shared.can(Capability::Budgets));
            GrantTerms {
                id: id.into(),
                charges: charging.map_or(Vec::new(), |it| charges(it, arguments)),
                expires_at: grant.and_then(|it| Some(it.expires_at.as_ref()?.at())),
            }
        };
        let parent =
            |id: &&str| Some(self.delegations.iter().find(|it| it.id == *id)?.parent.as_str());
        // A subject that gives out an id twice could close a circle.
        std::iter::successors(Some(id), parent)
            .take(self.delegations.len() + 1)
            .map(terms)
            .collect()
    }
}

/// None where it is nobody, or is known only to whoever verifies a token.
fn caller(step: &Step, call: &Call, identity: &Option<Identity>) -> Option<Who> {
    match (identity, step.provided(Hook::Identity)) {
        (None, _) => call.principal.clone(),
        (Some(Identity::Remote), Some(Instruction::Return(who))) => {
            serde_json::from_value(who.clone()).ok()
        }
        _ => None,
    }
}

fn charges(grant: &Grant, arguments: &Map<String, Value>) -> Vec<Charge> {
    let charges = grant.budgets.iter().filter_map(|budget| {
        let metric = budget.metric.clone();
        let amount = if metric == COUNT { 1 } else { arguments.get(&metric)?.as_u64()? };
        Some(Charge {
            metric,
            amount,
            limit: (&budget.limit).try_into().ok()?,
            window: budget.window,
        })
    });
    charges.collect()
}
