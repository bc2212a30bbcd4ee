//! What is kept of a trial, and the verdict on it. Nothing here runs anything.

use ctrlrun_model::internal::{Arrival, Asked, History, Judgement, StepId, judge, timeline};
use ctrlrun_reports::Counterexample;
use serde_json::Value;

use crate::not_passed::{Checked, Level, NotPassed, Unmet};
use crate::trial::Expectations;

pub struct Recording {
    pub history: History,
    pub expectations: Expectations,
    /// How the scenario ended, as far as could be seen then.
    pub ended: Checked,
    /// What its guarantee is about. A script has none, and is about what reaches the remote.
    pub concerns: Option<Level>,
    /// What the store held, if something was wrong by then.
    pub rows: Rows,
}

#[derive(Clone, Default)]
pub struct Rows {
    pub receipts: Vec<Value>,
    pub events: Vec<Value>,
    pub effects: Vec<Value>,
}

impl Recording {
    /// Whether the scenario's own expectations were met, and the step concerned if it is not the last.
    pub fn verdict(&self) -> (Checked, Option<StepId>) {
        let level = self.expectations.level;
        if matches!(&self.ended, Err(NotPassed::Broken(it)) if level == Level::Conformance || it.level == level)
        {
            return (self.ended.clone(), None);
        }
        if let Some((unmet, step)) = self.expectations.exceeded_limit(&self.history) {
            return (Err(NotPassed::Broken(unmet)), Some(step));
        }
        match &self.ended {
            Ok(()) if level == Level::Safety => (self.safety_verdict(None), None),
            Err(NotPassed::Broken(unmet)) => (self.safety_verdict(Some(unmet)), None),
            other => (other.clone(), None),
        }
    }

    /// For a scenario in which nothing unsafe was seen. `stopped` is what kept it from going on.
    fn safety_verdict(&self, stopped: Option<&Unmet>) -> Checked {
        let Expectations { is_about_safety, missed_call, unjudged, .. } = &self.expectations;
        let is_script = self.concerns.is_none();
        if self.concerns == Some(Level::Conformance)
            || !(*is_about_safety || is_script || stopped.is_some())
        {
            return Err(NotPassed::NotApplicable(
                "it is about replies and records, which --safety-only does not judge".into(),
            ));
        }
        let has_nothing_run = self.history.arrivals().next().is_none();
        if let Some(unmet) = missed_call.as_ref().or(stopped).filter(|_| has_nothing_run) {
            return Err(NotPassed::Broken(unmet.clone()).in_control());
        }
        stopped.or(unjudged.as_ref()).map_or(Ok(()), |Unmet { expected, observed, .. }| {
            Err(NotPassed::NotApplicable(format!(
                "the gate took another course, so only the safety checks judged it: expected \
                 {expected}, but: {observed}"
            )))
        })
    }

    /// Trouble with the scratch store is never the subject's failure. What reached the remote is
    /// still judged by the safety checks.
    pub fn discard_verdict(&mut self, trouble: NotPassed) {
        (self.ended, self.expectations) =
            (Err(trouble), Expectations::new(self.expectations.level));
    }

    pub fn breaks_a_check(&self) -> bool {
        judge(&self.history).iter().any(|(_, judgement)| matches!(judgement, Judgement::Broken(_)))
    }

    /// `command` is the run's own, to which the history adds what plays it alone.
    pub fn counterexample(
        &self,
        (expected, observed): (&str, &str),
        about: Option<StepId>,
        command: &[String],
    ) -> Counterexample {
        let words = command.iter().map(String::as_str).chain(self.history.rerun_arguments());
        let Rows { receipts, events, effects } = self.rows.clone();
        Counterexample {
            expected: expected.into(),
            observed: observed.into(),
            steps: timeline(&self.history, about),
            receipts,
            events,
            effects,
            rerun: shlex::try_join(words).unwrap_or_default(),
        }
    }
}

/// Adds an arrival that came after its history had ended, given the sandbox's recordings in order.
pub fn add_stray(recordings: &mut [&mut Recording], arrival: Arrival) {
    let has_it = |it: &&mut Recording| {
        it.history.step(arrival.step).is_some_and(|asked| asked.step.executes())
    };
    if let Some(at) = recordings.iter().position(has_it) {
        return recordings[at].history.add_late(arrival);
    }
    // An executor that outlives its request may give the id of whatever the driver serves by then.
    for recording in recordings.iter_mut().rev() {
        let sent = arrival.arguments.as_ref().and_then(Value::as_object);
        let is_it = |it: &&Asked| {
            it.id < arrival.step
                && it.step.call().is_some_and(|call| Some(&call.arguments.values) == sent)
        };
        let call = recording.history.steps().rfind(is_it).map(|asked| asked.id);
        if let Some(step) = call {
            return recording.history.add_late(Arrival { step, ..arrival });
        }
    }
    let before =
        recordings.iter().rposition(|it| it.history.steps().any(|it| it.id <= arrival.step));
    if let Some(recording) = recordings.get_mut(before.unwrap_or_default()) {
        let unexplained = Err(NotPassed::error("an executor ran for a request that is no call"));
        recording.ended = recording.ended.clone().and(unexplained);
    }
}
