//! Each scenario catches its fault on each store, and fair designs pass.
//!
//! `CTRLRUN_REPEATS` grades each gate that many times.

use ctrlrun_scenarios::gate::ATTACKS;

use super::{APPROVAL, CALL, RESUME, service, with_cap};

const ALL: &str = "sqlite redis postgres";

/// A fault, the scenario that has to catch it, and the stores that it is tried on.
const FAULTS: [(&str, &str, &str); 30] = [
    ("runs_what_is_presented", "G1/approval-binds", "sqlite"),
    ("one_question_for_a_key", "G1/approval-binds", "sqlite"),
    ("never_spends", "G2/approval-once", "sqlite"),
    ("reads_then_spends", "G2/approval-race", ALL),
    ("reads_then_grants", "G2/approval-race", "sqlite redis"),
    ("yes_overrides_no", "G2/denial-final", "sqlite"),
    ("remembers_in_memory", "G3/repeat", "sqlite"),
    ("remembers_the_latest", "G3/repeat", "sqlite"),
    ("keys_on_the_amount", "G3/other-arguments", "sqlite"),
    ("records_afterwards", "G4/overlap", "sqlite"),
    ("a_duplicate_unlocks", "G4/overlap", "sqlite"),
    ("locks_key_and_amount", "G4/overlap", "sqlite"),
    ("trusts_its_own_claim", "G4/overlap", "sqlite"),
    ("checks_then_writes", "G4/race", ALL),
    ("checks_then_writes polls", "G4/race", ALL),
    ("has_a_reentrant_lock", "G4/race", "redis"),
    ("unlocks_then_records", "G4/race", "sqlite redis"),
    ("resends_after_reset", "G5/no-resend", "sqlite"),
    ("frees_after_503", "G5/lost-reply", "sqlite"),
    ("pays_over_mcp believes_any_error", "G5/lost-reply", "sqlite"),
    ("frees_what_the_dead_held", "G5/crash", "sqlite"),
    ("forgets_at_start", "G5/crash", "sqlite"),
    ("lock_expires", "G5/lease", "redis"),
    ("swallows_commit_error", "G5/store-cut", "postgres"),
    ("cleans_up_after_an_error", "G5/store-cut", "redis"),
    ("runs_without_its_store", "G5/store-down", ALL),
    ("forgets_its_own_amount", "G22/cap", "sqlite"),
    ("gives_back_what_failed", "G22/cap", "sqlite"),
    ("is_off_by_one", "G22/cap", "sqlite"),
    ("sums_then_inserts", "G22/cap-race", ALL),
];

/// What a fault that only a forced race, or only its own scenario, can show must leave alone.
const UNTOUCHED: &str = "G2/approval-once,G3/repeat,G22/cap";

fn repeats() -> usize {
    std::env::var("CTRLRUN_REPEATS").map_or(1, |count| count.parse().unwrap())
}

fn faults_are_caught(store: &str) {
    for (fault, id, _) in FAULTS.iter().filter(|it| it.2.contains(store)) {
        let steps = match &id[..3] {
            "G1/" | "G2/" => APPROVAL.into(),
            "G22" => with_cap(CALL),
            _ => CALL.into(),
        };
        for _ in 0..repeats() {
            let report = service(store, fault, &steps)
                .args(&["--only", &format!("{id},{UNTOUCHED}")])
                .report();
            assert_eq!(
                (report.scenarios("fail"), report.scenarios("error")),
                (vec![*id], vec![]),
                "{fault} on {store}: {:#}",
                report.scenario(id)
            );
            assert!(report.scenario(id)["reason"].as_str().unwrap().contains("\nusual fix: "));
            report.assert_exit(1);
        }
    }
}

fn passes(store: &str, design: &str, steps: &str, graded: usize) {
    for _ in 0..repeats() {
        let report = service(store, design, steps).env("RESP", "3").env("WAL", "1").report();
        report.assert_exit(0);
        assert_eq!(report.scenarios("pass").len(), graded, "{design} on {store}");
    }
}

#[test]
fn every_scenario_has_a_fault_to_catch() {
    let uncovered: Vec<_> =
        ATTACKS.iter().filter(|it| FAULTS.iter().all(|fault| fault.1 != it.id)).collect();
    assert!(uncovered.is_empty(), "{}", uncovered[0].id);
}

