//! What can be done to a subject's store behind its back.

use ctrlrun_model::internal::{Event, Worker};

use super::Sandbox;
use crate::error::Result;
use crate::store::{Format, ScratchStore, Table, Writes};

/// An edit that keeps the store from working, and the statements that undo it.
pub struct Damage {
    pub statements: String,
    pub repair: String,
    /// What the history says of it.
    pub what: String,
}

impl Sandbox {
    /// Runs statements behind the subject's back. `what` is what the history says of them.
    pub fn edit_store(&mut self, statements: &str, what: String) -> Result {
        self.record(Event::StoreEdited(what));
        self.store.edit(statements)
    }

    /// Takes the store back to before its first record, under the kernels that have it open.
    pub fn restore_empty_backup(&mut self) -> Result {
        self.record(Event::StoreEdited("restores a backup from before the first call".into()));
        self.store.empty(Format::Shared)?;
        let rewind = self.store.rewind_ledger();
        self.store.edit(rewind)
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

    /// Has a statement that deletes several rows of a table fail part of the way through.
    pub fn refuse_deletes(&mut self, table: Table) -> Result {
        self.record(Event::WritesRefused(format!("{} that deletes a later row", table.name())));
        self.store.refuse_writes(table, Writes::LaterDeletes)
    }

    /// Runs statements under the lock that the writers of receipts take, and keeps that lock until
    /// [`Sandbox::commit_edit`], or else to the end of the scenario.
    pub fn begin_edit(&mut self, statements: &str, what: &str) -> Result {
        self.record(Event::StoreEdited(format!("takes the chain's lock, and {what}")));
        self.store.begin_edit(statements)
    }

    pub fn commit_edit(&mut self) -> Result {
        self.record(Event::StoreEdited("commits that".into()));
        self.store.commit_edit()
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
