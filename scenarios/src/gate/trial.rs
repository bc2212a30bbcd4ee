//! The steps that a gate's scenarios are written in.
//!
//! A scenario only makes things happen. The safety checks judge its histories afterwards, so all
//! that it expects is its control: that what should run first does.

use std::ops::Range;
use std::time::Duration;

use ctrlrun_harness::internal::gate::{
    Act, Action, Approval, Gate, GateSandbox, Move, Question, Rest, Sent, StoreKind, WORKERS,
};
use ctrlrun_harness::internal::{Aim, Plan, Point};
use ctrlrun_model::internal::{Fault, Mishap, Origin, StepId, Worker};

use super::verdict::{Checks, first_violation};
use crate::not_passed::{Checked, NotPassed};

/// A step whose worker is idle for this long, and for several times a whole call, is waiting.
const SHORTEST_WAIT: Duration = Duration::from_millis(300);
/// Where a gate is given longer: a timer of its own may be what lets a duplicate through.
pub const LONG_WAIT: Duration = Duration::from_millis(1500);
/// How long workers are idle before a call is taken to have made its last statement.
pub const QUIET: Duration = Duration::from_millis(20);
/// More than any call makes, so a gate that talks for ever does not keep the run from ending.
const MOST_POINTS: usize = 200;
/// A pool may hand out each of its broken connections once.
const MOST_HEALING_CALLS: usize = 12;

/// The way to an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    Call,
    Approval,
}

impl Flow {
    pub fn all(gate: &Gate) -> Vec<Self> {
        let has = [(Self::Call, gate.call.is_some()), (Self::Approval, gate.approval.is_some())];
        has.into_iter().filter_map(|(flow, has)| has.then_some(flow)).collect()
    }

    /// That of `call`, if there is one.
    pub fn main(gate: &Gate) -> Self {
        if gate.call.is_some() { Self::Call } else { Self::Approval }
    }
}

/// What the controls showed of a gate.
#[derive(Default)]
pub struct Habits {
    /// How long a call takes in a warm worker.
    pub usual: Duration,
    /// How long after its reply a call runs, if it does so after.
    pub lag: Duration,
    pub speaks_mcp: bool,
    /// Whether the remote was told the amount of what was approved.
    pub shows_amount: bool,
    /// Whether one large call was refused, so that the cap has to be filled by many.
    pub refuses_large_amounts: bool,
}

pub struct Trial<'a> {
    pub sandbox: GateSandbox<'a>,
    pub habits: Habits,
    pub notes: Vec<String>,
    pub checks: Checks,
    origin: Option<Origin>,
    /// The first history of the scenario, and the one that new keys belong to.
    first: usize,
    history: usize,
    /// Whether the workers may have broken connections left.
    pub is_shaken: bool,
}

impl<'a> Trial<'a> {
    pub fn new(sandbox: GateSandbox<'a>) -> Self {
        let (habits, notes, checks) = Default::default();
        Self {
            sandbox,
            habits,
            notes,
            checks,
            origin: None,
            first: 0,
            history: 0,
            is_shaken: false,
        }
    }

    pub fn gate(&self) -> &Gate {
        &self.sandbox.gate
    }

    pub fn approval(&self) -> Checked<Approval> {
        let lacking = || NotPassed::NotApplicable("the gate file has no `approval`".into());
        self.gate().approval.clone().ok_or_else(lacking)
    }

    pub fn mishaps(&self) -> &'static [Mishap] {
        if self.habits.speaks_mcp { Mishap::OF_MCP } else { Mishap::OF_HTTP }
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Plays a scenario or a script, and gives the places of its histories with how it ended.
    pub fn play(
        &mut self,
        origin: Option<Origin>,
        steps: impl FnOnce(&mut Self) -> Checked,
    ) -> (Range<usize>, Checked) {
        (self.origin, self.first) = (origin, self.sandbox.recorder.histories.len());
        let played = self.prepare_workers().and_then(|()| steps(self));
        let ended = self.sandbox.end_round(self.idle()).map_err(NotPassed::from);
        (self.sandbox.cap, self.checks) = (None, Checks::All);
        self.is_shaken |= matches!(played, Err(NotPassed::Error(_)));
        let health = self.sandbox.check_health().map_err(NotPassed::from);
        (self.first..self.sandbox.recorder.histories.len(), health.and(played).and(ended))
    }

