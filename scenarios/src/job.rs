//! A scenario or a script, as something to play, and the result of playing it.

use ctrlrun_harness::internal::{Backend, Shared, StoreFeature};
use ctrlrun_model::internal::Origin;
use ctrlrun_reports::{Counterexample, ScenarioResult, Status};

use crate::guarantees::suites;
use crate::inputs::{InputPicker, Inputs, require, require_feature};
use crate::not_passed::{Checked, Level, NotPassed};
use crate::options::Options;
use crate::recording::Recording;
use crate::scenario::{Play, Scenario, Suite};
use crate::script::Script;
use crate::solver::Case;
use crate::trial::Trial;

#[derive(Clone, Copy)]
pub enum Job<'a> {
    Scenario(&'static Suite, &'static Scenario),
    Script(&'a Script),
}

impl<'a> Job<'a> {
    /// The scenarios in catalogue order, then the scripts. The long ones are among them only when
    /// they are asked for.
    pub fn all(options: &'a Options) -> Vec<Self> {
        let of_suite = |suite: &'static Suite| {
            let is_due = |it: &&Scenario| {
                !it.needs_exploring || options.explore.is_some() || options.names(&it.id)
            };
            suite.scenarios.iter().filter(is_due).map(move |it| Self::Scenario(suite, it))
        };
        suites(options.rows())
            .iter()
            .flat_map(of_suite)
            .chain(options.scripts.iter().map(Self::Script))
            .collect()
    }

    pub fn scenario(self) -> Option<&'static Scenario> {
        if let Self::Scenario(_, scenario) = self { Some(scenario) } else { None }
    }

    /// Whether it gets a verdict of its own.
    fn is_selected(self, options: &Options) -> bool {
        self.scenario().is_none_or(|it| options.selects(&it.id))
    }

    /// A check that is asked for by name needs every history.
    pub fn is_played(self, options: &Options) -> bool {
        self.is_selected(options) || options.named_checks().next().is_some()
    }

    pub fn is_long(self) -> bool {
        self.scenario().is_none_or(|it| it.feature.is_some() || it.needs_exploring)
    }

    pub fn extra_workers(self) -> usize {
        self.scenario().map_or(0, |it| it.extra_workers)
    }

    pub fn concerns(self) -> Option<Level> {
        if let Self::Scenario(suite, _) = self { Some(suite.concerns) } else { None }
    }

    pub fn origin(self) -> Origin {
        match self {
            Self::Scenario(_, scenario) => Origin::Scenario(scenario.id.clone()),
            Self::Script(script) => Origin::Script(script.path.clone()),
        }
    }

    pub fn applies(self, picker: &InputPicker) -> Checked {
        if let Self::Scenario(suite, _) = self { picker.applies(suite) } else { Ok(()) }
    }

    pub fn inputs(
        self,
        picker: &InputPicker,
        shared: &Shared,
        backend: &dyn Backend,
    ) -> Checked<Inputs> {
        match self {
            Self::Scenario(suite, scenario) => picker.pick(suite, scenario, shared, backend),
            Self::Script(script) => {
                if script.plan.forces_a_race() {
                    require_feature(backend, StoreFeature::ForcedRace)?;
                }
                require(shared, script.plan.capabilities()).map(|()| picker.whole_policy())
            }
        }
    }

    pub fn play(self, trial: &mut Trial, case: Option<&Case>) -> Checked {
        let scenario = match self {
            Self::Script(script) => return script.play(trial),
            Self::Scenario(_, scenario) => scenario,
        };
        match (scenario.play, case) {
            (Play::OnAction(play), Some(case)) => {
                let policy = trial.policy();
                trial.adopt(case)?;
                play(trial, case)?;
                trial.try_plain_call(&policy, case)
            }
            (Play::OnAction(_), None) => Err(NotPassed::error("no action was chosen")),
            (Play::OnPolicy(play), _) => play(trial),
        }
    }
}

pub struct Played<'a> {
    pub job: Job<'a>,
    pub inputs: Option<Inputs>,
    /// Why it could not be played, or not again.
    pub unplayed: Option<NotPassed>,
    /// The last one decides. Those before it were spoilt by trouble with the scratch store.
    pub recordings: Vec<Recording>,
    pub seconds: f64,
}

impl<'a> Played<'a> {
    pub fn new(job: Job<'a>) -> Self {
        Self { job, inputs: None, unplayed: None, recordings: Vec::new(), seconds: 0.0 }
    }

    /// Whether its own verdict is that something reached the remote which must not have.
    pub fn failed_on_safety(&self, options: &Options) -> bool {
        let verdict = self.recordings.last().map(|it| it.verdict().0);
        self.job.is_selected(options)
            && matches!(verdict, Some(Err(NotPassed::Broken(it))) if it.level == Level::Safety)
    }

    pub fn result(&self, options: &Options, backend: &dyn Backend) -> ScenarioResult {
        let mut result = match self.job {
            Job::Scenario(_, it) => ScenarioResult::new(&it.id, it.claim, Status::Pass),
            Job::Script(it) => ScenarioResult::new(&it.name, &it.claim, Status::Pass),
        };
        if !self.job.is_selected(options) {
            (result.status, result.reason) = (Status::Skipped, Some("not selected".into()));
            return result;
        }
        let recording = self.recordings.last().filter(|_| self.unplayed.is_none());
        let unplayed = || (self.unplayed.clone().map_or(Ok(()), Err), None);
        let (verdict, step) = recording.map_or_else(unplayed, Recording::verdict);
        result.seconds = self.seconds;
        result.notes.extend(recording.iter().flat_map(|it| it.expectations.notes.clone()));
        let on_example = self.inputs.as_ref().and_then(|it| it.on_example.as_ref());
        (result.status, result.reason) = match verdict {
            Ok(()) => (Status::Pass, None),
            Err(NotPassed::Broken(unmet)) => {
                let found = (unmet.expected.as_str(), unmet.observed.as_str());
                result.counterexample =
                    recording.map(|it| it.counterexample(found, step, &options.rerun));
                let reason = if unmet.in_control {
                    "control failed".into()
                } else {
                    format!("expected: {}", unmet.expected)
                };
                (Status::Fail, Some(reason))
            }
            Err(NotPassed::NotApplicable(why)) => {
                let first =
                    on_example.map(|lacks| format!("{lacks}; and on the built-in example, "));
                (Status::NotApplicable, Some(first.unwrap_or_default() + &why))
            }
            Err(NotPassed::Error(why)) => (Status::Error, Some(why)),
            Err(NotPassed::Interrupted) => (Status::Error, Some("interrupted".into())),
        };
        let played_on = |why| format!("played on the built-in example, because {why}");
        result.notes.extend(on_example.filter(|_| result.status.is_graded()).map(played_on));
        redact(&mut result, |text| backend.redact(text));
        result
    }
}

/// A driver may quote its store's URL anywhere.
pub fn redact(result: &mut ScenarioResult, redacted: impl Fn(&str) -> String) {
    let mut texts: Vec<_> = result.reason.iter_mut().chain(&mut result.notes).collect();
    if let Some(Counterexample { observed, steps, rerun, .. }) = &mut result.counterexample {
        texts.extend(
            steps
                .iter_mut()
                .flat_map(|it| [&mut it.what, &mut it.outcome])
                .chain([observed, rerun]),
        );
    }
    texts.into_iter().for_each(|text| *text = redacted(text));
}
