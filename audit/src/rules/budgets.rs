//! G22: every run is charged, no charge is given back early, and no window holds too much.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use ctrlrun_kernel::Grant;
use ctrlrun_reports::GuaranteeId::G22;
use serde::{Deserialize, Serialize};

use super::effects::Key;
use crate::case::Case;
use crate::findings::{Remark, Rule};
use crate::groups::lock;
use crate::receipt::{Charge, Outcome};
use crate::words::{Numbered, Quoted, Time};

/// The Python package reads its clock before it waits for the write lock, so a charge can see a
/// release that is stamped after it. This bounds that wait.
const LONGEST_WAIT: i64 = 10 * Time::SECOND;

#[derive(Serialize, Deserialize)]
pub struct LedgerRow<'a> {
    pub id: i64,
    pub grant: &'a str,
    pub metric: &'a str,
    pub amount: i64,
    pub attempt: i64,
    pub consumed: Time,
    pub released: Option<Time>,
}

/// A budget's limit, and its window in microseconds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub amount: i128,
    pub window: i64,
}

/// The charges of each budgeted grant and metric. It is the one table that is held in memory.
#[derive(Default)]
pub struct Ledgers(Mutex<BTreeMap<(String, String), Vec<Entry>>>);

#[derive(Clone, Copy, Debug)]
struct Entry {
    id: i64,
    amount: i64,
    consumed: Time,
    released: Time,
    /// For how many microseconds after `consumed` the row may still have been unwritten.
    wait: u32,
    revision: Option<u16>,
}

const NEVER: Time = Time(i64::MAX);

/// The limits that a grant puts on a metric.
pub fn limits(grant: &Grant, metric: &str) -> impl Iterator<Item = Limit> {
    grant.budgets.iter().filter(move |budget| budget.metric == metric).map(|budget| Limit {
        amount: (&budget.limit).try_into().unwrap_or(i128::MAX),
        window: budget.window.as_secs().saturating_mul(Time::SECOND),
    })
}

pub fn judge_key(case: &Case, key: &Key) {
    let Key { name, ledger, runs, .. } = key;
    let charged = ledger.iter().map(|row| (row.attempt, row.grant, row.metric, Some(row.amount)));
    let charged: BTreeSet<_> = charged.collect();
    for run in runs.iter().filter(|_| !key.may_be_pruned) {
        for Charge { grant, metric, amount } in &run.owes {
            case.findings.checked(G22);
            if !charged.contains(&(run.attempt, grant, metric, *amount)) {
                let (receipt, grant, metric) = (run.receipt, Quoted(grant), Quoted(metric));
                let sentence = format!(
                    "{receipt} ran, and the ledger lacks its charge of {metric} to {grant}"
                );
                case.findings.violation(
                    Rule::Uncharged,
                    receipt.order(),
                    &[&receipt, name],
                    sentence,
                );
            }
        }
    }
    if ledger.is_empty() {
        return;
    }

    let tenures: BTreeMap<_, _> =
        key.tenures.iter().map(|tenure| (tenure.attempt, tenure)).collect();
    for row in ledger {
        let label = Numbered("ledger row", row.id);
        let tenure = tenures.get(&Some(row.attempt));
        let current = key.row.as_ref().filter(|effect| effect.attempt == row.attempt);
        if let Some(effect) = current
            && row.released.is_some()
            && effect.state != Some(Outcome::Failed)
            && !tenure.is_some_and(|tenure| tenure.overruled)
        {
            let state = effect.state.map_or("still held", Outcome::name);
            let sentence = format!("{label} was released, though {name} is {state}");
            case.findings.violation(Rule::ReleasedEarly, row.id, &[&label, name], sentence);
        }
        let run = runs.binary_search_by_key(&row.attempt, |run| run.attempt).ok().map(|i| &runs[i]);
        if tenure.is_none() && run.is_none() {
            case.findings.note(Remark::ChargeUnrecorded, row.id, &label);
        }
        // A restored charge was free to others in between, so it proves nothing against them.
        let mut released = row.released.unwrap_or(NEVER);
        if let Some(freed) = tenure.and_then(|t| t.contradicted).filter(|freed| *freed < released) {
            case.findings.note(Remark::Restored, row.id, &label);
            released = freed;
        }
        if case.delegations.has_budgets(row.grant) || case.revisions.has_budgets(row.grant) {
            let written = tenure.map_or(NEVER, |tenure| tenure.reserved.stamp.at);
            let wait = written.0.saturating_sub(row.consumed.0).clamp(0, LONGEST_WAIT) as u32;
            let revision = run.and_then(|run| run.revision?.try_into().ok());
            let LedgerRow { id, amount, consumed, .. } = *row;
            let mut ledgers = lock(&case.ledgers.0);
            let entries = ledgers.entry((row.grant.to_owned(), row.metric.to_owned())).or_default();
            entries.push(Entry { id, amount, consumed, released, wait, revision });
        }
    }
}

