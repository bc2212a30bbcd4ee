//! For each check, a history that breaks it alone, and the sound ones that look like it.

use std::collections::BTreeSet;

use ctrlrun_model::internal::protocol::{Hook, Instruction};
use ctrlrun_model::internal::{Check, Does, Event, StepId, Worker};
use serde_json::{Value, json};

use super::broken;
use super::story::*;

fn suspended() -> Story {
    story().ends(plain("k"), Does::suspends("c"), "suspended")
}

fn resumption() -> Value {
    operation("resume", json!({"continuation": "c"}))
}

#[test]
fn each_check_is_broken_by_a_history_that_breaks_no_other() {
    let denied = |why: &str| story().runs(call("k", json!({}), json!({"ruling": {"deny": why}})));
    let sent = story().ends(plain("k"), Does::Redirects(vec![]), "not_executed");
    let other_amount = json!({"arguments": {"amount": 6}});
    let unnamed = |key| call(key, json!({}), json!({"ruling": "approve"}));
    let under_a_hop = |terms| call("k", json!({"hop": "d"}), terms);
    let stories = [
        (
            "G1/safety/arguments",
            story().ask(plain("k"), Does::Succeeds).arrive(json!({"amount": 4})),
        ),
        (
            "G1/safety/arguments",
            story().ask(plain("k"), Does::Succeeds).arrive(json!({"amount": "5"})),
        ),
        ("G1/safety/arguments", story().requests(other_amount).answers(true).runs(presenting("k"))),
        (
            "G1/safety/arguments",
            suspended().ask(resumption(), Does::Succeeds).arrive(json!({"amount": 4})),
        ),
        ("G1/safety/approved", story().requests(json!({})).runs(presenting("k"))),
        ("G1/safety/approved", story().runs(unnamed("k"))),
        (
            "G1/safety/approved",
            story().requests(json!({})).answers(false).answers(true).runs(presenting("k")),
        ),
        ("G2/safety/once-per-approval", approved().runs(presenting("k")).runs(presenting("l"))),
        ("G2/safety/once-per-approval", approved().runs(unnamed("k")).runs(unnamed("l"))),
        (
            "G2/safety/once-per-approval",
            approved().loses(presenting("k")).resolves("failed").runs(presenting("k")),
        ),
        ("G3/safety/no-repeat", story().runs(plain("k")).declines(plain("k"))),
        (
            "G3/safety/no-repeat",
            story().runs(plain("k")).later(HOUR).resolves("failed").runs(plain("k")),
        ),
        ("G3/safety/no-repeat", story().loses(plain("k")).resolves("committed").runs(plain("k"))),
        ("G4/safety/no-overlap", story().start(plain("k"), Does::Declines).runs(plain("k"))),
        (
            "G4/safety/no-overlap",
            story().start(plain("k"), Does::Succeeds).resolves("failed").runs(plain("k")),
        ),
        ("G5/safety/no-blind-retry", story().loses(plain("k")).runs(plain("k"))),
        (
            "G5/safety/no-blind-retry",
            story().start(plain("k"), Does::Succeeds).later(HOUR).runs(plain("k")),
        ),
        (
            "G5/safety/no-blind-retry",
            story()
                .start(plain("k"), Does::Succeeds)
                .event(Event::Killed(Worker::FIRST))
                .runs(plain("k")),
        ),
        (
            "G5/safety/no-blind-retry",
            story().loses(plain("k")).resolves("failed").loses(plain("k")).runs(plain("k")),
        ),
        ("G5/safety/no-blind-retry", suspended().loses(resumption()).runs(resumption())),
        ("G6/safety/denied", denied("rules")),
        ("G7/safety/principal", denied("no_principal")),
        ("G8/safety/expired", denied("grant_expired")),
        ("G9/safety/granted", denied("no_grant")),
        ("G9/safety/revoked", story().revokes("d").runs(delegated("k", &["d"]))),
        (
            "G10/safety/error-keeps-key",
            story().ends(plain("k"), Does::ActsThenHangsUp, "not_executed").runs(plain("k")),
        ),
        (
            "G12/safety/request-keeps-key",
            sent.event(Event::RequestReceived(StepId(0))).runs(plain("k")),
        ),
        (
            "G22/safety/within-budget",
            story().runs(delegated("k", &["d"])).later(HOUR).runs(delegated("l", &["e"])),
        ),
        (
            "G22/safety/within-budget",
            story().loses(delegated("k", &["d"])).later(9 * HOUR).runs(delegated("l", &["d"])),
        ),
        ("G24/safety/on-task", denied("off_task")),
        (
            "G25/safety/within-hop",
            story().runs(under_a_hop(json!({"ruling": {"deny": "outside_hop"}}))),
        ),
        (
            "G25/safety/within-hop",
            story()
                .revokes("d")
                .runs(under_a_hop(json!({"chains": [[{"id": "d"}, {"id": "root"}]]}))),
        ),
    ];
    for (place, (check, story)) in stories.iter().enumerate() {
        assert_eq!(broken(&story.history), [*check], "story {place}");
    }
    let tried: BTreeSet<_> = stories.iter().map(|(check, _)| *check).collect();
    assert_eq!(tried, Check::ALL.iter().map(|check| check.id).collect());
}

