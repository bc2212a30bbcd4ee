//! The faults that scenarios inject: forced races and edits to the store.
//!
//! A scenario does not know which write is the careless one, so it plays a round at each in turn,
//! and one undisturbed, as its control.

use std::time::{Duration, Instant};

use ctrlrun_harness::internal::{Counting, Error, Hold, Pick, Span, Table, Window};
use ctrlrun_model::internal::protocol::{Hook, Kind};
use ctrlrun_model::internal::{Event, Step, StepId, Worker};

use super::{Attempt, Outcome, Trial};
use crate::not_passed::{Checked, NotPassed};

/// One racer that is held inside a write keeps the others from the barrier, so it has a limit.
const BARRIER: Duration = Duration::from_millis(500);
/// More than any call needs, so a racer that writes for ever does not keep the run from ending.
pub(super) const MOST_WINDOWS: usize = 256;

impl<'a> Trial<'a> {
    /// Plays `round` once for each window, until its racer gets through without being held.
    pub fn each_window(
        &mut self,
        span: Span,
        tables: &'static [Table],
        mut round: impl FnMut(&mut Self, Window) -> Checked,
    ) -> Checked {
        self.sandbox.prepare_races()?;
        let first = Window { span, tables, index: 0, counting: Counting::Rounds };
        let timers_before = self.sandbox.rounds_with_timers();
        let mut played = self.rounds(first, &mut round);
        // A polling thread can, rarely, have SQLite's read lock just as the racer's transaction
        // starts, which hides that window from the tracer. It is unlikely to hide the same one twice.
        if played.is_ok() && self.sandbox.rounds_with_timers() > timers_before {
            played = self.rounds(first, round);
        }
        self.unless_out_of_reach(played)
    }

    fn rounds(
        &mut self,
        first: Window,
        mut round: impl FnMut(&mut Self, Window) -> Checked,
    ) -> Checked {
        let missed_before = self.sandbox.missed_holds();
        for index in 0..MOST_WINDOWS {
            let began = self.sandbox.history().events.len();
            round(self, Window { index, ..first })?;
            let events = &self.sandbox.history().events[began..];
            if !events.iter().any(|event| matches!(event, Event::Held(..))) {
                let holds = index - (self.sandbox.missed_holds() - missed_before);
                return if holds > 0 { Ok(()) } else { Err(self.never_held(first.span)) };
            }
        }
        Err(NotPassed::error(format!("the racer was still writing after {MOST_WINDOWS} writes")))
    }

    fn never_held(&self, span: Span) -> NotPassed {
        if self.expectations.missed_call.is_some() {
            return NotPassed::broken("the racer gets to its write", "it did not").in_control();
        }
        let unexcused = || NotPassed::error("no race could be forced: no write could be held");
        self.sandbox.excuse_for_no_hold(span).map_or_else(unexcused, Into::into)
    }

    /// A driver that was sent to a proxy which it cannot reach is not to blame for what came of that.
    pub fn unless_out_of_reach(&self, played: Checked) -> Checked {
        match played {
            Err(NotPassed::Error(_) | NotPassed::Broken(_)) if self.sandbox.is_wire_unreached() => {
                Err(Error::out_of_the_wires_reach().into())
            }
            other => other,
        }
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
