//! An audit's report, with all that someone who signs it must be able to see.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;

use crate::audited::{Audited, FurtherAudit};
use crate::reconciliation::Reconciliation;
use crate::{AuditReport, ChainHead};

/// What `ctrlrun audit` read, what happened in the period, and what it found.
#[derive(Debug, Clone, Default)]
pub struct Examination {
    /// The findings.
    pub report: AuditReport,
    /// Those beyond G24.
    pub further: FurtherAudit,
    /// Each file that was read.
    pub inputs: Vec<Input>,
    /// The options that bear on the result, as words of a command.
    pub flags: Vec<String>,
    /// The first receipt of the evidence, whatever the period.
    pub first_receipt: Option<DatedReceipt>,
    /// The last.
    pub last_receipt: Option<DatedReceipt>,
    /// The head that the chain was to hold.
    pub pinned_head: Option<Pin>,
    /// The days that are reported on.
    pub period: Days,
    /// The policies in force in the period, by their first receipt.
    pub timeline: Vec<PolicySpan>,
    /// What the period's receipts add up to.
    pub activity: Activity,
    /// The comparison with a provider's file.
    pub reconciliation: Option<Reconciliation>,
}

impl Examination {
    /// All its rows and findings.
    pub fn audited(&self) -> Audited<'_> {
        Audited { report: &self.report, further: Some(&self.further) }
    }
}

/// A file, by its content.
#[derive(Debug, Clone, Serialize)]
pub struct Input {
    /// What it was to the audit.
    pub role: InputRole,
    /// Its path, or what stands for one.
    pub name: String,
    /// In hexadecimal, as `sha256sum` prints it.
    pub sha256: String,
    /// Whether a writer changed it while it was read, so that the hash identifies nothing.
    pub changed: bool,
}

impl Input {
    /// A file that held still.
    pub fn new(role: InputRole, name: &str, sha256: String) -> Input {
        Input { role, name: name.to_owned(), sha256, changed: false }
    }
}

/// The parts that a file can play.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum InputRole {
    /// The store or the export, or a part of it.
    Store,
    /// `--policy`.
    Policy,
    /// `--authority`.
    Authority,
    /// `--against`.
    Provider,
}

/// Which receipt, and when.
#[derive(Debug, Clone, Serialize)]
pub struct DatedReceipt {
    /// None before the chain.
    pub seq: Option<i64>,
    /// Its id.
    pub id: String,
    /// Its time.
    pub finished_at: Timestamp,
}

/// A head from an earlier audit.
#[derive(Debug, Clone, Serialize)]
pub struct Pin {
    /// As it was given.
    #[serde(flatten)]
    pub head: ChainHead,
    /// What came of looking for it.
    pub result: PinResult,
}

/// What came of looking for a pinned head.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PinResult {
    /// The chain still holds it.
    Holds,
    /// Its receipt is gone, or hashes differently.
    Broken,
    /// The receipts now start after it.
    Unchecked,
}

/// Days in UTC, both included. Either end may be open.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Days {
    /// The first.
    pub from: Option<Date>,
    /// The last.
    pub to: Option<Date>,
}

/// A stretch of receipts that one policy decided in one environment.
#[derive(Debug, Clone, Serialize)]
pub struct PolicySpan {
    /// The time of its first receipt.
    pub from: Timestamp,
    /// The time of its last.
    pub to: Timestamp,
    /// The `seq` of its first receipt.
    pub first_seq: i64,
    /// The `seq` of its last.
    pub last_seq: i64,
    /// How many it has.
    pub receipts: u64,
    /// The hash that they name.
    pub policy_hash: String,
    /// The policy's own label.
    pub policy_version: Option<String>,
    /// The supplied file that has this hash.
    pub policy: Option<String>,
    /// Where it was in force.
    pub environment: String,
    /// `enforce` or `observe`.
    pub mode: &'static str,
}

/// Counts and sums of receipts.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Activity {
    /// The argument that is summed.
    pub amount_argument: String,
    /// By action, outcome and currency.
    pub totals: Vec<Total>,
    /// Receipts of further actions, if there are too many to list.
    pub others: u64,
    /// The weeks that have receipts, in order.
    pub weeks: Vec<Week>,
}

/// How a call ended, as its receipt and any later resolution tell it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It took effect.
    Committed,
    /// It was ambiguous, and was then found to have taken effect.
    ResolvedCommitted,
    /// It is not known whether it took effect.
    Ambiguous,
    /// It was ambiguous, and was then found to have had no effect.
    ResolvedFailed,
    /// It was tried, and had no effect.
    Failed,
    /// The policy or a grant forbade it.
    Denied,
    /// It was a repeat, or lacked a good approval.
    Blocked,
    /// It ran in observe mode.
    Observed,
}

/// The receipts of one action that ended alike.
#[derive(Debug, Clone, Serialize)]
pub struct Total {
    /// The action's name.
    pub action: String,
    /// How they ended.
    pub outcome: Ending,
    /// Their `currency` argument.
    pub currency: Option<String>,
    /// How many there are.
    pub count: u64,
    /// How many of them have an amount.
    pub with_amount: u64,
    /// The exact sum of those amounts. None if there are none, or it is too large to be exact.
    pub sum: Option<String>,
}

/// One week's receipts.
#[derive(Debug, Clone, Serialize)]
pub struct Week {
    /// Its first day.
    pub monday: Date,
    /// How many ended in each way.
    pub outcomes: std::collections::BTreeMap<Ending, u64>,
}
