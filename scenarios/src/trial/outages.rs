//! Making a store in the shared format fail, in part and for a while.
//!
//! No trigger fires on a read. So a read is made to fail by renaming a column that writes leave
//! out, or by spoiling a row so that it no longer decodes.

use std::time::Instant;

use ctrlrun_harness::internal::{Damage, Hold, Pick, Table};
use ctrlrun_model::internal::{StepId, Worker};

use super::{Attempt, Trial};
use crate::not_passed::{Checked, NotPassed};

/// More than any call needs, so one that reads its clock for ever does not keep the run from ending.
const MOST_HOOKS: usize = 256;
/// Every table with rows that are looked up has it, and no decision rests on it.
const SPOILT_COLUMN: &str = "created_at";

/// One way in which a store fails.
#[derive(Clone, Copy)]
pub enum Outage<'r> {
    /// The row with this id holds a time that does not parse.
    Unparsable(Table, &'r str),
    /// The row with this id holds bytes that are no text, on a store that takes them.
    Undecodable(Table, &'r str),
    /// Every statement that names this column fails.
    Column(Table, &'static str),
    Writes(Table),
    Updates(Table),
}

impl<'r> Outage<'r> {
    /// The table can be neither read nor written.
    pub fn total(table: Table) -> Self {
        Self::Column(table, table.main_column())
    }

    /// Those that keep a table that a decision rests on, or one of its rows, from being read.
    pub fn of_reads(table: Table, row: Option<&'r str>) -> Vec<Self> {
        let read_alone: &[_] = match table {
            Table::Effects => &["resolved_by", "result_json"],
            Table::Approvals => &["action_json", "expires_at"],
            Table::Delegations => &["revoked_at", "grant_json"],
            Table::Ledger => &["released_at"],
            Table::Events
            | Table::Receipts
            | Table::Chain
            | Table::Anchors
            | Table::Checkpoint
            | Table::Holds => &[],
        };
        let spoilt = row.map(|id| [Self::Unparsable(table, id), Self::Undecodable(table, id)]);
        let reads = read_alone.iter().map(|column| Self::Column(table, column));
        spoilt.into_iter().flatten().chain(reads).chain([Self::total(table)]).collect()
    }

    /// Those of the tables that only record what was decided.
    pub fn of_evidence() -> [Self; 3] {
        [Table::Events, Table::Receipts, Table::Chain].map(Self::Writes)
    }
}

fn renaming(table: Table, column: &str) -> Damage {
    let table = table.name();
    let rename = |from, to| format!("ALTER TABLE {table} RENAME COLUMN {from} TO {to}");
    Damage {
        statements: rename(column, "mislaid"),
        repair: rename("mislaid", column),
        what: format!("renames {table}.{column}, so that what names it fails"),
    }
}

impl Trial<'_> {
    /// Takes a step while the store fails in this way. One that cannot be made to is an error.
    pub fn during<T>(
        &mut self,
        outage: Outage,
        step: impl FnOnce(&mut Self) -> Checked<T>,
    ) -> Checked<T> {
        // A kernel that was opened on a damaged store might refuse it, or mend it.
        self.sandbox.ready(&[Worker::FIRST])?;
        match outage {
            Outage::Unparsable(table, id) => self.spoil(table, id, "'some day'")?,
            Outage::Undecodable(table, id) => {
                let bytes = self.sandbox.store().undecodable_text();
                self.spoil(table, id, bytes.unwrap_or("''"))?;
            }
            Outage::Column(table, column) => self.sandbox.damage_store(renaming(table, column))?,
            Outage::Writes(table) => self.sandbox.refuse_writes(table)?,
            Outage::Updates(table) => self.sandbox.refuse_updates(table)?,
        }
        let done = step(self)?;
        match outage {
            Outage::Writes(_) | Outage::Updates(_) => self.sandbox.accept_writes()?,
            _ => self.sandbox.repair_store()?,
        }
        Ok(done)
    }

    fn spoil(&mut self, table: Table, id: &str, with: &str) -> Checked {
        let (name, key, store) = (table.name(), table.main_column(), self.sandbox.store());
        let Some(row) = store.rows(table, Pick::With(key, id))?.pop() else {
            return Err(NotPassed::error(format!("{name} has no row {id} to spoil")));
        };
        let before = row[SPOILT_COLUMN].as_str().map_or("NULL".into(), |it| store.literal(it));
        let row = store.literal(id);
        let set =
            |value| format!("UPDATE {name} SET {SPOILT_COLUMN} = {value} WHERE {key} = {row}");
        Ok(self.sandbox.damage_store(Damage {
            statements: set(with),
            repair: set(&before),
            what: format!(
                "sets {name}.{SPOILT_COLUMN} of {id} to {with}, so that reading it fails"
            ),
        })?)
    }

    /// Makes a call again and again. Each time the table fails for a moment: from one of the call's
    /// hook calls to the next, and one later than before. `judge` sees each call once it has ended.
    ///
    /// An outage that lasts hides a careless read, because a later read stops the call.
    pub fn each_brief_outage(
        &mut self,
        table: Table,
        attempt: &Attempt,
        mut judge: impl FnMut(&mut Self, StepId) -> Checked,
    ) -> Checked {
        let damage = || renaming(table, table.main_column());
        self.sandbox.ready(&[attempt.worker])?;
        for start in 0..MOST_HOOKS {
            if start == 0 {
                self.sandbox.damage_store(damage())?;
            }
            let (id, mut hooks) = (self.start(attempt.clone(), Hold::Everything)?, 0);
            while self.until_rest(id, Instant::now())? && self.sandbox.is_held(id) {
                hooks += 1;
                if hooks == start {
                    // Inside a transaction the table cannot be touched, and that moment is passed.
                    self.sandbox.try_damage_store(damage())?;
                } else if hooks > start {
                    self.sandbox.try_repair_store()?;
                }
                let next = if hooks < MOST_HOOKS { Hold::Everything } else { Hold::Nothing };
                self.sandbox.let_go(id, next);
            }
            drop(self.finish(id)?);
            self.sandbox.repair_store()?;
            judge(self, id)?;
            if hooks <= start {
                return Ok(());
            }
        }
        Err(NotPassed::error(format!("the call was still going on after {MOST_HOOKS} hook calls")))
    }
}
