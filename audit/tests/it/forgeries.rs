//! Each way to break a rule that the sample stores do not show, and the honest states beside them.
//!
//! The numbers are those of receipts in `honest-rich.db`.

use ctrlrun_audit::Audit;
use ctrlrun_audit::internal::is_cross_check;
use ctrlrun_kernel::Digest;
use ctrlrun_reports::{AuditReport, Exit, GuaranteeId};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use crate::support::{Sample, assert_clean, has_note, rules};

fn field(seq: u32, name: &str) -> String {
    format!("(SELECT json ->> '{name}' FROM receipts WHERE seq = {seq})")
}

fn receipt(seq: u32, path: &str, value: &str) -> String {
    format!("UPDATE receipts SET json = json_set(json, '$.{path}', {value}) WHERE seq = {seq};")
}

fn approval(seq: u32, set: &str) -> String {
    format!("UPDATE approvals SET {set} WHERE approval_id = {};", field(seq, "approval_id"))
}

fn effect(seq: u32, set: &str) -> String {
    format!("UPDATE effects SET {set} WHERE effect_key = {};", field(seq, "effect_key"))
}

fn delegation(seq: u32, set: &str) -> String {
    format!(
        "UPDATE delegations SET {set} WHERE delegation_id = {};",
        field(seq, "authority_grant_id")
    )
}

fn grant(seq: u32, path: &str, value: &str) -> String {
    delegation(seq, &format!("grant_json = json_set(grant_json, '$.{path}', {value})"))
}

/// Runs `verb` on the rows of a table that have the receipt's key and meet a condition.
fn keyed(verb: &str, seq: u32, condition: &str) -> String {
    format!("{verb} WHERE effect_key = {} AND {condition};", field(seq, "effect_key"))
}

#[track_caller]
fn each_is_found(store: &str, cases: &[(&str, String)]) {
    for (rule, sql) in cases {
        let report = Sample::new(store).forge(sql).audit();
        assert!(rules(&report).contains(rule), "no {rule} after {sql}: {:#?}", report.findings);
    }
}

/// For a state that is staged by changing one record, which its witnesses then contradict.
#[track_caller]
fn assert_breaks_no_guarantee(report: &AuditReport) {
    assert!(
        report.findings.iter().all(|it| is_cross_check(&it.clone().into())),
        "{:#?}",
        report.findings
    );
}

#[test]
fn forging_nothing_changes_nothing() {
    for store in ["honest-rich.db", "honest-pruned.db"] {
        let (honest, forged) = (Sample::new(store).audit(), Sample::new(store).forge("").audit());
        assert_clean(&forged);
        assert_eq!(forged.head, honest.head);
    }
}

#[test]
fn approvals() {
    let unpinned = approval(64, "required_roles = NULL");
    let requester =
        "json_set(approvers, '$[0].agent', 'support-bot', '$[0].user', 'ana@example.com')";
    each_is_found(
        "honest-rich.db",
        &[
            ("approval_absent", approval(24, "approval_id = 'apr_other'")),
            (
                "approval_mismatch",
                approval(24, "action_json = json_set(action_json, '$.name', 'x')"),
            ),
            (
                "unapproved",
                receipt(24, "approval_id", "NULL") + &receipt(24, "decision", "'allow'"),
            ),
            ("approval_expired", approval(24, "expires_at = granted_at")),
            ("approval_unspent", approval(24, "consumed_at = NULL")),
            ("precondition_moved", receipt(83, "precondition_at_recheck", "NULL")),
            ("precondition_moved", approval(24, "precondition_fingerprint = 'sha256:0'")),
            ("approver_unentitled", receipt(53, "approvers[1].entitled", "json('[\"ops-2\"]')")),
            ("approver_unentitled", unpinned + &receipt(64, "approvers[0].entitled", "json('[]')")),
            ("policy_self_approved", approval(2, &format!("approvers = {requester}"))),
            (
                "quorum_short",
                approval(53, "approvers = NULL") + &receipt(53, "approvers", "json('[]')"),
            ),
            ("quorum_short", approval(24, "approvals_required = 2")),
            ("self_approved", approval(45, &format!("approvers = {requester}"))),
        ],
    );
}

