//! A SQLite file is read as it is found, and left so.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use ctrlrun_audit::Audit;

use crate::support::{Sample, assert_clean, rules};

const TAMPER: &str = "UPDATE receipts SET hash = NULL WHERE seq = 9";

/// A copy of a store whose last change is only in its `-wal`, with the given side files.
fn with_side_files(suffixes: &[&str]) -> Sample {
    let (live, copy) = (Sample::rich(), Sample::rich());
    let writer = live.connect();
    writer.execute_batch(TAMPER).unwrap();
    for suffix in suffixes {
        let side = |sample: &Sample| format!("{}{suffix}", sample.path.display());
        fs::copy(side(&live), side(&copy)).unwrap();
    }
    copy
}

fn set_modes(sample: &Sample, file: u32, folder: u32) {
    for (path, _) in sample.files() {
        fs::set_permissions(path, Permissions::from_mode(file)).unwrap();
    }
    fs::set_permissions(sample.folder.path(), Permissions::from_mode(folder)).unwrap();
}

#[test]
fn every_journal_state_is_read_whole_and_left_alone_even_when_read_only() {
    for sample in [
        Sample::rich().edit(TAMPER),
        Sample::rich().edit(TAMPER).edit("PRAGMA journal_mode = DELETE"),
        with_side_files(&["-wal"]),
        with_side_files(&["-wal", "-shm"]),
    ] {
        let before = sample.files();
        for (file, folder) in [(0o444, 0o555), (0o644, 0o755)] {
            set_modes(&sample, file, folder);
            assert_eq!(rules(&sample.audit()), ["hash_missing"].into());
            assert!(sample.files() == before);
        }
    }
}

#[test]
fn a_link_with_an_awkward_name_leads_to_the_wal() {
    let sample = with_side_files(&["-wal"]);
    let awkward = sample.folder.path().join("a b?c#d%41 é");
    fs::create_dir(&awkward).unwrap();
    for name in ["honest-rich.db", "honest-rich.db-wal"] {
        fs::rename(sample.folder.path().join(name), awkward.join(name)).unwrap();
    }
    std::os::unix::fs::symlink(awkward.join("honest-rich.db"), &sample.path).unwrap();
    assert_eq!(rules(&sample.audit()), ["hash_missing"].into());
}

#[test]
fn what_is_no_store_is_refused_with_the_cause() {
    let whole = fs::read(&Sample::rich().path).unwrap();
    let foreign = Sample::rich().edit(
        "DROP TABLE effects; DROP TABLE schema_version; DROP TABLE receipts;
         CREATE TABLE receipts (shop, total)",
    );
    for (bytes, cause) in [
        (&whole[..0], "empty"),
        (&whole[..40], "truncated"),
        (&whole[..whole.len() - 100], "truncated"),
        (&whole[..whole.len() - 4096], "truncated"),
        (&fs::read(&foreign.path).unwrap(), "not a ctrlrun store"),
        (&[0x1f, 0x8b, 8, 0], "compressed"),
        (&[7; 5000], "neither"),
    ] {
        let sample = Sample::rich();
        fs::write(&sample.path, bytes).unwrap();
        let error = Audit::new().file(&sample.path).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
        assert_eq!(sample.files().len(), 1);
    }
}

#[test]
fn a_bad_row_is_a_finding_and_the_audit_goes_on() {
    for (rule, edit) in [
        ("content_altered", "receipts SET json = hex(zeroblob(9000000)) WHERE seq = 3"),
        (
            "content_altered",
            "receipts SET json = replace(hex(zeroblob(99999)), '0', '[') WHERE seq = 3",
        ),
        ("content_altered", "receipts SET json = CAST(json AS BLOB) WHERE seq = 3"),
        ("missing", "receipts SET seq = 9223372036854775807 WHERE seq = 3"),
        ("missing", "receipts SET seq = -9223372036854775808 WHERE seq = 3"),
        ("malformed_row", "events SET ts = 'yesterday' WHERE event_id = 5"),
        ("malformed_row", "events SET data_json = '{' WHERE event_id = 5"),
        ("malformed_row", "events SET type = CAST(x'ff' AS TEXT) WHERE event_id = 5"),
        ("malformed_row", "effects SET attempt = 'many' WHERE rowid = 2"),
        ("malformed_row", "approvals SET approvers = '[7]' WHERE rowid = 2"),
        ("malformed_row", "delegations SET grant_json = '[]' WHERE rowid = 1"),
        ("malformed_row", "budget_ledger SET amount = 0.5 WHERE id = 1"),
        ("malformed_row", "receipt_chain SET seq = 'x'"),
    ] {
        let report = Sample::rich().edit(TAMPER).edit(&format!("UPDATE {edit}")).audit();
        assert!(rules(&report).is_superset(&[rule, "hash_missing"].into()), "{edit}");
        assert!(report.findings.iter().all(|finding| finding.sentence.len() < 500));
    }
}

#[test]
fn a_view_cannot_stand_in_for_a_table() {
    let endless = "DROP TABLE approvals; CREATE VIEW approvals AS
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i approval_id FROM n";
    assert!(rules(&Sample::rich().edit(endless).audit()).contains("table_missing"));
}

#[test]
fn two_receipts_at_one_seq_are_both_judged() {
    let hidden = "DROP INDEX receipts_by_seq;
        INSERT INTO receipts SELECT 'ctr_0', action_id, effect_key, result, json, ts, seq, prev_hash,
            hash FROM receipts WHERE seq = 5";
    assert!(rules(&Sample::rich().edit(hidden).audit()).contains("ran_after_commit"));
}

#[test]
fn a_newer_migration_is_a_note() {
    let report =
        Sample::rich().edit("INSERT INTO schema_version VALUES ('0009_x', '', '')").audit();
    assert_clean(&report);
    assert!(crate::support::has_note(&report, "newer_format"));
}

#[test]
fn receipts_that_arrive_after_the_snapshot_are_no_erasure() {
    let sample = Sample::rich().forge(
        "CREATE TABLE late AS SELECT * FROM receipts WHERE seq > 112;
         DELETE FROM receipts WHERE seq > 112;",
    );
    let writer = sample.connect();
    writer.execute_batch("UPDATE late SET hash = hash || ''").unwrap();
    let writer = Mutex::new(writer);
    let arrive = move |_, _| {
        let insert = "INSERT OR IGNORE INTO receipts SELECT * FROM late";
        writer.lock().unwrap().execute_batch(insert).unwrap();
    };
    let report = Audit::new().on_progress(arrive).file(&sample.path).unwrap();
    assert_clean(&report);
    assert_eq!(report.head.unwrap().seq, 112);
}

#[test]
fn a_value_past_the_limit_is_refused_and_no_accusation() {
    let sample = Sample::rich().edit("UPDATE receipts SET json = zeroblob(270e6) WHERE seq = 3");
    let error = Audit::new().file(&sample.path).unwrap_err().to_string();
    assert!(error.contains("`receipts` is larger than 256 MiB"), "{error}");
}
