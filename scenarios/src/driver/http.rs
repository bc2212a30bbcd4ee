//! Requests that an executor makes through the kernel's transport.

use std::collections::HashMap;
use std::time::Duration;

use ctrlrun_kernel::transport::{Client, Connection, Request};
use ctrlrun_kernel::{BoxError, block_on};

use ctrlrun_model::internal::protocol::{HttpStep, Via};

#[derive(Default)]
pub struct Http {
    kept: HashMap<u16, Connection>,
    unsupported: Option<&'static str>,
}

impl Http {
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

    /// Why the last steps could not be made, if they could not.
    pub fn take_unsupported(&mut self) -> Option<&'static str> {
        self.unsupported.take()
    }

    async fn request(&mut self, step: &HttpStep) -> Result<(), BoxError> {
        let client = Client::new().with_timeout(Duration::from_millis(step.timeout_ms));
        let body = format!("{{}}{}", " ".repeat(step.padding));
        let request = Request::post(format!("http://127.0.0.1:{}/", step.port)).body(body)?;
        let reply = match step.via {
            Via::Kept => {
                self.kept.entry(step.port).or_insert(client.connection()).send(request).await?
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
