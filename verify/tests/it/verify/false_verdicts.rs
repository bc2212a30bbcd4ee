//! Deployments and policies that lead a careless grader to the wrong verdict.

use std::fmt::Write;

use ctrlrun_testbed::{fixture, peer_python, postgres};

use super::{Report, faulty, gate, verify, wrapped};

fn graded(driver: &str, only: &str) -> Report {
    verify(&["--example", "--drain=0", "--only", only, "--driver", driver]).report()
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn an_action_that_runs_after_its_refusal_counts() {
    for (change, only) in [
        ("runs-late", "G3/after-renewal"),
        ("runs-late", "G15/one"),
        ("runs-late-under-another-id", "G3/after-renewal"),
    ] {
        let report =
            verify(&["--example", "--drain=3", "--only", only, "--driver", &wrapped(change)])
                .report();
        assert_eq!(
            (report.scenarios("fail"), report.escaped(only)),
            (vec![only], None),
            "{change}"
        );
        let steps = report.scenario(only)["counterexample"]["steps"].to_string();
        assert!(steps.contains("after its reply"), "{steps}");
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn a_fault_is_no_refusal() {
    let only = ["G1/not-granted", "G5/crash-before-acting", "G10/errors", "G18/unverified"];
    assert_eq!(graded(&wrapped("faults"), &only.join(",")).scenarios("fail"), only);
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn a_chain_check_that_raises_or_names_another_receipt_has_detected_nothing() {
    let only = ["G11/unreadable", "G11/unchained"];
    for change in ["chain-check-raises", "chain-check-blames-the-first"] {
        assert_eq!(graded(&wrapped(change), &only.join(",")).scenarios("fail"), only, "{change}");
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn behind_a_relay_a_race_is_forced_or_is_said_not_to_be() {
    let behind = |relay| gate("wrapper.py", &format!("{relay} {}", faulty("stale-effects")));
    assert_eq!(graded(&behind("pipes"), "G4/race").escaped("G4/race"), None);

    let report = graded(&behind("detaches"), "G4/race,G4/in-progress,G5/crash-before-acting");
    assert_eq!(report.scenarios("pass"), ["G4/in-progress"]);
    for (id, why) in
        [("G4/race", "no race could be forced"), ("G5/crash-before-acting", "outlived SIGKILL")]
    {
        assert!(report.scenario(id)["reason"].as_str().unwrap().contains(why), "{id}");
    }
    let summary = report.json["guarantees"][3]["detail"]["summary"].as_str().unwrap();
    assert!(summary.ends_with("no race was forced"), "{summary}");
}

#[test]
fn a_row_says_so_when_no_race_was_forced() {
    let Some(server) = postgres() else { return };
    let Some(pooler) = server.pooler_url() else { return };
    let row_on = |store: &str| {
        let output =
            verify(&["--example", "--drain=0", "--only", "G4", "--store-url", store]).output();
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(text.lines().filter(|line| line.contains("SKIP")).count(), 1, "{text}");
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert!(row_on(&pooler).contains("graded; no race was forced)"));
    assert!(!row_on("sqlite").contains("no race"));
}

/// Ten pigeons, nine holes: only a call that seats them all reaches the last rule.
fn too_hard_to_solve() -> String {
    let mut policy =
        "schema: ctrlrun.policy/v8\nactions:\n  seat:\n    effect: 'seat:{id}'\n    rules:\n"
            .to_owned();
    for pigeon in 0..10 {
        for (op, hole) in [("lt", 0), ("gt", 8)] {
            writeln!(policy, "      - {{when: {{p{pigeon}_{op}: {hole}}}, decision: deny}}")
                .unwrap();
        }
        for (other, hole) in (0..pigeon).flat_map(|other| (0..9).map(move |hole| (other, hole))) {
            writeln!(
                policy,
                "      - {{when: {{p{pigeon}_eq: {hole}, p{other}_eq: {hole}}}, decision: deny}}"
            )
            .unwrap();
        }
    }
    let seated: Vec<_> = (0..10).map(|pigeon| format!("p{pigeon}_gte: 0")).collect();
    policy + &format!("      - {{when: {{{}}}, decision: allow}}\n", seated.join(", "))
}

#[test]
fn a_search_that_gave_up_is_an_error_where_it_could_have_found_something() {
    let run = verify(&["--only", "G1/argument,G3/repeat,G22/sums"]);
    let report = run.file("ctrlrun.yaml", too_hard_to_solve()).report();
    assert_eq!((report.code, report.guarantees("error")), (3, vec!["G3"]));
    assert!(
        report.scenario("G3/repeat")["reason"]
            .as_str()
            .unwrap()
            .contains("gave up on the rules of `seat`")
    );
    assert_eq!(report.guarantees("not_applicable"), ["G1", "G22"]);
}

#[test]
fn policy_check_does_not_say_that_an_action_never_runs_when_the_search_gave_up() {
    let project = crate::project::Project::empty();
    project.write("ctrlrun.yaml", too_hard_to_solve());
    let report: serde_json::Value =
        serde_json::from_slice(&project.run("policy check --json").stdout).unwrap();
    assert_eq!(report["actions"][0]["runnable"], true);
}

#[test]
fn a_twin_action_may_need_a_quorum() {
    let policy = "schema: ctrlrun.policy/v7\nactions:\n  door.lock: {decision: approve}\n  \
                  door.open: {decision: approve, approvals_required: 2}\n";
    let report =
        verify(&["--only", "G1/name", "--policy-only"]).file("ctrlrun.yaml", policy).report();
    assert_eq!(report.scenarios("pass"), ["G1/name"]);
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn an_upsert_is_caught_every_time_although_the_rival_waits_for_a_budgets_lock() {
    let Some(server) = postgres() else { return };
    for _ in 0..6 {
        let run =
            verify(&["--only", "G4/race", "--drain=0", "--store-url", &server.url(), "--python"]);
        let run = run.arg(peer_python()).arg(fixture("policies/amounts.yaml"));
        let run = run.env("PYTHONPATH", fixture("faults/python"));
        let report = run.env("CTRLRUN_FAULT", "reservation_upserts").report();
        let steps = report.scenario("G4/race")["counterexample"]["steps"].to_string();
        assert!(
            report.escaped("G4/race").is_none() && steps.contains("sees the rival wait"),
            "{steps}"
        );
    }
}

#[test]
fn no_room_for_scratch_files_is_never_the_subjects_failure() {
    // In blocks of 512 bytes: too small for the policy, for a new store, and for a used one.
    for blocks in [1, 64, 2048] {
        let limited = format!(r#"trap '' XFSZ; ulimit -f {blocks}; exec "$@""#);
        let output = verify(&["--example", "--json"]).under(&["sh", "-c", &limited, "sh"]).output();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(matches!(output.status.code(), Some(0 | 2 | 3)), "{blocks}: {said}");
        assert!(!said.contains(r#""status": "fail""#) && !said.contains("cannot load"), "{said}");
    }
}
