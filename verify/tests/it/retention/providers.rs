use std::fs;

use super::*;

/// Two anchors, and the text of their file.
fn anchored_twice() -> (Project, String) {
    let project = Project::new();
    for _ in 0..2 {
        pay_long_ago(&project, 1);
        project.ok(&format!("anchor {FILE}"));
    }
    let text = fs::read_to_string(project.path("anchors.jsonl")).unwrap();
    (project, text)
}

#[test]
fn a_file_that_an_editor_or_a_crash_has_touched_is_read_and_only_appended_to() {
    let touches: [fn(&str) -> String; 6] = [
        |text| format!("\u{feff}\r\n{}", text.replace('\n', " \r\n\r\n")),
        |text| text.replace('\n', "\r"),
        |text| text.trim_end().to_owned(),
        |text| format!("{text}{}", &text[..40]),
        |text| format!("{text}{}\0\0\0", &text[..40]),
        |text| format!("{text}\0\0\0"),
    ];
    for touch in touches {
        let (project, text) = anchored_twice();
        let touched = touch(&text);
        project.write("anchors.jsonl", &touched);
        assert_eq!(check(&project, FILE)["checked"], 2);
        pay_long_ago(&project, 1);
        project.ok(&format!("anchor {FILE}"));
        assert_eq!(check(&project, FILE)["checked"], 3);
        assert!(fs::read_to_string(project.path("anchors.jsonl")).unwrap().starts_with(&touched));
    }
}

#[test]
fn a_file_that_is_damaged_emptied_or_out_of_reach_is_no_pass() {
    let (project, text) = anchored_twice();
    pay_long_ago(&project, 1);
    let damaged = text.replacen("seq", "place", 1);
    project.write("anchors.jsonl", &damaged);
    assert!(check(&project, FILE)["reason"].as_str().unwrap().contains("line 1 is no anchor"));
    project.fails(&format!("anchor {FILE}"), 1, "anchor_unavailable");
    assert_eq!(fs::read_to_string(project.path("anchors.jsonl")).unwrap(), damaged);

    project.write("anchors.jsonl", "");
    assert_eq!(check(&project, FILE)["breaks"][0]["name"], "anchor_repudiated");
    assert_eq!(check(&project, "--provider file:unmounted/anchors")["unavailable"], true);
}

#[test]
fn a_command_that_does_not_answer_the_question_is_unavailable() {
    let (project, _) = anchored_twice();
    pay_long_ago(&project, 1);
    for (script, saying) in [
        ("exit 3", "ended without an answer"),
        ("while read -r line; do echo welcome; done", "does not fit"),
        (r#"while read -r line; do echo '{"ok": true}'; done"#, "does not fit"),
        (r#"while read -r line; do echo '{"error": "no quota"}'; done"#, "no quota"),
    ] {
        let provider = command(&project, script);
        let report = check(&project, &provider);
        assert!(report["reason"].as_str().unwrap().contains(saying), "{report}");
        project.fails(&format!("anchor {provider}"), 1, "anchor_unavailable");
        project.fails(&prune(2, &provider), 1, "anchor_unavailable");
    }
    let silent = command(&project, "while read -r line; do :; done");
    project.fails(&format!("anchor {silent} --provider-timeout 1"), 1, "no answer within 1s");
    assert_eq!((places(&project)[0], &check(&project, FILE)["checked"]), (1, &2.into()));
}

#[test]
fn a_mistyped_provider_gets_no_anchor_and_no_prune() {
    let (project, _) = anchored_twice();
    pay_long_ago(&project, 1);
    for words in ["anchor --provider file:typo".to_owned(), prune(1, "--provider file:typo")] {
        project.fails(&words, 1, "lists none of the store's 2 anchor(s)");
    }
    assert!(!project.path("typo").exists() && places(&project)[0] == 1);
}

/// What it has started holds the command's stderr, so the output ends only once that is dead.
#[test]
fn a_command_that_is_too_slow_for_a_checkpoint_is_ended_with_all_that_it_started() {
    const STUCK: &str = r#"while read -r line; do
        case $line in *'"make"'*) (while :; do /bin/sleep 1; done);; *) echo '{"ok": []}';; esac
    done"#;
    let project = Project::new();
    pay_long_ago(&project, 2);
    let words = prune(1, &command(&project, STUCK)).replace("timeout 60", "timeout 2");
    project.fails(&words, 1, "no answer within");
    assert_eq!(places(&project)[0], 1);
}
