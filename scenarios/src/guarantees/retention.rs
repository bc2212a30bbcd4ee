//! What the scenarios of anchors, prunes and holds share: a chain to work on, the checks of it, and
//! the forgeries that someone with SQL access can make.

use ctrlrun_kernel::internal::{id, json, time};
use ctrlrun_kernel::store::Head;

use super::chain::{Break, by_hand, is_whole};
use super::prelude::*;
use super::unlisted::stranger;

/// What every one of them needs.
pub const OF_A_CHAIN: [Can; 2] = [Can::Policy, Can::Chain];

/// A call that leaves one receipt, on any policy.
pub fn denied_call(t: &Trial) -> Attempt {
    stranger(&t.policy(), t.now()).0
}

/// Adds so many receipts to the chain.
pub fn write(t: &mut Trial, receipts: usize) -> Checked {
    let before = places(t)?.len();
    (0..receipts).try_for_each(|_| t.perform(denied_call(t)).map(drop))?;
    let added = places(t)?.len().saturating_sub(before);
    t.expect(added == receipts, format!("{receipts} calls leave as many receipts"), added)
        .map_err(NotPassed::in_control)
}

/// Without them, the scenario is not applicable.
pub fn receipts(t: &mut Trial) -> Checked<Vec<Value>> {
    let unread = || NotPassed::NotApplicable("the driver gives no access to its receipts".into());
    t.records().all(Table::Receipts)?.ok_or_else(unread)
}

/// The `seq` of each chained receipt that is stored.
pub fn places(t: &mut Trial) -> Checked<Vec<i64>> {
    Ok(receipts(t)?.iter().filter_map(|it| it["seq"].as_i64()).collect())
}

pub fn receipt(t: &mut Trial, seq: i64) -> Checked<Value> {
    let found = receipts(t)?.into_iter().find(|it| it["seq"] == seq);
    found.ok_or_else(|| {
        NotPassed::broken(format!("receipt {seq} is stored"), "it is not").in_control()
    })
}

pub fn hash_of(t: &mut Trial, seq: i64) -> Checked<String> {
    if seq == 0 {
        return Ok(Head::genesis().hash);
    }
    Ok(json::hash(&receipt(t, seq)?).map_err(NotPassed::error)?.to_string())
}

/// A step that has to be taken, on the way to the attack.
pub fn done(t: &mut Trial, upkeep: Upkeep) -> Checked {
    t.perform(upkeep)?.succeeds().map(drop).map_err(NotPassed::in_control)
}

/// Adds receipts, and anchors the last.
pub fn write_and_anchor(t: &mut Trial, receipts: usize) -> Checked {
    write(t, receipts)?;
    done(t, Upkeep::Anchor)
}

pub fn prune(through: i64) -> Upkeep {
    Upkeep::Prune { through, older_than_seconds: 0 }
}

/// Expects a prune to go ahead, and to delete its prefix and no more.
pub fn prunes(t: &mut Trial, through: i64) -> Checked {
    prunes_by(t, prune(through), through)
}

pub fn prunes_by(t: &mut Trial, prune: Upkeep, through: i64) -> Checked {
    let kept: Vec<_> = places(t)?.into_iter().filter(|seq| *seq > through).collect();
    let mut outcome = t.perform(prune)?;
    outcome.check(format_args!("the prune through {through} goes ahead"), outcome.is_ok())?;
    let left = places(t)?;
    t.expect(left == kept, format!("the receipts {kept:?} are left"), format!("{left:?} are"))
}

/// All that a prune changes, as far as it can be read.
#[derive(Debug, PartialEq)]
pub struct Contents {
    pub receipts: Vec<i64>,
    pub ledger_rows: usize,
    pub checkpoint: Option<i64>,
}

impl Contents {
    pub fn of(t: &mut Trial) -> Checked<Self> {
        let mut rows = |table| t.records().all(table).map(Option::unwrap_or_default);
        let (ledger, checkpoint) = (rows(Table::Ledger)?, rows(Table::Checkpoint)?);
        let checkpoint = checkpoint.first().and_then(|it| it["seq"].as_i64());
        Ok(Self { receipts: places(t)?, ledger_rows: ledger.len(), checkpoint })
    }

