//! Which outcome events have no receipt, and which of those a prune explains.

use std::collections::HashSet;

use super::action::Action;
use super::event::Kind;
use super::known::Known;
use crate::time::{Stamp, Time};

/// A writer that waits for the lock between its event and its receipt is overtaken by others. So
/// the events of pruned receipts can lie among those of the first few kept, but not for long.
const OVERTAKEN_RECEIPTS: i64 = 8;
pub const OVERTAKEN_FOR: i64 = 10 * Time::SECOND;

#[derive(Default)]
pub struct Outcomes {
    /// The id of every outcome event.
    all: Vec<i64>,
    unreceipted: Vec<(Stamp, Box<str>)>,
    /// When the first receipt after a prune was finished.
    kept_from: Option<Time>,
    /// How far the events of that receipt reach, and those of the first few.
    first: Option<i64>,
    first_few: Option<i64>,
}

impl Outcomes {
    pub fn add(&mut self, known: &Known, action: &Action) {
        let start = self.all.len();
        self.all.extend(action.endings().map(|event| event.id));
        self.kept_from = known.survey.first_kept;
        let ran = action.receipts.iter().filter(|receipt| !receipt.ending.is_refusal());
        let receipts = action.unreadable + ran.count();
        if let Some(missing @ 1..) = (self.all.len() - start).checked_sub(receipts) {
            // A prune takes an action's first receipts, and anything else its last.
            let is_pruned = |event: &Stamp| Some(event.at) < self.kept_from;
            let pruned = action.endings().take(missing).filter(is_pruned).count();
            let lost = action.endings().skip(receipts + pruned);
            self.unreceipted.extend(lost.map(|event| (event, action.name.1.into())));
        }

        let Some(first) = known.retention.first_kept_seq() else { return };
        let proposed = action.of(Kind::Proposed).next_back().map(|event| event.stamp);
        let last_event = action.endings().last().max(proposed).map(|event| event.id);
        for seq in action.receipts.iter().filter_map(|receipt| receipt.name.seq) {
            if (first..first.saturating_add(OVERTAKEN_RECEIPTS)).contains(&seq) {
                self.first_few = self.first_few.max(last_event);
            }
            if seq == first {
                self.first = last_event;
            }
        }
    }

    pub fn merge(&mut self, other: Outcomes) {
        self.all.extend(other.all);
        self.all.sort_unstable();
        self.unreceipted.extend(other.unreceipted);
        self.unreceipted.sort_unstable();
        self.kept_from = self.kept_from.max(other.kept_from);
        self.first = self.first.max(other.first);
        self.first_few = self.first_few.max(other.first_few);
    }

    /// Whether the receipt of this event's action may have been pruned.
    pub fn may_be_pruned(&self, event: Stamp) -> bool {
        let Some(kept_from) = self.kept_from else { return false };
        let overtook = Some(event.id) < self.first_few && event.at < kept_from.plus(OVERTAKEN_FOR);
        match self.first {
            Some(first) => event.id < first || event.at < kept_from || overtook,
            // The receipt of a prune has no events.
            None => event.at.to_millis() <= kept_from,
        }
    }

    /// The outcomes that have no receipt, in unbroken runs. It needs the order that `merge` leaves.
    pub fn runs(&self) -> Vec<Vec<Stamp>> {
        let lost = self.unreceipted.iter().map(|(event, _)| *event);
        let lost: Vec<_> = lost.filter(|event| !self.may_be_pruned(*event)).collect();
        let rank = |event: &Stamp| self.all.partition_point(|id| *id < event.id);
        lost.chunk_by(|a, b| rank(b) <= rank(a) + 1).map(<[_]>::to_vec).collect()
    }

    /// Forgets the outcomes of actions whose receipts have arrived since the snapshot.
    pub fn arrived(&mut self, actions: &HashSet<&str>) {
        self.unreceipted.retain(|(_, action)| !actions.contains(&**action));
    }
}
