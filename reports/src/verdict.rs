//! What came of one scenario, and of a whole run.

use serde::Serialize;
use serde_json::Value;

use crate::selector::Item;
use crate::{Catalogue, Selection};

/// A verdict. The order is the rank: a guarantee takes the greatest status of its scenarios.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Left out by `--only`.
    Skipped,
    /// The policy, store or driver lacks something. In an audit: there is no evidence.
    NotApplicable,
    /// It held.
    Pass,
    /// It could not be judged: a driver crashed, timed out or broke the protocol.
    Error,
    /// There is a counterexample.
    Fail,
}

impl Status {
    /// Whether a judgement was reached.
    pub fn is_graded(self) -> bool {
        matches!(self, Self::Pass | Self::Fail)
    }
}

/// What came of one scenario or script.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ScenarioResult {
    /// Such as `G2/keyless-replay`; for a script, its name.
    pub id: String,
    /// What it shows when it passes.
    pub claim: String,
    /// The verdict.
    pub status: Status,
    /// Why it did not pass. The first line stands alone in summaries.
    pub reason: Option<String>,
    /// Differences from the reference kernel that no guarantee forbids.
    pub notes: Vec<String>,
    /// How long it took.
    pub seconds: f64,
    /// The reason that the known-failures file gives for it.
    pub known_failure: Option<String>,
    /// The evidence of a failure.
    pub counterexample: Option<Counterexample>,
}

impl ScenarioResult {
    /// A result with no reason, notes or evidence yet.
    pub fn new(id: impl Into<String>, claim: impl Into<String>, status: Status) -> Self {
        Self {
            id: id.into(),
            claim: claim.into(),
            status,
            reason: None,
            notes: Vec::new(),
            seconds: 0.0,
            known_failure: None,
            counterexample: None,
        }
    }

    /// Whether it failed and was expected to. An entry never excuses an error.
    pub fn is_known_failure(&self) -> bool {
        self.status == Status::Fail && self.known_failure.is_some()
    }
}

/// The evidence that a guarantee does not hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Counterexample {
    /// What the guarantee demands.
    pub expected: String,
    /// What happened instead.
    pub observed: String,
    /// What led there, in order.
    pub steps: Vec<Step>,
    /// The scratch store's receipts, as whole documents.
    pub receipts: Vec<Value>,
    /// Its events: `event_id`, `ts`, `type`, `action_id`, `effect_key`, `approval_id`, `data`.
    pub events: Vec<Value>,
    /// Its effects: `effect_key`, `state`, `action_id`, `attempt`, `created_at`, `updated_at`, `error`.
    pub effects: Vec<Value>,
    /// The command that runs this scenario alone.
    pub rerun: String,
}

/// One thing that a process did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Step {
    /// Who did it, such as `driver 1`, `remote` or `grader`. Each gets a column in the timeline.
    pub lane: String,
    /// What it did.
    pub what: String,
    /// What came of it; empty if there is nothing to say.
    pub outcome: String,
}

/// Something that fails a run although no guarantee is broken.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// Which sort.
    pub kind: ProblemKind,
    /// The guarantee, scenario or entry concerned.
    pub id: String,
    /// A sentence that stands alone.
    pub message: String,
}

/// The sorts of [`Problem`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    /// `--require` names something that was not graded.
    UnmetRequirement,
    /// A known-failures entry now passes, or matches nothing.
    StaleKnownFailure,
    /// The head that an audit was asked to check is older than the receipts that are left.
    UncheckedHead,
    /// The provider's records differ from the gate's.
    Unreconciled,
    /// An audit has a note of a kind that `--fail-on` names.
    UnwantedNote,
    /// The anchor provider that an audit was given could not be asked.
    UncheckedAnchors,
}

impl std::fmt::Display for ProblemKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::UnmetRequirement => "unmet requirement",
            Self::StaleKnownFailure => "stale known failure",
            Self::UncheckedHead => "unchecked head",
            Self::Unreconciled => "unreconciled",
            Self::UnwantedNote => "unwanted note",
            Self::UncheckedAnchors => "unchecked anchors",
        })
    }
}

impl Problem {
    pub(crate) fn unmet(id: impl ToString, why: &str) -> Self {
        let id = id.to_string();
        let message = format!("{id} is required but was not graded: {why}");
        Self { kind: ProblemKind::UnmetRequirement, id, message }
    }

    /// A requirement that the report has no row for is not met either.
    pub(crate) fn beyond(catalogue: Catalogue, required: &Selection) -> impl Iterator<Item = Self> {
        let why = format!("it needs --catalogue {}", Catalogue::NEWEST);
        let is_beyond = move |it: &&Item| it.guarantee().is_some_and(|id| !catalogue.has(id));
        required.items.iter().filter(is_beyond).map(move |item| Self::unmet(item, &why))
    }
}

/// How a run ends. The discriminant is the exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// Everything that was graded held, known failures apart.
    Success = 0,
    /// A failure, a violation or a [`Problem`].
    Failure = 1,
    /// Nothing was applicable, so nothing was shown.
    NothingGraded = 2,
    /// Nothing failed, but a scenario could not be judged.
    Error = 3,
}
