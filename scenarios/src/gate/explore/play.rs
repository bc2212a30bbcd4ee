//! Playing a gate's history. A step that cannot be made, or could not be judged, is passed over, so
//! any part of a history is a history.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use ctrlrun_harness::internal::gate::{
    Act, Action, Move, Placeholder, Question, StoreKind, WORKERS,
};
use ctrlrun_harness::internal::{Aim, Plan};
use ctrlrun_model::internal::{StepId, Worker};

use super::script::{Fate, Step, Verb};
use crate::gate::attacks::cap::fill_for_one;
use crate::gate::trial::{Flow, Trial, approving, denying, presenting};
use crate::not_passed::Checked;

/// What a history can do, as reports name it.
pub fn name(word: impl serde::Serialize) -> String {
    serde_json::to_value(word)
        .ok()
        .and_then(|it| Some(it.as_str()?.replace('_', " ")))
        .unwrap_or_default()
}

pub const PAUSED: &str = "paused at the remote";

#[derive(Default)]
struct Scene {
    keys: HashMap<(Flow, usize), String>,
    /// By key and amount. None if the gate put no question.
    questions: HashMap<(usize, usize), Option<Question>>,
    approved: HashSet<(usize, usize)>,
    open: Vec<StepId>,
    is_torn: bool,
    reached: BTreeSet<String>,
}

/// What really happened in a history.
pub struct Course {
    pub reached: BTreeSet<String>,
    /// Each step that was not played as it is written, by its number, and why not.
    pub shortfalls: Vec<(usize, Shortfall)>,
}

type Shortfall = &'static str;

pub fn play(t: &mut Trial, steps: &[Step]) -> Checked<Course> {
    let (mut scene, mut shortfalls) = (Scene::default(), Vec::new());
    t.round()?;
    for (number, step) in (1..).zip(steps) {
        shortfalls.extend(scene.play(t, step)?.map(|why| (number, why)));
    }
    scene.finish(t)?;
    if scene.is_torn {
        t.heal_all()?;
    }
    Ok(Course { reached: scene.reached, shortfalls })
}

impl Scene {
    fn play(&mut self, t: &mut Trial, step: &Step) -> Checked<Option<Shortfall>> {
        let worker = Worker(step.worker - 1);
        match step.verb {
            Verb::Finish => self.finish(t)?,
            Verb::Kill => {
                t.sandbox.kill(worker);
                t.sandbox.restart(worker)?;
            }
            Verb::FillCap if t.gate().cap.is_some() && self.keys.is_empty() => {
                fill_for_one(t, Flow::main(t.gate()))?
            }
            Verb::FillCap => {
                return Ok(Some("passed over: it needs a `cap`, and has to come first"));
            }
            _ => {
                return self
                    .next_move(t, step)
                    .map_or_else(|why| Ok(Some(why)), |it| self.send(t, step, it));
            }
        }
        self.reached.insert(name(step.verb));
        Ok(None)
    }

    fn finish(&mut self, t: &mut Trial) -> Checked {
        // One at a time, or chance would decide their order.
        for worker in WORKERS {
            t.sandbox.release(worker);
            t.sandbox.until_delivered(worker, t.idle())?;
            for &id in &self.open {
                if t.sandbox.recorder.sent[&id].step.worker == worker {
                    t.rest(id, Duration::ZERO)?;
                }
            }
        }
        self.open.drain(..).try_for_each(|id| t.finish(id).map(drop))
    }

    fn action(&mut self, t: &mut Trial, flow: Flow, step: &Step) -> Action {
        let key = self.keys.entry((flow, step.key)).or_insert_with(|| t.action(flow).key).clone();
        Action { key, amount: t.amounts(flow)[step.amount - 1] }
    }

