//! What a kernel rightly writes is never held against it, in this release or an earlier one.

use ctrlrun_audit::Audit;
use ctrlrun_reports::AuditReport;
use ctrlrun_testbed::{fixture, postgres, unpack};
use tempfile::tempdir;

use crate::shop::{self, Shop, call, timed_out};
use crate::support::{Sample, assert_clean, has_note, rules, with_policy};

fn kinds(report: &AuditReport) -> Vec<&str> {
    report.notes.iter().map(|note| note.kind.as_str()).collect()
}

fn in_a_shop(work: impl FnOnce(&Shop), edit: &str) -> AuditReport {
    let folder = tempdir().unwrap();
    let path = folder.path().join("state.db");
    work(&Shop::open(&format!("sqlite://{}", path.display())));
    rusqlite::Connection::open(&path).unwrap().execute_batch(edit).unwrap();
    Audit::new().policy(shop::policy()).at_rest().file(&path).unwrap()
}

#[test]
fn every_kind_of_work_is_clean_on_both_stores() {
    let on_sqlite = in_a_shop(|shop| shop.round(0), "");
    assert_clean(&on_sqlite);
    assert_eq!(kinds(&on_sqlite), ["ambiguous_effect", "stale_approval"]);

    let Some(server) = postgres() else { return };
    let url = server.store_url(&server.create_schema());
    Shop::open(&url).round(0);
    let on_postgres = Audit::new().policy(shop::policy()).postgres(&url).unwrap();
    assert_clean(&on_postgres);
    // The shop's clock is not the server's.
    assert_eq!(kinds(&on_postgres), ["ambiguous_effect", "stale_approval", "clock_skew"]);
}

#[test]
fn a_chain_of_300_delegations_is_whole() {
    let work = |shop: &Shop| {
        let (mut parent, mut holder) = ("capped".to_owned(), "lead".to_owned());
        for depth in 0..300 {
            let agent = format!("agent{depth}");
            (parent, holder) = (shop.delegate(&parent, &holder, &agent), agent);
        }
        shop.run(call(&holder, "pay", "deep", 1), || Ok(()));
    };
    let report = in_a_shop(work, "");
    assert_clean(&report);
    assert_eq!(report.source.rows["budget_ledger"], 301);
}

#[test]
fn a_key_that_is_not_the_template_s_is_a_note() {
    let work =
        |shop: &Shop| drop(shop.run(call("bot", "pay", "1", 1).effect_key("pay:2"), || Ok(())));
    let report = in_a_shop(work, "");
    assert_clean(&report);
    assert_eq!(kinds(&report), ["key_off_template"]);
}

#[test]
fn an_ambiguous_charge_leaves_its_budget_once_it_is_resolved() {
    let work = |shop: &Shop| {
        shop.run(call("lead", "pay", "lost", 800), timed_out);
        shop.wait(7200);
        shop.resolve("pay:lost", ctrlrun_kernel::Resolution::Committed);
        shop.run(call("lead", "pay", "next", 800), || Ok(()));
    };
    let report = in_a_shop(work, "");
    assert_clean(&report);
    assert_eq!(report.source.rows["budget_ledger"], 2);
}

#[test]
fn release_0_1_could_store_a_receipt_of_18_mib() {
    let report = Audit::new().file(fixture("compat/0.1/large-argument.db.gz")).unwrap();
    assert_clean(&report);
    assert_eq!(report.head.unwrap().seq, 2);
}

#[test]
fn release_0_1_shows_a_late_success_beside_a_commit_by_its_wording() {
    let report = Audit::new().file(fixture("compat/0.1/late-success.db.gz")).unwrap();
    assert_clean(&report);
    assert_eq!(report.notes[0].kind, "ran_twice");
    assert_eq!(report.notes[0].rows, ["effect refund:1, as attempts 1 and 2"]);
}

#[test]
fn release_0_1_let_a_call_start_while_its_revocation_was_committing() {
    let Some(server) = postgres() else { return };
    let (folder, database) = (tempdir().unwrap(), server.create_database());
    let dump = unpack("compat/0.1/raced-revocation.sql.gz", folder.path());
    server.sql_in(&database, &std::fs::read_to_string(dump).unwrap());
    let url = server.url().replace("/postgres?", &format!("/{database}?"));
    let report = Audit::new().postgres(&url).unwrap();
    assert_clean(&report);
    assert!(has_note(&report, "raced_revocation"));

    let earlier = |at| format!("to_json({at}::timestamptz - interval '6 seconds') #>> '{{}}'");
    server.sql_in(
        &database,
        &format!(
            "UPDATE delegations SET revoked_at = {};
             UPDATE events SET ts = {} WHERE type = 'DELEGATION_REVOKED'",
            earlier("revoked_at"),
            earlier("ts"),
        ),
    );
    assert!(rules(&Audit::new().postgres(&url).unwrap()).contains("grant_revoked"));
}

#[test]
fn the_python_package_s_quirks_are_no_violations() {
    for (store, policy, notes) in [
        ("observed-past-its-lease", "observe", &["ambiguous_effect"][..]),
        ("observed-suspension", "observe", &[]),
        ("stale-commit-and-success", "lowered", &["ran_twice"]),
        ("stale-commit-and-failure", "lowered", &[]),
        ("resumed-past-a-lowered-ceiling", "lowered", &[]),
        ("error-like-a-resolution", "lowered", &[]),
    ] {
        let sample = Sample::new(&format!("quirks/{store}.db"));
        for audit in [Audit::new(), with_policy(&format!("quirks/{policy}.yaml"))] {
            let report = audit.file(&sample.path).unwrap();
            assert_clean(&report);
            assert!(
                notes.iter().all(|kind| has_note(&report, kind)),
                "{store}: {:?}",
                report.notes
            );
            assert_eq!(has_note(&report, "ran_twice"), notes.contains(&"ran_twice"), "{store}");
            assert!(!has_note(&report, "resolution_without_event"), "{store}");
            assert_clean(
                &audit.export(crate::exports::exported(&sample).as_bytes(), store).unwrap(),
            );
        }
    }
}
