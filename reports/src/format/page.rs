//! What every format says, worded once. Text here is still raw: each format escapes it its own way.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;

use super::VERSION;
use crate::audited::{Audited, AuditedRow, Proved};
use crate::examination::Examination;
use crate::grade::{Grade, GradedRow, why_not_passed};
use crate::{
    Catalogue, CatalogueId, Exit, Exploration, Note, Problem, ScenarioResult, Status, Subject,
};

pub struct Page<'a> {
    /// `verify` or `audit`.
    pub command: &'static str,
    pub catalogue: Catalogue,
    /// The features that only a later catalogue covers.
    pub ungraded: &'a [&'static str],
    /// What was judged, as labelled lines for people.
    pub facts: Vec<(&'static str, String)>,
    /// The paths among them, which a line must not break inside.
    pub paths: Vec<&'a str>,
    /// The same facts for programs.
    pub properties: Vec<(Cow<'static, str>, String)>,
    pub rows: Vec<Row<'a>>,
    pub notes: &'a [Note],
    pub limits: &'a [String],
    pub problems: &'a [Problem],
    pub explored: Option<&'a Exploration>,
    pub examined: Option<&'a Examination>,
    pub sections: Vec<Section<'a>>,
    pub counts: Counts,
    pub summary: Vec<Clause>,
    pub badge: Option<Badge>,
    pub exit: Exit,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
}

/// A list under a heading, left out if it is empty.
pub struct Section<'a> {
    pub heading: &'static str,
    pub lines: Vec<String>,
    /// They follow the list, each on one line so that it can be pasted.
    pub commands: &'a [String],
}

/// A guarantee or a script.
pub struct Row<'a> {
    pub guarantee: Option<CatalogueId>,
    /// The guarantee's title or the script's name.
    pub title: &'a str,
    pub status: Status,
    /// The status in a word or two.
    pub label: &'static str,
    /// Whether all of its failures are known ones.
    pub known: bool,
    /// The grant or action that it was tried on.
    pub subject: Option<&'a str>,
    /// How much was judged; empty if nothing was.
    pub coverage: String,
    /// Why it did not pass, in one line.
    pub reason: Option<String>,
    pub scenarios: &'a [ScenarioResult],
    pub findings: Vec<Proved>,
    /// Violations that were counted but not kept.
    pub more_findings: u64,
}

/// How many guarantees have each status.
#[derive(Serialize)]
pub struct Counts {
    pub passed: usize,
    pub failed: usize,
    /// Errors count, so that they cannot make the fraction whole.
    pub applicable: usize,
    pub not_applicable: usize,
    pub skipped: usize,
    pub badge: String,
    pub errors: usize,
    pub known_failures: usize,
}

/// A sentence of the summary, and the guarantees that it is about.
pub struct Clause {
    text: String,
    ids: Vec<CatalogueId>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Badge {
    schema_version: u8,
    label: &'static str,
    pub message: String,
    color: &'static str,
}

impl<'a> Page<'a> {
    pub fn of_verify(grade: Grade<'a>) -> Self {
        Self::of_grade(grade, "declared guarantees pass", "verified")
    }

    pub fn of_safety(grade: Grade<'a>) -> Self {
        let mut page = Self::of_grade(grade, "guarantees pass the safety level", "safety");
        page.facts
            .push(("level", "safety only: what reached the remote, not replies or records".into()));
        page.properties.push(("level".into(), "safety".into()));
        page
    }

    pub fn of_gate(grade: Grade<'a>) -> Self {
        let (mut page, report) = (Self::of_safety(grade), grade.report);
        page.facts.retain(|(name, _)| *name != "authority");
        for fact in &mut page.facts {
            match fact.0 {
                "kernel" => fact.0 = "gate",
                "policy" => *fact = ("file", report.policy.path.clone()),
                "store" if report.store == "none" => fact.1 = "none".into(),
                _ => {}
            }
        }
        page
    }

