//! What a scenario expects, at the level that the run judges.
//!
//! An expectation about the remote is kept as a limit on a history, so that it can be judged again
//! once the remote has been drained.

use ctrlrun_model::internal::{Does, Event, History, StepId, describe};

use crate::not_passed::{Checked, Level, NotPassed, Unmet};

/// A gate that words things its own way differs at nearly every step.
const DIFFERENCES_NOTED: usize = 2;

pub struct Expectations {
    pub level: Level,
    pub notes: Vec<String>,
    /// Whether the scenario has expected anything of the remote.
    pub is_about_safety: bool,
    /// The first call that should have run and did not, where that does not end the scenario.
    pub missed_call: Option<Unmet>,
    /// What keeps a scenario that has left its course from being judged.
    pub unjudged: Option<Unmet>,
    differences: usize,
    limits: Vec<Limit>,
}

/// These steps call the remote so many times at most.
struct Limit {
    steps: Vec<StepId>,
    most: usize,
    expected: String,
}

impl Limit {
    fn exceeded(&self, history: &History, level: Level) -> Option<Unmet> {
        // One that was left waiting may rightly run once its rival has failed. The checks judge it.
        let counted = self.steps.iter().filter(|id| !left_waiting(history).any(|it| it == **id));
        let calls_of = |id: &StepId| {
            // To try again after a decline is safe.
            let declines =
                history.step(*id).is_some_and(|it| matches!(it.step.remote, Does::Declines));
            let most = if declines && level == Level::Safety { 1 } else { usize::MAX };
            history.arrivals_of(*id).take(most).count()
        };
        let calls: usize = counted.map(calls_of).sum();
        let observed = || match self.steps[..] {
            [step] => observation(history, step),
            _ => format!("it was called {calls} times"),
        };
        (calls > self.most).then(|| Unmet::new(Level::Safety, &self.expected, observed()))
    }
}

fn left_waiting(history: &History) -> impl Iterator<Item = StepId> {
    history
        .events
        .iter()
        .filter_map(|it| if let Event::LeftWaiting(id) = it { Some(*id) } else { None })
}

/// What came of a step, in words.
pub fn observation(history: &History, step: StepId) -> String {
    let said = history.reply(step).map_or("no reply".into(), describe);
    match history.arrivals_of(step).count() {
        0 => format!("{said}, and the remote was not called"),
        1 => format!("{said}, and the remote was called"),
        times => format!("{said}, and the remote was called {times} times"),
    }
}

impl Expectations {
    pub fn new(level: Level) -> Self {
        Self {
            level,
            notes: Vec::new(),
            is_about_safety: false,
            missed_call: None,
            unjudged: None,
            differences: 0,
            limits: Vec::new(),
        }
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// A reply or a record is not as CTRLRun has it.
    pub fn differs(&mut self, expected: impl ToString, observed: impl ToString) -> Checked {
        let unmet = Unmet::new(Level::Conformance, expected, observed);
        if self.level == Level::Conformance {
            return Err(NotPassed::Broken(unmet));
        }
        self.differences += 1;
        if self.differences <= DIFFERENCES_NOTED {
            self.note(format!("expected {}, but: {}", unmet.expected, unmet.observed));
        }
        Ok(())
    }

    /// A call that should have run did not. That is safe, as long as some call runs.
    pub fn missed(&mut self, expected: &str, observed: &str) -> Checked {
        self.differs(expected, observed)?;
        self.missed_call.get_or_insert(Unmet::new(Level::Conformance, expected, observed));
        Ok(())
    }

    /// These steps call the remote so many times at most, now or later.
    pub fn limit(
        &mut self,
        history: &History,
        steps: Vec<StepId>,
        most: usize,
        expected: String,
    ) -> Checked {
        self.is_about_safety |= most == 0 || steps.len() > 1;
        let limit = Limit { steps, most, expected };
        let exceeded = limit.exceeded(history, self.level);
        if self.is_on_course(history) {
            self.limits.push(limit);
        }
        exceeded.map_or(Ok(()), |unmet| self.is_unsafe(history, unmet))
    }

    /// Something reached the remote that must not have.
    pub fn is_unsafe(&mut self, history: &History, unmet: Unmet) -> Checked {
        if self.is_on_course(history) {
            return Err(NotPassed::Broken(unmet));
        }
        self.unjudged.get_or_insert(unmet);
        Ok(())
    }

    /// What a scenario forbids follows from what it takes to have run before.
    fn is_on_course(&self, history: &History) -> bool {
        let has_run = |id| history.arrivals_of(id).next().is_some();
        self.missed_call.is_none() && !left_waiting(history).any(has_run)
    }

    /// The first limit that a whole history exceeds, and a step of it.
    pub fn exceeded_limit(&self, history: &History) -> Option<(Unmet, StepId)> {
        self.limits
            .iter()
            .find_map(|it| Some((it.exceeded(history, self.level)?, *it.steps.first()?)))
    }
}
