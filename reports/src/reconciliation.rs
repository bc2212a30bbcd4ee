//! Where a provider's records and the gate's part ways.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZero;

use serde::Serialize;

/// A provider's file, held against the effects.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Reconciliation {
    /// Its path.
    pub file: String,
    /// How many rows of data it has.
    pub rows: u64,
    /// How many of them were left out, by their status.
    pub other_statuses: BTreeMap<String, u64>,
    /// How many rows of totals were passed over.
    pub total_rows: u64,
    /// How many keys of the period both sides have once.
    pub matched: u64,
    /// For how many keys the amounts were compared. None if they were not to be.
    pub amounts_compared: Option<u64>,
    /// The commands that record what the file shows of unknown outcomes.
    pub resolve: Vec<String>,
    /// By kind, and then by key.
    #[serde(skip)]
    pub differences: Vec<Difference>,
}

/// One key on which the two sides differ. There may be a million, so it is kept small.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Difference {
    /// How they differ.
    pub kind: DifferenceKind,
    /// The effect key.
    pub key: Box<str>,
    /// The first line of the file that has it.
    #[serde(skip)]
    pub line: Option<NonZero<u32>>,
    /// What each side says.
    #[serde(skip)]
    pub detail: Cow<'static, str>,
}

/// The ways in which the two sides can differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    /// The provider has it, and the gate did not let it happen.
    Ungated,
    /// The provider has it more than once.
    Repeated,
    /// The gate committed it, and the provider does not have it.
    Missing,
    /// Both have it, with different amounts.
    AmountDiffers,
    /// Its outcome is unknown to the gate, and the provider has it.
    Acted,
    /// Its outcome is unknown to the gate, and the provider does not have it.
    NotActed,
}

impl DifferenceKind {
    /// As JSON spells it.
    pub fn name(self) -> &'static str {
        ["ungated", "repeated", "missing", "amount_differs", "acted", "not_acted"][self as usize]
    }

    /// Whether it fails the run.
    pub fn fails(self) -> bool {
        self < DifferenceKind::Acted
    }

    /// What the keys of this kind are, for someone who is not an engineer.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Ungated => {
                "Carried out by the provider, though the gate has no record of letting it happen"
            }
            Self::Repeated => "Carried out by the provider more than once",
            Self::Missing => "Recorded by the gate as done, and absent from the provider's file",
            Self::AmountDiffers => "Carried out for another amount than the gate allowed",
            Self::Acted => {
                "Outcome unknown to the gate; the provider's file shows that it happened"
            }
            Self::NotActed => "Outcome unknown to the gate; the provider's file does not have it",
        }
    }
}

impl Reconciliation {
    /// The differences of each kind that there are any of.
    pub fn by_kind(&self) -> impl Iterator<Item = (DifferenceKind, &[Difference])> {
        self.differences.chunk_by(|a, b| a.kind == b.kind).map(|same| (same[0].kind, same))
    }
}
