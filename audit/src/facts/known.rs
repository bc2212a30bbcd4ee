//! What any rule may look up. It is complete before the first group is judged, and never changes.

use super::delegations::Delegations;
use super::retention::Retention;
use super::revisions::Revisions;
use super::survey::Survey;
use crate::source::evidence::Medium;
use crate::time::Period;

pub struct Known<'a> {
    pub medium: Medium,
    pub period: Period,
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
}
