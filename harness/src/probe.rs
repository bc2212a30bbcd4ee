//! Whether a second request gets through while a first is in flight.
//!
//! A relay may pass on its driver's `concurrent` and `nested`, and yet take one request at a time.
//! A `ping` never touches the kernel, so no fault of the kernel's can switch these off.

use std::time::Duration;

use ctrlrun_model::internal::protocol::{Capability, Hook, Op};
use ctrlrun_model::internal::{Step, StepId, Worker};

use crate::dispatcher::{Dispatcher, Hold, SLOW_POLL};
use crate::error::{Error, Result};

/// Only a relay waits this out. A driver that has opened its store needs a thousandth of it.
const DEADLINE: Duration = Duration::from_secs(3);

/// If it does not work, the worker is left with no process.
pub fn works(via: &mut Dispatcher, worker: Worker, capability: Capability) -> Result<bool> {
    match overlap(via, worker, capability == Capability::Nested) {
        Ok(true) => Ok(true),
        Err(Error::Interrupted) => Err(Error::Interrupted),
        Ok(false) | Err(_) => {
            via.discard(worker);
            Ok(false)
        }
    }
}

fn overlap(via: &mut Dispatcher, worker: Worker, is_nested: bool) -> Result<bool> {
    let ping = Step::new(Op::Ping {}).on(worker);
    let first = via.send(ping.clone(), Hold::At(Hook::Ping))?;
    if !is_held(via, first)? {
        return Ok(false);
    }
    let inside = is_nested.then_some(first);
    let second = via.send(Step { inside, ..ping }, Hold::At(Hook::Ping))?;
    Ok(is_held(via, second)? && succeeds(via, second)? && succeeds(via, first)?)
}

fn rests(via: &mut Dispatcher, id: StepId) -> Result<bool> {
    via.serve_for(DEADLINE.min(via.shared.patience()), SLOW_POLL, |via| via.pending(id).rests())
}

fn is_held(via: &mut Dispatcher, id: StepId) -> Result<bool> {
    Ok(rests(via, id)? && via.pending(id).is_held())
}

fn succeeds(via: &mut Dispatcher, id: StepId) -> Result<bool> {
    via.let_go(id, Hold::Nothing);
    Ok(rests(via, id)? && via.collect(id).is_some_and(|reply| reply.is_ok()))
}