#[test]
fn effects() {
    let (delete, resolution) = ("DELETE FROM events", "type = 'EFFECT_RESOLVED'");
    let to_committed = "UPDATE events SET data_json = '{\"state\":\"committed\"}'";
    let first_attempt = "UPDATE events SET data_json = '{\"attempt\":1}'";
    each_is_found(
        "honest-rich.db",
        &[
            ("ran_after_commit", effect(5, "attempt = 2")),
            ("ran_after_commit", keyed(to_committed, 37, resolution)),
            (
                "ran_after_commit",
                keyed(to_committed, 37, resolution)
                    + &keyed(delete, 37, "data_json ->> 'attempt' = 1"),
            ),
            ("blind_retry", keyed(delete, 37, resolution)),
            ("blind_retry", keyed(delete, 37, "type IN ('EFFECT_RESOLVED', 'EFFECT_RESERVED')")),
            ("attempt_reused", keyed(first_attempt, 57, "type = 'EFFECT_RESERVED'")),
            ("ambiguous_as_failed", effect(49, "state = 'failed'")),
            ("outcome_disagrees", effect(5, "state = 'executing'")),
            ("outcome_disagrees", effect(57, "attempt = 2")),
            ("outcome_disagrees", effect(5, &format!("action_id = {}", field(6, "action_id")))),
            ("outcome_disagrees", receipt(3, "result", "'blocked'")),
            ("outcome_disagrees", receipt(3, "result", "'observed'")),
            ("effect_missing", keyed("DELETE FROM effects", 5, "true")),
            ("event_missing", keyed(delete, 5, "type = 'ACTION_PROPOSED'")),
            ("event_missing", effect(71, "action_id = 'act_0'")),
            ("policy_marker", effect(5, "effect_key = 'policy:sha256:0'")),
            ("action_hash", receipt(5, "action", "'ctrlrun.retention.prune'")),
            ("table_missing", "DROP TABLE approvals;".into()),
        ],
    );
}

#[test]
fn grants() {
    let past = "'2026-01-01T00:00:00+00:00'";
    let own_parent = delegation(84, "parent_id = delegation_id");
    let ledger = |set| keyed(&format!("UPDATE budget_ledger SET {set}"), 26, "metric = 'amount'");
    each_is_found(
        "honest-rich.db",
        &[
            ("principal_expired", receipt(5, "principal.expires_at", past)),
            ("grant_expired", grant(19, "expires_at", past)),
            ("grant_revoked", delegation(19, &format!("revoked_at = {past}"))),
            (
                "grant_revoked",
                delegation(84, &format!("revoked_at = {}", field(84, "finished_at"))),
            ),
            ("delegation_broken", own_parent),
            ("delegation_broken", delegation(84, "parent_id = 'dlg_0'")),
            ("delegation_broken", receipt(5, "authority_grant_id", "'dlg_0'")),
            ("delegation_widened", grant(85, "resources", "NULL")),
            ("delegation_widened", grant(85, "environments", "json('[\"production\",\"x\"]')")),
            ("delegation_widened", grant(85, "budgets[0].window", "60")),
            ("delegation_widened", grant(84, "delegable", "json('false')")),
            ("delegation_widened", grant(39, "expires_at", "'2027-01-01T00:00:00+00:00'")),
            ("delegation_widened", delegation(39, "parent_id = 'seasonal'")),
            ("outside_grant", grant(85, "constraints.amount_lte", "352")),
            ("outside_grant", grant(85, "subject.agent", "'another'")),
            ("outside_grant", receipt(5, "authority_grant_id", "'seasonal'")),
            ("outside_grant", receipt(39, "authority_grant_id", "'incident'")),
            ("off_task", receipt(17, "task", "NULL")),
            ("uncharged", ledger("amount = 1")),
            ("uncharged", receipt(26, "budget_charges", "json('[]')") + &ledger("attempt = 9")),
            ("released_early", ledger("released_at = consumed_at")),
            ("overspent", grant(85, "budgets[0].limit", "1261")),
            ("malformed_row", ledger("amount = -4000")),
        ],
    );
}

#[test]
fn prunes() {
    each_is_found(
        "honest-pruned.db",
        &[
            ("false_checkpoint", "UPDATE holds SET released_at = NULL;".into()),
            ("false_checkpoint", "UPDATE anchors SET kind = 'interval';".into()),
            ("false_checkpoint", "DELETE FROM receipts;".into()),
            ("anchor_broken", "UPDATE anchors SET seq = 999 WHERE seq = 60;".into()),
            ("receipts_erased", "DELETE FROM receipts WHERE seq > 20;".into()),
        ],
    );
}

