//! Judges a ctrlrun store that it does not trust.
//!
//! ```no_run
//! use ctrlrun_audit::Audit;
//! use ctrlrun_kernel::Policy;
//!
//! let audit = Audit::new().policy(Policy::from_path("ctrlrun.yaml")?);
//! for finding in audit.file(".ctrlrun/state.db")?.findings {
//!     println!("{}: {}", finding.guarantee, finding.sentence);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! One thread reads each table once, in one snapshot. Others turn the rows into small facts, filed
//! by action, effect key, approval, scope and place in the chain. The rules then see one such group
//! at a time, so memory does not grow with the store.

mod case;
mod error;
mod findings;
mod groups;
mod intake;
mod json;
mod limits;
mod reading;
mod receipt;
mod revisions;
mod rules;
mod source;
mod words;

use std::io::BufRead;
use std::path::Path;

use ctrlrun_kernel::{Digest, Policy};
use ctrlrun_reports::{AuditReport, ChainHead, Problem, ProblemKind, Source};
use jiff::Timestamp;

use case::Case;
pub use error::AuditError;
use rules::chain::Walked;
use source::{Opened, Store};

/// How often a SQLite file that changed under the reader is read again.
const ATTEMPTS: usize = 8;

type Progress = dyn Fn(u64, Option<u64>) + Send + Sync;

/// An audit's settings. Its methods block, so an async program calls them on a thread of their own.
#[derive(Default)]
pub struct Audit {
    policies: Vec<Policy>,
    expected_head: Option<ChainHead>,
    progress: Option<Box<Progress>>,
    is_at_rest: bool,
}

impl Audit {
    /// An audit of the evidence alone.
    pub fn new() -> Audit {
        Audit::default()
    }

    /// Adds a policy. It is applied to the receipts that name it by hash.
    #[must_use]
    pub fn policy(mut self, policy: Policy) -> Audit {
        self.policies.push(policy);
        self
    }

    /// Demands that the chain still holds a head that an earlier audit reported.
    #[must_use]
    pub fn expect_head(self, seq: i64, hash: Digest) -> Audit {
        Audit { expected_head: Some(ChainHead { seq, hash: hash.to_string() }), ..self }
    }

    /// Calls `progress` with the rows read so far, and about how many there are, if that is known.
    #[must_use]
    pub fn on_progress(self, progress: impl Fn(u64, Option<u64>) + Send + Sync + 'static) -> Audit {
        Audit { progress: Some(Box::new(progress)), ..self }
    }

    /// Says that nobody is writing to the store, so that a missing receipt is not waited for.
    #[must_use]
    pub fn at_rest(self) -> Audit {
        Audit { is_at_rest: true, ..self }
    }

    /// Audits a SQLite store or a JSON lines export, whichever the file is.
    ///
    /// Do not call it in a process that has the same SQLite file open: on Unix, closing a file drops
    /// all of the process's locks on it.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<AuditReport, AuditError> {
        let location = path.as_ref().display().to_string();
        match source::open(path.as_ref())? {
            Opened::Store(store) => self.store(&store, "sqlite", &location),
            Opened::Export(input) => self.export(input, &location),
        }
    }

    /// Audits the schema that the URL's `ctrlrun_schema` names, or `public`.
    pub fn postgres(&self, url: &str) -> Result<AuditReport, AuditError> {
        let (store, shown) = Store::postgres(url)?;
        self.store(&store, "postgres", &shown)
    }

    /// Audits receipts in JSON lines. `name` stands for them in the report.
    pub fn export(&self, mut input: impl BufRead, name: &str) -> Result<AuditReport, AuditError> {
        let started = Timestamp::now();
        let mut case = Case::new(self, true, started.into());
        case.take_in(0, |sink| source::export::scan(&mut input, sink))?;
        let walked = case.judge()?;
        Ok(report(case, walked, started, "jsonl", name))
    }

    fn store(&self, store: &Store, kind: &str, location: &str) -> Result<AuditReport, AuditError> {
        let started = Timestamp::now();
        for _ in 0..ATTEMPTS {
            let mut snapshot = match store.snapshot() {
                Err(AuditError::Unsteady) => continue,
                opened => opened?,
            };
            let mut case = Case::new(self, false, started.into());
            let read = reading::read(&mut case, &mut *snapshot);
            if !snapshot.held_still() {
                continue;
            }
            read?;
            let may_be_live = !self.is_at_rest && snapshot.may_be_live();
            drop(snapshot);

            let walked = case.judge()?;
            if may_be_live {
                reading::look_again(&case, store, walked.end.seq);
            }
            case.outcomes.judge(&case);
            return Ok(report(case, walked, started, kind, location));
        }
        Err(AuditError::Unsteady)
    }

    fn report_progress(&self, done: u64, expected: u64) {
        if let Some(progress) = &self.progress {
            progress(done, (expected > 0).then_some(expected));
        }
    }
}

fn report(case: Case, walked: Walked, started: Timestamp, kind: &str, name: &str) -> AuditReport {
    let head = walked.head();
    let unchecked =
        |message| Problem { kind: ProblemKind::UncheckedHead, id: "G11".into(), message };
    let mut report = AuditReport {
        started_at: started,
        finished_at: Timestamp::now(),
        source: Source { kind: kind.to_owned(), location: name.to_owned(), rows: case.rows },
        policies: case.revisions.summary(),
        head,
        limits: limits::general(case.is_export),
        problems: walked.pin_unchecked.map(unchecked).into_iter().collect(),
        ..AuditReport::default()
    };
    case.findings.write(&mut report, |guarantee| limits::lacks(guarantee, case.is_export));
    report
}
