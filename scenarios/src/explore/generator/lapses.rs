//! The longest story that a key has: an attempt outlives its lease, others take the key further, and
//! then the attempt comes back. Single moves would hardly ever tell it to its end.

use ctrlrun_harness::internal::LEASE;
use ctrlrun_model::internal::protocol::Capability;
use ctrlrun_model::internal::{Does, Phase};

use super::aims::Feature::*;
use super::draft::Draft;
use crate::script::{CallOperation, Place, Remote, ScriptStep};
use crate::trial::TICK;

impl Draft<'_> {
    /// Each stage may be left out, and other moves may come between.
    pub fn lapse(&mut self) -> Option<()> {
        let call = self.proposal();
        let terms = self.forecast.terms(&call);
        terms.key.as_ref()?;
        let suspends = self.uses(Suspensions, 55);
        let label = if suspends { self.continuation() } else { self.label("lapsing") };
        let mut first = self.attempt(&call)?;
        if suspends {
            *first.operation.remote_mut()? = Remote::Does(Does::suspends(&label));
        } else {
            first.hold = Some((label.clone(), Place::REMOTE));
        }
        self.send(first).then_some(())?;
        self.advance_by(LEASE + TICK);
        for percent in [90, 70, 25] {
            if self.dice.chance(percent) {
                self.go_on_with(&call);
            }
            let is_in_doubt =
                self.forecast.key(&terms).is_some_and(|it| matches!(it.phase, Phase::InDoubt(_)));
            if is_in_doubt && self.subject.can(Capability::Resolve) && self.dice.chance(percent) {
                self.resolve().map(|step| self.send(step));
            }
            if self.dice.chance(15) {
                self.make_a_move();
            }
        }
        if suspends {
            let step = self.resumption(label);
            self.send(step);
        } else {
            self.finish(label);
        }
        self.go_on_with(&call)
    }

    fn attempt(&mut self, call: &CallOperation) -> Option<ScriptStep> {
        self.cleared(call.clone()).map(|call| self.with_a_course(call).into())
    }

    fn go_on_with(&mut self, call: &CallOperation) -> Option<()> {
        let step = self.attempt(call)?;
        let is_held = self.forecast.held.len() < 2 && self.dice.chance(35);
        let hold = is_held.then(|| (self.label("held"), Place::REMOTE));
        self.send(ScriptStep { hold, ..step });
        Some(())
    }
}
