//! The gate under test, as something that starts workers.

use std::io;
use std::sync::mpsc::Sender;

use ctrlrun_model::internal::protocol::Request;

use crate::process::Process;
use crate::remote::Message;

pub trait Subject: Send + Sync {
    fn start_worker(&self) -> io::Result<Box<dyn WorkerProcess>>;
}

/// A running worker. Dropping it kills it, and whatever it started.
pub trait WorkerProcess: Send {
    /// Sends a request, without waiting. Its reply, or the reason that none will come, goes to
    /// `mailbox`.
    fn send(&mut self, request: &Request, mailbox: &Sender<Message>) -> io::Result<()>;

    /// Tells it that no request will follow, so that it finishes its work and exits.
    fn close(&mut self);

    fn process(&mut self) -> &mut Process;
}
