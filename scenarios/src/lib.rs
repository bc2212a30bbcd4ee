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

use ctrlrun_reports::{Exploration, GuaranteeId, ScenarioResult, VerifyReport};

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

/// Every built-in scenario, in the order of the report.
pub fn catalogue() -> impl Iterator<Item = Listed> {
    guarantees::SUITES.iter().flat_map(|suite| {
        let guarantee = suite.guarantee;
        suite.scenarios.iter().map(move |it| Listed { id: &it.id, guarantee, claim: it.claim })
    })
}

/// Grades a deployment on a policy. `progress` hears of each scenario as it ends, before the
/// remote is drained, so the report may fail one that it heard of as passed.
pub fn verify(
    documents: &Documents,
    options: &Options,
    progress: &(dyn Fn(&ScenarioResult) + Sync),
) -> Result<VerifyReport, RunError> {
    let of_scenarios = |event: Progress| {
        if let Progress::Played(result) = event {
            progress(result);
        }
    };
    grade(documents, options, &of_scenarios).map(|(report, _)| report)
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

/// As [`verify`], and also says what was explored.
#[doc(hidden)]
pub fn grade(
    documents: &Documents,
    options: &Options,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<(VerifyReport, Option<Exploration>), RunError> {
    let started_at = jiff::Timestamp::now();
    let findings = runner::run(documents, options, progress);
    // Whatever else went wrong may have been the interrupt's doing.
    if options.interrupted.load(Ordering::SeqCst) {
        return Err(RunError::Interrupted);
    }
    let mut findings = findings?;
    let exploration = findings.explored.exploration.take();
    Ok((report::assemble(documents, options, started_at, findings), exploration))
}
