//! Brings a provider's rows and the gate's keys together.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use ctrlrun_reports::internal::{DifferenceKind, Input, Reconciliation};

use crate::error::AuditError;
use crate::facts::key::Key;
use crate::groups::{Group, Groups, lock};
use crate::reconcile::compare::{Compared, Comparer, Fact, Standing};
use crate::reconcile::provider::Provider;
use crate::reconcile::rows::{Counts, ProviderFile, skeleton};
use crate::settings::Settings;
use crate::words::Quoted;

pub struct Reconciling<'a> {
    provider: &'a Provider,
    file: ProviderFile,
    by_skeleton: Groups,
    gate_keys: AtomicUsize,
}

impl<'a> Reconciling<'a> {
    /// Reads the provider's file.
    pub fn begin(provider: &'a Provider) -> Result<Self, AuditError> {
        let by_skeleton = Groups::default();
        let file = ProviderFile::read(provider, |row| {
            by_skeleton.add(&skeleton(row.key), &Fact::Provider(row));
        })?;
        Ok(Reconciling { provider, file, by_skeleton, gate_keys: AtomicUsize::new(0) })
    }

    pub fn add(&self, key: &Key) {
        if let Some(standing) = Standing::of(key, self.provider) {
            self.by_skeleton.add(&skeleton(standing.key), &Fact::Gate(standing));
            self.gate_keys.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn finish(
        self,
        settings: &Settings,
        store_url: Option<&str>,
    ) -> Result<(Reconciliation, Input), AuditError> {
        let Reconciling { provider, file, by_skeleton, gate_keys } = self;
        let (period, amount_argument) = (settings.period(), settings.amount_argument());
        let comparer = Comparer { file: &file, period, amount_argument, store_url };
        // One list that never moves: growing it, or joining several, would hold it twice.
        let differences = Vec::with_capacity(file.counts.rows as usize + gate_keys.into_inner());
        let all = Mutex::new(Compared { differences, ..Compared::default() });
        let compare = |(): &mut (), group: Group| {
            let compared = comparer.compare(&group);
            lock(&all).merge(compared);
        };
        by_skeleton.drain(compare).map_err(AuditError::Scratch)?;
        let mut all = std::mem::take(&mut *lock(&all));

        let ProviderFile { input, counts: Counts { rows, other_statuses, total_rows, .. }, .. } =
            file;
        let no_amounts = (all.amounts_lacking > 0 && all.amounts_compared == 0).then(|| {
            let argument = Quoted(amount_argument);
            format!("no receipt has a number for the argument {argument}; name another with --amount-argument")
        });
        if let Some(why) = all.misspelt.map(|(_, why)| why).or(no_amounts) {
            return Err(AuditError::ProviderFile(format!(
                "cannot reconcile with {}: {why}",
                input.name
            )));
        }
        all.differences.sort_unstable();
        // If the two sides have no key in common, the template is likelier wrong than the provider.
        let has_strangers = all.differences.iter().any(|it| it.kind == DifferenceKind::Ungated);
        let is_unrelated = has_strangers && all.matched == 0 && all.closing.is_empty();
        let mut resolve = all.closing;
        resolve.extend(all.reopening.into_iter().filter(|_| !is_unrelated));
        resolve.sort_unstable();
        let reconciliation = Reconciliation {
            file: input.name.clone(),
            rows,
            other_statuses,
            total_rows,
            matched: all.matched,
            amounts_compared: provider.amount.as_ref().map(|_| all.amounts_compared),
            resolve,
            differences: all.differences,
        };
        Ok((reconciliation, input))
    }
}
