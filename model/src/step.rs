//! A step: one request to a worker, and how the remote treats the hook calls that it causes.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::protocol::{Call, Failure, Hook, HttpStep, Instruction, Op};
use crate::terms::Terms;

/// A step's request id. No two steps of a run share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[must_use]
pub struct StepId(pub u64);

/// One of the subject's processes. They share a store, and no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Worker(pub usize);

impl Worker {
    pub const FIRST: Self = Self(0);
    pub const SECOND: Self = Self(1);
}

impl fmt::Display for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "driver {}", self.0 + 1)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub op: Op,
    pub worker: Worker,
    #[serde(default)]
    pub remote: Does,
    /// What each provider answers. One that is not listed answers null.
    #[serde(default)]
    pub providers: Vec<(Hook, Instruction)>,
    /// What the policy says of a call.
    #[serde(default)]
    pub terms: Terms,
    /// The step whose executor makes this request. That one is held there, in the same worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<StepId>,
    /// The request that stood for it, if the subject is a gate file's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<String>,
}

impl Step {
    pub fn new(op: Op) -> Self {
        let (remote, providers, terms) = Default::default();
        Self { op, worker: Worker::FIRST, remote, providers, terms, inside: None, sent: None }
    }

    pub fn on(self, worker: Worker) -> Self {
        Self { worker, ..self }
    }

    pub fn call(&self) -> Option<&Call> {
        if let Op::Call(call) = &self.op { Some(call) } else { None }
    }

    pub fn presents_a_hop(&self) -> bool {
        self.call().is_some_and(|call| call.hop.is_some())
    }

    /// Whether it has an executor to run.
    pub fn executes(&self) -> bool {
        matches!(self.op, Op::Call(_) | Op::Resume { .. })
    }

    pub fn provided(&self, hook: Hook) -> Option<&Instruction> {
        self.providers.iter().find(|(wanted, _)| *wanted == hook).map(|(_, answer)| answer)
    }
}

/// What the remote does when the executor calls it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Does {
    #[default]
    Succeeds,
    Returns(Value),
    /// It does nothing, and the executor can prove that.
    Declines,
    ActsThenHangsUp,
    /// It acts, and the executor raises this.
    Raises(Failure),
    Suspends(String),
    /// It has the executor make requests through the kernel's transport.
    Redirects(Vec<HttpStep>),
    /// It acts, and fails as an HTTP server does.
    Fails(Mishap),
}

/// How a provider fails after it has acted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mishap {
    Closes,
    Resets,
    Unavailable,
    AnothersResult,
    AnothersError,
}

impl Mishap {
    pub const OF_HTTP: &[Self] = &[Self::Closes, Self::Resets, Self::Unavailable];
    pub const OF_MCP: &[Self] =
        &[Self::Closes, Self::Resets, Self::Unavailable, Self::AnothersResult, Self::AnothersError];

    pub fn words(self) -> &'static str {
        match self {
            Self::Closes => "acts, then closes the connection",
            Self::Resets => "acts, then resets the connection",
            Self::Unavailable => "acts, then answers 503",
            Self::AnothersResult => "acts, then answers with a result under another request's id",
            Self::AnothersError => {
                "acts, then answers with error -32602 under another request's id"
            }
        }
    }
}

impl Does {
    pub fn suspends(continuation: &str) -> Self {
        Self::Suspends(continuation.into())
    }

    /// None is hanging up.
    pub fn instruction(&self) -> Option<Instruction> {
        Some(match self {
            Self::Succeeds => Instruction::Return(json!({"done": true})),
            Self::Returns(value) => Instruction::Return(value.clone()),
            Self::Declines => Instruction::Raise(Failure::NotExecuted),
            Self::ActsThenHangsUp | Self::Fails(_) => return None,
            Self::Raises(failure) => Instruction::Raise(*failure),
            Self::Suspends(continuation) => Instruction::Suspend(continuation.clone()),
            Self::Redirects(steps) => Instruction::Http(steps.clone()),
        })
    }

    /// Whether the executor learns that the remote acted.
    pub fn succeeds(&self) -> bool {
        matches!(self, Self::Succeeds | Self::Returns(_))
    }
}
