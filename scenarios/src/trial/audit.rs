//! Our auditor, on the store that a deployment has left.

use ctrlrun_audit::internal::{Evidence, Settings, examine, is_cross_check};
use ctrlrun_harness::internal::Location;
use ctrlrun_model::internal::protocol::Capability;
use ctrlrun_reports::Catalogue;
use ctrlrun_reports::internal::Proved;

use super::Trial;
use crate::not_passed::{Checked, NotPassed};

impl Trial<'_> {
    /// Audits the store against the current policy, and gives the violations. None if it is
    /// unused, or in a format of the deployment's own. No step may be in flight: a receipt that is
    /// yet to come would look erased.
    pub fn audit(&mut self, catalogue: Catalogue) -> Checked<Option<Vec<Proved>>> {
        if !self.can(Capability::StoreFormat) || !self.sandbox.is_used() {
            return Ok(None);
        }
        let settings = Settings {
            policies: vec![self.policy.loaded().clone()],
            catalogue,
            is_at_rest: true,
            skips_digests: true,
            ..Settings::default()
        };
        let evidence = match self.sandbox.store().lend()? {
            Location::File(path) => Evidence::path(&path),
            Location::Postgres(url) => Evidence::postgres(&url),
        };
        let unread = |why| NotPassed::error(format!("the auditor could not read the store: {why}"));
        let (examined, _) = evidence.and_then(|it| examine(&settings, it)).map_err(unread)?;
        // No guarantee says what an event or a row must repeat of a receipt.
        let (others, findings): (Vec<_>, _) =
            examined.audited().findings().into_iter().partition(is_cross_check);
        if let Some(first) = others.first() {
            self.expectations.note(format!("the auditor also finds: {}", first.sentence));
        }
        Ok(Some(findings))
    }
}
