//! A sandbox: the subject's workers, with a store and a remote of their own.
//!
//! It plays one scenario at a time, and is kept for the next, since starting a worker can be slow.

mod faults;
mod kernels;
mod races;
mod tears;
mod wires;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ctrlrun_model::internal::protocol::{Capability, Hook, Instruction, Kind, Op, Records, Reply};
use ctrlrun_model::internal::{Arrival, Change, Event, History, Origin, Step, StepId, Worker};
use jiff::{SignedDuration, Timestamp};

pub use faults::Damage;
pub use kernels::Settings;
pub use tears::{Tearing, Torn};

use crate::anchors::AnchorProvider;
use crate::clock::Clock;
use crate::dispatcher::{Dispatcher, FAST_POLL, Hold, SLOW_POLL};
use crate::error::{Error, Result};
use crate::shared::Shared;
use crate::store::{Backend, Format, ScratchStore};
use races::Race;
use wires::Wire;

pub const LEASE: SignedDuration = SignedDuration::from_mins(5);
pub const APPROVAL_TTL: SignedDuration = SignedDuration::from_mins(15);
/// The workers that outlive a scenario. Few use more.
pub const KEPT_WORKERS: usize = 2;
/// A step that is silent for this long, and for many times the slowest call, is waiting.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

pub struct Sandbox {
    // Declared first, so that the workers are killed before their store is removed.
    dispatcher: Dispatcher,
    race: Race,
    wires: HashMap<Worker, Wire>,
    store: Box<dyn ScratchStore>,
    settings: Settings,
    /// Whether a kernel has opened the store since it was emptied.
    is_used: bool,
    /// The statements that undo the damage done to the store, while there is some.
    repair: Option<String>,
    kept_workers: usize,
}

impl Sandbox {
    pub fn new(shared: Arc<Shared>, backend: &dyn Backend, settings: Settings) -> Result<Self> {
        let (dispatcher, store) = (Dispatcher::new(shared)?, backend.create()?);
        Ok(Self {
            dispatcher,
            race: Race::default(),
            wires: HashMap::new(),
            store,
            settings,
            is_used: false,
            repair: None,
            kept_workers: KEPT_WORKERS,
        })
    }

