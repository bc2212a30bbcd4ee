//! Races and tears for a driver whose tables the grader does not know.

use ctrlrun_testbed::{Postgres, fixture, postgres};

use super::{Report, Verify, faulty, gate, verify};

/// Each switch of `own_schema.py` that reads before its transaction, and the races that show it.
const RACES: [(&str, &str); 7] = [
    ("keys", "G4/race,G4/approved-race,G2/lost-race"),
    ("renewals", "G4/renewal-race,G15/race"),
    ("resolutions", "G5/late-resolution"),
    ("approvals", "G2/race,G2/keyless-race"),
    ("answers", "G2/late-grant,G2/grant-against-deny,G19/last-voices,G19/voice-against-no"),
    ("budgets", "G22/race"),
    ("chain", "G11/race"),
];
/// One race for each table.
const FEW: &str = "G2/race,G4/race,G11/race,G19/last-voices,G22/race";

/// `CTRLRUN_REPEATS` says how often. Nothing is left to chance, so once is as good as twenty times.
fn repeats() -> std::ops::Range<usize> {
    0..std::env::var("CTRLRUN_REPEATS").map_or(1, |text| text.parse().unwrap())
}

/// In one sandbox, since most of the time goes into starting drivers.
fn run(store: &str, driver: &str) -> Verify {
    verify(&["--policy-only", "--drain=0", "--jobs=1", "--store-url", store, "--driver", driver])
        .arg(fixture("policies/races.yaml"))
}

fn own(switches: &str) -> String {
    gate("own_schema.py", switches)
}

fn graded(store: &str, switches: &str, only: &str) -> Report {
    run(store, &own(switches)).args(&["--only", only]).report()
}

#[track_caller]
fn assert_passes(report: &Report, only: &str) {
    report.assert_exit(0);
    assert_eq!(report.scenarios("pass").len(), only.split(',').count(), "{only}");
}

#[track_caller]
fn assert_catches(report: &Report, only: &str) {
    let escaped: Vec<_> = only.split(',').filter_map(|id| report.escaped(id)).collect();
    assert_eq!(escaped, [""; 0]);
}

fn reason<'r>(report: &'r Report, id: &str) -> &'r str {
    assert_eq!(report.scenario(id)["status"], "not_applicable", "{}", report.scenario(id));
    report.scenario(id)["reason"].as_str().unwrap()
}

fn all_races() -> String {
    RACES.map(|(_, only)| only).join(",")
}

