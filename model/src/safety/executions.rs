//! The events of one store, read as executions: what each was for, and what had become of it by
//! the time of a later one. A time here is a place among the events.

use std::collections::HashMap;

use crate::history::{Arrival, Asked, Event, Fault};
use crate::protocol::{Hook, Instruction, Kind, Op, Reply, Resolution};
use crate::step::{Does, StepId};

pub struct Log<'h> {
    pub events: &'h [Event],
    pub executions: Vec<Execution<'h>>,
    asked: HashMap<StepId, (usize, &'h Asked)>,
    replies: HashMap<StepId, (usize, &'h Reply)>,
    /// The approval that each call made the gate ask for.
    pub requests: HashMap<StepId, &'h str>,
    pub revocations: Vec<(&'h str, StepId)>,
    /// The times of the resolutions that were asked for, and of the reconcile hooks' answers.
    resolutions: Vec<usize>,
}

/// One arrival at the remote.
pub struct Execution<'h> {
    pub time: usize,
    pub arrival: &'h Arrival,
    /// The call or the resumption that was being served.
    pub step: &'h Asked,
    /// The call that began the attempt.
    pub call: &'h Asked,
    /// The time of the suspended execution that this one continues.
    pub resumes: Option<usize>,
    answered: Option<usize>,
    /// When it was first continued.
    resumed: Option<usize>,
}

/// What is known of an execution that may have had an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Running,
    Succeeded,
    Unknown,
    /// The remote acted, the executor raised, and the gate said that nothing happened.
    ErrorTakenForFailure,
    /// The same, for a request through the gate's transport.
    RequestTakenForFailure,
}

impl Execution<'_> {
    pub fn key(&self) -> Option<&str> {
        self.call.step.terms.key.as_deref()
    }

    fn is_answered_by(&self, time: usize) -> bool {
        self.answered.is_some_and(|answered| answered < time)
    }

    /// Whether the executor had ended by then, and could not tell what the remote had done.
    pub fn is_lost_by(&self, time: usize) -> bool {
        matches!(self.step.step.remote, Does::ActsThenHangsUp | Does::Raises(_) | Does::Fails(_))
            && self.is_answered_by(time)
    }
}

impl<'h> Log<'h> {
    pub fn of(events: &'h [Event]) -> Self {
        let (executions, asked, replies, requests, revocations, resolutions) = Default::default();
        let mut log =
            Self { events, executions, asked, replies, requests, revocations, resolutions };
        for (time, event) in events.iter().enumerate() {
            match event {
                Event::Asked(asked) => {
                    log.asked.insert(asked.id, (time, asked));
                    match &asked.step.op {
                        Op::Resolve { .. } => log.resolutions.push(time),
                        Op::Revoke { delegation, .. } => {
                            log.revocations.push((delegation, asked.id))
                        }
                        _ => {}
                    }
                }
                Event::Replied(id, reply) => {
                    log.replies.insert(*id, (time, reply));
                    if let Some(approval) = reply.as_ref().err().and_then(|it| it.approval.as_ref())
                    {
                        log.requests.entry(*id).or_insert(approval);
                    }
                }
                Event::AwaitsApproval(id, approval) => drop(log.requests.insert(*id, approval)),
                Event::ProviderAnswered(_, Hook::Reconcile, _) => log.resolutions.push(time),
                Event::Arrived(arrival) => log.add(time, arrival),
                Event::RemoteAnswered(id) => {
                    let mut of_step = log.executions.iter_mut().filter(|it| it.step.id == *id);
                    if let Some(execution) = of_step.find(|it| it.answered.is_none()) {
                        execution.answered = Some(time);
                    }
                }
                _ => {}
            }
        }
        log
    }

    fn add(&mut self, time: usize, arrival: &'h Arrival) {
        let Some(&(_, step)) = self.asked.get(&arrival.step) else { return };
        let suspended = self.executions.iter_mut().rfind(|it| {
            matches!((&step.step.op, &it.step.step.remote),
                (Op::Resume { continuation }, Does::Suspends(name)) if continuation == name)
        });
        let (call, resumes) = suspended.map_or((step, None), |it| {
            it.resumed.get_or_insert(time);
            (it.call, Some(it.time))
        });
        self.executions.push(Execution {
            time,
            arrival,
            step,
            call,
            resumes,
            answered: None,
            resumed: None,
        });
    }

    pub fn asked_at(&self, id: StepId) -> usize {
        self.asked.get(&id).map_or(0, |(time, _)| *time)
    }

    /// The steps, in order.
    pub fn steps(&self) -> impl Iterator<Item = &'h Asked> + use<'h> {
        self.events.iter().filter_map(Event::asked)
    }

