//! A user's own scenario: steps with expectations, played like a built-in one.

mod read;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use crate::casting::{Casting, Part, driver_lacks};
use crate::halt::{Checked, Halt};
use crate::protocol::{Capability, Hook, Kind, Resolution, Who};
use crate::world::{Attempt, Does, Lane, Outcome, Shared, World, no, yes};

/// A scenario read from a YAML file. `docs/drivers.md` gives the format.
pub struct Script {
    pub(crate) name: String,
    pub(crate) claim: String,
    pub(crate) path: String,
    now: Option<Timestamp>,
    steps: Vec<Step>,
}

struct Step {
    line: u32,
    deed: Deed,
    expect: Expectation,
    /// The label under which the approval or delegation that it makes is kept.
    save: Option<String>,
}

enum Deed {
    Call(Box<CallDeed>),
    Answer { approval: String, grant: bool, by: Who },
    Resolve { key: String, to: Resolution },
    Delegate { parent: String, grant: Value, by: Who },
    Revoke(String),
    Advance(SignedDuration),
}

struct CallDeed {
    action: String,
    arguments: Map<String, Value>,
    by: Option<Who>,
    task: Option<String>,
    approval: Option<String>,
    remote: Does,
    lane: Lane,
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

impl Deed {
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
    pub(crate) fn part(&self, casting: &Casting, shared: &Shared) -> Result<Part, String> {
        match self
            .steps
            .iter()
            .flat_map(|step| step.deed.capabilities())
            .find(|it| !shared.can(*it))
        {
            Some(missing) => Err(driver_lacks(missing)),
            None => Ok(Part { stage: Arc::clone(&casting.own), case: None, stands_in: None }),
        }
    }

    pub(crate) fn play(&self, w: &mut World) -> Checked {
        let verifies = w.can(Capability::Approvers);
        w.configure(|settings| settings.approver_identity = verifies);
        self.now.into_iter().for_each(|now| w.set_clock(now));
        let mut saved = HashMap::new();
        self.steps.iter().try_for_each(|step| {
            step.play(w, &mut saved).map_err(|halt| match halt {
                Halt::Broken { expected, observed }
                | Halt::ControlFailed { expected, observed } => {
                    Halt::broken(format!("{expected} ({}:{})", self.path, step.line), observed)
                }
                other => other,
            })
        })
    }
}

impl Step {
    fn play(&self, w: &mut World, saved: &mut HashMap<String, String>) -> Checked {
        // A name that no step saved is a root grant's id.
        let id = |label: &String| saved.get(label).unwrap_or(label).clone();
        let outcome = match &self.deed {
            Deed::Call(call) => w.perform(call.attempt(w, call.approval.as_ref().map(id)))?,
            Deed::Answer { approval, grant, by } => {
                w.answer(if *grant { yes } else { no }(&id(approval), by.clone()))?
            }
            Deed::Resolve { key, to } => w.try_resolve(key, *to)?,
            Deed::Delegate { parent, grant, by } => w.try_delegate(&id(parent), grant, by)?,
            Deed::Revoke(delegation) => return w.revoke(Lane::FIRST, &id(delegation)),
            Deed::Advance(by) => {
                w.advance(*by);
                return Ok(());
            }
        };
        self.expect.check(&outcome, matches!(self.deed, Deed::Call(_)))?;
        if let Some(label) = &self.save {
            let made = match self.deed {
                Deed::Call(_) => outcome.asks_for_approval()?,
                _ => outcome.text("delegation")?,
            };
            saved.insert(label.clone(), made);
        }
        self.expect.calls.map_or(Ok(()), |calls| w.called(calls))
    }
}

impl CallDeed {
    fn attempt(&self, w: &World, approval: Option<String>) -> Attempt {
        let stage = w.stage();
        let entry = stage.policy().entry(&self.action);
        let resource = entry.and_then(|it| it.resource.as_ref()?.resource(&self.arguments).ok());
        let key = entry.and_then(|it| {
            it.effect.as_ref()?.effect_key(&self.arguments, resource.as_deref()).ok()
        });
        let attempt =
            Attempt::of(&self.action, self.arguments.clone(), Who::default()).but(|call| {
                (call.principal, call.resource, call.effect_key) = (self.by.clone(), resource, key);
                (call.task, call.approval) = (self.task.clone(), approval);
            });
        let provided = self
            .providers
            .iter()
            .fold(attempt, |it, (hook, answer)| it.with(*hook, answer.clone()));
        provided.remote(self.remote.clone()).on(self.lane)
    }
}

impl Expectation {
    fn check(&self, outcome: &Outcome, is_call: bool) -> Checked {
        let once = outcome.executions().count() == usize::from(is_call);
        match self.outcome {
            Expected::Success if is_call => {
                outcome.check("committed", outcome.reply.is_ok() && once)
            }
            Expected::Success => outcome.succeeds().map(drop),
            Expected::AnyRefusal => {
                outcome.check("a refusal, not a fault", outcome.kind() != Some(Kind::Fault))?;
                outcome.is_stopped()
            }
            Expected::Problem(kind @ (Kind::NotExecuted | Kind::ExecutorError)) => {
                outcome.check(kind, outcome.kind() == Some(kind) && once)
            }
            Expected::Problem(kind) => outcome.is_stopped_with(kind),
        }?;
        let Some(reason) = &self.reason else { return Ok(()) };
        outcome.check(format_args!("the reason {reason}"), outcome.reason() == Some(reason))
    }
}
