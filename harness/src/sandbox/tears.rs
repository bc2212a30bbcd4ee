//! Tearing the second worker's connections to the store.

use std::collections::HashSet;
use std::time::Duration;

use ctrlrun_model::internal::{Event, Fault, Loss, Step, Tear, Worker};

use super::Sandbox;
use super::wires::mark_of;
use crate::dispatcher::FAST_POLL;
use crate::error::{Error, Result};
use crate::wire::{Aim, Effect, Plan, Point};

const TORN: Worker = Worker::SECOND;

/// How to lose the first statement that is aimed at and not spared.
pub struct Tearing {
    pub loss: Loss,
    pub aim: Aim,
    pub spared: HashSet<Point>,
}

/// Where a connection was torn.
pub struct Torn {
    pub point: Point,
    /// Whether the statement makes a write last.
    pub commits: bool,
}

impl Sandbox {
    /// Tears a connection as the plan says. It is meant for this step.
    pub fn arm_wire(&mut self, plan: &Tearing, step: &Step) -> Result {
        let Tearing { loss, aim, ref spared } = *plan;
        self.ready(&[TORN])?;
        let plan = Plan::new(Fault::Tear(loss), aim);
        self.wire(TORN)?.watch.tap.arm(Plan { tried: spared.clone(), key: mark_of(step), ..plan });
        self.record(Event::TearPlanned(Tear { write: spared.len() + 1, loss }));
        Ok(())
    }

    pub fn disarm_wire(&mut self) -> Result<Option<Torn>> {
        let watch = &self.wire(TORN)?.watch;
        let Some((point, statement)) = watch.tap.disarm().zip(watch.struck()) else {
            return Ok(None);
        };
        self.record(Event::Struck(TORN, statement.text));
        Ok(Some(Torn { point, commits: statement.effect == Effect::Commits }))
    }

    /// Ends the second worker's connections to the store.
    pub fn sever(&mut self) -> Result {
        self.record(Event::Severed(TORN));
        match self.wire(TORN)?.way.proxy.sever() {
            0 => Err(Error::failed("the driver had no connection to end")),
            _ => Ok(()),
        }
    }

    fn has_late_write(&self) -> bool {
        self.wires.get(&TORN).is_some_and(|wire| wire.watch.tap.is_late())
    }

    /// Has the store get the write that is late, if there is one, and waits until it has dealt with it.
    pub fn deliver_late_write(&mut self) -> Result {
        let Some(watch) = self.wires.get(&TORN).map(|wire| wire.watch.clone()) else {
            return Ok(());
        };
        self.send_late_write();
        watch.forget_tear();
        let patience = self.shared().patience();
        if self.dispatcher.serve_for(patience, FAST_POLL, |_| !watch.tap.has_late_connection())? {
            return Ok(());
        }
        Err(Error::failed("the store did not finish a write that was delivered late"))
    }

    fn send_late_write(&mut self) {
        if self.has_late_write() {
            self.record(Event::DeliveredLate(TORN));
            self.dispatcher.excuse_delays();
        }
        self.wires.get(&TORN).into_iter().for_each(|wire| wire.watch.tap.release());
    }

    /// Sends the late write if a step, which has been silent for this long, waits for it.
    pub(super) fn unblock_late_write(&mut self, waited: Duration) -> Result {
        let Some(wire) = self.wires.get(&TORN).filter(|_| self.has_late_write()) else {
            return Ok(());
        };
        // Sooner than a duplicate that waits is given up.
        let is_overdue = waited > self.wait_that_shows() / 2;
        if is_overdue
            || wire.watch.is_asked_after()
            || self.store.blocks(&wire.way.backends.ids(), None)?
        {
            self.send_late_write();
        }
        Ok(())
    }
}
