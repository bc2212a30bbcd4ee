//! The record of how one action ended.

use std::sync::Arc;

use jiff::Timestamp;

use crate::approver::Approver;
use crate::document::{self, Object};
use crate::names::spelled;
use crate::{Action, Decision, Digest, time};

pub(crate) const SCHEMA: &str = "ctrlrun.receipt/v7";

spelled! {
    /// How an action ended.
    #[non_exhaustive]
    Outcome {
        /// It ran and took effect.
        Committed = "committed",
        /// It ran and certainly had no effect.
        Failed = "failed",
        /// It ran, and nobody knows whether it took effect.
        Ambiguous = "ambiguous",
        /// It was not permitted.
        Denied = "denied",
        /// It was permitted, but its approval or its effect key stood in the way.
        Blocked = "blocked",
        /// It ran in observe mode.
        Observed = "observed",
    }
}

/// A receipt, schema `ctrlrun.receipt/v7`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// `ctr_` and 32 hex digits.
    pub id: String,
    /// What was proposed.
    pub action: Arc<Action>,
    /// The hash of `action`.
    pub action_hash: Digest,
    /// What was decided.
    pub decision: Decision,
    /// The rule or the refusal behind the decision.
    pub decision_reason: String,
    /// The controls that the policy cites for this action.
    pub controls: Vec<String>,
    /// How it ended.
    pub result: Outcome,
    /// In observe mode, how it really ended and what would have stopped it.
    pub observed: Option<Observation>,
    /// What went wrong.
    pub error: Option<String>,
    /// The effect key.
    pub effect_key: Option<String>,
    /// The attempt on that key, from 1.
    pub attempt: u32,
    /// The approval that was presented.
    pub approval_id: Option<String>,
    /// The name on the approval's last answer.
    pub approver: Option<String>,
    /// The approval's verified approvers.
    pub approvers: Vec<Approver>,
    /// The fingerprint that the approval was given under.
    pub precondition_at_request: Option<String>,
    /// The fingerprint when the approval was presented.
    pub precondition_at_recheck: Option<String>,
    /// The grant or delegation that authorised the action.
    pub authority_grant_id: Option<String>,
    /// The task that the caller named.
    pub task: Option<String>,
    /// The hop that the caller named.
    pub hop: Option<String>,
    /// The hash of the scope provider's answer.
    pub scope_hash: Option<Digest>,
    /// What the action cost.
    pub budget_charges: Vec<BudgetCharge>,
    /// The hash of the policy, its authority and the environment.
    pub policy_hash: Digest,
    /// The policy's `version` label.
    pub policy_version: Option<String>,
    /// When the action was judged.
    pub started_at: Timestamp,
    /// When its end was recorded.
    pub finished_at: Timestamp,
    /// Its place in the chain, from 1. It is 0 until the receipt is sealed.
    pub seq: i64,
    /// The hash of the receipt before it. It is empty until the receipt is sealed.
    pub prev_hash: String,
}

/// What observe mode saw.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observation {
    /// How the executor ended.
    pub execution: Outcome,
    /// The first thing that would have stopped the action.
    pub blocked_reason: Option<String>,
}

/// An amount counted against one budget.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BudgetCharge {
    /// The grant that has the budget.
    pub grant_id: String,
    /// `count`, or an argument's name.
    pub metric: String,
    /// How much.
    pub amount: i64,
}

impl Receipt {
    /// That of an action which nothing has permitted yet.
    pub(crate) fn denying(
        action: Arc<Action>,
        action_hash: Digest,
        policy_hash: Digest,
        now: Timestamp,
    ) -> Self {
        Self {
            id: String::new(),
            action,
            action_hash,
            decision: Decision::Deny,
            decision_reason: String::new(),
            controls: Vec::new(),
            result: Outcome::Denied,
            observed: None,
            error: None,
            effect_key: None,
            attempt: 1,
            approval_id: None,
            approver: None,
            approvers: Vec::new(),
            precondition_at_request: None,
            precondition_at_recheck: None,
            authority_grant_id: None,
            task: None,
            hop: None,
            scope_hash: None,
            budget_charges: Vec::new(),
            policy_hash,
            policy_version: None,
            started_at: now,
            finished_at: now,
            seq: 0,
            prev_hash: String::new(),
        }
    }

    /// The receipt as canonical JSON: the text that is stored and hashed.
    pub fn to_json(&self) -> String {
        self.document(Some(self.policy_hash))
    }

    /// The same with this `policy_hash`. No policy governs a prune, so its receipts have none.
    pub(crate) fn document(&self, policy_hash: Option<Digest>) -> String {
        let action = &self.action;
        let approvers = self.approvers.iter().map(|approver| {
            Object::new()
                .text("agent", &approver.agent)
                .texts("entitled", &approver.entitled)
                .text("granted_at", &time::column(approver.granted_at))
                .nullable("issuer", approver.issuer.as_deref())
                .nullable("user", approver.user.as_deref())
        });
        let charges = self.budget_charges.iter().map(|charge| {
            Object::new()
                .raw("amount", charge.amount)
                .text("grant_id", &charge.grant_id)
                .text("metric", &charge.metric)
        });
        let would_have = self.observed.as_ref().map(|observed| {
            Object::new()
                .nullable("blocked_reason", observed.blocked_reason.as_deref())
                .text("decision", self.decision.as_str())
                .text("reason", &self.decision_reason)
                .finish()
        });
        Object::with_capacity(1200)
            .text("action", &action.name)
            .text("action_hash", &self.action_hash.to_string())
            .text("action_id", &action.id)
            .nullable("approval_id", self.approval_id.as_deref())
            .nullable("approver", self.approver.as_deref())
            .objects("approvers", approvers)
            .map("arguments", &action.arguments)
            .raw("attempt", self.attempt)
            .nullable("authority_grant_id", self.authority_grant_id.as_deref())
            .objects("budget_charges", charges)
            .texts("controls", &self.controls)
            .text("decision", self.decision.as_str())
            .text("decision_reason", &self.decision_reason)
            .nullable("effect_key", self.effect_key.as_deref())
            .text("environment", &action.environment)
            .nullable("error", self.error.as_deref())
            .nullable("execution", self.observed.as_ref().map(|seen| seen.execution.as_str()))
            .time("finished_at", self.finished_at)
            .nullable("hop", self.hop.as_deref())
            .nullable("policy_hash", policy_hash.map(|hash| hash.to_string()).as_deref())
            .nullable("policy_version", self.policy_version.as_deref())
            .nullable("precondition_at_recheck", self.precondition_at_recheck.as_deref())
            .nullable("precondition_at_request", self.precondition_at_request.as_deref())
            .text("prev_hash", &self.prev_hash)
            .raw("principal", document::principal(&action.principal, time::millis))
            .text("receipt_id", &self.id)
            .nullable("resource", action.resource.as_deref())
            .text("result", self.result.as_str())
            .text("schema", SCHEMA)
            .nullable("scope_hash", self.scope_hash.map(|hash| hash.to_string()).as_deref())
            .raw("seq", self.seq)
            .time("started_at", self.started_at)
            .nullable("task", self.task.as_deref())
            .raw("would_have", would_have.as_deref().unwrap_or("null"))
            .finish()
    }
}
