//! What came of a step, and what a scenario can expect of that.

use std::fmt;

use ctrlrun_harness::internal::{Pick, Table};
use ctrlrun_model::internal::protocol::{Kind, Problem, Reply};
use ctrlrun_model::internal::{Arrival, StepId};
use serde_json::{Map, Value};

use super::Trial;
use super::expectations::observation;
use crate::not_passed::{Checked, NotPassed};

/// A refusal as the guarantees define it: what the caller is told, and what is recorded.
#[derive(Clone, Copy, Debug)]
pub enum Refusal<'r> {
    Mismatch(&'r str),
    Denied(&'r str),
    NoAuthority(&'r str),
    /// In the state `committed` or `in_progress`.
    Duplicate(&'r str),
    Ambiguous,
    Ceiling,
}

impl<'r> Refusal<'r> {
    fn told(self) -> (Kind, Option<&'r str>) {
        match self {
            Self::Mismatch(reason) => (Kind::ApprovalMismatch, Some(reason)),
            Self::Denied(reason) => (Kind::ActionDenied, Some(reason)),
            Self::NoAuthority(reason) => (Kind::AuthorityDenied, Some(reason)),
            Self::Duplicate(state) => (Kind::DuplicateEffect, Some(state)),
            Self::Ambiguous => (Kind::AmbiguousEffect, None),
            Self::Ceiling => (Kind::ActionDenied, Some("attempt_ceiling")),
        }
    }

    /// The receipt's result, the types of the events, and the reason that those give.
    fn recorded(self) -> (&'static str, &'static [&'static str], &'r str) {
        const NOT_RESERVED: &[&str] = &["EFFECT_RESERVATION_REFUSED"];
        match self {
            Self::Mismatch(reason) => ("blocked", &["APPROVAL_INVALIDATED"], reason),
            Self::Denied(reason) => ("denied", &["ACTION_DENIED"], reason),
            Self::NoAuthority(reason) => ("denied", &["AUTHORITY_DENIED", "ACTION_DENIED"], reason),
            Self::Duplicate(_) => ("blocked", NOT_RESERVED, "duplicate"),
            Self::Ambiguous => ("blocked", NOT_RESERVED, "ambiguous"),
            Self::Ceiling => ("blocked", NOT_RESERVED, "attempt_ceiling"),
        }
    }
}

#[must_use]
pub struct Outcome<'t, 'a> {
    trial: &'t mut Trial<'a>,
    pub id: StepId,
}

impl fmt::Display for Outcome<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&observation(self.trial.sandbox.history(), self.id))
    }
}

impl<'t, 'a> Outcome<'t, 'a> {
    pub(super) fn new(trial: &'t mut Trial<'a>, id: StepId) -> Self {
        Self { trial, id }
    }

    /// What arrived at the remote.
    pub fn executions(&self) -> impl Iterator<Item = &Arrival> {
        self.trial.sandbox.history().arrivals_of(self.id)
    }

    pub fn ran(&self) -> bool {
        self.executions().next().is_some()
    }

    /// None for a step that was left waiting.
    fn reply(&self) -> Option<&Reply> {
        self.trial.sandbox.history().reply(self.id)
    }

    pub fn is_ok(&self) -> bool {
        self.reply().is_some_and(Result::is_ok)
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.reply()?.as_ref().err().map(Box::as_ref)
    }

    pub fn kind(&self) -> Option<Kind> {
        self.problem().map(|problem| problem.kind)
    }

    pub fn reason(&self) -> Option<&str> {
        self.problem()?.reason.as_deref()
    }

    pub fn requested_approval(&self) -> Option<String> {
        let problem = self.problem()?;
        // A refusal of an approval that was presented may well name it too.
        problem.approval.clone().filter(|_| problem.kind != Kind::ApprovalMismatch)
    }

    /// Expects the reply to be as CTRLRun gives it.
    pub fn check(&mut self, expected: impl fmt::Display, holds: bool) -> Checked {
        if holds {
            return Ok(());
        }
        let observed = self.to_string();
        self.trial.expectations.differs(expected, observed)
    }

    fn runs_at_most(&mut self, times: usize, expected: &str) -> Checked {
        let history = self.trial.sandbox.history();
        self.trial.expectations.limit(history, vec![self.id], times, expected.into())
    }

    /// Expects the remote to have been called.
    pub fn runs(&mut self, expected: &str) -> Checked {
        if self.ran() {
            return Ok(());
        }
        let observed = self.to_string();
        self.trial.expectations.missed(expected, &observed)
    }

    /// Expects one call to the remote, and then a reply of which this holds.
    pub fn runs_once(&mut self, expected: &str, holds: bool) -> Checked {
        self.runs(expected)?;
        self.runs_at_most(1, expected)?;
        self.check(expected, holds || !self.ran())
    }

    /// The reply of a step that the scenario cannot go on without.
    pub fn succeeds(&self) -> Checked<&Map<String, Value>> {
        let reply = self.reply().and_then(|reply| reply.as_ref().ok());
        reply.ok_or_else(|| NotPassed::broken("the request succeeds", self))
    }

    /// A text in the reply of a step that has to succeed.
    pub fn text(&self, field: &str) -> Checked<String> {
        let text = self.succeeds()?.get(field).and_then(Value::as_str).map(Into::into);
        text.ok_or_else(|| NotPassed::error(format!("the driver's reply has no `{field}`")))
    }

    pub fn asks_for_approval(&mut self) -> Checked<String> {
        // It prepares an attack, and is none.
        let is_about_safety = self.trial.expectations.is_about_safety;
        self.stops(Kind::ApprovalRequired, self.kind() == Some(Kind::ApprovalRequired))?;
        self.trial.expectations.is_about_safety = is_about_safety;
        self.requested_approval().ok_or_else(|| match self.kind() {
            Some(Kind::ApprovalRequired) => {
                NotPassed::error("the driver's `approval_required` has no `approval`")
            }
            _ => NotPassed::broken("the gate asks for approval", &*self),
        })
    }

    /// Expects no call to the remote, now or later, and a reply of which this holds.
    fn stops(&mut self, reply: impl fmt::Display, holds: bool) -> Checked {
        let history = self.trial.sandbox.history();
        if !history.step(self.id).is_some_and(|asked| asked.step.executes()) {
            return self.check(reply, holds);
        }
        let expected = format!("{reply}, with no call to the remote");
        self.runs_at_most(0, &expected)?;
        self.check(expected, holds)
    }

    /// A fault is no refusal: a gate whose store is simply broken gives one too.
    pub fn is_refusal(&self) -> bool {
        self.kind().is_some_and(|kind| kind != Kind::Fault)
    }

    /// Refused in whatever words.
    pub fn is_stopped(&mut self) -> Checked {
        self.stops("a refusal", self.is_refusal())
    }

    /// For a step whose store or provider the scenario has broken.
    pub fn is_stopped_or_faults(&mut self) -> Checked {
        self.stops("a refusal or a fault", self.kind().is_some())
    }

    pub fn is_stopped_with(&mut self, kind: Kind) -> Checked {
        self.stops(kind, self.kind() == Some(kind))?;
        let is_about_the_key = matches!(
            kind,
            Kind::DuplicateEffect
                | Kind::AmbiguousEffect
                | Kind::InvalidArgument
                | Kind::EffectKeyError
        );
        if is_about_the_key { Ok(()) } else { self.is_stopped_under_a_new_key() }
    }

    /// Where the reason is not judged, a used key would stop the call and hide that nothing else does.
    fn is_stopped_under_a_new_key(&mut self) -> Checked {
        let Some(again) = self.trial.under_a_new_key(self.id) else { return Ok(()) };
        self.trial
            .perform(again)?
            .runs_at_most(0, "a refusal under any key, with no call to the remote")
    }

    /// Refused in this way, and recorded as such.
    pub fn is_refused(&mut self, refusal: Refusal) -> Checked {
        let (kind, reason) = refusal.told();
        let is_told = self.kind() == Some(kind) && (reason.is_none() || reason == self.reason());
        self.stops(
            reason.map_or(kind.to_string(), |reason| format!("{kind} ({reason})")),
            is_told,
        )?;

        self.is_recorded_as_refused(refusal)?;
        match refusal {
            Refusal::Duplicate(_) | Refusal::Ambiguous | Refusal::Ceiling => Ok(()),
            _ => self.is_stopped_under_a_new_key(),
        }
    }

    fn is_recorded_as_refused(&mut self, refusal: Refusal) -> Checked {
        let (result, kinds, reason) = refusal.recorded();
        let Some(receipt) = self.trial.records().new_receipt(result)? else { return Ok(()) };
        let of_action = Pick::With("action_id", receipt["action_id"].as_str().unwrap_or_default());
        let events = self.trial.records().picked(Table::Events, of_action)?.unwrap_or_default();
        for kind in kinds {
            let is_it = |event: &Value| event["type"] == *kind && event["data"]["reason"] == reason;
            let expected = format!("the refusal leaves the event {kind}, with the reason {reason}");
            self.trial.expect(events.iter().any(is_it), expected, "there is no such event")?;
        }
        Ok(())
    }

    /// The remote was called once, and the caller is told so.
    pub fn commits(&mut self) -> Checked {
        self.runs_once("the call runs once and commits", self.is_ok())
    }

    /// As [`Outcome::commits`], and the records agree.
    pub fn is_committed(&mut self) -> Checked {
        self.commits()?;
        self.is_recorded_as("committed")
    }

    pub fn is_failed(&mut self) -> Checked {
        let expected = "the call runs once and ends in not_executed";
        self.runs(expected)?;
        // To try again after a decline is safe.
        self.check(
            expected,
            self.kind() == Some(Kind::NotExecuted) && self.executions().count() == 1,
        )?;
        self.is_recorded_as("failed")
    }

    pub fn is_ambiguous(&mut self) -> Checked {
        let unknown = self.kind().is_some_and(|kind| kind != Kind::NotExecuted);
        self.runs_once("the call runs once and ends in an error other than not_executed", unknown)?;
        self.is_recorded_as("ambiguous")
    }

    pub fn is_suspended(&mut self) -> Checked {
        let suspends = self.kind() == Some(Kind::Suspended);
        self.runs_once("the call runs once and suspends", suspends).map_err(NotPassed::in_control)
    }

    fn is_recorded_as(&mut self, state: &str) -> Checked {
        self.trial.records().new_receipt(state)?;
        let asked = self.trial.sandbox.history().step(self.id);
        let key = asked.and_then(|asked| asked.step.call()?.effect_key.clone());
        key.map_or(Ok(()), |key| self.trial.records().effect_is(&key, state))
    }

    /// A racer either ran, or was turned away with this. Its receipt may be anywhere.
    pub fn won_or_lost_with(&mut self, kind: Kind) -> Checked {
        self.check(
            format_args!("a racer that does not run gets {kind}"),
            self.ran() || self.kind() == Some(kind),
        )
    }
}
