//! The faults that scenarios inject: forced races, torn connections and edits to the store.
//!
//! A scenario does not know which write is the careless one, so it plays a round at each in turn,
//! and one undisturbed, as its control.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ctrlrun_harness::internal::{Hold, Pick, Span, Table, Window};
use ctrlrun_model::internal::protocol::{Hook, Kind};
use ctrlrun_model::internal::{Change, Event, Loss, Step, StepId, Tear, Worker};

use super::{Attempt, Outcome, Trial};
use crate::not_passed::{Checked, NotPassed};

/// One racer that is held inside a write keeps the others from the barrier, so it has a limit.
const BARRIER: Duration = Duration::from_millis(500);
/// More than any call needs, so a racer that writes for ever does not keep the run from ending.
const MOST_WINDOWS: usize = 64;

/// Where a round tears the connection, and whether its call got there.
pub struct TearPlan {
    tear: Option<Tear>,
    is_torn: Cell<bool>,
}

impl<'a> Trial<'a> {
    /// Plays `round` once for each window, until its racer gets through without being held.
    pub fn each_window(
        &mut self,
        span: Span,
        tables: &'static [Table],
        mut round: impl FnMut(&mut Self, Window) -> Checked,
    ) -> Checked {
        for index in 0..MOST_WINDOWS {
            let began = self.sandbox.history().events.len();
            round(self, Window { span, tables, index })?;
            let events = &self.sandbox.history().events[began..];
            match events.iter().any(|event| matches!(event, Event::Held(..))) {
                true => {}
                false if index > 0 => return Ok(()),
                false if self.expectations.missed_call.is_some() => {
                    return Err(
                        NotPassed::broken("the racer gets to its write", "it did not").in_control()
                    );
                }
                false => {
                    return Err(NotPassed::error("the racer could not be held before any write"));
                }
            }
        }
        Err(NotPassed::error(format!("the racer was still writing after {MOST_WINDOWS} writes")))
    }

    /// Starts a step in the second worker and holds it in the window. Past the last window there is
    /// nothing to hold: the step runs undisturbed, and has to get through.
    pub fn hold(&mut self, window: Window, racer: impl Into<Step>) -> Checked<Option<StepId>> {
        const EXPECTED: &str = "undisturbed, the racer gets through";
        let racer = self.with_terms(racer).on(Worker::SECOND);
        let executes = racer.executes();
        let (id, is_held) = self.sandbox.hold(window, racer)?;
        if is_held {
            return Ok(Some(id));
        }
        let mut outcome = self.finish(id)?;
        if executes {
            outcome.runs(EXPECTED).map_err(NotPassed::in_control)?;
        }
        let is_through = matches!(outcome.kind(), None | Some(Kind::NotExecuted));
        outcome.check(EXPECTED, is_through).map(|()| None).map_err(NotPassed::in_control)
    }

    /// Lets the held racer write, and run to its end.
    pub fn release(&mut self, racer: StepId) -> Checked<Outcome<'_, 'a>> {
        self.sandbox.release(racer)?;
        self.finish(racer)
    }

    /// Starts each call in the worker of its place, and lets them go together. Returns once each has
    /// replied or is held in its executor.
    pub fn start_together(&mut self, attempts: Vec<Attempt>) -> Checked<Vec<StepId>> {
        let workers: Vec<_> = (0..attempts.len()).map(Worker).collect();
        self.sandbox.ready(&workers)?;
        let mut steps = Vec::new();
        for (attempt, worker) in attempts.into_iter().zip(workers) {
            // The barrier is the first hook call: at the clock, where a driver can be stepped.
            steps.push(self.start(attempt.on(worker), Hold::Everything)?);
        }
        let limit = Instant::now() + BARRIER;
        for &id in &steps {
            self.sandbox.until_rest(id, Some(limit))?;
        }
        for &id in &steps {
            if self.sandbox.history().arrivals_of(id).next().is_none() {
                self.sandbox.let_go(id, Hold::At(Hook::Execute));
            }
        }
        let lifted = Instant::now();
        steps.iter().try_for_each(|id| self.until_rest(*id, lifted).map(drop))?;
        Ok(steps)
    }

    /// Lets these steps end, and shows each outcome to `judge`.
    pub fn finish_together(
        &mut self,
        steps: Vec<StepId>,
        mut judge: impl FnMut(Outcome) -> Checked,
    ) -> Checked {
        steps.iter().for_each(|id| self.sandbox.let_go(*id, Hold::Nothing));
        let released = Instant::now();
        steps.into_iter().try_for_each(|id| judge(self.finish_released(id, released)?))
    }

    /// Plays `round` untorn, and then twice for each commit: without the commit,
    /// and without its reply. Every round starts over, so that the count holds.
    pub fn each_tear(&mut self, mut round: impl FnMut(&mut Self, &TearPlan) -> Checked) -> Checked {
        self.configure(Change::Wired)?;
        let mut play = |tear| {
            let plan = TearPlan { tear, is_torn: Cell::new(false) };
            self.start_over()?;
            round(self, &plan).map(|()| plan.is_torn.get())
        };
        play(None).map_err(NotPassed::in_control)?;
        for commit in 1..=MOST_WINDOWS {
            if !play(Some(Tear { commit, loss: Loss::Request }))? {
                let none = || NotPassed::error("the proxy saw no write to tear");
                return if commit == 1 { Err(none()) } else { Ok(()) };
            }
            if !play(Some(Tear { commit, loss: Loss::Reply }))? {
                let why = format!("commit {commit} never came, so nothing was torn");
                return Err(NotPassed::error(why));
            }
        }
        Err(NotPassed::error(format!("the call was still writing after {MOST_WINDOWS} commits")))
    }

    /// Makes a call through the wire. Torn, it may end in any way; untorn, it has to run.
    pub fn call_torn(&mut self, plan: &TearPlan, attempt: Attempt) -> Checked {
        plan.tear.into_iter().try_for_each(|tear| self.sandbox.arm_wire(tear))?;
        let outcome = self.perform(attempt.on(Worker::SECOND));
        let ended = outcome.map(|it| (it.ran(), it.to_string()));
        plan.is_torn.set(self.sandbox.disarm_wire()?);
        match ended? {
            (false, observed) if plan.tear.is_none() => {
                Err(NotPassed::broken("untorn, the call runs", observed))
            }
            _ => Ok(()),
        }
    }

    /// Overwrites one stored value, as someone with access to the database can.
    pub fn overwrite(&mut self, table: Table, id: &str, column: &str, value: &str) -> Checked {
        let (name, key, store) = (table.name(), table.main_column(), self.sandbox.store());
        if store.rows(table, Pick::With(key, id))?.is_empty() {
            return Err(NotPassed::error(format!("{name} has no row {id} to edit")));
        }
        let (row, cell) = (store.literal(id), store.literal(value));
        let update = format!("UPDATE {name} SET {column} = {cell} WHERE {key} = {row}");
        Ok(self.sandbox.edit_store(&update, format!("sets {name}.{column} of {id} to {value}"))?)
    }

    /// Makes a call while the database refuses every write to one table. It must not run.
    pub fn is_stopped_without_writes_to(&mut self, table: Table, attempt: Attempt) -> Checked {
        self.sandbox.refuse_writes(table)?;
        self.run(attempt)?.is_stopped_or_faults()?;
        Ok(self.sandbox.accept_writes()?)
    }
}