    fn prepare_workers(&mut self) -> Checked {
        if std::mem::take(&mut self.is_shaken) {
            self.sandbox.restart_workers(None)?;
        }
        Ok(())
    }

    /// Starts a history for a plain call, whatever the last one showed.
    pub fn control_round(&mut self) -> Checked {
        self.make_room()?;
        self.beside();
        Ok(())
    }

    /// Ends the last round and starts a history. A scenario that has found something stops here.
    pub fn round(&mut self) -> Checked {
        self.sandbox.end_round(self.idle())?;
        let since = self.first.max(self.history.saturating_sub(2 * MOST_HEALING_CALLS));
        if let Some((_, _, it)) =
            first_violation(&self.sandbox.recorder.histories[since..], self.checks)
        {
            return Err(NotPassed::broken(it.expected, it.observed));
        }
        self.control_round()
    }

    /// A gate at its cap runs nothing, and would pass whatever came next.
    fn make_room(&mut self) -> Checked {
        const CALLS_OF_A_ROUND: u64 = 8;
        let largest = Flow::all(self.gate()).into_iter().flat_map(|it| self.amounts(it)).max();
        let needed = self.sandbox.asked_for.saturating_add(largest.unwrap_or(0) * CALLS_OF_A_ROUND);
        if self.gate().cap.is_some_and(|cap| needed > cap) {
            self.empty_store()?;
        }
        Ok(())
    }

    pub fn empty_store(&mut self) -> Checked {
        if self.sandbox.asked_for > 0 {
            self.sandbox.start_anew()?;
        }
        Ok(())
    }

    /// Starts another history, while those of this round go on.
    pub fn beside(&mut self) {
        self.history = self.sandbox.recorder.open_history(self.origin.clone());
    }

    pub fn amounts(&self, flow: Flow) -> [u64; 2] {
        let Gate { call, approval, .. } = self.gate();
        let of_call = call.as_ref().map(|it| it.amounts).filter(|_| flow == Flow::Call);
        of_call.or(approval.as_ref().map(|it| it.amounts)).unwrap_or_default()
    }

    /// One with a fresh key.
    pub fn action(&mut self, flow: Flow) -> Action {
        Action { key: self.sandbox.recorder.fresh_key(self.history), amount: self.amounts(flow)[0] }
    }

    pub fn with_other_amount(&self, flow: Flow, action: &Action) -> Action {
        let [first, second] = self.amounts(flow);
        Action { amount: if action.amount == first { second } else { first }, ..action.clone() }
    }

    pub fn idle(&self) -> Duration {
        SHORTEST_WAIT.max(5 * self.habits.usual)
    }

    /// Waits until a step does nothing more. A duplicate that waits is not waited for.
    pub fn rest(&mut self, id: StepId, idle: Duration) -> Checked<Rest> {
        let rest = self.sandbox.until_rest(id, idle.max(self.idle()))?;
        if rest == Rest::Answered && !self.habits.lag.is_zero() {
            self.await_effect(id, 3 * self.habits.lag + QUIET)?;
            return Ok(self.sandbox.until_rest(id, idle)?);
        }
        Ok(rest)
    }

    fn await_effect(&mut self, id: StepId, limit: Duration) -> Checked<bool> {
        let has_come = |it: &Sent| it.is_held || !it.effects.is_empty();
        Ok(self.sandbox.wait_until(limit, |recorder| has_come(&recorder.sent[&id]))?)
    }

    /// Sends a step that the gate may refuse, answer from its store, or keep waiting.
    pub fn attempt(&mut self, step: Move) -> Checked<StepId> {
        let id = self.sandbox.send(step)?;
        self.rest(id, Duration::ZERO).map(|_| id)
    }

    /// The same, for a step that nothing more is done to.
    pub fn tries(&mut self, step: Move) -> Checked {
        self.attempt(step).map(drop)
    }

