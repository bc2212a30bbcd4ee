//! G32: a prune anchors its checkpoint, and nothing else excuses a missing prefix.

use super::chain::{self, by_hand};
use super::prelude::*;
use super::retention::*;

const BROKEN: &str = "anchor_broken";

pub fn suite() -> Suite {
    let by_sql = [
        policy_scenario(
            "above",
            "An anchor above the range stops no prune, and is still checked after two.",
            above,
        ),
        policy_scenario(
            "forged",
            "A checkpoint that was written by hand breaks the anchors below it.",
            forged,
        ),
        policy_scenario(
            "forged-below",
            "It shows too when every anchor is above it.",
            forged_below,
        ),
        policy_scenario("hides-nothing", "A prune does not hide a broken anchor.", hides_nothing),
    ];
    let scenarios = [
        policy_scenario(
            "superseded",
            "A prune has its checkpoint anchored, which supersedes the anchors below it.",
            superseded,
        ),
        policy_scenario(
            "provider-down",
            "While the provider is down, a prune deletes nothing.",
            provider_down,
        ),
    ];
    let scenarios = scenarios.into_iter().chain(by_sql.map(|it| it.with(&[Can::StoreFormat])));
    let needs = [&OF_A_CHAIN[..], &[Can::Anchors, Can::Prunes]].concat();
    Suite::new(G32, Applies::ToAnyListedAction, &needs, scenarios).about_records()
}

/// Five receipts that pass both checks, with an anchor at this one.
fn anchored_at(t: &mut Trial, seq: usize) -> Checked {
    write_and_anchor(t, seq)?;
    write(t, 5 - seq)?;
    all_is_well(t).map(drop).map_err(NotPassed::in_control)
}

fn superseded(t: &mut Trial) -> Checked {
    anchored_at(t, 1)?;
    let hash = hash_of(t, 2)?;
    prunes(t, 2).map_err(NotPassed::in_control)?;
    let anchors = t.sandbox.provider().anchors.clone();
    let has_it = anchors.iter().any(|it| (it.seq, &it.hash, &*it.kind) == (2, &hash, "checkpoint"));
    t.expect(has_it, format!("the provider has a checkpoint anchor of 2, {hash}"), json!(anchors))?;
    let report = all_is_well(t)?;
    t.expect(report["superseded"].as_u64() >= Some(1), "an anchor is superseded", &report)?;
    let rows = t.records().all(Table::Anchors)?.map_or(2, |rows| rows.len());
    t.expect(rows == 2, "both anchors have their row", format!("`anchors` has {rows}"))
}

fn above(t: &mut Trial) -> Checked {
    anchored_at(t, 5)?;
    for through in [1, 3] {
        prunes(t, through)?;
        let report = all_is_well(t)?;
        t.expect(report["checked"] == 1, "the anchor above is checked", &report)?;
    }
    cut_after(t, 4)?;
    anchors_show(t, &[(BROKEN, Some(5))])
}

fn provider_down(t: &mut Trial) -> Checked {
    anchored_at(t, 1)?;
    for calls in [EVERY_CALL, &[Hook::AnchorMake]] {
        provider_fails(t, calls);
        is_not_pruned(t, prune(2))?;
    }
    provider_fails(t, &[]);
    prunes(t, 2).map_err(NotPassed::in_control)
}

fn forged(t: &mut Trial) -> Checked {
    anchored_at(t, 1)?;
    let (hash, other) = (hash_of(t, 2)?, hash_of(t, 3)?);
    forge_prune(t, 2)?;
    anchors_show(t, &[(BROKEN, Some(1))])?;
    by_hand(
        t,
        &format!("INSERT INTO anchors SELECT 'forged', 2, '{hash}', 'checkpoint', at FROM anchors"),
    )?;
    anchors_show(t, &[(BROKEN, Some(1))])?;
    t.sandbox.change_anchors("anchors 2 as a checkpoint, with another hash", |it| {
        it.make(2, &other, "checkpoint");
    });
    anchors_show(t, &[(BROKEN, Some(1))])?;

    // An honest prune excuses its own range, and no more.
    t.start_over()?;
    write_and_anchor(t, 3)?;
    write(t, 2)?;
    prunes(t, 1).map_err(NotPassed::in_control)?;
    forge_prune(t, 3)?;
    anchors_show(t, &[(BROKEN, Some(3))])
}

fn forged_below(t: &mut Trial) -> Checked {
    anchored_at(t, 5)?;
    forge_prune(t, 2)?;
    anchors_show(t, &[(BROKEN, None)])
}

fn hides_nothing(t: &mut Trial) -> Checked {
    let forgeries: [fn(&mut Trial) -> Checked; 3] =
        [|t| rewrite_from(t, 1), |t| alter(t, 1).map(drop), |t| forge_prune(t, 2)];
    for forge in forgeries {
        t.start_over()?;
        anchored_at(t, 2)?;
        forge(t)?;
        drop(t.perform(prune(3))?);
        let both_pass = chain::check(t)?.0 && check_anchors(t)?["intact"] == true;
        t.expect(!both_pass, "the prune is refused, or a check still fails after it", "both pass")?;
    }
    Ok(())
}
