//! Histories are judged as data, with no process started.

mod checks;
mod fit;
mod story;

use ctrlrun_model::internal::{History, Judgement, judge, timeline};

/// The ids of the checks that a history breaks.
fn broken(history: &History) -> Vec<&'static str> {
    let all = judge(history).into_iter();
    all.filter(|(_, it)| matches!(it, Judgement::Broken(_))).map(|(check, _)| check.id).collect()
}

#[test]
fn a_history_read_from_json_is_judged_and_told() {
    let history: History = serde_json::from_str(include_str!("blind_retry.json")).unwrap();
    assert_eq!(broken(&history), ["G1/safety/arguments", "G5/safety/no-blind-retry"]);
    assert_eq!(history.rerun_arguments(), ["--only", "G5/lost-reply"]);
    let lines = timeline(&history, None)
        .into_iter()
        .map(|it| format!("{}: {} {}", it.lane, it.what, it.outcome));
    assert_eq!(
        lines.collect::<Vec<_>>(),
        [
            r#"driver 1: calls pay {"amount":18446744073709551617} as bot executor_error: hung up"#,
            "remote: is called by driver 1, and acts, then hangs up ",
            r#"driver 2: calls pay {"amount":18446744073709551617} as bot ambiguous_effect"#,
            r#"remote: is called by driver 2 after its reply with {"amount":18446744073709551616}, and acts "#,
        ]
    );
    let again: History = serde_json::from_str(&serde_json::to_string(&history).unwrap()).unwrap();
    assert_eq!(
        judge(&again).into_iter().map(|it| it.1).collect::<Vec<_>>(),
        judge(&history).into_iter().map(|it| it.1).collect::<Vec<_>>()
    );
}

#[test]
fn the_model_does_not_depend_on_the_kernel() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    let tree = cargo.args(["tree", "--offline", "-p", "ctrlrun-model"]).output().unwrap();
    let tree = String::from_utf8(tree.stdout).unwrap();
    assert!(tree.contains("ctrlrun-reports") && !tree.contains("ctrlrun-kernel"), "{tree}");
}
