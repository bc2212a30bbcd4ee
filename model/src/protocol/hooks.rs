//! Hook calls, from a driver to the grader's remote: one TCP connection, one line each way.
//! Only a `call` instruction is followed by another.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Hook, Request};

/// A driver's executor or provider, asking what to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HookCall {
    /// The id of the request being served.
    pub id: u64,
    /// Which of them it is.
    pub hook: Hook,
    /// `execute`: the arguments that the executor was handed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Value>,
    /// `execute`: two readings of the idempotency token, null where the kernel gave none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<Option<String>>,
    /// `wait`: the request that the call waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// The anchor hooks: what the provider is asked about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anchor: Option<AnchorQuestion>,
}

/// The arguments of a call to the anchor provider. Each hook has some of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AnchorQuestion {
    pub seq: i64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hash: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub token: String,
}

/// An anchor, as the provider makes and lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Anchor {
    pub seq: i64,
    pub hash: String,
    pub kind: String,
    pub token: String,
    pub at: jiff::Timestamp,
}

/// The remote's answer. It may also hang up, which the hook turns into a connection error.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "do", content = "with", rename_all = "snake_case")]
pub enum Instruction {
    Return(Value),
    Raise(Failure),
    Suspend(String),
    /// Make these requests through the kernel's transport, and end as the last one does.
    Http(Vec<HttpStep>),
    /// Serve this request from inside the executor, reply to it, and read another instruction.
    Call(Box<Request>),
}

/// An error for a hook to raise. All but the first leave the outcome unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// The kernel's own "nothing happened".
    NotExecuted,
    Timeout,
    Generic,
    ConnectionRefused,
    ConnectionReset,
    /// The language's error for a bad value.
    BadValue,
    /// Whatever ordinary error handling does not catch: a panic, an interrupt.
    Panic,
    /// One of the kernel's own errors, as from a nested call.
    KernelError,
    /// Another error, which has `NotExecuted` for its cause and in its message.
    WrapsNotExecuted,
    BrokenPipe,
    NoSuchHost,
    PermissionDenied,
    /// A missing key or file.
    NotFound,
    /// A programming error, such as a value of the wrong type.
    Bug,
    Cancelled,
    /// A request to end the program, where that is an exception.
    Exit,
    /// One of the kernel's own refusals, as from a nested call.
    KernelRefusal,
}

/// A POST to `http://127.0.0.1:PORT/`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpStep {
    pub port: u16,
    pub via: Via,
    pub timeout_ms: u64,
    /// The body is `{}` and this many spaces.
    #[serde(default)]
    pub padding: usize,
}

/// What carries a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    /// The transport's one-shot call. An error status is an error.
    OneShot,
    /// As `one_shot`, from a thread that the executor starts and joins.
    Thread,
    /// The transport's connection object for this port, kept until the next `open`.
    Kept,
    /// A socket opened without the transport. If the transport adopts sockets, the kept
    /// connection is given this one; if not, later requests to the port also go without it.
    Foreign,
}
