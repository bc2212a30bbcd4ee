//! Every sample store gets the verdict of its manifest.

use ctrlrun_audit::Audit;
use ctrlrun_kernel::Policy;
use ctrlrun_reports::{AuditReport, Exit, GuaranteeId, Status};
use ctrlrun_testbed::fixture;
use serde::Deserialize;

use crate::support::{Sample, assert_clean, has_note, with_policy};

#[derive(Deserialize)]
pub struct Entry {
    pub file: String,
    pub format: String,
    policy: String,
    honest: bool,
    violates: Vec<String>,
    needs_policy: bool,
    r#break: Option<Break>,
}

#[derive(Deserialize)]
struct Break {
    name: String,
    seq: Option<i64>,
}

pub fn manifest() -> Vec<Entry> {
    serde_json::from_slice(&std::fs::read(fixture("stores/manifest.json")).unwrap()).unwrap()
}

impl Entry {
    pub fn sample(&self) -> Sample {
        Sample::new(self.file.trim_end_matches(".gz"))
    }

    pub fn audit(&self) -> Audit {
        with_policy(&self.policy)
    }

    pub fn assert_named(&self, report: &AuditReport) {
        let named = |id: &String| report.findings.iter().any(|f| f.guarantee.to_string() == *id);
        assert!(self.violates.iter().any(named), "{}: {:#?}", self.file, report.findings);
        assert_eq!(report.exit(), Exit::Failure);
    }

    pub fn check(&self, run: impl Fn(Audit) -> AuditReport) {
        for (audit, has_policy) in [(Audit::new(), false), (self.audit(), true)] {
            let report = run(audit);
            if self.honest || self.needs_policy && !has_policy {
                assert_clean(&report);
                continue;
            }
            self.assert_named(&report);
            if let Some(Break { name, seq }) = &self.r#break {
                let place = seq.map(|seq| format!(" at seq {seq}")).unwrap_or_default();
                let first = &report.findings[0].sentence;
                assert!(first.starts_with(&format!("Chain break {name}{place}:")), "{first}");
            }
        }
    }
}

#[test]
fn files_get_their_verdict_and_keep_their_bytes() {
    let files: Vec<_> = manifest().into_iter().filter(|entry| entry.format != "pgdump").collect();
    assert_eq!(files.len(), 57);
    for entry in files {
        let sample = entry.sample();
        let before = sample.files();
        entry.check(|audit| audit.file(&sample.path).unwrap());
        assert!(sample.files() == before, "{} changed", entry.file);
    }
}

#[test]
fn a_guarantee_without_evidence_does_not_pass() {
    use GuaranteeId::*;
    let unchecked = |report: AuditReport| {
        let rows = report.guarantees.into_iter();
        rows.filter(|row| row.status() != Status::Pass).map(|row| row.id).collect::<Vec<_>>()
    };
    let rich = Sample::rich();
    assert_eq!(unchecked(rich.audit()), [G12, G13, G20]);
    assert_eq!(unchecked(Audit::new().file(&rich.path).unwrap()), [G12, G13, G15, G20]);

    let tables = [
        "receipts",
        "events",
        "effects",
        "approvals",
        "delegations",
        "budget_ledger",
        "continuations",
    ];
    let empty = rich.forge(&tables.map(|table| format!("DELETE FROM {table};")).concat());
    assert_clean(&empty.audit());
    assert_eq!(unchecked(empty.audit()), GuaranteeId::ALL);
}

#[test]
fn each_revision_binds_its_own_receipts() {
    let sample = Sample::new("honest-policy-changed.db");
    assert!(has_note(&sample.audit(), "unbound"));

    let earlier = Policy::from_path(fixture("stores/shop-v8-earlier.yaml")).unwrap();
    let report = with_policy("shop-v8.yaml").policy(earlier).file(&sample.path).unwrap();
    assert_clean(&report);
    assert!(!has_note(&report, "unbound"));
    assert!(report.policies.iter().all(|policy| policy.receipts > 0));
}

#[test]
fn notes_name_what_needs_a_person() {
    for (store, kinds) in [
        ("honest-rich.db", &["ambiguous_effect", "lapsed_lease", "stale_approval"][..]),
        ("honest-killed.db", &["outcome_without_receipt"]),
        ("honest-observe.db", &["observed"]),
        ("honest-migrated.db", &["pre_chain"]),
        ("honest-pruned.db", &["pruned"]),
    ] {
        let report = Sample::new(store).audit();
        assert!(kinds.iter().all(|kind| has_note(&report, kind)), "{store}: {:#?}", report.notes);
    }
}
