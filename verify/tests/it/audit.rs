//! `ctrlrun audit`: its inputs, reports and exit codes.

use std::fs;

use assert_cmd::Command;
use ctrlrun_testbed::{fixture, unpack};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

fn folder_with(stores: &[&str]) -> TempDir {
    let folder = tempdir().unwrap();
    stores.iter().for_each(|name| drop(unpack(&format!("stores/{name}.gz"), folder.path())));
    fs::copy(fixture("stores/shop-v8.yaml"), folder.path().join("shop.yaml")).unwrap();
    folder
}

fn audit(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctrlrun"));
    command.current_dir(folder).arg("audit").args(arguments.split(' '));
    command
}

fn json(command: &mut Command, code: i32) -> Value {
    serde_json::from_slice(&command.arg("--json").assert().code(code).get_output().stdout).unwrap()
}

#[test]
fn a_violation_that_needs_the_policy_fails_only_with_it() {
    let folder = folder_with(&["bad-past-ceiling.db"]);
    let status = |report: Value| report["guarantees"][14]["status"].clone();
    assert_eq!(status(json(&mut audit(&folder, "bad-past-ceiling.db"), 0)), "not_applicable");
    audit(&folder, "bad-past-ceiling.db --require g15").assert().code(1);

    let bound = "sqlite://bad-past-ceiling.db --policy shop.yaml --junit out.xml";
    assert_eq!(status(json(&mut audit(&folder, bound), 1)), "fail");
    let junit = fs::read_to_string(folder.path().join("out.xml")).unwrap();
    assert!(junit.contains("<failure") && junit.contains("`max_attempts`"), "{junit}");
}

#[test]
fn each_policy_is_offered_with_its_grants_and_binds_by_hash() {
    let folder = folder_with(&["bad-expired-root.db"]);
    let whole = fs::read_to_string(folder.path().join("shop.yaml")).unwrap();
    let (policy, authority) = whole.split_once("authority:").unwrap();
    let grants = authority.split_once("  break_glass:").unwrap().0;
    fs::write(folder.path().join("policy.yaml"), policy).unwrap();
    fs::write(
        folder.path().join("grants.yaml"),
        format!("schema: ctrlrun.policy/v8\nauthority:{grants}"),
    )
    .unwrap();
    // Without the envelopes it is another revision, so it is tried and binds nothing.
    let both =
        "bad-expired-root.db --policy policy.yaml --authority grants.yaml --policy shop.yaml";
    let report = json(&mut audit(&folder, both), 1);
    assert_eq!(report["policies"][0]["receipts"], 0);
    assert_eq!(report["policies"][1]["receipts"], 33);
}

#[test]
fn the_printed_head_pins_an_export_on_stdin() {
    let folder = folder_with(&["honest-export.jsonl"]);
    let text = audit(&folder, "honest-export.jsonl").assert().success().get_output().stdout.clone();
    let text = String::from_utf8(text).unwrap();
    let head = text.lines().find_map(|line| line.strip_prefix("head")).unwrap().trim();

    let export = fs::read_to_string(folder.path().join("honest-export.jsonl")).unwrap();
    let cut = export.trim_end().rsplit_once('\n').unwrap().0;
    audit(&folder, "-").write_stdin(cut).assert().success();
    audit(&folder, &format!("- --expect-head {head}")).write_stdin(cut).assert().code(1);
    audit(&folder, &format!("- --expect-head {head}")).write_stdin(export).assert().success();
    audit(&folder, "- --expect-head 89").assert().code(2);
}

#[test]
fn what_cannot_be_read_is_exit_2_and_nothing_is_created_or_overwritten() {
    let folder = folder_with(&["honest-rich.db"]);
    fs::write(folder.path().join("empty.db"), "").unwrap();
    for (arguments, cause) in [
        ("absent.db", "absent.db"),
        ("empty.db", "empty"),
        (". --html honest-rich.db", "already an input"),
        ("honest-rich.db --store-url honest-rich.db", "cannot be used with"),
        ("honest-rich.db --policy absent.yaml", "absent.yaml"),
        ("honest-rich.db --junit honest-rich.db", "already an input"),
        ("postgres://ann:hunter2/x@127.0.0.1/db", "malformed"),
    ] {
        let output = audit(&folder, arguments).assert().code(2).stdout("").get_output().clone();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
    audit(&folder, "--store-url sqlite://honest-rich.db").assert().success();
}

#[test]
fn stored_text_stays_text_in_every_report() {
    let folder = folder_with(&["honest-export.jsonl"]);
    let export = fs::read_to_string(folder.path().join("honest-export.jsonl")).unwrap();
    let hostile = export.replace(r#""receipt_id":""#, r#""receipt_id":"<img src=x>]]>\u001b[2J\n"#);
    let arguments = "- --junit a.xml --html a.html --markdown a.md";
    let output =
        audit(&folder, arguments).write_stdin(hostile).assert().code(1).get_output().clone();
    assert!(!output.stdout.contains(&0x1b));
    for name in ["a.xml", "a.html", "a.md"] {
        let report = fs::read_to_string(folder.path().join(name)).unwrap().replace("\\<", "&lt;");
        assert!(report.contains("&lt;img") && !report.contains(['\u{1b}']), "{name}");
        assert!(!report.contains("<img"), "{name}");
    }
}
