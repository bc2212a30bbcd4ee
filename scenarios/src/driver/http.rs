//! Requests that an executor makes through the kernel's transport.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use ctrlrun_harness::internal::lock;
use ctrlrun_kernel::transport::{Client, Connection, Request};
use ctrlrun_kernel::{BoxError, block_on};

use ctrlrun_model::internal::protocol::{HttpStep, Via};

/// The connection objects that outlast a call, by port.
pub type Kept = Mutex<HashMap<u16, Connection>>;

/// The requests of one call.
pub struct Http<'a> {
    kept: &'a Kept,
    /// Why they could not be made, if they could not.
    pub unsupported: Option<&'static str>,
}

impl<'a> Http<'a> {
    pub fn new(kept: &'a Kept) -> Self {
        Self { kept, unsupported: None }
    }

    pub async fn run(&mut self, steps: &[HttpStep]) -> Result<(), BoxError> {
        // Without the transport, the outcome would be this driver's own word.
        if steps.iter().any(|step| step.via == Via::Foreign) {
            return Err((*self.unsupported.insert("the transport adopts no socket")).into());
        }
        let mut last = Ok(());
        for step in steps {
            last = self.request(step).await;
        }
        last
    }

    async fn request(&mut self, step: &HttpStep) -> Result<(), BoxError> {
        let client = Client::new().with_timeout(Duration::from_millis(step.timeout_ms));
        let body = format!("{{}}{}", " ".repeat(step.padding));
        let request = Request::post(format!("http://127.0.0.1:{}/", step.port)).body(body)?;
        let reply = match step.via {
            Via::Kept => {
                let kept = lock(self.kept).remove(&step.port);
                let mut connection = kept.unwrap_or_else(|| client.connection());
                let reply = connection.send(request).await;
                lock(self.kept).insert(step.port, connection);
                reply?
            }
            Via::Thread => {
                let thread = std::thread::spawn(move || block_on(client.send(request)));
                thread.join().map_err(|_| "the thread panicked")??
            }
            Via::OneShot | Via::Foreign => client.send(request).await?,
        };
        if reply.status().is_success() { Ok(()) } else { Err(reply.status().to_string().into()) }
    }
}
