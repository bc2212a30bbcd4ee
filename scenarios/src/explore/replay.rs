//! Playing one plan in a sandbox, and judging it.

use std::sync::Arc;

use ctrlrun_harness::internal::SOME_DAY;
use ctrlrun_model::internal::{Breach, History, Rule};

use super::generator::PROCESSES;
use super::policies::Policies;
use crate::not_passed::{Checked, NotPassed};
use crate::recording::Rows;
use crate::sandboxes::{Sandboxes, Slot, Start};
use crate::script::{Audit, Findings, Plan};
use crate::trial::Trial;

#[derive(Clone)]
pub struct Judged {
    /// Whether it was played to its end.
    pub ended: Checked,
    /// How many of its steps were played.
    pub steps: usize,
    pub findings: Findings,
    pub history: History,
    /// What the store held, if a rule was broken.
    pub rows: Rows,
}

impl Judged {
    pub fn breach(&self, rule: Rule) -> Option<&Breach> {
        self.findings.breaches.iter().find(|it| it.rule == rule)
    }
}

#[derive(Clone, Copy)]
pub struct Replayer<'a> {
    pub sandboxes: &'a Sandboxes<'a>,
    pub policies: &'a Policies,
}

impl Replayer<'_> {
    pub fn play(self, slot: &mut Slot, plan: &Plan, audit: Audit) -> Judged {
        let (mut findings, mut sent, mut ended) = (Findings::default(), Vec::new(), Ok(()));
        let mut play = |t: &mut Trial| {
            t.sandbox.keep_workers(PROCESSES);
            (findings, sent) = Default::default();
            plan.install(t, |overrides| self.policies.with(overrides))?;
            ended = plan.play(t, &mut sent).map_err(|(why, _)| why);
            findings = Findings::of(t, if ended.is_ok() { audit } else { Audit::Skipped })?;
            let breach = findings.breaches.first();
            ended
                .clone()
                .and(breach.map_or(Ok(()), |it| Err(NotPassed::broken(&it.expected, &it.observed))))
        };
        let policy = Arc::clone(&self.policies.own);
        let start =
            Start { origin: None, policy, now: plan.now.unwrap_or(SOME_DAY), concerns: None };
        let mut tries = self.sandboxes.play(slot, &start, &mut play);
        let Some(last) = tries.recordings.pop().filter(|_| tries.trouble.is_ok()) else {
            let (findings, history, rows) = Default::default();
            return Judged { ended: tries.trouble, steps: 0, findings, history, rows };
        };
        let ended =
            if matches!(last.ended, Err(NotPassed::Broken(_))) { ended } else { last.ended };
        Judged { ended, steps: sent.len(), findings, history: last.history, rows: last.rows }
    }
}
