//! Starting and stopping a gate's workers.

use ctrlrun_model::internal::{Event, Worker};

use super::{GateSandbox, LONG_LEASE, WORKERS};
use crate::cleanup::{ScratchFolder, Watchdog};
use crate::error::{Error, Result};
use crate::gate::Placeholder;
use crate::gate::store::Store;
use crate::gate::template::Values;
use crate::gate::worker::GateWorker;

/// A start may compile or migrate, so it gets this many times as long as a reply.
const REPLIES_TO_A_START: u32 = 3;

impl GateSandbox<'_> {
    /// New workers, on an empty store and an empty `{dir}`.
    pub fn start_anew(&mut self) -> Result {
        self.stop_workers()?;
        self.workers.clear();
        (self.store, self.folder, self.asked_for) = (Store::None, None, 0);
        let folder = ScratchFolder::for_grading()?;
        self.store = self.server.create(folder.path())?;
        let values = Values::default()
            .with(Placeholder::Dir, folder.path().display().to_string())
            .with(Placeholder::Remote, self.remote_url.clone());
        let watchdog = Watchdog::of_folder(folder.path())?;
        self.folder = Some((folder, watchdog));
        for worker in WORKERS {
            let links = (&self.mailbox, self.runtime.handle());
            self.workers.push(GateWorker::new(
                worker,
                (&self.gate, &self.store),
                values.clone(),
                links,
            )?);
        }
        self.start_workers()
    }

    /// New workers on the same store, with this `{lease}` in seconds, or with the long one.
    pub fn restart_workers(&mut self, lease: Option<u64>) -> Result {
        self.lease = lease.unwrap_or(LONG_LEASE);
        if self.workers.is_empty() {
            return self.start_anew();
        }
        self.stop_workers()?;
        self.start_workers()
    }

    /// One after the other: two that make their tables at once can fail for that alone.
    fn start_workers(&mut self) -> Result {
        WORKERS.into_iter().try_for_each(|worker| self.start_worker(worker))
    }

    fn stop_workers(&mut self) -> Result {
        (0..self.workers.len()).try_for_each(|worker| self.stop_worker(Worker(worker)))
    }

    /// A timer that would send a failed request again, and a queue, are given their time first.
    pub(super) fn stop_worker(&mut self, worker: Worker) -> Result {
        let since = self.recorder.last_mishap.map_or(self.drain, |at| at.elapsed());
        let queued = self.lag.saturating_sub(self.recorder.last_response.elapsed());
        self.serve(self.drain.saturating_sub(since).max(queued), |_| Ok(false))?;
        self.workers[worker.0].kill();
        self.recorder.abandon(worker);
        Ok(())
    }

    fn start_worker(&mut self, worker: Worker) -> Result {
        self.recorder.note_start(worker, self.lease != LONG_LEASE);
        self.workers[worker.0].spawn(self.lease)?;
        let (limit, mut is_ready) = (self.patience * REPLIES_TO_A_START, false);
        self.serve(limit, |it| {
            is_ready = it.workers[worker.0].is_ready();
            Ok(is_ready || it.workers[worker.0].is_gone())
        })?;
        if is_ready {
            return Ok(());
        }
        let (what, help) = if self.workers[worker.0].is_gone() {
            (
                "ended before it was ready".into(),
                "its stderr may say why; `start` runs in the gate file's folder, and has to stay in the foreground",
            )
        } else {
            (
                format!("was not ready after {} s", limit.as_secs()),
                "it has to listen on 127.0.0.1 at `{port}`, or speak MCP on stdio; a slow one needs a longer --driver-timeout",
            )
        };
        let lines = format!("{}\n  help:     {help}", self.last_lines(worker));
        self.workers[worker.0].kill();
        Err(Error::Failed(format!("worker {} {what}\n{lines}", worker.0 + 1)))
    }

    pub(super) fn last_lines(&self, worker: Worker) -> String {
        match &self.workers[worker.0].last_lines()[..] {
            [] => "  stderr:   nothing".into(),
            lines => format!("  stderr:   {}", lines.join("\n            ")),
        }
    }

    /// Gives a worker a new process, as a supervisor would.
    pub fn restart(&mut self, worker: Worker) -> Result {
        self.end_worker(worker);
        self.recorder.record_in_open(&Event::Restarted(worker));
        self.start_worker(worker)
    }
}
