//! `--explore`: what generated histories pass, what they catch, and what is saved of them.

use std::fs;

use ctrlrun_model::internal::Rule;
use ctrlrun_testbed::{corpus, fixture, peer_python, postgres};
use serde_json::Value;

use super::{Report, Verify, faulty, in_repository, table, verify};

/// With the named scenarios switched off.
fn exploring(histories: &str, guarantees: &str) -> Verify {
    let is_wanted = |id: &&str| {
        guarantees == "all" || guarantees.split(',').any(|it| id.starts_with(&format!("{it}/")))
    };
    let only: Vec<_> = Rule::ALL.iter().map(|rule| rule.id()).filter(is_wanted).collect();
    verify(&["--explore", histories, "--drain=0", "--only", &only.join(",")])
}

fn with_fault(run: Verify, fault: &str) -> Verify {
    run.args(&["--example", "--driver", &faulty(fault)])
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect()
}

#[test]
fn our_kernel_fits_the_model_and_the_auditor_on_sqlite() {
    let report = exploring("420", "all").arg("--example").report();
    report.assert_exit(0);
    assert!(report.scenarios("pass").len() + 2 >= Rule::ALL.len());
    let explored = &report.json["explored"];
    assert!(names(&explored["transitions"]["never_reached"]).len() <= 2, "{explored}");
    // A machine that makes other histories of this seed counts other steps.
    assert_eq!([&explored["seed"], &explored["histories"], &explored["steps"]], [1, 420, 14317]);
}

#[test]
fn our_kernel_fits_the_model_and_the_auditor_on_postgres() {
    let Some(server) = postgres() else { return };
    let run = exploring("63", "all").args(&["--seed=2", "--store-url", &server.url()]);
    let report = run.arg(fixture("policies/full.yaml")).report();
    report.assert_exit(0);
    assert_eq!(report.json["explored"]["histories"], 63);
}

#[test]
#[ignore = "needs CTRLRUN_CORPUS"]
fn our_kernel_fits_the_model_on_every_policy_of_the_corpus() {
    let expected: Value =
        serde_json::from_slice(&fs::read(corpus().join("expected.json")).unwrap()).unwrap();
    for (name, known) in expected.as_object().unwrap().iter().filter(|it| !it.0.contains("observe"))
    {
        let mut run = exploring("12", "all").arg(corpus().join(name));
        if let Some(authority) = known["authority"].as_str() {
            run = run.arg("--authority").arg(corpus().join(authority));
        }
        let report = run.report();
        assert_eq!(
            [report.scenarios("fail"), report.scenarios("error")].concat(),
            [""; 0],
            "{name}"
        );
    }
}

#[test]
fn histories_alone_catch_faults_that_are_put_into_our_kernel() {
    for (fault, rule) in [
        ("refuses-everything", "G6/explored/runs"),
        ("rebinds-approvals", "G1/explored/refusals"),
        ("loses-consumption", "G2/explored/once-per-approval"),
        ("forgets-commits", "G3/explored/no-repeat"),
        ("ignores-leases", "G4/explored/no-overlap"),
        ("forgets-doubt", "G5/explored/no-blind-retry"),
        ("loses-charges", "G22/explored/within-budget"),
    ] {
        let report =
            with_fault(verify(&["--explore=12", "--drain=0", "--only", rule]), fault).report();
        assert_eq!((report.code, report.escaped(rule)), (1, None), "{fault}");
    }
}

/// The paths of the saved scripts, and their texts.
fn saved(run: &Verify, report: &Report) -> Vec<(String, String)> {
    let paths = names(&report.json["explored"]["counterexamples"]).into_iter();
    paths
        .map(|path| (path.into(), fs::read_to_string(run.folder.path().join(path)).unwrap()))
        .collect()
}

#[test]
fn a_saved_script_is_short_fails_the_faulty_kernel_and_passes_the_sound_one() {
    const RULE: &str = "G22/explored/within-budget";
    let found = |jobs| {
        let run = verify(&[
            "--explore=6",
            "--drain=0",
            "--only",
            RULE,
            "--counterexamples",
            "new/found",
            jobs,
        ]);
        let mut run = with_fault(run, "loses-charges");
        let report = run.report();
        let rerun = report.scenario(RULE)["counterexample"]["rerun"].as_str().unwrap();
        assert!(
            rerun.contains("--script new/found/G22-within-budget-1.yaml")
                && !rerun.contains("--explore")
        );
        let mut scripts = saved(&run, &report);
        scripts.retain(|(path, _)| path.contains("within-budget"));
        scripts
    };
    let scripts = found("--jobs=1");
    assert_eq!(scripts, found("--jobs=2"));
    assert!(
        (1..=5).contains(&scripts.len()) && scripts[0].1.matches("\n  - ").count() <= 8,
        "{scripts:?}"
    );
    for (_, text) in &scripts {
        let replay = || verify(&["--drain=0", "--script", "s.yaml"]).file("s.yaml", text);
        let report = with_fault(replay(), "loses-charges").report();
        assert!(report.json["scripts"][0]["reason"].as_str().unwrap().contains(RULE), "{text}");
        replay().arg("--example").report().assert_exit(0);
    }
}

