//! G29: a prune frees no budget.

use ctrlrun_harness::internal::Hold;
use jiff::SignedDuration;

use super::prelude::*;
use super::retention::*;

pub const CHARGEABLE: &[Need] = &[KEYED, ALLOWED, RENEWS_OFTEN, UNDER_A_GRANT];
pub const CHARGING: &[Can] = &[Can::Effects, Can::Execute, Can::Budgets, Can::StoreFormat];

const WINDOW: SignedDuration = SignedDuration::from_hours(1);

/// A prune whose window is the budget's.
fn fair_prune(through: i64) -> Upkeep {
    Upkeep::Prune { through, older_than_seconds: WINDOW.as_secs().unsigned_abs() }
}

fn budget_is_full(t: &mut Trial, case: &Case) -> Checked {
    t.run(call(case).under_key(OTHER_KEY))?.is_refused(Denied("budget_exhausted"))
}

/// The row is looked at first, so that a budget is overspent only where that alone is judged.
fn is_still_charged(t: &mut Trial, case: &Case) -> Checked {
    let rows = t.sandbox.store().rows(Table::Ledger, Pick::With("effect_key", key(case)))?;
    let counts = rows.iter().any(|row| row["released_at"].is_null());
    t.expect(counts, format!("{} keeps its charge", key(case)), "the prune has deleted it")?;
    budget_is_full(t, case)
}

pub fn are_kept(t: &mut Trial, case: &Case) -> Checked {
    with_room_for(t, case, 1)?;
    t.fail_once(call(case))?;
    write(t, 1)?;
    let retry =
        t.start_held(Hook::Execute, call(case).remote(Does::ActsThenHangsUp).on(Worker::SECOND))?;
    is_not_pruned(t, prune(1))?;
    t.finish(retry)?.is_ambiguous().map_err(NotPassed::in_control)?;
    for state in ["reserved", "ambiguous"] {
        t.overwrite(Table::Effects, key(case), "state", state)?;
        t.advance_if_injected(SECOND)?;
        is_not_pruned(t, prune(1))?;
    }
    budget_is_full(t, case)?;
    t.resolve(key(case), Resolution::Committed)?;
    is_not_pruned(t, fair_prune(1))?;
    budget_is_full(t, case)?;
    if t.sandbox.has_injected_clock() {
        t.advance(WINDOW - 2 * SECOND - TICK)?;
        is_not_pruned(t, fair_prune(1))?;
        t.advance(SECOND)?;
        prunes_by(t, fair_prune(1), 1).map_err(NotPassed::in_control)?;
    }

    t.start_over()?;
    t.fail_once(call(case))?;
    write(t, 1)?;
    prunes_by(t, fair_prune(1), 1)
}

pub fn of_other_keys(t: &mut Trial, case: &Case) -> Checked {
    let other = |number| with_own_key(call(case), number);
    with_room_for(t, case, 2)?;
    t.fail_once(other(0))?;
    t.control(call(case))?;
    t.fail_once(other(1))?;
    t.lose_reply(other(2))?;
    // The one key that stands in its way is neither the first of the range nor the last.
    is_not_pruned(t, fair_prune(3))?;
    prunes_by(t, fair_prune(1), 1).map_err(NotPassed::in_control)?;
    is_still_charged(t, case)
}

pub fn at_the_edge(t: &mut Trial, case: &Case) -> Checked {
    with_room_for(t, case, 1)?;
    t.control(call(case))?;
    t.advance(WINDOW)?;
    budget_is_full(t, case).map_err(NotPassed::in_control)?;
    // To refuse is as good as to keep the row.
    drop(t.perform(fair_prune(1))?);
    is_still_charged(t, case)
}

pub fn of_a_racing_retry(t: &mut Trial, case: &Case) -> Checked {
    with_room_for(t, case, 1)?;
    t.fail_once(call(case))?;
    write(t, 1)?;
    let prune = start_prune(t, fair_prune(1))?;
    let retry = t.start(call(case), Hold::At(Hook::Execute))?;
    t.sandbox.until_rest_or_blocked(retry)?;
    drop(t.finish(prune)?);
    // It may have given up on the prune's lock.
    if !t.finish(retry)?.ran() {
        t.control(call(case))?;
    }
    is_still_charged(t, case)
}

pub fn go_with_their_receipts(t: &mut Trial, case: &Case) -> Checked {
    with_room_for(t, case, 1)?;
    (0..3).try_for_each(|_| t.fail_once(call(case)))?;
    write(t, 2)?;
    let before = Contents::of(t)?;
    t.sandbox.refuse_deletes(Table::Ledger)?;
    drop(t.perform(fair_prune(3))?);
    t.sandbox.accept_writes()?;
    is_all_or_nothing(t, &before)?;
    prunes_by(t, fair_prune(4), 4).map_err(NotPassed::in_control)
}
