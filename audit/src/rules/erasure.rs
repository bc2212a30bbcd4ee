//! G11: outcomes whose receipts are gone.
//!
//! A crash loses one receipt. Three in a row are an erasure, unless a prune took them or they are
//! still being written.

use std::collections::HashSet;
use std::sync::Mutex;

use super::actions::Stamp;
use crate::case::Case;
use crate::findings::{Remark, Rule};
use crate::groups::lock;
use crate::words::{Numbered, Time};

const ERASURE_FROM: usize = 3;

/// A writer that waits for the lock between its event and its receipt is overtaken by others. So
/// the events of pruned receipts can lie among those of the first few kept, but not for long.
const OVERTAKEN_RECEIPTS: i64 = 8;
const OVERTAKEN_FOR: i64 = 10 * Time::SECOND;

#[derive(Default)]
pub struct Outcomes {
    /// The id of every outcome event.
    all: Mutex<Vec<i64>>,
    unreceipted: Mutex<Vec<(Stamp, Box<str>)>>,
    kept: Mutex<Kept>,
}

/// How far the events of the first receipts after a prune reach.
#[derive(Default)]
struct Kept {
    first: Option<i64>,
    first_few: Option<i64>,
}

impl Outcomes {
    /// Takes an action's outcome events, and how many of its receipts record one.
    pub fn add(&self, case: &Case, action: &str, events: &[Stamp], receipts: usize) {
        lock(&self.all).extend(events.iter().map(|event| event.id));
        let Some(missing @ 1..) = events.len().checked_sub(receipts) else { return };
        // A prune takes an action's first receipts, and anything else its last.
        let kept_from = case.first_kept.get();
        let pruned = events[..missing].iter().filter(|event| Some(&event.at) < kept_from).count();
        let lost = events[receipts + pruned..].iter().map(|event| (*event, action.into()));
        lock(&self.unreceipted).extend(lost);
    }

    pub fn receipt_seen(&self, case: &Case, seq: Option<i64>, last_event: Option<Stamp>) {
        let (Some(seq), Some(first)) = (seq, case.retention.first_kept_seq()) else { return };
        if (first..first.saturating_add(OVERTAKEN_RECEIPTS)).contains(&seq) {
            let (kept, id) = (&mut *lock(&self.kept), last_event.map(|event| event.id));
            kept.first_few = kept.first_few.max(id);
            if seq == first {
                kept.first = id;
            }
        }
    }

    /// Whether the receipt of this event's action may have been pruned.
    pub fn may_be_pruned(&self, case: &Case, event: Stamp) -> bool {
        let Some(&kept_from) = case.first_kept.get() else { return false };
        let Kept { first, first_few } = *lock(&self.kept);
        let overtook = Some(event.id) < first_few && event.at < kept_from.plus(OVERTAKEN_FOR);
        match first {
            Some(first) => event.id < first || event.at < kept_from || overtook,
            // The receipt of a prune has no events.
            None => event.at.to_millis() <= kept_from,
        }
    }

    /// The outcomes that have no receipt, in unbroken runs.
    pub fn runs(&self, case: &Case) -> Vec<Vec<i64>> {
        let mut lost: Vec<_> = lock(&self.unreceipted).iter().map(|(event, _)| *event).collect();
        lost.retain(|event| !self.may_be_pruned(case, *event));
        lost.sort_unstable();
        let mut all = lock(&self.all);
        all.sort_unstable();
        let rank = |event: &Stamp| all.partition_point(|id| *id < event.id);
        let runs = lost.chunk_by(|a, b| rank(b) <= rank(a) + 1);
        runs.map(|run| run.iter().map(|event| event.id).collect()).collect()
    }

    pub fn suggests_erasure(&self, case: &Case) -> bool {
        self.runs(case).iter().any(|run| run.len() >= ERASURE_FROM)
    }

    /// Forgets the outcomes of actions whose receipts have arrived since the snapshot.
    pub fn arrived(&self, actions: &HashSet<&str>) {
        lock(&self.unreceipted).retain(|(_, action)| !actions.contains(&**action));
    }

    pub fn judge(&self, case: &Case) {
        for run in self.runs(case) {
            if let [first, .., last] = run[..]
                && run.len() >= ERASURE_FROM
            {
                let sentence = format!(
                    "{} actions in a row ended, from event {first} to event {last}, and none has \
                     a receipt",
                    run.len()
                );
                let rows = [first, last].map(|id| Numbered("event", id));
                case.findings.violation(Rule::Erased, first, &[&rows[0], &rows[1]], sentence);
            } else {
                run.iter().for_each(|id| {
                    case.findings.note(Remark::NoReceipt, *id, &Numbered("event", *id))
                });
            }
        }
    }
}
