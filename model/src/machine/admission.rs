//! Whether a call runs. If several things stand in its way, it may be refused for any of them.

use serde_json::Value;

use super::Obstacle::{self, Certain, Possible};
use super::approvals::outside_state;
use super::{
    Act, Allowed, Approval, Barrier, Coverage, Key, Phase, Rule, Setup, Shown, State, Status,
    Transition, after,
};
use crate::history::Asked;
use crate::protocol::{Hook, Instruction};
use crate::step::{Step, StepId};
use crate::terms::{Denial, GrantTerms, Ruling};

/// How a call comes to the gate.
#[derive(Clone, Copy)]
pub struct Entry<'h> {
    pub presented: Option<&'h str>,
    /// The id that a request of its own gets.
    pub request: Option<&'h str>,
    /// The call itself, or the first step that was asked after it was woken.
    pub came: StepId,
}

pub fn admit(state: &State, asked: &Asked, entry: Entry, setup: &Setup) -> Allowed {
    let terms = &asked.step.terms;
    let mut allowed = Allowed::default();
    if let Ruling::Deny(denial) = terms.ruling {
        allowed = Allowed::barred(barrier_of(denial), state);
    } else {
        let key = terms.key.as_ref().and_then(|name| state.keys.get(name));
        let mut obstacles = approval_obstacles(state, asked, entry);
        obstacles.extend(scope_obstacle(&asked.step, entry.came != asked.id));
        obstacles.extend(key.iter().flat_map(|key| key.obstacles(asked.at, terms.max_attempts)));
        // A call that has met doubt, and has not ended it, need not look at its key again.
        obstacles.extend(
            state.consulted.get(&asked.id).copied().flatten().map(|_| Possible(Barrier::InDoubt)),
        );
        let chains = choose_chains(state, asked, entry.came, &mut obstacles);
        let mut of_budgets = Vec::new();
        for chain in &chains {
            let (own, coverage) = state.weigh(chain, asked.at, setup);
            if obstacles.iter().chain(&own).all(|it| it.certain().is_none()) {
                let (running, shown) = run(state, asked, entry, chain);
                allowed = allowed.or(Shown::Runs, running, shown | coverage);
            }
            of_budgets.extend(own);
        }
        obstacles.extend(of_budgets);
        if allowed.outcomes.is_empty() {
            allowed.barriers = obstacles.iter().filter_map(|it| it.certain()).collect();
        }
        allowed.duties = duties(state, asked, entry, key);
        let is_spent = allowed.barriers.contains(&Barrier::Spent);
        for barrier in obstacles.into_iter().map(Obstacle::barrier) {
            if !is_preempted(barrier, is_spent, state, asked) {
                allowed = refuse(allowed, barrier, state, asked, entry, setup);
            }
        }
    }
    allowed.or_if(terms.is_partial, Shown::RefusedAnyhow, state, Coverage::default())
}

fn barrier_of(denial: Denial) -> Barrier {
    match denial {
        Denial::Rules => Barrier::Denied,
        Denial::NoPrincipal => Barrier::NoPrincipal,
        Denial::NoGrant => Barrier::NoGrant,
        Denial::GrantExpired => Barrier::GrantExpired,
        Denial::OffTask => Barrier::OffTask,
        Denial::OutsideHop => Barrier::OutsideHop,
    }
}

fn approval_obstacles(state: &State, asked: &Asked, entry: Entry) -> Vec<Obstacle> {
    let outside = outside_state(&asked.step).err();
    match (asked.step.terms.ruling, entry.presented) {
        (Ruling::Approve, None) => vec![Certain(outside.unwrap_or(Barrier::NeedsApproval))],
        (Ruling::Approve, Some(id)) => match state.approvals.get(id) {
            Some(approval) => approval.obstacles(asked),
            None => vec![Certain(Barrier::OtherAction)],
        },
        // An allowed call has no use for either, and a gate may ignore them.
        (_, presented) => presented
            .map(|_| Barrier::OtherAction)
            .into_iter()
            .chain(outside)
            .map(Possible)
            .collect(),
    }
}

fn scope_obstacle(step: &Step, has_waited: bool) -> Option<Obstacle> {
    let patterns = match step.provided(Hook::Scope)? {
        Instruction::Return(answer) => answer["resources"].as_array(),
        _ => None,
    };
    let patterns: Option<Vec<_>> = patterns.and_then(|it| it.iter().map(Value::as_str).collect());
    let barrier = match (patterns, &step.terms.resource) {
        (None, _) => Barrier::ScopeUnknown,
        // The model matches no patterns.
        (Some(patterns), Some(_)) if patterns.iter().any(|it| it.contains('*')) => {
            return Some(Possible(Barrier::OutOfScope));
        }
        (Some(patterns), Some(resource)) if patterns.contains(&resource.as_str()) => return None,
        _ => Barrier::OutOfScope,
    };
    Some(Certain(match step.terms.ruling {
        _ if has_waited => Barrier::WaitedOutOfScope,
        Ruling::Allow if step.terms.key.is_none() => Barrier::KeylessOutOfScope,
        _ => barrier,
    }))
}

