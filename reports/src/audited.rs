//! An audit under any catalogue: an [`AuditReport`], and the rows that it has no room for.

use serde::Serialize;

use crate::{
    AuditReport, AuditRow, Catalogue, CatalogueId, Exit, Finding, Problem, Selection, Status,
};

/// What an audit says of the guarantees beyond G24.
#[derive(Debug, Clone, Default)]
pub struct FurtherAudit {
    /// The catalogue that was asked for.
    pub catalogue: Catalogue,
    /// One row for each of its guarantees beyond G24, in order.
    pub guarantees: Vec<AuditedRow>,
    /// Their violations that are shown.
    pub findings: Vec<Proved>,
    /// The features of the store that only a later catalogue covers.
    pub ungraded: Vec<&'static str>,
}

/// An [`AuditRow`] for any guarantee.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields are those of `AuditRow`")]
pub struct AuditedRow {
    pub id: CatalogueId,
    pub checked: u64,
    pub violations: u64,
    pub lacks: String,
}

/// A [`Finding`] for any guarantee.
#[derive(Debug, Clone, Serialize)]
#[expect(missing_docs, reason = "the fields are those of `Finding`")]
pub struct Proved {
    pub guarantee: CatalogueId,
    pub rule: String,
    pub sentence: String,
    pub rows: Vec<String>,
}

impl From<AuditRow> for AuditedRow {
    fn from(AuditRow { id, checked, violations, lacks }: AuditRow) -> Self {
        Self { id: id.into(), checked, violations, lacks }
    }
}

impl From<Finding> for Proved {
    fn from(Finding { guarantee, rule, sentence, rows }: Finding) -> Self {
        Self { guarantee: guarantee.into(), rule, sentence, rows }
    }
}

impl AuditedRow {
    pub(crate) fn status(&self) -> Status {
        match (self.violations, self.checked) {
            (1.., _) => Status::Fail,
            (0, 1..) => Status::Pass,
            (0, 0) => Status::NotApplicable,
        }
    }
}

/// A report and its further rows, as one.
#[derive(Clone, Copy)]
pub struct Audited<'a> {
    /// G1 to G24, and all that belongs to no guarantee.
    pub report: &'a AuditReport,
    /// The rest.
    pub further: Option<&'a FurtherAudit>,
}

impl Audited<'_> {
    pub(crate) fn catalogue(self) -> Catalogue {
        self.further.map(|it| it.catalogue).unwrap_or_default()
    }

    pub(crate) fn rows(self) -> Vec<AuditedRow> {
        let further = self.further.into_iter().flat_map(|it| &it.guarantees).cloned();
        self.report.guarantees.iter().cloned().map(Into::into).chain(further).collect()
    }

    /// The violations that are shown, of every guarantee.
    pub fn findings(self) -> Vec<Proved> {
        let further = self.further.into_iter().flat_map(|it| &it.findings).cloned();
        self.report.findings.iter().cloned().map(Into::into).chain(further).collect()
    }

    pub(crate) fn exit(self) -> Exit {
        let violated = self.rows().iter().any(|row| row.status() == Status::Fail);
        if violated || !self.findings().is_empty() || !self.report.problems.is_empty() {
            Exit::Failure
        } else {
            Exit::Success
        }
    }

    /// The problems that these requirements add.
    pub(crate) fn unmet(self, required: &Selection) -> Vec<Problem> {
        let unmet = self.rows().into_iter().filter(|row| {
            !row.status().is_graded() && required.items.iter().any(|it| it.touches(row.id))
        });
        let beyond = Problem::beyond(self.catalogue(), required);
        unmet.map(|row| Problem::unmet(row.id, &row.lacks)).chain(beyond).collect()
    }
}

impl AuditReport {
    /// How the audit ends.
    pub fn exit(&self) -> Exit {
        Audited { report: self, further: None }.exit()
    }

    /// Adds a problem for each required guarantee that has no evidence.
    pub fn require(&mut self, required: &Selection) {
        self.problems.extend(Audited { report: self, further: None }.unmet(required));
    }
}

impl AuditRow {
    /// `pass` needs evidence: without any, the guarantee is not checkable.
    pub fn status(&self) -> Status {
        AuditedRow::from(self.clone()).status()
    }
}
