//! Stories: an attempt is left open, time passes, and then it ends. Single moves would hardly ever
//! tell one to its end. Each stage may be left out, and other moves may come between.

use ctrlrun_harness::internal::LEASE;
use ctrlrun_model::internal::protocol::{Capability, Hook};
use ctrlrun_model::internal::{Does, Phase, Terms};

use super::draft::{Draft, MOST_HELD};
use crate::script::{CallOperation, Operation, Place, Remote, ScriptStep};
use crate::trial::TICK;

/// How an attempt was left.
enum Open {
    Held(String),
    Suspended(String),
    InDoubt,
}

type Way = fn(&mut Draft) -> Open;

impl Draft<'_> {
    /// An attempt outlives its lease, others take its key further, and then it comes back.
    pub fn lapse(&mut self) -> Option<()> {
        let call = self.proposal();
        let terms = self.forecast.terms(&call);
        terms.key.as_ref()?;
        let open = self.leave_open(&call, 0)?;
        let mut left = LEASE + TICK;
        if self.dice.chance(25) {
            self.advance_by(LEASE);
            self.go_on_with(&call);
            left = TICK;
        }
        self.advance_by(left);
        for percent in [90, 70, 25] {
            if self.dice.chance(percent) {
                self.go_on_with(&call);
            }
            if self.dice.chance(percent) {
                self.end_doubt(&terms);
            }
            self.perhaps_digress();
        }
        self.end(open, &terms);
        self.go_on_with(&call)
    }

    /// An attempt is charged, and ends or loses its delegation when much or all of the window has
    /// passed. Then the budget is tried, also at the end of that window.
    pub fn straddle_window(&mut self) -> Option<()> {
        let place = self.fresh_place();
        let call = self.plain_call(place);
        let (terms, charged_at) = (self.forecast.terms(&call), self.forecast.now);
        let charges = terms.chains.iter().flatten().flat_map(|grant| &grant.charges);
        let window = charges.min_by_key(|it| it.limit / it.amount.max(1))?.window;
        let open = self.leave_open(&call, 3)?;
        if self.dice.chance(30) {
            self.fill_budget();
        }
        let by = self.dice.pick([window / 2, window / 2, window + TICK])?;
        self.advance_by(by);
        self.perhaps_digress();
        if self.dice.chance(40) {
            self.revoke().map(|step| self.send(step));
        }
        if self.dice.chance(30) {
            self.fill_budget();
        }
        if self.dice.chance(85) {
            self.end(open, &terms);
        }
        if self.dice.chance(45) {
            self.go_on_with(&call);
        }
        if self.dice.chance(55) {
            self.advance_by(window + TICK - self.forecast.now.duration_since(charged_at));
        }
        self.fill_budget()
    }

    /// `doubt` is the weight of a lost reply, beside 4 for each of the other ways.
    fn leave_open(&mut self, call: &CallOperation, doubt: usize) -> Option<Open> {
        let mut step = self.attempt(call)?;
        let suspension = if self.subject.can(Capability::Suspend) { 4 } else { 0 };
        let ways: [(usize, Way); 3] = [
            (4, |it| Open::Held(it.label("held"))),
            (suspension, |it| Open::Suspended(it.continuation())),
            (doubt, |_| Open::InDoubt),
        ];
        let open = self.dice.weighted(ways)?(self);
        let remote = step.operation.remote_mut()?;
        match &open {
            Open::Held(label) => step.hold = Some((label.clone(), Place::REMOTE)),
            Open::Suspended(continuation) => *remote = Remote::Does(Does::suspends(continuation)),
            Open::InDoubt => *remote = Remote::Does(Does::ActsThenHangsUp),
        }
        self.send(step).then_some(open)
    }

    fn end(&mut self, open: Open, terms: &Terms) {
        match open {
            Open::Held(label) => self.finish(label),
            Open::Suspended(continuation) => {
                let step = self.resumption(continuation);
                self.send(step);
            }
            Open::InDoubt => self.end_doubt(terms),
        }
    }

    fn end_doubt(&mut self, terms: &Terms) {
        let is_in_doubt =
            self.forecast.key(terms).is_some_and(|it| matches!(it.phase, Phase::InDoubt(_)));
        if is_in_doubt && self.subject.can(Capability::Resolve) {
            self.resolve().map(|step| self.send(step));
        }
    }

    fn perhaps_digress(&mut self) {
        if self.dice.chance(15) {
            self.make_a_move();
        }
    }

    fn attempt(&mut self, call: &CallOperation) -> Option<ScriptStep> {
        self.cleared(call.clone()).map(|call| self.with_a_course(call).into())
    }

    fn go_on_with(&mut self, call: &CallOperation) -> Option<()> {
        let step = self.attempt(call)?;
        let is_held = self.forecast.held.len() < MOST_HELD && self.dice.chance(35);
        let reconciles =
            |call: &CallOperation| call.providers.iter().any(|it| it.0 == Hook::Reconcile);
        let is_asking = matches!(&step.operation, Operation::Call(call) if reconciles(call));
        let hook = if is_asking && self.dice.chance(60) { Hook::Reconcile } else { Hook::Execute };
        let hold = is_held.then(|| (self.label("held"), Place::Hook(hook)));
        self.send(ScriptStep { hold, ..step });
        Some(())
    }
}
