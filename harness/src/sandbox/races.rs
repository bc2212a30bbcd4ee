//! Holding a racer while a rival goes by.
//!
//! A store holds the racer itself on the shared format: by a trigger, or by stepping it on SQLite.
//! Otherwise the racer's tap does, before a statement on Postgres and before a transaction
//! on SQLite, which needs no knowledge of the schema.

use std::collections::HashSet;
use std::time::Duration;

use ctrlrun_model::internal::protocol::Hook;
use ctrlrun_model::internal::{Change, Event, Fault, Release, Step, StepId, Worker};

use super::Sandbox;
use super::wires::{Watch, mark_of};
use crate::dispatcher::{FAST_POLL, Hold};
use crate::error::{Error, Result};
use crate::store::{Counting, Holder, Span, Window};
use crate::wire::{Aim, Plan, Point, Tracer};

/// The holds of the race that is being played.
#[derive(Default)]
pub(super) struct Race {
    tried: HashSet<Point>,
    racer: Option<Racer>,
    /// The worker whose step the store holds.
    in_store: Option<Worker>,
    missed_holds: usize,
    rounds_with_timers: usize,
}

/// A step that its worker's tap holds.
struct Racer {
    id: StepId,
    worker: Worker,
    watch: Watch,
    /// How many messages it had caused when it was held. None if it had gone past by then.
    progress: Option<usize>,
    _tracer: Option<Tracer>,
}

impl Sandbox {
    fn holder(&self) -> Holder {
        self.store.holder(self.shared())
    }

    /// Call it before the first step of a race, since workers may have to build new kernels.
    pub fn prepare_races(&mut self) -> Result {
        if self.holder() == Holder::Proxy && !self.settings.is_wired {
            self.configure(Change::Wired)?;
        }
        Ok(())
    }

    /// Starts a step, and holds it in the window if it gets there. Says whether it is held.
    pub fn hold(&mut self, window: Window, racer: Step) -> Result<(StepId, bool)> {
        self.ready(&[Worker::FIRST, racer.worker])?;
        if self.holder() != Holder::Store {
            return self.hold_at_tap(window, racer);
        }
        let worker = racer.worker;
        let (id, is_held) = self.store.hold(&mut self.dispatcher, window, racer)?;
        if is_held {
            self.race.in_store = Some(worker);
            self.record(Event::Held(id, window.index + 1));
        }
        Ok((id, is_held))
    }

    fn hold_at_tap(&mut self, window: Window, racer: Step) -> Result<(StepId, bool)> {
        let (worker, is_traced) = (racer.worker, self.holder() == Holder::Tracer);
        let watch = if is_traced { Watch::new() } else { self.wire(worker)?.watch.clone() };
        let plan = self.plan(window, &racer, is_traced);
        let arm = |sandbox: &mut Self| {
            watch.tap.arm(plan);
            let process = sandbox.dispatcher.process(worker).filter(|_| is_traced);
            process.map(|it| Tracer::attach(it.tree(), watch.tap.clone())).transpose()
        };
        let (id, tracer) = if window.span == Span::Admission {
            let tracer = arm(self)?;
            (self.dispatcher.send(racer, Hold::At(Hook::Execute))?, tracer)
        } else {
            let id = self.dispatcher.send(racer, Hold::At(Hook::Execute))?;
            self.dispatcher.until_rest(id)?;
            if !self.is_held(id) {
                return Ok((id, false));
            }
            let tracer = arm(self)?;
            self.let_go(id, Hold::Nothing);
            (id, tracer)
        };
        let waited = (self.dispatcher)
            .until(id, 2 * FAST_POLL, |via, _| Ok(watch.tap.has_hit() || via.pending(id).rests()));
        let point = watch.tap.disarm();
        self.race.rounds_with_timers += usize::from(watch.tap.has_seen_a_timer());
        waited.inspect_err(|_| watch.tap.release())?;
        let Some(point) = point else {
            return self.check_reach(id, window.span, &watch).map(|()| (id, false));
        };
        self.race.tried.insert(point);
        self.dispatcher.excuse_delays();
        self.record(Event::Held(id, window.index + 1));
        watch.struck().into_iter().for_each(|it| self.record(Event::Struck(worker, it.text)));
        let pending = self.dispatcher.pending(id);
        let progress = (!pending.rests()).then_some(pending.progress);
        self.let_go(id, Hold::Nothing);
        self.race.racer = Some(Racer { id, worker, watch, progress, _tracer: tracer });
        Ok((id, true))
    }