    /// `pass` words the summary, and `badge` starts the badge's message.
    fn of_grade(grade: Grade<'a>, pass: &str, badge: &str) -> Self {
        let report = grade.report;
        let rows: Vec<_> = (grade.rows().map(Row::of_guarantee))
            .chain(report.scripts.iter().map(Row::of_script))
            .collect();
        let counts = Counts::of(&rows);
        let (kernel, graded, caveat) = match &report.subject {
            Subject::ReferenceKernel => (
                "reference kernel (grade your own with --gate, --driver or --python)".to_owned(),
                "the reference kernel".to_owned(),
                " (reference kernel)",
            ),
            Subject::Deployment { name, version } => {
                let named = format!("{name} {version}").trim().to_owned();
                (named.clone(), named, "")
            }
        };
        let policy = &report.policy;
        let authority = report.authority.as_ref().map_or("none".to_owned(), |authority| {
            let place =
                if authority.path == policy.path { "same document" } else { &authority.path };
            format!("{place}, {}", count(authority.grants as u64, "grant"))
        });

        let lead = format!("{} {pass} on {graded}", counts.badge);
        let mut summary = summarise(lead, &rows, "not applicable", &report.problems);
        if !report.scripts.is_empty() {
            let passed = report.scripts.iter().filter(|s| s.status == Status::Pass).count();
            summary.insert(
                1,
                Clause::plain(format!("{passed}/{} scripts pass", report.scripts.len())),
            );
        }
        let exit = grade.exit();
        let conclusive = !report.partial && matches!(exit, Exit::Success | Exit::Failure);
        Self {
            command: "verify",
            catalogue: grade.catalogue(),
            ungraded: grade.further.map_or(&[], |it| &it.ungraded),
            paths: report.authority.iter().map(|it| &*it.path).chain([&*policy.path]).collect(),
            facts: vec![
                ("kernel", kernel),
                ("policy", format!("{} ({}, mode: {})", policy.path, policy.schema, policy.mode)),
                ("authority", authority),
                (
                    "store",
                    format!("{}, scratch (made for this run and then removed)", report.store),
                ),
            ],
            properties: vec![
                ("policy".into(), policy.path.clone()),
                ("policy_sha256".into(), policy.sha256.clone()),
                ("applicable".into(), counts.applicable.to_string()),
                ("not_applicable".into(), counts.not_applicable.to_string()),
                ("kernel".into(), graded),
                ("store".into(), report.store.clone()),
            ],
            badge: conclusive
                .then(|| Badge::new(format!("{badge} {}{caveat}", counts.badge), &counts, exit)),
            rows,
            notes: &[],
            limits: &[],
            explored: None,
            examined: None,
            sections: Vec::new(),
            problems: &report.problems,
            counts,
            summary,
            exit,
            started_at: report.started_at,
            finished_at: report.finished_at,
        }
        .naming_the_ungraded()
    }

    pub fn of_audit(audited: Audited<'a>) -> Self {
        let (report, guarantees, findings) = (audited.report, audited.rows(), audited.findings());
        let rows: Vec<_> = guarantees.iter().map(|row| Row::of_audited(row, &findings)).collect();
        let counts = Counts::of(&rows);
        let source = &report.source;
        let read: Vec<_> =
            source.rows.iter().map(|(table, rows)| format!("{table} {rows}")).collect();
        let head = (report.head.as_ref())
            .map_or("none".to_owned(), |head| format!("{}:{}", head.seq, head.hash));
        let mut facts = vec![
            ("source", format!("{} ({})", source.location, source.kind)),
            ("rows", read.join(", ")),
        ];
        facts.extend(report.policies.iter().map(|policy| {
            (
                "policy",
                format!("{} (applies to {})", policy.path, count(policy.receipts, "receipt")),
            )
        }));
        if report.policies.is_empty() {
            facts.push(("policy", "none (--policy lets more be checked)".to_owned()));
        }
        facts.push(("head", head.clone()));

        let lead = match guarantees.iter().map(|row| row.violations).sum() {
            0 => format!("No violation. {} checkable guarantees pass", counts.badge),
            found => {
                format!("{}. {} checkable guarantees pass", count(found, "violation"), counts.badge)
            }
        };
        let exit = audited.exit();
        Self {
            command: "audit",
            catalogue: audited.catalogue(),
            ungraded: audited.further.map_or(&[], |it| &it.ungraded),
            paths: report.policies.iter().map(|it| &*it.path).chain([&*source.location]).collect(),
            facts,
            properties: vec![("source".into(), source.location.clone()), ("head".into(), head)],
            summary: summarise(lead, &rows, "not checkable", &report.problems),
            badge: (counts.applicable > 0)
                .then(|| Badge::new(format!("audited {}", counts.badge), &counts, exit)),
            rows,
            notes: &report.notes,
            limits: &report.limits,
            explored: None,
            examined: None,
            sections: Vec::new(),
            problems: &report.problems,
            counts,
            exit,
            started_at: report.started_at,
            finished_at: report.finished_at,
        }
        .naming_the_ungraded()
    }