#[test]
fn states_on_the_honest_side_of_each_line() {
    for sql in [
        approval(24, "expires_at = consumed_at"),
        receipt(5, "principal.expires_at", &field(5, "started_at")),
        grant(85, "budgets[0].limit", "1262"),
        grant(85, "constraints.amount_lte", "909"),
        effect(49, "state = 'failed', error = 'resolved failed by ana'"),
        "DELETE FROM receipts WHERE seq > 115;".into(),
    ] {
        assert_breaks_no_guarantee(&Sample::rich().forge(&sql).audit());
    }
    let erased = Sample::rich().forge("DELETE FROM receipts WHERE seq > 114;").audit();
    assert_eq!(rules(&erased), ["receipts_erased"].into());
}

#[test]
fn a_charge_restored_by_a_late_success_is_a_note() {
    let unreleased = keyed("UPDATE budget_ledger SET released_at = NULL", 27, "attempt = 1");
    assert_eq!(rules(&Sample::rich().forge(&unreleased).audit()), ["overspent"].into());

    // The holder's report now comes after the resolution instead of before it.
    let swapped = "UPDATE events SET
        data_json = iif(type = 'EFFECT_RESOLVED', '{}', '{\"state\":\"failed\"}'),
        type = iif(type = 'EFFECT_RESOLVED', 'EXECUTION_AMBIGUOUS', 'EFFECT_RESOLVED')";
    let swap = keyed(swapped, 27, "type IN ('EFFECT_RESOLVED', 'EXECUTION_AMBIGUOUS')");
    let report = Sample::rich().forge(&(unreleased + &swap)).audit();
    assert_breaks_no_guarantee(&report);
    assert!(has_note(&report, "charge_restored"));
}

/// The time of a receipt's field, moved by some seconds, as a column spells it.
fn moved(seq: u32, name: &str, seconds: f64) -> String {
    format!("strftime('%Y-%m-%dT%H:%M:%f+00:00', {}, '{seconds} seconds')", field(seq, name))
}

#[test]
fn a_start_during_a_revocation_is_a_note_only_while_that_was_being_written() {
    let audit = |revoked: f64, announced: f64| {
        let announce = format!(
            "INSERT INTO events (ts, type, data_json) VALUES ({}, 'DELEGATION_REVOKED',
             json_object('delegation_id', {}));",
            moved(39, "started_at", announced),
            field(39, "authority_grant_id"),
        );
        let revoke = delegation(39, &format!("revoked_at = {}", moved(39, "started_at", revoked)));
        Sample::rich().edit(&(announce + &revoke)).audit()
    };
    let raced = audit(-0.2, 0.1);
    assert_clean(&raced);
    assert!(has_note(&raced, "raced_revocation"));
    for report in [audit(-0.2, -0.1), audit(-60.0, 0.1)] {
        assert_eq!(rules(&report), ["grant_revoked"].into());
    }
}

#[test]
fn a_resolution_may_be_announced_just_after_the_retry_but_not_later() {
    let audit = |seconds| {
        let at = moved(37, "started_at", seconds);
        let last = format!("UPDATE events SET event_id = 9999, ts = {at}");
        Sample::rich().edit(&keyed(&last, 37, "type = 'EFFECT_RESOLVED'")).audit()
    };
    assert_breaks_no_guarantee(&audit(0.1));
    assert!(rules(&audit(30.0)).contains("blind_retry"));
}

