//! What a newcomer is told.

use std::process::Command;

use ctrlrun_testbed::peer_python;

use super::{APPROVAL, CALL, gate_file, grading, service, with_cap};
use crate::project::Project;
use crate::verify::{in_repository, verify};

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} in\n{message}");
}

#[test]
fn a_mistake_in_the_file_gets_its_line_and_a_hint() {
    let good = gate_file("sqlite", "", &format!("{CALL}{APPROVAL}"));
    for (from, to, hint) in [
        ("store: sqlite", "stroe: sqlite", "did you mean `store`?"),
        ("store: sqlite", "store: postgresql", "did you mean `postgres`?"),
        ("store: sqlite", "store: none", "say `store: postgres`"),
        ("'{remote}'", "{remote}", "write `\"{remote}\"`"),
        ("'{remote}'", "'{remtoe}'", "did you mean `{remote}`?"),
        ("'{remote}'", "'{key}'", "has no value here"),
        ("serve {port}", "serve 8000", "pass `{port}`"),
        ("post: /refunds", "post: http://localhost/refunds", "leave the host out"),
        ("  headers: { Idem", "  run: x\n  headers: { Idem", "does not go with"),
        ("ticket: /approval/id", "ticket: approval.id", "did you mean `/approval/id`?"),
        ("  deny:", "  amounts: [5, 5]\n  deny:", "two different amounts"),
        ("  deny:", "  capped: true\n  deny:", "add `cap`, or remove `capped`"),
    ] {
        let line = good[..good.find(from).unwrap()].matches('\n').count() + 1;
        assert_says(
            &grading(&good.replace(from, to)).refusal(),
            &[&format!("gate.yaml:{line}:"), hint],
        );
    }
}

#[test]
fn a_capped_that_cannot_hold_is_refused() {
    let without_amount = APPROVAL.replace(r#", amount: "{amount}""#, "");
    for (steps, cause) in [
        (format!("{APPROVAL}  capped: false\n"), "the cap would cover nothing"),
        (format!("{CALL}{without_amount}  capped: true\n"), "`ask` sends none"),
    ] {
        assert_says(&service("sqlite", "", &with_cap(&steps)).refusal(), &[cause]);
    }
}

#[test]
fn a_policy_is_not_read_as_a_gate_file_first_since_a_pipe_gives_it_once() {
    let policy =
        "schema: ctrlrun.policy/v8\nactions:\n  pay: {decision: allow, effect: 'pay:{id}'}\n";
    let run = verify(&["/dev/stdin", "--only", "G3/repeat"]).file("policy.yaml", policy);
    run.under(&["sh", "-c", "cat policy.yaml | \"$@\"", "sh"]).report().assert_exit(0);
}

#[test]
fn a_control_call_that_does_not_run_says_why() {
    let good = gate_file("sqlite", "", &format!("{CALL}{APPROVAL}"));
    for (from, to, parts) in [
        (
            "/refunds",
            "/refund",
            &["POST /refund ", "404 {\"error\":\"no such path\"}", "no such method and path"][..],
        ),
        ("REMOTE:", "PROVIDER:", &["503", "KeyError('REMOTE')", "a wrong variable in `env`"]),
        (
            "json: { id: \"{key}\", amount: \"{amount}\" }\n",
            "json: { id: a, amount: 1 }\n",
            &["does not hold the key"],
        ),
        (
            "/approval/id",
            "/approval/name",
            &["`ticket: /approval/name` finds nothing", "403 {\"approval\""],
        ),
        ("app.py'", "ap.py'", &["worker 1 ended before it was ready", "ap.py"]),
    ] {
        assert_says(&grading(&good.replace(from, to)).refusal(), parts);
    }
}

#[test]
fn a_failure_shows_the_two_workers_side_by_side() {
    let output = service("sqlite", "checks_then_writes", CALL)
        .args(&["--only", "G3/other-arguments,G4/race"])
        .output();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_says(
        &text,
        &[
            "│ worker 2",
            "HELD",
            "remote: gets POST /pay",
            "usual fix:",
            "--gate gate.yaml --drain 0 --only G4/race",
        ],
    );
    assert_says(&text, &["another payload got 409, where the Idempotency-Key draft"]);
}

#[test]
fn init_writes_a_file_that_is_read_with_or_without_its_comments() {
    let project = Project::empty();
    project.ok("init --gate");
    project.fails("init --gate", 1, "gate.yaml already exists");
    project.fails("verify gate.yaml", 2, "put `--gate` before it");
    let text = std::fs::read_to_string(project.path("gate.yaml")).unwrap();
    let is_setting = |it: &&str| {
        it.split_whitespace()
            .next()
            .is_some_and(|it| it.ends_with(':') && it != "yaml-language-server:")
    };
    let uncommented = text.lines().map(|line| match line.split_once("# ") {
        Some((indent, rest)) if indent.trim().is_empty() && is_setting(&rest) => {
            format!("{indent}{rest}\n")
        }
        _ => format!("{line}\n"),
    });
    let uncommented: String = uncommented.collect();
    assert!(uncommented.contains("\napproval:\n  ask:"));
    for text in [text, uncommented] {
        let text =
            text.replace("store: postgres", "store: sqlite").replace("uvicorn app:app", "false");
        assert_says(&grading(&text).refusal(), &["worker 1 ended before it was ready"]);
    }
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn the_schema_takes_every_shipped_gate_file_and_no_misspelt_key() {
    const CHECK: &str = "
import glob, json, sys, jsonschema, yaml
schema = jsonschema.Draft7Validator(json.load(open('gate.schema.json')))
schema.check_schema(schema.schema)
files = glob.glob(sys.argv[1] + '/*/*.yaml') + ['gate.yaml']
gates = [it for it in (yaml.safe_load(open(name)) for name in files) if 'actions' not in it]
assert len(gates) > 10
for gate in gates:
    schema.validate(gate)
    assert not schema.is_valid({**gate, 'stroe': 'none'})
";
    let project = Project::empty();
    project.ok("init --gate");
    let mut python = Command::new(peer_python());
    let output = python
        .args(["-c", CHECK])
        .arg(in_repository("gates"))
        .current_dir(project.path(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
