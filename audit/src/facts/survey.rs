//! What is noticed of the evidence as a whole while its rows go by.

use std::collections::{BTreeMap, BTreeSet};

use super::receipt::{Charge, Receipt};
use crate::time::Time;
use crate::words::ReceiptName;

/// Far more policies than one store has seen. Past it, any hash counts as seen.
const MOST_POLICIES: usize = 10_000;

/// A call that began in observe mode may resume this long before or after the mode's receipts.
const OBSERVE_MARGIN: i64 = 3600 * Time::SECOND;

#[derive(Default)]
pub struct Survey {
    pub first: Option<Dated>,
    pub last: Option<Dated>,
    /// When the first receipt that a prune kept was finished.
    pub first_kept: Option<Time>,
    /// The latest time of an event or a receipt. Leases and approvals are judged as of then, so
    /// that a report does not depend on when it is made.
    pub last_record: Option<Time>,
    /// How many receipts each supplied policy binds.
    pub bound: BTreeMap<usize, u64>,
    /// Whether some action ran under a grant, and whether some ran under none.
    ran_with_grant: bool,
    ran_without_grant: bool,
    /// The lowest version of a receipt.
    pub oldest_version: Option<u8>,
    /// Whether two budgets of some grant share a metric.
    pub has_twin_charges: bool,
    /// The span in which observe mode left receipts.
    observed: Option<(Time, Time)>,
    policy_hashes: BTreeSet<String>,
    observing_hashes: BTreeSet<String>,
    /// Whether some receipt is from before policies had hashes.
    has_unhashed: bool,
}

/// A receipt by its place, those from before the chain first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dated {
    pub seq: Option<i64>,
    pub finished: Time,
    pub id: String,
}

impl Survey {
    pub fn see_time(&mut self, at: Time) {
        self.last_record = self.last_record.max(Some(at));
    }

    pub fn see_place(&mut self, ReceiptName { seq, id }: ReceiptName, finished: Time) {
        self.see_time(finished);
        let own = (seq, finished, id);
        let dated = || Some(Dated { seq, finished, id: id.to_owned() });
        if self.first.as_ref().is_none_or(|it| own < (it.seq, it.finished, &it.id)) {
            self.first = dated();
        }
        if self.last.as_ref().is_none_or(|it| own > (it.seq, it.finished, &it.id)) {
            self.last = dated();
        }
    }

    pub fn see_receipt(&mut self, receipt: &Receipt) {
        if let Some(revision) = receipt.revision {
            *self.bound.entry(revision).or_default() += 1;
        }
        self.see_version(Some(receipt.version));
        if !receipt.ending.is_refusal() {
            self.ran_with_grant |= receipt.grant.is_some();
            self.ran_without_grant |= receipt.grant.is_none();
        }
        let twins = |pair: &[Charge]| pair[0] == pair[1];
        let mut charges = receipt.charges.clone();
        charges.sort_unstable();
        self.has_twin_charges |= charges.windows(2).any(twins);
        if receipt.is_observed() {
            self.see_observed(receipt.started);
            if let Some(hash) = receipt.policy_hash.filter(|hash| !self.observes(hash)) {
                self.observing_hashes
                    .extend((self.observing_hashes.len() < MOST_POLICIES).then(|| hash.to_owned()));
            }
        }
        match receipt.policy_hash {
            Some(hash) if !self.has_seen_policy(Some(hash)) => {
                self.policy_hashes.insert(hash.to_owned());
            }
            Some(_) => {}
            None => self.has_unhashed = true,
        }
    }

    fn see_version(&mut self, version: Option<u8>) {
        self.oldest_version = self.oldest_version.into_iter().chain(version).min();
    }

    fn see_observed(&mut self, at: Time) {
        let (first, last) = self.observed.unwrap_or((at, at));
        self.observed = Some((first.min(at), last.max(at)));
    }

    pub fn merge(&mut self, other: Survey) {
        for Dated { seq, finished, id } in other.first.iter().chain(&other.last) {
            self.see_place(ReceiptName { seq: *seq, id }, *finished);
        }
        self.first_kept = self.first_kept.max(other.first_kept);
        self.last_record = self.last_record.max(other.last_record);
        for (revision, count) in other.bound {
            *self.bound.entry(revision).or_default() += count;
        }
        other.observed.into_iter().flat_map(<[_; 2]>::from).for_each(|at| self.see_observed(at));
        self.policy_hashes.extend(other.policy_hashes);
        self.observing_hashes.extend(other.observing_hashes);
        self.has_unhashed |= other.has_unhashed;
        self.see_version(other.oldest_version);
        self.ran_with_grant |= other.ran_with_grant;
        self.ran_without_grant |= other.ran_without_grant;
        self.has_twin_charges |= other.has_twin_charges;
    }

    pub fn always_needed_a_grant(&self) -> bool {
        self.ran_with_grant && !self.ran_without_grant
    }

    /// Whether some receipt shows the policy of this hash to be in observe mode.
    pub fn observes(&self, hash: &str) -> bool {
        self.observing_hashes.contains(hash)
    }

    pub fn is_near_observe_mode(&self, at: Time) -> bool {
        self.observed.is_some_and(|(first, last)| {
            (first.plus(-OBSERVE_MARGIN)..=last.plus(OBSERVE_MARGIN)).contains(&at)
        })
    }

    /// Whether some receipt names this hash, or names none.
    pub fn has_seen_policy(&self, hash: Option<&str>) -> bool {
        hash.map_or(self.has_unhashed, |hash| {
            self.policy_hashes.len() >= MOST_POLICIES || self.policy_hashes.contains(hash)
        })
    }

    /// Whether an approval may date from another policy than the receipt that used it.
    pub fn spans_policies(&self) -> bool {
        self.policy_hashes.len() > 1
    }
}
