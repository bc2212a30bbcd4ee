//! Making and revoking delegations, and hops.

use super::Obstacle::{self, Certain, Possible};
use super::{Allowed, Barrier, Coverage, Rule, Shown, State, Transition};
use crate::history::Asked;
use crate::protocol::Op;
use crate::step::StepId;
use crate::terms::{Child, GrantTerms};

impl State {
    pub fn is_revoked(&self, delegation: &str) -> bool {
        self.revoked.contains_key(delegation)
    }

    /// Authority is checked first and nothing is locked for it, so a revocation binds only the steps
    /// that came after it was acknowledged.
    pub(super) fn revocation(&self, chain: &[GrantTerms], came: StepId) -> Option<Obstacle> {
        let binds = *chain.iter().filter_map(|grant| self.revoked.get(&grant.id)).min()?;
        Some(if binds <= came { Certain } else { Possible }(Barrier::Revoked))
    }
}

pub fn delegate(state: &State, asked: &Asked) -> Allowed {
    let terms = &asked.step.terms;
    let revocation = terms.chains.first().and_then(|chain| state.revocation(chain, asked.id));
    let is_hop = matches!(asked.step.op, Op::Hop { .. });
    let barrier = match (terms.child, revocation) {
        (Some(Child::Wider), _) => Barrier::Wider,
        (Some(Child::MoreTasks), _) => Barrier::MoreTasks,
        (Some(Child::NotPermitted), _) | (_, Some(Certain(_))) => Barrier::NoRightToDelegate,
        (child, revocation) => {
            let (made, rule) = match is_hop {
                true => (Transition::Hops, Rule::Hops),
                false => (Transition::Delegates, Rule::Delegations),
            };
            let may_refuse = child.is_none() || revocation.is_some();
            return (Allowed::under(rule).or(
                Shown::Succeeds,
                state.clone(),
                Coverage::from(made) | rule,
            ))
            .or_if(may_refuse, Shown::RefusedAnyhow, state, Coverage::default());
        }
    };
    Allowed::barred(if is_hop { Barrier::NoRightToHop } else { barrier }, state)
}

pub fn revoke(state: &State, delegation: &str, before: StepId) -> Allowed {
    let revoked = state.with(|next| {
        let binds = next.revoked.entry(delegation.into()).or_insert(before);
        *binds = before.min(*binds);
    });
    (Allowed::under(Rule::Revoked).or(Shown::Succeeds, revoked, Transition::Revokes)).or_if(
        state.is_revoked(delegation),
        Shown::RefusedAnyhow,
        state,
        Coverage::default(),
    )
}
