use serde_json::{Value, json};

use super::{DEADLINE, at};
use crate::rules::approval::{
    BadApprover, add_voice, answerable, check_approvers, consume, expire, is_complete, refusal,
    usable,
};
use crate::store::ApprovalStatus::{self, Consumed, Denied, Expired, Granted, Pending};
use crate::store::{Approval, RequiredRole};
use crate::{Digest, Principal, Reason};

const HASH: Digest = Digest::GENESIS;

fn approval(status: ApprovalStatus) -> Approval {
    Approval {
        id: "apr_1".into(),
        action_hash: HASH.to_string(),
        status,
        action_json: String::new(),
        approver: None,
        created_at: None,
        granted_at: None,
        expires_at: at(DEADLINE),
        consumed_at: None,
        policy_hash: None,
        precondition_fingerprint: None,
        approvers: Vec::new(),
        required_roles: vec![RequiredRole { control: "sox".into(), role: "finance".into() }],
        approvals_required: 2,
    }
}

/// A request that each of these agents, with this claim of roles, has said yes to.
fn voiced(voices: &[(&str, Value)]) -> Approval {
    let mut approval = approval(Pending);
    for (agent, roles) in voices {
        let mut who = Principal::new(*agent);
        who.claims.insert("roles".into(), roles.clone());
        add_voice(&mut approval, &who, "roles", at(1));
    }
    approval
}

#[test]
fn status_and_time_decide_what_can_be_used_or_answered() {
    use Reason::*;
    for (status, second, used, answered) in [
        (Pending, DEADLINE, Some(ApprovalPending), None),
        (Pending, DEADLINE + 1, Some(ApprovalPending), Some(ApprovalExpired)),
        (Granted, DEADLINE, None, Some(AlreadyGranted)),
        (Granted, DEADLINE + 1, Some(ApprovalExpired), Some(AlreadyGranted)),
        (Denied, 0, Some(ApprovalDenied), Some(AlreadyDenied)),
        (Expired, 0, Some(ApprovalExpired), Some(ApprovalExpired)),
        (Consumed, 0, Some(ApprovalConsumed), Some(ApprovalConsumed)),
    ] {
        let (approval, now) = (approval(status), at(second));
        assert_eq!(usable(Some(&approval), HASH, now).err(), used, "{status} at {second}");
        assert_eq!(answerable(&approval, now).err(), answered, "{status} at {second}");
        assert_eq!(usable(Some(&approval), Digest::of(b"other"), now), Err(ApprovalMismatch));
    }
    assert_eq!(usable(None, HASH, at(0)), Err(ApprovalUnknown));
}

#[test]
fn an_approval_ends_consumed_or_expired() {
    let consumed = Approval { consumed_at: Some(at(5)), ..approval(Consumed) };
    assert_eq!(consume(&approval(Granted), at(5)), consumed);
    assert_eq!(expire(&approval(Granted)), approval(Expired));
}

#[test]
fn a_refusal_says_why() {
    for (reason, words) in [
        (Reason::ApprovalUnknown, "does not exist"),
        (Reason::ApprovalMismatch, "another action"),
        (Reason::ApprovalPending, "not been granted"),
        (Reason::ApprovalConsumed, "been used"),
        (Reason::ApprovalExpired, "expired"),
        (Reason::ApprovalDenied, "denied"),
        (Reason::AlreadyGranted, "already been granted"),
        (Reason::ApproverUnverified, "no verified approver"),
        (Reason::ApproverIsRequester, "someone else"),
        (Reason::PreconditionMissing, "not at both"),
        (Reason::PreconditionChanged, "changed since"),
    ] {
        assert!(refusal(reason, "apr_1").message.contains(words), "{reason:?}");
    }
}

#[test]
fn every_approver_holds_the_role_and_is_not_the_requester() {
    let requester = Principal::new("bot");
    assert_eq!(check_approvers(&voiced(&[]), &requester), Err(BadApprover::Unverified));
    let ana = ("ana", json!("finance"));
    let both = voiced(&[ana.clone(), ("bo", json!(["sales", "finance"]))]);
    assert_eq!(check_approvers(&both, &requester), Ok(()));
    assert_eq!(check_approvers(&both, &Principal::new("bo")), Err(BadApprover::IsRequester));
    for roles in [json!("sales"), json!(["sales"]), json!(true)] {
        let approval = voiced(&[ana.clone(), ("bo", roles)]);
        let lacking = BadApprover::Unentitled(&approval.required_roles[0]);
        assert_eq!(check_approvers(&approval, &requester), Err(lacking));
    }
}

#[test]
fn a_quorum_counts_each_principal_once() {
    let voices = |agents: [&str; 2]| voiced(&agents.map(|agent| (agent, Value::Null)));
    assert!(is_complete(&voices(["ana", "bo"])));
    assert!(!is_complete(&voices(["ana", "ana"])));
    assert!(is_complete(&Approval { approvals_required: 1, ..voiced(&[]) }));
}