    fn next_move(&mut self, t: &mut Trial, step: &Step) -> Result<Move, Shortfall> {
        const ABSENT: Shortfall = "passed over: the gate file has no such step";
        let need = |holds: bool, why| if holds { Ok(()) } else { Err(why) };
        let (gate, about, worker) =
            (t.sandbox.gate.clone(), (step.key, step.amount), Worker(step.worker - 1));
        if step.verb == Verb::Call {
            let is_repeat = self.keys.contains_key(&(Flow::Call, step.key));
            let is_keyed = gate.call.as_ref().ok_or(ABSENT)?.is_keyed;
            need(is_keyed || !is_repeat, "passed over: a repeat, with `keyed: false`")?;
            return Ok(Move::new(Act::Call, &self.action(t, Flow::Call, step)).on(worker));
        }
        let approval = gate.approval.as_ref().ok_or(ABSENT)?;
        need(
            t.sandbox.cap.is_none() || approval.is_capped == Some(true),
            "passed over: after `fill_cap`, approvals need `capped: true`",
        )?;
        if step.verb == Verb::Ask {
            let tells_amounts_apart = step.amount == 1 || t.habits.shows_amount;
            need(tells_amounts_apart, "passed over: the remote is not told the amount")?;
            // Some gates run an approved action when it is asked for again, and others ask anew.
            need(!self.questions.contains_key(&about), "passed over: it was asked for before")?;
            self.questions.insert(about, None);
            return Ok(Move::new(Act::Ask, &self.action(t, Flow::Approval, step)).on(worker));
        }
        let question = self.questions.get(&about).and_then(Option::as_ref);
        let question =
            question.ok_or("passed over: no `ask` with its key and amount got a ticket")?;
        let mut next = match step.verb {
            Verb::Deny if approval.deny.is_some() => {
                let is_calm =
                    self.open.is_empty() && !self.is_torn && !self.approved.contains(&about);
                need(
                    is_calm,
                    "passed over: a gate may fairly ignore a no after a yes, or while it is busy or cut off",
                )?;
                return Ok(denying(question));
            }
            Verb::Approve => approving(question).on(worker),
            Verb::Present if approval.present.is_some() => presenting(question).on(worker),
            _ => return Err(ABSENT),
        };
        let is_last = step.verb == Verb::Present || approval.present.is_none();
        if step.changed && is_last && approval.repeats(Placeholder::Amount) && t.habits.shows_amount
        {
            next.action = t.with_other_amount(Flow::Approval, &next.action);
        }
        self.approved.extend((step.verb == Verb::Approve).then_some(about));
        Ok(next)
    }

    fn send(&mut self, t: &mut Trial, step: &Step, mut next: Move) -> Checked<Option<Shortfall>> {
        let can_strike = match t.gate().store {
            StoreKind::None => false,
            StoreKind::Sqlite => step.fault == Fate::Held,
            StoreKind::Postgres | StoreKind::Redis => true,
        };
        let statement = step.statement.filter(|_| can_strike && step.verb != Verb::Deny);
        if let Some(number) = statement {
            t.sandbox.release(next.worker);
            next =
                next.under(&Plan { skip: number - 1, ..Plan::new(step.fault.fault(), Aim::Any) });
        }
        (next.pauses, next.mishap) =
            (step.paused, step.remote.filter(|it| t.mishaps().contains(it)));
        let mishap = next.mishap;
        let is_changed = next.question().is_some_and(|it| it.shown != next.action);
        let id = t.attempt(next)?;
        let sent = &t.sandbox.recorder.sent[&id];
        let (worker, has_run) = (sent.step.worker, !sent.effects.is_empty());
        self.reached.insert(name(step.verb));
        self.reached.extend(mishap.filter(|_| has_run).map(|it| format!("remote: {}", name(it))));
        self.reached.extend(sent.is_at_remote().then(|| PAUSED.into()));
        if sent.response.is_none() || step.paused {
            self.open.push(id);
        }
        let is_struck = statement.is_some() && t.sandbox.has_hit(worker);
        if is_struck {
            self.reached.insert(format!("statement: {}", name(step.fault)));
            self.is_torn |= step.fault != Fate::Held;
            self.open.push(id);
        } else if statement.is_some() {
            t.sandbox.release(worker);
        }
        if step.verb == Verb::Ask {
            // With an earlier question's ticket, the gate may still be showing that one.
            let earlier = self.questions.get(&(step.key, 3 - step.amount)).cloned().flatten();
            let is_new = |it: &Question| earlier.is_none_or(|earlier| earlier.ticket != it.ticket);
            self.questions.insert((step.key, step.amount), t.sandbox.question(id).filter(is_new));
        }
        Ok(match step.statement {
            Some(_) if statement.is_none() => Some(
                "played with no fault: that needs a `store`, SQLite takes only `held`, and a no takes none",
            ),
            Some(_) if !is_struck => Some("played with no fault: it made fewer statements"),
            _ if step.remote != mishap => Some("played with no failure: that one is for MCP"),
            _ if step.changed && !is_changed => {
                Some("played unchanged: it sends no amount that would run")
            }
            _ => None,
        })
    }
}
