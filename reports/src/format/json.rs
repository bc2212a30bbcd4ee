//! The JSON reports. Keys are only ever added: scripts and the Action read them.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::VERSION;
use super::page::{Counts, Page};
use crate::audited::{Audited, Proved};
use crate::examination::{Activity, DatedReceipt, Days, Input, Pin, PolicySpan};
use crate::grade::{Grade, GradedRow};
use crate::reconciliation::{Difference, Reconciliation};
use crate::{
    AuditedPolicy, AuthorityInfo, CatalogueId, ChainHead, Counterexample, Note, PolicyInfo,
    Problem, ScenarioResult, Source, Status, Subject,
};

/// What both reports start and end with, round their own `body`.
#[derive(Serialize)]
struct Document<'a, Body> {
    schema: &'static str,
    catalogue: &'static str,
    ctrlrun_version: &'static str,
    started_at: String,
    finished_at: String,
    #[serde(flatten)]
    body: Body,
    ungraded: &'a [&'static str],
    problems: &'a [Problem],
    exit_code: u8,
}

#[derive(Serialize)]
struct Verify<'a> {
    policy: &'a PolicyInfo,
    authority: &'a Option<AuthorityInfo>,
    store: Value,
    partial: bool,
    summary: &'a Counts,
    guarantees: Vec<VerifyRow<'a>>,
    kernel: Value,
    scripts: &'a [ScenarioResult],
    level: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    explored: Option<Value>,
}

#[derive(Serialize)]
struct VerifyRow<'a> {
    id: CatalogueId,
    title: &'static str,
    status: Status,
    reason: Option<&'a str>,
    action: Option<&'a str>,
    arguments: Option<&'a Value>,
    effect_key: Option<&'a str>,
    grant_id: Option<&'a str>,
    descends_from: &'static [&'static str],
    detail: Value,
    counterexample: Option<&'a Counterexample>,
    known_failure: bool,
    scenarios: &'a [ScenarioResult],
}

#[derive(Serialize)]
struct Audit<'a> {
    source: &'a Source,
    policies: &'a [AuditedPolicy],
    head: &'a Option<ChainHead>,
    summary: &'a Counts,
    guarantees: Vec<AuditRow<'a>>,
    findings: Vec<Proved>,
    notes: &'a [Note],
    limits: &'a [String],
    #[serde(flatten)]
    examined: Option<Examined<'a>>,
}

#[derive(Serialize)]
struct Examined<'a> {
    inputs: &'a [Input],
    flags: &'a [String],
    first_receipt: &'a Option<DatedReceipt>,
    last_receipt: &'a Option<DatedReceipt>,
    pinned_head: &'a Option<Pin>,
    period: Days,
    timeline: &'a [PolicySpan],
    activity: &'a Activity,
    #[serde(skip_serializing_if = "Option::is_none")]
    provider: Option<&'a Reconciliation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reconciliation: Option<&'a [Difference]>,
}

#[derive(Serialize)]
struct AuditRow<'a> {
    id: CatalogueId,
    title: &'static str,
    status: Status,
    reason: Option<&'a str>,
    checked: u64,
    violations: u64,
}

pub fn verify(
    grade: Grade,
    level: &'static str,
    page: &Page,
    out: &mut dyn Write,
) -> io::Result<()> {
    let report = grade.report;
    let (name, version) = match &report.subject {
        Subject::ReferenceKernel => ("reference kernel", VERSION),
        Subject::Deployment { name, version } => (name.as_str(), version.as_str()),
    };
    let reference = report.subject == Subject::ReferenceKernel;
    let body = Verify {
        policy: &report.policy,
        authority: &report.authority,
        store: json!({"backend": report.store, "scratch": true}),
        partial: report.partial,
        summary: &page.counts,
        guarantees: grade.rows().map(verify_row).collect(),
        kernel: json!({"name": name, "version": version, "reference": reference}),
        scripts: &report.scripts,
        level,
        explored: page.explored.map(|explored| {
            json!({
                "seed": explored.seed,
                "histories": explored.histories,
                "steps": explored.steps,
                "transitions": {
                    "reached": explored.reached,
                    "never_reached": explored.never_reached,
                },
                "counterexamples": explored.counterexamples,
            })
        }),
    };
    document("ctrlrun.verify/v1", page, body, out)
}

fn verify_row(row: GradedRow<'_>) -> VerifyRow<'_> {
    let (graded, total) = (row.graded(), row.scenarios.len());
    VerifyRow {
        id: row.id,
        title: row.id.guarantee().title,
        status: row.status(),
        reason: row.reason(),
        action: row.action,
        arguments: row.arguments,
        effect_key: row.effect_key,
        grant_id: row.grant_id,
        descends_from: row.id.guarantee().owasp,
        detail: json!({
            "summary": format!("{graded} of {total} scenarios graded{}", row.caveat()),
            "graded": graded,
            "scenarios": total,
        }),
        counterexample: row.deciding().and_then(|scenario| scenario.counterexample.as_ref()),
        known_failure: row.deciding().is_some_and(ScenarioResult::is_known_failure),
        scenarios: row.scenarios,
    }
}

pub fn audit(audited: Audited, page: &Page, out: &mut dyn Write) -> io::Result<()> {
    let report = audited.report;
    let rows = audited.rows().into_iter().zip(&page.rows).map(|(row, shown)| AuditRow {
        id: row.id,
        title: row.id.guarantee().title,
        status: row.status(),
        reason: shown.reason.as_deref(),
        checked: row.checked,
        violations: row.violations,
    });
    let body = Audit {
        source: &report.source,
        policies: &report.policies,
        head: &report.head,
        summary: &page.counts,
        guarantees: rows.collect(),
        findings: audited.findings(),
        notes: &report.notes,
        limits: &report.limits,
        examined: page.examined.map(|it| Examined {
            inputs: &it.inputs,
            flags: &it.flags,
            first_receipt: &it.first_receipt,
            last_receipt: &it.last_receipt,
            pinned_head: &it.pinned_head,
            period: it.period,
            timeline: &it.timeline,
            activity: &it.activity,
            provider: it.reconciliation.as_ref(),
            reconciliation: it.reconciliation.as_ref().map(|it| &it.differences[..]),
        }),
    };
    document("ctrlrun.audit/v1", page, body, out)
}

fn document(
    schema: &'static str,
    page: &Page,
    body: impl Serialize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let time = |at: Timestamp| at.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string();
    let document = Document {
        schema,
        catalogue: page.catalogue.version(),
        ctrlrun_version: VERSION,
        started_at: time(page.started_at),
        finished_at: time(page.finished_at),
        body,
        ungraded: page.ungraded,
        problems: page.problems,
        exit_code: page.exit as u8,
    };
    serde_json::to_writer_pretty(&mut *out, &document)?;
    out.write_all(b"\n")
}

pub fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("every key of a report is a string") + "\n"
}
