//! The steps that lead to an action, with an approval or without.

use std::time::Duration;

use ctrlrun_harness::internal::gate::{Act, Action, Move, Question};
use ctrlrun_model::internal::Worker;

use super::{Flow, Trial};
use crate::not_passed::Checked;

impl Trial<'_> {
    /// Asks for an approval, which the gate may refuse to do.
    pub fn try_ask(&mut self, action: &Action, worker: Worker) -> Checked<Option<Question>> {
        let id = self.attempt(Move::new(Act::Ask, action).on(worker))?;
        Ok(self.sandbox.question(id))
    }

    pub fn ask(&mut self, action: &Action, worker: Worker) -> Checked<Question> {
        let id = self.start(Move::new(Act::Ask, action).on(worker))?;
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
