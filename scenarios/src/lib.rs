//! The grader of ctrlrun: attacks a deployment and says which guarantees hold.
//!
//! [`verify`] solves a policy for calls that reach each clause of each guarantee, and plays them
//! against driver processes on scratch stores.

mod check_results;
mod dice;
pub mod driver;
mod explore;
#[doc(hidden)]
pub mod gate;
mod guarantees;
mod inputs;
mod job;
mod known;
#[doc(hidden)]
pub mod lint;
mod names;
mod not_passed;
mod options;
mod playable;
mod recording;
mod report;
mod runner;
mod sandboxes;
mod scenario;
mod script;
mod solved_policy;
#[doc(hidden)]
pub mod solver;
mod trial;

use std::sync::atomic::Ordering;

use ctrlrun_reports::{
    Catalogue, CatalogueId, Exploration, Further, GuaranteeId, Report, ScenarioResult, VerifyReport,
};

pub use known::KnownFailures;
pub use options::{Deployment, Options, RunError};
pub use script::Script;
pub use solved_policy::Documents;

/// A built-in scenario.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Listed {
    /// Such as `G2/keyless-replay`.
    pub id: &'static str,
    /// The guarantee that it tries a clause of.
    pub guarantee: GuaranteeId,
    /// What it shows when it passes.
    pub claim: &'static str,
}

/// Every built-in scenario of G1 to G24, in the order of the report.
pub fn catalogue() -> impl Iterator<Item = Listed> {
    let listed = |(guarantee, id, claim): (CatalogueId, _, _)| {
        Some(Listed { id, guarantee: guarantee.try_into().ok()?, claim })
    };
    every_scenario().filter_map(listed)
}

/// The guarantee, id and claim of every built-in scenario.
#[doc(hidden)]
pub fn every_scenario() -> impl Iterator<Item = (CatalogueId, &'static str, &'static str)> {
    let suites = guarantees::SUITES.iter();
    suites.flat_map(|suite| suite.scenarios.iter().map(|it| (suite.guarantee, &*it.id, it.claim)))
}

/// Grades a deployment on a policy, against G1 to G24. `progress` hears of each scenario as it
/// ends, before the remote is drained, so the report may fail one that it heard of as passed.
pub fn verify(
    documents: &Documents,
    options: &Options,
    progress: &(dyn Fn(&ScenarioResult) + Sync),
) -> Result<VerifyReport, RunError> {
    if options.rows() != Catalogue::V5 {
        return Err(RunError::BeyondG24);
    }
    grade(documents, options, &of_scenarios(progress)).map(|graded| graded.report)
}

/// As [`verify`], against any [`Options::catalogue`].
pub fn verify_catalogue(
    documents: &Documents,
    options: &Options,
    progress: &(dyn Fn(&ScenarioResult) + Sync),
) -> Result<Report, RunError> {
    let level = if options.safety_only { Report::Safety } else { Report::Verify };
    grade(documents, options, &of_scenarios(progress)).map(|graded| graded.at(level))
}

fn of_scenarios(progress: &(dyn Fn(&ScenarioResult) + Sync)) -> impl Fn(Progress) + Sync {
    move |event| {
        if let Progress::Played(result) = event {
            progress(result);
        }
    }
}

/// All that a run has found.
#[doc(hidden)]
pub struct Graded {
    pub report: VerifyReport,
    pub further: Further,
    pub exploration: Option<Exploration>,
}

impl Graded {
    /// As one report of this level.
    pub fn at(self, level: fn(VerifyReport) -> Report) -> Report {
        self.exploration
            .into_iter()
            .fold(level(self.report).extended(self.further), Report::explored)
    }
}

/// How far a run has got.
#[doc(hidden)]
pub enum Progress<'a> {
    Played(&'a ScenarioResult),
    /// One more generated history has been played.
    Explored,
    /// The histories that broke the rule with this id are being shrunk.
    Shrinking(&'static str),
}

/// As [`verify_catalogue`], and tells of more progress.
#[doc(hidden)]
pub fn grade(
    documents: &Documents,
    options: &Options,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Graded, RunError> {
    let started_at = jiff::Timestamp::now();
    let findings = runner::run(documents, options, progress);
    // Whatever else went wrong may have been the interrupt's doing.
    if options.interrupted.load(Ordering::SeqCst) {
        return Err(RunError::Interrupted);
    }
    Ok(report::assemble(documents, options, started_at, findings?))
}
