//! The reference kernel on SQLite, and the command's flags.

use ctrlrun_testbed::{corpus, fixture};
use serde_json::Value;

use super::{NOT_IN_OUR_KERNEL, verify};

const KEYED: &str =
    "schema: ctrlrun.policy/v2\nactions:\n  pay:\n    effect: 'pay:{id}'\n    decision: allow\n";

#[test]
fn the_example_reaches_every_scenario_that_sqlite_and_our_kernel_allow() {
    let report = verify(&["--example", "--policy-only"]).report();
    report.assert_exit(0);
    for id in report.scenarios("not_applicable") {
        let reason = report.scenario(id)["reason"].as_str().unwrap();
        assert!(
            reason.contains("Postgres URL") || NOT_IN_OUR_KERNEL.contains(&id),
            "{id}: {reason}"
        );
    }
}

#[test]
fn a_long_scenario_is_played_when_exploring_or_when_it_is_named() {
    let has_it = |arguments: &[&str]| {
        let report = verify(&["--example", "--policy-only"]).args(arguments).report();
        report.assert_exit(0);
        report.scenarios("pass").iter().filter(|id| id.ends_with("/after-thousands")).count()
    };
    assert_eq!(has_it(&["--only", "G3", "--require", "G3/*"]), 0);
    assert_eq!(has_it(&["--only", "G11", "--explore=1"]), 1);
    let named = ["G2", "G3", "G5", "G22"].map(|id| format!("{id}/after-thousands"));
    assert_eq!(has_it(&["--only", &named.join(",")]), 4);
}

#[test]
fn a_full_policy_passes_all_but_clock_skew_and_the_xml_agrees() {
    let mut run = verify(&["--junit", "out.xml"]).arg(fixture("policies/full.yaml"));
    let report = run.report();
    report.assert_exit(0);
    assert_eq!(
        (report.guarantees("pass").len(), report.guarantees("not_applicable")),
        (23, vec!["G13"])
    );
    let xml = std::fs::read_to_string(run.folder.path().join("out.xml")).unwrap();
    let count = |tag| xml.matches(tag).count();
    assert_eq!(
        [count("<testcase"), count("<skipped"), count("<failure"), count("<error")],
        [24, 1, 0, 0]
    );
}

#[test]
#[ignore = "needs CTRLRUN_CORPUS"]
fn every_pair_of_the_corpus_that_is_known_to_be_gradable_passes() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(corpus().join("expected.json")).unwrap()).unwrap();
    let mut pairs = 0;
    for (name, known) in expected.as_object().unwrap() {
        // Without the stand-in, each pass is the solver's work on this very policy.
        let mut run = verify(&["--policy-only"]).arg(corpus().join(name));
        if let Some(authority) = known["authority"].as_str() {
            run = run.arg("--authority").arg(corpus().join(authority));
        }
        if name.contains("observe") {
            assert!(run.refusal().contains("observe mode"));
            continue;
        }
        let report = run.report();
        report.assert_exit(0);
        let passed = known["peer"].as_object().unwrap().iter().filter(|(_, it)| *it == "pass");
        let others =
            ["gradable", "peer_wrong"].into_iter().flat_map(|list| known[list].as_array().unwrap());
        for id in passed.map(|(id, _)| id.as_str()).chain(others.map(|id| id.as_str().unwrap())) {
            assert!(report.guarantees("pass").contains(&id), "{name} {id}");
            pairs += 1;
        }
    }
    assert_eq!(pairs, 436);
}

#[test]
fn the_policy_decides_what_applies_and_the_example_fills_in_clauses() {
    let report = verify(&["--only", "g1,G3"]).file("ctrlrun.yaml", KEYED).report();
    assert_eq!(
        (report.guarantees("pass"), report.guarantees("not_applicable")),
        (vec!["G3"], vec!["G1"])
    );
    assert_eq!(report.scenario("G3/repeat")["notes"], Value::Array(Vec::new()));
    assert!(
        report.scenario("G3/approved-repeat")["notes"].to_string().contains("built-in example")
    );

    let report = verify(&["--only", "G3", "--policy-only"]).file("ctrlrun.yaml", KEYED).report();
    assert_eq!(report.scenarios("not_applicable"), ["G3/approved-repeat"]);
}

