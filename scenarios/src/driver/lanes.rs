//! The threads that serve requests side by side.
//!
//! A request takes the first one that is idle, so requests that come in turn share a thread, and
//! whatever a call leaves on it shows in the next.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, Scope};

use ctrlrun_model::internal::protocol::Request;

use super::operations::Driver;

type SharedOutput<'a> = &'a (dyn Fn(&str) -> io::Result<()> + Sync);

struct Lane {
    requests: Sender<Request>,
    is_busy: Arc<AtomicBool>,
}

/// Dropping it ends each thread, once that has replied.
pub struct Lanes<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    driver: &'env Driver,
    output: SharedOutput<'env>,
    lanes: Vec<Lane>,
}

impl<'scope, 'env> Lanes<'scope, 'env> {
    pub fn new(
        scope: &'scope Scope<'scope, 'env>,
        driver: &'env Driver,
        output: SharedOutput<'env>,
    ) -> Self {
        Self { scope, driver, output, lanes: Vec::new() }
    }

    pub fn start(&mut self, request: Request) -> io::Result<()> {
        let idle = self.lanes.iter().position(|lane| !lane.is_busy.load(SeqCst));
        let at = idle.map_or_else(|| self.add(), Ok)?;
        self.lanes[at].is_busy.store(true, SeqCst);
        // A thread ends early only if it could not write.
        self.lanes[at].requests.send(request).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn add(&mut self) -> io::Result<usize> {
        let (requests, taken) = mpsc::channel();
        let lane = Lane { requests, is_busy: Arc::default() };
        let (driver, output, is_busy) = (self.driver, self.output, Arc::clone(&lane.is_busy));
        // As much as a main thread has: nested calls and deep arguments both need it.
        thread::Builder::new().stack_size(8 << 20).spawn_scoped(self.scope, move || {
            taken.into_iter().try_for_each(|request| {
                let reply = driver.reply(request, output);
                // Before the reply, which the next request may follow at once.
                is_busy.store(false, SeqCst);
                output(&reply)
            })
        })?;
        self.lanes.push(lane);
        Ok(self.lanes.len() - 1)
    }
}
