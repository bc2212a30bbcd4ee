//! The first transaction of an action: every check in order, then the approval, the key and the
//! budgets, all or none.
//!
//! The whole call is judged at the writer's time. Where it needs a provider's answer it stops,
//! writing nothing, and is judged again from the top once the answer is in.

use super::checks::{self, Doubt, Objection, Progress, Proposal, Provided, Question, object_aloud};
use super::settle::Running;
use super::trail::{Trail, because};
use crate::authority::{Charge, Task};
use crate::document::{self, Object};
use crate::rules::{approval, effect};
use crate::store::{Approval, ApprovalStatus, Effect, EffectState, RequiredRole};
use crate::writer::View;
use crate::{Decision, Error, EventKind, Reason, clock, id};

/// Why a call is not running yet.
pub enum Stop {
    Ask(Question),
    /// This record is ambiguous, and the reconcile hook should be asked about it.
    Reconcile(Box<Effect>),
    End(Error),
}

/// One judgement of one call.
pub struct Admit<'a, 'v> {
    pub proposal: &'a Proposal,
    pub progress: &'a Progress,
    pub view: &'a mut View<'v>,
    pub trail: Trail,
    pub charges: Vec<Charge>,
}

impl<'a, 'v> Admit<'a, 'v> {
    pub fn new(proposal: &'a Proposal, progress: &'a Progress, view: &'a mut View<'v>) -> Self {
        let mut trail = proposal.trail(view);
        if !progress.reconciled {
            trail.propose();
        }
        Self { proposal, progress, view, trail, charges: Vec::new() }
    }

    pub fn enforce(&mut self) -> Result<Running, Stop> {
        let proposal = self.proposal;
        self.permit()?;
        proposal.check_upstream().map_err(|no| self.overrule(no))?;
        self.charges = proposal.charges(self.view, &self.trail).map_err(|no| self.deny_bare(no))?;

        let is_gated = self.trail.receipt.decision == Decision::Approve;
        if is_gated {
            proposal.check_verifiable().map_err(|no| self.overrule(no))?;
            if self.progress.approval.is_none() {
                return Err(self.request());
            }
        }
        if let Some(no) = self.scope()? {
            return Err(self.deny_bare(no));
        }
        let approval = match &self.progress.approval {
            Some(id) if is_gated => Some(self.present(id)?),
            _ => None,
        };
        self.take(approval)?;
        Ok(self.start(proposal.key.is_some()))
    }

    /// Principal, policy approval, authority, policy and ceiling.
    fn permit(&mut self) -> Result<(), Stop> {
        let proposal = self.proposal;
        proposal
            .check_principal(self.view)
            .and_then(|()| proposal.check_policy_approval(self.view))
            .and_then(|()| {
                proposal.check_authority(
                    self.view,
                    &mut self.trail,
                    Task::Is(proposal.task.as_deref()),
                )
            })
            .map_err(|no| self.overrule(no))?;
        let ruled = proposal.check_policy(&mut self.trail);
        checks::evaluated(&mut self.trail);
        if self.progress.reconciled {
            self.trail.forget_events();
        }
        if let Err(no) = ruled {
            self.name_presented();
            return Err(self.deny(no));
        }
        // A key that this call's own hook reopened meets the ceiling later, when it is taken.
        if let Some(attempt) =
            proposal.next_attempt(self.view).filter(|_| !self.progress.reconciled)
            && let Err(no) = proposal.check_ceiling(attempt)
        {
            self.trail.receipt.attempt = attempt;
            self.name_presented();
            return Err(self.block(no, EventKind::EffectReservationRefused));
        }
        Ok(())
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

    /// What the scope provider has against the action.
    pub fn scope(&mut self) -> Result<Option<Objection>, Stop> {
        match &self.progress.scope {
            Provided::NoProvider => Ok(None),
            Provided::NotAsked => Err(Stop::Ask(Question::Scope)),
            Provided::Answer(scope) => {
                self.trail.receipt.scope_hash = scope.hash;
                Ok(scope.refusal.clone().map(|no| object_aloud(no.reason, no.message)))
            }
        }
    }

    /// The presented approval, if it permits this action.
    fn present(&mut self, id: &str) -> Result<Approval, Stop> {
        let row = self.view.approval(id);
        self.name_presented();
        row.iter().for_each(|row| self.trail.cite(row));
        let checked = self.proposal.check_approval(
            self.view,
            &mut self.trail,
            self.progress,
            id,
            row.as_ref(),
        );
        let no = match (checked, row) {
            (Ok(()), Some(row)) => return Ok(row),
            (Ok(()), None) => {
                return Err(Stop::End(approval::refusal(Reason::ApprovalUnknown, id).into()));
            }
            (Err(Doubt::Ask(question)), _) => return Err(Stop::Ask(question)),
            (Err(Doubt::Object((no, _))), Some(row)) if no.reason == Reason::ApprovalDenied => {
                let data = Object::new().nullable("approver", row.approver.as_deref());
                self.trail.emit(EventKind::ApprovalDenied, data);
                return Err(self.deny((no, because(Reason::ApprovalDenied))));
            }
            (Err(Doubt::Object(no)), Some(row)) if no.0.reason == Reason::ApprovalExpired => {
                // As in the Python package, a lapse that a precondition check finds is not stored.
                let has_provider = !matches!(self.progress.precondition, Provided::NoProvider);
                if !has_provider && row.precondition_fingerprint.is_none() {
                    self.view.put_approval(approval::expire(&row));
                }
                self.trail.emit(EventKind::ApprovalExpired, Object::new());
                no
            }
            (Err(Doubt::Object(no)), _) => no,
        };
        Err(self.block(no, EventKind::ApprovalInvalidated))
    }

    /// Spends the approval, takes the key and charges the budgets.
    fn take(&mut self, approval: Option<Approval>) -> Result<(), Stop> {
        let proposal = self.proposal;
        let claim = match &proposal.key {
            Some(key) => Some(proposal.claim(self.view, key).map_err(|why| self.closed(key, why))?),
            None => None,
        };
        checks::check_budgets(self.view, &self.charges).map_err(|no| self.deny_bare(no))?;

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
        if let Err(no) = proposal.check_ceiling(claim.attempt) {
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
        let row = self.progress.approval.as_ref().and_then(|id| self.view.approval(id));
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

    fn closed(&mut self, key: &str, reason: Reason) -> Stop {
        if reason == Reason::Ambiguous
            && self.progress.may_reconcile
            && let Some(found) = self.view.effect(key)
        {
            let data = Object::new().text("effect_key", key).text("trigger", "blocking");
            self.trail.emit(EventKind::ReconciliationStarted, data);
            self.trail.flush(self.view);
            return Stop::Reconcile(Box::new(found));
        }
        self.name_presented();
        let no = (effect::refusal(reason, key), checks::closed_key(reason));
        self.block(no, EventKind::EffectReservationRefused)
    }

    pub fn start(&mut self, holds_key: bool) -> Running {
        checks::started(&mut self.trail);
        self.trail.flush(self.view);
        Running { receipt: self.trail.receipt.clone(), holds_key, is_resumed: false }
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
