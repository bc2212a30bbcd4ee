//! What becomes of each of a worker's statements.
//!
//! Counting statements would not do: a pool opens connections, and a background thread polls, so the
//! third statement of one call is not the third of the next. A statement is known by its shape, and
//! a plan takes the first one that no earlier round has tried.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ctrlrun_model::internal::{Fault, Loss};
use tokio::sync::watch;

use super::{Effect, Statement};
use crate::mutex::lock;

/// A thread that polls would otherwise give a new point in every round.
const MOST_OF_A_SHAPE: usize = 6;

/// A place among the statements of a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Point {
    shape: String,
    /// It tells the call's statement from a background thread's of the same shape.
    names_key: bool,
    /// How many like it came before.
    earlier: usize,
}

/// The statements that a plan may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Any,
    Writes,
    Commits,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub fault: Fault,
    pub aim: Aim,
    /// The points that are let through.
    pub tried: HashSet<Point>,
    /// How many others are let through first.
    pub skip: usize,
    /// The call's key, if it goes to the store as it is.
    pub key: Option<String>,
}

impl Plan {
    pub fn new(fault: Fault, aim: Aim) -> Self {
        Self { fault, aim, tried: HashSet::new(), skip: 0, key: None }
    }

    fn takes(&self, effect: Effect) -> bool {
        effect
            >= match self.aim {
                Aim::Any => Effect::Reads,
                Aim::Writes => Effect::Writes,
                Aim::Commits => Effect::Commits,
            }
    }
}

#[derive(Default)]
struct State {
    plan: Option<Plan>,
    counts: HashMap<(String, bool), usize>,
    hit: Option<Point>,
}

type Observer = Box<dyn Fn(&Statement, Option<Fault>) + Send + Sync>;

pub struct Tap {
    state: Mutex<State>,
    /// Whether a statement that is held, or is to be delivered late, has to wait.
    is_closed: watch::Sender<bool>,
    observer: Observer,
    /// Each connection that has a late statement keeps a copy, until the server has closed it.
    late: Arc<()>,
    has_seen_a_timer: AtomicBool,
}

impl Tap {
    /// `observer` hears of each statement, and of what is done to it, before it goes on.
    pub fn new(observer: impl Fn(&Statement, Option<Fault>) + Send + Sync + 'static) -> Self {
        let (state, is_closed) = (Mutex::default(), watch::Sender::new(false));
        let (late, has_seen_a_timer) = Default::default();
        Self { state, is_closed, observer: Box::new(observer), late, has_seen_a_timer }
    }

    /// The plan takes one statement at most.
    pub fn arm(&self, plan: Plan) {
        *lock(&self.state) = State { plan: Some(plan), ..State::default() };
    }

    /// Ends the plan, and says where it struck. What it holds stays held.
    pub fn disarm(&self) -> Option<Point> {
        std::mem::take(&mut *lock(&self.state)).hit
    }

    pub fn has_hit(&self) -> bool {
        lock(&self.state).hit.is_some()
    }

    /// Lets a held or late statement go to the store.
    pub fn release(&self) {
        self.is_closed.send_replace(false);
    }

    /// Whether a late statement waits to be released.
    pub fn is_late(&self) -> bool {
        self.has_late_connection() && self.is_closed()
    }

    /// Whether the server has yet to finish with a late statement.
    pub fn has_late_connection(&self) -> bool {
        Arc::strong_count(&self.late) > 1
    }

    /// Whether the tracer has seen a timer wake a thread, which may be one that polls the store.
    pub fn has_seen_a_timer(&self) -> bool {
        self.has_seen_a_timer.load(Ordering::SeqCst)
    }

    #[cfg(target_os = "linux")]
    pub(super) fn note_timer(&self) {
        self.has_seen_a_timer.store(true, Ordering::SeqCst);
    }

    pub(super) fn late_connection(&self) -> Arc<()> {
        Arc::clone(&self.late)
    }

    pub(super) fn aim(&self) -> Option<Aim> {
        lock(&self.state).plan.as_ref().map(|plan| plan.aim)
    }

    pub(super) fn meet(&self, statement: &Statement) -> Option<Fault> {
        let mut state = lock(&self.state);
        let fault = state.strike(statement);
        if matches!(fault, Some(Fault::Hold | Fault::Tear(Loss::Late))) {
            self.is_closed.send_replace(true);
        }
        // Under the lock, so that whoever sees the hit finds the observer told of it.
        (self.observer)(statement, fault);
        fault
    }

    /// Whether a statement waits to be released.
    pub fn is_closed(&self) -> bool {
        *self.is_closed.borrow()
    }

    pub(super) async fn released(&self) {
        let _ = self.is_closed.subscribe().wait_for(|is_closed| !is_closed).await;
    }
}

impl State {
    fn strike(&mut self, statement: &Statement) -> Option<Fault> {
        let plan = self.plan.as_mut().filter(|plan| plan.takes(statement.effect))?;
        let (shape, names_key) = match &plan.key {
            Some(key) => (statement.shape.replace(key, "?"), statement.text.contains(key)),
            None => (statement.shape.clone(), false),
        };
        let count = self.counts.entry((shape.clone(), names_key)).or_default();
        let point = Point { shape, names_key, earlier: *count };
        *count += 1;
        if point.earlier >= MOST_OF_A_SHAPE || plan.tried.contains(&point) {
            return None;
        }
        if plan.skip > 0 {
            plan.skip -= 1;
            return None;
        }
        self.hit = Some(point);
        self.plan.take().map(|plan| plan.fault)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The texts that rounds hold in turn, if each round's call makes `call(round)`.
    fn held(call: impl Fn(usize) -> Vec<(&'static str, String)>) -> Vec<String> {
        let (tap, mut plan) = (Tap::new(|_, _| {}), Plan::new(Fault::Hold, Aim::Any));
        plan.key = Some("key".into());
        let mut all = Vec::new();
        for round in 0.. {
            tap.arm(plan.clone());
            for (shape, text) in call(round) {
                if tap.meet(&Statement::new(&text, shape.into(), Effect::Reads)).is_some() {
                    all.push(text);
                }
            }
            let Some(point) = tap.disarm() else { break };
            plan.tried.insert(point);
        }
        all
    }

    #[test]
    fn each_statement_of_a_call_is_held_once_however_often_another_thread_polls() {
        let all = held(|round| {
            let polls = (0..round * 7 % 11).map(|_| ("get", "get queue".to_owned()));
            let own = [("get", "get key 1"), ("get", "get key 2"), ("set", "set key")];
            polls.chain(own.map(|(shape, text)| (shape, text.to_owned()))).collect()
        });
        let own: Vec<_> = all.iter().filter(|text| text.contains("key")).collect();
        assert_eq!(own, ["get key 1", "get key 2", "set key"]);
        assert!(all.len() <= 3 + MOST_OF_A_SHAPE, "{all:?}");
    }
}
