//! What came of a request, and the claims that a scenario can make about it.

use std::fmt;

use serde_json::Value;

use super::{Errand, World};
use crate::halt::{Checked, Halt, ensure};
use crate::protocol::{Hook, Kind, Knock, Op, Problem, Reply};
use crate::scratch::{Pick, Table};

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

pub(super) fn describe(reply: &Reply) -> String {
    match reply {
        Ok(_) => "ok".into(),
        Err(problem) => match (&problem.reason, problem.kind) {
            (Some(reason), kind) => format!("{kind} ({reason})"),
            (None, Kind::Fault | Kind::InvalidArgument | Kind::ExecutorError) => {
                format!("{}: {:.200}", problem.kind, problem.message)
            }
            (None, kind) => kind.to_string(),
        },
    }
}

pub(super) fn has_executed(knocks: &[Knock]) -> bool {
    knocks.iter().any(|knock| knock.hook == Hook::Execute)
}

#[must_use]
pub struct Outcome<'w, 'a> {
    world: &'w mut World<'a>,
    errand: Errand,
    knocks: Vec<Knock>,
    pub reply: Reply,
}

impl fmt::Display for Outcome<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let said = describe(&self.reply);
        match self.executions().count() {
            0 => write!(f, "{said}, and the remote was not called"),
            1 => write!(f, "{said}, and the remote was called"),
            times => write!(f, "{said}, and the remote was called {times} times"),
        }
    }
}

impl<'w, 'a> Outcome<'w, 'a> {
    pub(super) fn new(
        world: &'w mut World<'a>,
        errand: Errand,
        knocks: Vec<Knock>,
        reply: Reply,
    ) -> Self {
        Self { world, errand, knocks, reply }
    }

    pub(super) fn into_parts(self) -> (Errand, Vec<Knock>, Reply) {
        (self.errand, self.knocks, self.reply)
    }

    /// What arrived at the remote.
    pub fn executions(&self) -> impl Iterator<Item = &Knock> {
        self.knocks.iter().filter(|knock| knock.hook == Hook::Execute)
    }

    pub fn ran(&self) -> bool {
        has_executed(&self.knocks)
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.reply.as_ref().err().map(Box::as_ref)
    }

    pub fn kind(&self) -> Option<Kind> {
        self.problem().map(|problem| problem.kind)
    }

    pub fn reason(&self) -> Option<&str> {
        self.problem()?.reason.as_deref()
    }

    pub fn check(&self, expected: impl fmt::Display, holds: bool) -> Checked {
        if holds { Ok(()) } else { Err(Halt::broken(expected, self)) }
    }

    pub fn succeeds(&self) -> Checked<&serde_json::Map<String, Value>> {
        self.reply.as_ref().map_err(|_| Halt::broken("the request succeeds", self))
    }

    /// A text in the reply of a request that has to succeed.
    pub fn text(&self, field: &str) -> Checked<String> {
        let text = self.succeeds()?.get(field).and_then(Value::as_str).map(Into::into);
        text.ok_or_else(|| Halt::error(format!("the driver's reply has no `{field}`")))
    }

    pub fn asks_for_approval(&self) -> Checked<String> {
        self.is_stopped_with(Kind::ApprovalRequired)?;
        let approval = self.problem().and_then(|problem| problem.approval.clone());
        approval.ok_or_else(|| Halt::error("the driver's `approval_required` has no `approval`"))
    }

    /// Refused in whatever way, before the remote.
    pub fn is_stopped(&self) -> Checked {
        self.check("a refusal, with no call to the remote", self.reply.is_err() && !self.ran())
    }

    pub fn is_stopped_with(&self, kind: Kind) -> Checked {
        let holds = self.kind() == Some(kind) && !self.ran();
        self.check(format_args!("{kind}, with no call to the remote"), holds)
    }

    pub fn is_refused(&mut self, refusal: Refusal) -> Checked {
        self.is_refused_as(&[refusal])
    }

