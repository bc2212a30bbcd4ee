//! The result of grading a deployment.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{GuaranteeId, Problem, ScenarioResult};

/// Everything that `ctrlrun verify` found.
#[derive(Debug, Clone)]
pub struct VerifyReport {
    /// When the run began.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Timestamp,
    /// Whose kernel was graded.
    pub subject: Subject,
    /// The policy that it was graded on.
    pub policy: PolicyInfo,
    /// The grants, if there are any.
    pub authority: Option<AuthorityInfo>,
    /// The scratch stores' backend: `sqlite` or `postgres`, and for a gate file also `redis` or `none`.
    pub store: String,
    /// Whether `--only` left something out.
    pub partial: bool,
    /// One row for each of G1 to G24, in order.
    pub guarantees: Vec<GuaranteeRow>,
    /// The user's own scenarios, which belong to no guarantee.
    pub scripts: Vec<ScenarioResult>,
    /// What else fails the run.
    pub problems: Vec<Problem>,
}

/// Whose kernel was graded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    /// Ours. A pass says nothing about anyone's deployment.
    ReferenceKernel,
    /// The one behind `--driver` or `--python`, as its handshake names it.
    Deployment {
        /// Its name.
        name: String,
        /// Its version.
        version: String,
    },
}

/// The policy of a run.
#[derive(Debug, Clone, Default, Serialize)]
pub struct PolicyInfo {
    /// Where it was read from.
    pub path: String,
    /// The SHA-256 of its text, in bare hex.
    pub sha256: String,
    /// Such as `ctrlrun.policy/v8`.
    pub schema: String,
    /// `enforce` or `observe`.
    pub mode: String,
    /// How many actions it lists.
    pub actions: usize,
}

/// The authority of a run.
#[derive(Debug, Clone, Default, Serialize)]
pub struct AuthorityInfo {
    /// Where it was read from: the policy's path if it is in the same document.
    pub path: String,
    /// The SHA-256 of that file's text, in bare hex.
    pub sha256: String,
    /// How many grants it lists.
    pub grants: usize,
    /// How long a chain of delegations may be.
    pub max_delegation_depth: u64,
}

/// One guarantee and its scenarios.
#[derive(Debug, Clone)]
pub struct GuaranteeRow {
    /// Which guarantee.
    pub id: GuaranteeId,
    /// The action that it was tried on.
    pub action: Option<String>,
    /// That action's arguments.
    pub arguments: Option<Value>,
    /// Its effect key.
    pub effect_key: Option<String>,
    /// The grant that it was tried on, for the guarantees about grants.
    pub grant_id: Option<String>,
    /// Every scenario of the guarantee, the skipped ones too.
    pub scenarios: Vec<ScenarioResult>,
}

impl GuaranteeRow {
    /// A row that names no action yet.
    pub fn new(id: GuaranteeId, scenarios: Vec<ScenarioResult>) -> Self {
        Self { id, action: None, arguments: None, effect_key: None, grant_id: None, scenarios }
    }
}

impl VerifyReport {
    /// Every scenario, then every script.
    pub fn results(&self) -> impl Iterator<Item = &ScenarioResult> {
        self.guarantees.iter().flat_map(|row| &row.scenarios).chain(&self.scripts)
    }
}
