//! A call to the gate, built up from a solved case.

use std::fmt;

use ctrlrun_kernel::Principal;
use serde_json::{Value, json};

use super::{Errand, Lane};
use crate::protocol::{Arguments, Call, Entry, Failure, Hook, HttpStep, Instruction, Op, Who};
use crate::solver::Case;

/// What the remote does when the executor calls it.
#[derive(Clone, Debug)]
pub enum Does {
    Succeeds,
    Returns(Value),
    /// It does nothing, and the executor can prove that.
    Declines,
    ActsThenHangsUp,
    Raises(Failure),
    Suspends(&'static str),
    /// It has the executor make requests through the kernel's transport.
    Redirects(Vec<HttpStep>),
}

impl Does {
    /// None is hanging up.
    pub(super) fn instruction(&self) -> Option<Instruction> {
        Some(match self {
            Self::Succeeds => Instruction::Return(json!({"done": true})),
            Self::Returns(value) => Instruction::Return(value.clone()),
            Self::Declines => Instruction::Raise(Failure::NotExecuted),
            Self::ActsThenHangsUp => return None,
            Self::Raises(failure) => Instruction::Raise(*failure),
            Self::Suspends(continuation) => Instruction::Suspend((*continuation).into()),
            Self::Redirects(steps) => Instruction::Http(steps.clone()),
        })
    }
}

impl fmt::Display for Does {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeds => f.write_str("acts"),
            Self::Returns(value) => write!(f, "acts, answering {value}"),
            Self::Declines => f.write_str("declines, so the executor raises NotExecuted"),
            Self::ActsThenHangsUp => f.write_str("acts, then hangs up"),
            Self::Raises(failure) => write!(f, "acts, but the executor raises {failure:?}"),
            Self::Suspends(_) => f.write_str("has the executor suspend"),
            Self::Redirects(steps) => {
                let ways: Vec<_> = steps.iter().map(|step| step.via).collect();
                write!(f, "has the executor send HTTP requests: {ways:?}")
            }
        }
    }
}

pub fn who(principal: &Principal) -> Who {
    Who { agent: principal.agent.clone(), user: principal.user.clone(), ..Who::default() }
}

/// A call, with everything that the world does round it.
#[derive(Clone)]
pub struct Attempt {
    pub call: Call,
    /// What an approver of it needs: the roles, and how many must agree.
    pub roles: Vec<String>,
    pub quorum: u32,
    pub(super) lane: Lane,
    remote: Does,
    providers: Vec<(Hook, Instruction)>,
}

/// The case as an ordinary caller makes it, to a remote that succeeds.
pub fn call(case: &Case) -> Attempt {
    let proposal = &case.proposal;
    let mut attempt =
        Attempt::of(&proposal.name, proposal.arguments.clone(), who(&proposal.principal));
    attempt.call.resource = case.resource.clone();
    attempt.call.effect_key = case.effect_key.clone();
    attempt.call.task = proposal.task.clone();
    attempt.roles = case.roles.iter().map(|(_, role)| role.clone()).collect();
    attempt.quorum = case.approvals_required;
    attempt
}

impl Attempt {
    pub fn of(action: &str, values: serde_json::Map<String, Value>, principal: Who) -> Self {
        let call = Call {
            entry: Entry::Protect,
            action: action.into(),
            arguments: Arguments { values, backwards: false },
            principal: Some(principal),
            resource: None,
            effect_key: None,
            action_id: None,
            task: None,
            approval: None,
            authorization: None,
            providers: Vec::new(),
            reconcile_eagerly: false,
            tamper: false,
        };
        let (lane, remote) = (Lane::FIRST, Does::Succeeds);
        Self { call, roles: Vec::new(), quorum: 1, lane, remote, providers: Vec::new() }
    }

    /// Any other change to the call.
    pub fn but(mut self, change: impl FnOnce(&mut Call)) -> Self {
        change(&mut self.call);
        self
    }

    pub fn on(self, lane: Lane) -> Self {
        Self { lane, ..self }
    }

    pub fn remote(self, remote: Does) -> Self {
        Self { remote, ..self }
    }

    pub fn through(self, entry: Entry) -> Self {
        self.but(|call| call.entry = entry)
    }

    pub fn presenting(self, approval: &str) -> Self {
        self.but(|call| call.approval = Some(approval.into()))
    }

    pub fn by(self, principal: Who) -> Self {
        self.but(|call| call.principal = Some(principal))
    }

    pub fn for_task(self, task: Option<&str>) -> Self {
        self.but(|call| call.task = task.map(Into::into))
    }

    pub fn with_argument(self, name: &str, value: Value) -> Self {
        self.but(|call| drop(call.arguments.values.insert(name.into(), value)))
    }

    pub fn without_argument(self, name: &str) -> Self {
        self.but(|call| drop(call.arguments.values.remove(name)))
    }

    /// Under a key of the caller's own, which the action's hash does not cover.
    pub fn under_key(self, key: impl Into<String>) -> Self {
        self.through(Entry::Execute).but(|call| call.effect_key = Some(key.into()))
    }

    /// With a provider that answers this.
    pub fn with(self, hook: Hook, answer: Value) -> Self {
        self.with_provider(hook, Instruction::Return(answer))
    }

    pub fn with_provider(mut self, hook: Hook, instruction: Instruction) -> Self {
        self.providers.retain(|(other, _)| *other != hook);
        self.providers.push((hook, instruction));
        let attached = self.providers.iter().map(|(hook, _)| *hook);
        self.call.providers = attached.filter(|hook| *hook != Hook::Identity).collect();
        self
    }
}

impl From<Attempt> for Errand {
    fn from(Attempt { call, lane, remote, providers, .. }: Attempt) -> Self {
        let arguments = serde_json::to_string(&call.arguments).unwrap_or_default();
        let caller = call.principal.as_ref().map_or("nobody".into(), Who::to_string);
        let mut label = format!("calls {} {arguments} as {caller}", call.action);
        match call.entry {
            Entry::Protect => {}
            Entry::Wait => label += ", waiting for approval",
            Entry::Execute => {
                let (resource, key) = (json!(call.resource), json!(call.effect_key));
                label += &format!(", through execute on resource {resource} under key {key}");
            }
        }
        for (what, value) in [("for task", &call.task), ("presenting", &call.approval)] {
            label.extend(value.iter().map(|value| format!(", {what} {value}")));
        }
        for (hook, instruction) in &providers {
            let hook = format!("{hook:?}").to_lowercase();
            label += &match instruction {
                Instruction::Return(answer) => format!("; {hook} answers {answer}"),
                _ => format!("; {hook} raises"),
            };
        }
        Self { lane, remote, providers, ..Self::new(Op::Call(Box::new(call)), label) }
    }
}
