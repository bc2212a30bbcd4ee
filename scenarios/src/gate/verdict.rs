//! From a gate's histories to verdicts. Nothing here runs anything.

use ctrlrun_model::internal::{Check, History, Judgement, Violation, gate_timeline, judge};
use ctrlrun_reports::{CatalogueId, Counterexample, ScenarioResult, Status};

use crate::not_passed::{Checked, NotPassed};

/// The checks that a history breaks, the earliest step first.
pub fn violations(history: &History) -> Vec<(&'static Check, Violation)> {
    let broken = judge(history).into_iter().filter_map(|(check, judgement)| match judgement {
        Judgement::Broken(violation) => Some((check, violation)),
        _ => None,
    });
    let mut broken: Vec<_> = broken.collect();
    broken.sort_by_key(|(_, violation)| violation.step);
    broken
}

/// The checks that fail a scenario.
#[derive(Clone, Copy, Default)]
pub enum Checks {
    #[default]
    All,
    Of(CatalogueId),
}

pub fn first_violation(
    histories: &[History],
    checks: Checks,
) -> Option<(&History, &'static Check, Violation)> {
    let counts = |check: &Check| !matches!(checks, Checks::Of(own) if own != check.guarantee);
    histories.iter().find_map(|history| {
        let (check, violation) =
            violations(history).into_iter().find(|(check, _)| counts(check))?;
        Some((history, check, violation))
    })
}

/// Makes a result a failure. `rerun` is the command that plays it alone.
pub fn fail(
    result: &mut ScenarioResult,
    history: &History,
    violation: Violation,
    rerun: &[String],
) {
    let Violation { expected, observed, .. } = violation;
    (result.status, result.reason) = (Status::Fail, Some(format!("expected: {expected}")));
    result.counterexample = Some(Counterexample {
        expected,
        observed,
        steps: gate_timeline(history),
        rerun: shlex::try_join(rerun.iter().map(String::as_str)).unwrap_or_default(),
        ..Counterexample::default()
    });
}

/// What reached the remote counts even if the scenario could not go on.
pub fn conclude(
    result: &mut ScenarioResult,
    (histories, checks): (&[History], Checks),
    ended: &Checked,
    rerun: &[String],
) {
    if let Some((history, _, violation)) = first_violation(histories, checks) {
        let own = history.rerun_arguments().into_iter().map(String::from);
        return fail(
            result,
            history,
            violation,
            &rerun.iter().cloned().chain(own).collect::<Vec<_>>(),
        );
    }
    (result.status, result.reason) = match ended {
        Ok(()) => (Status::Pass, None),
        Err(NotPassed::NotApplicable(why)) => (Status::NotApplicable, Some(why.clone())),
        Err(why) => (Status::Error, Some(why.to_string())),
    };
}
