//! Making and revoking delegations.

use super::Obstacle::{self, Certain, Possible};
use super::{Allowed, Barrier, Coverage, Rule, Shown, State, Transition};
use crate::history::Asked;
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
    let barrier = match (terms.child, revocation) {
        (Some(Child::Wider), _) => Barrier::Wider,
        (Some(Child::MoreTasks), _) => Barrier::MoreTasks,
        (Some(Child::NotPermitted), _) | (_, Some(Certain(_))) => Barrier::NoRightToDelegate,
        (child, revocation) => {
            let coverage = Coverage::from(Transition::Delegates) | Rule::Delegations;
            let may_refuse = child.is_none() || revocation.is_some();
            return (Allowed::under(Rule::Delegations).or(
                Shown::Succeeds,
                state.clone(),
                coverage,
            ))
            .or_if(may_refuse, Shown::RefusedAnyhow, state, Coverage::default());
        }
    };
    Allowed::barred(barrier, state)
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
