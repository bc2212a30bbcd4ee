//! Stored delegations, kept up to date a row at a time, and what they charge.

use ctrlrun_kernel::{
    Action, AuthorityReason, DelegationRefusal, Grant, Policy, Principal,
    internal::authority::{Delegation, Delegations, Task, Verdict},
};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn policy(limit: u32) -> Policy {
    policy_to_depth(limit, 3)
}

fn policy_to_depth(limit: u32, depth: u32) -> Policy {
    let grant = json!({"id": "root", "subject": {"agent": "lead"}});
    let mut grant = grant.as_object().unwrap().clone();
    grant.extend(child("lead", limit).to_json().as_object().unwrap().clone());
    let authority = json!({"grants": [grant], "max_delegation_depth": depth});
    let document = json!({"schema": "ctrlrun.policy/v7", "actions": {}, "authority": authority});
    Policy::from_yaml(&document.to_string()).unwrap()
}

fn child(agent: &str, limit: u32) -> Grant {
    Grant::from_json(&json!({
        "subject": {"agent": agent}, "actions": ["pay"], "tasks": ["t"],
        "delegable": true, "expires_at": "2030-01-01T00:00:00Z",
        "budgets": [{"metric": "amount", "limit": limit, "window": "PT1H"}],
    }))
    .unwrap()
}

/// `lead` delegates to `one`, who delegates to `two`.
fn chain(policy: &Policy) -> (Delegations, [Delegation; 2]) {
    let mut all = Delegations::new();
    let mut delegate = |parent: &str, by, to, limit| {
        let (authority, by) = (policy.authority().unwrap(), Principal::new(by));
        let row = authority.delegate(parent, &child(to, limit), &by, "api", &all, NOW).unwrap();
        all.insert(row.clone());
        row
    };
    let one = delegate("root", "lead", "one", 50);
    let two = delegate(&one.id, "one", "two", 20);
    (all, [one, two])
}

fn ask(policy: &Policy, agent: &str, task: Task, delegations: &Delegations) -> Verdict {
    let action = Action::new("pay", Map::new(), Principal::new(agent), None, "production");
    policy.authority().unwrap().evaluate(&action, task, None, delegations, NOW)
}

#[test]
fn a_changed_row_takes_effect_at_once() {
    let policy = policy(100);
    let (mut all, [one, _]) = chain(&policy);
    let reason = |agent, all: &Delegations| ask(&policy, agent, Task::Is(Some("t")), all).reason;
    assert_eq!(reason("two", &all), AuthorityReason::Grant);

    all.insert(Delegation { revoked_at: Some(NOW), ..one.clone() });
    assert_eq!(reason("two", &all), AuthorityReason::Revoked);

    all.insert(Delegation { grant_json: child("other", 50).stored_text(), ..one.clone() });
    assert_eq!(reason("one", &all), AuthorityReason::NoAuthority);
    assert_eq!(reason("other", &all), AuthorityReason::Grant);

    all.insert(Delegation { grant_json: "{".into(), ..one.clone() });
    assert_eq!(reason("lead", &all), AuthorityReason::Unreadable);

    all.remove(&one.id);
    assert_eq!(reason("lead", &all), AuthorityReason::Grant);
    assert_eq!(reason("one", &all), AuthorityReason::NoAuthority);
    assert_eq!(reason("two", &all), AuthorityReason::Escalation);

    all.insert(one.clone());
    all.remove(&one.id);
    assert_eq!(reason("one", &all), AuthorityReason::NoAuthority);
}

#[test]
fn a_walk_ends_at_the_depth_that_the_policy_allows() {
    let (deep, shallow) = (policy(100), policy_to_depth(100, 2));
    let (mut all, [_, two]) = chain(&deep);
    let by = Principal::new("two");
    let three = deep.authority().unwrap().delegate(&two.id, &child("x", 1), &by, "api", &all, NOW);
    let three = three.unwrap();
    all.insert(three.clone());

    let walked = shallow.authority().unwrap().chain(&three.id, &all).unwrap().unwrap();
    assert_eq!(walked.ancestors().map(|(id, _)| id).collect::<Vec<_>>(), [two.id]);
    assert_eq!(ask(&shallow, "x", Task::Is(Some("t")), &all).reason, AuthorityReason::Escalation);
}

#[test]
fn a_resumed_action_is_not_asked_for_its_task() {
    let (policy, none) = (policy(100), Delegations::new());
    assert_eq!(ask(&policy, "lead", Task::Is(None), &none).reason, AuthorityReason::Task);
    assert!(ask(&policy, "lead", Task::Unchecked, &none).passed());
}

#[test]
fn a_stored_grant_is_read_strictly() {
    for (key, value) in
        [("delegable", json!("false")), ("actions", json!([1])), ("extra", json!(1))]
    {
        let mut stored = child("one", 1).stored();
        stored[key] = value;
        assert!(Grant::from_stored(&stored.to_string()).is_err(), "{key}");
    }
    let before_budgets =
        r#"{"subject":{"agent":"a","user":null},"actions":["a"],"constraints":{}}"#;
    assert!(Grant::from_stored(before_budgets).is_ok());
}

#[test]
fn nothing_is_delegated_under_a_chain_that_has_outgrown_its_root() {
    let (all, [_, two]) = chain(&policy(100));
    let (narrowed, by) = (policy(30), Principal::new("two"));
    let created =
        narrowed.authority().unwrap().delegate(&two.id, &child("x", 1), &by, "api", &all, NOW);
    assert_eq!(created, Err(DelegationRefusal::ParentNotValid));
}

#[test]
fn every_budget_in_the_chain_is_charged() {
    let policy = policy(100);
    let (all, [one, two]) = chain(&policy);
    let charges = |arguments: Value| {
        policy.authority().unwrap().charges(&two.id, arguments.as_object().unwrap(), &all)
    };
    let made = charges(json!({"amount": 7})).unwrap();
    let made: Vec<_> = made.iter().map(|it| (it.grant_id.as_str(), it.amount, it.limit)).collect();
    assert_eq!(made, [(two.id.as_str(), 7, 20), ("root", 7, 100), (one.id.as_str(), 7, 50)]);

    for amount in [json!(-1), json!("7"), json!(true), json!(null), json!(u64::MAX)] {
        assert!(charges(json!({"amount": amount})).is_err(), "{amount}");
    }
    assert!(charges(json!({})).is_err());
}
