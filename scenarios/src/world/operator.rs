//! What an operator does: resolve, resume, delegate, revoke, and edit the store by hand.

use serde_json::Value;

use super::{Does, Errand, Lane, Outcome, World};
use crate::halt::{Checked, Halt};
use crate::protocol::{Op, Resolution, Who};
use crate::scratch::{Pick, Table};

const OPERATOR: &str = "ctrlrun-verify-operator";

impl Errand {
    pub fn resolve(key: &str, to: Resolution) -> Self {
        let op = Op::Resolve { effect_key: key.into(), to, by: OPERATOR.into() };
        Self::new(op, format!("resolves {key} as {to:?}"))
    }

    pub fn resume(continuation: &str, remote: Does) -> Self {
        let op = Op::Resume { continuation: continuation.into() };
        Self { remote, ..Self::new(op, format!("resumes {continuation}")) }
    }
}

impl<'a> World<'a> {
    pub fn try_resolve(&mut self, key: &str, to: Resolution) -> Checked<Outcome<'_, 'a>> {
        self.perform(Errand::resolve(key, to))
    }

    pub fn resolve(&mut self, key: &str, to: Resolution) -> Checked {
        self.try_resolve(key, to)?.succeeds().map(drop).map_err(Halt::in_control)
    }

    pub fn resume(&mut self, continuation: &str, remote: Does) -> Checked<Outcome<'_, 'a>> {
        self.perform(Errand::resume(continuation, remote))
    }

    pub fn try_delegate(
        &mut self,
        parent: &str,
        grant: &Value,
        by: &Who,
    ) -> Checked<Outcome<'_, 'a>> {
        let op = Op::Delegate { parent: parent.into(), grant: grant.clone(), by: by.clone() };
        self.perform(Errand::new(op, format!("delegates from {parent}, as {by}: {grant}")))
    }

    /// Makes a delegation that has to be accepted, and gives its id.
    pub fn delegate(&mut self, parent: &str, grant: &Value, by: &Who) -> Checked<String> {
        self.try_delegate(parent, grant, by)?.text("delegation").map_err(Halt::in_control)
    }

    pub fn revoke(&mut self, lane: Lane, delegation: &str) -> Checked {
        let op = Op::Revoke { delegation: delegation.into(), by: OPERATOR.into() };
        let errand = Errand::new(op, format!("revokes {delegation}")).on(lane);
        self.perform(errand)?.succeeds().map(drop).map_err(Halt::in_control)
    }

    /// Overwrites one stored value, as someone with access to the database can.
    pub fn overwrite(&mut self, table: Table, id: &str, column: &str, value: &str) -> Checked {
        let key = match table {
            Table::Effects => "effect_key",
            Table::Approvals => "approval_id",
            Table::Delegations => "delegation_id",
            _ => "receipt_id",
        };
        let name = table.name();
        self.log("grader", format!("sets {name}.{column} of {id} to {value}"));
        let scratch = self.scratch();
        if scratch.rows(table, Pick::With(key, id))?.is_empty() {
            return Err(Halt::error(format!("{name} has no row {id} to edit")));
        }
        let (id, value) = (scratch.literal(id), scratch.literal(value));
        scratch.edit(&format!("UPDATE {name} SET {column} = {value} WHERE {key} = {id}"))
    }

    /// Runs a step while the database refuses every write to one table.
    pub fn with_writes_refused<T>(
        &mut self,
        table: Table,
        step: impl FnOnce(&mut Self) -> Checked<T>,
    ) -> Checked<T> {
        self.ready(&[Lane::FIRST])?;
        self.log("grader", format!("makes every write to {} fail", table.name()));
        self.scratch().refuse_writes(table)?;
        let result = step(self)?;
        self.log("grader", "lets writes through again");
        self.scratch().accept_writes()?;
        Ok(result)
    }
}
