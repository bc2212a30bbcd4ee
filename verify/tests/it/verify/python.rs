//! The Python package through `--python`: as released, and with one fault patched in at a time.

use std::collections::BTreeSet;
use std::process::Command;

use ctrlrun_testbed::{corpus, fixture, peer_python, postgres};
use serde::Deserialize;

use super::{Verify, in_repository, verify};

fn python(arguments: &[&str]) -> Verify {
    verify(arguments).arg("--python").arg(peer_python())
}

/// Every scenario passes but the known ones, so each fault below is what its scenario fails on.
fn fails_only_what_is_known(run: Verify, guarantees: usize) {
    let known = in_repository("drivers/known-failures-python-0.12.yaml");
    let report = run.arg("--known-failures").arg(known).report();
    report.assert_exit(0);
    assert_eq!(
        report.scenarios("fail"),
        ["G22/ambiguous-outlasts-window", "G23/keyless", "G23/waiting"]
    );
    assert_eq!(
        (report.guarantees("pass").len(), report.guarantees("fail").len()),
        (guarantees - 2, 2)
    );
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn the_release_on_sqlite() {
    fails_only_what_is_known(python(&["--example"]), 23);
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn the_release_on_postgres() {
    let Some(server) = postgres() else { return };
    fails_only_what_is_known(
        python(&["--store-url", &server.url()]).arg(fixture("policies/full.yaml")),
        24,
    );
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, CTRLRUN_CORPUS, and release 0.6.0 in the folder CTRLRUN_OLD_PEER"]
fn release_0_6_fails_g2_on_a_corpus_policy_when_a_renewals_commit_is_lost() {
    let Some(server) = postgres() else { return };
    let old = std::env::var_os("CTRLRUN_OLD_PEER").expect("CTRLRUN_OLD_PEER is set");
    let run = python(&["--only", "G2", "--store-url", &server.url()]).env("PYTHONPATH", &old);
    let report = run.arg(corpus().join("cookbook-deploy-agent.yaml")).report();
    assert_eq!(
        (report.scenarios("fail"), report.escaped("G2/torn-renewal")),
        (vec!["G2/torn-renewal"], None)
    );

    let message = python(&["--example"]).env("PYTHONPATH", old).refusal();
    assert!(message.contains("cannot load the policy"), "{message}");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn the_release_drops_the_further_revocation_events_and_ours_does_not() {
    let only = ["--example", "--only", "G20/further-events"];
    assert_eq!(python(&only).report().scenarios("fail"), ["G20/further-events"]);
    assert_eq!(verify(&only).report().scenarios("pass"), ["G20/further-events"]);
}

const QUIRKS: [&str; 9] = [
    "G25/waiting",
    "G26/nested",
    "G27/certificate-file",
    "G27/resumed",
    "G28/edited",
    "G28/unlisted",
    "G29/window-edge",
    "G32/forged-below",
    "G32/hides-nothing",
];
const QUIRKS_ON_POSTGRES: [&str; 2] = ["G29/racing-retry", "G30/before-prune"];

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn of_g25_to_g32_the_release_fails_its_quirks_and_nothing_else() {
    let on_postgres = postgres().map(|server| (server.url(), &QUIRKS_ON_POSTGRES[..]));
    for (url, more) in [("sqlite".to_owned(), &[][..])].into_iter().chain(on_postgres) {
        let run = python(&["--only", "G25,G26,G27,G28,G29,G30,G31,G32", "--store-url", &url]);
        let known = in_repository("drivers/known-failures-python-0.12.yaml");
        let run = run.arg(fixture("policies/hops-and-retention.yaml"));
        let report = run.arg("--known-failures").arg(known).report();
        report.assert_exit(0);
        let quirks: BTreeSet<_> = QUIRKS.iter().chain(more).copied().collect();
        assert_eq!(BTreeSet::from_iter(report.scenarios("fail")), quirks);
        assert!(quirks.iter().all(|id| report.escaped(id).is_none()));
    }
}

#[derive(Deserialize)]
struct Fault {
    name: String,
    fails: Vec<String>,
    stores: Vec<String>,
}

fn faults() -> Vec<Fault> {
    let listing =
        Command::new(peer_python()).arg(fixture("faults/python/sitecustomize.py")).output();
    serde_json::from_slice(&listing.unwrap().stdout).unwrap()
}

fn every_fault_is_caught(store: &str, url: &str) {
    let mut escaped = Vec::new();
    for fault in faults().iter().filter(|fault| fault.stores.iter().any(|it| it == store)) {
        let run = python(&["--example", "--only", &fault.fails.join(","), "--store-url", url]);
        let report = run
            .arg("--drain=0")
            .env("PYTHONPATH", fixture("faults/python"))
            .env("CTRLRUN_FAULT", &fault.name)
            .report();
        let missed = fault.fails.iter().filter_map(|id| report.escaped(id));
        escaped.extend(missed.map(|why| format!("{}: {why}", fault.name)));
    }
    assert!(escaped.is_empty(), "{escaped:#?}");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn every_fault_is_caught_on_sqlite() {
    every_fault_is_caught("sqlite", "sqlite");
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn every_fault_is_caught_on_postgres() {
    let Some(server) = postgres() else { return };
    every_fault_is_caught("postgres", &server.url());
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn every_scenario_has_a_fault_to_catch() {
    // The release itself fails the first, and its quirks. The other two catch faults of `faulty_driver`.
    let elsewhere = ["G20/further-events", "G22/restored-store", "G5/stale-resolution"];
    let elsewhere = elsewhere.into_iter().chain(QUIRKS).chain(QUIRKS_ON_POSTGRES);
    let covered = faults().into_iter().flat_map(|fault| fault.fails);
    let covered: BTreeSet<_> = covered.chain(elsewhere.map(String::from)).collect();
    let all: BTreeSet<_> = ctrlrun_scenarios::every_scenario().map(|it| it.1.to_owned()).collect();
    assert_eq!(covered, all);
}
