//! All that one audit can be asked for.

use std::str::FromStr;
use std::sync::Arc;

use ctrlrun_kernel::Policy;
use ctrlrun_kernel::retention::AnchorProvider;
use ctrlrun_reports::internal::Days;
use ctrlrun_reports::{Catalogue, ChainHead};

use crate::findings::kinds::Remark;
use crate::reconcile::provider::Provider;
use crate::time::Period;
use crate::workpapers::sample::Sample;

type Progress = dyn Fn(u64, Option<u64>) + Send + Sync;

/// An audit's settings.
#[derive(Default)]
pub struct Settings {
    /// Each is applied to the receipts that name it by hash.
    pub policies: Vec<Policy>,
    /// A head that the chain must still hold.
    pub expected_head: Option<ChainHead>,
    /// The guarantees that get a row.
    pub catalogue: Catalogue,
    /// Whom to show the store's anchors to.
    pub anchors: Option<Arc<dyn AnchorProvider>>,
    /// Told the rows read so far, and about how many there are, if that is known.
    pub progress: Option<Box<Progress>>,
    /// Whether nobody is writing to the store, so that a missing receipt is not waited for.
    pub is_at_rest: bool,
    /// Whether to leave the evidence unhashed, for a caller that has nowhere to show a digest.
    pub skips_digests: bool,
    /// The days that are reported on.
    pub days: Days,
    /// The argument that is summed, listed and compared. By default `amount`.
    pub amount_argument: Option<String>,
    /// A file to reconcile with.
    pub provider: Option<Provider>,
    /// The notes that fail the run.
    pub fail_on: Vec<NoteKinds>,
    /// Whether to keep the lines of the workpapers.
    pub keeps_papers: bool,
    /// A sample to draw for them.
    pub sample: Option<Sample>,
}

impl Settings {
    pub(crate) fn period(&self) -> Period {
        Period::new(self.days.from, self.days.to)
    }

    pub(crate) fn amount_argument(&self) -> &str {
        self.amount_argument.as_deref().unwrap_or("amount")
    }
}

/// One kind of note, or a name for several.
#[derive(Clone, Debug)]
pub struct NoteKinds {
    /// In its one spelling.
    pub name: String,
    remarks: Vec<Remark>,
}

impl NoteKinds {
    pub(crate) fn includes(&self, kind: &str) -> bool {
        self.remarks.iter().any(|remark| remark.wording().0 == kind)
    }
}

impl FromStr for NoteKinds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let kinds = Remark::ALL.iter().map(|remark| (*remark, remark.wording().0));
        let remarks: Vec<_> = match name.as_str() {
            "all" => Remark::ALL.to_vec(),
            "unknown_outcome" => vec![Remark::Ambiguous, Remark::LapsedLease, Remark::InFlight],
            _ => kinds.clone().filter(|(_, kind)| *kind == name).map(|(it, _)| it).collect(),
        };
        if remarks.is_empty() {
            let kinds: Vec<_> = kinds.map(|(_, kind)| kind).collect();
            return Err(format!("the kinds are all, unknown_outcome, {}", kinds.join(", ")));
        }
        Ok(NoteKinds { name, remarks })
    }
}