    /// Refused in one of these ways, and recorded as such.
    pub fn is_refused_as(&mut self, allowed: &[Refusal]) -> Checked {
        let fits = |refusal: &&Refusal| {
            let (kind, reason) = refusal.told();
            self.kind() == Some(kind)
                && (reason.is_none() || reason == self.reason())
                && !self.ran()
        };
        let Some(refusal) = allowed.iter().find(fits) else {
            let named = allowed.iter().map(|refusal| match refusal.told() {
                (kind, Some(reason)) => format!("{kind} ({reason})"),
                (kind, None) => kind.to_string(),
            });
            let named = named.collect::<Vec<_>>().join(" or ");
            return Err(Halt::broken(format!("{named}, with no call to the remote"), self));
        };
        let (result, kinds, reason) = refusal.recorded();
        let Some(receipt) = self.has_receipt(result)? else { return Ok(()) };
        let of_action = Pick::With("action_id", receipt["action_id"].as_str().unwrap_or_default());
        let events = self.world.picked(Table::Events, of_action)?.unwrap_or_default();
        for kind in kinds {
            let is_it = |event: &Value| event["type"] == *kind && event["data"]["reason"] == reason;
            let expected = format!("the refusal leaves the event {kind}, with the reason {reason}");
            ensure(events.iter().any(is_it), expected, "there is no such event")?;
        }
        Ok(())
    }

    /// The remote was called once, and the caller is told so.
    pub fn commits(&mut self) -> Checked {
        let holds = self.reply.is_ok() && self.executions().count() == 1;
        self.check("the call runs once and commits", holds)
    }

    /// As [`Outcome::commits`], and the records agree.
    pub fn is_committed(&mut self) -> Checked {
        self.commits()?;
        self.is_recorded_as("committed")
    }

    pub fn is_failed(&mut self) -> Checked {
        let holds = self.kind() == Some(Kind::NotExecuted) && self.executions().count() == 1;
        self.check("the call runs once and ends in not_executed", holds)?;
        self.is_recorded_as("failed")
    }

    pub fn is_ambiguous(&mut self) -> Checked {
        let unknown = self.kind().is_some_and(|kind| kind != Kind::NotExecuted);
        let holds = unknown && self.executions().count() == 1;
        self.check("the call runs once and ends in an error other than not_executed", holds)?;
        self.is_recorded_as("ambiguous")
    }

    pub fn is_suspended(&self) -> Checked {
        let holds = self.kind() == Some(Kind::Suspended) && self.executions().count() == 1;
        self.check("the call runs once and suspends", holds).map_err(Halt::in_control)
    }

    fn is_recorded_as(&mut self, state: &str) -> Checked {
        self.has_receipt(state)?;
        match &self.errand.op {
            Op::Call(call) => {
                call.effect_key.iter().try_for_each(|key| self.world.effect_is(key, state))
            }
            _ => Ok(()),
        }
    }

    /// Finds this call's receipt: the newest, unless an earlier check has claimed that.
    fn has_receipt(&mut self, result: &str) -> Checked<Option<Value>> {
        let Some(mut receipts) = self.world.picked(Table::Receipts, Pick::Newest)? else {
            return Ok(None);
        };
        let expected = format!("the call leaves a receipt that says {result}");
        let claimed = &mut self.world.claimed;
        let Some(receipt) = receipts.pop().filter(|last| last["receipt_id"] != *claimed) else {
            return Err(Halt::broken(expected, "it left none"));
        };
        claimed.clone_from(&receipt["receipt_id"]);
        ensure(
            receipt["result"] == result,
            expected,
            format_args!("it says {}", receipt["result"]),
        )?;
        Ok(Some(receipt))
    }

    /// A racer either ran, or was turned away with one of these. Its receipt may be anywhere.
    pub fn won_or_lost_with(&self, kinds: &[Kind]) -> Checked {
        let lost = self.kind().is_some_and(|kind| kinds.contains(&kind));
        let named: Vec<_> = kinds.iter().map(Kind::to_string).collect();
        let expected = format!("a racer that does not run gets {}", named.join(" or "));
        self.check(expected, self.ran() || lost)
    }
}