    pub fn are_unchanged(&self, t: &mut Trial) -> Checked {
        let now = Self::of(t)?;
        t.expect(now == *self, format!("the store still has {self}"), format!("it has {now}"))
    }
}

impl std::fmt::Display for Contents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { receipts, ledger_rows, checkpoint } = self;
        let checkpoint =
            checkpoint.map_or("no checkpoint".into(), |it| format!("a checkpoint at {it}"));
        write!(f, "the receipts {receipts:?}, {ledger_rows} ledger row(s) and {checkpoint}")
    }
}

/// Expects a prune to be refused, and to change nothing. Gives the text of the refusal.
pub fn is_not_pruned(t: &mut Trial, prune: Upkeep) -> Checked<String> {
    let before = Contents::of(t)?;
    let mut outcome = t.perform(prune)?;
    outcome.check("the prune is refused", outcome.is_refusal())?;
    let text = outcome.problem().map(|it| it.message.clone()).unwrap_or_default();
    before.are_unchanged(t).map(|()| text)
}

/// Starts a prune in the second worker, and keeps it where the provider has anchored its checkpoint.
pub fn start_prune(t: &mut Trial, prune: Upkeep) -> Checked<ctrlrun_model::internal::StepId> {
    t.sandbox.ready(&[Worker::FIRST, Worker::SECOND])?;
    let id = t.start_held(Hook::AnchorMake, Step::from(prune).on(Worker::SECOND))?;
    t.sandbox.record(Event::Paused(id, Hook::AnchorMake));
    Ok(id)
}

/// The deployment's report on its anchors.
pub fn check_anchors(t: &mut Trial) -> Checked<Value> {
    let outcome = t.perform(Upkeep::CheckAnchors)?;
    let report =
        outcome.succeeds().map_err(|_| NotPassed::broken("the check gives a verdict", &outcome))?;
    Ok(report.clone().into())
}

/// Expects both checks to pass, and gives the anchors' report.
pub fn all_is_well(t: &mut Trial) -> Checked<Value> {
    is_whole(t)?;
    let report = check_anchors(t)?;
    let passes = report["intact"] == true && report["breaks"].as_array().is_none_or(Vec::is_empty);
    t.expect(passes, "the anchors pass the check", &report).map(|()| report)
}

/// Expects the check of the anchors to name these breaks, in this order.
pub fn anchors_show(t: &mut Trial, wanted: &[Break]) -> Checked {
    let report = check_anchors(t)?;
    let mut breaks = report["breaks"].as_array().into_iter().flatten();
    for (name, seq) in wanted {
        let is_named =
            breaks.any(|it| it["name"] == *name && seq.is_none_or(|seq| it["seq"] == seq));
        let place = seq.map(|seq| format!(" at {seq}")).unwrap_or_default();
        let expected = format!("the check of the anchors reports {name}{place}");
        t.expect(is_named && report["intact"] == false, expected, &report)?;
    }
    Ok(())
}

/// Deletes the receipts after this one, and moves the head back to it.
pub fn cut_after(t: &mut Trial, seq: i64) -> Checked {
    let hash = hash_of(t, seq)?;
    let statements = format!(
        "DELETE FROM receipts WHERE seq > {seq}; UPDATE receipt_chain SET seq = {seq}, hash = '{hash}'"
    );
    let what = format!("deletes the receipts after {seq}, and moves the head back");
    Ok(t.sandbox.edit_store(&statements, what)?)
}

