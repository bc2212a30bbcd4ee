//! The steps that a gate's scenarios are written in.
//!
//! A scenario only makes things happen. The safety checks judge its histories afterwards, so all
//! that it expects is its control: that what should run first does.

mod faults;
mod flows;

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::time::Duration;

use ctrlrun_harness::internal::gate::{
    Action, Approval, Gate, GateSandbox, Move, Rest, Sent, StoreKind,
};
use ctrlrun_model::internal::{Mishap, Origin, StepId, Worker};

pub use flows::{approving, denying, presenting};

use super::verdict::{Checks, first_violation};
use crate::not_passed::{Checked, NotPassed};

/// A step whose worker is idle for this long, and for several times a whole call, is waiting.
const SHORTEST_WAIT: Duration = Duration::from_millis(300);
/// Where a gate is given longer: a timer of its own may be what lets a duplicate through.
pub const LONG_WAIT: Duration = Duration::from_millis(1500);
/// How long workers are idle before a call is taken to have made its last statement.
pub const QUIET: Duration = Duration::from_millis(20);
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

    /// Those whose actions the file says that its cap counts.
    pub fn capped(gate: &Gate) -> Vec<Self> {
        let counts_approvals = gate.approval.as_ref().is_some_and(|it| it.is_capped == Some(true));
        Self::all(gate).into_iter().filter(|it| *it == Self::Call || counts_approvals).collect()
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
    pub speaks_mcp: bool,
    /// The methods and paths at which the remote gets actions, and nothing else.
    pub routes: BTreeSet<String>,
    /// Whether the remote was told the amount of what was approved.
    pub shows_amount: bool,
    /// Where one large action was refused, so that the cap has to be filled by many.
    pub refuses_large_amounts: HashSet<Flow>,
    /// Whether a plain `ask` ran its action, with no yes.
    pub runs_when_asked: bool,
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
        let ended = ended.and(self.check_that_all_was_counted());
        (self.sandbox.cap, self.checks) = (None, Checks::All);
        self.is_shaken |= matches!(played, Err(NotPassed::Error(_)));
        let health = self.sandbox.check_health().map_err(NotPassed::from);
        (self.first..self.sandbox.recorder.histories.len(), health.and(played).and(ended))
    }

    fn check_that_all_was_counted(&mut self) -> Checked {
        let keyless = std::mem::take(&mut self.sandbox.recorder.keyless);
        keyless.intersection(&self.habits.routes).next().map_or(Ok(()), |route| {
            Err(NotPassed::Error(format!("the remote got {route} with no key in it, which may be an effect that cannot be counted")))
        })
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

    /// Leaves the latest history unjudged.
    pub fn forget_history(&mut self) {
        self.sandbox.recorder.histories[self.history].events.clear();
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
        let sent = &self.sandbox.recorder.sent[&id];
        if rest == Rest::Answered && sent.is_meant_to_run() && !self.sandbox.lag.is_zero() {
            let has_come = |it: &Sent| it.is_held || !it.effects.is_empty();
            self.sandbox.wait_until(self.sandbox.lag, |recorder| has_come(&recorder.sent[&id]))?;
            return Ok(self.sandbox.until_rest(id, idle)?);
        }
        Ok(rest)
    }

    /// Sends a step that the gate may refuse, answer from its store, or keep waiting.
    pub fn attempt(&mut self, step: Move) -> Checked<StepId> {
        let id = self.sandbox.send(step)?;
        self.rest(id, Duration::ZERO).map(|_| id)
    }

    /// The same, for a step that nothing more is done to. What it runs later still counts.
    pub fn tries(&mut self, step: Move) -> Checked {
        let id = self.sandbox.send(step)?;
        Ok(self.sandbox.until_rest(id, self.idle()).map(drop)?)
    }

    /// Sends a step that has no rival, and waits until it is answered, held or at the remote.
    pub fn start(&mut self, step: Move) -> Checked<StepId> {
        let id = self.sandbox.send(step)?;
        self.rest(id, self.sandbox.patience).map(|_| id)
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
        let limit = LONG_WAIT + 2 * self.sandbox.lag;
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

    pub fn has_store(&self) -> bool {
        self.gate().store != StoreKind::None
    }
}

pub fn other(worker: Worker) -> Worker {
    if worker == Worker::FIRST { Worker::SECOND } else { Worker::FIRST }
}