    pub fn shared(&self) -> &Shared {
        &self.dispatcher.shared
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn store(&mut self) -> &mut dyn ScratchStore {
        &mut *self.store
    }

    pub fn provider(&self) -> &AnchorProvider {
        &self.dispatcher.provider
    }

    /// `what` is what the history says that the anchor provider does.
    pub fn change_anchors(&mut self, what: &str, change: impl FnOnce(&mut AnchorProvider)) {
        self.record(Event::Anchoring(what.into()));
        change(&mut self.dispatcher.provider);
    }

    pub fn is_used(&self) -> bool {
        self.is_used
    }

    pub fn history(&self) -> &History {
        &self.dispatcher.history
    }

    /// Records something that was done to the subject by other means.
    pub fn record(&mut self, event: Event) {
        self.dispatcher.record(event);
    }

    /// Takes the events from this place on out of the history. Their steps must have ended.
    pub fn forget_from(&mut self, place: usize) {
        self.dispatcher.history.events.truncate(place);
    }

    /// Starts a history, on an empty store. A subject with a real clock is never told the time.
    pub fn begin(&mut self, origin: Option<Origin>, settings: Settings, now: Timestamp) -> Result {
        let is_real = self.shared().can(Capability::RealClock);
        self.dispatcher.clock =
            if is_real { Clock::Real(SignedDuration::ZERO) } else { Clock::Injected(now) };
        (self.settings, self.dispatcher.lease) = (settings, LEASE);
        self.dispatcher.history = History { origin, events: Vec::new() };
        self.wipe()
    }

    /// Ends every step that is still in flight, and every hold.
    pub fn settle(&mut self) -> Result {
        let abandoned = self.dispatcher.abandon_steps(2 * self.wait_that_shows());
        self.end_hold().and(self.deliver_late_write()).and(self.repair_store()).and(abandoned)
    }

    /// Has this many workers outlive each history.
    pub fn keep_workers(&mut self, workers: usize) {
        self.kept_workers = workers;
    }

    /// Ends the history. An arrival that comes later is a stray.
    pub fn end(&mut self) -> History {
        self.dispatcher.kill_owing_workers();
        self.dispatcher.workers.close(|it| it.worker.0 >= self.kept_workers);
        std::mem::take(&mut self.dispatcher.history)
    }

    /// Ends the workers, once they have been quiet for this long, and takes in all that they did.
    pub fn drain(&mut self, quiet: Duration) -> Result {
        self.dispatcher.drain(quiet)
    }

    /// The arrivals that came after their history had ended.
    pub fn take_strays(&mut self) -> Vec<Arrival> {
        std::mem::take(&mut self.dispatcher.strays)
    }

    pub fn empty_store(&mut self) -> Result {
        if self.is_used {
            self.settle()?;
            self.wipe()?;
            self.record(Event::StoreEmptied);
        }
        Ok(())
    }

    fn wipe(&mut self) -> Result {
        let is_shared = self.shared().can(Capability::StoreFormat);
        self.dispatcher.kill_owing_workers();
        self.dispatcher.workers.outdate_kernels();
        self.dispatcher.provider = AnchorProvider::default();
        self.is_used = false;
        self.repair_store()?;
        self.store.empty(if is_shared { Format::Shared } else { Format::Private })
    }

    pub fn configure(&mut self, change: Change) -> Result {
        let settings = &mut self.settings;
        match change.clone() {
            Change::Restart => {}
            Change::Policy { files, .. } => settings.files = files,
            Change::Environment(name) => settings.environment = name,
            Change::Identity(identity) => settings.identity = Some(identity),
            Change::VerifiesApprovers(on) => settings.verifies_approvers = on,
            Change::RequiresApprovedPolicy(on) => settings.requires_approved_policy = on,
            Change::Lease(lease) => self.dispatcher.lease = lease,
            Change::RealClock(shift) => self.dispatcher.clock = Clock::Real(shift),
            Change::Wired => settings.is_wired = true,
            Change::Upstream(name) => settings.upstream = name,
        }
        self.dispatcher.workers.outdate_kernels();
        self.record(Event::Configured(change));
        Ok(())
    }

    /// What the subject's clock shows.
    pub fn now(&self) -> Timestamp {
        self.dispatcher.clock.now()
    }

    pub fn lease(&self) -> SignedDuration {
        self.dispatcher.lease
    }

    pub fn has_injected_clock(&self) -> bool {
        matches!(self.dispatcher.clock, Clock::Injected(_))
    }

    pub fn set_clock(&mut self, now: Timestamp) -> Result {
        if !self.has_injected_clock() {
            return Err(Error::Unsupported(
                "it moves the clock, and the driver declares `real_clock`".into(),
            ));
        }
        if now != self.now() {
            self.dispatcher.clock = Clock::Injected(now);
            self.record(Event::ClockSet(now));
        }
        Ok(())
    }

    /// Lets real time pass.
    pub fn wait(&mut self, time: SignedDuration) -> Result {
        self.record(Event::Waited(time));
        self.dispatcher.serve_for(time.unsigned_abs(), SLOW_POLL, |_| false).map(drop)
    }

    /// The records of a store in the subject's own format, as its driver gives them.
    pub fn read_records(&mut self) -> Result<Records> {
        let idle = (0..).map(Worker).find(|worker| !self.dispatcher.is_busy(*worker));
        let id =
            self.start(Step::new(Op::Read {}).on(idle.unwrap_or(Worker::FIRST)), Hold::Nothing)?;
        let unread = |why| Error::failed(format!("the driver could not read its records: {why}"));
        let reply = self.finish(id)?.map_err(|problem| unread(problem.message))?;
        serde_json::from_value(reply.into()).map_err(|why| unread(why.to_string()))
    }

    /// Sends a step, beside any that are in flight in its worker, or inside the one that it names.
    pub fn start(&mut self, step: Step, hold: Hold) -> Result<StepId> {
        if step.inside.is_some() {
            self.shared().require(Capability::Nested)?;
        } else {
            self.ready(&[step.worker])?;
            if self.dispatcher.has_in_flight(step.worker) {
                self.shared().require(Capability::Concurrent)?;
            }
        }
        self.dispatcher.send(step, hold)
    }

    /// Waits until the step has replied or is held at a hook, or else until `limit`. Says which.
    pub fn until_rest(&mut self, id: StepId, limit: Option<Instant>) -> Result<bool> {
        let (began, patience) = (Instant::now(), self.shared().patience());
        let is_over = |via: &mut Dispatcher| {
            via.pending(id).rests() || limit.is_some_and(|it| Instant::now() > it)
        };
        // The step may come to wait for a racer's lock, or for a write that the wire makes late.
        while self.store.may_block() || self.holds_at_a_tap() || self.settings.is_wired {
            if self.dispatcher.serve_for(8 * FAST_POLL, 8 * FAST_POLL, is_over)? {
                return Ok(self.dispatcher.pending(id).rests());
            }
            if began.elapsed() > patience {
                return Err(self.dispatcher.time_out(id));
            }
            self.unblock_rival(began.elapsed())?;
            self.unblock_late_write(began.elapsed())?;
        }
        self.dispatcher.until(id, SLOW_POLL, |via, _| Ok(is_over(via)))?;
        Ok(self.dispatcher.pending(id).rests())
    }

    /// How long a step has to be silent to show that it waits for something.
    pub fn wait_that_shows(&self) -> Duration {
        SHORTEST_WAIT.max(10 * self.dispatcher.slowest).min(self.shared().patience() / 2)
    }

    pub fn is_held(&mut self, id: StepId) -> bool {
        self.dispatcher.pending(id).is_held()
    }

    pub fn let_go(&mut self, id: StepId, next: Hold) {
        self.dispatcher.let_go(id, next);
    }

    /// Changes what a provider of a step in flight answers from now on.
    pub fn change_provider(&mut self, id: StepId, hook: Hook, instruction: Instruction) {
        self.record(Event::ProviderChanged(id, hook, instruction.clone()));
        self.dispatcher.pending(id).step.providers.insert(0, (hook, instruction));
    }

    /// Lets a step run to its end.
    pub fn finish(&mut self, id: StepId) -> Result<Reply> {
        self.let_go(id, Hold::Nothing);
        self.until_rest(id, None)?;
        match self.dispatcher.collect(id).expect("a step that is not held rests only at its reply")
        {
            Err(problem) if problem.kind == Kind::Unsupported => Err(Error::Unsupported(format!(
                "the driver does not support a step: {}",
                problem.message
            ))),
            reply => Ok(reply),
        }
    }

    /// Stops waiting for a step. Whatever it does later is recorded.
    pub fn leave_waiting(&mut self, id: StepId) {
        self.dispatcher.leave_waiting(id);
    }
}
