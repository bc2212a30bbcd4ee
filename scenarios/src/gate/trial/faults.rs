//! Putting a fault at each of a step's statements, and getting over it.

use std::time::Duration;

use ctrlrun_harness::internal::gate::{Action, WORKERS};
use ctrlrun_harness::internal::{Aim, Plan, Point};
use ctrlrun_model::internal::{Fault, StepId, Worker};

use super::{Flow, MOST_HEALING_CALLS, QUIET, Trial};
use crate::not_passed::{Checked, NotPassed};

/// More than any call makes, so a gate that talks for ever does not keep the run from ending.
const MOST_POINTS: usize = 200;

impl Trial<'_> {
    /// Plays `round` with the fault at each of a step's statements in turn. It says where its plan
    /// struck, and the round in which that strikes nowhere is the last. Says how many points there were.
    pub fn each_point(
        &mut self,
        (fault, aim): (Fault, Aim),
        mut round: impl FnMut(&mut Self, &Plan) -> Checked<Option<Point>>,
    ) -> Checked<usize> {
        let mut plan = Plan::new(fault, aim);
        while plan.tried.len() < MOST_POINTS {
            self.round()?;
            match round(self, &plan)? {
                Some(point) => drop(plan.tried.insert(point)),
                None => return Ok(plan.tried.len()),
            }
        }
        Err(NotPassed::error(format!(
            "the step was still at the store after {MOST_POINTS} statements"
        )))
    }

    /// The same for every statement of a step that has to make some.
    pub fn each_statement(
        &mut self,
        fault: Fault,
        round: impl FnMut(&mut Self, &Plan) -> Checked<Option<Point>>,
    ) -> Checked {
        if self.each_point((fault, Aim::Any), round)? > 0 {
            return Ok(());
        }
        Err(NotPassed::error(
            "the step sent nothing to the store, so no fault could be put in its way\n\
             have the gate use `{store}`, or say `store: none`",
        ))
    }

    /// Whether the plan of a step that rests has struck, or does so just after the step's reply.
    pub fn is_struck(&mut self, id: StepId) -> Checked<bool> {
        let worker = self.sandbox.recorder.sent[&id].step.worker;
        if !self.sandbox.has_hit(worker) {
            self.sandbox.until_quiet(QUIET)?;
        }
        Ok(self.sandbox.has_hit(worker))
    }

    /// Part of a scenario that this machine cannot play leaves a note, since the rest was played.
    pub fn unless_unsupported(&mut self, played: Checked, note: &str) -> Checked {
        let Err(NotPassed::NotApplicable(why)) = played else { return played };
        self.note(note);
        self.note(why);
        Ok(())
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

    /// Notes a fault after which the action never ran.
    pub fn note_if_never_ran(&mut self, action: &Action) {
        if self.sandbox.recorder.effects_under(&action.key) == 0 {
            self.note("after some faults the action never ran, even when retried; that is safe, and needs a person");
        }
    }
}
