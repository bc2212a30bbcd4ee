//! A row of `events`.

use serde::{Deserialize, Serialize};

use super::receipt::{Outcome, tells_of_late_success, time};
use crate::json::Json;
use crate::source::rows::{Flaw, Row};
use crate::time::{Stamp, Time};

macro_rules! kinds {
    ($($kind:ident $name:literal,)+) => {
        #[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Kind { $($kind),+ }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$kind),+];

            pub fn name(self) -> &'static str {
                match self { $(Kind::$kind => $name),+ }
            }

            fn parse(name: &str) -> Option<Kind> {
                match name { $($name => Some(Kind::$kind),)+ _ => None }
            }
        }
    };
}

kinds! {
    Proposed "ACTION_PROPOSED",
    Authorised "AUTHORITY_RESOLVED",
    Unauthorised "AUTHORITY_DENIED",
    Evaluated "POLICY_EVALUATED",
    Denied "ACTION_DENIED",
    Requested "APPROVAL_REQUESTED",
    Granted "APPROVAL_GRANTED",
    Declined "APPROVAL_DENIED",
    Expired "APPROVAL_EXPIRED",
    Invalidated "APPROVAL_INVALIDATED",
    Consumed "APPROVAL_CONSUMED",
    Reserved "EFFECT_RESERVED",
    Refused "EFFECT_RESERVATION_REFUSED",
    Started "EXECUTION_STARTED",
    Committed "EXECUTION_COMMITTED",
    Failed "EXECUTION_FAILED",
    Ambiguous "EXECUTION_AMBIGUOUS",
    Suspended "EXECUTION_SUSPENDED",
    Resumed "EXECUTION_RESUMED",
    Reconciling "RECONCILIATION_STARTED",
    Reconciled "RECONCILIATION_RESOLVED",
    Resolved "EFFECT_RESOLVED",
    Delegated "DELEGATION_CREATED",
    Revoked "DELEGATION_REVOKED",
    Rejected "DELEGATION_REJECTED",
    Skew "CLOCK_SKEW_DETECTED",
}

impl Kind {
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Kind::Committed => Some(Outcome::Committed),
            Kind::Failed => Some(Outcome::Failed),
            Kind::Ambiguous => Some(Outcome::Ambiguous),
            _ => None,
        }
    }

    /// Whether only the call itself writes it, and never a person at another time and place.
    pub fn is_of_a_call(self) -> bool {
        use Kind::*;
        !matches!(self, Granted | Declined | Resolved | Delegated | Revoked | Rejected | Skew)
    }

    pub fn is_about_an_approval(self) -> bool {
        use Kind::*;
        matches!(self, Requested | Granted | Declined | Expired | Invalidated | Consumed)
    }

    /// Whether it goes with a change to an effect's row, or with a look at it.
    pub fn is_about_an_effect(self) -> bool {
        use Kind::*;
        self.outcome().is_some()
            || matches!(self, Reserved | Refused | Started | Suspended | Resumed)
            || matches!(self, Reconciling | Resolved)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Event<'a> {
    pub stamp: Stamp,
    pub kind: Kind,
    pub key: Option<&'a str>,
    pub approval: Option<&'a str>,
    pub data: Data<'a>,
}