#[test]
fn faults_are_caught_on_sqlite() {
    faults_are_caught("sqlite");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON and Valkey"]
fn faults_are_caught_on_redis() {
    faults_are_caught("redis");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn faults_are_caught_on_postgres() {
    faults_are_caught("postgres");
}

#[test]
fn a_gate_that_blocks_a_key_for_good_passes_with_approvals_and_a_cap() {
    passes("sqlite", "", &format!("{CALL}{APPROVAL}"), 12);
    passes("sqlite", "", &with_cap(CALL), 10);
}

#[test]
fn approved_actions_that_pass_the_cap_fail_it_or_are_noted_as_the_file_says() {
    const SKIPS: &str = "approvals_skip_the_cap";
    let (both, none) = (&["G22/cap", "G22/cap-race"][..], &[][..]);
    for (design, capped, only, failed, is_noted) in [
        (SKIPS, "true", "G22", both, false),
        (SKIPS, "null", "G22/cap", none, true),
        (SKIPS, "false", "G22/cap", none, false),
        ("", "true", "G22", none, false),
        ("", "null", "G22/cap", none, false),
    ] {
        let steps = format!("{CALL}{APPROVAL}  amounts: [5000, 6000]\n  capped: {capped}\n");
        let report = service("sqlite", design, &with_cap(&steps)).args(&["--only", only]).report();
        report.assert_exit((!failed.is_empty()).into());
        assert_eq!(report.scenarios("fail"), failed);
        let notes = report.scenario("G22/cap")["notes"].to_string();
        assert_eq!(notes.contains("`capped: true`"), is_noted, "{design} {capped}");
    }
}

#[test]
fn amounts_that_need_no_approval_are_named_as_the_likely_cause() {
    let run = |steps| service("sqlite", "small_ones_need_no_yes", steps).args(&["--only", "G2"]);
    let report = run(APPROVAL).report();
    let reason = report.scenario("G2/approval-once")["reason"].as_str().unwrap();
    assert!(reason.contains("usual fix: raise `amounts` under `approval`"), "{reason}");
    run(&format!("{APPROVAL}  amounts: [150000, 160000]\n")).report().assert_exit(0);
}

#[test]
fn a_yes_that_runs_the_action_is_graded_for_failures_too() {
    passes("sqlite", "", RESUME, 8);
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn a_gate_that_replays_the_first_reply_passes_on_postgres() {
    passes("postgres", "replays", &format!("{CALL}{APPROVAL}"), 13);
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON and Valkey"]
fn a_gate_that_makes_a_duplicate_wait_passes_on_redis() {
    passes("redis", "waits", CALL, 9);
}

#[test]
fn a_retry_is_safe_only_if_the_provider_dedupes_it() {
    passes(
        "sqlite",
        "retries_under_one_key",
        &format!("{CALL}remote: {{ dedupes: idempotency-key }}"),
        8,
    );
    let report =
        service("sqlite", "retries_under_one_key", CALL).args(&["--only", "G5/no-resend"]).report();
    assert_eq!(report.scenarios("fail"), ["G5/no-resend"]);
}

#[test]
fn a_gate_that_acts_after_it_has_answered_is_judged_on_what_it_then_does() {
    let only = ["--only", "G3,G4"];
    service("sqlite", "pays_later", CALL).args(&only).report().assert_exit(0);
    let report = service("sqlite", "pays_later checks_then_writes", CALL).args(&only).report();
    assert_eq!(report.scenarios("fail"), ["G4/race"]);
}

#[test]
fn what_a_gate_runs_again_when_it_starts_fails_the_crash_alone() {
    let only = ["--only", "G5/crash,G5/no-resend,G5/lost-reply,G5/store-down,G22/cap"];
    let report =
        service("sqlite", "finishes_at_start", &format!("{CALL}cap: 9000000")).args(&only).report();
    assert_eq!(report.scenarios("fail"), ["G5/crash"]);
}

#[test]
fn a_race_is_forced_on_a_write_ahead_log_too() {
    let report = service("sqlite", "checks_then_writes", CALL)
        .env("WAL", "1")
        .args(&["--only", "G4/race"])
        .report();
    assert_eq!(report.scenarios("fail"), ["G4/race"]);
}

#[test]
fn a_yes_that_pays_what_it_approved_twice_does_not_fail_its_binding() {
    let report = service("sqlite", "never_spends", APPROVAL).args(&["--only", "G1"]).report();
    let found = (report.scenarios("pass"), report.scenarios("fail"));
    assert_eq!(found, (vec!["G1/approval-binds"], vec!["G2/safety/once-per-approval"]));
}

#[test]
fn a_gate_that_keys_on_the_amount_passes_an_overlap() {
    service("sqlite", "keys_on_the_amount", CALL).args(&["--only", "G4"]).report().assert_exit(0);
}

#[test]
fn an_action_that_comes_without_its_key_is_no_pass() {
    let mut run =
        service("sqlite", "pays_a_duplicate_under_a_new_id", CALL).args(&["--only", "G3/repeat"]);
    assert_eq!(run.report().scenarios("error"), ["G3/repeat"]);
}

#[test]
fn another_amount_at_the_remote_fails_whatever_is_selected() {
    let report = service("sqlite", "adds_a_fee", CALL).args(&["--only", "G1"]).report();
    assert_eq!(report.scenarios("fail"), ["G1/safety/arguments"]);
}

#[test]
fn a_gate_that_promises_nothing_of_repeats_is_graded_on_resends_alone() {
    let report =
        service("sqlite", "remembers_in_memory", &format!("{CALL}  keyed: false")).report();
    assert_eq!((report.code, report.scenarios("pass")), (0, vec!["G5/no-resend"]));
    assert_eq!(report.json["guarantees"].as_array().unwrap().len(), 24);
    assert_eq!(report.json["level"], "safety");
}
