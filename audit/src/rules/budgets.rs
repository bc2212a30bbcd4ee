//! G22: no window of a budget holds too much.

use std::collections::BTreeSet;

use ctrlrun_reports::GuaranteeId::G22;

use crate::facts::charge::{Limit, Spending};
use crate::facts::known::Known;
use crate::findings::found::Found;
use crate::findings::kinds::Rule;
use crate::time::Time;
use crate::words::{Numbered, Quoted};

/// Judges all the charges of one grant and metric, which are in the order of their ids.
pub fn judge(known: &Known, grant: &str, metric: &str, entries: &[Spending]) -> Found {
    let mut found = Found::new(known.period);
    // A delegation's limits bind every charge, a root's only those made under its policy.
    let stored = known.delegations.limits(grant, metric).map(|limit| (None, limit));
    let supplied = known.revisions.limits(grant, metric).map(|(n, limit)| (Some(n), limit));
    for (revision, limit) in stored.chain(supplied).collect::<BTreeSet<_>>() {
        let binds = |it: &Spending| revision.is_none() || revision == it.revision.map(usize::from);
        entries.iter().filter(|it| binds(it)).for_each(|it| found.date(it.consumed).checked(G22));
        let outlasts = entries.iter().any(|it| it.unknown_until > it.consumed.plus(limit.window));
        let aside =
            if outlasts { ", counting each charge whose outcome was still unknown" } else { "" };
        overspent(entries, limit, |entry, total| {
            if binds(entry) {
                let row = Numbered("ledger row", entry.id);
                let sentence = format!(
                    "at {}, {row} took the {} of {} to {total}, past its budget of {} in {} s{aside}",
                    entry.consumed,
                    Quoted(metric),
                    Quoted(grant),
                    limit.amount,
                    limit.window / Time::SECOND,
                );
                found.date(entry.consumed).violation(Rule::Overspent, entry.id, &[&row], sentence);
            }
        });
    }
    found
}

/// When a write, and not the passing of its window, stopped a charge from counting.
fn written_off(entry: &Spending, window: i64) -> Time {
    match entry.unknown_until > entry.consumed.plus(window) {
        true => entry.released.min(entry.unknown_until),
        false => entry.released,
    }
}

/// Reports each charge that took its window past the limit, with the window's total.
///
/// Hosts' clocks differ, so ids and times need not be in one order, and a sliding window will not
/// do. Each charge counts until some instant; a Fenwick tree over those instants gives the sums.
fn overspent(entries: &[Spending], limit: Limit, mut report: impl FnMut(&Spending, i128)) {
    let ended = |entry: &Spending| written_off(entry, limit.window);
    let until = |entry: &Spending| {
        entry.consumed.plus(limit.window).max(entry.unknown_until).min(ended(entry).plus(-1))
    };
    let mut instants: Vec<_> = entries.iter().map(until).collect();
    instants.sort_unstable_by(|a, b| b.cmp(a));
    let mut releases: Vec<_> = entries.iter().filter(|entry| ended(entry) != Time::NEVER).collect();
    releases.sort_unstable_by_key(|entry| ended(entry));
    let mut tree = vec![0_i128; entries.len() + 1];

    for entry in entries {
        let mut total = i128::from(entry.amount);
        let mut node = instants.partition_point(|until| *until >= entry.consumed);
        while node > 0 {
            total += tree[node];
            node &= node - 1;
        }
        if total > limit.amount {
            let after = |at| releases.partition_point(|other| ended(other) <= at);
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
            rows in prop::collection::vec((0..9_i64, 0..30_i64, prop::option::of(0..9_i64), 0..3_u32, 0..20_i64), 0..30),
            amount in 0..30_i128,
            window in 1..12_i64,
        ) {
            let entry = |(id, (amount, at, held, wait, unknown)): (i64, (i64, i64, Option<i64>, u32, i64))| {
                let released = held.map_or(Time::NEVER, |held| Time(at + held));
                let (consumed, unknown_until) = (Time(at), Time(at + unknown));
                Spending { id, amount, consumed, released, unknown_until, wait, revision: None }
            };
            let entries: Vec<_> = (0..).zip(rows).map(entry).collect();
            let total = |at: &Spending| {
                let counts = |other: &&Spending| {
                    let written = at.consumed.plus(at.wait.into());
                    let lasts = match other.unknown_until.0 > other.consumed.0 + window {
                        true => other.unknown_until > written,
                        false => other.consumed.0 >= at.consumed.0 - window,
                    };
                    other.id < at.id && lasts && other.released > written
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
