//! One key's ledger rows. G22: every run is charged, and no charge is given back early. G11: each
//! row fits the reservation that it was written with.

use std::collections::BTreeSet;

use ctrlrun_reports::CatalogueId::{G22, G29};

use crate::facts::charge::LedgerRow;
use crate::facts::key::Key;
use crate::facts::known::Known;
use crate::facts::receipt::{Charge, Outcome};
use crate::facts::run::TASKS_FROM;
use crate::findings::comparison::Weight::{Doubt, Proof};
use crate::findings::comparison::{Comparison, at_odds};
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::time::Time;
use crate::words::Quoted;

pub fn judge(known: &Known, key: &Key) -> Found {
    let (Key { name, ledger, runs, .. }, mut found) = (key, Found::new(known.period));
    let charged = ledger.iter().map(|row| (row.attempt, row.grant, row.metric, Some(row.amount)));
    let charged: BTreeSet<_> = charged.collect();
    for run in runs.iter().filter(|_| !key.may_be_pruned) {
        for Charge { grant, metric, amount } in &run.owes {
            found.date(run.finished).checked(G22);
            if !charged.contains(&(run.attempt, grant, metric, *amount)) {
                let (receipt, grant, metric) = (run.receipt, Quoted(grant), Quoted(metric));
                let sentence = format!(
                    "{receipt} ran, and the ledger lacks its charge of {metric} to {grant}"
                );
                found.violation(Rule::Uncharged, receipt.order(), &[&receipt, name], sentence);
            }
        }
    }
    if ledger.is_empty() {
        return found;
    }
    let times = key.steps.iter().map(|step| step.event.stamp.at);
    let times: BTreeSet<_> = times.chain(key.row.as_ref().and_then(|row| row.updated)).collect();
    for row in ledger {
        judge_origin(&mut found, key, row);
        judge_release(&mut found, key, row, &times);
    }
    found
}

/// G29: a key that a prune has touched keeps the charge of an attempt that still counts. A prune is
/// refused for one whose outcome is unknown, and cannot have judged one that came after it.
pub fn judge_pruned(known: &Known, key: &Key) -> Found {
    let mut found = Found::new(known.period);
    let last_prune = known.retention.checkpoint.filter(|_| known.catalogue.has(G29));
    let (Some((_, pruned)), Some(effect)) = (last_prune, &key.row) else { return found };
    let counts = match effect.outcome() {
        Some(Outcome::Ambiguous) => key.succeeded_late.is_empty(),
        Some(Outcome::Committed) => {
            key.tenure(effect.attempt).is_some_and(|it| it.reserved.at > pruned)
        }
        _ => false,
    };
    let run = key.run(effect.attempt).filter(|it| key.may_be_pruned && !it.owes.is_empty());
    if let Some(run) =
        run.filter(|_| counts && key.ledger.iter().all(|it| it.attempt != effect.attempt))
    {
        let (receipt, name) = (run.receipt, key.name);
        let sentence =
            format!("the charge of {receipt} still counts, and a prune of {name} took it");
        found.violation(Rule::ChargePruned, receipt.order(), &[&receipt, &name], sentence);
    }
    found
}

fn judge_origin(found: &mut Found, key: &Key, row: &LedgerRow) {
    let (label, name) = (row.name(), key.name);
    let (tenure, run) = (key.tenure(row.attempt), key.run(row.attempt));
    if key.row.as_ref().is_none_or(|effect| effect.attempt < row.attempt) || row.attempt < 1 {
        let what = format_args!("charges attempt {} of {name}, which there never was", row.attempt);
        at_odds(found, Proof, &label, what);
    } else if tenure.is_none() && run.is_none() {
        found.date(row.consumed).note(Remark::ChargeUnrecorded, row.id, &label);
    }
    let charge = Charge { grant: row.grant, metric: row.metric, amount: Some(row.amount) };
    if let Some(run) =
        run.filter(|it| it.version >= TASKS_FROM && it.owes.binary_search(&charge).is_err())
    {
        at_odds(found, Doubt, &label, format_args!("is not among the charges of {}", run.receipt));
    }
    if let Some(tenure) = tenure {
        let mut both = Comparison::default();
        both.together(Proof, "when it was charged", row.consumed, tenure.reserved.at);
        both.report(found, row.id, [&label, &tenure.reserved]);
    }
    // A key and its charges are written at one instant, and so are a failure and their release.
    let mut both = Comparison::default();
    if let Some(effect) = key.row.as_ref().filter(|_| row.attempt == 1) {
        both.equal(Doubt, "when it was charged", row.consumed, effect.created);
    }
    if let Some(effect) = key.row_at(row.attempt).filter(|_| key.succeeded_late.is_empty()) {
        row.released.inspect(|at| both.equal(Doubt, "when it was released", *at, effect.updated));
    }
    both.report(found, row.id, [&label, &name]);
}

/// `times` are those at which something happened to the key.
fn judge_release(found: &mut Found, key: &Key, row: &LedgerRow, times: &BTreeSet<Time>) {
    let (label, name, tenure) = (row.name(), key.name, key.tenure(row.attempt));
    if key.restored_after(row).is_some() {
        found.date(row.consumed).note(Remark::Restored, row.id, &label);
    }
    let current = key.row_at(row.attempt);
    let Some(released) = row.released else {
        let has_failed =
            current.map_or(key.row.is_some(), |it| it.outcome() == Some(Outcome::Failed));
        if has_failed && key.succeeded_late.is_empty() {
            at_odds(found, Doubt, &label, format_args!("was never released, though {name} failed"));
        }
        return;
    };
    if let Some(effect) = current.filter(|effect| effect.outcome() != Some(Outcome::Failed))
        && !tenure.is_some_and(|tenure| tenure.overruled)
    {
        let sentence = format!("{label} was released, though {name} is {}", effect.state.name());
        found.date(None).violation(Rule::ReleasedEarly, row.id, &[&label, &name], sentence);
    }
    let failed =
        tenure.and_then(|it| it.freed.or(it.ended.filter(|_| it.failed).map(|end| end.0.at)));
    let is_plain = key.succeeded_late.is_empty() && tenure.is_some_and(|it| it.actor.is_one_call);

    let witness = failed.filter(|_| is_plain).or_else(|| {
        let around = [times.range(released..).next(), times.range(..released).next_back()];
        around.into_iter().flatten().copied().min_by_key(|at| (at.0 - released.0).abs())
    });
    let mut both = Comparison::default();
    witness.inspect(|at| both.together(Doubt, "when it was released", released, *at));
    both.report(found, row.id, [&label, &name]);
}