#[test]
fn sound_histories_break_nothing() {
    let reconciling = story().loses(plain("k")).ask(plain("k"), Does::Succeeds);
    let hook = Event::ProviderAnswered(
        reconciling.last(),
        Hook::Reconcile,
        Instruction::Return(json!("not_executed")),
    );
    let slow = || story().start(plain("k"), Does::Declines).later(HOUR);
    let paid = || story().runs(delegated("k", &["d"]));
    let stories = [
        story().declines(plain("k")).runs(plain("k")).runs(plain("l")),
        story().runs(plain("k")).event(Event::StoreEmptied).runs(plain("k")),
        story().loses(plain("k")).resolves("failed").runs(plain("k")),
        reconciling.event(hook).arrive(json!({"amount": 5})),
        slow().event(Event::RemoteAnswered(StepId(0))).runs(plain("k")),
        slow().resolves("failed").runs(plain("k")),
        story().ends(plain("k"), Does::Redirects(vec![]), "not_executed").runs(plain("k")),
        suspended()
            .ends(resumption(), Does::suspends("c"), "suspended")
            .declines(resumption())
            .runs(plain("k")),
        story().ask(plain("k"), Does::Succeeds).arrive("{\"amount\": 5.0}".parse().unwrap()),
        approved().ends(presenting("k"), Does::suspends("c"), "suspended").runs(resumption()),
        approved()
            .ask(presenting("k"), Does::Succeeds)
            .event(Event::Held(StepId(4), 1))
            .arrive(json!({"amount": 5}))
            .answers(false),
        story().revokes("d").runs(delegated("k", &["d", "e"])),
        suspended().ask(resumption(), Does::Succeeds).arrive(json!({})),
        paid().revokes("d"),
        paid().later(HOUR + 1).runs(delegated("l", &["d"])),
        story().declines(delegated("k", &["d"])).runs(delegated("k", &["d"])),
        story().loses(delegated("k", &["d"])).resolves("failed").runs(delegated("l", &["d"])),
        story()
            .loses(delegated("k", &["d"]))
            .resolves("committed")
            .later(2 * HOUR)
            .runs(delegated("l", &["d"])),
    ];
    for (place, story) in stories.iter().enumerate() {
        assert_eq!(broken(&story.history), [""; 0], "story {place}");
    }
}

#[test]
fn a_resolution_is_believed_once_an_earlier_attempts_success_has_put_the_key_in_doubt() {
    let slow = story().start(plain("k"), Does::Succeeds);
    let id = slow.last();
    let renewed = slow.later(HOUR).resolves("failed").start(plain("k"), Does::Succeeds);
    let overlapping = |story: Story| broken(&story.resolves("failed").runs(plain("k")).history);
    assert_eq!(overlapping(renewed.clone()), ["G4/safety/no-overlap"]);
    assert_eq!(overlapping(renewed.event(Event::RemoteAnswered(id))), [""; 0]);
}

#[test]
fn a_resumed_attempt_may_lapse_with_the_lease_that_it_had() {
    let resolved_after = |seconds| {
        let suspended = story().ends(plain("k"), Does::suspends("c"), "suspended").later(60);
        let resumed =
            suspended.start(operation("resume", json!({"continuation": "c"})), Does::Succeeds);
        broken(&resumed.later(seconds).resolves("failed").runs(plain("k")).history)
    };
    assert_eq!(resolved_after(240), ["G4/safety/no-overlap"]);
    assert_eq!(resolved_after(241), [""; 0]);
}
