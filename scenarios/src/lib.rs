//! The grader of ctrlrun: attacks a deployment and says which guarantees hold.
//!
//! [`verify`] solves a policy for calls that reach each clause of each guarantee, and plays them
//! against driver processes on scratch stores.

mod casting;
pub mod driver;
mod guarantees;
mod halt;
mod known;
#[doc(hidden)]
pub mod lint;
mod options;
mod process;
mod protocol;
mod proxy;
mod remote;
mod report;
mod runner;
mod scenario;
mod scratch;
mod script;
mod sockets;
#[doc(hidden)]
pub mod solver;
mod stage;
mod world;

use ctrlrun_reports::{GuaranteeId, ScenarioResult, VerifyReport};

pub use known::KnownFailures;
pub use options::{Deployment, Options, RunError};
pub use script::Script;
pub use stage::Documents;

/// What only `ctrlrun bench` and the fuzz targets use. No release promises any of it.
#[doc(hidden)]
pub mod internal {
    pub use crate::protocol::{Knock, Request, parse_reply};
    pub use crate::proxy::frames::{Commits, Frame};
    pub use crate::scratch::{Link, Server};
}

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

/// Grades a deployment on a policy. `progress` hears of each scenario as it ends.
pub fn verify(
    documents: &Documents,
    options: &Options,
    progress: &(dyn Fn(&ScenarioResult) + Sync),
) -> Result<VerifyReport, RunError> {
    let started_at = jiff::Timestamp::now();
    let findings = runner::run(documents, options, progress)?;
    Ok(report::assemble(documents, options, started_at, findings))
}