#[test]
fn removing_the_effect_key_fails_a_run_that_requires_g3() {
    let run = |policy: &str| {
        verify(&["--only", "G3,G6", "--require", "G3"]).file("ctrlrun.yaml", policy).report()
    };
    run(KEYED).assert_exit(0);
    let report = run(&KEYED.replace("    effect: 'pay:{id}'\n", ""));
    report.assert_exit(1);
    assert!(report.json["problems"].to_string().contains("`effect:`"));
}

#[test]
fn a_policy_that_only_denies_is_graded_on_its_denials() {
    let policy = "schema: ctrlrun.policy/v1\nactions:\n  wipe: {decision: deny}\n";
    let report = verify(&["--policy-only"]).file("ctrlrun.yaml", policy).report();
    assert_eq!(report.guarantees("pass"), ["G6", "G11"]);
}

#[test]
fn what_cannot_be_graded_is_exit_2_with_the_cause() {
    let observing = "schema: ctrlrun.policy/v3\nmode: observe\nactions: {}\n";
    for (run, cause) in [
        (verify(&[]), "--example"),
        (verify(&[]).file("ctrlrun.yaml", KEYED.replace("effect", "efect")), "ctrlrun.yaml:4:5"),
        (verify(&[]).file("ctrlrun.yaml", observing), "observe mode"),
        (verify(&["--example", "--only", "G33"]), "G33"),
        (verify(&["--example", "--only", "G2/no-such"]), "G2/no-such"),
        (verify(&["--example", "--only", "G13"]), "no guarantee was applicable"),
        (verify(&["--example", "--store-url", "sqlite:///mine.db"]), "never opens yours"),
        (verify(&["--example", "--junit", "no/such/folder.xml"]), "cannot write"),
    ] {
        let message = run.refusal();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_script_passes_and_fails_at_the_line_of_its_step() {
    let script = std::fs::read_to_string(fixture("scripts/large-refund.yaml")).unwrap();
    let run = |text: &str| {
        verify(&["--example", "--script", "my script.yaml"]).file("my script.yaml", text)
    };
    let as_saved_on_windows = format!("\u{feff}{}", script.trim_end().replace('\n', "\r\n"));
    let report = run(&as_saved_on_windows).report();
    report.assert_exit(0);
    assert_eq!(
        (report.json["scripts"][0]["status"].as_str(), report.guarantees("skipped").len()),
        (Some("pass"), 24)
    );

    let report = run(&script.replace("calls: 1", "calls: 2")).report();
    report.assert_exit(1);
    let evidence = &report.json["scripts"][0]["counterexample"];
    assert!(evidence["expected"].as_str().unwrap().contains("my script.yaml:22"), "{evidence}");
    assert_eq!(evidence["rerun"], "ctrlrun verify --example --script 'my script.yaml'");

    for (from, to, cause) in [
        ("hangs_up", "hang_up", "did you mean `hangs_up`"),
        ("approve: request", "approve: reqest", "no earlier step"),
        ("    expect: executor_error\n", "", "`expect` is missing"),
    ] {
        assert!(run(&script.replace(from, to)).refusal().contains(cause), "{cause}");
    }
}

#[test]
fn a_script_can_delegate_and_revoke() {
    let script = "
        steps:
          - delegate: payments
            as: {agent: payments-lead, user: ana}
            save: helper
            grant:
              subject: {agent: helper, user: ana}
              actions: [pay.refund]
              resources: ['order:*']
              constraints: {amount_gte: 0, amount_lte: 10, currency_in: [EUR]}
              environments: [production]
              tasks: ['support:*']
              budgets: [{metric: amount, limit: 10, window: P1D}, {metric: count, limit: 5, window: P1D}]
              expires_at: 2098-01-01T00:00:00Z
          - {call: pay.refund, as: &as {agent: helper, user: ana}, task: 'support:1', expect: committed,
             arguments: &args {order_id: 1, amount: 5, currency: EUR}, scope: {resources: ['order:*']}}
          - revoke: helper
          - {call: pay.refund, as: *as, task: 'support:1', arguments: *args,
             expect: {outcome: authority_denied, reason: authority_revoked}}
    ";
    verify(&["--example", "--script", "s.yaml"]).file("s.yaml", script).report().assert_exit(0);
}