#[test]
fn text_that_hashes_like_the_original_but_reads_differently_is_found() {
    for (rule, disguise) in [
        ("content_altered", r#""amount":138.0"#),
        ("content_altered", r#""amount":{"$serde_json::private::Number":"138"}"#),
        ("content_altered", r#""amount":{"$serde_json::private::RawValue":"138"}"#),
        ("repeated_key", r#""\u0061mount":9999,"amount":138"#),
    ] {
        let edit =
            format!(r#"UPDATE receipts SET json = replace(json, '"amount":138', '{disguise}')"#);
        let report = Sample::rich().edit(&format!("{edit} WHERE seq = 5")).audit();
        assert!(rules(&report).contains(rule), "{disguise}: {:#?}", report.findings);
    }
}

#[test]
fn a_pinned_head_shows_a_cut_tail_and_a_rewrite() {
    let head = Sample::rich().audit().head.unwrap();
    let pinned = |seq, hash: &str, sample: Sample| {
        Audit::new().expect_head(seq, hash.parse().unwrap()).file(&sample.path).unwrap()
    };
    assert_clean(&pinned(head.seq, &head.hash, Sample::rich()));
    for sql in ["DELETE FROM receipts WHERE seq = 117;".into(), receipt(1, "error", "'x'")] {
        let forged = Sample::rich().forge(&sql);
        assert_clean(&forged.audit());
        assert_eq!(rules(&pinned(head.seq, &head.hash, forged)), ["pinned_head"].into());
    }

    let earlier =
        Sample::rich().forge("DELETE FROM receipts WHERE seq = 117;").audit().head.unwrap();
    assert_clean(&pinned(earlier.seq, &earlier.hash, Sample::rich()));

    let behind_a_prune = pinned(5, &Digest::GENESIS.to_string(), Sample::new("honest-pruned.db"));
    assert_eq!((behind_a_prune.exit(), behind_a_prune.problems.len()), (Exit::Failure, 1));
}

#[test]
fn a_flood_is_counted_and_capped() {
    let report = Sample::rich().edit("UPDATE receipts SET hash = NULL").audit();
    assert_eq!(report.guarantees[GuaranteeId::G11.index()].violations, 117);
    assert_eq!(report.findings.len(), 20);
    assert!(report.findings[0].sentence.starts_with("Chain break hash_missing at seq 1:"));
}

const COLUMNS: [&str; 9] =
    ["receipt_id", "action_id", "effect_key", "result", "json", "ts", "seq", "prev_hash", "hash"];

#[derive(Clone, Debug)]
enum Change {
    Byte(Index, u8),
    Insert(Index, char),
    Column(&'static str, &'static str),
    Delete,
}

fn changes() -> impl Strategy<Value = Change> {
    let values = ["NULL", "'x'", "1000", "0.5", "x'00'", "'2020-01-01T00:00:00+00:00'"];
    let column = (prop::sample::select(&COLUMNS), prop::sample::select(values.to_vec()));
    prop_oneof![
        4 => any::<(Index, u8)>().prop_map(|(at, byte)| Change::Byte(at, byte)),
        2 => any::<(Index, char)>().prop_map(|(at, letter)| Change::Insert(at, letter)),
        3 => column.prop_map(|(column, value)| Change::Column(column, value)),
        1 => Just(Change::Delete),
    ]
}

proptest! {
    #[test]
    fn one_change_to_a_stored_receipt_is_always_found(seq in 1..=117, change in changes()) {
        let sample = Sample::rich();
        let connection = sample.connect();
        let select = "SELECT json FROM receipts WHERE seq = ?1";
        let text: String = connection.query_row(select, [seq], |row| row.get(0)).unwrap();
        let mut bytes = text.clone().into_bytes();
        let sql = match change {
            Change::Delete => format!("DELETE FROM receipts WHERE seq = {seq}"),
            Change::Column(name, value) => {
                format!("UPDATE receipts SET {name} = {value} WHERE seq = {seq} AND {name} IS NOT {value}")
            }
            Change::Byte(at, _) | Change::Insert(at, _) => {
                let at = at.index(bytes.len());
                match change {
                    Change::Byte(_, byte) => bytes[at] = byte,
                    Change::Insert(_, letter) => drop(bytes.splice(at..at, letter.to_string().bytes())),
                    _ => unreachable!(),
                }
                // White space between tokens, or another spelling of an escape, changes nothing.
                let meaning = |bytes| serde_json::from_slice::<Value>(bytes).ok();
                prop_assume!(meaning(&bytes) != meaning(text.as_bytes()));
                format!("UPDATE receipts SET json = CAST(x'{}' AS TEXT) WHERE seq = {seq}", hex::encode(&bytes))
            }
        };
        prop_assume!(connection.execute(&sql, []).unwrap() == 1);
        drop(connection);
        prop_assert_eq!(Audit::new().file(&sample.path).unwrap().exit(), Exit::Failure);
    }
}

/// The Python package let the second charge through. The first was resolved at that same instant.
#[test]
fn an_ambiguous_charge_counts_after_its_window() {
    let sample = Sample::new("quirks/charge-aged-out.db");
    let report = crate::support::with_policy("quirks/budget.yaml").file(&sample.path).unwrap();
    assert_eq!(rules(&report), ["unresolved_charge_ignored"].into());
}
