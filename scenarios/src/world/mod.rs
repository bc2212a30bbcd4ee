//! The world of one scenario: its drivers, its store, its clock and the remote that they call.
//!
//! Everything happens on the scenario's thread. It sends requests, and while it waits for a reply
//! it answers the knocks of every driver as their errands script.

mod approvals;
mod attempt;
mod flight;
mod operator;
mod outcome;
mod records;
mod tear;
mod window;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use ctrlrun_kernel::Decision;
use ctrlrun_reports::{Counterexample, Step};
use jiff::{SignedDuration, Timestamp};

pub use approvals::{Voice, approver, entitled, no, yes};
pub use attempt::{Attempt, Does, call, who};
pub use flight::{Errand, Hold, Ticket};
pub use outcome::{Outcome, Refusal};
pub use window::Span;

use crate::halt::{Checked, Halt};
use crate::process::{Launcher, Process};
use crate::protocol::{Capability, Hello, Identity, Kind, Op, Open, VERSION};
use crate::proxy::Proxy;
use crate::remote::Remote;
use crate::scratch::{Format, Scratch, Table};
use crate::solver::Case;
use crate::stage::Stage;

pub const LEASE: SignedDuration = SignedDuration::from_mins(5);
pub const APPROVAL_TTL: SignedDuration = SignedDuration::from_mins(15);
/// The smallest step that a store can tell.
pub const TICK: SignedDuration = SignedDuration::from_micros(1);
pub const SECOND: SignedDuration = SignedDuration::from_secs(1);
pub const YEAR: SignedDuration = SignedDuration::from_hours(24 * 370);
/// 2030-01-01, for a policy in which nothing runs at any time.
const SOME_DAY: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// What all the workers of a run share.
pub struct Shared {
    pub launcher: Launcher,
    pub capabilities: Vec<Capability>,
    pub folder: Box<Path>,
    /// How long a driver may take over one reply.
    pub patience: Duration,
    pub interrupted: Arc<AtomicBool>,
    pub timeouts: AtomicU64,
    pub requests: AtomicU64,
}

/// What one worker keeps from scenario to scenario.
pub struct Workbench {
    /// The drivers of the first two lanes, since starting one can be slow. They come first so
    /// that they are killed before their store is removed.
    pub idle: [Option<Process>; 2],
    pub remote: Remote,
    pub scratch: Scratch,
    pub proxy: Option<Proxy>,
}

/// A driver process of a scenario.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane(pub usize);

impl Lane {
    pub const FIRST: Self = Self(0);
    /// Another process on the same store, which shares no memory with the first.
    pub const OTHER: Self = Self(1);
}

#[derive(Default)]
struct Seat {
    process: Option<Process>,
    /// Whether its kernel was built from the current settings and store.
    current: bool,
}

/// How kernels are built.
#[derive(Clone)]
pub struct Settings {
    pub stage: Arc<Stage>,
    pub environment: String,
    pub identity: Option<Identity>,
    pub approver_identity: bool,
    pub require_approved_policy: bool,
    pub clock: Clock,
    /// Whether [`Lane::OTHER`] reaches Postgres through the proxy.
    proxied: bool,
}

#[derive(Clone, Copy)]
pub enum Clock {
    /// It stands at [`World::now`].
    Injected,
    /// The real one, shifted by this much.
    Real(SignedDuration),
}

pub struct World<'a> {
    shared: &'a Shared,
    bench: &'a mut Workbench,
    settings: Settings,
    pub now: Timestamp,
    start: Timestamp,
    seats: Vec<Seat>,
    flights: Vec<flight::Flight>,
    /// Whether a kernel has opened the store since it was emptied.
    used: bool,
    /// How often the remote was called since the scene was last reset.
    calls: usize,
    spare_cases: Option<Vec<Case>>,
    /// The id of the last receipt that a check has accounted for.
    claimed: serde_json::Value,
    /// How many windows or COMMITs the step under attack has, once an undisturbed run has shown it.
    openings: Option<usize>,
    steps: Vec<Step>,
    pub notes: Vec<String>,
}

/// Cases like this one under other keys, which all fit its budgets several times over.
pub fn spare_cases(stage: &Stage, case: &Case) -> Vec<Case> {
    const MOST: usize = 24;
    let roomy = |case: &Case| case.room >= 4 * MOST as u64;
    let siblings = if roomy(case) { stage.solver.siblings(case, MOST) } else { Vec::new() };
    siblings.into_iter().filter(roomy).collect()
}

impl Shared {
    pub fn can(&self, capability: Capability) -> bool {
        // A store that the grader can read has records, whatever its driver says.
        let implied = capability == Capability::Records && self.can(Capability::StoreFormat);
        implied || self.capabilities.contains(&capability)
    }

