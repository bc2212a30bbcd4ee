//! The report formats.
//!
//! JSON follows each report's own shape. The others draw a [`Page`], which both reports become, so
//! a new format is one function.

mod chart;
mod columns;
mod examined;
mod explored;
mod html;
mod json;
mod junit;
mod markdown;
mod markup;
mod numbers;
mod overview;
mod page;
mod text;
mod wrap;

use std::io;

pub use columns::WORKER_LANES;
use page::Page;
pub use text::explanation;
pub use wrap::wrap;

use crate::examination::Examination;
use crate::{AuditReport, Exit, Exploration, Selection, VerifyReport};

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
    /// From `ctrlrun verify --gate`, at the safety level. Its `policy` is the gate file.
    Gate(VerifyReport),
    /// From `ctrlrun verify --explore`, at either level. [`Report::explored`] makes one.
    #[non_exhaustive]
    Explored {
        /// The grade, with the rows of the explored checks among its scenarios.
        report: Box<Report>,
        /// What the histories covered.
        exploration: Exploration,
    },
    /// From the `audit` command, which says more than the library's report holds.
    #[doc(hidden)]
    Examined(Box<Examination>),
}

impl From<Examination> for Report {
    fn from(examined: Examination) -> Self {
        Self::Examined(Box::new(examined))
    }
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
    /// Has every format say what was explored, in place of any earlier exploration. An audit plays
    /// no histories, so its report is left as it is.
    #[must_use]
    pub fn explored(self, exploration: Exploration) -> Self {
        match self {
            Self::Audit(_) | Self::Examined(_) => self,
            Self::Explored { report, .. } => Self::Explored { report, exploration },
            Self::Verify(_) | Self::Safety(_) | Self::Gate(_) => {
                Self::Explored { report: Box::new(self), exploration }
            }
        }
    }

    /// Adds a problem for each required guarantee or scenario that was not graded.
    pub fn require(&mut self, required: &Selection) {
        match self {
            Self::Verify(report) | Self::Safety(report) | Self::Gate(report) => {
                report.require(required)
            }
            Self::Audit(report) => report.require(required),
            Self::Examined(examined) => examined.report.require(required),
            Self::Explored { report, .. } => report.require(required),
        }
    }

    /// How the run ends.
    pub fn exit(&self) -> Exit {
        match self {
            Self::Verify(report) | Self::Safety(report) | Self::Gate(report) => report.exit(),
            Self::Audit(report) => report.exit(),
            Self::Examined(examined) => examined.report.exit(),
            Self::Explored { report, .. } => report.exit(),
        }
    }

    /// For a terminal of 100 columns, with the failures last.
    pub fn text(&self, colour: bool) -> String {
        text::render(&self.page(), colour)
    }

    /// For programs.
    pub fn json(&self) -> String {
        let mut bytes = Vec::new();
        write_json(self, &mut bytes).expect("every key of a report is a string");
        String::from_utf8(bytes).expect("JSON is UTF-8")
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

    fn write_json(&self, page: &Page, out: &mut dyn io::Write) -> io::Result<()> {
        match self {
            Self::Verify(report) => json::verify(report, "conformance", page, out),
            Self::Safety(report) | Self::Gate(report) => json::verify(report, "safety", page, out),
            Self::Audit(report) => json::audit(report, page, out),
            Self::Examined(examined) => json::audit(&examined.report, page, out),
            Self::Explored { report, .. } => report.write_json(page, out),
        }
    }

    fn page(&self) -> Page<'_> {
        match self {
            Self::Verify(report) => Page::of_verify(report),
            Self::Safety(report) => Page::of_safety(report),
            Self::Gate(report) => Page::of_gate(report),
            Self::Audit(report) => Page::of_audit(report),
            Self::Examined(examined) => Page::of_examination(examined),
            Self::Explored { report, exploration } => report.page().with(exploration),
        }
    }
}

/// Writes what [`Report::json`] gives, which can be too large to hold in memory.
pub fn write_json(report: &Report, out: &mut dyn io::Write) -> io::Result<()> {
    report.write_json(&report.page(), out)
}

/// What a report is about and what it comes to, as labelled lines.
pub fn facts(report: &Report) -> Vec<(&'static str, String)> {
    let page = report.page();
    let framing = [("version", page.byline()), ("result", page.long_summary())];
    framing.into_iter().chain(page.facts).collect()
}