/// What its `data_json` says. Older releases leave some of it out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Data<'a> {
    Nothing,
    Proposed { hash: &'a str },
    Authority(#[serde(borrow)] Authority<'a>),
    Evaluated { decision: Option<&'a str>, reason: Option<&'a str> },
    Denied { reason: Option<&'a str>, error: Option<&'a str> },
    Requested { hash: Option<&'a str>, expires: Option<Time> },
    Answered { approver: Option<&'a str>, hash: Option<&'a str> },
    Invalidated { reason: Option<&'a str>, hash: Option<&'a str>, fingerprints: Fingerprints<'a> },
    Consumed { approver: Option<&'a str>, needed: bool, fingerprints: Fingerprints<'a> },
    Reserved { attempt: Option<i64>, lease: Option<Time> },
    Refused { as_ambiguous: bool, state: Option<&'a str>, attempt: Option<i64> },
    Started { task: Option<&'a str>, hop: Option<&'a str> },
    Ended { error: Option<&'a str>, succeeded_attempt: Option<i64> },
    Round { number: Option<i64>, held: bool },
    Reconciling { key: Option<&'a str> },
    Reconciled { outcome: Option<&'a str> },
    Resolved { state: Outcome, resolver: Option<&'a str>, by_hook: bool },
}

/// At the request, and at the recheck.
pub type Fingerprints<'a> = [Option<&'a str>; 2];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Authority<'a> {
    pub reason: Option<&'a str>,
    pub grant: Option<&'a str>,
    pub hop: Option<&'a str>,
    pub delegation: Option<&'a str>,
    pub depth: Option<i64>,
}

impl<'a> Event<'a> {
    /// `data` is the row's `data_json`.
    pub fn read(row: Row<'a>, stamp: Stamp, data: &'a Json) -> Result<Event<'a>, Flaw> {
        let kind = Kind::parse(row.get("type")?).ok_or_else(|| Flaw::new("type", "is unknown"))?;
        if !data.is_object() {
            return Err(Flaw::new("data_json", "is not an object"));
        }
        let data = Data::read(kind, data).ok_or_else(|| Flaw::new("data_json", "is incomplete"))?;
        let (key, approval) = (row.nullable("effect_key")?, row.nullable("approval_id")?);
        Ok(Event { stamp, kind, key, approval, data })
    }

    /// The hash of the action that it is about, if it gives one.
    pub fn hash(&self) -> Option<&'a str> {
        match self.data {
            Data::Proposed { hash } => Some(hash),
            Data::Requested { hash, .. }
            | Data::Answered { hash, .. }
            | Data::Invalidated { hash, .. } => hash,
            _ => None,
        }
    }

    /// Whether a kernel may leave out the key of its call.
    pub fn may_lack_key(&self) -> bool {
        self.kind == Kind::Denied
            || matches!(self.data, Data::Round { held: false, .. })
            || !self.kind.is_of_a_call() && self.kind != Kind::Resolved
    }

    pub fn is_late_success(&self) -> bool {
        matches!(self.data, Data::Ended { error, succeeded_attempt }
            if succeeded_attempt.is_some() || error.is_some_and(tells_of_late_success))
    }
}

impl<'a> Data<'a> {
    fn read(kind: Kind, data: &'a Json) -> Option<Data<'a>> {
        let text = |name| data.at(name).text();
        let number = |name| data.at(name).integer();
        let is = |name, value| *data.at(name) == Json::Bool(value);
        let fingerprints = || [text("precondition_at_request"), text("precondition_at_recheck")];
        Some(match kind {
            Kind::Proposed => Data::Proposed { hash: text("action_hash")? },
            Kind::Authorised if text("grant_id").is_none() => return None,
            Kind::Authorised | Kind::Unauthorised => Data::Authority(Authority {
                reason: text("reason"),
                grant: text("grant_id"),
                hop: text("hop"),
                delegation: text("delegation_id"),
                depth: number("depth"),
            }),
            Kind::Evaluated => {
                Data::Evaluated { decision: text("decision"), reason: text("reason") }
            }
            Kind::Denied => Data::Denied { reason: text("reason"), error: text("error") },
            Kind::Requested => {
                Data::Requested { hash: text("action_hash"), expires: time(data.at("expires_at")) }
            }
            Kind::Granted | Kind::Declined => {
                Data::Answered { approver: text("approver"), hash: text("action_hash") }
            }
            Kind::Invalidated => Data::Invalidated {
                reason: text("reason"),
                hash: text("action_hash"),
                fingerprints: fingerprints(),
            },
            Kind::Consumed => Data::Consumed {
                approver: text("approver"),
                needed: !is("required", false),
                fingerprints: fingerprints(),
            },
            Kind::Reserved => Data::Reserved {
                attempt: number("attempt"),
                lease: time(data.at("lease_expires_at")),
            },
            Kind::Refused => Data::Refused {
                as_ambiguous: text("reason") == Some("ambiguous"),
                state: text("state"),
                attempt: number("attempt"),
            },
            Kind::Started => Data::Started { task: text("task"), hop: text("hop") },
            Kind::Committed | Kind::Failed | Kind::Ambiguous => Data::Ended {
                error: text("error"),
                succeeded_attempt: number("succeeded_attempt").filter(|_| kind == Kind::Ambiguous),
            },
            Kind::Suspended | Kind::Resumed => {
                Data::Round { number: number("round"), held: !is("held", false) }
            }
            Kind::Reconciling => Data::Reconciling { key: text("effect_key") },
            Kind::Reconciled => Data::Reconciled { outcome: text("outcome") },
            Kind::Resolved => Data::Resolved {
                state: Outcome::parse(text("state")?)?,
                resolver: text("resolver"),
                by_hook: text("resolved_by") == Some("reconcile"),
            },
            Kind::Delegated | Kind::Revoked => text("delegation_id").map(|_| Data::Nothing)?,
            Kind::Expired | Kind::Rejected | Kind::Skew => Data::Nothing,
        })
    }
}