    /// What the deployment lacks to make this call and have it run.
    pub fn lacks_for(&self, case: &Case) -> Option<Capability> {
        let gated = case.decision == Decision::Approve;
        let used = [
            (Capability::Policy, gated || case.effect_key.is_none()),
            (Capability::Approvals, gated),
            (Capability::Approvers, gated && case.approvals_required > 1),
            (Capability::Authority, case.grant_id.is_some() && self.can(Capability::Policy)),
            (Capability::Tasks, case.proposal.task.is_some() && self.can(Capability::Policy)),
        ];
        used.into_iter().find(|(capability, used)| *used && !self.can(*capability)).map(|it| it.0)
    }
}

impl<'a> World<'a> {
    pub fn new(shared: &'a Shared, bench: &'a mut Workbench, stage: Arc<Stage>) -> Checked<Self> {
        let now = stage.solver.cases().first().map_or(SOME_DAY, |case| case.now);
        let settings = Settings {
            environment: stage.policy().environment().into(),
            stage,
            identity: None,
            approver_identity: false,
            require_approved_policy: false,
            clock: Clock::Injected,
            proxied: false,
        };
        let world = Self {
            shared,
            bench,
            settings,
            now,
            start: now,
            seats: Vec::new(),
            flights: Vec::new(),
            used: false,
            calls: 0,
            spare_cases: None,
            claimed: false.into(),
            openings: None,
            steps: Vec::new(),
            notes: Vec::new(),
        };
        world.bench.scratch.empty(world.format())?;
        Ok(world)
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.shared.can(capability)
    }

    pub fn can_play(&self, case: &Case) -> bool {
        self.shared.lacks_for(case).is_none()
    }

    /// Sets the clock, and has approvers verified or not, so that this case can run.
    pub fn adopt(&mut self, case: &Case) {
        (self.start, self.now) = (case.now, case.now);
        let verifies = self.can(Capability::Approvers)
            && (case.approvals_required > 1 || !case.roles.is_empty());
        if verifies != self.settings.approver_identity {
            self.configure(|settings| settings.approver_identity = verifies);
        }
    }

    fn format(&self) -> Format {
        if self.can(Capability::StoreFormat) { Format::Shared } else { Format::Private }
    }

    pub fn stage(&self) -> Arc<Stage> {
        Arc::clone(&self.settings.stage)
    }

    pub fn scratch(&mut self) -> &mut Scratch {
        &mut self.bench.scratch
    }

    /// A folder for files that drivers read.
    pub fn folder(&self) -> &Path {
        &self.shared.folder
    }

    pub fn calls(&self) -> usize {
        self.calls
    }

