//! What each format says, and that other people's text stays text in it.

use std::io::Write;
use std::process::{Command, Stdio};

use ctrlrun_reports::{GuaranteeId, Report, explanation};
use serde_json::{Value, json};

use crate::samples::{HOSTILE, audit, erroring, exploration, failing, passing};

fn hostile_reports() -> [Report; 3] {
    [failing(HOSTILE).into(), erroring(HOSTILE).into(), audit(HOSTILE).into()]
}

#[test]
fn the_terminal_report_puts_failures_last() {
    insta::assert_snapshot!(
        "verify",
        Report::from(failing("payments")).text(false).replace(VERSION, "X")
    );
    insta::assert_snapshot!(
        "audit",
        Report::from(audit("state.db")).text(false).replace(VERSION, "X")
    );
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_summary_is_the_last_line_and_names_the_kernel() {
    let text = Report::from(passing()).text(false);
    let summary = "23/23 declared guarantees pass on the reference kernel. 1 not applicable: G13.";
    assert_eq!(text.lines().last(), Some(summary));
}

#[test]
fn the_terminal_report_fits_100_columns() {
    let wide = "返金".repeat(90);
    let reports = [Report::from(failing(&wide)), erroring(&wide).into(), audit(&wide).into()];
    let texts = reports.iter().flat_map(|report| [report.text(false), report.text(true)]);
    for text in texts.chain(GuaranteeId::ALL.map(|id| explanation(id, &[]))) {
        for line in text.lines().filter(|line| !line.starts_with("  rerun:")) {
            assert!(console::measure_text_width(line) <= 100, "{line}");
        }
    }
}

#[test]
fn no_line_breaks_inside_an_id_a_path_or_a_command() {
    let (id, path) = (format!("apr_{}", "0".repeat(120)), "a folder/with spaces/".repeat(8));
    let mut report = failing(&id);
    report.scripts.clear();
    report.policy.path.clone_from(&path);
    let evidence = report.guarantees[3].scenarios[1].counterexample.as_mut().unwrap();
    evidence.expected = format!("one call (`{path}script.yaml:7`)");
    let rerun = evidence.rerun.clone();
    let text = Report::from(report).text(false);
    assert_eq!(text.matches("apr_").count(), text.matches(&id).count(), "{text}");
    assert_eq!((text.matches(&path).count(), text.matches(&rerun).count()), (2, 1), "{text}");
}

#[test]
fn hostile_text_stays_text() {
    let explored = Report::from(passing()).explored(exploration(HOSTILE));
    for report in hostile_reports().into_iter().chain([explored]) {
        let (text, junit, markdown, html) =
            (report.text(false), report.junit(), report.markdown(), report.html());
        for format in [&text, &junit, &markdown, &html] {
            assert!(!format.contains(['\u{1b}', '\0', '\u{ffff}', '\u{202e}']), "{format}");
            assert!(format.contains(r"\u{1b}"));
            assert!(!format.contains("\n# [a]") || format == &html);
        }
        for markup in [&junit, &html] {
            assert!(!markup.contains("<img") && !markup.contains("]]>"));
        }
        // Fences of four backticks hold the accounts, in which Markdown reads nothing.
        let outside: String = markdown.split("````").step_by(2).collect();
        assert!(!outside.contains(['<', '>']) && !outside.contains("[a](b)"), "{outside}");
        for row in outside.lines().filter(|line| line.starts_with('|')) {
            assert_eq!(row.replace(r"\\", "").replace(r"\|", "").matches('|').count(), 5, "{row}");
        }
    }
}

#[test]
fn the_page_loads_nothing_and_gives_each_process_a_lane() {
    let html = Report::from(failing("remote")).html();
    for request in ["src=", "url(", "@import", "<script", "<link", "://"] {
        assert!(!html.contains(request), "{request}");
    }
    assert_eq!(html.matches("<th scope=\"col\">").count(), 4);
    assert!(html.contains("ASI08:2026") && html.contains("Approvers can collude."));
}

#[test]
#[ignore = "needs junitparser in CTRLRUN_PEER_PYTHON"]
fn an_independent_parser_reads_the_junit_files() {
    let script = r#"
import json, sys
from junitparser import TestSuite
suite = TestSuite.fromstring(sys.stdin.buffer.read())
stated = [suite.tests, suite.failures, suite.errors, suite.skipped]
suite.update_statistics()
assert stated == [suite.tests, suite.failures, suite.errors, suite.skipped]
assert len({case.name for case in suite}) == suite.tests
assert "catalogue" in [p.name for p in suite.properties()]
bad = [(c, r) for c in suite for r in c.result if r.text]
print(json.dumps([stated, [[c.name, c.time, "<img src=x>]]>" in r.text] for c, r in bad]]))
"#;
    let [failed, erred, audited] = hostile_reports();
    let g4 = json!([["G4 one winner under concurrency", 0.5, true]]);
    for (report, expected) in [
        (passing().into(), json!([[24, 0, 0, 1], []])),
        (Report::from(passing()).explored(exploration(HOSTILE)), json!([[24, 0, 0, 1], []])),
        (failed, json!([[26, 1, 0, 1], g4])),
        (erred, json!([[24, 0, 1, 1], g4])),
        (audited, json!([[24, 1, 0, 22], [["G3 duplicate effect refused", 0.0, true]]])),
    ] {
        let mut python = Command::new(ctrlrun_testbed::peer_python());
        let mut parser = python
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        parser.stdin.take().unwrap().write_all(report.junit().as_bytes()).unwrap();
        let read: Value =
            serde_json::from_slice(&parser.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(read, expected);
    }
}

/// Everything in `kept` is still in `now`. Keys may have been added.
fn assert_keeps(kept: &Value, now: &Value, path: &str) {
    match kept {
        Value::Object(fields) => {
            for (key, value) in fields.iter().filter(|(key, _)| *key != "ctrlrun_version") {
                let path = format!("{path}.{key}");
                assert_keeps(
                    value,
                    now.get(key).unwrap_or_else(|| panic!("{path} is gone")),
                    &path,
                );
            }
        }
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(n, item)| assert_keeps(item, &now[n], &format!("{path}[{n}]")));
        }
        _ => assert_eq!(kept, now, "{path}"),
    }
}

#[test]
fn the_json_of_version_0_1_is_still_written() {
    for (name, report) in
        [("verify", Report::from(failing("payments"))), ("audit", audit("state.db").into())]
    {
        let path = ctrlrun_testbed::fixture(&format!("compat/0.1/{name}.json"));
        let kept: Value = std::fs::read_to_string(path).unwrap().parse().unwrap();
        assert_keeps(&kept, &report.json().parse().unwrap(), name);
    }
}
