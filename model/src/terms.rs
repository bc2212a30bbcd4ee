//! What the policy says of one call.
//!
//! The model reads no policy. Whoever makes a call writes the policy's word on it into the history,
//! so that a history can be judged alone. Nothing here depends on what has run, been approved or
//! been revoked: that is for the checks to work out.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub key: Option<String>,
    pub ruling: Ruling,
    /// Each way in which authority covers the call: a grant, and then its ancestors. Empty where
    /// the call needs no grant.
    pub chains: Vec<Vec<GrantTerms>>,
    pub resource: Option<String>,
    /// How many approvers it needs, and the roles that each must hold.
    pub quorum: u32,
    pub roles: Vec<String>,
    pub max_attempts: Option<u64>,
    /// Whether the gate may refuse it for something that is not written here.
    pub is_partial: bool,
    /// For a delegation, whose parent's chain is in `chains`. None where that cannot be told.
    pub child: Option<Child>,
    /// For an anchor or a prune, where the store could be read just before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipts: Option<Receipts>,
}

/// What the model has to be told of the chain, since no guarantee says which steps leave a receipt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipts {
    /// The `seq` of the last, or 0.
    pub last: i64,
    /// The effect keys of those that the step would prune.
    pub keys: Vec<String>,
}

/// How a delegation stands to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Child {
    Narrower,
    Wider,
    MoreTasks,
    /// The parent is not delegable, is too deep, has expired, or is somebody else's.
    NotPermitted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    #[default]
    Allow,
    Approve,
    Deny(Denial),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Denial {
    /// The action is not listed, or its rules do not permit these arguments.
    Rules,
    NoPrincipal,
    NoGrant,
    GrantExpired,
    OffTask,
    /// It presents a hop, which does not permit it.
    OutsideHop,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantTerms {
    pub id: String,
    #[serde(default)]
    pub charges: Vec<Charge>,
    #[serde(default)]
    pub expires_at: Option<Timestamp>,
}

/// What a call costs one budget.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charge {
    pub metric: String,
    pub amount: u64,
    pub limit: u64,
    pub window: SignedDuration,
}
