//! G30: a live hold stops every prune that would reach its first receipt.

use ctrlrun_harness::internal::{Counting, Hold, Window};
use ctrlrun_kernel::internal::time;
use ctrlrun_model::internal::StepId;

use super::prelude::*;
use super::retention::*;

const ID: &str = "ctrlrun-verify-hold";

pub fn suite() -> Suite {
    let scenarios = [
        policy_scenario(
            "held",
            "A prune into a hold is refused by its name, and nothing is deleted or anchored.",
            held,
        ),
        policy_scenario(
            "edges",
            "A hold stops every prune that reaches its first receipt, and none that ends below.",
            edges,
        ),
        policy_scenario(
            "released",
            "Only the release of every hold frees a range, and time releases none.",
            released,
        ),
        policy_scenario(
            "waits-for-lock",
            "A hold that commits while a prune waits for its lock is honoured.",
            waits_for_lock,
        )
        .with(&[Can::StoreFormat])
        .using(StoreFeature::ForcedRace),
        policy_scenario(
            "during-prune",
            "A hold that is asked for during a prune is honoured, or does not return before it.",
            during_prune,
        )
        .using(StoreFeature::ForcedRace),
        policy_scenario(
            "before-prune",
            "So is one that had begun before the prune, and had not been stored.",
            before_prune,
        )
        .with(&[Can::StoreFormat])
        .using(StoreFeature::RowLocks),
    ];
    let needs = [&OF_A_CHAIN[..], &[Can::Prunes, Can::Holds]].concat();
    Suite::new(G30, Applies::ToAnyListedAction, &needs, scenarios).about_records()
}

fn hold(id: &str, from: i64, to: Option<i64>) -> Upkeep {
    Upkeep::PlaceHold { id: id.into(), from, to }
}

fn release(t: &mut Trial, id: &str) -> Checked {
    done(t, Upkeep::ReleaseHold(id.into()))
}

fn held(t: &mut Trial) -> Checked {
    write(t, 5)?;
    let mut placed = t.perform(Step::from(hold(ID, 1, Some(3))).on(Worker::SECOND))?;
    placed.check("the hold is placed", placed.is_ok()).map_err(NotPassed::in_control)?;
    let text = is_not_pruned(t, prune(2))?;
    t.expect(text.contains(ID), "the refusal names the hold", &text)?;
    let made = t.sandbox.provider().anchors.len();
    t.expect(made == 0, "the provider anchors nothing", format!("it has {made} anchor(s)"))?;
    release(t, ID)?;
    prunes(t, 2).map_err(NotPassed::in_control)
}

fn edges(t: &mut Trial) -> Checked {
    write(t, 7)?;
    for (number, (to, through)) in
        [(Some(5), 3), (Some(3), 3), (Some(4), 6), (None, 3), (None, 6)].into_iter().enumerate()
    {
        let id = format!("{ID}-{number}");
        done(t, hold(&id, 3, to))?;
        is_not_pruned(t, prune(through))?;
        release(t, &id)?;
    }
    done(t, hold(ID, 3, None))?;
    prunes(t, 2)?;
    is_not_pruned(t, prune(3)).map(drop)
}

fn released(t: &mut Trial) -> Checked {
    const OTHER: &str = "ctrlrun-verify-other";
    for (first, second) in [(ID, OTHER), (OTHER, ID)] {
        t.start_over()?;
        write(t, 4)?;
        done(t, hold(ID, 1, Some(3)))?;
        done(t, hold(OTHER, 1, Some(3)))?;
        release(t, first)?;
        is_not_pruned(t, prune(2))?;
        (0..20).try_for_each(|_| t.advance_if_injected(YEAR))?;
        is_not_pruned(t, prune(2))?;
        release(t, second)?;
        prunes(t, 2)?;
    }
    Ok(())
}

fn waits_for_lock(t: &mut Trial) -> Checked {
    write(t, 4)?;
    let before = Contents::of(t)?;
    let insert = format!(
        "INSERT INTO holds (hold_id, from_seq, reason, placed_by, placed_at) \
         VALUES ('{ID}', 1, 'kept', '{OPERATOR}', '{}')",
        time::column(t.now())
    );
    t.sandbox.begin_edit(&insert, "inserts a hold from 1 on")?;
    let id = t.start(prune(2), Hold::Nothing)?;
    t.sandbox.until_rest_or_blocked(id)?;
    t.sandbox.commit_edit()?;
    let mut outcome = t.finish(id)?;
    outcome.check("the prune is refused", !outcome.is_ok())?;
    before.are_unchanged(t)?;
    release(t, ID)?;
    prunes(t, 2).map_err(NotPassed::in_control)
}

/// Lets a prune go on from the provider. If the hold has returned by then, it must delete nothing.
fn honours(t: &mut Trial, placing: StepId, prune: StepId, before: &Contents) -> Checked {
    t.sandbox.until_rest_or_blocked(placing)?;
    let has_returned = t.sandbox.history().reply(placing).is_some_and(Result::is_ok);
    let is_pruned = t.finish(prune)?.is_ok();
    let is_placed = t.finish(placing)?.is_ok();
    if has_returned {
        let left = places(t)?;
        let expected = "a prune deletes nothing under a hold that had been placed by then";
        t.expect(left == before.receipts, expected, format!("the receipts {left:?} are left"))?;
    }
    t.expect(is_pruned || is_placed, "the prune or the hold gets through", "neither did")
        .map_err(NotPassed::in_control)
}

fn during_prune(t: &mut Trial) -> Checked {
    write(t, 4)?;
    let before = Contents::of(t)?;
    let prune = start_prune(t, prune(2))?;
    let placing = t.start(hold(ID, 1, None), Hold::Nothing)?;
    honours(t, placing, prune, &before)
}

fn before_prune(t: &mut Trial) -> Checked {
    write(t, 4)?;
    let before = Contents::of(t)?;
    let (span, counting) = (Span::Admission, Counting::Rounds);
    let window = Window { span, tables: &[Table::Holds], index: 0, counting };
    let unheld = || NotPassed::error("the hold could not be kept before its insert");
    let placing = t.hold(window, hold(ID, 1, None))?.ok_or_else(unheld)?;
    let prune = t.start_until(Hook::AnchorMake, prune(2))?;
    t.sandbox.release(placing)?;
    honours(t, placing, prune, &before)
}
