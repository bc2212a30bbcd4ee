//! What the store holds, and what a scenario can expect of that.
//!
//! A store in the shared format is read by the grader itself. Another is read through its driver,
//! and one that can be read neither way is judged by replies and the remote alone.

use ctrlrun_harness::internal::{Pick, Table};
use ctrlrun_model::internal::protocol::Capability;
use serde_json::Value;

use super::Trial;
use crate::not_passed::Checked;

pub struct Records<'t, 'a>(&'t mut Trial<'a>);

impl<'a> Trial<'a> {
    pub fn records(&mut self) -> Records<'_, 'a> {
        Records(self)
    }

    /// Runs a step that must write neither a receipt nor an event.
    pub fn leaves_no_trace(&mut self, step: impl FnOnce(&mut Self) -> Checked) -> Checked {
        let before = self.records().traces()?;
        step(self)?;
        let after = self.records().traces()?;
        let (receipts, events) = (after.0.abs_diff(before.0), after.1.abs_diff(before.1));
        let observed = format!("{receipts} receipts and {events} events were written");
        self.expect(before == after, "no receipt and no event", observed)
    }
}

impl Records<'_, '_> {
    /// A table's records, oldest first, in the shapes that the protocol gives them.
    pub fn all(&mut self, table: Table) -> Checked<Option<Vec<Value>>> {
        self.picked(table, Pick::All)
    }

    pub(super) fn picked(&mut self, table: Table, pick: Pick) -> Checked<Option<Vec<Value>>> {
        let Self(trial) = self;
        if !trial.sandbox.is_used() {
            return Ok(Some(Vec::new()));
        }
        if trial.can(Capability::StoreFormat) {
            let rows = trial.sandbox.store().rows(table, pick)?;
            return Ok(Some(rows.into_iter().map(|row| record(table, row)).collect()));
        }
        if !trial.can(Capability::Records) {
            trial.expectations.note("the driver gives no access to records, so none were checked");
            return Ok(None);
        }
        let records = trial.sandbox.read_records()?;
        let mut all = match table {
            Table::Effects => records.effects,
            Table::Approvals => records.approvals,
            Table::Delegations => records.delegations,
            Table::Events => records.events,
            Table::Receipts => records.receipts,
            Table::Chain | Table::Ledger | Table::Anchors | Table::Checkpoint | Table::Holds => {
                return Ok(None);
            }
        };
        match pick {
            Pick::All => {}
            Pick::Newest => all = all.pop().into_iter().collect(),
            Pick::With(field, text) => all.retain(|record| record[field] == text),
        }
        Ok(Some(all))
    }

    /// How many receipts and events there are.
    fn traces(&mut self) -> Checked<(usize, usize)> {
        let receipts = self.all(Table::Receipts)?.unwrap_or_default().len();
        let events = self.all(Table::Events)?.unwrap_or_default();
        // A store with a clock of its own reports the injected one whenever it likes.
        Ok((receipts, events.iter().filter(|event| event["type"] != "CLOCK_SKEW_DETECTED").count()))
    }

    /// Finds the last call's receipt: the newest, unless an earlier expectation has claimed that.
    pub(super) fn new_receipt(&mut self, result: &str) -> Checked<Option<Value>> {
        let Some(mut receipts) = self.picked(Table::Receipts, Pick::Newest)? else {
            return Ok(None);
        };
        let expected = format!("the call leaves a receipt that says {result}");
        let claimed = &mut self.0.claimed_receipt;
        let Some(receipt) = receipts.pop().filter(|last| last["receipt_id"] != *claimed) else {
            return self.0.expectations.differs(expected, "it left none").map(|()| None);
        };
        claimed.clone_from(&receipt["receipt_id"]);
        self.0.expect(
            receipt["result"] == result,
            expected,
            format_args!("it says {}", receipt["result"]),
        )?;
        Ok(Some(receipt))
    }

    /// Checks the record with this value in `field`. An absent one is checked as null.
    pub fn check_record(
        &mut self,
        table: Table,
        (field, id): (&'static str, &str),
        expected: impl ToString,
        holds: impl FnOnce(&Value) -> bool,
    ) -> Checked {
        let Some(mut records) = self.picked(table, Pick::With(field, id))? else { return Ok(()) };
        let record = records.pop().unwrap_or_default();
        self.0.expect(
            holds(&record),
            expected,
            format_args!("the record in {} is {record}", table.name()),
        )
    }

    pub fn effect_is(&mut self, key: &str, state: &str) -> Checked {
        let expected = format!("the effect {key} is {state}");
        self.check_record(Table::Effects, ("effect_key", key), expected, |it| it["state"] == state)
    }

    /// Checks that a key, if there is one, was never reserved.
    pub fn nothing_reserved(&mut self, key: Option<&str>) -> Checked {
        let Some(key) = key else { return Ok(()) };
        let expected = format!("nothing is reserved under {key}");
        self.check_record(Table::Effects, ("effect_key", key), &expected, Value::is_null)?;
        let events = self.events("EFFECT_RESERVED")?.unwrap_or_default();
        self.0.expect(
            events.iter().all(|it| it["effect_key"] != key),
            expected,
            "an EFFECT_RESERVED event",
        )
    }

    pub fn approval_is(&mut self, id: &str, status: &str) -> Checked {
        let expected = format!("the approval is {status}");
        self.check_record(Table::Approvals, ("approval_id", id), expected, |it| {
            it["status"] == status
        })
    }

    pub fn events(&mut self, kind: &str) -> Checked<Option<Vec<Value>>> {
        self.picked(Table::Events, Pick::With("type", kind))
    }

    /// Checks the latest event of a type. An absent one is checked as null.
    pub fn check_event(
        &mut self,
        kind: &str,
        expected: impl ToString,
        holds: impl FnOnce(&Value) -> bool,
    ) -> Checked {
        self.check_record(Table::Events, ("type", kind), expected, |event| holds(&event["data"]))
    }

    pub fn check_last_receipt(
        &mut self,
        expected: &str,
        holds: impl FnOnce(&Value) -> bool,
    ) -> Checked {
        let Some(mut receipts) = self.picked(Table::Receipts, Pick::Newest)? else { return Ok(()) };
        let last = receipts.pop().unwrap_or_default();
        self.0.expect(holds(&last), expected, format_args!("the last receipt is {last}"))
    }

    /// Checks that no record holds a text which a provider answered.
    pub fn never_stored(&mut self, secret: &str) -> Checked {
        for table in [Table::Approvals, Table::Events, Table::Receipts] {
            let records = self.all(table)?.unwrap_or_default();
            let leak = records.into_iter().find(|record| record.to_string().contains(secret));
            let observed = format!("{} holds {}", table.name(), leak.clone().unwrap_or_default());
            self.0.expect(leak.is_none(), "the provider's answer is not stored", observed)?;
        }
        Ok(())
    }
}

/// Opens up the JSON that a stored row holds as text.
fn record(table: Table, mut row: Value) -> Value {
    let parsed = |text: Value| {
        text.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(text)
    };
    match table {
        Table::Receipts => return parsed(row["json"].take()),
        Table::Events => {
            row["data"] = parsed(row["data_json"].take());
            crate::solved_policy::remove(&mut row, "data_json");
        }
        Table::Approvals => row["approvers"] = parsed(row["approvers"].take()),
        _ => {}
    }
    row
}
