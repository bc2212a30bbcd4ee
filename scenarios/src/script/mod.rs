//! A user's own scenario: steps with expectations, played like a built-in one.

mod read;

use std::collections::HashMap;

use ctrlrun_model::internal::protocol::{Capability, Hook, Kind, Resolution, Who};
use ctrlrun_model::internal::{Does, Worker};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use crate::not_passed::{Checked, NotPassed, Unmet};
use crate::trial::{Attempt, Outcome, Trial, from_templates, no, yes};

/// A scenario read from a YAML file. `docs/drivers.md` gives the format.
pub struct Script {
    pub(crate) name: String,
    pub(crate) claim: String,
    pub(crate) path: String,
    now: Option<Timestamp>,
    steps: Vec<ScriptStep>,
}

struct ScriptStep {
    line: u32,
    operation: Operation,
    expect: Expectation,
    /// The label under which the approval or delegation that it makes is kept.
    save: Option<String>,
}

enum Operation {
    Call(Box<CallOperation>),
    Answer { approval: String, grant: bool, by: Who },
    Resolve { key: String, to: Resolution },
    Delegate { parent: String, grant: Value, by: Who },
    Revoke(String),
    Advance(SignedDuration),
}

struct CallOperation {
    action: String,
    arguments: Map<String, Value>,
    by: Option<Who>,
    task: Option<String>,
    approval: Option<String>,
    remote: Does,
    worker: Worker,
    providers: Vec<(Hook, Value)>,
}

#[derive(Default)]
struct Expectation {
    outcome: Expected,
    reason: Option<String>,
    /// How often the remote has been called since the script began.
    calls: Option<usize>,
}

#[derive(Clone, Copy, Default)]
enum Expected {
    #[default]
    Success,
    AnyRefusal,
    Problem(Kind),
}

impl Operation {
    fn capabilities(&self) -> Vec<Capability> {
        match self {
            Self::Call(call) => {
                let provided = call.providers.iter().map(|(hook, _)| match hook {
                    Hook::Scope => Capability::Scope,
                    Hook::Preconditions => Capability::Preconditions,
                    _ => Capability::Reconcile,
                });
                provided.chain([Capability::Effects]).collect()
            }
            Self::Answer { .. } => vec![Capability::Approvals],
            Self::Resolve { .. } => vec![Capability::Resolve],
            Self::Delegate { .. } | Self::Revoke(_) => vec![Capability::Authority],
            Self::Advance(_) => Vec::new(),
        }
    }
}

impl Script {
    pub(crate) fn capabilities(&self) -> impl Iterator<Item = Capability> {
        self.steps.iter().flat_map(|step| step.operation.capabilities())
    }

    pub(crate) fn play(&self, t: &mut Trial) -> Checked {
        t.verify_approvers(true)?;
        self.now.into_iter().try_for_each(|now| t.set_clock(now))?;
        let mut saved = HashMap::new();
        self.steps.iter().try_for_each(|step| {
            step.play(t, &mut saved).map_err(|why| match why {
                NotPassed::Broken(Unmet { level, expected, observed, .. }) => {
                    let expected = format!("{expected} (`{}:{}`)", self.path, step.line);
                    NotPassed::Broken(Unmet::new(level, expected, observed))
                }
                other => other,
            })
        })
    }
}

impl ScriptStep {
    fn play(&self, t: &mut Trial, saved: &mut HashMap<String, String>) -> Checked {
        // A name that no step saved is a root grant's id.
        let id = |label: &String| saved.get(label).unwrap_or(label).clone();
        let mut outcome = match &self.operation {
            Operation::Call(call) => t.perform(call.attempt(t, call.approval.as_ref().map(id)))?,
            Operation::Answer { approval, grant, by } => {
                t.answer(if *grant { yes } else { no }(&id(approval), by.clone()))?
            }
            Operation::Resolve { key, to } => t.try_resolve(key, *to)?,
            Operation::Delegate { parent, grant, by } => t.try_delegate(&id(parent), grant, by)?,
            Operation::Revoke(delegation) => return t.revoke(Worker::FIRST, &id(delegation)),
            Operation::Advance(by) => return t.advance(*by),
        };
        self.expect.check(&mut outcome, matches!(self.operation, Operation::Call(_)))?;
        if let Some(label) = &self.save {
            let made = match self.operation {
                Operation::Call(_) => outcome.asks_for_approval()?,
                _ => outcome.text("delegation")?,
            };
            saved.insert(label.clone(), made);
        }
        self.expect.calls.map_or(Ok(()), |calls| t.called(calls))
    }
}

impl CallOperation {
    fn attempt(&self, t: &Trial, approval: Option<String>) -> Attempt {
        let attempt =
            Attempt::of(&self.action, self.arguments.clone(), Who::default()).but(|call| {
                (call.resource, call.effect_key) =
                    from_templates(t.policy().loaded(), call).unwrap_or_default();
                call.principal = self.by.clone();
                (call.task, call.approval) = (self.task.clone(), approval);
            });
        let provided = self
            .providers
            .iter()
            .fold(attempt, |it, (hook, answer)| it.with(*hook, answer.clone()));
        provided.remote(self.remote.clone()).on(self.worker)
    }
}

impl Expectation {
    fn check(&self, outcome: &mut Outcome, is_call: bool) -> Checked {
        match self.outcome {
            Expected::Success if is_call => outcome.runs_once("committed", outcome.is_ok()),
            Expected::Success => outcome.succeeds().map(drop),
            Expected::AnyRefusal => outcome.is_stopped(),
            Expected::Problem(kind @ (Kind::NotExecuted | Kind::ExecutorError)) if is_call => {
                outcome.runs_once(&kind.to_string(), outcome.kind() == Some(kind))
            }
            Expected::Problem(kind) => outcome.is_stopped_with(kind),
        }?;
        let Some(reason) = &self.reason else { return Ok(()) };
        outcome.check(format_args!("the reason {reason}"), outcome.reason() == Some(reason))
    }
}
