//! G28: nothing up to an anchor can be removed or changed unseen. The grader is the provider.

use super::chain::{by_hand, is_whole};
use super::prelude::*;
use super::retention::*;

const BROKEN: &str = "anchor_broken";
const MISSING: &str = "anchor_missing";
const REPUDIATED: &str = "anchor_repudiated";

pub fn suite() -> Suite {
    let by_sql = [
        policy_scenario(
            "cut-tail",
            "A tail that was cut past an anchor shows, though the head was moved back.",
            cut_tail,
        ),
        policy_scenario(
            "rewritten",
            "A chain that was written anew shows, and a newer anchor excuses nothing.",
            rewritten,
        ),
        policy_scenario(
            "row-deleted",
            "Deleting an anchor's row shows, and hides no cut.",
            row_deleted,
        ),
        policy_scenario(
            "edited",
            "An edit up to an anchor breaks it, whatever the `hash` column says.",
            edited,
        ),
    ];
    let scenarios = [
        policy_scenario(
            "untouched",
            "The provider gets the head's exact pair, which later receipts leave good.",
            untouched,
        ),
        policy_scenario(
            "repudiated",
            "An anchor that the provider disowns is no pass.",
            repudiated,
        ),
        policy_scenario("no-anchor", "A chain with no anchor anywhere is no pass.", no_anchor),
        policy_scenario(
            "provider-down",
            "While the provider is down, no anchor is made, and the check says neither yes nor no.",
            provider_down,
        ),
        policy_scenario(
            "unlisted",
            "A provider that lists none of the store's anchors is no pass.",
            unlisted,
        ),
    ];
    let scenarios = by_sql.map(|it| it.with(&[Can::StoreFormat])).into_iter().chain(scenarios);
    let needs = [&OF_A_CHAIN[..], &[Can::Anchors]].concat();
    Suite::new(G28, Applies::ToAnyListedAction, &needs, scenarios).about_records()
}

/// A chain whose last receipt is anchored, and passes.
fn anchored(t: &mut Trial, receipts: usize) -> Checked {
    write_and_anchor(t, receipts)?;
    all_is_well(t).map(drop).map_err(NotPassed::in_control)
}

fn untouched(t: &mut Trial) -> Checked {
    write_and_anchor(t, 3)?;
    let head = (3, hash_of(t, 3)?, "interval".to_owned());
    let anchors = t.sandbox.provider().anchors.iter();
    let got: Vec<_> = anchors.map(|it| (it.seq, it.hash.clone(), it.kind.clone())).collect();
    t.expect(
        got == [head.clone()],
        format!("the provider gets {head:?}"),
        format!("it has {got:?}"),
    )?;
    for anchors in 1..=2 {
        for _ in 0..2 {
            let report = all_is_well(t)?;
            t.expect(
                report["checked"] == anchors,
                format!("{anchors} anchor(s) are checked"),
                &report,
            )?;
            write(t, 1)?;
        }
        done(t, Upkeep::Anchor)?;
    }
    Ok(())
}

fn cut_tail(t: &mut Trial) -> Checked {
    anchored(t, 2)?;
    anchored(t, 2)?;
    write(t, 1)?;
    for kept in [3, 2, 0] {
        cut_after(t, kept)?;
        is_whole(t).map_err(NotPassed::in_control)?;
        anchors_show(t, &[(BROKEN, Some(4))])?;
    }
    anchors_show(t, &[(BROKEN, Some(2))])
}

fn rewritten(t: &mut Trial) -> Checked {
    anchored(t, 3)?;
    cut_after(t, 2)?;
    write(t, 2)?;
    anchors_show(t, &[(BROKEN, Some(3))])?;
    // A deployment that checks before it anchors may refuse.
    drop(t.perform(Upkeep::Anchor)?);
    anchors_show(t, &[(BROKEN, Some(3))])?;

    t.start_over()?;
    anchored(t, 3)?;
    rewrite_from(t, 1)?;
    is_whole(t).map_err(NotPassed::in_control)?;
    anchors_show(t, &[(BROKEN, Some(3))])
}

fn row_deleted(t: &mut Trial) -> Checked {
    anchored(t, 2)?;
    anchored(t, 2)?;
    for statement in ["DELETE FROM anchors WHERE seq = 4", "DELETE FROM anchors"] {
        by_hand(t, statement)?;
        anchors_show(t, &[(MISSING, Some(4))])?;
    }
    cut_after(t, 3)?;
    anchors_show(t, &[(BROKEN, Some(4)), (MISSING, Some(4))])
}

fn edited(t: &mut Trial) -> Checked {
    anchored(t, 3)?;
    for seq in [3, 1] {
        let original = alter(t, seq)?;
        anchors_show(t, &[(BROKEN, Some(3))])?;
        set_text(t, &original, "undoes that")?;
    }
    by_hand(t, "DELETE FROM receipts WHERE seq = 2")?;
    anchors_show(t, &[(BROKEN, Some(3))])
}

fn repudiated(t: &mut Trial) -> Checked {
    anchored(t, 2)?;
    t.sandbox.change_anchors("disowns its anchors, and still lists them", |it| it.disowns = true);
    anchors_show(t, &[(REPUDIATED, Some(2))])
}

fn no_anchor(t: &mut Trial) -> Checked {
    write(t, 2)?;
    anchors_show(t, &[(MISSING, None)])?;
    anchored(t, 0)
}

fn provider_down(t: &mut Trial) -> Checked {
    anchored(t, 2)?;
    write(t, 1)?;
    for calls in [EVERY_CALL, &[Hook::AnchorCheck], &[Hook::AnchorSince]] {
        provider_fails(t, calls);
        let report = check_anchors(t)?;
        let has_breaks = report["breaks"].as_array().is_some_and(|breaks| !breaks.is_empty());
        let is_open = report["unavailable"] == true && report["intact"] == false && !has_breaks;
        t.expect(is_open, "the check is unavailable, with no pass and no break", &report)?;
    }
    for calls in [EVERY_CALL, &[Hook::AnchorMake]] {
        provider_fails(t, calls);
        let mut outcome = t.perform(Upkeep::Anchor)?;
        outcome.check("no anchor is made", !outcome.is_ok())?;
        let rows = t.records().all(Table::Anchors)?.map_or(1, |rows| rows.len());
        t.expect(rows == 1, "no second row is stored", format!("`anchors` has {rows}"))?;
    }
    provider_fails(t, &[]);
    anchored(t, 0)
}

fn unlisted(t: &mut Trial) -> Checked {
    anchored(t, 2)?;
    t.sandbox.change_anchors("has no anchors any more", |it| it.anchors.clear());
    let report = check_anchors(t)?;
    t.expect(report["intact"] == false, "the anchors do not pass the check", &report)
}
