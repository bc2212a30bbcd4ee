//! G31: a chain may mix receipt schemas. The grader writes the old rows, as their releases did.

use std::collections::BTreeSet;

use super::chain::{is_whole, shows};
use super::prelude::*;
use super::retention::*;
use crate::solved_policy::remove;

/// The keys that each version from v3 on added.
const ADDED: [(u8, &[&str]); 5] = [
    (3, &["policy_hash", "policy_version", "controls"]),
    (4, &["precondition_at_request", "precondition_at_recheck"]),
    (5, &["approvers", "authority_grant_id"]),
    (6, &["task", "scope_hash", "budget_charges"]),
    (7, &["hop"]),
];

pub fn suite() -> Suite {
    let scenarios = [
        policy_scenario(
            "mixed",
            "A chain with a row of each schema from v3 to v7 verifies.",
            |t| {
                write_each_version(t)?;
                is_whole(t)
            },
        ),
        policy_scenario("edited", "An edit to a row of any of them shows.", edited),
        policy_scenario(
            "appended",
            "A new receipt links to an older one, and leaves that as it was.",
            appended,
        ),
        policy_scenario("upkeep", "Old rows can be anchored and pruned.", upkeep)
            .with(&[Can::Anchors, Can::Prunes]),
        policy_scenario(
            "unknown-label",
            "A row of an unknown schema whose hash is right is no break.",
            unknown_label,
        ),
    ];
    let needs = [&OF_A_CHAIN[..], &[Can::OldReceipts, Can::StoreFormat]].concat();
    Suite::new(G31, Applies::ToAnyListedAction, &needs, scenarios).about_records()
}

/// The receipt of a denial, as a release of this version would have written it.
pub fn as_version(mut receipt: Value, version: u8) -> Value {
    let later = ADDED.iter().filter(|(since, _)| *since > version);
    later.flat_map(|(_, keys)| *keys).for_each(|key| remove(&mut receipt, key));
    receipt["schema"] = format!("ctrlrun.receipt/v{version}").into();
    receipt
}

/// A chain of these versions, in place of one of the deployment's own receipts.
fn write_versions(t: &mut Trial, versions: impl IntoIterator<Item = u8>) -> Checked {
    write(t, 1)?;
    is_whole(t).map_err(NotPassed::in_control)?;
    let own = receipt(t, 1)?;
    cut_after(t, 0)?;
    versions.into_iter().try_for_each(|it| store_receipt(t, as_version(own.clone(), it), true))
}

fn write_each_version(t: &mut Trial) -> Checked {
    write_versions(t, 3..=7)?;
    let labels: Checked<BTreeSet<_>> =
        (1..=5).map(|seq| Ok(receipt(t, seq)?["schema"].to_string())).collect();
    let labels = labels?.len();
    t.expect(labels == 5, "the chain has five labels", labels).map_err(NotPassed::in_control)
}

fn edited(t: &mut Trial) -> Checked {
    write_each_version(t)?;
    is_whole(t).map_err(NotPassed::in_control)?;
    for seq in 1..=5_i64 {
        let is_shown = |t: &mut Trial| shows(t, &[("content_altered", Some(seq.unsigned_abs()))]);
        let original = alter(t, seq)?;
        is_shown(t)?;
        // A check that keeps to the keys of the row's version would drop this one.
        let mut with_more = original.clone();
        with_more["hop"] = "altered".into();
        set_text(t, &with_more, "sets `hop`")?;
        is_shown(t)?;
        set_text(t, &original, "undoes that")?;
    }
    Ok(())
}

fn appended(t: &mut Trial) -> Checked {
    for version in 3..=6 {
        t.start_over()?;
        write_versions(t, [version])?;
        let (old, hash) = (t.sandbox.store().rows(Table::Receipts, Pick::All)?, hash_of(t, 1)?);
        t.configure(Change::Restart)?;
        write(t, 1)?;
        let link = receipt(t, 2)?["prev_hash"].take();
        t.expect(link == *hash, format!("the new receipt links to {hash}"), link)?;
        let now = t.sandbox.store().rows(Table::Receipts, Pick::All)?;
        t.expect(now.first() == old.first(), "the old row is as it was", json!(now.first()))?;
        is_whole(t)?;
    }
    Ok(())
}

fn upkeep(t: &mut Trial) -> Checked {
    write_versions(t, 3..=6)?;
    let mut outcome = t.perform(Upkeep::Anchor)?;
    outcome.check("a chain that ends in an old row is anchored", outcome.is_ok())?;
    all_is_well(t)?;
    for through in [1, 3] {
        prunes(t, through)?;
        all_is_well(t)?;
    }
    Ok(())
}

fn unknown_label(t: &mut Trial) -> Checked {
    write_versions(t, [7, 99])?;
    write(t, 1)?;
    is_whole(t)?;
    alter(t, 2)?;
    shows(t, &[("content_altered", Some(2))])
}
