//! The receipt chain: each receipt holds the hash of the one before, and the head holds the last.

use serde_json::Value;

use crate::names::spelled;
use crate::store::{Head, ReceiptRow};
use crate::{Digest, Outcome, Receipt, document, json, time};

/// Links a receipt to the head, moves the head, and returns the row to store.
pub fn seal(head: &mut Head, receipt: &mut Receipt) -> ReceiptRow {
    seal_as(head, receipt, Receipt::to_json)
}

/// The same, for a receipt whose text is this.
pub fn seal_as(head: &mut Head, receipt: &mut Receipt, text: fn(&Receipt) -> String) -> ReceiptRow {
    head.seq = head.seq.saturating_add(1);
    receipt.seq = head.seq;
    receipt.prev_hash = std::mem::take(&mut head.hash);
    let json = text(receipt);
    head.hash = Digest::of(json.as_bytes()).to_string();
    ReceiptRow {
        id: receipt.id.clone(),
        action_id: Some(receipt.action.id.clone()),
        effect_key: receipt.effect_key.clone(),
        result: Some(receipt.result.as_str().to_owned()),
        json,
        at: Some(receipt.finished_at),
        seq: Some(receipt.seq),
        prev_hash: Some(receipt.prev_hash.clone()),
        hash: Some(head.hash.clone()),
    }
}

spelled! {
    /// A way in which a chain can be broken.
    #[non_exhaustive]
    BreakKind {
        /// Some receipts have no place in the chain.
        Unchained = "unchained",
        /// A receipt is gone.
        Missing = "missing",
        /// A receipt is unreadable, or is not the one that was hashed.
        ContentAltered = "content_altered",
        /// A receipt's hash is gone.
        HashMissing = "hash_missing",
        /// A receipt does not follow the one before it.
        LinkBroken = "link_broken",
        /// The head is not the last receipt.
        HeadMismatch = "head_mismatch",
    }
}

/// One break in the chain.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Break {
    /// What is wrong.
    pub kind: BreakKind,
    /// Where.
    pub seq: Option<i64>,
    /// The same, as a sentence.
    pub detail: String,
}

/// What a walk of the whole chain found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChainReport {
    /// Receipts that have a place in the chain and no break.
    pub verified: u64,
    /// Receipts that have a place in the chain.
    pub chained: u64,
    /// Receipts that have none.
    pub unchained: u64,
    /// The stored head.
    pub head: Option<Head>,
    /// The breaks, in the order of the walk.
    pub breaks: Vec<Break>,
}

impl ChainReport {
    /// Whether there is no break.
    pub fn is_whole(&self) -> bool {
        self.breaks.is_empty()
    }
}

/// A walk over receipts in the order of `seq`.
#[derive(Debug)]
pub struct Walk {
    last_seq: i64,
    /// `None` after a row that has no hash to recompute.
    last_hash: Option<String>,
    report: ChainReport,
}

impl Walk {
    /// A walk from the genesis, or from the checkpoint that a prune left.
    pub fn new(checkpoint: Option<Head>) -> Self {
        let start = checkpoint.unwrap_or_else(Head::genesis);
        Self { last_seq: start.seq, last_hash: Some(start.hash), report: ChainReport::default() }
    }

    /// Checks the next row.
    pub fn push(&mut self, row: &ReceiptRow) {
        let Some(seq) = row.seq else {
            self.report.unchained += 1;
            return;
        };
        self.report.chained += 1;
        let expected = self.last_seq.saturating_add(1);
        if seq != expected {
            self.found(BreakKind::Missing, expected, &format!("is absent; the next is {seq}"));
        }
        let breaks = self.report.breaks.len();
        let previous = self.last_hash.take();
        self.last_seq = seq;
        let document = document::parse(&row.json).filter(is_readable);
        let Some((hash, document)) = document.and_then(|it| Some((json::hash(&it).ok()?, it)))
        else {
            return self.found(BreakKind::ContentAltered, seq, "is not a readable receipt");
        };
        let hash = hash.to_string();
        match &row.hash {
            None => self.found(BreakKind::HashMissing, seq, "has no stored hash"),
            Some(stored) if *stored != hash => {
                self.found(BreakKind::ContentAltered, seq, "does not match its stored hash");
            }
            Some(_) => {}
        }
        if previous.is_none() || document["prev_hash"].as_str() != previous.as_deref() {
            self.found(BreakKind::LinkBroken, seq, "does not link to the receipt before it");
        }
        self.last_hash = Some(hash);
        self.report.verified += u64::from(self.report.breaks.len() == breaks);
    }

    /// The recomputed hash of the last row, unless it is unreadable.
    pub fn last_hash(&self) -> Option<&str> {
        self.last_hash.as_deref()
    }

    /// Takes the breaks found so far out of the report.
    pub fn take_breaks(&mut self) -> Vec<Break> {
        std::mem::take(&mut self.report.breaks)
    }

    /// Compares the head with the last row.
    pub fn finish(self, head: Option<Head>) -> ChainReport {
        let mut report = self.report;
        if report.unchained > 0 {
            let detail = format!("{} receipts have no seq", report.unchained);
            report.breaks.insert(0, Break { kind: BreakKind::Unchained, seq: None, detail });
        }
        let last = self.last_hash.map(|hash| Head { seq: self.last_seq, hash });
        if head.is_none() || head != last {
            report.breaks.push(Break {
                kind: BreakKind::HeadMismatch,
                seq: head.as_ref().map(|head| head.seq),
                detail: format!("the head does not match the last receipt, {}", self.last_seq),
            });
        }
        ChainReport { head, ..report }
    }

    fn found(&mut self, kind: BreakKind, seq: i64, what: &str) {
        let detail = format!("receipt {seq} {what}");
        self.report.breaks.push(Break { kind, seq: Some(seq), detail });
    }
}

fn is_readable(document: &Value) -> bool {
    const KEYS: &str = "receipt_id action_id action action_hash resource arguments environment \
                        decision_reason approval_id approver effect_key attempt error";
    let text = |key: &str| document[key].as_str();
    let is_time = |key| text(key).and_then(time::parse).is_some();
    let controls = &document["controls"];
    KEYS.split_whitespace().all(|key| document.get(key).is_some())
        && matches!(text("decision"), Some("allow" | "approve" | "deny"))
        && text("result").and_then(Outcome::parse).is_some()
        && is_time("started_at")
        && is_time("finished_at")
        && document["principal"]["agent"].as_str().is_some_and(|agent| !agent.is_empty())
        && (controls.is_null()
            || controls.as_array().is_some_and(|ids| ids.iter().all(Value::is_string)))
}
