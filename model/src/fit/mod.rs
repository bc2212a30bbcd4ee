//! Whether a history fits the model.
//!
//! Operations that overlap must fit in some order, and one that was not seen to end may or may not
//! have happened. Histories are short, so every state that they can be in is simply kept.

mod blame;
mod operations;
mod tokens;

use crate::history::Event;
use crate::machine::{Coverage, Rule, Setup, State};
use crate::step::StepId;
use operations::{Observed, Seen};

/// With more states than this, a history is judged no further.
const MOST_STATES: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breach {
    pub rule: Rule,
    pub step: StepId,
    pub expected: String,
    pub observed: String,
}

#[derive(Debug, Default)]
pub struct Fit {
    pub coverage: Coverage,
    /// The rules that the first misfit breaks. After that, the gate's state is anybody's guess.
    pub breaches: Vec<Breach>,
    /// Whether too many operations overlapped for the search to reach the end.
    pub gave_up: bool,
}

/// One way in which the history can have gone so far.
struct Course {
    state: State,
    /// The operations that have taken effect, and have not yet been seen to end.
    done: Vec<usize>,
    coverage: Coverage,
}

struct Search<'a, 'h> {
    operations: &'a [Observed<'h>],
    setup: &'a Setup,
    /// The operations that have begun and not ended.
    open: Vec<usize>,
    courses: Vec<Course>,
}

/// `events` are those of one store, under one policy.
pub fn fit(events: &[Event], setup: &Setup) -> Fit {
    let operations = operations::of(events);
    let start = Course { state: State::default(), done: Vec::new(), coverage: Coverage::default() };
    let mut search =
        Search { operations: &operations, setup, open: Vec::new(), courses: vec![start] };
    let mut fit = Fit::default();
    for (at, event) in events.iter().enumerate() {
        if matches!(event, Event::StoreEdited(_)) {
            search.courses.iter_mut().for_each(|course| course.state.edit_receipt());
        }
        search.open.extend((0..operations.len()).filter(|it| operations[*it].during.start == at));
        let mut ending = (0..operations.len()).filter(|it| operations[*it].during.end == at);
        fit.breaches = ending.find_map(|it| search.end(it).err()).unwrap_or_default();
        fit.gave_up = search.courses.len() > MOST_STATES;
        if fit.gave_up || !fit.breaches.is_empty() {
            break;
        }
    }
    fit.coverage = search.courses[0].coverage;
    if setup.has_tokens {
        let (coverage, breaches) = tokens::check(events);
        fit.coverage = fit.coverage | coverage;
        let first = fit.breaches.first().map_or(StepId(u64::MAX), |it| it.step);
        fit.breaches.extend(breaches.into_iter().filter(|it| it.step < first));
    }
    fit
}

impl Search<'_, '_> {
    /// Keeps the courses in which this operation has taken effect, after any others that are open.
    fn end(&mut self, ending: usize) -> Result<(), Vec<Breach>> {
        let mut next = 0;
        while next < self.courses.len() && self.courses.len() <= MOST_STATES {
            if !self.courses[next].done.contains(&ending) {
                self.open.clone().into_iter().for_each(|operation| self.extend(next, operation));
            }
            next += 1;
        }
        if next < self.courses.len() {
            return Ok(());
        }
        if !self.courses.iter().any(|course| course.done.contains(&ending)) {
            let observed = &self.operations[ending];
            let ready = self.courses.iter().filter(|course| self.is_ready(course, ending));
            let choices = ready.map(|course| course.state.allows(observed.operation, self.setup));
            return Err(blame::breaches(&blame::most_telling(choices.collect()), observed));
        }
        self.courses.retain(|course| course.done.contains(&ending));
        self.courses.iter_mut().for_each(|course| course.done.retain(|it| *it != ending));
        self.open.retain(|it| *it != ending);
        Ok(())
    }

    /// A step's operations come in their order.
    fn is_ready(&self, course: &Course, operation: usize) -> bool {
        let step = |at: usize| self.operations[at].operation.asked.id;
        let is_due = |other: &usize| *other < operation && step(*other) == step(operation);
        !course.done.contains(&operation)
            && self.open.iter().filter(|it| is_due(it)).all(|it| course.done.contains(it))
    }

    fn extend(&mut self, from: usize, operation: usize) {
        let (course, observed) = (&self.courses[from], &self.operations[operation]);
        if !self.is_ready(course, operation) {
            return;
        }
        let (mut done, before) = (course.done.clone(), course.coverage);
        done.push(operation);
        done.sort_unstable();
        for outcome in course.state.allows(observed.operation, self.setup).outcomes {
            let is_known = |it: &Course| it.done == done && it.state == outcome.state;
            if blame::is_shown(outcome.shown, observed) && !self.courses.iter().any(is_known) {
                let is_seen = !matches!(observed.seen, Seen::NoEnd);
                let coverage = if is_seen { before | outcome.coverage } else { before };
                self.courses.push(Course { state: outcome.state, done: done.clone(), coverage });
            }
        }
    }
}
