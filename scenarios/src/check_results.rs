//! The safety checks' verdicts on all the histories of a run, as rows of their guarantees.
//!
//! A check has a row when it is broken, or is asked for by name. A violation that scenarios have
//! already reported is not reported again, so a list of known failures needs no second entry for it.

use ctrlrun_harness::internal::Backend;
use ctrlrun_model::internal::{Check, Judgement, Violation, judge};
use ctrlrun_reports::{CatalogueId, ScenarioResult, Status};

use crate::job::{Job, Played, redact};
use crate::options::Options;
use crate::recording::Recording;

pub struct CheckResult {
    pub check: &'static Check,
    pub result: ScenarioResult,
    pub has_row: bool,
}

/// What one check found, over all histories.
#[derive(Default)]
struct Found<'a> {
    held: bool,
    violations: Vec<(&'a Played<'a>, &'a Recording, Violation)>,
}

pub fn judge_all(played: &[Played], options: &Options, backend: &dyn Backend) -> Vec<CheckResult> {
    let mut found: Vec<Found> = Check::ALL.iter().map(|_| Found::default()).collect();
    for job in played {
        for recording in &job.recordings {
            for (found, (_, judgement)) in found.iter_mut().zip(judge(&recording.history)) {
                match judgement {
                    Judgement::Unexercised => {}
                    Judgement::Held => found.held = true,
                    Judgement::Broken(violation) => {
                        found.violations.push((job, recording, violation))
                    }
                }
            }
        }
    }
    let has_failed = |guarantee: CatalogueId| {
        played.iter().any(|it| {
            matches!(it.job, Job::Scenario(suite, _) if suite.guarantee == guarantee)
                && it.failed_on_safety(options)
        })
    };
    let results = Check::ALL.iter().zip(found).map(|(check, Found { held, violations })| {
        let is_named = options.named_checks().any(|named| named.id == check.id);
        let is_covered = !violations.is_empty() && has_failed(check.guarantee);
        let mut unreported =
            violations.iter().filter(|(job, ..)| !(is_covered && job.failed_on_safety(options)));
        let mut result = ScenarioResult::new(check.id, check.claim, Status::Pass);
        let has_row = is_named || unreported.clone().next().is_some();
        if let Some((_, recording, violation)) = unreported.next().or(violations.first()) {
            let Violation { step, expected, observed } = violation;
            (result.status, result.reason) = (Status::Fail, Some(format!("expected: {expected}")));
            result.counterexample =
                Some(recording.counterexample((expected, observed), Some(*step), &options.rerun));
            redact(&mut result, |text| backend.redact(text));
        } else if !held {
            (result.status, result.reason) =
                (Status::NotApplicable, Some("nothing ran that it speaks of".into()));
        } else if options.is_partial() && !is_named {
            (result.status, result.reason) = (Status::Skipped, Some("not selected".into()));
        }
        CheckResult { check, result, has_row }
    });
    results.collect()
}
