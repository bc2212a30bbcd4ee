//! The event log.

use jiff::Timestamp;
use serde_json::Value;

use crate::{document, names::spelled};

spelled! {
    /// What an event records. These are all the types that the Python package can read.
    #[non_exhaustive]
    EventKind {
        ActionProposed = "ACTION_PROPOSED",
        AuthorityResolved = "AUTHORITY_RESOLVED",
        AuthorityDenied = "AUTHORITY_DENIED",
        PolicyEvaluated = "POLICY_EVALUATED",
        ActionDenied = "ACTION_DENIED",
        ApprovalRequested = "APPROVAL_REQUESTED",
        ApprovalGranted = "APPROVAL_GRANTED",
        ApprovalDenied = "APPROVAL_DENIED",
        ApprovalExpired = "APPROVAL_EXPIRED",
        ApprovalInvalidated = "APPROVAL_INVALIDATED",
        ApprovalConsumed = "APPROVAL_CONSUMED",
        EffectReserved = "EFFECT_RESERVED",
        EffectReservationRefused = "EFFECT_RESERVATION_REFUSED",
        EffectResolved = "EFFECT_RESOLVED",
        ExecutionStarted = "EXECUTION_STARTED",
        ExecutionCommitted = "EXECUTION_COMMITTED",
        ExecutionFailed = "EXECUTION_FAILED",
        ExecutionAmbiguous = "EXECUTION_AMBIGUOUS",
        ExecutionSuspended = "EXECUTION_SUSPENDED",
        ExecutionResumed = "EXECUTION_RESUMED",
        ReconciliationStarted = "RECONCILIATION_STARTED",
        ReconciliationResolved = "RECONCILIATION_RESOLVED",
        DelegationCreated = "DELEGATION_CREATED",
        DelegationRejected = "DELEGATION_REJECTED",
        DelegationRevoked = "DELEGATION_REVOKED",
        ClockSkewDetected = "CLOCK_SKEW_DETECTED",
    }
}

/// A row of `events`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Its place in the log. The store assigns it, and it is 0 until then.
    pub id: i64,
    /// When it was written.
    pub at: Timestamp,
    /// What it records.
    pub kind: EventKind,
    /// The action it is about.
    pub action_id: Option<String>,
    /// The effect it is about.
    pub effect_key: Option<String>,
    /// The approval it is about.
    pub approval_id: Option<String>,
    /// Its details, a JSON object.
    pub data_json: String,
}

impl Event {
    /// The details, or null if they are not JSON.
    pub fn data(&self) -> Value {
        document::parse(&self.data_json).unwrap_or_default()
    }
}
