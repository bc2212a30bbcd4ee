//! What any rule may look up. It is complete before the first group is judged, and never changes.

use ctrlrun_reports::Catalogue;

use super::delegations::Delegations;
use super::receipt::{Ending, Outcome, Receipt};
use super::retention::Retention;
use super::revisions::Revisions;
use super::survey::Survey;
use crate::source::evidence::Medium;
use crate::time::Period;

pub struct Known<'a> {
    pub medium: Medium,
    pub period: Period,
    pub catalogue: Catalogue,
    pub revisions: &'a Revisions<'a>,
    pub delegations: Delegations,
    pub retention: Retention,
    pub survey: Survey,
    /// Whether the table of suspended actions could be read.
    pub has_continuations: bool,
}

impl Known<'_> {
    /// Receipts alone, without the other tables.
    pub fn is_export(&self) -> bool {
        self.medium == Medium::Export
    }

    /// How a receipt really ended. When the store refuses an outcome, the Python package writes
    /// `ambiguous` even in observe mode; but the mode is part of the policy's hash.
    pub fn ending_of(&self, receipt: &Receipt) -> Ending {
        let observes = || match receipt.revision {
            Some(revision) => !self.revisions.enforces(revision),
            None => receipt.policy_hash.is_some_and(|hash| self.survey.observes(hash)),
        };
        match receipt.ending {
            Ending::Ran(Outcome::Ambiguous) if observes() => {
                Ending::Observed(Some(Outcome::Ambiguous))
            }
            ending => ending,
        }
    }
}