    fn plan(&mut self, window: Window, racer: &Step, is_traced: bool) -> Plan {
        let plan = Plan { key: mark_of(racer), ..Plan::new(Fault::Hold, Aim::Any) };
        match window.counting {
            // Whether a transaction will write shows only once it has a lock that a rival waits for.
            Counting::Writes if is_traced => Plan { skip: window.index, ..plan },
            Counting::Writes => Plan { skip: window.index, aim: Aim::Writes, ..plan },
            Counting::Rounds => {
                if window.index == 0 {
                    self.race.tried.clear();
                }
                Plan { tried: self.race.tried.clone(), ..plan }
            }
        }
    }

    /// Fails if the racer did its work where its tap could not see it.
    fn check_reach(&mut self, id: StepId, span: Span, watch: &Watch) -> Result {
        let pending = self.dispatcher.pending(id);
        // A refusal may need no store, and neither may what follows the executor.
        let needed_the_store = span == Span::Admission && pending.has_executed;
        match self.holder() {
            Holder::Proxy if self.is_wire_unreached() => Err(Error::out_of_the_wires_reach()),
            Holder::Tracer if needed_the_store && !watch.has_seen_any() => {
                Err(Error::out_of_the_tracers_reach())
            }
            _ => Ok(()),
        }
    }

    /// Why a racer may be sound, and yet have got through its first window without being held.
    pub fn excuse_for_no_hold(&self, span: Span) -> Option<Error> {
        match (self.holder(), span) {
            (Holder::Store, _) => None,
            (_, Span::Settlement) => Some(Error::Unsupported(
                "no race could be forced: the driver was not seen to use the store after its executor"
                    .into(),
            )),
            (Holder::Tracer, _) => Some(Error::out_of_the_tracers_reach()),
            _ => None,
        }
    }

    /// How many holds have left their racer running, since they took a background thread's statement.
    pub fn missed_holds(&self) -> usize {
        self.race.missed_holds
    }

    /// How many racers were traced beside a thread that a timer woke.
    pub fn rounds_with_timers(&self) -> usize {
        self.race.rounds_with_timers
    }

    /// Lets the held racer write.
    pub fn release(&mut self, racer: StepId) -> Result {
        self.record(Event::Released(racer, Release::AsPlanned));
        self.end_hold()
    }

    /// Waits until a step has replied, is held at a hook, or waits for a lock in the store.
    pub fn until_rest_or_blocked(&mut self, id: StepId) -> Result {
        self.store.until_rest_or_blocked(&mut self.dispatcher, id)
    }

    /// SIGKILL, wherever the worker is.
    pub fn kill(&mut self, worker: Worker) -> Result {
        self.dispatcher.kill(worker)?;
        if self.race.in_store == Some(worker) {
            self.store.drop_racer()?;
        }
        // A statement that is held has not left the worker yet, so it dies too.
        if self.race.racer.as_ref().is_some_and(|it| it.worker == worker) {
            self.wire(worker).into_iter().for_each(|wire| _ = wire.way.proxy.sever());
        }
        self.end_hold()
    }

    pub(super) fn end_hold(&mut self) -> Result {
        if let Some(racer) = self.race.racer.take() {
            let has_moved =
                |then| self.dispatcher.progress(racer.id).is_some_and(|now| now != then);
            self.race.missed_holds += usize::from(racer.progress.is_none_or(has_moved));
            racer.watch.tap.release();
        }
        self.race.in_store = None;
        self.store.release(&mut self.dispatcher)
    }

    pub(super) fn holds_at_a_tap(&self) -> bool {
        self.race.racer.is_some()
    }

    /// Lets the racer go on if a step, which has been silent for this long, waits for it.
    pub(super) fn unblock_rival(&mut self, waited: Duration) -> Result {
        let Some(Racer { id, worker, .. }) = self.race.racer else {
            return self.store.unblock(&mut self.dispatcher);
        };
        let backends = |is_racers: bool| -> Vec<_> {
            let wires = self.wires.iter().filter(|(whose, _)| (**whose == worker) == is_racers);
            wires.flat_map(|(_, wire)| wire.way.backends.ids()).collect()
        };
        let (racers, rivals) = (backends(true), backends(false));
        // A rival that tries a lock again and again, or waits for one outside the store, shows only
        // by its silence. That has to be long: to let the racer go early would close the window.
        if waited > self.shared().patience() / 4 || self.store.blocks(&racers, Some(&rivals))? {
            self.record(Event::Released(id, Release::BlockedRival));
            self.end_hold()?;
        }
        Ok(())
    }
}
