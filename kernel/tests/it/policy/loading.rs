//! Policies as people save them, and what a bad one is told.

use std::fs;

use ctrlrun_kernel::{
    Policy,
    internal::{
        policy::HashForm,
        yaml::{MAX_BYTES, Source},
    },
};
use serde_json::{Value, json};

const HEAD: &str = "schema: ctrlrun.policy/v8\nactions:\n";

fn load_file(bytes: impl AsRef<[u8]>) -> Result<Policy, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my policy é.yaml");
    fs::write(&path, bytes).unwrap();
    Policy::from_path(&path).map_err(|error| {
        assert!(error.file().ends_with("my policy é.yaml"));
        error.to_string()[error.file().len()..].to_string()
    })
}

#[track_caller]
fn refused(bytes: impl AsRef<[u8]>, parts: &[&str]) {
    let message = load_file(bytes).unwrap_err();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

fn with_operand(operand: &str) -> String {
    format!(
        "{HEAD}  a:\n    rules:\n      - decision: allow\n        when:\n          v_in: {operand}\n"
    )
}

fn with_grant(keys: &str) -> String {
    format!(
        "{HEAD}  {{}}\nauthority:\n  grants:\n    - {{id: g, subject: {{agent: a}}, actions: [a], {keys}}}\n"
    )
}

#[test]
fn line_ends_a_bom_and_blank_lines_change_nothing() {
    let clean =
        format!("{HEAD}  зарплата:\n    effect: >-\n      a\n      b\n    decision: allow\n");
    let hash = |text: &str| load_file(text).unwrap().hash("production");
    for saved in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{clean}"),
        format!("\n\n{}\n\n", clean.replace(":\n", ":\n\n")),
        clean.trim_end().into(),
    ] {
        assert_eq!(hash(&saved), hash(&clean), "{saved:?}");
    }
}

#[test]
fn other_encodings_are_named() {
    let little = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    refused(little(&format!("\u{feff}{HEAD}")), &["UTF-16", "save the file as UTF-8"]);
    refused(little(HEAD), &["UTF-16"]);
    refused(b"schema: x\r\n# caf\xe9\n", &[":2:6:", "0xe9 is not UTF-8"]);
}

#[test]
fn an_error_gives_the_place_the_cause_and_a_fix() {
    refused(
        format!("{HEAD}  refund:\n    decision: allow\n    max_attempt: 2\n"),
        &[
            ":5:5: in action `refund`, unknown key `max_attempt`\n  help: did you mean `max_attempts`?",
        ],
    );
    refused(format!("{HEAD}  a:\n    decision:\n\n  b: {{}}\n"), &[":4:5:", "not empty (null)"]);
    refused(format!("{HEAD}  a: {{decision: Allow}}\n"), &["did you mean `allow`?"]);
    refused(format!("{HEAD}  404: {{decision: allow}}\n"), &[":3:3:", "integer `404`", "quotes"]);
    refused(format!("{HEAD}  a: {{}}\n  \"a\": {{}}\n"), &[":4:3:", "repeated", "line 3"]);
    refused(with_grant("expires_at: 2030-01-02T03:04:05"), &["no offset", "2030-01-02T03:04:05Z"]);
    refused(with_grant("expires_at: 2030-01-02"), &["no offset"]);
    refused(with_grant("expires_at: '2030-01-02T03:04:60Z'"), &["a date and time"]);
    refused(with_operand("[1.5]"), &[":7:18:", "the float `1.5`"]);
    refused("", &["schema: ctrlrun.policy/v8"]);
}

#[test]
fn what_pasting_leaves_behind_is_named() {
    refused(format!("```yaml\n{HEAD}```\n"), &["Markdown fence"]);
    refused(HEAD.replace(' ', "\u{a0}"), &[":1:8:", "no-break space"]);
    refused(format!("{HEAD}  a:\n    decision:\u{a0}allow\n"), &["decision:\\u{a0}allow"]);
}

#[test]
fn a_tab_is_named() {
    refused(format!("{HEAD}\ta:\n\t\tdecision: allow\n"), &[":3:1:", "a tab"]);
    refused(format!("{HEAD}  a:\n    decision: allow\n\teffect: x\n"), &[":5:1:", "a tab"]);
    refused(format!("{HEAD}  a:\n  \tdecision: allow\n"), &[":4:3:", "a tab"]);
}

