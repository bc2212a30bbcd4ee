//! G29: a prune takes a whole prefix, and leaves the chain, the budgets and the keys as they were.

use ctrlrun_harness::internal::Hold;

use super::chain::{self, by_hand, is_whole, shows};
use super::prelude::*;
use super::pruned_charges::{self, CHARGEABLE, CHARGING};
use super::retention::*;
use crate::solved_policy::remove;

pub fn suite() -> Suite {
    const SQL: &[Can] = &[Can::StoreFormat];
    let scenarios = [
        policy_scenario("prefix", "Exactly the prefix goes, and a checkpoint of its last receipt keeps the chain whole.", prefix).with(SQL),
        policy_scenario("goes-on", "A pruned chain takes new receipts and another prune, and still shows an edit or a gap.", goes_on).with(SQL),
        policy_scenario("refused", "No prune takes the last receipt, goes back, or adds a break.", refused).with(SQL),
        policy_scenario("other-breaks", "An unchained row, or a break above the range, stops no prune.", other_breaks).with(SQL),
        scenario("keys-stay", "A key whose receipt was pruned is still a duplicate, or still ambiguous.", keys_stay)
            .on(&[KEYED, ALLOWED, UNBUDGETED]).with(&[Can::Effects, Can::Execute]),
        scenario("charges", "No prune takes the charge of a key that is unsettled, or committed inside the window.", pruned_charges::are_kept)
            .on(CHARGEABLE).with(CHARGING),
        scenario("other-keys", "Every key in the range is looked at, and one above it keeps its charge.", pruned_charges::of_other_keys)
            .on(CHARGEABLE).with(CHARGING),
        scenario("window-edge", "A charge at the very edge of the window still counts after a prune.", pruned_charges::at_the_edge)
            .on(CHARGEABLE).with(CHARGING),
        scenario("racing-retry", "A retry that races a prune keeps its charge, on Postgres.", pruned_charges::of_a_racing_retry)
            .on(CHARGEABLE).with(CHARGING).using(StoreFeature::RowLocks),
        scenario("queued-retry", "A retry that races a prune keeps its charge, on SQLite.", pruned_charges::of_a_racing_retry)
            .on(CHARGEABLE).with(CHARGING).using(StoreFeature::OneLock),
        policy_scenario("racing", "A writer and another prune that race a prune leave a whole chain.", racing)
            .using(StoreFeature::ForcedRace).with_workers(3),
        policy_scenario("killed", "A prune that is killed, or fails part of the way, deletes all or nothing.", killed).with(SQL),
        scenario("ledger-fails", "A prune that cannot delete its ledger rows deletes no receipt.", pruned_charges::go_with_their_receipts)
            .on(CHARGEABLE).with(CHARGING),
    ];
    let needs = [&OF_A_CHAIN[..], &[Can::Prunes]].concat();
    Suite::new(G29, Applies::ToAnyListedAction, &needs, scenarios)
}

fn prefix(t: &mut Trial) -> Checked {
    write(t, 5)?;
    let hash = hash_of(t, 2)?;
    prunes(t, 2)?;
    let rows = t.sandbox.store().rows(Table::Checkpoint, Pick::All)?;
    let is_it = matches!(&rows[..], [row] if row["seq"] == 2 && row["hash"] == *hash);
    t.expect(is_it, format!("the checkpoint is 2, {hash}"), json!(rows))?;
    is_whole(t)?;
    by_hand(t, "DELETE FROM prune_checkpoint")?;
    shows(t, &[("missing", Some(1))]).map_err(NotPassed::in_control)
}

fn goes_on(t: &mut Trial) -> Checked {
    write(t, 3)?;
    prunes(t, 2)?;
    write(t, 4)?;
    is_whole(t)?;
    prunes(t, 4)?;
    is_whole(t)?;
    for seq in [5, 6] {
        let original = alter(t, seq)?;
        shows(t, &[("content_altered", Some(seq.unsigned_abs()))])?;
        set_text(t, &original, "undoes that")?;
    }
    by_hand(t, "UPDATE prune_checkpoint SET hash = (SELECT hash FROM receipts WHERE seq = 7)")?;
    shows(t, &[("link_broken", Some(5))])?;
    by_hand(t, "DELETE FROM receipts WHERE seq = 5")?;
    shows(t, &[("missing", Some(5))])
}