#[test]
fn a_known_failure_excuses_a_rule_and_does_not_go_stale() {
    let run = || {
        verify(&[
            "--explore=6",
            "--drain=0",
            "--only",
            "G3/explored/no-repeat",
            "--known-failures",
            "known.yaml",
        ])
        .file(
            "known.yaml",
            "G3/explored/no-repeat: it forgets\nG5/explored/late-success: not tried\n",
        )
    };
    let report = with_fault(run(), "forgets-commits").report();
    assert_eq!(report.scenario("G3/explored/no-repeat")["known_failure"], "it forgets");
    run().arg("--example").report().assert_exit(0);
}

#[test]
fn another_seed_gives_other_histories() {
    let steps = |seed| {
        exploring("6", "G5").args(&["--example", seed]).report().json["explored"]["steps"].clone()
    };
    assert_ne!(steps("--seed=1"), steps("--seed=18446744073709551615"));
}

#[test]
fn a_driver_that_dies_is_an_error_and_ends_the_exploration() {
    let run = exploring("100000", "G3").args(&[
        "--example",
        "--driver",
        &super::until_first_call("exit 1"),
    ]);
    let report = { run }.report();
    assert_eq!((report.code, report.scenarios("pass")), (3, vec![]));
    assert!(
        report.scenario("G3/explored/no-repeat")["reason"].as_str().unwrap().contains("last words")
    );
}

#[test]
fn flags_that_cannot_work_are_refused() {
    assert!(verify(&["--example", "--seed=1"]).refusal().contains("--explore"));
    let in_a_file =
        verify(&["--example", "--explore=1", "--counterexamples", "file/x"]).file("file", "");
    assert!(in_a_file.refusal().contains("file/x"));
    let report = verify(&["--example", "--only", "G3/repeat,G3/explored/no-repeat"]).report();
    assert!(
        report.scenario("G3/explored/no-repeat")["reason"].as_str().unwrap().contains("--explore")
    );
    assert_eq!(report.json.get("explored"), None);
}

#[test]
fn a_script_can_say_every_step() {
    let report =
        verify(&["--example", "--script"]).arg(fixture("scripts/every-step.yaml")).report();
    assert_eq!(report.json["scripts"][0]["status"], "pass", "{}", report.json["scripts"][0]);
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn the_python_release_breaks_only_the_rules_that_are_listed() {
    let known = in_repository("drivers/known-failures-python-0.12.yaml");
    let run = exploring("63", "all").args(&["--example", "--python"]).arg(peer_python());
    run.arg("--known-failures").arg(known).report().assert_exit(0);
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn a_gate_of_another_design_is_explored_with_the_steps_that_it_has() {
    let run = |design| {
        exploring("12", "G3,G5").args(&["--example", "--safety-only", "--driver", &table(design)])
    };
    for design in ["replays", "sql-now", "rewords"] {
        run(design).report().assert_exit(0);
    }
    assert_eq!(run("replays pays-twice").report().code, 1);
}

#[test]
fn a_delegation_that_is_made_while_a_call_waits_is_no_misfit() {
    let script = r#"
judge: model
steps:
  - { delegate: lead, as: lead, save: first, grant: &all { subject: { agent: helper }, actions: [pay], expires_at: "2098-01-01T00:00:00Z" } }
  - { call: pay, as: helper, hold: waiter, at: wait, save: request }
  - { approve: request, process: second }
  - { revoke: first, process: second }
  - { delegate: lead, as: lead, grant: *all, process: second }
"#;
    let policy = r#"
schema: ctrlrun.policy/v7
authority:
  grants: [{ id: lead, subject: { agent: lead }, actions: [pay], delegable: true, expires_at: "2099-01-01T00:00:00Z" }]
actions: { pay: { decision: approve } }
"#;
    verify(&["--script", "s.yaml"])
        .file("s.yaml", script)
        .file("ctrlrun.yaml", policy)
        .report()
        .assert_exit(0);
}

#[test]
fn a_hooks_answer_that_a_late_success_has_overtaken_may_be_ignored() {
    let script = "
judge: model
steps:
  - { call: pay.credit, as: credits-agent, arguments: { note_id: 1 }, hold: slow }
  - { advance: 6m }
  - { call: pay.credit, as: credits-agent, arguments: { note_id: 1 } }
  - { call: pay.credit, as: credits-agent, arguments: { note_id: 1 }, reconcile: not_executed, hold: asking, at: reconcile, expect: refused }
  - { finish: slow }
";
    verify(&["--example", "--script", "s.yaml"]).file("s.yaml", script).report().assert_exit(0);
}
