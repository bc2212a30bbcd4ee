//! Races: one request is held before a write to the store, while others go by.

use ctrlrun_harness::internal::Span;
use ctrlrun_model::internal::Worker;

use super::draft::{Draft, PROCESSES};
use crate::script::{Operation, Place, ScriptStep};

/// Which write of a call to hold. Some kernels reserve in their first, and some log a few events first.
const WRITES_OF_A_CALL: [(usize, usize); 6] = [(5, 1), (1, 2), (3, 3), (3, 4), (2, 5), (1, 6)];
const WRITES_OF_OTHERS: [(usize, usize); 3] = [(6, 1), (2, 2), (1, 3)];

impl Draft<'_> {
    /// All are drawn from one state, so they tend to want the same key, approval or room.
    pub fn race(&mut self) -> Option<()> {
        let racer = self.request()?;
        let rivals: Vec<_> =
            (0..self.dice.pick([1, 1, 2])?).filter_map(|_| self.rival(&racer)).collect();
        let worker = (0..PROCESSES).map(Worker).rfind(|it| self.is_idle(*it))?;
        let place = match racer.operation.remote() {
            Some(_) if self.dice.chance(25) => {
                Place::Write(Span::Settlement, self.dice.weighted(WRITES_OF_OTHERS)?)
            }
            Some(_) => Place::Write(Span::Admission, self.dice.weighted(WRITES_OF_A_CALL)?),
            None => Place::Write(Span::Admission, self.dice.weighted(WRITES_OF_OTHERS)?),
        };
        let label = self.label("racer");
        self.push(ScriptStep { worker, hold: Some((label.clone(), place)), ..racer });
        for rival in rivals {
            let others = (0..PROCESSES).map(Worker).filter(|it| *it != worker);
            let worker = others.min_by_key(|it| !self.is_idle(*it))?;
            self.push(ScriptStep { worker, ..rival });
        }
        self.finish(label);
        Some(())
    }

    /// Any request, or one that is after just what the racer is.
    fn rival(&mut self, racer: &ScriptStep) -> Option<ScriptStep> {
        if self.dice.chance(45) {
            return self.request();
        }
        match &racer.operation {
            Operation::Answer(answer) => {
                self.answer_to(self.requests.iter().position(|it| it.label == answer.approval)?)
            }
            Operation::Call(call) => Some(self.with_a_course(call.without_its_course()).into()),
            Operation::Resume { continuation, .. } => Some(self.resumption(continuation.clone())),
            _ => self.request(),
        }
    }
}
