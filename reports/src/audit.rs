//! The result of auditing a store.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::{GuaranteeId, Problem};

/// Everything that `ctrlrun audit` found.
#[derive(Debug, Clone, Default)]
pub struct AuditReport {
    /// When the audit began.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Timestamp,
    /// What was read.
    pub source: Source,
    /// The policies supplied.
    pub policies: Vec<AuditedPolicy>,
    /// The end of the receipt chain, to keep for the next audit.
    pub head: Option<ChainHead>,
    /// One row for each of G1 to G24, in order.
    pub guarantees: Vec<AuditRow>,
    /// The violations that are shown. The rows count all of them.
    pub findings: Vec<Finding>,
    /// What needs a person and fails nothing.
    pub notes: Vec<Note>,
    /// What an audit cannot see, a sentence each.
    pub limits: Vec<String>,
    /// What else fails the run.
    pub problems: Vec<Problem>,
}

/// The evidence that was read.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Source {
    /// `sqlite`, `postgres` or `jsonl`.
    pub kind: String,
    /// Its path, or its URL without the password.
    pub location: String,
    /// How many rows each table had.
    pub rows: BTreeMap<String, u64>,
}

/// A policy that receipts were checked against.
#[derive(Debug, Clone, Default, Serialize)]
pub struct AuditedPolicy {
    /// Where it was read from.
    pub path: String,
    /// How many receipts name it by hash.
    pub receipts: u64,
}

/// The last link of a chain.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct ChainHead {
    /// Its position.
    pub seq: i64,
    /// Its hash.
    pub hash: String,
}

/// What the evidence says of one guarantee.
#[derive(Debug, Clone)]
pub struct AuditRow {
    /// Which guarantee.
    pub id: GuaranteeId,
    /// How many records its rules could be tried on.
    pub checked: u64,
    /// How many violations they found, shown or not.
    pub violations: u64,
    /// Why it is not checkable; shown only when nothing was checked.
    pub lacks: String,
}

/// A violation that the evidence proves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The guarantee that forbids it.
    pub guarantee: GuaranteeId,
    /// The stable name of the rule that found it.
    pub rule: String,
    /// What happened, fit to quote.
    pub sentence: String,
    /// The rows that prove it, such as `receipt 12`.
    pub rows: Vec<String>,
}

/// Something worth telling that fails nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Note {
    /// The stable name of its sort.
    pub kind: String,
    /// What was seen, with the count.
    pub sentence: String,
    /// How many records it covers.
    pub count: u64,
    /// The first few of them.
    pub rows: Vec<String>,
}
