//! The rows of a store, as plain data.

use jiff::Timestamp;

use crate::approver::Approver;
use crate::names::spelled;
use crate::{Action, Digest, document};

spelled! {
    /// Where the latest attempt on an effect key stands.
    EffectState {
        /// Held, and not yet dispatched.
        Reserved = "reserved",
        /// Held, and perhaps dispatched.
        Executing = "executing",
        /// It happened. The key never runs again.
        Committed = "committed",
        /// It did not happen. The key may be tried again.
        Failed = "failed",
        /// It may have happened. The key is closed until someone resolves it.
        Ambiguous = "ambiguous",
    }
}

/// A row of `effects`: the latest attempt on one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    /// The effect key.
    pub key: String,
    /// Where the attempt stands.
    pub state: EffectState,
    /// The action that made the attempt.
    pub action_id: String,
    /// Its number, from 1.
    pub attempt: u32,
    /// The last instant at which the attempt holds the key.
    pub lease_expires_at: Option<Timestamp>,
    /// What the executor returned.
    pub result_json: Option<String>,
    /// What went wrong.
    pub error: Option<String>,
    /// When the first attempt began.
    pub created_at: Option<Timestamp>,
    /// When the row last changed.
    pub updated_at: Option<Timestamp>,
    /// Who resolved the attempt.
    pub resolved_by: Option<String>,
}

impl Effect {
    /// Whether an attempt holds the key under a live lease.
    pub fn is_held(&self, now: Timestamp) -> bool {
        matches!(self.state, EffectState::Reserved | EffectState::Executing)
            && self.lease_expires_at.is_some_and(|deadline| now <= deadline)
    }
}

/// A row of `continuations`: how to resume a suspended attempt.
#[derive(Clone, PartialEq, Eq)]
pub struct Continuation {
    /// The effect that is suspended.
    pub effect_key: String,
    /// The action that is suspended.
    pub action_id: String,
    /// That action, as JSON.
    pub action_json: String,
    /// The secret that resumes it, or `""` once it has been taken. Others are unique in a store.
    pub value: String,
    /// How often the key has been suspended.
    pub rounds: u32,
    /// When the row last changed.
    pub updated_at: Option<Timestamp>,
}

impl std::fmt::Debug for Continuation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Continuation").field("effect_key", &self.effect_key).finish_non_exhaustive()
    }
}

spelled! {
    /// Where an approval stands. A lapse is stored only when the row is next used.
    ApprovalStatus {
        /// Waiting for answers.
        Pending = "pending",
        /// Good for one execution.
        Granted = "granted",
        /// Refused.
        Denied = "denied",
        /// Not used in time.
        Expired = "expired",
        /// Used.
        Consumed = "consumed",
    }
}

/// A row of `approvals`: a request and its answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approval {
    /// `apr_` and 32 hex digits.
    pub id: String,
    /// The hash of the one action that it permits.
    pub action_hash: String,
    /// Where it stands.
    pub status: ApprovalStatus,
    /// The action that asked, as JSON.
    pub action_json: String,
    /// The name on the answer that ended the request.
    pub approver: Option<String>,
    /// When it was requested.
    pub created_at: Option<Timestamp>,
    /// When it was granted.
    pub granted_at: Option<Timestamp>,
    /// The last instant at which it can be answered or used.
    pub expires_at: Timestamp,
    /// When it was used.
    pub consumed_at: Option<Timestamp>,
    /// The policy in force at the request.
    pub policy_hash: Option<String>,
    /// The fingerprint of outside state at the request.
    pub precondition_fingerprint: Option<String>,
    /// The verified principals that have answered.
    pub approvers: Vec<Approver>,
    /// The roles that each approver must hold.
    pub required_roles: Vec<RequiredRole>,
    /// How many distinct principals must say yes.
    pub approvals_required: u32,
}

impl Approval {
    /// The action that asked, unless the row is damaged.
    pub fn action(&self) -> Option<Action> {
        document::read_action(&self.action_json)
    }
}

/// A role that a request demands of its approvers.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct RequiredRole {
    /// The control that demands it.
    pub control: String,
    /// The role.
    pub role: String,
}

/// A row of `budget_ledger`: one attempt's cost on one metric of one grant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerRow {
    /// Rises with each row of a grant. The store assigns it, and it is 0 until then.
    pub id: i64,
    /// The grant that pays.
    pub grant_id: String,
    /// `count`, or an argument's name.
    pub metric: String,
    /// How much.
    pub amount: i64,
    /// The effect that it pays for.
    pub effect_key: String,
    /// The attempt on that effect.
    pub attempt: u32,
    /// When it was charged.
    pub consumed_at: Timestamp,
    /// When it was given back.
    pub released_at: Option<Timestamp>,
}

/// A row of `receipts`, as found: nothing in it has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReceiptRow {
    /// The receipt's id.
    pub id: String,
    /// A copy of the document's `action_id`.
    pub action_id: Option<String>,
    /// A copy of its `effect_key`.
    pub effect_key: Option<String>,
    /// A copy of its `result`.
    pub result: Option<String>,
    /// The document.
    pub json: String,
    /// When it was written.
    pub at: Option<Timestamp>,
    /// Its place in the chain. Receipts older than the chain have none.
    pub seq: Option<i64>,
    /// A copy of the document's `prev_hash`.
    pub prev_hash: Option<String>,
    /// The hash of the document.
    pub hash: Option<String>,
}

impl ReceiptRow {
    /// The document, unless it is not JSON.
    pub fn document(&self) -> Option<serde_json::Value> {
        document::parse(&self.json)
    }
}

/// The end of the chain, or the end of its pruned part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    /// The last receipt's `seq`.
    pub seq: i64,
    /// The last receipt's hash.
    pub hash: String,
}

impl Head {
    /// The head of a chain with no receipts.
    pub fn genesis() -> Self {
        Self { seq: 0, hash: Digest::GENESIS.to_string() }
    }
}
