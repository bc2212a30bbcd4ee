//! The report flags and the commands that describe, from the command line.

use std::fs;

use serde_json::Value;

use crate::project::{Project, ours, text};

fn with_actions(actions: &str) -> Project {
    let project = Project::empty();
    project.write("ctrlrun.yaml", format!("schema: ctrlrun.policy/v8\nactions:\n  {actions}\n"));
    project
}

#[test]
fn removing_an_effect_key_fails_a_run_that_requires_it() {
    let verify = "verify --only G3,G6 --require g3";
    with_actions("pay: {decision: allow, effect: 'pay:{id}'}").ok(verify);
    let unkeyed = with_actions("pay: {decision: allow}");
    unkeyed.ok("verify --only G3,G6");
    let output = unkeyed.run(verify);
    let report = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(report.contains("\nFailed by 1 problem. 1/1 declared"), "{report}");
    assert!(report.split_once("G3 is required").unwrap().1.contains("effect"), "{report}");
}

#[test]
fn a_hostile_action_name_stays_text() {
    let project = with_actions(r#""<img src=x>]]>\e[2J": {decision: allow, effect: 'pay:{id}'}"#);
    let terminal = project.ok("verify --only G3 --junit r.xml --html r.html --markdown r.md");
    assert!(terminal.contains(r"<img src=x>]]>\u{1b}[2J") && !terminal.contains('\u{1b}'));
    for file in ["r.xml", "r.html", "r.md"] {
        let report = fs::read_to_string(project.path(file)).unwrap();
        assert!(!report.contains("<img") && !report.contains("]]>") && !report.contains('\u{1b}'));
        assert!(file == "r.xml" || report.contains("&lt;img src=x&gt;"), "{report}");
    }
}

#[test]
fn junit_labels_keep_every_case_of_two_runs_apart() {
    let project = with_actions("pay: {decision: allow}");
    project.gate();
    let names = |command: &str, label: &str| {
        project.run(&format!("{command} --require G3 --junit r.xml{label}"));
        let report = fs::read_to_string(project.path("r.xml")).unwrap();
        let tags = report.lines().filter(|line| line.trim_start().starts_with("<test"));
        let name = |tag: &str| tag.split(" name=\"").nth(1)?.split('"').next().map(str::to_owned);
        tags.map(|tag| name(tag).unwrap()).collect::<Vec<_>>()
    };
    for command in ["verify --only G3,G6", "audit"] {
        let plain = names(command, "");
        assert!(plain.iter().any(|name| name.ends_with(": G3")), "{plain:?}");
        let labelled = plain.iter().map(|name| format!(r"{name} [&lt;pg&quot;\u{{1b}}]"));
        assert_eq!(names(command, " --junit-label <pg\"\u{1b}"), labelled.collect::<Vec<_>>());
    }
    // An empty label is most likely a variable that was not set.
    project.fails("verify --junit r.xml --junit-label=", 2, "a value is required");
    project.fails("verify --junit-label pg", 2, "--junit <FILE>");
}

#[test]
fn a_report_that_would_be_lost_or_do_harm_is_refused_before_the_run() {
    let project = with_actions("pay: {decision: allow}");
    let policy = fs::read(project.path("ctrlrun.yaml")).unwrap();
    for (flags, saying) in [
        ("--junit absent/r.xml", "cannot write absent/r.xml"),
        ("--junit r.xml --html .", "cannot write ."),
        ("--markdown ./ctrlrun.yaml", "already an input"),
        ("--junit r.xml --badge r.xml", "already an input or a report"),
        ("--require G3/no-such-thing", "ctrlrun explain G3"),
        ("--require G28", "needs --catalogue v7"),
    ] {
        // Had the run started, this driver would have been the complaint.
        project.fails(&format!("verify --driver ./absent {flags}"), 2, saying);
    }
    assert_eq!(fs::read_dir(project.path("")).unwrap().count(), 1);
    assert_eq!(fs::read(project.path("ctrlrun.yaml")).unwrap(), policy);
}

#[test]
fn a_closed_pipe_keeps_the_verdict_and_a_partial_run_keeps_no_badge() {
    let project = with_actions("pay: {decision: allow}");
    project.write("badge.json", "of an earlier run");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut verify = project.command(ours(), "verify --only G6 --require G3 --badge badge.json");
    let ended = verify.stdout(writer).output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(1), Vec::new()));
    assert!(!project.path("badge.json").exists());
}

#[test]
fn explain_lists_the_scenarios_that_verify_runs() {
    let project = with_actions("pay: {decision: allow}");
    let report: Value = project.ok("verify --only G6 --json").parse().unwrap();
    let explained = project.ok("explain g5");
    let scenarios = report["guarantees"][4]["scenarios"].as_array().unwrap();
    assert!(
        !scenarios.is_empty() && scenarios.iter().all(|it| explained.contains(text(&it["id"])))
    );
    assert!(explained.contains("time never does") && explained.contains("ASI08:2026"));
    assert_eq!(project.ok("explain").lines().count(), 32);
    assert!(project.ok("explain G25").contains("G25/no-fallback"));
    assert_eq!(project.ok("explain G5/lease"), explained);
    project.fails("explain G33", 2, "G33");
}

#[test]
fn completions_and_manual_pages_cover_the_commands() {
    let project = Project::empty();
    for shell in ["bash", "zsh", "fish"] {
        assert!(project.ok(&format!("completions {shell}")).contains("known-failures"), "{shell}");
    }
    assert!(project.ok("man").contains(".TH ctrlrun 1"));
    project.ok("man --dir pages");
    assert!(
        fs::read_to_string(project.path("pages/ctrlrun-turn-allow.1")).unwrap().contains("budget")
    );
}

#[test]
fn a_password_is_never_echoed() {
    let project = Project::empty();
    let url = "postgres://ann:s3cret@127.0.0.1:1/db";
    let stray = project.run(&format!("effects {url}"));
    let help =
        project.command(ours(), "effects --help").env("CTRLRUN_STORE_URL", url).output().unwrap();
    let printed = String::from_utf8([stray.stderr, help.stdout].concat()).unwrap();
    assert!(printed.contains("ann:***@") && !printed.contains("s3cret"), "{printed}");
}
