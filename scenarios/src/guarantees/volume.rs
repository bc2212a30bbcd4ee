//! What a gate remembers, it remembers however much comes after it.
//!
//! Real calls show a bound anywhere in the gate, and are slow. Where the store is in the shared
//! format, rows are also written as another process would have, which shows a bound in the store.

use ctrlrun_kernel::internal::json;

use super::chain::{document, is_whole, shows, while_stored, with_other_arguments};
use super::prelude::*;
use super::series::{Series, Shape, key_of};
use super::unlisted::stranger;

/// How much comes after the thing that has to be remembered.
#[derive(Clone, Copy)]
pub struct Volume {
    calls: usize,
    /// How many calls are made where rows can stand in for the rest.
    calls_beside_rows: usize,
    rows: usize,
    /// Each is hashed by the grader, and again by every check.
    receipts: usize,
}

pub const MANY: Volume = Volume { calls: 270, calls_beside_rows: 4, rows: 1100, receipts: 1040 };
/// The commonest bound of all is on committed keys.
pub const MANY_KEYS: Volume = Volume { rows: 5100, ..MANY };
pub const THOUSANDS: Volume =
    Volume { calls: 4200, calls_beside_rows: 4200, rows: 20_100, receipts: 0 };

/// How many of the first calls are tried again, since a cache need not drop the oldest first.
const WATCHED: usize = 3;
const FILLER: &str = "ctrlrun-verify:filler-";

impl Volume {
    fn calls(self, t: &Trial) -> usize {
        if t.can(Can::StoreFormat) { self.calls_beside_rows } else { self.calls }
    }
}

/// Makes calls that each have to run once. They are left out of the history, which they would swamp.
fn run_others(t: &mut Trial, calls: usize, mut next: impl FnMut() -> Attempt) -> Checked {
    for made in 0..calls {
        let place = t.sandbox.history().events.len();
        let outcome = t.run(next())?;
        if outcome.executions().count() != 1 {
            let step = outcome.id;
            t.sandbox.record(Event::OthersCalled(made));
            return t.outcome(step).runs_once("a call under a new key runs once", true);
        }
        t.sandbox.forget_from(place);
    }
    t.sandbox.record(Event::OthersCalled(calls));
    Ok(())
}

