//! What can be done to a gate: holds and tears on the wire, kills, and a store that is away.

use std::time::Duration;

use ctrlrun_model::internal::{Event, Release, Worker};

use super::GateSandbox;
use crate::error::Result;
use crate::wire::Point;

impl GateSandbox<'_> {
    /// Whether the plan of the worker's step has taken a statement.
    pub fn has_hit(&self, worker: Worker) -> bool {
        self.workers[worker.0].tap.has_hit()
    }

    /// Ends the worker's plan, and delivers what that held. Says where it struck.
    pub fn release(&mut self, worker: Worker) -> Option<Point> {
        let was_closed = self.workers[worker.0].tap.is_closed();
        self.take_in_messages();
        if let Some(id) = self.recorder.latest(worker).filter(|_| was_closed) {
            self.recorder.record(id, Event::Released(id, Release::AsPlanned));
        }
        let point = self.workers[worker.0].release();
        self.unmark_held(worker);
        point
    }

    /// Waits until the server has dealt with a late statement that was released, or waits itself.
    pub fn until_delivered(&mut self, worker: Worker, limit: Duration) -> Result {
        self.serve(limit, |it| {
            Ok(!it.workers[worker.0].tap.has_late_connection() || it.store.has_waiter()?)
        })
        .map(drop)
    }

    fn take_in_messages(&mut self) {
        self.messages.try_iter().for_each(|message| self.recorder.take_in(message));
    }

    /// Ends a worker's processes and its steps, with no mark on the histories.
    pub(super) fn end_worker(&mut self, worker: Worker) {
        self.workers[worker.0].kill();
        self.recorder.abandon(worker);
        self.unmark_held(worker);
    }

    fn unmark_held(&mut self, worker: Worker) {
        self.take_in_messages();
        self.recorder.each_recent(worker, |sent| sent.is_held = false);
    }

    /// SIGKILL, wherever the worker is. Says where its plan had struck.
    pub fn kill(&mut self, worker: Worker) -> Option<Point> {
        let point = self.workers[worker.0].tap.disarm();
        self.take_in_messages();
        self.recorder.record_in_open(&Event::Killed(worker));
        self.end_worker(worker);
        point
    }

    /// Takes the store away from every worker, or gives it back. Says false if it cannot be taken,
    /// as SQLite's lock cannot while the gate has it.
    pub fn set_store_down(&mut self, is_down: bool) -> Result<bool> {
        if is_down == self.is_store_down {
            return Ok(true);
        }
        if !self.store.set_locked(is_down)? {
            return Ok(false);
        }
        self.workers.iter().flat_map(|worker| &worker.proxy).for_each(|it| it.set_down(is_down));
        self.is_store_down = is_down;
        self.recorder.record_in_open(&if is_down { Event::StoreAway } else { Event::StoreBack });
        Ok(true)
    }
}