    fn naming_the_ungraded(mut self) -> Self {
        if !self.ungraded.is_empty() {
            let later = list(&CatalogueId::ALL[self.catalogue.ids().len()..]);
            let (features, newest) = (self.ungraded.join(", "), Catalogue::NEWEST);
            self.facts
                .push(("ungraded", format!("{features} ({later}): add --catalogue {newest}")));
        }
        self
    }

    pub fn with(self, exploration: &'a Exploration) -> Self {
        Self { explored: Some(exploration), ..self }
    }

    pub fn byline(&self) -> String {
        format!("ctrlrun {VERSION}, catalogue {}", self.catalogue.version())
    }

    /// The summary, with the guarantees of each sentence named.
    pub fn long_summary(&self) -> String {
        let sentence = |clause: &Clause| match &clause.ids[..] {
            [] => format!("{}.", clause.text),
            ids => format!("{}: {}.", clause.text, list(ids)),
        };
        self.summary.iter().map(sentence).collect::<Vec<_>>().join(" ")
    }

    /// The summary with counts alone.
    pub fn short_summary(&self) -> String {
        self.summary.iter().map(|clause| format!("{}.", clause.text)).collect::<Vec<_>>().join(" ")
    }

    pub fn seconds(&self) -> f64 {
        self.finished_at.duration_since(self.started_at).as_secs_f64().max(0.0)
    }
}

impl<'a> Row<'a> {
    fn of_guarantee(row: GradedRow<'a>) -> Self {
        let status = row.status();
        let known = row.deciding().is_some_and(ScenarioResult::is_known_failure);
        Self {
            guarantee: Some(row.id),
            title: row.id.guarantee().title,
            status,
            label: label(status, known),
            known,
            subject: row.grant_id.or(row.action),
            coverage: match status {
                Status::Skipped | Status::NotApplicable => String::new(),
                _ => format!(
                    "{} of {} graded{}",
                    row.graded(),
                    count(row.scenarios.len() as u64, "scenario"),
                    row.caveat()
                ),
            },
            reason: row.reason().map(first_line),
            scenarios: row.scenarios,
            findings: Vec::new(),
            more_findings: 0,
        }
    }

    fn of_script(script: &'a ScenarioResult) -> Self {
        Self {
            guarantee: None,
            title: &script.id,
            status: script.status,
            label: label_of(script),
            known: script.is_known_failure(),
            subject: None,
            coverage: String::new(),
            reason: why_not_passed(script).map(first_line),
            scenarios: std::slice::from_ref(script),
            findings: Vec::new(),
            more_findings: 0,
        }
    }

    fn of_audited(row: &AuditedRow, findings: &[Proved]) -> Self {
        let status = row.status();
        let findings: Vec<_> = findings.iter().filter(|f| f.guarantee == row.id).cloned().collect();
        let (label, reason) = match status {
            Status::Pass => ("PASS", None),
            Status::Fail => ("FAIL", Some(count(row.violations, "violation"))),
            _ => ("not checkable", Some(row.lacks.clone())),
        };
        Self {
            guarantee: Some(row.id),
            title: row.id.guarantee().title,
            status,
            label,
            known: false,
            subject: None,
            coverage: match row.checked {
                0 => String::new(),
                checked => format!("{} checked", count(checked, "record")),
            },
            reason,
            scenarios: &[],
            more_findings: row.violations.saturating_sub(findings.len() as u64),
            findings,
        }
    }

