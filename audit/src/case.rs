//! One audit in progress: what is known, and the order in which it is judged.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, OnceLock, mpsc};

use ctrlrun_reports::ChainHead;

use crate::findings::{Findings, Rule};
use crate::groups::{Groups, lock, on_each_core};
use crate::revisions::Revisions;
use crate::rules::delegations::Delegations;
use crate::rules::erasure::Outcomes;
use crate::rules::retention::Retention;
use crate::rules::{actions, approvals, budgets, chain, effects, scopes};
use crate::source::rows::{Batch, Flaw};
use crate::words::Time;
use crate::{Audit, AuditError, intake};

pub struct Case<'a> {
    pub audit: &'a Audit,
    /// Receipts alone, without the other tables.
    pub is_export: bool,
    pub now: Time,
    pub findings: Findings,
    pub revisions: Revisions<'a>,
    pub delegations: Delegations,
    pub retention: Retention,
    /// When the first receipt that a prune kept was finished.
    pub first_kept: OnceLock<Time>,
    pub outcomes: Outcomes,
    pub observation: actions::Observation,
    pub ledgers: budgets::Ledgers,
    pub by_seq: Groups,
    pub by_action: Groups,
    pub by_key: Groups,
    pub by_approval: Groups,
    pub by_scope: Groups,
    pub rows: BTreeMap<String, u64>,
}

impl<'a> Case<'a> {
    pub fn new(audit: &'a Audit, is_export: bool, now: Time) -> Case<'a> {
        Case {
            audit,
            is_export,
            now,
            findings: Findings::default(),
            revisions: Revisions::new(&audit.policies),
            delegations: Delegations::default(),
            retention: Retention::default(),
            first_kept: OnceLock::new(),
            outcomes: Outcomes::default(),
            observation: actions::Observation::default(),
            ledgers: budgets::Ledgers::default(),
            by_seq: Groups::default(),
            by_action: Groups::default(),
            by_key: Groups::default(),
            by_approval: Groups::default(),
            by_scope: Groups::default(),
            rows: BTreeMap::new(),
        }
    }

    /// Runs `read` on this thread while the others turn its batches into facts.
    pub fn take_in(
        &mut self,
        expected_rows: u64,
        read: impl FnOnce(&mut dyn FnMut(Batch)) -> Result<(), AuditError>,
    ) -> Result<(), AuditError> {
        let mut counts = std::mem::take(&mut self.rows);
        let (case, mut done) = (&*self, 0);
        let outcome = std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel::<Batch>(16);
            scope.spawn(move || {
                let receiver = Mutex::new(receiver);
                let next = || lock(&receiver).recv().ok();
                on_each_core(|| std::iter::from_fn(next).for_each(|b| intake::batch(case, &b)));
            });
            read(&mut |batch| {
                let rows = batch.rows().len() as u64;
                *counts.entry(batch.table.name.to_owned()).or_default() += rows;
                done += rows;
                case.audit.report_progress(done, expected_rows);
                // It fails only if every worker panicked, which the scope then reports.
                _ = sender.send(batch);
            })
        });
        self.rows = counts;
        outcome
    }

    /// Runs the rules. Each step files facts that the later ones need.
    pub fn judge(&self) -> Result<chain::Walked, AuditError> {
        let run = || {
            let walked = chain::walk(self)?;
            self.by_action.drain(|group| actions::judge(self, &group))?;
            self.by_approval.drain(|group| approvals::judge(self, &group))?;
            self.by_scope.drain(|group| scopes::judge(self, &group))?;
            self.by_key.drain(|group| effects::judge(self, &group))?;
            self.ledgers.judge(self);
            Ok(walked)
        };
        run().map_err(AuditError::Scratch)
    }

    pub fn pinned_head(&self) -> Option<&ChainHead> {
        self.audit.expected_head.as_ref()
    }
}

/// Reports a row that cannot be read as what it should be.
pub fn malformed(findings: &Findings, row: &dyn Display, Flaw(flaw): Flaw) {
    findings.violation(Rule::Malformed, 0, &[row], format!("{row} cannot be read: {flaw}"));
}
