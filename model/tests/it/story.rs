//! Histories, written down step by step.

use ctrlrun_model::internal::protocol::Reply;
use ctrlrun_model::internal::{Arrival, Asked, Does, Event, History, Step, StepId};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub const HOUR: i64 = 3600;

#[derive(Clone, Default)]
pub struct Story {
    pub history: History,
    pub now: i64,
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn error(problem: Value) -> Reply {
    Err(serde_json::from_value(problem).unwrap())
}

/// A call under this key, with some more fields of its own and of its terms.
pub fn call(key: &str, own: Value, terms: Value) -> Value {
    let mut step = json!({"worker": 0, "terms": terms, "op": {"op": "call", "with": {
        "entry": "protect", "action": "pay", "arguments": {"amount": 5},
        "principal": null, "resource": null, "effect_key": null}}});
    step["terms"]["key"] = key.into();
    own.as_object().unwrap().iter().for_each(|(name, it)| step["op"]["with"][name] = it.clone());
    step
}

pub fn plain(key: &str) -> Value {
    call(key, json!({}), json!({}))
}

pub fn presenting(key: &str) -> Value {
    call(key, json!({"approval": "a"}), json!({"ruling": "approve"}))
}

/// It costs 5, and its root has room for one an hour.
pub fn delegated(key: &str, through: &[&str]) -> Value {
    let root = json!({"id": "root", "charges": [{"metric": "amount", "amount": 5, "limit": 9, "window": "PT1H"}]});
    let chains: Value = through.iter().map(|id| json!([{"id": id}, root])).collect();
    call(key, json!({}), json!({"chains": chains}))
}

pub fn operation(op: &str, with: Value) -> Value {
    json!({"worker": 0, "op": {"op": op, "with": with}})
}

impl Story {
    pub fn event(mut self, event: Event) -> Self {
        self.history.events.push(event);
        self
    }

    pub fn last(&self) -> StepId {
        self.history.steps().last().unwrap().id
    }

    pub fn ask(self, step: Value, remote: Does) -> Self {
        let (id, at) = (StepId(self.history.events.len() as u64), at(self.now));
        let step = Step { remote, ..serde_json::from_value(step).unwrap() };
        self.event(Event::Asked(Box::new(Asked {
            id,
            at,
            lease: SignedDuration::from_mins(5),
            step,
        })))
    }

    pub fn arrive(self, arguments: Value) -> Self {
        let arrival = Arrival {
            step: self.last(),
            at: at(self.now),
            arguments: Some(arguments),
            tokens: vec![],
        };
        self.event(Event::Arrived(arrival))
    }

    pub fn reply(self, reply: Reply) -> Self {
        let id = self.last();
        self.event(Event::Replied(id, reply))
    }

    /// It reaches the remote, and is held there.
    pub fn start(self, step: Value, remote: Does) -> Self {
        self.ask(step, remote).arrive(json!({"amount": 5}))
    }

    pub fn ends(self, step: Value, remote: Does, kind: &str) -> Self {
        let story = self.start(step, remote);
        let id = story.last();
        let reply =
            if kind == "ok" { Ok(Default::default()) } else { error(json!({"kind": kind})) };
        story.event(Event::RemoteAnswered(id)).reply(reply)
    }

    pub fn runs(self, step: Value) -> Self {
        self.ends(step, Does::Succeeds, "ok")
    }

    pub fn loses(self, step: Value) -> Self {
        self.ends(step, Does::ActsThenHangsUp, "executor_error")
    }

    pub fn declines(self, step: Value) -> Self {
        self.ends(step, Does::Declines, "not_executed")
    }

    pub fn done(self, op: &str, with: Value) -> Self {
        self.ask(operation(op, with), Does::Succeeds).reply(Ok(Default::default()))
    }

    pub fn resolves(self, to: &str) -> Self {
        self.done("resolve", json!({"effect_key": "k", "to": to, "by": "op"}))
    }

    pub fn revokes(self, delegation: &str) -> Self {
        self.done("revoke", json!({"delegation": delegation, "by": "op"}))
    }

    pub fn requests(self, own: Value) -> Self {
        let asked = self.ask(call("k", own, json!({"ruling": "approve"})), Does::Succeeds);
        asked.reply(error(json!({"kind": "approval_required", "approval": "a"})))
    }

    pub fn answers(self, grant: bool) -> Self {
        self.done("answer", json!({"entry": "library", "approval": "a", "grant": grant, "name": "ann", "verified": null}))
    }

    pub fn later(self, seconds: i64) -> Self {
        Self { now: self.now + seconds, ..self }
    }
}

pub fn story() -> Story {
    Story::default()
}

pub fn approved() -> Story {
    story().requests(json!({})).answers(true)
}
