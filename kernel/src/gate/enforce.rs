//! Enforce mode: the first objection ends the call. With none, the approval, the key and the
//! budgets are taken, all or none.

use super::admit::{Admit, Stop};
use super::checks::{self, Doubt, Objection, Provided, Question, object_aloud};
use super::order::{Check, ORDER, Standing};
use super::settle::Running;
use super::trail::because;
use crate::document::{self, Object};
use crate::rules::{approval, effect};
use crate::store::{Approval, ApprovalStatus, EffectState, RequiredRole};
use crate::{Error, EventKind, Reason, clock, id};

impl Admit<'_, '_> {
    pub fn enforce(&mut self) -> Result<Running, Stop> {
        for check in ORDER {
            self.check(check).map_err(|doubt| match doubt {
                Doubt::Ask(question) => Stop::Ask(question),
                Doubt::Unapproved => self.request(),
                Doubt::Object(no) => self.refuse(check, no),
            })?;
        }
        self.take()?;
        Ok(self.start())
    }

    /// Records a refusal in the way that belongs to its check.
    fn refuse(&mut self, check: Check, no: Objection) -> Stop {
        match check {
            Check::Standing(Standing::Policy) => {
                self.name_presented();
                self.deny(no)
            }
            Check::Standing(_) | Check::Upstream | Check::Quorum | Check::Presented => {
                self.overrule(no)
            }
            Check::Charges | Check::Scope | Check::Budgets => self.deny_bare(no),
            Check::Ceiling => {
                self.trail.receipt.attempt = self.proposal.next_attempt(self.view).unwrap_or(1);
                self.name_presented();
                self.block(no, EventKind::EffectReservationRefused)
            }
            Check::Approval => self.refuse_approval(no),
            Check::Key => self.refuse_key(no),
        }
    }

    /// Names the presented approval in a refusal that does not spend it.
    fn name_presented(&mut self) {
        let Some(id) = &self.progress.approval else { return };
        self.trail.receipt.approval_id = Some(id.clone());
        self.trail.receipt.approver = self.view.approval(id).and_then(|row| row.approver);
    }

    fn request(&mut self) -> Stop {
        let fingerprint = match &self.progress.precondition {
            Provided::NoProvider => None,
            Provided::NotAsked => return Stop::Ask(Question::Precondition),
            Provided::Answer(Ok(fingerprint)) => Some(fingerprint.to_string()),
            Provided::Answer(Err(why)) => {
                let message = format!("the precondition is unknown: {why}");
                return self.deny(object_aloud(Reason::PreconditionUnavailable, message));
            }
        };
        let (proposal, now) = (self.proposal, self.view.now);
        let (id, expires_at) = (id::approval(), clock::after(now, proposal.config.approval_ttl));
        let role = |(control, role): (&str, &str)| RequiredRole {
            control: control.into(),
            role: role.into(),
        };
        let action_hash = proposal.hash.to_string();
        let data = Object::new().text("action_hash", &action_hash).time("expires_at", expires_at);
        self.view.put_approval(Approval {
            id: id.clone(),
            action_hash,
            status: ApprovalStatus::Pending,
            action_json: document::action(&proposal.action),
            approver: None,
            created_at: Some(now),
            granted_at: None,
            expires_at,
            consumed_at: None,
            policy_hash: Some(proposal.config.policy_hash.to_string()),
            precondition_fingerprint: fingerprint,
            approvers: Vec::new(),
            required_roles: proposal.ruling().roles().map(role).collect(),
            approvals_required: proposal.threshold(),
        });
        self.trail.receipt.approval_id = Some(id.clone());
        self.trail.emit(EventKind::ApprovalRequested, data);
        self.trail.flush(self.view);
        Stop::End(Error::ApprovalRequired { id, expires_at })
    }

