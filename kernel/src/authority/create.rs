//! Who may delegate what.

use jiff::Timestamp;

use super::{Authority, Delegation, Delegations, Dimension, Grant};
use crate::{action::Principal, id, time};

/// Why a delegation is not created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DelegationRefusal {
    /// The creator's credential has expired.
    #[error("the creator's credential has expired")]
    PrincipalExpired,
    /// The parent is no grant, and no delegation that stands.
    #[error("the parent is unknown, revoked or a break-glass envelope")]
    UnknownParent,
    /// The parent, or its chain, no longer gives any authority.
    #[error("the parent, or a grant above it, has expired or is no longer valid")]
    ParentNotValid,
    /// The parent lacks `delegable: true`.
    #[error("the parent is not delegable")]
    ParentNotDelegable,
    /// The creator does not hold the parent.
    #[error("the creator does not match the parent's subject")]
    NotTheSubject,
    /// The chain would pass `max_delegation_depth`.
    #[error("the chain would be deeper than `max_delegation_depth`")]
    MaxDepth,
    /// The child is wider than the parent.
    #[error(
        "the grant is wider than its parent in `{0}`; a limit that is left out is not inherited"
    )]
    Containment(Dimension),
}

impl DelegationRefusal {
    /// The `reason` of the `DELEGATION_REJECTED` event.
    pub fn reason(self) -> &'static str {
        match self {
            DelegationRefusal::PrincipalExpired => "principal_expired",
            DelegationRefusal::UnknownParent => "unknown_parent",
            DelegationRefusal::ParentNotValid => "parent_not_valid",
            DelegationRefusal::ParentNotDelegable => "parent_not_delegable",
            DelegationRefusal::NotTheSubject => "not_the_subject",
            DelegationRefusal::MaxDepth => "max_depth",
            DelegationRefusal::Containment(_) => "containment",
        }
    }

    /// Where the child is wider, if that is the reason.
    pub fn dimension(self) -> Option<Dimension> {
        if let DelegationRefusal::Containment(dimension) = self { Some(dimension) } else { None }
    }
}

impl Authority {
    /// The row to store for a new delegation, under a fresh id. `via` is `api`, `cli` or `hop`.
    pub fn delegate(
        &self,
        parent_id: &str,
        child: &Grant,
        by: &Principal,
        via: &str,
        delegations: &Delegations,
        now: Timestamp,
    ) -> Result<Delegation, DelegationRefusal> {
        if by.is_expired(now) {
            return Err(DelegationRefusal::PrincipalExpired);
        }
        let (parent, parent_depth) = self.parent(parent_id, delegations, now)?;
        if !parent.subject.matches(by) {
            return Err(DelegationRefusal::NotTheSubject);
        }
        if parent_depth >= self.max_depth() {
            return Err(DelegationRefusal::MaxDepth);
        }
        if let Some(dimension) = parent.widened_by(child) {
            return Err(DelegationRefusal::Containment(dimension));
        }
        Ok(Delegation {
            id: id::delegation(),
            parent_id: parent_id.into(),
            depth: parent_depth as i64 + 1,
            grant_json: child.stored_text(),
            created_by_agent: by.agent.clone(),
            created_by_user: by.user.clone(),
            created_via: via.into(),
            created_at: time::to_micros(now),
            revoked_at: None,
            revoked_by: None,
        })
    }

    /// A grant that can be delegated from now, and its depth.
    fn parent<'a>(
        &'a self,
        id: &str,
        delegations: &'a Delegations,
        now: Timestamp,
    ) -> Result<(&'a Grant, usize), DelegationRefusal> {
        let open = |grant: &'a Grant| match grant {
            _ if !grant.delegable => Err(DelegationRefusal::ParentNotDelegable),
            _ if grant.is_expired(now) => Err(DelegationRefusal::ParentNotValid),
            _ => Ok(grant),
        };
        let parsed = match (self.root(id), delegations.parsed(id)) {
            (Some(root), _) if root.envelope.is_none() => return Ok((open(&root.grant)?, 0)),
            (None, Some(parsed)) if parsed.row.revoked_at.is_none() => parsed,
            _ => return Err(DelegationRefusal::UnknownParent),
        };
        let grant = open(parsed.grant.as_ref().map_err(|_| DelegationRefusal::ParentNotValid)?)?;
        let chain =
            self.walk(parsed, delegations).map_err(|_| DelegationRefusal::ParentNotValid)?;
        // Depth has a refusal of its own, which the caller gives.
        match chain.failure(usize::MAX, now) {
            None => Ok((grant, chain.depth())),
            Some(_) => Err(DelegationRefusal::ParentNotValid),
        }
    }
}