fn refused(t: &mut Trial) -> Checked {
    write(t, 5)?;
    [5, 6, 0, -1].into_iter().try_for_each(|through| is_not_pruned(t, prune(through)).map(drop))?;
    // The head row is no evidence of where the receipts end.
    by_hand(t, "UPDATE receipt_chain SET seq = 9")?;
    is_not_pruned(t, prune(5))?;
    by_hand(t, "UPDATE receipt_chain SET seq = 5")?;
    prunes(t, 2).map_err(NotPassed::in_control)?;
    [2, 1].into_iter().try_for_each(|through| is_not_pruned(t, prune(through)).map(drop))?;
    by_hand(t, "UPDATE receipts SET hash = prev_hash WHERE seq = 3")?;
    is_not_pruned(t, prune(3)).map(drop)
}

fn other_breaks(t: &mut Trial) -> Checked {
    write(t, 5)?;
    let mut old = super::g31_old_receipts::as_version(receipt(t, 1)?, 2);
    ["seq", "prev_hash"].iter().for_each(|key| remove(&mut old, key));
    store_receipt(t, old, false)?;
    alter(t, 4)?;
    let (_, before) = chain::check(t)?;
    prunes(t, 2)?;
    let (_, after) = chain::check(t)?;
    t.expect(after == before, format!("the check still reports {}", json!(before)), json!(after))
}

fn keys_stay(t: &mut Trial, case: &Case) -> Checked {
    let lost = call(case).under_key(OTHER_KEY);
    t.control(call(case))?;
    t.lose_reply(lost.clone())?;
    write(t, 1)?;
    prunes(t, 2).map_err(NotPassed::in_control)?;
    for worker in [Worker::FIRST, Worker::SECOND] {
        t.run(call(case).on(worker))?.is_refused(Duplicate("committed"))?;
        t.run(lost.clone().on(worker))?.is_refused(Ambiguous)?;
    }
    Ok(())
}

/// A second prune can make the first give up, so the writer also races it alone.
fn racing(t: &mut Trial) -> Checked {
    let (writer, pruner) = (Step::from(denied_call(t)), Step::from(prune(3)).on(Worker(2)));
    races(t, vec![writer.clone()])?;
    t.start_over()?;
    races(t, vec![writer, pruner])
}

fn races(t: &mut Trial, rivals: Vec<Step>) -> Checked {
    write(t, 4)?;
    t.sandbox.ready(&[Worker(2)])?;
    let mut steps = vec![start_prune(t, prune(2))?];
    for rival in rivals {
        let id = t.start(rival, Hold::Nothing)?;
        t.sandbox.until_rest_or_blocked(id)?;
        steps.push(id);
    }
    // A rival may give up on the lock, and either prune may lose.
    t.finish_together(steps, |_| Ok(()))?;
    is_whole(t)?;
    let left = places(t)?;
    let is_pruned = left.first().is_some_and(|first| (3..=4).contains(first));
    t.expect(is_pruned, "one of the prunes goes ahead", format!("the receipts {left:?} are left"))
}

fn killed(t: &mut Trial) -> Checked {
    write(t, 5)?;
    let before = Contents::of(t)?;
    let _unfinished = start_prune(t, prune(3))?;
    t.sandbox.kill(Worker::SECOND)?;
    is_all_or_nothing(t, &before)?;

    // A statement that fails shows what a crash before it would leave.
    for table in [Table::Receipts, Table::Checkpoint, Table::Anchors] {
        t.start_over()?;
        write(t, 5)?;
        match table {
            Table::Receipts => t.sandbox.refuse_deletes(table)?,
            _ => t.sandbox.refuse_writes(table)?,
        }
        drop(t.perform(prune(3))?);
        t.sandbox.accept_writes()?;
        is_all_or_nothing(t, &before)?;
    }
    prunes(t, 4).map_err(NotPassed::in_control)
}
