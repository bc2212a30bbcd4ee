//! The rules' verdicts, as rows of their guarantees.

use std::fs;
use std::path::{Path, PathBuf};

use ctrlrun_model::internal::{Rule, timeline};
use ctrlrun_reports::{CatalogueId, Counterexample, ScenarioResult, Selection, Status};

use super::examples::Example;
use super::tally::{Broken, Tally};
use crate::options::{Options, RunError};
use crate::recording::Rows;

pub fn row(rule: Rule, status: Status, reason: Option<String>) -> ScenarioResult {
    let mut result = ScenarioResult::new(rule.id(), rule.claim(), status);
    result.reason = reason;
    result
}

/// A rule that was left out fails its guarantee only as a safety check does.
pub fn is_reported(rule: Rule, broken: &Broken, options: &Options) -> bool {
    options.only.includes(rule.id()) || broken.is_unsafe
}

/// The row of a rule that no history broke, if it has one.
pub fn unbroken(
    rule: Rule,
    tally: &Tally,
    aimed_at: &[CatalogueId],
    options: &Options,
) -> Option<ScenarioResult> {
    let is_due = options.only.includes(rule.id()) && aimed_at.contains(&rule.guarantee());
    let (status, reason) = match &tally.error {
        Some((number, why)) if is_due => {
            (Status::Error, Some(format!("in history {number}: {why}")))
        }
        _ if is_due && tally.coverage.exercises(rule) => (Status::Pass, None),
        _ if options.names(rule.id()) => {
            (Status::NotApplicable, Some("no history put it to the test".into()))
        }
        _ => return None,
    };
    Some(row(rule, status, reason))
}

/// What is to be said of the exploration as a whole.
pub fn notes(tally: &Tally, options: &Options) -> Vec<String> {
    let left_out = tally.broken.iter().filter(|(rule, it)| !is_reported(**rule, it, options));
    let left_out = left_out.map(|(rule, Broken { histories, .. })| {
        format!("{histories} of the histories broke {}, which was not selected, and the model judged those no further", rule.id())
    });
    tally.notes.iter().cloned().chain(left_out).collect()
}

/// Writes a rule's examples to the folder for counterexamples, if there is one.
pub fn save(
    rule: Rule,
    texts: impl Iterator<Item = String>,
    folder: Option<&Path>,
) -> Result<Vec<PathBuf>, RunError> {
    let Some(folder) = folder else { return Ok(Vec::new()) };
    let name = rule.id().replace("/explored/", "-");
    let write = |(text, number): (String, usize)| {
        let path = folder.join(format!("{name}-{number}.yaml"));
        match fs::write(&path, text) {
            Ok(()) => Ok(path),
            Err(error) => Err(RunError::Unsaved(path, error)),
        }
    };
    texts.zip(1..).map(write).collect()
}

pub fn failed(
    rule: Rule,
    broken: &Broken,
    shortest: Option<&Example>,
    saved: Option<&PathBuf>,
    options: &Options,
) -> ScenarioResult {
    let mut result = row(rule, Status::Fail, None);
    let Some((number, (_, first))) = broken.failures.first_key_value() else { return result };
    let judged = shortest.map_or(first, |it| &it.judged);
    let Some(breach) = judged.breach(rule) else { return result };
    let again = match saved {
        Some(path) => vec!["--script".into(), path.display().to_string()],
        None => explore_again(*number, options.seed, &options.only),
    };
    let Rows { receipts, events, effects } = judged.rows.clone();
    result.reason = Some(format!("expected: {}", breach.expected));
    result.counterexample = Some(Counterexample {
        expected: breach.expected.clone(),
        observed: breach.observed.clone(),
        steps: timeline(&judged.history, Some(breach.step)),
        receipts,
        events,
        effects,
        rerun: shlex::try_join(options.rerun.iter().chain(&again).map(String::as_str))
            .unwrap_or_default(),
    });
    result
        .notes
        .push(format!("{} of the histories broke it, first number {number}", broken.histories));
    if shortest.is_none() {
        result.notes.push(
            "it did not fail again in new processes, so it is shown whole, and not saved".into(),
        );
    }
    result
}

/// The histories depend on what they are aimed at, so the selection stays as it was.
pub fn explore_again(histories: u64, seed: u64, only: &Selection) -> Vec<String> {
    let only = (!only.is_empty()).then(|| ["--only".into(), only.to_string()]);
    let extent = ["--explore".into(), histories.to_string(), "--seed".into(), seed.to_string()];
    extent.into_iter().chain(only.into_iter().flatten()).collect()
}
