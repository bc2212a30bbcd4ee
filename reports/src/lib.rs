//! The guarantee catalogue, verdicts and report formats of ctrlrun.
//!
//! The grader fills a [`VerifyReport`] and the auditor an [`AuditReport`]. Statuses, summaries and
//! exit codes are derived from what they hold, so no format can disagree with another.

mod audit;
mod audited;
mod catalogue;
mod examination;
mod exploration;
mod format;
mod grade;
mod id;
mod reconciliation;
mod selector;
mod verdict;
mod verify;
mod visible;

pub use audit::{AuditReport, AuditRow, AuditedPolicy, ChainHead, Finding, Note, Source};
pub use catalogue::{CATALOGUE_VERSION, Guarantee};
pub use exploration::Exploration;
pub use format::{Report, explanation, wrap};
pub use grade::{CatalogueRow, Further};
pub use id::{Catalogue, CatalogueId, GuaranteeId, IdError};
pub use selector::{Selection, Selector};
pub use verdict::{Counterexample, Exit, Problem, ProblemKind, ScenarioResult, Status, Step};
pub use verify::{AuthorityInfo, GuaranteeRow, PolicyInfo, Subject, VerifyReport};
pub use visible::{visible, visible_lines};

/// What only the sibling crates use. No release promises any of it.
#[doc(hidden)]
pub mod internal {
    pub use crate::audited::*;
    pub use crate::examination::*;
    pub use crate::format::{WORKER_LANES, explanation_of, facts, labelled_junit, write_json};
    pub use crate::grade::{NO_FORCED_RACE, USUAL_FIX};
    pub use crate::reconciliation::*;
}
