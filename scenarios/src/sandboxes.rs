//! The sandboxes of a run: how many there may be, and playing something in one so that trouble
//! with a scratch store is never taken for the subject's failure.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use ctrlrun_harness::internal::{Backend, KEPT_WORKERS, Sandbox, Settings, Shared, Table};
use ctrlrun_model::internal::protocol::Kind;
use ctrlrun_model::internal::{Arrival, Origin};
use jiff::Timestamp;

use crate::not_passed::{Checked, Level, NotPassed};
use crate::options::Options;
use crate::recording::{Recording, Rows};
use crate::solved_policy::SolvedPolicy;
use crate::trial::Trial;

/// After this many, the driver is taken to hang for good, and the rest is not waited for.
const MOST_TIMEOUTS: u64 = 3;
/// How often something is played while the scratch store is in trouble.
pub const MOST_TRIES: usize = 3;

pub struct Sandboxes<'a> {
    pub options: &'a Options,
    pub shared: Arc<Shared>,
    pub backend: &'a dyn Backend,
    settings: Settings,
    /// How often a store was found in trouble.
    store_troubles: AtomicU64,
}

/// One thread's sandbox, which is made when it is first needed, and again after an error.
#[derive(Default)]
pub struct Slot {
    sandbox: Option<Sandbox>,
    strays: Vec<Arrival>,
}

/// How a trial begins.
pub struct Start {
    pub origin: Option<Origin>,
    pub policy: Arc<SolvedPolicy>,
    pub now: Timestamp,
    pub concerns: Option<Level>,
}

pub struct Tries {
    /// The last one decides. Those before it were spoilt by trouble with the scratch store.
    pub recordings: Vec<Recording>,
    /// Why none of them decides, if none does.
    pub trouble: Checked,
}

