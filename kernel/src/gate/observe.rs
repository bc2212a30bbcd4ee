//! Observe mode: the action runs whatever the checks say, and its receipt names the first that
//! would have stopped it. No approval is requested or spent and no budget is charged, but keys
//! are really taken.

use super::admit::{Admit, Stop};
use super::checks::{self, Doubt, Objection};
use super::order::{Check, ORDER, Standing};
use super::settle::Running;
use crate::document::Object;
use crate::{EventKind, Observation, Outcome, Reason};

impl Admit<'_, '_> {
    pub fn observe(&mut self) -> Result<Running, Stop> {
        let mut objections: Vec<(Check, String)> = Vec::new();
        for check in ORDER {
            if objections.iter().any(|(failed, _)| spares(*failed, check)) {
                continue;
            }
            match self.check(check) {
                Ok(()) => {}
                Err(Doubt::Ask(question)) => return Err(Stop::Ask(question)),
                Err(Doubt::Unapproved) => objections.push((check, "approval_required".to_owned())),
                Err(Doubt::Object(no)) => objections.push((check, self.note(check, no))),
            }
            if let (Check::Key, Some(claim)) = (check, &self.claim) {
                checks::reserved(&mut self.trail, claim);
                checks::take(self.view, claim.clone());
            }
        }
        self.trail.cost(&self.charges);
        let blocked_reason = objections.into_iter().next().map(|(_, reason)| reason);
        self.trail.receipt.observed =
            Some(Observation { execution: Outcome::Ambiguous, blocked_reason });
        Ok(self.start())
    }

    /// Records an objection in the way that belongs to its check, and names it.
    fn note(&mut self, check: Check, (refusal, data): Objection) -> String {
        match check {
            Check::Standing(Standing::Principal | Standing::Authority) => {
                self.trail.overrule(refusal.reason);
            }
            Check::Charges | Check::Scope | Check::Budgets => {
                self.trail.emit(EventKind::ActionDenied, data.raw("observed", true));
            }
            Check::Approval => {
                self.trail.receipt.approval_id.clone_from(&self.progress.approval);
                if refusal.reason == Reason::ApprovalDenied {
                    let approver = self.presented().and_then(|row| row.approver);
                    let data = Object::new().nullable("approver", approver.as_deref());
                    self.trail.emit(EventKind::ApprovalDenied, data);
                } else {
                    self.trail.emit(EventKind::ApprovalInvalidated, data);
                }
                self.trail.receipt.approval_id = None;
            }
            Check::Key => self.trail.emit(EventKind::EffectReservationRefused, data),
            Check::Standing(_)
            | Check::Ceiling
            | Check::Upstream
            | Check::Quorum
            | Check::Presented => {}
        }
        match refusal.reason {
            Reason::Committed => "duplicate".to_owned(),
            reason => reason.to_string(),
        }
    }
}

/// Whether one check's objection keeps a later check from being made.
fn spares(failed: Check, later: Check) -> bool {
    use Standing::{Authority, Principal};
    matches!(
        (failed, later),
        (Check::Standing(Principal | Authority), Check::Standing(_))
            | (Check::Approval, Check::Key)
            | (_, Check::Budgets)
    )
}