    /// The step's reply, if that had come before this time.
    fn reply_by(&self, id: StepId, time: usize) -> Option<&'h Reply> {
        self.replies.get(&id).filter(|(replied, _)| *replied < time).map(|(_, reply)| *reply)
    }

    /// Whether the gate had said by then that it has done this step.
    pub fn is_done_by(&self, id: StepId, time: usize) -> bool {
        self.reply_by(id, time).is_some_and(Result::is_ok)
    }

    /// Whether the step can have taken effect by then: it was asked, and was never refused.
    pub fn may_be_done_by(&self, id: StepId, time: usize) -> bool {
        let refusal = self.replies.get(&id).and_then(|(_, reply)| reply.as_ref().err());
        self.asked_at(id) < time && refusal.is_none_or(|problem| problem.kind == Kind::Fault)
    }

    /// The executions before this one that may have had an effect. Of an attempt that was
    /// suspended, only the latest is given, and none that this one continues.
    pub fn effects_before<'a>(
        &'a self,
        later: &'a Execution,
    ) -> impl Iterator<Item = &'a Execution<'h>> {
        self.executions.iter().take_while(|it| it.time < later.time).filter(move |it| {
            it.resumed.is_none_or(|resumed| resumed > later.time)
                && !self.did_nothing(it, later.time)
        })
    }

    /// Whether the executor had proof by then that nothing happened.
    fn did_nothing(&self, it: &Execution, time: usize) -> bool {
        let received =
            |event: &Event| matches!(event, Event::RequestReceived(id) if *id == it.step.id);
        it.is_answered_by(time)
            && match it.step.step.remote {
                Does::Declines => true,
                Does::Redirects(_) => !self.events.iter().any(received),
                _ => false,
            }
    }

    /// What the gate could know of an earlier effect when a later call came.
    pub fn outcome(&self, earlier: &Execution, later: &Execution) -> Outcome {
        let (id, remote) = (earlier.step.id, &earlier.step.step.remote);
        let came = if id == later.step.id { later.time } else { self.asked_at(later.step.id) };
        let told_nothing_happened = (self.reply_by(id, later.time))
            .is_some_and(|reply| reply.as_ref().is_err_and(|it| it.kind == Kind::NotExecuted));
        if self.is_resolved(Resolution::Committed, earlier, later.time) {
            Outcome::Succeeded
        } else if told_nothing_happened && !remote.succeeds() {
            match remote {
                Does::Redirects(_) => Outcome::RequestTakenForFailure,
                _ => Outcome::ErrorTakenForFailure,
            }
        } else if self.is_disturbed(earlier) {
            Outcome::Unknown
        } else if !earlier.is_answered_by(came) {
            if has_lapsed(earlier, later.step) { Outcome::Unknown } else { Outcome::Running }
        } else if remote.succeeds() {
            Outcome::Succeeded
        } else {
            Outcome::Unknown
        }
    }

    /// Whether its worker was killed, or cut off from the store, so that it may have stored no outcome.
    fn is_disturbed(&self, it: &Execution) -> bool {
        let asked = self.asked_at(it.step.id);
        let end = self.replies.get(&it.step.id).map_or(self.events.len(), |(time, _)| *time);
        // A tear is planned just before the step that it is for.
        self.events[asked.saturating_sub(1)..end].iter().any(|event| match event {
            Event::Killed(worker)
            | Event::Severed(worker)
            | Event::Stated(worker, _, Some(Fault::Tear(_))) => *worker == it.step.step.worker,
            other => matches!(other, Event::TearPlanned(_) | Event::StoreAway),
        })
    }

    /// Whether a person or a reconcile hook can have ended the execution's doubt in this way by
    /// then. They are believed, even where the remote knows better, but only about what was in doubt.
    pub fn is_resolved(&self, outcome: Resolution, it: &Execution, time: usize) -> bool {
        let word = if outcome == Resolution::Failed { "not_executed" } else { "committed" };
        self.resolutions.iter().take_while(|began| **began < time).any(|&began| {
            let (by, ended) = match &self.events[began] {
                Event::Asked(by) => {
                    let says_so = matches!(&by.step.op, Op::Resolve { effect_key, to, .. }
                        if *to == outcome && Some(effect_key.as_str()) == it.key());
                    if !says_so || !self.may_be_done_by(by.id, time) {
                        return false;
                    }
                    (&**by, self.replies.get(&by.id).map_or(time, |(ended, _)| *ended))
                }
                Event::ProviderAnswered(id, Hook::Reconcile, Instruction::Return(answer)) => {
                    let by = self.asked.get(id).map(|(_, by)| *by);
                    match by.filter(|by| answer == word && by.step.terms.key.as_deref() == it.key())
                    {
                        Some(by) => (by, began),
                        None => return false,
                    }
                }
                _ => return false,
            };
            it.time < ended && self.was_in_doubt(it, by, began, ended)
        })
    }

    /// Whether the execution's outcome can have been unknown to the gate between these times.
    fn was_in_doubt(&self, it: &Execution, to: &Asked, began: usize, ended: usize) -> bool {
        if self.is_disturbed(it) {
            return true;
        }
        let known_by = if it.time < began { began } else { ended };
        let ended_in_doubt = it.is_answered_by(ended)
            && (!it.step.step.remote.succeeds() || !self.is_done_by(it.step.id, usize::MAX));
        // An earlier attempt that reports success puts the key in doubt, whoever holds it.
        let is_contradicted = self.executions.iter().any(|earlier| {
            let is_late =
                self.replies.get(&earlier.step.id).is_none_or(|(replied, _)| *replied > it.time)
                    && earlier.is_answered_by(ended);
            earlier.time < it.time
                && earlier.key() == it.key()
                && earlier.step.step.remote.succeeds()
                && is_late
        });
        let is_open = has_lapsed(it, to) || is_contradicted;
        ended_in_doubt || (is_open && !self.is_done_by(it.step.id, known_by))
    }
}

/// A resumption need not renew the lease, so it is counted from the attempt's call.
fn has_lapsed(it: &Execution, by: &Asked) -> bool {
    by.at.duration_since(it.call.at) > it.call.lease
}
