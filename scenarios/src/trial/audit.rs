//! Our auditor, on the store that a deployment has left.

use ctrlrun_audit::Audit;
use ctrlrun_audit::internal::is_cross_check;
use ctrlrun_harness::internal::Location;
use ctrlrun_model::internal::protocol::Capability;
use ctrlrun_reports::AuditReport;

use super::Trial;
use crate::not_passed::{Checked, NotPassed};

impl Trial<'_> {
    /// Audits the store against the current policy. None if it is unused, or in a format of the
    /// deployment's own. No step may be in flight: a receipt that is yet to come would look erased.
    pub fn audit(&mut self) -> Checked<Option<AuditReport>> {
        if !self.can(Capability::StoreFormat) || !self.sandbox.is_used() {
            return Ok(None);
        }
        let audit = Audit::new().policy(self.policy.loaded().clone()).at_rest();
        let report = match self.sandbox.store().lend()? {
            Location::File(path) => audit.file(path),
            Location::Postgres(url) => audit.postgres(&url),
        };
        let unread = |why| NotPassed::error(format!("the auditor could not read the store: {why}"));
        let mut report = report.map_err(unread)?;
        // No guarantee says what an event or a row must repeat of a receipt.
        if let Some(first) = report.findings.iter().find(|it| is_cross_check(it)) {
            self.expectations.note(format!("the auditor also finds: {}", first.sentence));
        }
        report.findings.retain(|finding| !is_cross_check(finding));
        Ok(Some(report))
    }
}
