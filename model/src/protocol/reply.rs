//! Replies, from a driver to the grader.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A request's result.
pub type Reply = Result<Map<String, Value>, Box<Problem>>;

/// Reads one line of a driver's stdout: the id that it answers, and the answer.
pub fn parse_reply(line: &[u8]) -> Result<(u64, Reply), String> {
    #[derive(Deserialize)]
    struct Line {
        id: u64,
        ok: Option<Map<String, Value>>,
        error: Option<Box<Problem>>,
    }
    match serde_json::from_slice(line).map_err(|error| error.to_string())? {
        Line { id, ok: Some(ok), error: None } => Ok((id, Ok(ok))),
        Line { id, ok: None, error: Some(problem) } => Ok((id, Err(problem))),
        Line { .. } => Err("a reply has exactly one of `ok` and `error`".into()),
    }
}

/// Why a request did not succeed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default)]
    pub message: String,
    /// `approval_required`: the new request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// `authority_denied`: the grant that came closest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<String>,
    /// `authority_escalation`: where the child is wider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dimension: Option<String>,
    /// Whether the request started its executor, if the kernel says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor_ran: Option<bool>,
}

impl Problem {
    pub fn new(kind: Kind, message: impl ToString) -> Self {
        let message = message.to_string();
        let (reason, approval, grant_id, dimension, executor_ran) = Default::default();
        Self { kind, reason, message, approval, grant_id, dimension, executor_ran }
    }
}

/// The kinds of refusal and failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    ActionDenied,
    AuthorityDenied,
    AuthorityEscalation,
    ApprovalRequired,
    ApprovalMismatch,
    DuplicateEffect,
    AmbiguousEffect,
    IdentityError,
    InvalidArgument,
    EffectKeyError,
    PolicyError,
    NotExecuted,
    Suspended,
    /// The executor's own error, passed on.
    ExecutorError,
    /// The kernel or its store failed.
    Fault,
    /// The driver cannot do what was asked.
    Unsupported,
    /// A word that the protocol does not have.
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The reply to `hello`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub name: String,
    pub version: String,
    pub capabilities: Vec<Capability>,
}

/// Something that a deployment can be asked to do. `docs/drivers.md` defines each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    Sqlite,
    Postgres,
    Effects,
    Leases,
    Policy,
    Execute,
    Approvals,
    Wait,
    Approvers,
    Resolve,
    ResolveAttempt,
    Reconcile,
    Suspend,
    Authority,
    Tasks,
    Budgets,
    Ceilings,
    Tokens,
    Preconditions,
    Scope,
    Identity,
    Revocation,
    ApprovedPolicy,
    Transport,
    ClockSkew,
    Chain,
    Records,
    StoreFormat,
    Step,
    RealClock,
    OneAnswerPath,
    Concurrent,
    Nested,
    Hops,
    Upstreams,
    Anchors,
    Prunes,
    Holds,
    OldReceipts,
    /// One from a later grader.
    #[serde(other)]
    Unknown,
}

impl Capability {
    /// Those that a relay round a driver can break, so that they count only once they are seen to work.
    pub const PROBED: [Self; 2] = [Self::Concurrent, Self::Nested];

    /// Every one that adds something to the kernel. `RealClock` and `OneAnswerPath` take something away.
    pub const FEATURES: [Self; 35] = {
        use Capability::*;
        [
            Sqlite,
            Postgres,
            Effects,
            Leases,
            Policy,
            Execute,
            Approvals,
            Wait,
            Approvers,
            Resolve,
            ResolveAttempt,
            Reconcile,
            Suspend,
            Authority,
            Tasks,
            Budgets,
            Ceilings,
            Tokens,
            Preconditions,
            Scope,
            Identity,
            Revocation,
            ApprovedPolicy,
            Transport,
            ClockSkew,
            Chain,
            Records,
            StoreFormat,
            Step,
            Hops,
            Upstreams,
            Anchors,
            Prunes,
            Holds,
            OldReceipts,
        ]
    };
}

impl std::fmt::Display for Capability {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The reply to `read`: the store's records, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Records {
    pub effects: Vec<Value>,
    pub approvals: Vec<Value>,
    pub delegations: Vec<Value>,
    pub events: Vec<Value>,
    pub receipts: Vec<Value>,
}
