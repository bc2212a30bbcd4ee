//! The report formats.
//!
//! JSON follows each report's own shape. The others draw a [`Page`], which both reports become, so
//! a new format is one function.

mod html;
mod json;
mod junit;
mod markdown;
mod page;
mod text;
mod wrap;

use page::Page;
pub use text::explanation;
pub use wrap::wrap;

use crate::{AuditReport, Exit, Selection, VerifyReport};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Either report, ready to be written out.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Report {
    /// From `ctrlrun verify`.
    Verify(VerifyReport),
    /// From `ctrlrun audit`.
    Audit(AuditReport),
    /// From `ctrlrun verify --safety-only`, which every format says.
    Safety(VerifyReport),
}

impl From<VerifyReport> for Report {
    fn from(report: VerifyReport) -> Self {
        Self::Verify(report)
    }
}

impl From<AuditReport> for Report {
    fn from(report: AuditReport) -> Self {
        Self::Audit(report)
    }
}

impl Report {
    /// Adds a problem for each required guarantee or scenario that was not graded.
    pub fn require(&mut self, required: &Selection) {
        match self {
            Self::Verify(report) | Self::Safety(report) => report.require(required),
            Self::Audit(report) => report.require(required),
        }
    }

    /// How the run ends.
    pub fn exit(&self) -> Exit {
        match self {
            Self::Verify(report) | Self::Safety(report) => report.exit(),
            Self::Audit(report) => report.exit(),
        }
    }

    /// For a terminal of 100 columns, with the failures last.
    pub fn text(&self, colour: bool) -> String {
        text::render(&self.page(), colour)
    }

    /// For programs.
    pub fn json(&self) -> String {
        match self {
            Self::Verify(report) => json::verify(report, "conformance", &self.page()),
            Self::Safety(report) => json::verify(report, "safety", &self.page()),
            Self::Audit(report) => json::audit(report, &self.page()),
        }
    }

    /// For CI servers: one test case for each guarantee, script and problem.
    pub fn junit(&self) -> String {
        junit::render(&self.page())
    }

    /// For a job summary.
    pub fn markdown(&self) -> String {
        markdown::render(&self.page())
    }

    /// One page that loads nothing and runs no script.
    pub fn html(&self) -> String {
        html::render(&self.page())
    }

    /// A shields.io endpoint file. A partial or inconclusive run earns none.
    pub fn badge(&self) -> Option<String> {
        self.page().badge.as_ref().map(json::pretty)
    }

    fn page(&self) -> Page<'_> {
        match self {
            Self::Verify(report) => Page::of_verify(report),
            Self::Safety(report) => Page::of_safety(report),
            Self::Audit(report) => Page::of_audit(report),
        }
    }
}