/// The chains that the gate may charge the call to. One that needs no grant has an empty one.
fn choose_chains<'h>(
    state: &State,
    asked: &'h Asked,
    came: StepId,
    obstacles: &mut Vec<Obstacle>,
) -> Vec<&'h [GrantTerms]> {
    let chains = &asked.step.terms.chains;
    if chains.is_empty() {
        return vec![&[]];
    }
    let revocations = chains.iter().map(|chain| (chain.as_slice(), state.revocation(chain, came)));
    let usable = revocations.clone().filter(|(_, it)| !matches!(it, Some(Certain(_))));
    let usable: Vec<_> = usable.map(|(chain, _)| chain).collect();
    if revocations.clone().all(|(_, revocation)| revocation.is_some()) {
        let barrier =
            if asked.step.presents_a_hop() { Barrier::HopRevoked } else { Barrier::Revoked };
        obstacles.insert(0, if usable.is_empty() { Certain } else { Possible }(barrier));
    }
    usable
}

/// The rules that say that this call gets through, where nothing stands in its way.
fn duties(state: &State, asked: &Asked, entry: Entry, key: Option<&Key>) -> Vec<Rule> {
    let approval = entry.presented.and_then(|id| state.approvals.get(id));
    let quorum = approval.map(Approval::duty).filter(|it| *it == Rule::QuorumRefusals);
    let is_resolved = key.is_some_and(|key| key.phase == Phase::Failed { is_resolved: true });
    let resolution = is_resolved || state.consulted.contains_key(&asked.id);
    quorum.into_iter().chain(resolution.then_some(Rule::DoubtRefusals)).collect()
}

/// A spent approval is named ahead of the key, and a hook that knows is asked before doubt is.
fn is_preempted(barrier: Barrier, is_spent: bool, state: &State, asked: &Asked) -> bool {
    use Barrier::*;
    let knows = matches!(
        asked.step.provided(Hook::Reconcile).map(Act::reconciling),
        Some(Act::Reconcile(Some(_)))
    );
    match barrier {
        // The approval may have been spent after the call had met the doubt.
        InDoubt if state.consulted.get(&asked.id).is_some_and(Option::is_some) => false,
        Committed | Running | Suspended => is_spent,
        Lapsed | InDoubt | AfterError | AfterRequest => {
            is_spent || (knows && !state.consulted.contains_key(&asked.id))
        }
        _ => false,
    }
}

fn refuse(
    allowed: Allowed,
    barrier: Barrier,
    state: &State,
    asked: &Asked,
    entry: Entry,
    setup: &Setup,
) -> Allowed {
    let name = asked.step.terms.key.as_deref().unwrap_or_default();
    let next = state.with(|next| {
        if let (Barrier::NeedsApproval, Some(id)) = (barrier, entry.request) {
            next.approvals.insert(id.into(), Approval::requested_by(asked, setup));
        }
    });
    let mut choices = Vec::new();
    if next.keys.get(name).is_some_and(|key| key.may_have_lapsed(asked.at)) {
        choices.push(next.giving_up(name));
    }
    // A gate may reserve, and so spend the approval, before it looks at the attempt's number.
    if barrier == Barrier::Ceiling {
        choices.push(next.with(|it| _ = it.spend(asked, entry)));
    }
    if barrier != Barrier::Lapsed {
        choices.insert(0, next);
    }
    choices.into_iter().fold(allowed, |all, state| all.or(Shown::Refused(barrier), state, barrier))
}

impl State {
    fn spend(&mut self, asked: &Asked, entry: Entry) -> Option<Coverage> {
        let id = entry.presented.filter(|_| asked.step.terms.ruling == Ruling::Approve)?;
        let approval = self.approvals.get_mut(id).filter(|it| it.status == Status::Granted)?;
        approval.status = Status::Spent;
        Some(approval.coverage(asked.at))
    }
}

fn run(state: &State, asked: &Asked, entry: Entry, chain: &[GrantTerms]) -> (State, Coverage) {
    let mut next = state.clone();
    let coverage = (next.spend(asked, entry).unwrap_or_default() | Rule::Runs)
        .when(entry.came != asked.id, Transition::Waited)
        .when(
            entry.came != asked.id && asked.step.call().is_some_and(|it| it.task.is_some()),
            Rule::WaitingTask,
        )
        .when(chain.len() > 1, Transition::Delegated)
        .when(asked.step.presents_a_hop(), Transition::UnderHop);
    let Some(name) = &asked.step.terms.key else { return (next, coverage | Transition::Keyless) };
    let before = next.keys.remove(name);
    let is_resolved =
        before.as_ref().is_some_and(|it| it.phase == Phase::Failed { is_resolved: true });
    let (attempts, abandoned) =
        before.map_or((1, Vec::new()), |it| (it.attempts + 1, it.abandoned));
    let lease = after(asked.at, asked.lease);
    let key = Key {
        phase: Phase::Running { is_resumed: false },
        attempts,
        holder: asked.id,
        lease: (lease, lease),
        grants: chain.iter().map(|grant| (grant.id.clone(), grant.expires_at)).collect(),
        abandoned,
        closed_by: None,
    };
    next.keys.insert(name.clone(), key);
    next.executing.insert(asked.id, (name.clone(), asked.id));
    next.charge(chain, asked.id, name, asked.at);
    let attempt = match attempts {
        1 => Transition::FirstAttempt,
        2 => Transition::SecondAttempt,
        _ => Transition::LaterAttempt,
    };
    (next, (coverage | attempt).when(is_resolved, Transition::AfterResolution))
}