impl Ledgers {
    pub fn judge(&self, case: &Case) {
        for ((grant, metric), mut entries) in std::mem::take(&mut *lock(&self.0)) {
            entries.sort_unstable_by_key(|entry| entry.id);
            // A delegation's limits bind every charge, a root's only those made under its policy.
            let stored = case.delegations.limits(&grant, &metric).map(|limit| (None, limit));
            let supplied =
                case.revisions.limits(&grant, &metric).map(|(n, limit)| (Some(n), limit));
            for (revision, limit) in stored.chain(supplied).collect::<BTreeSet<_>>() {
                let binds =
                    |e: &Entry| revision.is_none() || revision == e.revision.map(usize::from);
                entries
                    .iter()
                    .filter(|entry| binds(entry))
                    .for_each(|_| case.findings.checked(G22));
                overspent(&entries, limit, |entry, total| {
                    if binds(entry) {
                        let row = Numbered("ledger row", entry.id);
                        let sentence = format!(
                            "at {}, {row} took the {} of {} to {total}, past its budget of {} in {} s",
                            entry.consumed,
                            Quoted(&metric),
                            Quoted(&grant),
                            limit.amount,
                            limit.window / Time::SECOND,
                        );
                        case.findings.violation(Rule::Overspent, entry.id, &[&row], sentence);
                    }
                });
            }
        }
    }
}

/// Reports each charge that took its window past the limit, with the window's total.
///
/// Hosts' clocks differ, so ids and times need not be in one order, and a sliding window will not
/// do. Each charge counts until some instant; a Fenwick tree over those instants gives the sums.
fn overspent(entries: &[Entry], limit: Limit, mut report: impl FnMut(&Entry, i128)) {
    let until = |entry: &Entry| entry.consumed.plus(limit.window).min(entry.released.plus(-1));
    let mut instants: Vec<_> = entries.iter().map(until).collect();
    instants.sort_unstable_by(|a, b| b.cmp(a));
    let mut releases: Vec<_> = entries.iter().filter(|entry| entry.released != NEVER).collect();
    releases.sort_unstable_by_key(|entry| entry.released);
    let mut tree = vec![0_i128; entries.len() + 1];

    for entry in entries {
        let mut total = i128::from(entry.amount);
        let mut node = instants.partition_point(|until| *until >= entry.consumed);
        while node > 0 {
            total += tree[node];
            node &= node - 1;
        }
        if total > limit.amount {
            let after = |at| releases.partition_point(|other| other.released <= at);
            let written = entry.consumed.plus(entry.wait.into());
            let seen = releases[after(entry.consumed)..after(written)].iter();
            let counted =
                seen.filter(|other| other.id < entry.id && until(other) >= entry.consumed);
            total -= counted.map(|other| i128::from(other.amount)).sum::<i128>();
        }
        if total > limit.amount {
            report(entry, total);
        }
        let mut node = instants.partition_point(|later| *later > until(entry)) + 1;
        while node < tree.len() {
            tree[node] += i128::from(entry.amount);
            node += node & node.wrapping_neg();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn sums_equal_the_plain_definition(
            rows in prop::collection::vec((0..9_i64, 0..30_i64, prop::option::of(0..9_i64), 0..3_u32), 0..30),
            amount in 0..30_i128,
            window in 1..12_i64,
        ) {
            let entry = |(id, (amount, at, held, wait)): (i64, (i64, i64, Option<i64>, u32))| {
                let released = held.map_or(NEVER, |held| Time(at + held));
                Entry { id, amount, consumed: Time(at), released, wait, revision: None }
            };
            let entries: Vec<_> = (0..).zip(rows).map(entry).collect();
            let total = |at: &Entry| {
                let counts = |other: &&Entry| {
                    other.id < at.id
                        && other.consumed.0 >= at.consumed.0 - window
                        && other.released > at.consumed.plus(at.wait.into())
                };
                i128::from(at.amount + entries.iter().filter(counts).map(|e| e.amount).sum::<i64>())
            };
            let mut expected: Vec<_> = entries.iter().map(|at| (at.id, total(at))).collect();
            expected.retain(|(_, total)| *total > amount);

            let mut found = Vec::new();
            overspent(&entries, Limit { amount, window }, |at, total| found.push((at.id, total)));
            prop_assert_eq!(found, expected);
        }
    }
}
