//! `ctrlrun policy check`.

use std::fs;
use std::process::Command;

use serde_json::Value;

const CLEAN: &str =
    "schema: ctrlrun.policy/v3\nactions:\n  pay: {decision: allow, effect: 'p:{id}'}\n";
const KEYLESS: &str = "schema: ctrlrun.policy/v3\nactions:\n  pay: {decision: allow}\n";

/// The exit code, stdout and stderr of a check in a folder that holds these files.
fn check(files: &[(&str, &str)], env: &[(&str, &str)], args: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let output = Command::new(env!("CARGO_BIN_EXE_ctrlrun"))
        .args(["policy", "check"])
        .args(args)
        .current_dir(&folder)
        .env_remove("CTRLRUN_CONFIG")
        .env_remove("CTRLRUN_ENVIRONMENT")
        .envs(env.iter().copied())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn warnings_gate_only_when_asked_to() {
    let code = |policy, args| check(&[("ctrlrun.yaml", policy)], &[], args).0;
    assert_eq!(code(CLEAN, &["--deny-warnings"]), 0);
    assert_eq!(code(KEYLESS, &[]), 0);
    assert_eq!(code(KEYLESS, &["--deny-warnings"]), 1);
    assert_eq!(code(KEYLESS, &["--deny-warnings", "--allow", "dead-rule,no-effect-key"]), 0);
    assert_eq!(code(KEYLESS, &["--allow", "everything"]), 2);
}

#[test]
fn the_text_gives_the_guarantees_the_place_and_a_fix() {
    let (_, text, _) = check(&[("my policy.yaml", KEYLESS)], &[], &["my policy.yaml"]);
    assert!(text.contains("pay     G6 G7 G10-G12 G20 G21\n"), "{text}");
    assert!(
        text.contains("my policy.yaml:3:3: warning[no-effect-key]\n") && text.contains("  fix: "),
        "{text}"
    );
}

#[test]
fn the_json_has_the_hash_in_force_and_each_warning_in_its_own_file() {
    let grants = "schema: ctrlrun.policy/v3\nauthority:\n  grants:\n  - {id: g, subject: {agent: a}, actions: [x]}";
    let json = |env| {
        let args = ["p.yaml", "--authority", "a.yaml", "--json"];
        check(&[("p.yaml", CLEAN), ("a.yaml", grants)], env, &args).1.parse::<Value>().unwrap()
    };
    let report = json(&[]);
    let place =
        |it: &Value| format!("{} {} {}", it["file"], it["line"], it["code"]).replace('"', "");
    let places = Vec::from_iter(report["warnings"].as_array().unwrap().iter().map(place));
    assert_eq!(places, ["a.yaml 4 unused-grant", "p.yaml 3 unreachable-action"]);
    assert!(report["policy_hash"].as_str().unwrap().starts_with("sha256:"));
    assert_ne!(report["policy_hash"], json(&[("CTRLRUN_ENVIRONMENT", "staging")])["policy_hash"]);
}

#[test]
fn the_argument_wins_over_the_variable_and_that_over_the_folder() {
    let files = [("ctrlrun.yaml", CLEAN), ("a.yaml", CLEAN), ("b.yaml", CLEAN)];
    let variable = [("CTRLRUN_CONFIG", "a.yaml")];
    assert!(check(&files, &variable, &[]).1.contains("a.yaml loads"));
    assert!(check(&files, &variable, &["b.yaml"]).1.contains("b.yaml loads"));
    assert_eq!(check(&files, &[("CTRLRUN_CONFIG", " ")], &[]).0, 2);
    assert_eq!(check(&files, &[("CTRLRUN_ENVIRONMENT", "")], &[]).0, 2);
}

#[test]
fn a_missing_or_bad_policy_is_exit_2_and_says_what_to_do() {
    let (code, _, why) = check(&[], &[], &[]);
    assert!(code == 2 && why.contains("ctrlrun init"), "{why}");

    let (code, out, why) =
        check(&[("ctrlrun.yaml", &CLEAN.replace("effect", "efect"))], &[], &["--json"]);
    assert_eq!((code, out.as_str()), (2, ""));
    let expected = [
        "ctrlrun policy: ctrlrun.yaml:3:26: in action `pay`, unknown key `efect`",
        "  3 |   pay: {decision: allow, efect: 'p:{id}'}",
        "    |                          ^",
        "  help: did you mean `effect`?",
    ];
    assert_eq!(Vec::from_iter(why.lines()), expected);
}

#[test]
fn a_name_stays_text() {
    let hostile = KEYLESS.replace("pay", "\"<img src=x>]]>\\e[2J\\nok\"");
    let (code, text, _) = check(&[("ctrlrun.yaml", &hostile)], &[], &[]);
    assert!(
        code == 0
            && text.contains("<img src=x>]]>")
            && !text.contains(['\x1b'])
            && !text.contains("\nok"),
        "{text}"
    );
}
