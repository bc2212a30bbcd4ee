//! Exports, as the tools write them and as people save them.

use ctrlrun_audit::Audit;
use ctrlrun_reports::{AuditReport, GuaranteeId, Status};
use serde_json::Value;

use crate::samples::manifest;
use crate::support::{Sample, assert_clean, rules, with_policy};

fn honest() -> Vec<String> {
    let text = std::fs::read_to_string(&Sample::new("honest-export.jsonl").path).unwrap();
    text.lines().map(str::to_owned).collect()
}

fn audit(text: impl AsRef<[u8]>) -> AuditReport {
    with_policy("shop-v8.yaml").export(text.as_ref(), "export").unwrap()
}

pub fn exported(sample: &Sample) -> String {
    let sql = "SELECT group_concat(json, char(10)) FROM receipts";
    sample.connect().query_row(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn saving_it_differently_changes_nothing() {
    let lines = honest();
    let clean = audit(lines.join("\n") + "\n");
    let reversed: Vec<_> = lines.iter().rev().cloned().collect();
    for text in [
        lines.join("\n"),
        lines.join("\r\n") + "\r\n",
        format!("\u{feff}{}", lines.join("\n\u{feff}")),
        format!("\n  \n{}\n\n", lines.join(" \n\n\t")),
        reversed.join("\n"),
    ] {
        let report = audit(text);
        assert_clean(&report);
        assert_eq!((&report.head, &report.notes), (&clean.head, &clean.notes));
    }
}

#[test]
fn a_late_start_is_normal_and_a_gap_is_not() {
    let mut lines = honest();
    let report = audit(lines[10..].join("\n"));
    assert_clean(&report);
    assert_eq!(report.guarantees[GuaranteeId::G5.index()].status(), Status::NotApplicable);

    lines.remove(20);
    let first = audit(lines.join("\n")).findings.remove(0).sentence;
    assert!(
        first.starts_with("Chain break missing at seq 21") && first.contains("sink"),
        "{first}"
    );
}

#[test]
fn a_damaged_line_is_a_finding() {
    let stub = r#"{"seq":5,"receipt_id":"ctr_0","refusal":"ValueError","hash":null}"#;
    let huge = format!("{{{}", " ".repeat(17 << 20));
    for (index, line, rule) in
        [(4, stub, "content_altered"), (0, "{", "malformed_row"), (88, &huge, "malformed_row")]
    {
        let mut lines = honest();
        lines[index] = line.to_owned();
        let report = audit(lines.join("\n"));
        assert!(rules(&report).contains(rule), "{:#?}", report.findings);
        assert_eq!(report.source.rows["lines"], 89);
    }
}

#[test]
fn what_is_no_export_is_refused_with_the_cause() {
    let lines = honest();
    let utf16: Vec<_> =
        format!("\u{feff}{}", lines[0]).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let pretty = format!("{:#}", serde_json::from_str::<Value>(&lines[0]).unwrap());
    for (bytes, cause) in [
        (&utf16[..], "UTF-16"),
        (b"\n\n", "empty"),
        (lines.join("\r").as_bytes(), "CR alone"),
        (pretty.as_bytes(), "each line"),
        (format!("[{}]", lines.join(",")).as_bytes(), "each line"),
        (br#"{"event_id":1}"#, "events"),
    ] {
        let error = Audit::new().export(bytes, "export").unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    assert_eq!(audit("no receipts yet\n").head, None);
}

#[test]
fn the_export_of_each_honest_store_is_clean() {
    for entry in manifest().iter().filter(|e| e.format == "sqlite" && e.file.starts_with("honest"))
    {
        let text = exported(&entry.sample());
        entry.check(|audit| audit.export(text.as_bytes(), &entry.file).unwrap());
    }
}

#[test]
fn receipts_alone_show_these_violations() {
    let shown = [
        "approval-twice",
        "effect-twice",
        "two-winners",
        "no-principal",
        "expired-root",
        "unlisted",
        "attempt-reused",
        "past-ceiling",
        "precondition-moved",
        "unentitled",
        "self-approved",
        "counted-twice",
        "quorum-lowered",
        "out-of-scope",
        "off-task",
        "rewritten",
        "repeated-key",
    ];
    let manifest = manifest();
    for name in shown {
        let entry =
            manifest.iter().find(|entry| entry.file == format!("bad-{name}.db.gz")).unwrap();
        let report = entry.audit().export(exported(&entry.sample()).as_bytes(), name).unwrap();
        entry.assert_named(&report);
    }
}

#[test]
fn another_encoding_is_one_message() {
    let mut bytes = honest().join("\n").into_bytes();
    let accent = bytes.windows(2).rposition(|pair| pair == "é".as_bytes()).unwrap();
    bytes.splice(accent..accent + 2, [0xe9]);
    let error = Audit::new().export(&bytes[..], "export").unwrap_err().to_string();
    assert!(error.contains("not UTF-8"), "{error}");
}

#[test]
fn a_line_that_is_cut_short_is_named_by_its_receipt() {
    let mut lines = honest();
    let id = serde_json::from_str::<Value>(&lines[40]).unwrap()["receipt_id"].clone();
    lines[40].truncate(120);
    let report = audit(lines.join("\n"));
    let named = format!("{}, on line 41", id.as_str().unwrap());
    assert!(
        report.findings.iter().any(|it| it.sentence.contains(&named)),
        "{:#?}",
        report.findings
    );
}

#[test]
fn an_export_of_two_policies_says_why_roles_cannot_be_checked() {
    let text = exported(&Sample::new("honest-policy-changed.db"));
    let report = crate::support::with_policy("shop-v8.yaml").export(text.as_bytes(), "").unwrap();
    let row = &report.guarantees[ctrlrun_reports::GuaranteeId::G17.index()];
    assert!(row.checked == 0 && row.lacks.contains("several policies"), "{row:?}");
}