impl<'a> Sandboxes<'a> {
    pub fn new(
        options: &'a Options,
        shared: Shared,
        backend: &'a dyn Backend,
        settings: Settings,
    ) -> Self {
        Self {
            options,
            shared: Arc::new(shared),
            backend,
            settings,
            store_troubles: AtomicU64::new(0),
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.options.interrupted.load(Ordering::SeqCst)
    }

    /// How many threads to use for so many jobs, if each thread has this many workers.
    pub fn threads(&self, jobs: usize, workers: usize) -> usize {
        // They mostly wait.
        let usual = thread::available_parallelism().map_or(4, |cores| 2 * cores.get());
        let most = self.options.jobs.map_or(usual.min(self.backend.usual_sandboxes()), usize::from);
        let fit = |threads: &usize| {
            self.backend.has_room_for(*threads, threads * (workers - KEPT_WORKERS))
        };
        (1..=most.min(jobs)).rfind(fit).unwrap_or(1)
    }

    pub fn get<'s>(&self, slot: &'s mut Slot) -> Checked<&'s mut Sandbox> {
        let new = || Sandbox::new(Arc::clone(&self.shared), self.backend, self.settings.clone());
        let sandbox = slot.sandbox.take().map_or_else(new, Ok)?;
        Ok(slot.sandbox.insert(sandbox))
    }

    /// Gives up a sandbox, and says whether its store was healthy.
    pub fn discard(&self, slot: &mut Slot) -> Checked {
        slot.sandbox.take().map_or(Ok(()), |mut it| self.check_store(&mut it))
    }

    /// Ends a sandbox once its remote is drained, and gives the arrivals that came too late.
    pub fn drain(&self, mut slot: Slot) -> (Checked, Vec<Arrival>) {
        let Some(mut sandbox) = slot.sandbox else { return (Ok(()), slot.strays) };
        let drained = sandbox.drain(self.options.drain).map_err(NotPassed::from);
        slot.strays.extend(sandbox.take_strays());
        (drained, slot.strays)
    }

    pub fn play(
        &self,
        slot: &mut Slot,
        start: &Start,
        play: &mut dyn FnMut(&mut Trial) -> Checked,
    ) -> Tries {
        let mut tries = Tries { recordings: Vec::new(), trouble: self.may_go_on() };
        if tries.trouble.is_err() {
            return tries;
        }
        for _ in 0..MOST_TRIES {
            let troubles = self.store_troubles.load(Ordering::SeqCst);
            let sandbox = match self.get(slot) {
                Ok(sandbox) => sandbox,
                Err(why) => return Tries { trouble: Err(why), ..tries },
            };
            let mut recording = self.record(sandbox, start, play);
            let mut replies = recording.history.replies();
            let is_suspect =
                matches!(recording.ended, Err(NotPassed::Broken(_) | NotPassed::Error(_)))
                    || replies.any(|(_, it)| it.as_ref().is_err_and(|it| it.kind == Kind::Fault));
            drop(replies);
            tries.trouble = if is_suspect { self.check_store(sandbox) } else { Ok(()) };
            if is_suspect && self.store_troubles.load(Ordering::SeqCst) != troubles {
                let meanwhile = NotPassed::error("the scratch stores were in trouble meanwhile");
                tries.trouble = tries.trouble.and(Err(meanwhile));
            }
            if let Err(trouble) = tries.trouble.clone() {
                recording.discard_verdict(trouble);
            }
            if matches!(recording.ended, Err(NotPassed::Error(_) | NotPassed::Interrupted)) {
                // Its store and its connections are in an unknown state.
                slot.strays
                    .extend(slot.sandbox.take().into_iter().flat_map(|mut it| it.take_strays()));
            }
            tries.recordings.push(recording);
            if tries.trouble.is_ok() || self.is_interrupted() {
                break;
            }
        }
        tries
    }

    fn may_go_on(&self) -> Checked {
        if self.is_interrupted() {
            return Err(NotPassed::Interrupted);
        }
        if self.shared.timeouts() >= MOST_TIMEOUTS {
            return Err(NotPassed::error(format!(
                "not run: the driver had hung {MOST_TIMEOUTS} times"
            )));
        }
        Ok(())
    }

    fn check_store(&self, sandbox: &mut Sandbox) -> Checked {
        let health = sandbox.store().check_health();
        self.store_troubles.fetch_add(health.is_err().into(), Ordering::SeqCst);
        Ok(health?)
    }

    fn record(
        &self,
        sandbox: &mut Sandbox,
        start: &Start,
        play: &mut dyn FnMut(&mut Trial) -> Checked,
    ) -> Recording {
        let Start { origin, policy, now, concerns } = start;
        let begun = sandbox.begin(origin.clone(), policy.settings(), *now).map_err(NotPassed::from);
        let mut trial = Trial::new(sandbox, Arc::clone(policy), self.options.level());
        let play = AssertUnwindSafe(|| begun.and_then(|()| play(&mut trial)));
        let ended = catch_unwind(play).unwrap_or_else(|_| {
            Err(NotPassed::error("the grader panicked, which is a bug in ctrlrun"))
        });
        let settled = trial.sandbox.settle().map_err(NotPassed::from);
        let mut recording = Recording {
            history: trial.sandbox.end(),
            expectations: trial.take_expectations(),
            ended: ended.and(settled),
            concerns: *concerns,
            rows: Rows::default(),
        };
        let is_broken = matches!(recording.verdict().0, Err(NotPassed::Broken(_)));
        let is_usable = matches!(recording.ended, Ok(()) | Err(NotPassed::Broken(_)));
        if is_broken || (is_usable && recording.breaks_a_check()) {
            // The finding stands without them.
            let mut rows = |table| trial.records().all(table).ok().flatten().unwrap_or_default();
            let (receipts, events, effects) =
                (rows(Table::Receipts), rows(Table::Events), rows(Table::Effects));
            recording.rows = Rows { receipts, events, effects };
        }
        recording
    }
}

/// Does the work for each of these on a thread of its own.
pub fn side_by_side<T: Send, R: Send>(each: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = each.into_iter().map(|it| scope.spawn(|| work(it))).collect();
        threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}