    /// Changes how kernels are built. Each driver builds a new one, on the same store, when it
    /// is next used.
    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.settings);
        self.seats.iter_mut().for_each(|seat| seat.current = false);
    }

    pub fn install(&mut self, stage: &Arc<Stage>, change: &str) {
        self.log("grader", format!("installs a policy in which {change}"));
        self.spare_cases = None;
        self.configure(|settings| settings.stage = Arc::clone(stage));
    }

    pub fn advance(&mut self, by: SignedDuration) {
        self.set_clock(self.now.saturating_add(by).unwrap_or(self.now));
    }

    pub fn set_clock(&mut self, now: Timestamp) {
        self.now = now;
        self.log("grader", format!("sets the clock to {now}"));
    }

    /// Starts again, on an empty store and at the first instant.
    pub fn start_over(&mut self) -> Checked {
        if self.used {
            let format = self.format();
            self.bench.scratch.empty(format)?;
            self.configure(|_| ());
            self.used = false;
            // What happened on another store would only obscure a counterexample.
            self.steps.clear();
        }
        (self.calls, self.now) = (0, self.start);
        Ok(())
    }

    /// A call like this one that nothing has touched: with another key, or else on a new store.
    pub fn another(&mut self, case: &Case) -> Checked<Case> {
        (self.calls, self.now) = (0, self.start);
        if !self.used || case.effect_key.is_none() {
            return Ok(case.clone());
        }
        let spare = self.spare_cases.get_or_insert_with(|| spare_cases(&self.settings.stage, case));
        match spare.pop() {
            Some(sibling) => Ok(sibling),
            None => self.start_over().map(|()| case.clone()),
        }
    }

    pub fn log(&mut self, lane: impl Into<String>, what: impl Into<String>) {
        self.steps.push(Step { lane: lane.into(), what: what.into(), outcome: String::new() });
    }

    /// Gives a lane a process that has shaken hands. Returns the handshake of a new one.
    pub fn greet(&mut self, lane: Lane) -> Checked<Option<Hello>> {
        let Some(ticket) = self.seat(lane)? else { return Ok(None) };
        self.handshake(ticket).map(Some)
    }

    fn seat(&mut self, lane: Lane) -> Checked<Option<Ticket>> {
        if self.seats.len() <= lane.0 {
            self.seats.resize_with(lane.0 + 1, Seat::default);
        }
        if self.seats[lane.0].process.is_some() {
            return Ok(None);
        }
        let pooled = self.bench.idle.get_mut(lane.0).and_then(Option::take);
        let is_new = pooled.is_none();
        let process = pooled.map_or_else(|| Process::spawn(&self.shared.launcher), Ok);
        let process = process.map_err(|why| Halt::error(format!("no driver started: {why}")))?;
        self.seats[lane.0] = Seat { process: Some(process), current: false };
        let hello = Errand::unlogged(Op::Hello { protocol: VERSION }, lane);
        is_new.then(|| self.send(hello)).transpose()
    }

    fn handshake(&mut self, ticket: Ticket) -> Checked<Hello> {
        let refused = |why| Halt::error(format!("the driver's handshake failed: {why}"));
        let reply = self.finish(ticket)?.reply.map_err(|problem| refused(problem.message))?;
        let hello: Hello =
            serde_json::from_value(reply.into()).map_err(|why| refused(why.to_string()))?;
        if hello.protocol != VERSION {
            return Err(refused(format!("it speaks protocol {}, not {VERSION}", hello.protocol)));
        }
        Ok(hello)
    }

    /// Has each of these lanes build its kernel, if it has none. They start side by side.
    pub fn ready(&mut self, lanes: &[Lane]) -> Checked {
        let greetings: Vec<_> =
            lanes.iter().map(|lane| self.seat(*lane)).collect::<Checked<_>>()?;
        for ticket in greetings.into_iter().flatten() {
            self.handshake(ticket)?;
        }
        for &lane in lanes {
            if !self.seats[lane.0].current {
                self.open(lane)?;
            }
        }
        Ok(())
    }

    fn open(&mut self, lane: Lane) -> Checked {
        let Settings { stage, environment, identity, clock, proxied, .. } = self.settings.clone();
        let store = match (&self.bench.scratch, &self.bench.proxy) {
            (Scratch::Postgres(schema), Some(proxy)) if proxied && lane == Lane::OTHER => {
                schema.url(Some(proxy.port))
            }
            (scratch, _) => scratch.url(),
        };
        let open = Open {
            store,
            files: stage.files.clone(),
            environment,
            remote: self.bench.remote.address.to_string(),
            lease_seconds: LEASE.as_secs() as u32,
            approval_ttl_seconds: APPROVAL_TTL.as_secs() as u32,
            clock_offset_us: match clock {
                Clock::Injected => 0,
                Clock::Real(offset) => offset.as_micros() as i64,
            },
            identity,
            approver_identity: self.settings.approver_identity,
            require_approved_policy: self.settings.require_approved_policy,
        };
        self.used = true;
        let ticket = self.send(Errand::unlogged(Op::Open(Box::new(open)), lane))?;
        let reply = self.finish(ticket)?.reply;
        self.seats[lane.0].current = reply.is_ok();
        reply.map(drop).map_err(|problem| match problem.kind {
            Kind::PolicyError => Halt::NotApplicable(format!(
                "the deployment cannot load the policy: {}",
                problem.message
            )),
            _ => Halt::error(format!("the driver could not open the store: {}", problem.message)),
        })
    }

    /// SIGKILL, wherever the driver is.
    pub fn kill(&mut self, lane: Lane) -> Checked {
        self.log("grader", format!("kills {lane} with SIGKILL"));
        self.seats[lane.0] = Seat::default();
        self.flights.retain(|flight| flight.lane != lane);
        self.close_window()
    }

    /// The steps so far, and what they left in the store.
    pub fn counterexample(
        &mut self,
        expected: String,
        observed: String,
    ) -> Checked<Counterexample> {
        self.abandon_flights();
        let steps = self.steps.clone();
        let mut rows = |table| Ok::<_, Halt>(self.records(table)?.unwrap_or_default());
        Ok(Counterexample {
            expected,
            observed,
            steps,
            receipts: rows(Table::Receipts)?,
            events: rows(Table::Events)?,
            effects: rows(Table::Effects)?,
            rerun: String::new(),
        })
    }

    /// A driver in the middle of a request is of no use to the next scenario.
    fn abandon_flights(&mut self) {
        for flight in std::mem::take(&mut self.flights) {
            self.seats[flight.lane.0] = Seat::default();
        }
        let _ = self.close_window();
    }
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        self.abandon_flights();
        for (idle, seat) in self.bench.idle.iter_mut().zip(self.seats.drain(..)) {
            *idle = seat.process.or(idle.take());
        }
    }
}

impl std::fmt::Display for Lane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "driver {}", self.0 + 1)
    }
}
