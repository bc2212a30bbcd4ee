//! The gate under test, as something that starts workers.

use std::io;
use std::sync::mpsc::Sender;

use ctrlrun_model::internal::StepId;
use ctrlrun_model::internal::protocol::Request;

use crate::process::Process;
use crate::remote::Message;

pub trait Subject: Send + Sync {
    fn start_worker(&self) -> io::Result<Box<dyn WorkerProcess>>;
}

/// A running worker. Dropping it kills it, and whatever it started.
pub trait WorkerProcess: Send {
    /// Has the reply to this request, or the reason that none will come, go to `mailbox`.
    fn await_reply(&mut self, id: StepId, mailbox: &Sender<Message>);

    /// Sends a request whose reply is awaited, without waiting.
    fn send(&mut self, request: &Request) -> io::Result<()>;

    /// Tells it that no request will follow, so that it finishes its work and exits.
    fn close(&mut self);

    fn process(&mut self) -> &mut Process;
}
