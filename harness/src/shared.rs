//! What all the sandboxes of a run share: the subject, what it can do, and the run's counters.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ctrlrun_model::internal::protocol::Capability;

use crate::error::{Error, Result};
use crate::subject::Subject;

pub struct Shared {
    pub(crate) subject: Box<dyn Subject>,
    /// How long a worker may take over one reply.
    patience: Duration,
    pub(crate) interrupted: Arc<AtomicBool>,
    pub(crate) declared: OnceLock<Vec<Capability>>,
    /// Those of [`Capability::PROBED`] that were seen to work.
    pub(crate) working: OnceLock<Vec<Capability>>,
    pub(crate) timeouts: AtomicU64,
    pub(crate) requests: AtomicU64,
}

impl Shared {
    pub fn new(
        subject: Box<dyn Subject>,
        patience: Duration,
        interrupted: Arc<AtomicBool>,
    ) -> Self {
        let (declared, working, timeouts, requests) = Default::default();
        Self { subject, patience, interrupted, declared, working, timeouts, requests }
    }

    pub(crate) fn declares(&self, capability: Capability) -> bool {
        self.declared.get().is_some_and(|all| all.contains(&capability))
    }

    /// Whether the subject can do this. Before its first handshake it can do nothing, and a
    /// capability that is probed counts only once its first kernel is open.
    pub fn can(&self, capability: Capability) -> bool {
        if Capability::PROBED.contains(&capability) {
            return self.working.get().is_some_and(|all| all.contains(&capability));
        }
        // A store that the grader can read has records, whatever its driver says.
        let implied = capability == Capability::Records && self.can(Capability::StoreFormat);
        implied || self.declares(capability)
    }

    /// Fails as unsupported, and says why, unless the subject can do this.
    pub fn require(&self, capability: Capability) -> Result {
        if self.can(capability) {
            return Ok(());
        }
        Err(Error::Unsupported(if self.declares(capability) {
            format!(
                "the driver declares `{capability}`, but a `ping` did not show it to work, as \
                 behind a relay that passes on one request at a time"
            )
        } else {
            format!("the driver lacks the capability `{capability}`")
        }))
    }

    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// How often a worker has not replied in time.
    pub fn timeouts(&self) -> u64 {
        self.timeouts.load(Ordering::Relaxed)
    }
}
