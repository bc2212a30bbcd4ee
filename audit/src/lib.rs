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
//! One thread reads each table once, in one snapshot (`source`). Others turn the rows into small
//! facts (`facts`), filed by action, effect key, approval, scope and place in the chain. The rules
//! (`rules`) then see one such group at a time and return what they find (`findings`), so memory
//! does not grow with the store. `pipeline` runs these steps, and nothing imports it.

mod activity;
mod error;
mod facts;
mod findings;
mod groups;
mod json;
mod limits;
mod pipeline;
mod reconcile;
mod rules;
mod settings;
mod source;
mod time;
mod timeline;
mod words;
mod workpapers;

use std::io::BufRead;
use std::path::Path;

use ctrlrun_kernel::{Digest, Policy};
use ctrlrun_reports::{AuditReport, ChainHead};

pub use error::AuditError;
use settings::Settings;
use source::evidence::Evidence;

/// What only the sibling crates use. No release promises any of it.
#[doc(hidden)]
pub mod internal {
    pub use crate::findings::kinds::is_cross_check;
    pub use crate::pipeline::examine::examine;
    pub use crate::reconcile::dates::parse_day;
    pub use crate::reconcile::provider::*;
    pub use crate::reconcile::template::KeyTemplate;
    pub use crate::settings::{NoteKinds, Settings};
    pub use crate::source::evidence::Evidence;
    pub use crate::workpapers::sample::Sample;
    pub use crate::workpapers::sheet::paths as workpaper_paths;
}

/// An audit's settings. Its methods block, so an async program calls them on a thread of their own.
pub struct Audit(Settings);

impl Default for Audit {
    fn default() -> Audit {
        Audit(Settings { skips_digests: true, ..Settings::default() })
    }
}

impl Audit {
    /// An audit of the evidence alone.
    pub fn new() -> Audit {
        Audit::default()
    }

    /// Adds a policy. It is applied to the receipts that name it by hash.
    #[must_use]
    pub fn policy(mut self, policy: Policy) -> Audit {
        self.0.policies.push(policy);
        self
    }

    /// Demands that the chain still holds a head that an earlier audit reported.
    #[must_use]
    pub fn expect_head(self, seq: i64, hash: Digest) -> Audit {
        Audit(Settings { expected_head: Some(ChainHead { seq, hash: hash.to_string() }), ..self.0 })
    }

    /// Calls `progress` with the rows read so far, and about how many there are, if that is known.
    #[must_use]
    pub fn on_progress(self, progress: impl Fn(u64, Option<u64>) + Send + Sync + 'static) -> Audit {
        Audit(Settings { progress: Some(Box::new(progress)), ..self.0 })
    }

    /// Says that nobody is writing to the store, so that a missing receipt is not waited for.
    #[must_use]
    pub fn at_rest(self) -> Audit {
        Audit(Settings { is_at_rest: true, ..self.0 })
    }

    /// Audits a SQLite store or a JSON lines export, whichever the file is. It may be compressed
    /// with gzip, or lie in a folder or a zip file.
    ///
    /// Do not call it in a process that has the same SQLite file open: on Unix, closing a file drops
    /// all of the process's locks on it.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<AuditReport, AuditError> {
        self.run(Evidence::path(path.as_ref())?)
    }

    /// Audits the schema that the URL's `ctrlrun_schema` names, or `public`.
    pub fn postgres(&self, url: &str) -> Result<AuditReport, AuditError> {
        self.run(Evidence::postgres(url)?)
    }

    /// Audits receipts in JSON lines. `name` stands for them in the report.
    pub fn export(&self, input: impl BufRead, name: &str) -> Result<AuditReport, AuditError> {
        self.run(Evidence::export(input, name))
    }

    fn run(&self, evidence: Evidence) -> Result<AuditReport, AuditError> {
        pipeline::examine::examine(&self.0, evidence).map(|(examined, _)| examined.report)
    }
}