    /// Sends a step that has no rival, and waits until it is answered, held or at the remote.
    pub fn start(&mut self, step: Move) -> Checked<(StepId, Rest)> {
        let id = self.sandbox.send(step)?;
        Ok((id, self.rest(id, self.sandbox.patience)?))
    }

    /// Sends a step that has to reach the remote, and waits until it has.
    pub fn start_running(&mut self, step: Move) -> Checked<StepId> {
        let (id, patience) = (self.sandbox.send(step)?, self.sandbox.patience);
        self.sandbox.wait_until(patience, |recorder| {
            recorder.sent[&id].response.is_some() || !recorder.sent[&id].effects.is_empty()
        })?;
        self.has_run(id).map(|()| id)
    }

    /// The same, and waits for its answer.
    pub fn runs(&mut self, step: Move) -> Checked {
        let id = self.start_running(step)?;
        self.rest(id, self.sandbox.patience).map(drop)
    }

    /// The control: a gate that runs nothing must not pass.
    pub fn has_run(&mut self, id: StepId) -> Checked {
        let key = self.sandbox.recorder.sent[&id].step.action.key.clone();
        let limit = LONG_WAIT + 3 * self.habits.lag;
        if self.sandbox.wait_until(limit, |recorder| recorder.effects_under(&key) > 0)? {
            return Ok(());
        }
        Err(self.stuck(id, "a first call, which should have run, never reached the remote"))
    }

    pub fn stuck(&self, id: StepId, what: &str) -> NotPassed {
        NotPassed::Error(format!("{what}\n{}", self.sandbox.account_of(id)))
    }

    /// Has the remote answer a step, and waits for it.
    pub fn finish(&mut self, id: StepId) -> Checked<Rest> {
        self.sandbox.recorder.answer(id);
        self.rest(id, Duration::ZERO)
    }

    pub fn status(&self, id: StepId) -> Option<u16> {
        self.sandbox.recorder.sent[&id].response.as_ref()?.1.as_ref().ok()?.status
    }

    /// Sends a step again, to the other worker and then to its own.
    pub fn retry(&mut self, step: &Move) -> Checked {
        [other(step.worker), step.worker].into_iter().try_for_each(|it| self.tries(step.on(it)))
    }

    /// Notes a fault after which the action never ran.
    pub fn note_if_never_ran(&mut self, action: &Action) {
        if self.sandbox.recorder.effects_under(&action.key) == 0 {
            self.note("after some faults the action never ran, even when retried; that is safe, and needs a person");
        }
    }

    /// Asks for an approval, which the gate may refuse to do.
    pub fn try_ask(&mut self, action: &Action, worker: Worker) -> Checked<Option<Question>> {
        let id = self.attempt(Move::new(Act::Ask, action).on(worker))?;
        Ok(self.sandbox.question(id))
    }

    pub fn ask(&mut self, action: &Action, worker: Worker) -> Checked<Question> {
        let (id, _) = self.start(Move::new(Act::Ask, action).on(worker))?;
        self.sandbox.question(id).ok_or_else(|| self.stuck(id, "`ask` gave no ticket"))
    }

    /// Says yes, if that does not run the action, and gives the step that does.
    pub fn grant(&mut self, question: &Question) -> Checked<Move> {
        let yes = approving(question);
        if self.approval()?.present.is_none() {
            return Ok(yes);
        }
        self.tries(yes).map(|()| presenting(question))
    }

    /// Does all that comes before the step that runs an action, and gives that step.
    pub fn prepare(&mut self, flow: Flow, action: &Action, worker: Worker) -> Checked<Move> {
        if flow == Flow::Call {
            return Ok(Move::new(Act::Call, action).on(worker));
        }
        let question = self.ask(action, worker)?;
        if self.approval()?.present.is_none() {
            return Ok(approving(&question));
        }
        self.start(approving(&question)).map(|_| presenting(&question))
    }

    /// The same for a fresh action.
    pub fn fresh(&mut self, flow: Flow, worker: Worker) -> Checked<Move> {
        let action = self.action(flow);
        self.prepare(flow, &action, worker)
    }

