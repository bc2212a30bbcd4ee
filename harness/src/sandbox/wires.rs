//! The workers' ways to the store, and what has been seen on each.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use ctrlrun_model::internal::protocol::{Capability, Op};
use ctrlrun_model::internal::{Fault, Step, Worker};

use super::Sandbox;
use crate::error::{Error, Result};
use crate::mutex::lock;
use crate::store::Proxied;
use crate::wire::{Statement, Tap};

/// A worker that makes one statement this often, while another is late, is waiting for that one.
const REPEATS_OF_A_WAIT: usize = 3;

/// A tap, and what the sandbox keeps of the statements that pass it.
#[derive(Clone)]
pub(super) struct Watch {
    pub tap: Arc<Tap>,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    struck: Option<Statement>,
    /// The shapes that have come before any tear of their round. A polling thread's are among them.
    usual: HashSet<String>,
    /// Since a tear, how often each other shape has come.
    unusual: Option<HashMap<String, usize>>,
}

impl Seen {
    fn note(&mut self, statement: &Statement, fault: Option<Fault>) {
        match &mut self.unusual {
            _ if self.usual.contains(&statement.shape) => {}
            Some(counts) => *counts.entry(statement.shape.clone()).or_default() += 1,
            None => drop(self.usual.insert(statement.shape.clone())),
        }
        if fault.is_some() {
            self.struck = Some(statement.clone());
            self.unusual = (fault != Some(Fault::Hold)).then(HashMap::new);
        }
    }
}

impl Watch {
    pub fn new() -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        let noted = Arc::clone(&seen);
        let tap = Tap::new(move |statement, fault| lock(&noted).note(statement, fault));
        Self { tap: Arc::new(tap), seen }
    }

    /// The statement that the last plan took.
    pub fn struck(&self) -> Option<Statement> {
        lock(&self.seen).struck.take()
    }

    pub fn has_seen_any(&self) -> bool {
        !lock(&self.seen).usual.is_empty()
    }

    /// Whether the worker keeps asking what became of a late statement.
    pub fn is_asked_after(&self) -> bool {
        lock(&self.seen).unusual.iter().flatten().any(|(_, count)| *count >= REPEATS_OF_A_WAIT)
    }

    /// Takes what comes from now on for no consequence of a tear.
    pub fn forget_tear(&self) {
        lock(&self.seen).unusual = None;
    }
}

pub(super) struct Wire {
    pub way: Proxied,
    pub watch: Watch,
}

/// What tells a step's statements from those of a background thread.
pub(super) fn mark_of(step: &Step) -> Option<String> {
    match &step.op {
        Op::Answer(answer) => Some(answer.approval.clone()),
        Op::Resolve { effect_key, .. } => Some(effect_key.clone()),
        _ => step.terms.key.clone().or_else(|| step.call()?.approval.clone()),
    }
}

impl Sandbox {
    /// The URL at which a worker is to open the store. On the shared format only tears need the
    /// wire, and they are all in the second worker.
    pub(super) fn store_url(&mut self, worker: Worker) -> Result<String> {
        let is_spared = worker != Worker::SECOND && self.shared().can(Capability::StoreFormat);
        if !self.settings.is_wired || is_spared {
            return Ok(self.store.url());
        }
        if !self.wires.contains_key(&worker) {
            let watch = Watch::new();
            let way = self.store.wire(Arc::clone(&watch.tap))?;
            self.wires.insert(worker, Wire { way, watch });
        }
        Ok(self.store.url_through(&self.wire(worker)?.way.proxy))
    }

    pub(super) fn wire(&self, worker: Worker) -> Result<&Wire> {
        let wire = self.wires.get(&worker).filter(|_| self.settings.is_wired);
        wire.ok_or_else(|| Error::failed("the store is not behind the grader's proxy"))
    }

    /// Whether workers were sent to the wire, and none has ever come to it.
    pub fn is_wire_unreached(&self) -> bool {
        let is_unreached = |wire: &Wire| !wire.way.backends.was_reached();
        self.settings.is_wired && !self.wires.is_empty() && self.wires.values().all(is_unreached)
    }
}
