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
pub use text::{explanation, explanation_of};
pub use wrap::wrap;

use crate::audited::Audited;
use crate::examination::Examination;
use crate::grade::Grade;
use crate::{AuditReport, Exit, Exploration, Further, Problem, Selection, VerifyReport};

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
    /// A grade, with what it says of the guarantees beyond G24. [`Report::extended`] makes one.
    #[non_exhaustive]
    Extended {
        /// The grade of G1 to G24.
        report: Box<Report>,
        /// The rest.
        further: Further,
    },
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
            _ => Self::Explored { report: Box::new(self), exploration },
        }
    }

    /// Has every format show these rows too, in place of any that were added earlier. The report
    /// of an audit is left as it is.
    #[must_use]
    pub fn extended(self, further: Further) -> Self {
        match self {
            Self::Audit(_) | Self::Examined(_) => self,
            Self::Explored { report, exploration } => {
                report.extended(further).explored(exploration)
            }
            Self::Extended { report, .. } => Self::Extended { report, further },
            _ => Self::Extended { report: Box::new(self), further },
        }
    }

    /// Adds a problem for each required guarantee or scenario that was not graded.
    pub fn require(&mut self, required: &Selection) {
        let unmet = match self.judged(None) {
            Judged::Grade(grade, _) => grade.unmet(required),
            Judged::Audit(audited) => audited.unmet(required),
        };
        self.problems().extend(unmet);
    }

    /// How the run ends.
    pub fn exit(&self) -> Exit {
        match self.judged(None) {
            Judged::Grade(grade, _) => grade.exit(),
            Judged::Audit(audited) => audited.exit(),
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
        junit::render(&self.page(), None)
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

    fn problems(&mut self) -> &mut Vec<Problem> {
        match self {
            Self::Verify(it) | Self::Safety(it) | Self::Gate(it) => &mut it.problems,
            Self::Audit(it) => &mut it.problems,
            Self::Examined(examined) => &mut examined.report.problems,
            Self::Explored { report, .. } | Self::Extended { report, .. } => report.problems(),
        }
    }

    fn judged<'a>(&'a self, further: Option<&'a Further>) -> Judged<'a> {
        match self {
            Self::Verify(report) => Judged::Grade(Grade { report, further }, "conformance"),
            Self::Safety(report) | Self::Gate(report) => {
                Judged::Grade(Grade { report, further }, "safety")
            }
            Self::Audit(report) => Judged::Audit(Audited { report, further: None }),
            Self::Examined(examined) => Judged::Audit(examined.audited()),
            Self::Explored { report, .. } => report.judged(further),
            Self::Extended { report, further } => report.judged(Some(further)),
        }
    }

    fn page(&self) -> Page<'_> {
        self.page_with(None)
    }

    fn page_with<'a>(&'a self, further: Option<&'a Further>) -> Page<'a> {
        match self {
            Self::Verify(report) => Page::of_verify(Grade { report, further }),
            Self::Safety(report) => Page::of_safety(Grade { report, further }),
            Self::Gate(report) => Page::of_gate(Grade { report, further }),
            Self::Audit(report) => Page::of_audit(Audited { report, further: None }),
            Self::Examined(examined) => Page::of_examination(examined),
            Self::Explored { report, exploration } => report.page_with(further).with(exploration),
            Self::Extended { report, further } => report.page_with(Some(further)),
        }
    }
}

/// The rows of a report, whatever wraps them.
enum Judged<'a> {
    /// With its level.
    Grade(Grade<'a>, &'static str),
    Audit(Audited<'a>),
}

/// Writes what [`Report::json`] gives, which can be too large to hold in memory.
pub fn write_json(report: &Report, out: &mut dyn io::Write) -> io::Result<()> {
    match report.judged(None) {
        Judged::Grade(grade, level) => json::verify(grade, level, &report.page(), out),
        Judged::Audit(audited) => json::audit(audited, &report.page(), out),
    }
}

/// What [`Report::junit`] gives, with `label` in every name, so that a server keeps two runs apart.
pub fn labelled_junit(report: &Report, label: Option<&str>) -> String {
    junit::render(&report.page(), label)
}

/// What a report is about and what it comes to, as labelled lines.
pub fn facts(report: &Report) -> Vec<(&'static str, String)> {
    let page = report.page();
    let framing = [("version", page.byline()), ("result", page.long_summary())];
    framing.into_iter().chain(page.facts).collect()
}