    /// `G5`, or `script`.
    pub fn id(&self) -> String {
        self.guarantee.map_or("script".to_owned(), |id| id.to_string())
    }

    /// The scenarios that failed or erred.
    pub fn troubles(&self) -> impl Iterator<Item = &'a ScenarioResult> + use<'a> {
        self.scenarios.iter().filter(|scenario| scenario.status > Status::Pass)
    }

    /// What stands beside the status in a table.
    pub fn detail(&self) -> String {
        match (&self.reason, self.subject) {
            (Some(reason), _) => reason.clone(),
            (None, Some(subject)) => format!("{subject} ({})", self.coverage),
            (None, None) => self.coverage.clone(),
        }
    }
}

impl Counts {
    fn of(rows: &[Row]) -> Self {
        let with = |status| ids(rows, |row| row.status == status).len();
        let (passed, failed, errors) =
            (with(Status::Pass), with(Status::Fail), with(Status::Error));
        let applicable = passed + failed + errors;
        Self {
            passed,
            failed,
            applicable,
            not_applicable: with(Status::NotApplicable),
            skipped: with(Status::Skipped),
            badge: format!("{passed}/{applicable}"),
            errors,
            known_failures: ids(rows, |row| row.known).len(),
        }
    }
}

impl Clause {
    fn plain(text: String) -> Self {
        Self { text, ids: Vec::new() }
    }
}

impl Badge {
    fn new(message: String, counts: &Counts, exit: Exit) -> Self {
        let clean = exit == Exit::Success && counts.failed == 0;
        let color = if clean { "brightgreen" } else { "red" };
        Self { schema_version: 1, label: "CTRLRun", message, color }
    }
}

fn summarise(lead: String, rows: &[Row], ungraded: &str, problems: &[Problem]) -> Vec<Clause> {
    let erred = |row: &Row| row.scenarios.iter().any(|s| s.status == Status::Error);
    let groups = [
        ("failed", ids(rows, |row| row.status == Status::Fail && !row.known)),
        ("known to fail", ids(rows, |row| row.known)),
        ("with errors", ids(rows, erred)),
        (ungraded, ids(rows, |row| row.status == Status::NotApplicable)),
        ("not selected", ids(rows, |row| row.status == Status::Skipped)),
    ];
    let mut clauses = vec![Clause::plain(lead)];
    for (what, ids) in groups {
        if what == ungraded || !ids.is_empty() {
            clauses.push(Clause { text: format!("{} {what}", ids.len()), ids });
        }
    }
    if !problems.is_empty() {
        // First, since all that follows may read like a pass.
        let failed = format!("Failed by {}", count(problems.len() as u64, "problem"));
        clauses.insert(0, Clause::plain(failed));
    }
    clauses
}

fn ids(rows: &[Row], wanted: impl Fn(&Row) -> bool) -> Vec<CatalogueId> {
    rows.iter().filter(|row| wanted(row)).filter_map(|row| row.guarantee).collect()
}

/// `G1, G2, G5-G9`.
pub fn list(ids: &[CatalogueId]) -> String {
    let span = |run: &[CatalogueId]| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        short => short.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    };
    ids.chunk_by(|a, b| a.index() + 1 == b.index()).map(span).collect::<Vec<_>>().join(", ")
}

fn label(status: Status, known: bool) -> &'static str {
    match status {
        Status::Pass => "PASS",
        Status::Fail if known => "FAIL (known)",
        Status::Fail => "FAIL",
        Status::Error => "ERROR",
        Status::NotApplicable => "N/A",
        Status::Skipped => "SKIP",
    }
}

pub fn label_of(scenario: &ScenarioResult) -> &'static str {
    label(scenario.status, scenario.is_known_failure())
}

pub fn count(n: u64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().to_owned()
}
