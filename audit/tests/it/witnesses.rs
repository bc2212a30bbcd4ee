//! One SQL statement that falsifies a store without touching a receipt.

use crate::support::{Sample, assert_clean, has_note, rules};

const FAILED: &str = r#"{"state":"failed","resolver":"ana"}"#;
const A_YEAR_ON: &str = "replace(ts, '2026-', '2027-')";

#[test]
fn a_record_that_another_contradicts_is_a_violation() {
    let spent = "status = 'consumed' AND rowid = (SELECT min(rowid) FROM approvals)";
    let later = "strftime('%Y-%m-%dT%H:%M:%f+00:00', consumed_at, '1 minute')";
    for (rule, sql) in [
        ("records_disagree", format!("UPDATE approvals SET approver = 'mallory' WHERE {spent}")),
        (
            "records_disagree",
            format!(
                "UPDATE approvals SET approvers = replace(approvers, 'cy@', 'bo@') WHERE {spent}"
            ),
        ),
        ("times_disagree", format!("UPDATE approvals SET granted_at = {later} WHERE {spent}")),
        ("row_missing", "DELETE FROM approvals WHERE status = 'denied'".into()),
        (
            "records_disagree",
            "UPDATE approvals SET status = 'granted' WHERE status = 'denied'".into(),
        ),
        (
            "records_disagree",
            "UPDATE effects SET state = 'committed' WHERE state = 'ambiguous'".into(),
        ),
        (
            "records_disagree",
            "UPDATE effects SET state = 'committed', error = NULL WHERE state = 'ambiguous'".into(),
        ),
        ("row_missing", "DELETE FROM effects WHERE state = 'executing'".into()),
        ("records_disagree", "UPDATE delegations SET revoked_at = NULL, revoked_by = NULL".into()),
        ("row_missing", "DELETE FROM delegations WHERE revoked_at IS NOT NULL".into()),
        ("times_disagree", format!("UPDATE events SET ts = {A_YEAR_ON}")),
        ("times_disagree", "UPDATE events SET ts = replace(ts, '2026-', '2025-')".into()),
        ("table_missing", "DROP TABLE anchors".into()),
        (
            "records_disagree",
            format!(
                "INSERT INTO events (ts, type, action_id, effect_key, data_json) SELECT (SELECT max(ts) FROM events), 'EFFECT_RESOLVED', action_id, effect_key, '{FAILED}' FROM effects WHERE state = 'ambiguous' LIMIT 1"
            ),
        ),
        ("events_erased", "DELETE FROM events WHERE type = 'DELEGATION_REJECTED'".into()),
        (
            "records_disagree",
            "UPDATE continuations SET action_json = json_set(action_json, '$.name', 'x')".into(),
        ),
    ] {
        let report = Sample::rich().edit(&sql).audit();
        assert!(rules(&report).contains(rule), "no {rule} after {sql}: {:#?}", report.findings);
    }
}

#[test]
fn what_a_library_call_could_have_left_is_a_note() {
    let resolved = "UPDATE effects SET state = 'committed', resolved_by = 'ana',
        error = 'resolved committed by ana (was: ' || error || ')' WHERE state = 'ambiguous'";
    let report = Sample::rich().edit(resolved).audit();
    assert_clean(&report);
    assert!(has_note(&report, "resolution_without_event"));
}

#[test]
fn refusals_deleted_from_before_the_chain_leave_their_events() {
    let sample =
        Sample::new("honest-release-0.4.0.db").edit("DELETE FROM receipts WHERE result = 'denied'");
    assert!(has_note(&sample.audit(), "refusal_without_receipt"));
}

#[test]
fn honest_stores_raise_no_doubt() {
    let doubts = [
        "event_absent",
        "row_without_event",
        "records_differ",
        "times_apart",
        "ids_skipped",
        "refusal_without_receipt",
    ];
    for entry in crate::samples::manifest().iter().filter(|it| it.file.starts_with("honest")) {
        if entry.format == "sqlite" {
            let report = entry.audit().file(&entry.sample().path).unwrap();
            assert!(
                !doubts.iter().any(|it| has_note(&report, it)),
                "{}: {:#?}",
                entry.file,
                report.notes
            );
        }
    }
}

#[test]
fn a_difference_that_proves_no_edit_is_a_note_of_its_own_kind() {
    let retyped = |from: &str| {
        format!("UPDATE events SET type = 'CLOCK_SKEW_DETECTED' WHERE type = '{from}'")
    };
    for (kind, sql) in [
        ("answer_without_event", retyped("APPROVAL_GRANTED")),
        ("event_absent", retyped("EXECUTION_STARTED")),
        ("row_without_event", retyped("DELEGATION_CREATED")),
        ("asked_under_other_policy", "UPDATE approvals SET policy_hash_at_approval = NULL".into()),
        ("records_differ", "UPDATE continuations SET rounds = 9".into()),
        ("times_apart", "UPDATE continuations SET updated_at = '2020-01-01T00:00:00Z'".into()),
        ("ids_skipped", "UPDATE sqlite_sequence SET seq = seq + 1".into()),
        ("in_flight", "UPDATE effects SET lease_expires_at = '2999-01-01T00:00:00Z' WHERE state = 'executing'".into()),
    ] {
        let report = Sample::rich().edit(&sql).audit();
        assert_clean(&report);
        assert!(has_note(&report, kind), "no {kind} after {sql}: {:#?}", report.notes);
    }
}
