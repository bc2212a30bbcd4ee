//! What the policy says of a call, written into its step so that the checks need no policy.
//!
//! It uses the policy's loader and evaluator alone. Where it cannot tell, it claims nothing.

use ctrlrun_harness::internal::Sandbox;
use ctrlrun_kernel::internal::authority::COUNT;
use ctrlrun_kernel::{Action, Decision, Grant, Policy};
use ctrlrun_model::internal::protocol::{
    Call, Capability, Entry, Hook, Identity, Instruction, Op, Who,
};
use ctrlrun_model::internal::{Charge, Denial, Event, GrantTerms, History, Ruling, Step, Terms};
use serde_json::{Map, Value};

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

pub fn of(step: &Step, policy: &Policy, sandbox: &Sandbox) -> Terms {
    let Some(call) = step.call() else { return Terms::default() };
    let can = |capability| sandbox.shared().can(capability);
    if !can(Capability::Policy) {
        return Terms { key: call.effect_key.clone(), ..Terms::default() };
    }
    let ruling = match policy.decide(&call.action, &call.arguments.values).decision {
        Decision::Allow => Ruling::Allow,
        Decision::Approve => Ruling::Approve,
        _ => Ruling::Deny(Denial::Rules),
    };
    let named = match call.entry {
        Entry::Execute => Some((call.resource.clone(), call.effect_key.clone())),
        Entry::Protect | Entry::Wait => from_templates(policy, call),
    };
    let Some((resource, key)) = named else { return Terms { ruling, ..Terms::default() } };
    let mut terms = Terms { key, ruling, chains: Vec::new() };
    let identity = &sandbox.settings().identity;
    if identity.is_none() && call.principal.is_none() {
        terms.ruling = Ruling::Deny(Denial::NoPrincipal);
    }
    let is_graded = policy.authority().is_some() && can(Capability::Authority);
    let caller = caller(step, call, identity).filter(|_| is_graded);
    if let (Some(caller), Ruling::Allow | Ruling::Approve) = (caller, terms.ruling) {
        let (arguments, environment) =
            (call.arguments.values.clone(), &sandbox.settings().environment);
        let action =
            Action::new(&call.action, arguments, principal(&caller), resource, environment);
        match chains(&action, call.task.as_deref(), policy, sandbox) {
            Ok(chains) => terms.chains = chains,
            Err(denial) => terms.ruling = Ruling::Deny(denial),
        }
    }
    terms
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

struct Delegation<'h> {
    id: &'h str,
    parent: &'h str,
    grant: Grant,
}

/// Those that the subject has made on its current store.
fn delegations(history: &History) -> Vec<Delegation<'_>> {
    let asked = history.current().iter().filter_map(Event::asked);
    let made = asked.filter_map(|asked| {
        let Op::Delegate { parent, grant, .. } = &asked.step.op else { return None };
        let id = history.reply(asked.id)?.as_ref().ok()?.get("delegation")?.as_str()?;
        Some(Delegation { id, parent, grant: Grant::from_json(grant).ok()? })
    });
    made.collect()
}

fn chains(
    action: &Action,
    task: Option<&str>,
    policy: &Policy,
    sandbox: &Sandbox,
) -> Result<Vec<Vec<GrantTerms>>, Denial> {
    let Some(authority) = policy.authority() else { return Ok(Vec::new()) };
    let (made, can) = (delegations(sandbox.history()), |it| sandbox.shared().can(it));
    let roots =
        authority.grants_for(&action.name).into_iter().map(|it| (it.id.as_str(), &it.grant));
    let mut serving: Vec<_> = roots.chain(made.iter().map(|it| (it.id, &it.grant))).collect();
    let mut keep = |denial, serves: &dyn Fn(&Grant) -> bool| {
        serving.retain(|(_, grant)| serves(grant));
        if serving.is_empty() { Err(denial) } else { Ok(()) }
    };
    keep(Denial::NoGrant, &|it| it.mismatch(action).is_none() && it.accepts(&action.arguments))?;
    keep(Denial::GrantExpired, &|it| !it.is_expired(sandbox.now()))?;
    keep(Denial::OffTask, &|it| !can(Capability::Tasks) || it.serves(task))?;

    // Of several roots that serve a call, the one with the smallest id decides it.
    let first_root = serving.iter().map(|it| it.0).filter(|id| authority.root(id).is_some()).min();
    serving.retain(|(id, _)| authority.root(id).is_none() || Some(*id) == first_root);
    let terms = |id: &str| {
        let delegated = made.iter().find(|it| it.id == id).map(|it| &it.grant);
        let grant = delegated.or(authority.root(id).map(|root| &root.grant));
        let grant = grant.filter(|_| can(Capability::Budgets));
        GrantTerms {
            id: id.into(),
            charges: grant.map_or(Vec::new(), |it| charges(it, &action.arguments)),
        }
    };
    let parent = |id: &&str| made.iter().find(|it| it.id == *id).map(|it| it.parent);
    // A subject that gives out an id twice could close a circle.
    let chain =
        |id| std::iter::successors(Some(id), parent).take(made.len() + 1).map(terms).collect();
    Ok(serving.into_iter().map(|(id, _)| chain(id)).collect())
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