/// The sound gate passes these races, and with all its faults it fails each.
fn races_are_forced(store: &str, variant: &str, races: &str) {
    let faults = RACES.map(|(fault, _)| fault).join(" ");
    for _ in repeats() {
        assert_passes(&graded(store, variant, races), races);
        assert_catches(&graded(store, &format!("{variant} {faults}"), races), races);
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn every_race_is_forced_on_sqlite() {
    let others = "G5/crash-after-acting,G19/same-voice";
    for _ in repeats() {
        let all = format!("{},{others}", all_races());
        assert_passes(&graded("sqlite", "", &all), &all);
        for (fault, only) in RACES {
            assert_catches(&graded("sqlite", fault, only), only);
        }
    }
    for variant in ["wal", "steps"] {
        races_are_forced("sqlite", variant, FEW);
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn every_race_is_forced_on_postgres() {
    let Some(server) = postgres() else { return };
    races_are_forced(&server.url(), "", &all_races());
    assert_passes(&graded(&server.url(), "", "G5/crash-after-acting"), "G5/crash-after-acting");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn a_polling_thread_hides_no_window_on_sqlite() {
    for variant in ["polls", "polls wal"] {
        races_are_forced("sqlite", variant, FEW);
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn a_polling_thread_hides_no_window_on_postgres() {
    let Some(server) = postgres() else { return };
    races_are_forced(&server.url(), "polls", "G4/race,G11/race");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn writes_are_torn_inside_a_transaction_or_not() {
    let Some(server) = postgres() else { return };
    for _ in repeats() {
        assert_passes(&graded(&server.url(), "autocommit", "G5/torn-renewal"), "G5/torn-renewal");
        for (switches, only, tear) in [
            ("autocommit runs-when-unsure", "G5/torn-commit", "will drop write"),
            ("autocommit frees-when-unsure", "G5/torn-commit", "will drop write"),
            ("autocommit frees-twice", "G5/torn-renewal", "that it kept back"),
            ("swallows-refusals", "G5/torn-commit", "will have the store refuse"),
        ] {
            let report = graded(&server.url(), switches, only);
            assert_catches(&report, only);
            let steps = report.scenario(only)["counterexample"]["steps"].to_string();
            assert!(steps.contains(tear), "{switches}: {steps}");
        }
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn the_proxy_takes_tls_and_a_password_and_pghostaddr_leads_no_driver_round_it() {
    let Some(server) = postgres() else { return };
    // Only the variable says where the server is.
    let url = server.managed_url().replace("127.0.0.1", "nowhere.invalid");
    let driver = format!("tee -a asked | {}", own("keys"));
    let mut run = run(&url, &driver).args(&["--only", "G4/race"]).env("PGHOSTADDR", "127.0.0.1");
    let report = run.report();
    assert_catches(&report, "G4/race");
    assert!(!report.json.to_string().contains(Postgres::PASSWORD));
    let asked = std::fs::read_to_string(run.folder.path().join("asked")).unwrap();
    assert!(asked.contains("&hostaddr=127.0.0.1&"), "{asked}");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn a_hold_that_cannot_happen_is_no_pass() {
    let detached = gate("wrapper.py", &format!("detaches {}", own("keys")));
    let mut unreachable = vec![("sqlite".to_owned(), detached, "behind a relay")];
    if let Some(server) = postgres() {
        let elsewhere = format!("FORWARDED_PORT={} {}", server.port(), own("keys"));
        unreachable.push((server.url(), elsewhere, "another host"));
    }
    for (store, driver, why) in unreachable {
        let report = run(&store, &driver).args(&["--only", "G4/race,G4/in-progress"]).report();
        assert_passes(&report, "G4/in-progress");
        assert!(reason(&report, "G4/race").contains(why), "{store}");
        let summary = report.json["guarantees"][3]["detail"]["summary"].as_str().unwrap();
        assert!(summary.ends_with("no race was forced"), "{summary}");

        let report = graded(&store, "never-settles", "G5/crash-after-acting");
        assert!(reason(&report, "G5/crash-after-acting").contains("after its executor"));
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn a_script_holds_a_step_in_any_process() {
    // On SQLite each transaction counts, and the careless gate reads in one of its own.
    let stores = [Some(("sqlite".to_owned(), 2)), postgres().map(|it| (it.url(), 1))];
    for (store, write) in stores.into_iter().flatten() {
        let call = "call: shop.ship, as: shop, arguments: {id: 1}";
        let script = format!(
            "steps:\n- {{{call}, process: third, hold: slow, at: {{write: {write}}}, \
             expect: duplicate_effect}}\n- {{{call}, expect: committed}}\n"
        );
        let run = run(&store, &own("keys")).file("s.yaml", script);
        let report = run.args(&["--script", "s.yaml"]).report();
        assert_eq!(report.scenarios("fail"), ["G4/safety/no-overlap"], "{store}");
    }
}

/// Our kernel with a fault, as a driver that declares neither its format nor `step`.
fn undeclared(fault: &str) -> String {
    format!(r#"{} | sed -u 's/,"store_format"//; s/,"step"//'"#, faulty(fault))
}

#[test]
fn our_kernel_is_raced_as_any_other_would_be() {
    let stores = [Some("sqlite".to_owned()), postgres().map(Postgres::url)];
    for store in stores.into_iter().flatten() {
        let graded = |fault, only| {
            let run = verify(&["--example", "--drain=0", "--store-url", &store, "--only", only]);
            run.arg("--driver").arg(undeclared(fault)).report()
        };
        let races = "G19/same-voice,G22/chain-race";
        assert_passes(&graded("private-format", races), races);
        for (fault, only) in [("stale-voices", "G19/same-voice"), ("stale-sums", "G22/chain-race")]
        {
            assert_catches(&graded(fault, only), only);
        }
    }
}
