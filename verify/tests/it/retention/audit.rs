//! What an audit proves of G25 to G32.

use std::collections::BTreeSet;

use ctrlrun_kernel::{Call, Grant, Principal, block_on};
use serde_json::json;

use super::*;
use crate::project::text;

const V7: &str = "--catalogue v7 --anchors file:anchors.jsonl";

const WITHOUT_HOPS: &str = "UPDATE events SET data_json = json_set(data_json, '$.hop', NULL) \
    WHERE type = 'EXECUTION_STARTED'";

fn audit(project: &Project, words: &str) -> Value {
    let words = format!("audit .ctrlrun/state.db --policy ctrlrun.yaml --json {words}");
    serde_json::from_slice(&project.run(words.trim_end()).stdout).unwrap()
}

/// Each finding, as its guarantee and rule.
fn findings(report: &Value) -> BTreeSet<String> {
    let all = report["findings"].as_array().unwrap().iter();
    all.map(|it| format!("{} {}", text(&it["guarantee"]), text(&it["rule"]))).collect()
}

/// Receipts 1 and 2 are pruned. 6 ran under a hop of a hop, and is anchored.
fn honest() -> Project {
    let project = Project::new();
    pay_long_ago(&project, 3);
    project.ok("hold place --id case --from-seq 3 --reason lawsuit --by bob");
    project.ok(&prune(2, FILE));
    let gate = project.gate();
    let hop = |parent: &str, from, to| {
        project.write_grant(to, 500);
        let grant = Grant::from_yaml(&std::fs::read_to_string(project.path("grant.yaml")).unwrap());
        block_on(gate.hop(parent, &grant.unwrap(), &Principal::new(from), None)).unwrap().id
    };
    let second = hop(&hop("capped", "lead", "relay"), "relay", "courier");
    let payment = Call::new("pay", json!({"id": "hopped", "cents": 1}));
    gate.call_blocking(payment.principal(Principal::new("courier")).hop(second), |_| Ok(()))
        .unwrap();
    project.ok(&format!("anchor {FILE}"));
    project
}

#[test]
fn an_honest_store_keeps_what_a_store_can_show_and_has_24_rows_unless_asked() {
    let project = honest();
    project.ok(&format!(
        "audit .ctrlrun/state.db --policy ctrlrun.yaml {V7} --require G25,G26,G28,G29,G30,G32"
    ));
    project.fails("audit .ctrlrun/state.db --require G28", 2, "needs --catalogue v7");
    let rows = |words| audit(&project, words)["guarantees"].as_array().unwrap().clone();
    assert_eq!([rows("").len(), rows("--anchors file:anchors.jsonl").len()], [24, 24]);
    // Whoever can write the store can write its anchors, so they alone prove nothing.
    assert_eq!(rows("--catalogue v7")[27]["status"], "not_applicable");
    assert_eq!(rows(V7)[26]["status"], "not_applicable");
}

#[test]
fn each_forgery_is_found_under_its_guarantee() {
    const CUT: &str = "DELETE FROM receipts WHERE seq = 6; DELETE FROM anchors WHERE seq = 6; \
        UPDATE receipt_chain SET (seq, hash) = (SELECT seq, hash FROM receipts WHERE seq = 5)";
    const BY_HAND: &str = "UPDATE prune_checkpoint SET (seq, hash) = (SELECT seq, hash FROM receipts \
        WHERE seq = 3); DELETE FROM receipts WHERE seq = 3; \
        INSERT INTO anchors SELECT 'forged', seq, hash, 'checkpoint', at FROM prune_checkpoint";
    for (sql, wanted) in [
        (
            "UPDATE delegations SET grant_json = json_set(grant_json, '$.actions[0]', '*') WHERE depth = 2",
            "G25 hop_widened",
        ),
        (
            "UPDATE delegations SET revoked_at = '2020-01-01T00:00:00+00:00', revoked_by = 'ann'",
            "G25 outside_hop",
        ),
        (WITHOUT_HOPS, "G26 hop_misnamed"),
        (CUT, "G28 not_as_anchored"),
        (CUT, "G11 anchor_missing"),
        (BY_HAND, "G11 anchor_repudiated"),
        (BY_HAND, "G32 prune_unanchored"),
        ("DELETE FROM receipts WHERE seq = 3", "G29 prune_broke_chain"),
        ("UPDATE holds SET from_seq = 2", "G30 held_pruned"),
        (
            "UPDATE receipts SET json = replace(json, 'receipt/v7', 'receipt/v6') WHERE seq = 3",
            "G31 old_receipt_altered",
        ),
    ] {
        let project = honest();
        edit(&project, sql);
        let found = findings(&audit(&project, V7));
        assert!(found.contains(wanted), "no {wanted} after {sql}: {found:?}");
    }
}

#[test]
fn a_call_that_lost_its_hop_before_it_started_is_noted() {
    let project = honest();
    let is_noted = || {
        audit(&project, V7)["notes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["kind"] == "hop_dropped")
    };
    assert!(!is_noted());
    edit(&project, WITHOUT_HOPS);
    assert!(is_noted());
}

#[test]
fn a_retry_that_lost_its_charge_to_a_prune_is_found() {
    let project = Project::new();
    let (gate, payment) = (project.gate(), request("lead", "pay", "retried"));
    call(&gate, &crate::project::with(payment.clone(), "lose_reply", true));
    project.ok("resolve pay:retried --failed");
    project.ok(&prune(1, FILE));
    call(&gate, &crate::project::with(payment, "lose_reply", true));
    assert_eq!(findings(&audit(&project, V7)), BTreeSet::new());
    edit(&project, "DELETE FROM budget_ledger");
    assert!(findings(&audit(&project, V7)).contains("G29 charge_pruned"));
}

#[test]
fn a_provider_that_cannot_be_asked_is_no_clean_audit() {
    let report = audit(&honest(), "--anchors command:false");
    assert_eq!(
        [&report["exit_code"], &report["problems"][0]["kind"]],
        [&json!(1), &json!("unchecked_anchors")]
    );
}
