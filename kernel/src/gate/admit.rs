//! The first transaction of an action: what each check looks at.
//!
//! The whole call is judged at the writer's time. Where it needs a provider's answer it stops,
//! writing nothing, and is judged again from the top once the answer is in.

use super::checks::{self, Doubt, Progress, Proposal, Provided, Question, object_aloud};
use super::order::{Check, Standing};
use super::settle::Running;
use super::trail::Trail;
use crate::authority::{Charge, Task};
use crate::rules::effect;
use crate::store::{Approval, Effect};
use crate::writer::View;
use crate::{Decision, Error};

/// Why a call is not running yet.
pub enum Stop {
    Ask(Question),
    /// This record is ambiguous, and the reconcile hook should be asked about it.
    /// The call's events so far name this grant.
    Reconcile(Box<Effect>, Option<String>),
    End(Error),
}

/// One judgement of one call.
pub struct Admit<'a, 'v> {
    pub proposal: &'a Proposal,
    pub progress: &'a Progress,
    pub view: &'a mut View<'v>,
    pub trail: Trail,
    pub charges: Vec<Charge>,
    /// The approval that the action needs, once it has passed.
    pub approval: Option<Approval>,
    /// The record that gives the call its key, once that has passed.
    pub claim: Option<Effect>,
}

impl<'a, 'v> Admit<'a, 'v> {
    pub fn new(proposal: &'a Proposal, progress: &'a Progress, view: &'a mut View<'v>) -> Self {
        let mut trail = proposal.trail(view);
        if !progress.reconciled {
            trail.propose();
        }
        Self { proposal, progress, view, trail, charges: Vec::new(), approval: None, claim: None }
    }

    /// Makes one check. What follows from a doubt depends on the mode.
    pub fn check(&mut self, check: Check) -> Result<(), Doubt> {
        let Self { proposal, progress, view, trail, .. } = self;
        let is_gated = trail.receipt.decision == Decision::Approve;
        match check {
            Check::Standing(standing) => {
                let task = Task::Is(proposal.task.as_deref());
                let checked = proposal.check_standing(standing, view, trail, task);
                let is_announced = trail.receipt.authority_grant_id == progress.announced_grant;
                match (standing, progress.reconciled) {
                    (Standing::Policy, false) => checks::evaluated(trail),
                    // Its event is stored already, unless another grant has come to decide.
                    (Standing::Authority, true) if checked.is_ok() && is_announced => {
                        trail.forget_events()
                    }
                    _ => {}
                }
                checked?;
            }
            // A key that this call's own hook reopened meets the ceiling later, when it is taken.
            Check::Ceiling if progress.reconciled => {}
            Check::Ceiling => {
                proposal.next_attempt(view).map_or(Ok(()), |next| proposal.check_ceiling(next))?;
            }
            Check::Upstream => proposal.check_upstream()?,
            Check::Charges => self.charges = proposal.charges(view, trail)?,
            Check::Quorum | Check::Presented | Check::Approval if !is_gated => {}
            Check::Quorum => proposal.check_verifiable()?,
            Check::Presented => progress.approval.as_ref().map(drop).ok_or(Doubt::Unapproved)?,
            Check::Scope => match &progress.scope {
                Provided::NoProvider => {}
                Provided::NotAsked => return Err(Doubt::Ask(Question::Scope)),
                Provided::Answer(scope) => {
                    trail.receipt.scope_hash = scope.hash;
                    scope
                        .refusal
                        .clone()
                        .map_or(Ok(()), |no| Err(object_aloud(no.reason, no.message)))?;
                }
            },
            Check::Approval => {
                let Some(id) = &progress.approval else { return Ok(()) };
                let row = view.approval(id);
                proposal.check_approval(view, trail, progress, id, row.as_ref())?;
                row.iter().for_each(|row| trail.cite(row));
                self.approval = row;
            }
            Check::Key => {
                let Some(key) = &proposal.key else { return Ok(()) };
                let closed = |why| (effect::refusal(why, key), checks::closed_key(why));
                self.claim = Some(proposal.claim(view, key).map_err(closed)?);
            }
            Check::Budgets => checks::check_budgets(view, &self.charges)?,
        }
        Ok(())
    }

    /// The row of the approval that the call presented.
    pub fn presented(&mut self) -> Option<Approval> {
        self.view.approval(self.progress.approval.as_ref()?)
    }

    pub fn start(&mut self) -> Running {
        checks::started(&mut self.trail);
        self.trail.flush(self.view);
        let lease = self.claim.as_ref().and_then(|claim| claim.lease_expires_at);
        Running {
            receipt: self.trail.receipt.clone(),
            holds_key: self.claim.is_some(),
            is_resumed: false,
            deadline: lease.filter(|_| !self.proposal.config.observes()),
        }
    }
}
