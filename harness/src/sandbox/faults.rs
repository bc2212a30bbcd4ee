//! What can be done to a subject: holding a racer, kills, torn connections and edits to its store.

use std::sync::Arc;

use ctrlrun_model::internal::{Event, Fault, Release, Step, StepId, Tear, Worker};

use super::Sandbox;
use crate::error::{Error, Result};
use crate::store::{ScratchStore, Table, Window, Writes};
use crate::wire::{Aim, Plan, Proxy, Tap};

/// The second worker's way to the store.
pub(super) struct Wire {
    pub url: String,
    proxy: Proxy,
    tap: Arc<Tap>,
}

impl Wire {
    pub fn to(store: &dyn ScratchStore) -> Result<Self> {
        let tap = Arc::new(Tap::new(|_, _| {}));
        let (proxy, url) = store.wire(Arc::clone(&tap))?;
        Ok(Self { url, proxy, tap })
    }
}

/// An edit that keeps the store from working, and the statements that undo it.
pub struct Damage {
    pub statements: String,
    pub repair: String,
    /// What the history says of it.
    pub what: String,
}

impl Sandbox {
    /// Starts a step, and holds it in the window if it gets there. Says whether it is held.
    pub fn hold(&mut self, window: Window, racer: Step) -> Result<(StepId, bool)> {
        self.ready(&[Worker::FIRST, racer.worker])?;
        let (id, is_held) = self.store.hold(&mut self.dispatcher, window, racer)?;
        if is_held {
            self.record(Event::Held(id, window.index + 1));
        }
        Ok((id, is_held))
    }

    /// Lets the held racer write.
    pub fn release(&mut self, racer: StepId) -> Result {
        self.record(Event::Released(racer, Release::AsPlanned));
        self.store.release(&mut self.dispatcher)
    }

    /// SIGKILL, wherever the worker is.
    pub fn kill(&mut self, worker: Worker) -> Result {
        self.dispatcher.kill(worker)?;
        self.store.release(&mut self.dispatcher)
    }

    fn wire(&self) -> Result<&Wire> {
        self.wire.as_ref().ok_or_else(|| Error::failed("the store is not behind the wire"))
    }

    /// Tears the second worker's connection at one of its commits from here on.
    pub fn arm_wire(&mut self, tear: Tear) -> Result {
        self.ready(&[Worker::SECOND])?;
        let plan = Plan::new(Fault::Tear(tear.loss), Aim::Commits);
        self.wire()?.tap.arm(Plan { skip: tear.commit - 1, ..plan });
        self.record(Event::TearPlanned(tear));
        Ok(())
    }

    /// Says whether it was torn.
    pub fn disarm_wire(&mut self) -> Result<bool> {
        Ok(self.wire()?.tap.disarm().is_some())
    }

    /// Ends the second worker's connections to the store.
    pub fn sever(&mut self) -> Result {
        self.record(Event::Severed(Worker::SECOND));
        match self.wire()?.proxy.sever() {
            0 => Err(Error::failed("the driver had no connection to end")),
            _ => Ok(()),
        }
    }

    /// Runs statements behind the subject's back. `what` is what the history says of them.
    pub fn edit_store(&mut self, statements: &str, what: String) -> Result {
        self.record(Event::StoreEdited(what));
        self.store.edit(statements)
    }

    pub fn refuse_writes(&mut self, table: Table) -> Result {
        self.ready(&[Worker::FIRST])?;
        self.record(Event::WritesRefused(table.name().into()));
        self.store.refuse_writes(table, Writes::All)
    }

    /// As [`Sandbox::refuse_writes`], but new rows still go in.
    pub fn refuse_updates(&mut self, table: Table) -> Result {
        self.ready(&[Worker::FIRST])?;
        self.record(Event::WritesRefused(format!("an existing row of {}", table.name())));
        self.store.refuse_writes(table, Writes::Updates)
    }

    /// An edit that lasts until [`Sandbox::repair_store`], or else to the end of the scenario.
    pub fn damage_store(&mut self, damage: Damage) -> Result {
        self.store.edit(&damage.statements)?;
        self.keep_repair(damage);
        Ok(())
    }

    /// The same while a step is held. It does nothing if that is inside a transaction on the table.
    pub fn try_damage_store(&mut self, damage: Damage) -> Result {
        if self.store.try_edit(&damage.statements)? {
            self.keep_repair(damage);
        }
        Ok(())
    }

    fn keep_repair(&mut self, Damage { repair, what, .. }: Damage) {
        self.record(Event::StoreEdited(what));
        self.repair = Some(repair);
    }

    pub fn repair_store(&mut self) -> Result {
        self.repair_with(|store, statements| store.edit(statements).map(|()| true))
    }

    /// Leaves the damage if a transaction of the subject's is in the way.
    pub fn try_repair_store(&mut self) -> Result {
        self.repair_with(|store, statements| store.try_edit(statements))
    }

    fn repair_with(&mut self, edit: fn(&mut dyn ScratchStore, &str) -> Result<bool>) -> Result {
        if let Some(statements) = &self.repair
            && edit(&mut *self.store, statements)?
        {
            self.repair = None;
            self.record(Event::StoreEdited("undoes that".into()));
        }
        Ok(())
    }

    pub fn accept_writes(&mut self) -> Result {
        self.record(Event::WritesAccepted);
        self.store.accept_writes()
    }
}
