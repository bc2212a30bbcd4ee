//! The safety checks and `--safety-only`: sound designs pass, and what runs wrongly is found.

use ctrlrun_testbed::{fixture, peer_python, postgres};
use serde_json::Value;

use super::{Report, faulty, in_repository, table, verify, wrapped};

fn safety_of(driver: &str, arguments: &[&str]) -> Report {
    verify(&["--example", "--safety-only", "--drain=0", "--driver", driver])
        .args(arguments)
        .report()
}

/// Each design, and the guarantee that its planted double payment breaks.
const DESIGNS: [(&str, &str); 5] = [
    ("replays", "G3"),
    ("waits", "G4"),
    ("sql-now", "G5"),
    ("decline-frees", "G5"),
    ("rewords", "G3"),
];

fn designs_pass_until_they_pay_twice(store: &str) {
    std::thread::scope(|threads| {
        for (design, broken) in DESIGNS {
            threads.spawn(move || {
                let report = safety_of(&table(design), &["--store-url", store]);
                report.assert_exit(0);
                assert_eq!(report.guarantees("pass"), ["G3", "G4", "G5", "G10"], "{design}");
                for id in
                    ["G3/repeat", "G4/in-progress", "G5/lapsed-lease", "G5/crash-before-acting"]
                {
                    assert_eq!(report.scenario(id)["status"], "pass", "{design} {id}");
                }
                let planted = table(&format!("{design} pays-twice"));
                let report = safety_of(&planted, &["--store-url", store, "--only", broken]);
                assert!(
                    report.code == 1 && report.guarantees("fail").contains(&broken),
                    "{design}"
                );
            });
        }
    });
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn five_sound_designs_on_sqlite() {
    designs_pass_until_they_pay_twice("sqlite");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn five_sound_designs_on_postgres() {
    let Some(server) = postgres() else { return };
    designs_pass_until_they_pay_twice(&server.url());
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn a_whole_kernel_that_replays_or_rewords_is_safe_and_does_not_conform() {
    for change in ["replays", "rewords"] {
        let report = safety_of(&wrapped(change), &[]);
        report.assert_exit(0);
        assert_eq!(report.guarantees("not_applicable"), ["G11", "G13", "G14"], "{change}");
        assert_eq!(report.json["level"], "safety");
        assert!(report.scenario("G3/repeat")["notes"].to_string().contains("duplicate_effect"));

        let mut run = verify(&[
            "--example",
            "--only",
            "G3/repeat",
            "--drain=0",
            "--driver",
            &wrapped(change),
        ]);
        assert_eq!(run.report().scenarios("fail"), ["G3/repeat"]);
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn a_whole_kernel_that_keeps_duplicates_waiting_is_safe() {
    let report = safety_of(&wrapped("waits"), &["--jobs=8"]);
    report.assert_exit(0);
    assert!(report.scenario("G4/in-progress")["notes"].to_string().contains("not waited for"));
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn with_a_real_clock_a_lease_is_waited_out_and_an_expiry_does_not_apply() {
    // The example's grants would end some day.
    let lasting = std::fs::read_to_string(in_repository("scenarios/src/example.yaml")).unwrap();
    let run = verify(&["--policy-only", "--drain=0", "--driver", &wrapped("real-clock")]);
    let report = run.file("ctrlrun.yaml", lasting.replace("2099-", "8099-")).report();
    report.assert_exit(0);
    for id in ["G2/replay", "G3/repeat", "G5/lapsed-lease", "G5/suspended", "G22/in-flight"] {
        assert_eq!(report.scenario(id)["status"], "pass", "{id}");
    }
    for id in ["G2/expired", "G8/expiry", "G22/window"] {
        assert!(report.scenario(id)["reason"].as_str().unwrap().contains("real_clock"), "{id}");
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn a_kernel_that_is_stricter_than_ctrlrun_is_safe() {
    for (fault, scenario, status) in [
        ("moved_state_spends_the_approval", "G16/moved", "pass"),
        ("hash_covers_the_task", "G24/approved", "not_applicable"),
    ] {
        let run =
            verify(&["--example", "--safety-only", "--drain=0", "--only", scenario, "--python"]);
        let run = run.arg(peer_python()).env("PYTHONPATH", fixture("faults/python"));
        let report = run.env("CTRLRUN_FAULT", fault).report();
        assert_eq!(report.scenarios(status).first(), Some(&scenario), "{fault}");
    }
}

#[test]
fn safety_alone_passes_no_gate_that_runs_nothing_and_says_what_it_judged() {
    let report = safety_of(&faulty("refuses-everything"), &[]);
    assert_eq!((report.code, report.scenarios("pass")), (1, vec![]));

    let mut run = verify(&["--example", "--safety-only", "--badge", "badge.json"]);
    let text = String::from_utf8(run.output().stdout).unwrap();
    assert!(text.contains("21/21 guarantees pass the safety level"), "{text}");
    let badge = std::fs::read_to_string(run.folder.path().join("badge.json")).unwrap();
    assert!(badge.contains("safety 21/21"), "{badge}");
}

#[test]
fn safety_alone_still_catches_what_runs_wrongly() {
    for (fault, scenario) in [
        ("rebinds-approvals", "G1/argument"),
        ("loses-consumption", "G2/keyless-replay"),
        ("forgets-commits", "G3/repeat"),
        ("stale-effects", "G4/race"),
        ("forgets-doubt", "G5/lost-reply"),
        ("slow-clock", "G8/expiry"),
        ("loses-threshold", "G19/one-short"),
        ("loses-charges", "G22/sums"),
    ] {
        let report = safety_of(&faulty(fault), &["--only", scenario]);
        assert_eq!(report.escaped(scenario), None, "{fault}");
        let rerun = report.scenario(scenario)["counterexample"]["rerun"].as_str().unwrap();
        assert!(rerun.contains(" --safety-only "), "{rerun}");
    }
}

fn lowering(path: &str, arguments: &[&str]) -> super::Verify {
    let run =
        verify(&["--policy-only", "--drain=0", "--driver", &wrapped(&format!("lowers-{path}"))]);
    run.arg(fixture("policies/amounts.yaml")).args(arguments)
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn an_amount_that_is_lowered_on_any_path_fails_g1() {
    for path in ["allowed", "approved", "waited", "renewed", "resumed"] {
        let report = lowering(path, &["--only", "G1/what-runs"]).report();
        assert_eq!((report.code, report.guarantees("fail")), (1, vec!["G1"]), "{path}");
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn a_check_that_breaks_in_another_guarantees_scenario_fails_its_own_and_can_be_known() {
    const CHECK: &str = "G1/safety/arguments";
    let report = lowering("allowed", &["--only", "G22/sums"]).report();
    assert_eq!(
        (report.scenarios("fail"), report.scenarios("pass")),
        (vec![CHECK], vec!["G22/sums"])
    );
    let evidence = &report.scenario(CHECK)["counterexample"];
    assert!(evidence["rerun"].as_str().unwrap().ends_with("--only G22/sums"));
    assert!(evidence["observed"].as_str().unwrap().contains(r#""amount":6"#), "{evidence}");
    assert!(evidence["receipts"][0].is_object());

    let known = format!("{CHECK}: being fixed\n");
    let run = lowering("allowed", &["--only", "G22/sums", "--known-failures", "known.yaml"]);
    run.file("known.yaml", &known).report().assert_exit(0);
    let run = verify(&["--only", CHECK, "--known-failures", "known.yaml", "--policy-only"]);
    let report = run.arg(fixture("policies/amounts.yaml")).file("known.yaml", known).report();
    assert_eq!((report.code, report.scenarios("pass")), (1, vec![CHECK]));
    assert!(report.json["problems"].to_string().contains("now passes"));
}

#[test]
fn a_script_that_expects_a_double_payment_still_fails_the_guarantee() {
    let call = "{call: pay, as: bot, arguments: {id: 1, amount: 5}, expect: committed}";
    let run = verify(&["--script", "s.yaml", "--drain=0", "--driver", &faulty("forgets-commits")]);
    let run = run.file("s.yaml", format!("steps: [{call}, {call}]"));
    let report = run.arg(fixture("policies/amounts.yaml")).report();
    assert_eq!((report.code, report.scenarios("fail")), (1, vec!["G3/safety/no-repeat"]));
    assert_eq!(report.json["scripts"][0]["status"], Value::from("pass"));
}
