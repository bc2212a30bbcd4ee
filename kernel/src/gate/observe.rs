//! Observe mode: the action runs whatever the checks say, and its receipt names the first that
//! would have stopped it. No approval is requested or spent and no budget is charged, but keys
//! are really taken.

use super::admit::{Admit, Stop};
use super::checks::{self, Doubt, Objection};
use super::settle::Running;
use crate::authority::Task;
use crate::document::Object;
use crate::{Decision, EventKind, Observation, Outcome, Reason};

/// The earliest thing that would have stopped the action.
#[derive(Default)]
struct Blocker(Option<String>);

impl Blocker {
    fn note(&mut self, reason: impl ToString) {
        self.0.get_or_insert_with(|| reason.to_string());
    }

    fn check(&mut self, checked: Result<(), Objection>) {
        if let Err((refusal, _)) = checked {
            self.note(refusal.reason);
        }
    }
}

impl Admit<'_, '_> {
    pub fn observe(&mut self) -> Result<Running, Stop> {
        let (proposal, mut blocker) = (self.proposal, Blocker::default());
        if let Err((refusal, _)) = self.observe_standing(&mut blocker) {
            self.trail.overrule(refusal.reason);
            blocker.note(refusal.reason);
        } else {
            blocker.check(proposal.check_policy(&mut self.trail));
            checks::evaluated(&mut self.trail);
        }
        let attempt = proposal.next_attempt(self.view);
        blocker.check(attempt.map_or(Ok(()), |attempt| proposal.check_ceiling(attempt)));
        blocker.check(proposal.check_upstream());
        match proposal.charges(self.view, &self.trail) {
            Ok(charges) => self.charges = charges,
            Err(no) => self.would_deny(no, &mut blocker),
        }
        self.trail.cost(&self.charges);

        let is_gated = self.trail.receipt.decision == Decision::Approve;
        if is_gated {
            blocker.check(proposal.check_verifiable());
            if self.progress.approval.is_none() {
                blocker.note("approval_required");
            }
        }
        if let Some(no) = self.scope()? {
            self.would_deny(no, &mut blocker);
        }
        let may_reserve = match &self.progress.approval {
            Some(id) if is_gated => self.observe_approval(id, &mut blocker)?,
            _ => true,
        };
        let holds_key = may_reserve && self.observe_key(&mut blocker);
        if blocker.0.is_none()
            && let Err(no) = checks::check_budgets(self.view, &self.charges)
        {
            self.would_deny(no, &mut blocker);
        }
        let observed = Observation { execution: Outcome::Ambiguous, blocked_reason: blocker.0 };
        self.trail.receipt.observed = Some(observed);
        Ok(self.start(holds_key))
    }

    /// An expired principal or a lack of authority keeps the policy from being asked.
    fn observe_standing(&mut self, blocker: &mut Blocker) -> Result<(), Objection> {
        let proposal = self.proposal;
        proposal.check_principal(self.view)?;
        blocker.check(proposal.check_policy_approval(self.view));
        proposal.check_authority(self.view, &mut self.trail, Task::Is(proposal.task.as_deref()))
    }

    fn observe_approval(&mut self, id: &str, blocker: &mut Blocker) -> Result<bool, Stop> {
        let row = self.view.approval(id);
        match self.proposal.check_approval(
            self.view,
            &mut self.trail,
            self.progress,
            id,
            row.as_ref(),
        ) {
            Ok(()) => {
                row.iter().for_each(|row| self.trail.cite(row));
                Ok(true)
            }
            Err(Doubt::Ask(question)) => Err(Stop::Ask(question)),
            Err(Doubt::Object((refusal, data))) => {
                blocker.note(refusal.reason);
                self.trail.receipt.approval_id = Some(id.to_owned());
                if refusal.reason == Reason::ApprovalDenied {
                    let approver = row.and_then(|row| row.approver);
                    let data = Object::new().nullable("approver", approver.as_deref());
                    self.trail.emit(EventKind::ApprovalDenied, data);
                } else {
                    self.trail.emit(EventKind::ApprovalInvalidated, data);
                }
                self.trail.receipt.approval_id = None;
                Ok(false)
            }
        }
    }

    fn observe_key(&mut self, blocker: &mut Blocker) -> bool {
        let Some(key) = &self.proposal.key else { return false };
        match self.proposal.claim(self.view, key) {
            Ok(claim) => {
                checks::reserved(&mut self.trail, &claim);
                checks::take(self.view, claim);
                true
            }
            Err(reason) => {
                self.trail.emit(EventKind::EffectReservationRefused, checks::closed_key(reason));
                match reason {
                    Reason::Committed => blocker.note("duplicate"),
                    _ => blocker.note(reason),
                }
                false
            }
        }
    }

    fn would_deny(&mut self, (refusal, data): Objection, blocker: &mut Blocker) {
        blocker.note(refusal.reason);
        self.trail.emit(EventKind::ActionDenied, data.raw("observed", true));
    }
}