#[test]
fn nothing_hides_the_rest_of_a_file_or_reaches_the_terminal() {
    refused(format!("{HEAD}  {{}}\n\0authority: {{grants: []}}"), &[":4:1:", "U+0000"]);
    refused(format!("{HEAD}  {{}}\n# note\u{2028}authority: {{grants: []}}"), &["U+2028"]);
    refused(format!("{HEAD}  \"\\e[2J\": 1\n"), &["`\\u{1b}[2J`"]);
}

#[test]
fn limits_are_refused_before_anything_expands() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_string();
    for level in 1..30 {
        bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
    }
    refused(bomb, &["aliases written out", "1000000 keys and values"]);
    refused(format!("a: &a {}\nb: [{}]", "x".repeat(10_000), "*a,".repeat(1000)), &["8 MiB"]);
    refused(format!("[{}]", "a,".repeat(1_000_000)), &["1000000 commas"]);
    refused("a: &a [*a]", &["the value that it is inside"]);
    refused("[".repeat(10_000), &["128 levels"]);
    refused("- ".repeat(10_000), &["128 levels"]);
    let tower: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    refused(format!("a0: &a0 x\n{tower}"), &["128 levels"]);
    refused(vec![b'#'; MAX_BYTES + 1], &["larger than the limit of 8 MiB"]);
    refused(with_operand(&format!("[{}]", "9".repeat(4301))), &["4300 digits"]);
}

#[test]
fn large_and_deep_policies_load() {
    let entry = |n| {
        format!(
            "  a{n}: {{effect: 'e:{{id}}', rules: [{{when: {{n_lt: {n}}}, decision: allow}}]}}\n"
        )
    };
    let policy = load_file(HEAD.to_string() + &(0..5000).map(entry).collect::<String>()).unwrap();
    assert_eq!(policy.entries().len(), 5000);
    load_file(with_operand(&format!("{}{}", "[".repeat(120), "]".repeat(120)))).unwrap();
}

#[test]
fn a_grant_may_last_until_the_end_of_the_calendar() {
    let policy = load_file(with_grant("expires_at: 9999-12-31T23:59:59Z")).unwrap();
    let grant = &policy.authority().unwrap().grants()[0].grant;
    assert_eq!(grant.stored()["expires_at"], "9999-12-31T23:59:59+00:00");
    assert!(!grant.is_expired(jiff::Timestamp::MAX));
}

#[test]
fn older_writers_hashed_fewer_keys() {
    let policy = Policy::from_yaml(&with_grant("delegable: false")).unwrap();
    let keys = |receipt_version| {
        let bytes = policy.canonical("production", HashForm::of_receipt(receipt_version));
        let hashed: Value = serde_json::from_slice(&bytes).unwrap();
        ["break_glass", "grants/g/tasks", "grants/g/budgets"]
            .map(|key| hashed.pointer(&format!("/authority/{key}")).is_some())
    };
    assert_eq!([keys(3), keys(4)], [[false; 3]; 2]);
    assert_eq!(keys(5), [true, false, false]);
    assert_eq!([keys(6), keys(7)], [[true; 3]; 2]);
}

#[test]
fn scalars_that_two_parsers_read_differently_are_read_as_python_does_or_refused() {
    let value = |text| Source::new("", text).value().map_err(|error| error.to_string());
    assert_eq!(value("- |\n  a\n- |\n  b"), Ok(json!(["a\n", "b"])));
    assert_eq!(value("- |\n  a\n# end"), Ok(json!(["a\n"])));
    assert!(value("- |+\n  a\n  ").unwrap_err().contains("a line of spaces"));
    assert!(value("[?a]").unwrap_err().contains("quotes"));
}

#[test]
fn any_document_reads_as_a_value() {
    let value = Source::new("script", "\u{feff}steps: [010, no, '1', {a: ~}]").value().unwrap();
    assert_eq!(value, json!({"steps": [8, false, "1", {"a": null}]}));
}
