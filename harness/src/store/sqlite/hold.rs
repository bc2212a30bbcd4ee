//! Holding a racer on SQLite.
//!
//! The grader steps the racer from hook call to hook call, holding the write lock in between. When
//! the racer queues for the lock it has read and not written, and SIGSTOP keeps it there. A signal
//! does not pass through a relay such as `ssh`, so the hold counts only once it is proved.

use std::time::{Duration, Instant};

use ctrlrun_model::internal::{Step, StepId, Worker};
use nix::sys::signal::Signal;

use super::File;
use crate::activity::{Activity, activity, has_open};
use crate::dispatcher::{Dispatcher, FAST_POLL, Hold, SLOW_POLL};
use crate::error::{Error, Result};
use crate::store::{Span, Window};

/// A racer that neither runs nor calls a hook for this long is taken to be queued, where no sleep
/// shows. SQLite's own busy handler tries again after 100 ms at most.
const STILLNESS: Duration = Duration::from_millis(400);

/// A racer that was sent SIGSTOP, and how far it had got.
pub struct Stopped {
    worker: Worker,
    id: StepId,
    progress: usize,
}

impl Stopped {
    /// Lets it go on. Fails if it had done so by itself.
    pub fn resume(self, via: &mut Dispatcher) -> Result {
        let Some(process) = via.process(self.worker) else { return Ok(()) };
        process.signal(Signal::SIGCONT);
        if via.is_busy(self.worker) && via.pending(self.id).progress != self.progress {
            return Err(not_held());
        }
        Ok(())
    }
}

fn not_held() -> Error {
    Error::Unsupported(
        "no race could be forced: SIGSTOP does not reach a driver behind a relay, which races \
         on SQLite need. Start it directly, or give --store-url a Postgres URL"
            .into(),
    )
}

pub fn hold(
    file: &mut File,
    via: &mut Dispatcher,
    window: Window,
    racer: Step,
) -> Result<(StepId, bool)> {
    let mut locked = window.span == Span::Admission && file.try_lock()?;
    let worker = racer.worker;
    let id = via.send(racer, Hold::Everything)?;
    let tree = via.process(worker).map(|process| process.tree()).unwrap_or_default();
    let mut passed = 0;
    loop {
        if locked && comes_to_queue(file, via, id, &tree)? {
            if passed == window.index {
                return stop(file, via, id).map(|()| (id, true));
            }
            passed += 1;
            file.unlock()?;
        }
        via.until_rest(id)?;
        let pending = via.pending(id);
        let in_span = pending.has_executed == (window.span == Span::Settlement);
        if pending.reply.is_some() || (window.span == Span::Admission && !in_span) {
            file.unlock()?;
            return Ok((id, false));
        }
        // The lock is taken already if the racer calls the hook from inside a write.
        locked = in_span && file.try_lock()?;
        via.let_go(id, Hold::Everything);
    }
}

/// Whether the racer came to wait for the write lock before it called a hook or replied.
pub fn comes_to_queue(file: &File, via: &mut Dispatcher, id: StepId, tree: &[u32]) -> Result<bool> {
    let mut still_since = Instant::now();
    via.until(id, FAST_POLL, |via, silent| {
        // Most steps end in a hook call at once, which is cheaper to wait for than to look for.
        if !silent || via.pending(id).rests() {
            return Ok(via.pending(id).rests());
        }
        let states: Vec<_> = tree.iter().map(|pid| (*pid, activity(*pid))).collect();
        if states.iter().any(|(_, state)| *state == Activity::Running) {
            still_since = Instant::now();
            return Ok(false);
        }
        // A relay may sleep too.
        let waits =
            |(pid, state): &(u32, _)| *state == Activity::Sleeping && has_open(*pid, &file.path);
        Ok(states.iter().any(waits) || still_since.elapsed() > STILLNESS)
    })?;
    Ok(!via.pending(id).rests())
}

fn stop(file: &mut File, via: &mut Dispatcher, id: StepId) -> Result {
    let pending = via.pending(id);
    pending.hold = Hold::Nothing;
    let (worker, progress) = (pending.step.worker, pending.progress);
    let Some(process) = via.process(worker) else { return Err(not_held()) };
    process.signal(Signal::SIGSTOP);
    let mut users = process.tree();
    users.retain(|pid| has_open(*pid, &file.path));
    file.stopped = Some(Stopped { worker, id, progress });

    // The signal takes a moment, in which the racer must not get the lock.
    let are_stopped = |_: &mut _| users.iter().all(|pid| activity(*pid) == Activity::Stopped);
    let is_proved =
        !users.is_empty() && via.serve_for(5 * STILLNESS, FAST_POLL / 4, are_stopped)?;
    if is_proved {
        return file.unlock();
    }
    // Where `/proc` shows nothing, the proof is that the racer leaves a free lock alone.
    let before = file.data_version()?;
    file.unlock()?;
    let moved =
        via.serve_for(2 * STILLNESS, SLOW_POLL, |via| via.pending(id).progress != progress)?;
    let is_free = file.try_lock()?;
    file.unlock()?;
    if moved || !is_free || file.data_version()? != before { Err(not_held()) } else { Ok(()) }
}