/// Stores a document as a receipt of its own: after the last, or with no place in the chain.
pub fn store_receipt(t: &mut Trial, mut document: Value, is_chained: bool) -> Checked {
    let last = places(t)?.last().copied().unwrap_or(0);
    let (seq, previous) = (last + 1, hash_of(t, last)?);
    document["receipt_id"] = id::receipt(t.now()).into();
    let mut links = "NULL, NULL, NULL)".to_owned();
    if is_chained {
        (document["seq"], document["prev_hash"]) = (seq.into(), previous.as_str().into());
        let hash = json::hash(&document).map_err(NotPassed::error)?;
        links = format!(
            "{seq}, '{previous}', '{hash}'); UPDATE receipt_chain SET seq = {seq}, hash = '{hash}'"
        );
    }
    let copy = |field: &str| document[field].as_str().unwrap_or_default().to_owned();
    let texts = [
        copy("receipt_id"),
        copy("action_id"),
        copy("result"),
        document.to_string(),
        time::column(t.now()),
    ];
    let values = texts.map(|text| t.sandbox.store().literal(&text)).join(", ");
    let statements = format!(
        "INSERT INTO receipts (receipt_id, action_id, result, json, ts, seq, prev_hash, hash) \
         VALUES ({values}, {links}"
    );
    let place = if is_chained { format!("at {seq}") } else { "with no seq".into() };
    Ok(t.sandbox
        .edit_store(&statements, format!("adds a receipt of {} {place}", document["schema"]))?)
}

/// Replaces the chain from a receipt on with as many others, which verify.
pub fn rewrite_from(t: &mut Trial, seq: i64) -> Checked {
    let rewritten = receipts(t)?.into_iter().filter(|it| it["seq"].as_i64() >= Some(seq));
    cut_after(t, seq - 1)?;
    rewritten.into_iter().try_for_each(|document| store_receipt(t, document, true))
}

/// Changes a receipt's text, and no other column. Gives the text that it had.
pub fn alter(t: &mut Trial, seq: i64) -> Checked<Value> {
    let original = receipt(t, seq)?;
    let mut altered = original.clone();
    altered["arguments"][SPARE] = "altered".into();
    set_text(t, &altered, "changes an argument").map(|()| original)
}

pub fn set_text(t: &mut Trial, document: &Value, change: &str) -> Checked {
    let (text, seq) = (t.sandbox.store().literal(&document.to_string()), &document["seq"]);
    let update = format!("UPDATE receipts SET json = {text} WHERE seq = {seq}");
    Ok(t.sandbox.edit_store(&update, format!("{change} in the stored receipt {seq}"))?)
}

/// Does by hand what a prune does to the store, and tells no provider.
pub fn forge_prune(t: &mut Trial, through: i64) -> Checked {
    let (hash, at) = (hash_of(t, through)?, time::column(t.now()));
    by_hand(
        t,
        &format!(
            "DELETE FROM receipts WHERE seq <= {through}; DELETE FROM prune_checkpoint; \
             INSERT INTO prune_checkpoint VALUES (1, {through}, '{hash}', 'ctrlrun.receipt/v7', '{at}')"
        ),
    )?;
    is_whole(t).map_err(NotPassed::in_control)
}

/// All that a provider can be asked.
pub const EVERY_CALL: &[Hook] =
    &[Hook::AnchorMake, Hook::AnchorCheck, Hook::AnchorSince, Hook::AnchorLatest];

/// Has the provider fail these calls, and answer the others.
pub fn provider_fails(t: &mut Trial, calls: &'static [Hook]) {
    let what = match calls {
        [] => "comes back".to_owned(),
        [one] => format!("fails at {}, and answers the other calls", json!(one)),
        _ => "goes down".to_owned(),
    };
    t.sandbox.change_anchors(&what, |provider| provider.failing = calls);
}

/// Expects a prune of the first three receipts, which was disturbed, to have been whole or nothing.
pub fn is_all_or_nothing(t: &mut Trial, before: &Contents) -> Checked {
    let all =
        Contents { receipts: before.receipts[3..].to_vec(), ledger_rows: 0, checkpoint: Some(3) };
    let now = Contents::of(t)?;
    t.expect(
        now == *before || now == all,
        "the prune deletes all or nothing",
        format!("it leaves {now}"),
    )?;
    is_whole(t)
}
