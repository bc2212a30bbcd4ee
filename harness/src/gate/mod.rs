//! A gate that a gate file describes: the grader is the client in front of its workers, and the
//! provider behind them.

mod client;
mod description;
mod remote;
mod sandbox;
mod store;
mod template;
mod worker;

use ctrlrun_model::internal::{Fault, StepId, Worker};

pub use client::Response;
pub use description::{
    Approval, Body, Calls, Elicitation, Gate, Mcp, RemoteSettings, Request, StoreKind,
};
pub use remote::Received;
pub use sandbox::{Act, Action, GateSandbox, Move, Question, Rerun, Rest, Sent, WORKERS};
pub use store::StoreServer;
pub use template::{Json, Placeholder, Template};

use crate::wire::Statement;

/// Something that happened on another thread. One thread records them all, in the order they came.
enum Message {
    Response(StepId, Result<Response, String>),
    Received(remote::Received, remote::Caller),
    Statement(Worker, Statement, Option<Fault>),
}

type Mailbox = std::sync::mpsc::Sender<Message>;
