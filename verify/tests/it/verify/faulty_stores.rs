//! Our own kernel with one fault in its store or clock.

use super::{faulty, verify};

/// Each window, and a store that reads outside its write there.
const WINDOWS: [(&str, &str); 5] = [
    ("stale-effects", "G4/race,G4/approved-race,G4/renewal-race,G15/race"),
    (
        "stale-approvals",
        "G2/race,G2/keyless-race,G2/late-grant,G2/grant-against-deny,G19/last-voices,G19/voice-against-no",
    ),
    ("stale-voices", "G19/same-voice"),
    ("stale-sums", "G22/race"),
    ("stale-head", "G11/race"),
];

#[test]
fn each_fault_fails_its_guarantee_with_a_counterexample() {
    for (fault, scenario) in [
        ("rebinds-approvals", "G1/argument"),
        ("loses-consumption", "G2/keyless-replay"),
        ("forgets-commits", "G3/repeat"),
        ("ignores-leases", "G4/in-progress"),
        ("forgets-doubt", "G5/lost-reply"),
        ("ignores-attempts", "G5/stale-resolution"),
        ("slow-clock", "G8/expiry"),
        ("mends-hashes", "G11/edited"),
        ("loses-threshold", "G19/one-short"),
        ("loses-charges", "G22/sums"),
        ("trusts-totals", "G22/restored-store"),
    ] {
        let report =
            verify(&["--example", "--only", scenario, "--driver", &faulty(fault)]).report();
        assert_eq!((report.escaped(scenario), report.code), (None, 1), "{fault}");
        let evidence = &report.scenario(scenario)["counterexample"];
        assert_ne!(evidence["expected"], evidence["observed"]);
        assert!(
            evidence["steps"].as_array().unwrap().len() > 1 && evidence["receipts"][0].is_object()
        );
        assert!(evidence["rerun"].as_str().unwrap().ends_with(&format!("--only {scenario}")));
    }
}

#[test]
fn a_restore_is_played_on_postgres_too() {
    let Some(server) = ctrlrun_testbed::postgres() else { return };
    let run = verify(&["--example", "--only", "G22/restored-store", "--store-url", &server.url()]);
    let report = run.arg("--driver").arg(faulty("trusts-totals")).report();
    assert_eq!((report.escaped("G22/restored-store"), report.code), (None, 1));
}

#[test]
fn a_deployment_that_refuses_everything_passes_nothing() {
    let report = verify(&["--example", "--driver", &faulty("refuses-everything")]).report();
    assert_eq!((report.code, report.guarantees("fail").len()), (1, 23));
    assert_eq!(report.scenarios("pass"), [""; 0]);
}

/// `CTRLRUN_REPEATS` says how often. The windows are forced, so once is as good as twenty times.
fn windows_catch_stale_reads_and_pass_the_sound_kernel(store: &str) {
    let repeats = std::env::var("CTRLRUN_REPEATS").map_or(1, |text| text.parse().unwrap());
    for _ in 0..repeats {
        for (fault, scenarios) in WINDOWS {
            let run = || verify(&["--example", "--only", scenarios, "--store-url", store]);
            let report = run().arg("--driver").arg(faulty(fault)).report();
            let escaped: Vec<_> =
                scenarios.split(',').filter_map(|id| report.escaped(id)).collect();
            assert_eq!(escaped, [""; 0], "{fault}");
            assert_eq!(run().report().scenarios("pass").len(), scenarios.split(',').count());
        }
    }
}

#[test]
fn windows_on_sqlite() {
    windows_catch_stale_reads_and_pass_the_sound_kernel("sqlite");
}

#[test]
fn windows_on_postgres() {
    let Some(server) = ctrlrun_testbed::postgres() else { return };
    windows_catch_stale_reads_and_pass_the_sound_kernel(&server.url());
}
