//! For each check, a history that breaks it alone, and the sound ones that look like it.

use std::collections::BTreeSet;

use ctrlrun_model::internal::protocol::{Hook, Instruction, Reply};
use ctrlrun_model::internal::{Arrival, Asked, Check, Does, Event, History, Step, StepId, Worker};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::broken;

const HOUR: i64 = 3600;

#[derive(Default)]
struct Story {
    history: History,
    now: i64,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn error(problem: Value) -> Reply {
    Err(serde_json::from_value(problem).unwrap())
}

/// A call under this key, with some more fields of its own and of its terms.
fn call(key: &str, own: Value, terms: Value) -> Value {
    let mut step = json!({"worker": 0, "terms": terms, "op": {"op": "call", "with": {
        "entry": "protect", "action": "pay", "arguments": {"amount": 5},
        "principal": null, "resource": null, "effect_key": null}}});
    step["terms"]["key"] = key.into();
    own.as_object().unwrap().iter().for_each(|(name, it)| step["op"]["with"][name] = it.clone());
    step
}

fn plain(key: &str) -> Value {
    call(key, json!({}), json!({}))
}

fn presenting(key: &str) -> Value {
    call(key, json!({"approval": "a"}), json!({"ruling": "approve"}))
}

/// It costs 5, and its root has room for one an hour.
fn delegated(key: &str, through: &[&str]) -> Value {
    let root = json!({"id": "root", "charges": [{"metric": "amount", "amount": 5, "limit": 9, "window": "PT1H"}]});
    let chains: Value = through.iter().map(|id| json!([{"id": id}, root])).collect();
    call(key, json!({}), json!({"chains": chains}))
}

fn operation(op: &str, with: Value) -> Value {
    json!({"worker": 0, "op": {"op": op, "with": with}})
}

impl Story {
    fn event(mut self, event: Event) -> Self {
        self.history.events.push(event);
        self
    }

    fn last(&self) -> StepId {
        self.history.steps().last().unwrap().id
    }

    fn ask(self, step: Value, remote: Does) -> Self {
        let (id, at) = (StepId(self.history.events.len() as u64), at(self.now));
        let step = Step { remote, ..serde_json::from_value(step).unwrap() };
        self.event(Event::Asked(Box::new(Asked {
            id,
            at,
            lease: SignedDuration::from_mins(5),
            step,
        })))
    }

    fn arrive(self, arguments: Value) -> Self {
        let arrival = Arrival {
            step: self.last(),
            at: at(self.now),
            arguments: Some(arguments),
            tokens: vec![],
        };
        self.event(Event::Arrived(arrival))
    }

    fn reply(self, reply: Reply) -> Self {
        let id = self.last();
        self.event(Event::Replied(id, reply))
    }

    /// It reaches the remote, and is held there.
    fn start(self, step: Value, remote: Does) -> Self {
        self.ask(step, remote).arrive(json!({"amount": 5}))
    }

    fn ends(self, step: Value, remote: Does, kind: &str) -> Self {
        let story = self.start(step, remote);
        let id = story.last();
        let reply =
            if kind == "ok" { Ok(Default::default()) } else { error(json!({"kind": kind})) };
        story.event(Event::RemoteAnswered(id)).reply(reply)
    }

    fn runs(self, step: Value) -> Self {
        self.ends(step, Does::Succeeds, "ok")
    }

    fn loses(self, step: Value) -> Self {
        self.ends(step, Does::ActsThenHangsUp, "executor_error")
    }

    fn declines(self, step: Value) -> Self {
        self.ends(step, Does::Declines, "not_executed")
    }

    fn done(self, op: &str, with: Value) -> Self {
        self.ask(operation(op, with), Does::Succeeds).reply(Ok(Default::default()))
    }

    fn resolves(self, to: &str) -> Self {
        self.done("resolve", json!({"effect_key": "k", "to": to, "by": "op"}))
    }

    fn revokes(self, delegation: &str) -> Self {
        self.done("revoke", json!({"delegation": delegation, "by": "op"}))
    }

    fn requests(self, own: Value) -> Self {
        let asked = self.ask(call("k", own, json!({"ruling": "approve"})), Does::Succeeds);
        asked.reply(error(json!({"kind": "approval_required", "approval": "a"})))
    }

    fn answers(self, grant: bool) -> Self {
        self.done("answer", json!({"entry": "library", "approval": "a", "grant": grant, "name": "ann", "verified": null}))
    }

    fn later(self, seconds: i64) -> Self {
        Self { now: self.now + seconds, ..self }
    }
}

fn story() -> Story {
    Story::default()
}

fn approved() -> Story {
    story().requests(json!({})).answers(true)
}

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
