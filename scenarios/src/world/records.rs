//! What the store holds.
//!
//! A store in the shared format is read by the grader itself. Another is read through its driver,
//! and one that can be read neither way is judged by the remote's count alone.

use serde_json::Value;

use super::{Errand, Lane, World};
use crate::halt::{Checked, Halt, ensure};
use crate::protocol::{Capability, Op, Records};
use crate::scratch::{Pick, Table};

const UNREAD: &str = "the driver gives no access to records, so none were checked";

impl World<'_> {
    /// A table's records, oldest first, in the shapes that the protocol gives them.
    pub fn records(&mut self, table: Table) -> Checked<Option<Vec<Value>>> {
        self.picked(table, Pick::All)
    }

    pub(super) fn picked(&mut self, table: Table, pick: Pick) -> Checked<Option<Vec<Value>>> {
        if !self.used {
            return Ok(Some(Vec::new()));
        }
        if self.can(Capability::StoreFormat) {
            let rows = self.scratch().rows(table, pick)?;
            return Ok(Some(rows.into_iter().map(|row| record(table, row)).collect()));
        }
        if !self.can(Capability::Records) {
            if !self.notes.iter().any(|note| note == UNREAD) {
                self.notes.push(UNREAD.into());
            }
            return Ok(None);
        }
        let busy = |lane: &Lane| self.flights.iter().any(|flight| flight.lane == *lane);
        let lane = (0..).map(Lane).find(|lane| !busy(lane)).unwrap_or(Lane::FIRST);
        let unreadable = |why| Halt::error(format!("the driver could not read its records: {why}"));
        let reply = self.perform(Errand::unlogged(Op::Read {}, lane))?.reply;
        let reply = reply.map_err(|problem| unreadable(problem.message))?;
        let records: Records =
            serde_json::from_value(reply.into()).map_err(|why| unreadable(why.to_string()))?;
        let mut all = match table {
            Table::Effects => records.effects,
            Table::Approvals => records.approvals,
            Table::Delegations => records.delegations,
            Table::Events => records.events,
            Table::Receipts => records.receipts,
            Table::Chain | Table::Ledger => return Ok(None),
        };
        match pick {
            Pick::All => {}
            Pick::Newest => all = all.pop().into_iter().collect(),
            Pick::With(field, text) => all.retain(|record| record[field] == text),
        }
        Ok(Some(all))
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
        ensure(holds(&record), expected, format_args!("the record in {} is {record}", table.name()))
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
        ensure(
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
        ensure(holds(&last), expected, format_args!("the last receipt is {last}"))
    }

    /// Runs a step that must write neither a receipt nor an event.
    pub fn leaves_no_trace(&mut self, step: impl FnOnce(&mut Self) -> Checked) -> Checked {
        let traces = |world: &mut Self| -> Checked<_> {
            let receipts = world.records(Table::Receipts)?.unwrap_or_default().len();
            let events = world.records(Table::Events)?.unwrap_or_default();
            // A store with a clock of its own reports the injected one whenever it likes.
            let events = events.iter().filter(|event| event["type"] != "CLOCK_SKEW_DETECTED");
            Ok((receipts, events.count()))
        };
        let before = traces(self)?;
        step(self)?;
        let after = traces(self)?;
        let (receipts, events) = (after.0.abs_diff(before.0), after.1.abs_diff(before.1));
        let observed = format!("{receipts} receipts and {events} events were written");
        ensure(before == after, "no receipt and no event", observed)
    }

    /// Checks that no record holds a text which a provider answered.
    pub fn never_stored(&mut self, secret: &str) -> Checked {
        for table in [Table::Approvals, Table::Events, Table::Receipts] {
            let records = self.records(table)?.unwrap_or_default();
            let leak = records.into_iter().find(|record| record.to_string().contains(secret));
            let observed = format!("{} holds {}", table.name(), leak.clone().unwrap_or_default());
            ensure(leak.is_none(), "the provider's answer is not stored", observed)?;
        }
        Ok(())
    }

    /// Checks how often the remote was called since the scene was last reset.
    pub fn called(&self, times: usize) -> Checked {
        let expected = format!("the remote is called {times} time(s) in all");
        ensure(self.calls == times, expected, format_args!("it was called {} time(s)", self.calls))
    }

    pub fn called_at_most(&self, times: usize) -> Checked {
        let expected = format!("the remote is called at most {times} time(s) in all");
        ensure(self.calls <= times, expected, format_args!("it was called {} times", self.calls))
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
            crate::stage::remove(&mut row, "data_json");
        }
        Table::Approvals => row["approvers"] = parsed(row["approvers"].take()),
        _ => {}
    }
    row
}
