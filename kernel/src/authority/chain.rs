//! The walk from a delegation up to its root.
//!
//! Every evaluation walks, so narrowing or revoking one link takes effect beneath it at once.

use jiff::Timestamp;

use super::{
    Authority, AuthorityReason, Delegation, Delegations, Detail, Dimension, Grant, Root,
    delegations::Parsed,
};

/// A delegation and as much of its ancestry as the walk reached.
#[derive(Debug)]
pub struct Chain<'a> {
    /// The delegation first, then each one's parent. Never empty.
    pub nodes: Vec<(&'a Delegation, &'a Grant)>,
    /// Why the walk stopped.
    pub end: End<'a>,
}

/// What is above the top of a [`Chain`].
#[derive(Clone, Copy, Debug)]
pub enum End<'a> {
    /// A grant or an envelope of the policy.
    Root(&'a Root),
    /// An id that is already in the chain.
    Cycle(&'a str),
    /// An id that is not stored.
    Missing(&'a str),
    /// More delegations than the policy allows.
    CutShort,
}

impl Authority {
    /// Walks up from a stored delegation. `None` if there is none; the error is an unreadable row.
    pub fn chain<'a>(
        &'a self,
        id: &str,
        delegations: &'a Delegations,
    ) -> Option<Result<Chain<'a>, &'a Delegation>> {
        delegations.parsed(id).map(|start| self.walk(start, delegations))
    }

    pub(super) fn walk<'a>(
        &'a self,
        start: &'a Parsed,
        delegations: &'a Delegations,
    ) -> Result<Chain<'a>, &'a Delegation> {
        let (mut nodes, mut top) = (Vec::new(), start);
        let end = loop {
            nodes.push((&top.row, top.grant.as_ref().map_err(|_| &top.row)?));
            let parent_id = top.row.parent_id.as_str();
            if let Some(root) = self.root(parent_id) {
                break End::Root(root);
            }
            if nodes.iter().any(|(row, _)| row.id == parent_id) {
                break End::Cycle(parent_id);
            }
            match delegations.parsed(parent_id) {
                None => break End::Missing(parent_id),
                Some(_) if nodes.len() >= self.max_depth() => break End::CutShort,
                Some(parent) => top = parent,
            }
        };
        Ok(Chain { nodes, end })
    }
}

impl<'a> Chain<'a> {
    /// How far the delegation is from its root, as far as the walk shows.
    pub fn depth(&self) -> usize {
        self.nodes.len() + usize::from(matches!(self.end, End::CutShort))
    }

    fn root(&self) -> Option<&'a Root> {
        if let End::Root(root) = self.end { Some(root) } else { None }
    }

    /// The id and grant of each link, from the root down to the delegation itself.
    pub fn links(&self) -> impl Iterator<Item = (&'a str, &'a Grant)> {
        let stored = self.nodes.iter().rev().map(|(row, grant)| (row.id.as_str(), *grant));
        self.root().map(|root| (root.id.as_str(), &root.grant)).into_iter().chain(stored)
    }

    /// The links above the delegation, from the root down.
    pub fn ancestors(&self) -> impl Iterator<Item = (&'a str, &'a Grant)> {
        self.links().take(self.nodes.len() - usize::from(self.root().is_none()))
    }

    /// The first thing wrong with the chain. The delegation's own expiry is not its business.
    pub fn failure(
        &self,
        max_depth: usize,
        now: Timestamp,
    ) -> Option<(AuthorityReason, Option<Detail>)> {
        let escalation = |detail| Some((AuthorityReason::Escalation, Some(detail)));
        if let End::Missing(id) = self.end {
            return escalation(Detail::MissingParent(id.into()));
        }
        if self.nodes.iter().any(|(row, _)| row.revoked_at.is_some()) {
            return Some((AuthorityReason::Revoked, None));
        }
        if let Some((id, _)) = self.ancestors().find(|(_, grant)| grant.is_expired(now)) {
            return escalation(Detail::ExpiredParent(id.into()));
        }
        let mut steps = self.links().zip(self.links().skip(1));
        if let Some(dimension) =
            steps.find_map(|((_, parent), (_, child))| parent.widened_by(child))
        {
            return escalation(Detail::Dimension(dimension));
        }
        if self.outlives_its_envelope() {
            return escalation(Detail::Dimension(Dimension::MaxTtl));
        }
        if let End::Cycle(id) = self.end {
            return Some((AuthorityReason::Unreadable, Some(Detail::CycleAt(id.into()))));
        }
        if self.depth() > max_depth {
            return escalation(Detail::DepthExceeded(self.depth()));
        }
        // An envelope exists only to be delegated from, and has no flag that says so.
        let envelopes = usize::from(self.root().is_some_and(|root| root.envelope.is_some()));
        let closed = self.ancestors().skip(envelopes).any(|(_, grant)| !grant.delegable);
        closed.then_some((AuthorityReason::Escalation, None))
    }

    fn outlives_its_envelope(&self) -> bool {
        let envelope = self.root().and_then(|root| root.envelope.as_ref());
        envelope.zip(self.nodes.last()).is_some_and(|(envelope, (row, grant))| {
            let latest = row.created_at.as_duration() + envelope.max_ttl;
            grant.expires_at.as_ref().is_none_or(|expiry| expiry.since_epoch() > latest)
        })
    }
}