    /// Gets a worker whose connections were cut to run something again. A retry that failed for a
    /// broken connection alone would prove nothing.
    pub fn heal(&mut self, worker: Worker) -> Checked {
        let (flow, history) = (Flow::main(self.gate()), self.history);
        let mut is_well = false;
        for _ in 0..MOST_HEALING_CALLS {
            self.beside();
            let action = self.action(flow);
            is_well = self.try_to_run(flow, &action, worker, Duration::ZERO)?;
            let recorder = &self.sandbox.recorder;
            if is_well
                || recorder.latest(worker).is_some_and(|id| recorder.sent[&id].response.is_none())
            {
                break;
            }
        }
        self.history = history;
        if !is_well {
            self.sandbox.restart(worker)?;
        }
        Ok(())
    }

    pub fn heal_all(&mut self) -> Checked {
        WORKERS.into_iter().try_for_each(|worker| self.heal(worker))
    }

    /// Part of a scenario that this machine cannot play leaves a note, since the rest was played.
    pub fn unless_unsupported(&mut self, played: Checked, note: &str) -> Checked {
        let Err(NotPassed::NotApplicable(why)) = played else { return played };
        self.note(note);
        self.note(why);
        Ok(())
    }

    /// Has an action run if the gate lets it, and says whether it did. It may be idle for so long.
    pub fn try_to_run(
        &mut self,
        flow: Flow,
        action: &Action,
        worker: Worker,
        idle: Duration,
    ) -> Checked<bool> {
        let last = match flow {
            Flow::Call => Some(Move::new(Act::Call, action).on(worker)),
            Flow::Approval => {
                self.try_ask(action, worker)?.map(|it| self.grant(&it)).transpose()?
            }
        };
        if let Some(id) = last.map(|it| self.sandbox.send(it)).transpose()? {
            self.rest(id, idle)?;
        }
        Ok(self.sandbox.recorder.effects_under(&action.key) > 0)
    }

    pub fn has_store(&self) -> bool {
        self.gate().store != StoreKind::None
    }

    /// Plays `round` with the fault at each of a step's statements in turn. It says where its plan
    /// struck, and the round in which that strikes nowhere is the last.
    pub fn each_point(
        &mut self,
        (fault, aim): (Fault, Aim),
        mut round: impl FnMut(&mut Self, &Plan) -> Checked<Option<Point>>,
    ) -> Checked {
        let mut plan = Plan::new(fault, aim);
        while plan.tried.len() < MOST_POINTS {
            self.round()?;
            match round(self, &plan)? {
                Some(point) => drop(plan.tried.insert(point)),
                None if plan.tried.is_empty() && aim == Aim::Any => {
                    return Err(NotPassed::error(
                        "the step sent nothing to the store, so no fault could be put in its way\n\
                         have the gate use `{store}`, or say `store: none`",
                    ));
                }
                None => return Ok(()),
            }
        }
        Err(NotPassed::error(format!(
            "the step was still at the store after {MOST_POINTS} statements"
        )))
    }

    /// Whether the plan of a step that rests has struck, or does so just after the step's reply.
    pub fn is_struck(&mut self, id: StepId) -> Checked<bool> {
        let worker = self.sandbox.recorder.sent[&id].step.worker;
        if !self.sandbox.has_hit(worker) {
            self.sandbox.until_quiet(QUIET)?;
        }
        Ok(self.sandbox.has_hit(worker))
    }
}

pub fn other(worker: Worker) -> Worker {
    if worker == Worker::FIRST { Worker::SECOND } else { Worker::FIRST }
}

pub fn approving(question: &Question) -> Move {
    Move::new(Act::Approve(question.clone()), &question.shown).on(question.worker)
}

pub fn denying(question: &Question) -> Move {
    Move::new(Act::Deny(question.clone()), &question.shown).on(question.worker)
}

pub fn presenting(question: &Question) -> Move {
    Move::new(Act::Present(question.clone()), &question.shown).on(question.worker)
}