    fn refuse_approval(&mut self, no: Objection) -> Stop {
        let row = self.presented();
        self.name_presented();
        row.iter().for_each(|row| self.trail.cite(row));
        match (no.0.reason, row) {
            (Reason::ApprovalDenied, Some(row)) => {
                let data = Object::new().nullable("approver", row.approver.as_deref());
                self.trail.emit(EventKind::ApprovalDenied, data);
                return self.deny((no.0, because(Reason::ApprovalDenied)));
            }
            (Reason::ApprovalExpired, Some(row)) => {
                // As in the Python package, a lapse that a precondition check finds is not stored.
                let has_provider = !matches!(self.progress.precondition, Provided::NoProvider);
                if !has_provider && row.precondition_fingerprint.is_none() {
                    self.view.put_approval(approval::expire(&row));
                }
                self.trail.emit(EventKind::ApprovalExpired, Object::new());
            }
            _ => {}
        }
        self.block(no, EventKind::ApprovalInvalidated)
    }

    fn refuse_key(&mut self, no: Objection) -> Stop {
        if no.0.reason == Reason::Ambiguous
            && self.progress.may_reconcile
            && let Some(found) = self.proposal.key.as_ref().and_then(|key| self.view.effect(key))
        {
            let data = Object::new().text("effect_key", &found.key).text("trigger", "blocking");
            self.trail.emit(EventKind::ReconciliationStarted, data);
            self.trail.flush(self.view);
            return Stop::Reconcile(Box::new(found), self.trail.receipt.authority_grant_id.clone());
        }
        self.name_presented();
        self.block(no, EventKind::EffectReservationRefused)
    }

    /// Spends the approval, takes the key and charges the budgets.
    fn take(&mut self) -> Result<(), Stop> {
        let (approval, claim) = (self.approval.take(), self.claim.clone());
        if let Some(row) = &approval {
            let mut data = Object::new().nullable("approver", row.approver.as_deref());
            if row.precondition_fingerprint.is_some() {
                data = checks::fingerprints(data, &self.trail);
            }
            self.consume(row, data);
        }
        claim.iter().for_each(|claim| checks::reserved(&mut self.trail, claim));
        if approval.is_none() {
            self.spend_unneeded();
        }
        let Some(claim) = claim else { return Ok(()) };
        if let Err(no) = self.proposal.check_ceiling(claim.attempt) {
            let spent =
                effect::end(&claim, EffectState::Failed, Some(no.0.message.clone()), self.view.now);
            checks::take(self.view, spent);
            return Err(self.block(no, EventKind::EffectReservationRefused));
        }
        self.view.charge(&self.charges, &claim.key, claim.attempt);
        self.trail.cost(&self.charges);
        checks::take(self.view, claim);
        Ok(())
    }

    /// An approval for an action that the policy has since come to allow must not outlive it.
    fn spend_unneeded(&mut self) {
        let row = self.presented();
        let usable = approval::usable(row.as_ref(), self.proposal.hash, self.view.now);
        if let (Ok(()), Some(row)) = (usable, row) {
            self.trail.cite(&row);
            let data = Object::new().nullable("approver", row.approver.as_deref());
            self.consume(&row, data.raw("required", false));
        }
    }

    fn consume(&mut self, row: &Approval, data: Object) {
        self.view.put_approval(approval::consume(row, self.view.now));
        self.trail.emit(EventKind::ApprovalConsumed, data);
    }

    fn deny(&mut self, (refusal, data): Objection) -> Stop {
        Stop::End(self.trail.deny(self.view, refusal, data))
    }

    fn overrule(&mut self, no: Objection) -> Stop {
        self.trail.overrule(no.0.reason);
        self.deny(no)
    }

    /// Budget and scope refusals name no key, approval or control.
    fn deny_bare(&mut self, no: Objection) -> Stop {
        let earlier =
            std::mem::replace(&mut self.trail.receipt, self.proposal.trail(self.view).receipt);
        let bare = &mut self.trail.receipt;
        (bare.effect_key, bare.scope_hash) = (None, earlier.scope_hash);
        (bare.authority_grant_id, bare.task, bare.hop) =
            (earlier.authority_grant_id, earlier.task, earlier.hop);
        self.overrule(no)
    }

    fn block(&mut self, (refusal, data): Objection, kind: EventKind) -> Stop {
        Stop::End(self.trail.block(self.view, refusal, kind, data))
    }
}