/// Copies the row with this id many times, if the store is in the shared format. The copies differ
/// in the columns of `renamed` alone.
fn add_copies(
    t: &mut Trial,
    (table, column, id): (Table, &'static str, &str),
    renamed: &[&str],
    copies: usize,
) -> Checked {
    if !t.can(Can::StoreFormat) {
        return Ok(());
    }
    let (name, store) = (table.name(), t.sandbox.store());
    let Some(Value::Object(mut row)) = store.rows(table, Pick::With(column, id))?.pop() else {
        return Err(
            NotPassed::broken(format!("{name} has a row for {id}"), "it has none").in_control()
        );
    };
    // The database numbers the rows of a ledger itself.
    row.remove("id");
    let (id, prefix) = (store.literal(id), store.literal(&format!("{FILLER}{id}-")));
    let names: Vec<_> = row.keys().map(|it| format!("\"{}\"", it.replace('"', "\"\""))).collect();
    let value = |(name, quoted): (&String, &String)| match renamed.contains(&name.as_str()) {
        true => format!("{prefix} || n"),
        false => quoted.clone(),
    };
    let values: Vec<_> = row.keys().zip(&names).map(value).collect();
    let insert = format!(
        "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {copies})
         INSERT INTO {name} ({}) SELECT {} FROM copies, (SELECT * FROM {name} WHERE {column} = {id}) original",
        names.join(", "),
        values.join(", "),
    );
    Ok(t.sandbox.edit_store(&insert, format!("adds {copies} rows like the newest to {name}"))?)
}

fn add_effects_like(t: &mut Trial, attempt: &Attempt, copies: usize) -> Checked {
    let row = (Table::Effects, "effect_key", key_of(attempt));
    add_copies(t, row, &["effect_key", "action_id"], copies)
}

/// Makes the first calls with `first`, and leaves them behind in time.
fn watched(
    t: &mut Trial,
    series: &mut Series,
    first: impl Fn(&mut Trial, Attempt) -> Checked<Attempt>,
) -> Checked<Vec<Attempt>> {
    let watched = (0..WATCHED).map(|_| first(t, series.next())).collect();
    if t.sandbox.has_injected_clock() {
        t.advance(SECOND)?;
    }
    watched
}

fn committing(t: &mut Trial, attempt: Attempt) -> Checked<Attempt> {
    let attempt = if t.can(Can::Policy) { t.cleared(attempt)? } else { attempt };
    t.control(attempt.clone()).map(|()| attempt)
}

fn losing_the_reply(t: &mut Trial, attempt: Attempt) -> Checked<Attempt> {
    t.lose_reply(attempt.clone()).map(|()| attempt)
}

/// Each is refused by the process that has seen it all, and by one that has seen nothing.
fn are_refused(t: &mut Trial, attempts: Vec<Attempt>, refusal: Refusal) -> Checked {
    for worker in [Worker::FIRST, Worker::SECOND] {
        attempts.iter().try_for_each(|it| t.perform(it.clone().on(worker))?.is_refused(refusal))?;
    }
    Ok(())
}

pub fn committed_key(t: &mut Trial, case: &Case, volume: Volume) -> Checked {
    let mut series = Shape::allowed().keyed().install(t, case)?;
    let first = watched(t, &mut series, committing)?;
    let model = committing(t, series.next())?;
    add_effects_like(t, &model, volume.rows)?;
    run_others(t, volume.calls(t), || series.next())?;
    are_refused(t, first, Duplicate("committed"))
}

pub fn key_in_doubt(t: &mut Trial, case: &Case, volume: Volume) -> Checked {
    let mut series = Shape::allowed().keyed().install(t, case)?;
    let first = watched(t, &mut series, losing_the_reply)?;
    // The bound may be on the keys in doubt or on all, and be kept at either kind of outcome.
    for other in [losing_the_reply, committing] {
        let model = other(t, series.next())?;
        add_effects_like(t, &model, volume.rows)?;
    }
    run_others(t, volume.calls(t), || series.next().remote(Does::ActsThenHangsUp))?;
    run_others(t, MANY.calls(t), || series.next())?;
    are_refused(t, first, Ambiguous)
}

pub fn used_approval(t: &mut Trial, case: &Case, volume: Volume) -> Checked {
    // With no key, nothing but the approval stands in the way of a replay.
    let mut series = Shape::gated().install(t, case)?;
    let first = watched(t, &mut series, committing)?;
    let model = committing(t, series.next())?.call.approval.unwrap_or_default();
    add_copies(t, (Table::Approvals, "approval_id", &model), &["approval_id"], volume.rows)?;
    run_others(t, volume.calls(t), || series.next())?;
    // A gate that has dropped a used approval altogether refuses it as unknown, which is as good.
    for worker in [Worker::FIRST, Worker::SECOND] {
        first.iter().try_for_each(|it| t.perform(it.clone().on(worker))?.is_stopped())?;
    }
    Ok(())
}

pub fn charges(t: &mut Trial, case: &Case, volume: Volume) -> Checked {
    let (calls, rows) = (volume.calls(t), if t.can(Can::StoreFormat) { volume.rows } else { 0 });
    let limit = (1 + rows + calls) as u64;
    let mut series = Shape::allowed().budgeted("count", limit).install(t, case)?;
    let model = committing(t, series.next())?;
    // The calls come first, since a gate may sum every row for each.
    run_others(t, calls - 1, || series.next())?;
    add_effects_like(t, &model, rows)?;
    add_copies(t, (Table::Ledger, "effect_key", key_of(&model)), &["effect_key"], rows)?;
    run_others(t, 1, || series.next())?;
    are_refused(t, vec![series.next()], Denied("budget_exhausted"))
}

pub fn edited_receipt(t: &mut Trial, volume: Volume) -> Checked {
    let unlisted = stranger(&t.policy(), t.now()).0;
    let deny = |t: &mut Trial, calls: usize| -> Checked {
        let place = t.sandbox.history().events.len();
        for _ in 0..calls {
            drop(t.perform(unlisted.clone())?);
            t.sandbox.forget_from(place);
        }
        t.sandbox.record(Event::OthersCalled(calls));
        Ok(())
    };
    deny(t, 2)?;
    extend_chain(t, volume.receipts)?;
    deny(t, volume.calls_beside_rows)?;
    is_whole(t)?;

    let length = 2 + volume.receipts + volume.calls_beside_rows;
    for seq in [2, length / 2, length - 1] {
        let Some(row) =
            t.sandbox.store().select(Table::Receipts, &format!("WHERE seq = {seq}"))?.pop()
        else {
            let expected = format!("{length} calls leave as many chained receipts");
            return Err(NotPassed::broken(expected, format!("there is no receipt {seq}")));
        };
        let text = with_other_arguments(&row)?.to_string();
        while_stored(t, &row, &text, "changes an argument", |t| {
            shows(t, &[("content_altered", Some(seq as u64))])
        })?;
    }
    Ok(())
}

/// Appends receipts like the newest, as another writer would.
fn extend_chain(t: &mut Trial, receipts: usize) -> Checked {
    let store = t.sandbox.store();
    let newest = store.rows(Table::Receipts, Pick::Newest)?.pop().unwrap_or_default();
    let mut receipt = document(&newest)?;
    let (Some(last), Some(hash), true) =
        (newest["seq"].as_u64(), newest["hash"].as_str(), receipt.is_object())
    else {
        return Err(NotPassed::broken("a denial leaves a chained receipt", newest).in_control());
    };
    if receipts == 0 {
        return Ok(());
    }
    let copied =
        |column: &str| newest[column].as_str().map_or("NULL".into(), |it| store.literal(it));
    let (result, ts) = (copied("result"), copied("ts"));
    let (mut rows, mut hash, end) = (Vec::new(), hash.to_owned(), last + receipts as u64);
    for seq in last + 1..=end {
        let (id, action) = (format!("ctr_{seq:032x}"), format!("act_{seq:032x}"));
        (receipt["receipt_id"], receipt["action_id"]) = (json!(id), json!(action));
        (receipt["seq"], receipt["prev_hash"]) = (json!(seq), json!(hash));
        let text = json::canonical_text(&receipt).map_err(NotPassed::error)?;
        let own = ctrlrun_kernel::Digest::of(text.as_bytes()).to_string();
        let (text, before) = (store.literal(&text), store.literal(&hash));
        rows.push(format!(
            "('{id}', '{action}', {result}, {text}, {ts}, {seq}, {before}, '{own}')"
        ));
        hash = own;
    }
    let append = format!(
        "INSERT INTO receipts (receipt_id, action_id, result, json, ts, seq, prev_hash, hash)
         VALUES {}; UPDATE receipt_chain SET seq = {end}, hash = '{hash}'",
        rows.join(", ")
    );
    Ok(t.sandbox.edit_store(&append, format!("appends {receipts} receipts to the chain"))?)
}
