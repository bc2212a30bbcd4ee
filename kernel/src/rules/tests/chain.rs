use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::at;
use crate::BreakKind::{
    self, ContentAltered, HashMissing, HeadMismatch, LinkBroken, Missing, Unchained,
};
use crate::rules::chain::{Walk, seal};
use crate::store::{Head, ReceiptRow};
use crate::{Action, ChainReport, Decision, Digest, Outcome, Principal, Receipt};

/// Three sealed receipts, and their head.
fn chain() -> ([ReceiptRow; 3], Head) {
    let action = Arc::new(Action::new("pay", Map::new(), Principal::new("bot"), None, "test"));
    let mut receipt = Receipt {
        id: "ctr_1".into(),
        decision: Decision::Allow,
        decision_reason: "decision".into(),
        controls: vec!["sox".into()],
        result: Outcome::Committed,
        finished_at: at(1),
        ..Receipt::denying(action, Digest::GENESIS, Digest::GENESIS, at(0))
    };
    let mut head = Head::genesis();
    ([(); 3].map(|()| seal(&mut head, &mut receipt)), head)
}

fn walk(checkpoint: Option<Head>, rows: &[ReceiptRow], head: Option<Head>) -> ChainReport {
    let mut walk = Walk::new(checkpoint);
    rows.iter().for_each(|row| walk.push(row));
    walk.finish(head)
}

fn breaks(report: &ChainReport) -> Vec<(BreakKind, Option<i64>)> {
    report.breaks.iter().map(|it| (it.kind, it.seq)).collect()
}

#[test]
fn a_sealed_chain_is_whole_from_the_genesis_or_a_checkpoint() {
    let (rows, head) = chain();
    let report = walk(None, &rows, Some(head.clone()));
    assert!(report.is_whole());
    assert_eq!((report.verified, report.chained, report.unchained), (3, 3, 0));
    assert_eq!(report.head.as_ref(), Some(&head));
    let checkpoint = Head { seq: 1, hash: rows[0].hash.clone().unwrap() };
    assert!(walk(Some(checkpoint), &rows[1..], Some(head)).is_whole());
}

#[test]
fn each_damage_to_a_row_is_named() {
    let damaged = |damage: fn(&mut ReceiptRow)| {
        let (mut rows, head) = chain();
        damage(&mut rows[1]);
        let report = walk(None, &rows, Some(head));
        assert!(!report.is_whole());
        (breaks(&report), report.verified)
    };
    let unlinked = (LinkBroken, Some(3));
    assert_eq!(damaged(|row| row.hash = None), (vec![(HashMissing, Some(2))], 2));
    let altered = (vec![(ContentAltered, Some(2)), unlinked], 1);
    assert_eq!(damaged(|row| row.json = row.json.replace("pay", "buy")), altered);
    assert_eq!(damaged(|row| row.json.clear()), altered);
    let unchained = vec![(Unchained, None), (Missing, Some(2)), unlinked];
    assert_eq!(damaged(|row| row.seq = None), (unchained, 1));
}

#[test]
fn the_head_must_be_the_last_receipt() {
    let (mut rows, head) = chain();
    assert_eq!(breaks(&walk(None, &rows[..2], Some(head))), [(HeadMismatch, Some(3))]);
    rows[2].json.clear();
    assert_eq!(breaks(&walk(None, &rows, None)), [(ContentAltered, Some(3)), (HeadMismatch, None)]);
}

#[test]
fn a_document_that_is_no_receipt_is_a_break_even_under_its_own_hash() {
    let is_whole = |key: &str, value: Option<Value>| {
        let ([mut row, ..], _) = chain();
        let mut document = row.document().unwrap();
        match value {
            Some(value) => document[key] = value,
            None => drop(document.as_object_mut().unwrap().remove(key)),
        }
        let hash = crate::json::hash(&document).unwrap().to_string();
        (row.json, row.hash) = (document.to_string(), Some(hash.clone()));
        walk(None, &[row], Some(Head { seq: 1, hash })).is_whole()
    };
    assert!(is_whole("controls", None), "older receipts cite no controls");
    assert!(!is_whole("action_hash", None));
    for (key, value) in [
        ("decision", json!("maybe")),
        ("result", json!("done")),
        ("started_at", json!("noon")),
        ("finished_at", json!("noon")),
        ("principal", json!({"agent": ""})),
        ("controls", json!([1])),
    ] {
        assert!(!is_whole(key, Some(value)), "{key}");
    }
}
