//! Whether some grant lets a principal propose an action.
//!
//! Of the grants that pass, the smallest id decides, so the answer depends on no order of storage.

use std::fmt;

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::{Authority, Delegations, Dimension, Grant, delegations::Parsed};
use crate::{action::Action, yaml::quote};

/// What authority made of an action. When several refusals apply, the first here is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum AuthorityReason {
    /// A grant permits it.
    Grant,
    /// A stored delegation cannot be read, or its chain is a loop.
    Unreadable,
    /// A delegation holds more than its chain gives it.
    Escalation,
    /// A link of the chain is revoked.
    Revoked,
    /// The grant has expired.
    Expired,
    /// The grant does not serve this task.
    Task,
    /// The arguments break the grant's constraints.
    Constraint,
    /// The hop that the call names is not stored, or does not cover the action.
    Hop,
    /// No grant covers this principal, action, resource and environment.
    NoAuthority,
}

impl AuthorityReason {
    /// The word that events and receipts use.
    pub fn as_str(self) -> &'static str {
        match self {
            AuthorityReason::Grant => "authority_grant",
            AuthorityReason::Unreadable => "authority_unreadable",
            AuthorityReason::Escalation => "authority_escalation",
            AuthorityReason::Revoked => "authority_revoked",
            AuthorityReason::Expired => "authority_expired",
            AuthorityReason::Task => "authority_task",
            AuthorityReason::Constraint => "authority_constraint",
            AuthorityReason::Hop => "authority_hop",
            AuthorityReason::NoAuthority => "no_authority",
        }
    }
}

impl fmt::Display for AuthorityReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What exactly is wrong with a chain or a hop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    /// A link is wider than its parent here, or a hop does not cover the action here.
    Dimension(Dimension),
    /// This parent is not stored.
    MissingParent(String),
    /// This ancestor has expired.
    ExpiredParent(String),
    /// This id is its own ancestor.
    CycleAt(String),
    /// The chain is this deep, which is too deep.
    DepthExceeded(usize),
}

/// The task that a call is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task<'a> {
    /// The call names this task, or none.
    Is(Option<&'a str>),
    /// The task was checked when the action started, and is not checked again.
    Unchecked,
}

/// The result of an evaluation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The answer.
    pub reason: AuthorityReason,
    /// The grant or delegation that passed, or that came nearest.
    pub grant_id: Option<String>,
    /// The delegation concerned, and its walked depth.
    pub delegation: Option<(String, usize)>,
    /// More about a refusal.
    pub detail: Option<Detail>,
}

impl Verdict {
    fn bare(reason: AuthorityReason) -> Verdict {
        Verdict { reason, grant_id: None, delegation: None, detail: None }
    }

    /// Whether the action may go on to the policy.
    pub fn passed(&self) -> bool {
        self.reason == AuthorityReason::Grant
    }

    /// The data of the `AUTHORITY_RESOLVED` or `AUTHORITY_DENIED` event, but for the call's `hop`.
    pub fn data(&self) -> Map<String, Value> {
        let mut data = Map::new();
        let mut set = |key: &str, value: Value| data.insert(key.into(), value);
        set("reason", self.reason.as_str().into());
        if let Some(id) = &self.grant_id {
            set("grant_id", id.as_str().into());
        }
        if let Some((id, depth)) = &self.delegation {
            set("delegation_id", id.as_str().into());
            set("depth", (*depth).into());
        }
        match &self.detail {
            Some(Detail::Dimension(dimension)) => set("dimension", dimension.as_str().into()),
            Some(Detail::MissingParent(id)) => set("missing_parent_id", id.as_str().into()),
            Some(Detail::ExpiredParent(id)) => set("expired_parent_id", id.as_str().into()),
            Some(Detail::CycleAt(id)) => set("cycle_at", id.as_str().into()),
            Some(Detail::DepthExceeded(depth)) => set("depth_exceeded", (*depth).into()),
            None => None,
        };
        data
    }
}

/// One candidate's result. The least of them, by reason and then id, is the verdict.
struct Judged<'a> {
    reason: AuthorityReason,
    id: &'a str,
    depth: Option<usize>,
    detail: Option<Detail>,
}

impl From<Judged<'_>> for Verdict {
    fn from(Judged { reason, id, depth, detail }: Judged) -> Verdict {
        let delegation = depth.map(|depth| (id.into(), depth));
        Verdict { reason, grant_id: Some(id.into()), delegation, detail }
    }
}

