//! What a script says, as data.

use ctrlrun_harness::internal::Span;
use ctrlrun_kernel::Policy;
use ctrlrun_model::internal::protocol::{
    AnswerEntry, Capability, Entry, Failure, Hook, Instruction, Kind, Op, Resolution, Who,
};
use ctrlrun_model::internal::{Does, Step, Worker};
use ctrlrun_reports::{Catalogue, CatalogueId};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use crate::solved_policy::Overrides;
use crate::trial::{Attempt, Handover, OPERATOR, Upkeep, from_templates, resumption, yes};

#[derive(Clone)]
pub struct Plan {
    pub now: Option<Timestamp>,
    pub overrides: Overrides,
    pub verifies_approvers: bool,
    pub judge: Judge,
    pub steps: Vec<ScriptStep>,
}

/// What says how a step has to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Judge {
    /// Its `expect`, or else it has to succeed.
    Expectations,
    /// The model, and its `expect` if it has one.
    Model,
}

#[derive(Clone)]
pub struct ScriptStep {
    pub line: u32,
    pub operation: Operation,
    pub worker: Worker,
    /// The label by which it is finished later, and where it is kept until then.
    pub hold: Option<(String, Place)>,
    /// The label of the held step whose executor makes this one.
    pub inside: Option<String>,
    pub expect: Option<Expectation>,
    /// The label under which the approval or delegation that it makes is kept.
    pub save: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Hook(Hook),
    /// Before one of its writes to the store, counted from 1.
    Write(Span, usize),
}

impl Place {
    pub const REMOTE: Self = Self::Hook(Hook::Execute);
}

#[derive(Clone)]
pub enum Operation {
    Call(Box<CallOperation>),
    Resume {
        continuation: String,
        remote: Remote,
    },
    Answer(AnswerOperation),
    Resolve {
        key: String,
        to: Resolution,
        attempt: Option<u64>,
    },
    Delegate {
        how: Handover,
        parent: Parent,
        grant: Value,
        by: Who,
    },
    Revoke(String),
    CheckChain,
    Upkeep(Upkeep),
    /// The rest are done to the subject, and not asked of it.
    Advance(SignedDuration),
    Finish(String),
    Kill(Worker),
    Restart,
    EditReceipt(u64),
}

#[derive(Clone)]
pub enum Parent {
    /// A grant of the policy, by its id.
    Root(String),
    /// A delegation, by its label.
    Saved(String),
}

#[derive(Clone, Default)]
pub struct CallOperation {
    pub action: String,
    pub arguments: Map<String, Value>,
    pub by: Option<Who>,
    pub task: Option<String>,
    /// The label of the delegation that it presents.
    pub hop: Option<String>,
    /// Where the policy has no template for it.
    pub resource: Option<String>,
    pub approval: Option<String>,
    pub remote: Remote,
    /// What each provider answers. One without an answer raises an error.
    pub providers: Vec<(Hook, Option<Value>)>,
    pub reconciles_eagerly: bool,
    /// For a call through the `execute` entry.
    pub own: Option<OwnNames>,
}

/// What a caller of `execute` brings in place of the policy's and the gate's.
#[derive(Clone, Default)]
pub struct OwnNames {
    pub key: Option<String>,
    pub action_id: Option<String>,
}

#[derive(Clone)]
pub struct AnswerOperation {
    pub approval: String,
    pub grant: bool,
    pub by: Who,
    pub signed: Option<String>,
    pub entry: AnswerEntry,
}

#[derive(Clone, PartialEq)]
pub enum Remote {
    Does(Does),
    /// The executor sends a request through the transport, to a port at which nobody listens.
    Unreachable,
    /// The same, to a server that takes a byte and resets the connection.
    Resets,
}

impl Default for Remote {
    fn default() -> Self {
        Self::Does(Does::Succeeds)
    }
}

#[derive(Clone, Default)]
pub struct Expectation {
    pub outcome: Expected,
    pub reason: Option<String>,
    /// How often the remote has been called since the script began.
    pub calls: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Expected {
    #[default]
    Success,
    AnyRefusal,
    Problem(Kind),
}

impl Plan {
    pub fn capabilities(&self) -> impl Iterator<Item = Capability> {
        self.steps.iter().flat_map(ScriptStep::capabilities)
    }

    /// Whether the catalogue has the guarantees that its steps are about.
    pub fn fits(&self, catalogue: Catalogue) -> bool {
        self.capabilities().all(|it| match it {
            Capability::Hops => catalogue.has(CatalogueId::G25),
            Capability::Anchors | Capability::Prunes | Capability::Holds => {
                catalogue.has(CatalogueId::G32)
            }
            _ => true,
        })
    }

    pub fn forces_a_race(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.hold, Some((_, Place::Write(..)))))
    }
}

impl Operation {
    /// Whether it asks something of a process.
    pub fn is_request(&self) -> bool {
        use Operation::*;
        !matches!(self, Advance(_) | Finish(_) | Kill(_) | Restart | EditReceipt(_))
    }

    pub fn call_mut(&mut self) -> Option<&mut CallOperation> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }

    pub fn remote(&self) -> Option<&Remote> {
        match self {
            Self::Call(call) => Some(&call.remote),
            Self::Resume { remote, .. } => Some(remote),
            _ => None,
        }
    }

    pub fn remote_mut(&mut self) -> Option<&mut Remote> {
        match self {
            Self::Call(call) => Some(&mut call.remote),
            Self::Resume { remote, .. } => Some(remote),
            _ => None,
        }
    }
}

