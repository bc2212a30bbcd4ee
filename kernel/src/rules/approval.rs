//! One yes buys one execution of the action that was shown.

use jiff::Timestamp;
use serde_json::Value;

use crate::store::{Approval, ApprovalStatus, Approver, RequiredRole};
use crate::{Digest, Principal, Reason, Refusal};

/// Why an approval cannot be used or answered, in words.
pub fn refusal(reason: Reason, id: &str) -> Refusal {
    let why = match reason {
        Reason::ApprovalUnknown => "does not exist",
        Reason::ApprovalMismatch => "is for another action; request a new one",
        Reason::ApprovalPending => "has not been granted yet",
        Reason::ApprovalConsumed => "has been used; request a new one",
        Reason::ApprovalExpired => "has expired; request a new one",
        Reason::AlreadyGranted => "has already been granted",
        Reason::ApproverUnverified => "has no verified approver",
        Reason::ApproverIsRequester => "was granted by the requester; someone else must approve",
        Reason::PreconditionMissing => "has a precondition at request or at use, but not at both",
        Reason::PreconditionChanged => "was granted for a state that has changed since",
        _ => "was denied",
    };
    Refusal::new(reason, format!("the approval {id:?} {why}"))
}

/// Whether the approval can be spent on the action with this hash.
pub fn usable(approval: Option<&Approval>, hash: Digest, now: Timestamp) -> Result<(), Reason> {
    let approval = approval.ok_or(Reason::ApprovalUnknown)?;
    match approval.status {
        _ if approval.action_hash.parse() != Ok(hash) => Err(Reason::ApprovalMismatch),
        ApprovalStatus::Denied => Err(Reason::ApprovalDenied),
        ApprovalStatus::Pending => Err(Reason::ApprovalPending),
        ApprovalStatus::Consumed => Err(Reason::ApprovalConsumed),
        ApprovalStatus::Granted if now <= approval.expires_at => Ok(()),
        ApprovalStatus::Granted | ApprovalStatus::Expired => Err(Reason::ApprovalExpired),
    }
}

pub fn consume(approval: &Approval, now: Timestamp) -> Approval {
    Approval { status: ApprovalStatus::Consumed, consumed_at: Some(now), ..approval.clone() }
}

pub fn expire(approval: &Approval) -> Approval {
    Approval { status: ApprovalStatus::Expired, ..approval.clone() }
}

/// What is wrong with the people behind a granted approval.
#[derive(Debug, PartialEq, Eq)]
pub enum BadApprover<'a> {
    Unverified,
    Unentitled(&'a RequiredRole),
    IsRequester,
}

/// Every approver must be verified, hold every pinned role, and differ from the requester.
pub fn check_approvers<'a>(
    approval: &'a Approval,
    requester: &Principal,
) -> Result<(), BadApprover<'a>> {
    if approval.approvers.is_empty() {
        return Err(BadApprover::Unverified);
    }
    let lacking = approval.approvers.iter().find_map(|approver| {
        approval.required_roles.iter().find(|role| !approver.entitled.contains(&role.control))
    });
    match lacking {
        Some(role) => Err(BadApprover::Unentitled(role)),
        None if approval.approvers.iter().any(|approver| approver.is(requester)) => {
            Err(BadApprover::IsRequester)
        }
        None => Ok(()),
    }
}

/// Whether a request can still be answered.
pub fn answerable(approval: &Approval, now: Timestamp) -> Result<(), Reason> {
    match approval.status {
        ApprovalStatus::Pending if now <= approval.expires_at => Ok(()),
        ApprovalStatus::Pending | ApprovalStatus::Expired => Err(Reason::ApprovalExpired),
        ApprovalStatus::Granted => Err(Reason::AlreadyGranted),
        ApprovalStatus::Denied => Err(Reason::AlreadyDenied),
        ApprovalStatus::Consumed => Err(Reason::ApprovalConsumed),
    }
}

/// Adds a verified voice, in place of any earlier one of the same principal.
pub fn add_voice(approval: &mut Approval, who: &Principal, roles_claim: &str, now: Timestamp) {
    let holds = |role: &str| match who.claims.get(roles_claim) {
        Some(Value::String(held)) => held == role,
        Some(Value::Array(held)) => held.iter().any(|held| held == role),
        _ => false,
    };
    let entitled = approval.required_roles.iter().filter(|pinned| holds(&pinned.role));
    approval.approvers.retain(|approver| !approver.is(who));
    approval.approvers.push(Approver {
        agent: who.agent.clone(),
        user: who.user.clone(),
        issuer: who.issuer.clone(),
        entitled: entitled.map(|pinned| pinned.control.clone()).collect(),
        granted_at: now,
    });
}

/// Whether a yes, already added if it was verified, completes the request. An unverified yes
/// cannot be told from another, so it completes only a request that needs one.
pub fn is_complete(approval: &Approval) -> bool {
    approval.approvals_required <= 1
        || approval.approvers.len() >= approval.approvals_required as usize
}