struct Question<'a> {
    action: &'a Action,
    task: Task<'a>,
    delegations: &'a Delegations,
    now: Timestamp,
}

impl Question<'_> {
    /// What a grant that covers the action makes of it, its chain aside.
    fn reason(&self, grant: &Grant) -> AuthorityReason {
        match self.task {
            _ if grant.is_expired(self.now) => AuthorityReason::Expired,
            Task::Is(task) if !grant.serves(task) => AuthorityReason::Task,
            _ if !grant.accepts(&self.action.arguments) => AuthorityReason::Constraint,
            _ => AuthorityReason::Grant,
        }
    }

    /// It may be the row that would have refused, so nobody passes until it is repaired.
    fn unreadable(&self, id: &str) -> Verdict {
        let cause = self.delegations.grant(id).and_then(Result::err).unwrap_or_default();
        tracing::warn!("repair or delete the row {} of `delegations`: {cause}", quote(id));
        Verdict { delegation: Some((id.into(), 0)), ..Verdict::bare(AuthorityReason::Unreadable) }
    }
}

impl Authority {
    /// Judges an action. With a `hop`, that delegation is the only candidate.
    pub fn evaluate(
        &self,
        action: &Action,
        task: Task,
        hop: Option<&str>,
        delegations: &Delegations,
        now: Timestamp,
    ) -> Verdict {
        let question = Question { action, task, delegations, now };
        let verdict = match (hop, delegations.first_unreadable()) {
            (Some(hop), _) => self.evaluate_hop(hop, &question),
            (None, Some(id)) => Err(id),
            (None, None) => self.evaluate_all(&question),
        };
        verdict.unwrap_or_else(|id| question.unreadable(id))
    }

    /// Here and below, the error is the id of an unreadable row.
    fn evaluate_all<'a>(&'a self, question: &Question<'a>) -> Result<Verdict, &'a str> {
        let Question { action, delegations, .. } = *question;
        let roots = self.candidates(action).filter(|root| root.grant.mismatch(action).is_none());
        let mut best = roots
            .map(|root| Judged {
                reason: question.reason(&root.grant),
                id: &root.id,
                depth: None,
                detail: None,
            })
            .min_by_key(|judged| (judged.reason, judged.id));
        for ids in delegations.near(&action.principal.agent) {
            for id in ids {
                let bar = best.as_ref().map(|best| (best.reason, best.id));
                // The ids are sorted, so none of the rest can beat a pass that this one cannot.
                if bar.is_some_and(|bar| bar < (AuthorityReason::Grant, id)) {
                    break;
                }
                let Some(parsed @ Parsed { grant: Ok(grant), .. }) = delegations.parsed(id) else {
                    return Err(id);
                };
                if grant.mismatch(action).is_some() {
                    continue;
                }
                let judged = self.judge(parsed, question)?;
                if bar.is_none_or(|bar| (judged.reason, judged.id) < bar) {
                    best = Some(judged);
                }
            }
        }
        Ok(best.map_or(Verdict::bare(AuthorityReason::NoAuthority), Verdict::from))
    }

    fn evaluate_hop<'a>(&'a self, hop: &str, question: &Question<'a>) -> Result<Verdict, &'a str> {
        let Some(parsed) = question.delegations.parsed(hop) else {
            return Ok(Verdict::bare(AuthorityReason::Hop));
        };
        match parsed.grant.as_ref().ok().and_then(|grant| grant.mismatch(question.action)) {
            Some(dimension) => {
                let detail = Some(Detail::Dimension(dimension));
                Ok(Judged { reason: AuthorityReason::Hop, id: hop, depth: None, detail }.into())
            }
            None => self.judge(parsed, question).map(Verdict::from),
        }
    }

    fn judge<'a>(
        &'a self,
        parsed: &'a Parsed,
        question: &Question<'a>,
    ) -> Result<Judged<'a>, &'a str> {
        let chain = self.walk(parsed, question.delegations).map_err(|row| row.id.as_str())?;
        let (reason, detail) = (chain.failure(self.max_depth(), question.now))
            .unwrap_or_else(|| (question.reason(chain.nodes[0].1), None));
        Ok(Judged { reason, id: &parsed.row.id, depth: Some(chain.depth()), detail })
    }
}