impl From<Operation> for ScriptStep {
    fn from(operation: Operation) -> Self {
        let (hold, inside, expect, save) = Default::default();
        Self { line: 0, operation, worker: Worker::FIRST, hold, inside, expect, save }
    }
}

impl From<CallOperation> for ScriptStep {
    fn from(call: CallOperation) -> Self {
        Operation::Call(Box::new(call)).into()
    }
}

impl ScriptStep {
    pub fn place(&self) -> Option<Place> {
        self.hold.as_ref().map(|(_, place)| *place)
    }

    fn capabilities(&self) -> Vec<Capability> {
        use Capability::*;
        let mut all = match &self.operation {
            Operation::Call(call) => {
                let provided = call.providers.iter().map(|(hook, _)| match hook {
                    Hook::Scope => Scope,
                    Hook::Preconditions => Preconditions,
                    _ => Reconcile,
                });
                let used = [call.own.as_ref().map(|_| Execute), call.hop.as_ref().map(|_| Hops)];
                provided.chain([Effects]).chain(used.into_iter().flatten()).collect()
            }
            Operation::Resume { .. } => vec![Suspend],
            Operation::Answer(_) => vec![Approvals],
            Operation::Resolve { attempt: None, .. } => vec![Resolve],
            Operation::Resolve { .. } => vec![ResolveAttempt],
            Operation::Delegate { how: Handover::Hop, .. } => vec![Authority, Hops],
            Operation::Delegate { .. } | Operation::Revoke(_) => vec![Authority],
            Operation::Upkeep(upkeep) => vec![upkeep.capability()],
            Operation::CheckChain => vec![Chain],
            Operation::EditReceipt(_) => vec![StoreFormat],
            _ => Vec::new(),
        };
        all.extend(match self.operation.remote() {
            Some(Remote::Does(Does::Suspends(_))) => Some(Suspend),
            Some(Remote::Unreachable | Remote::Resets) => Some(Transport),
            _ => None,
        });
        all.extend(self.inside.as_ref().map(|_| Nested));
        all.extend((self.place() == Some(Place::Hook(Hook::Wait))).then_some(Wait));
        all
    }

    /// What the step asks of a worker, if it asks anything and `id` knows its labels. A remote that
    /// needs a server is left with no requests to make.
    pub fn request(&self, policy: &Policy, id: impl Fn(&str) -> Option<String>) -> Option<Step> {
        let mut step = match &self.operation {
            Operation::Call(call) => {
                let saved = |label: &Option<String>| {
                    label.as_ref().map_or(Some(None), |it| id(it).map(Some))
                };
                let (approval, hop) = (saved(&call.approval)?, saved(&call.hop)?);
                let waits = self.place() == Some(Place::Hook(Hook::Wait));
                call.attempt(policy, approval, waits).but(|call| call.hop = hop).into()
            }
            Operation::Resume { continuation, .. } => resumption(continuation, Does::Succeeds),
            Operation::Answer(it) => {
                let mut answer = yes(&id(&it.approval)?, it.by.clone()).through(it.entry).answer;
                (answer.grant, answer.name) = (it.grant, it.signed.clone().unwrap_or(answer.name));
                Step::new(Op::Answer(answer))
            }
            Operation::Resolve { key, to, attempt } => {
                let (effect_key, by) = (key.clone(), OPERATOR.into());
                Step::new(Op::Resolve { effect_key, to: *to, by, attempt: *attempt })
            }
            Operation::Delegate { how, parent, grant, by } => {
                let parent = match parent {
                    Parent::Root(id) => id.clone(),
                    Parent::Saved(label) => id(label)?,
                };
                how.step(&parent, grant, by)
            }
            Operation::Revoke(label) => {
                Step::new(Op::Revoke { delegation: id(label)?, by: OPERATOR.into() })
            }
            Operation::CheckChain => Step::new(Op::CheckChain {}),
            Operation::Upkeep(upkeep) => upkeep.clone().into(),
            _ => return None,
        };
        step.remote = match self.operation.remote() {
            Some(Remote::Does(does)) => does.clone(),
            Some(_) => Does::Redirects(Vec::new()),
            None => step.remote,
        };
        Some(step.on(self.worker))
    }
}

impl CallOperation {
    fn attempt(&self, policy: &Policy, approval: Option<String>, waits: bool) -> Attempt {
        let attempt =
            Attempt::of(&self.action, self.arguments.clone(), Who::default()).but(|call| {
                call.resource = self.resource.clone();
                (call.resource, call.effect_key) = from_templates(policy, call).unwrap_or_default();
                (call.principal, call.task, call.approval) =
                    (self.by.clone(), self.task.clone(), approval);
                call.reconcile_eagerly = self.reconciles_eagerly;
                if waits {
                    call.entry = Entry::Wait;
                } else if let Some(own) = &self.own {
                    (call.entry, call.action_id) = (Entry::Execute, own.action_id.clone());
                    call.effect_key = own.key.clone().or(call.effect_key.take());
                }
            });
        self.providers.iter().fold(attempt, |attempt, (hook, answer)| {
            let raises = Instruction::Raise(Failure::Timeout);
            attempt.with_provider(*hook, answer.clone().map_or(raises, Instruction::Return))
        })
    }
}
