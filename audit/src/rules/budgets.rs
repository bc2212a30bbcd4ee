//! G22: no window of a budget holds too much.

use std::collections::{BTreeMap, BTreeSet};

use ctrlrun_reports::CatalogueId::G22;

use crate::facts::charge::{Limit, Spending, Unknown};
use crate::facts::known::Known;
use crate::findings::found::Found;
use crate::findings::kinds::Rule;
use crate::time::Time;
use crate::words::{Numbered, Quoted};

/// Judges all the charges of one grant and metric, which are in the order of their ids.
pub fn judge(known: &Known, grant: &str, metric: &str, charges: &[Spending]) -> Found {
    let mut found = Found::new(known.period);
    // A delegation's limits bind every charge, a root's only those made under its policy.
    let stored = known.delegations.limits(grant, metric).map(|limit| (None, limit));
    let supplied = known.revisions.limits(grant, metric).map(|(n, limit)| (Some(n), limit));
    for (revision, limit) in stored.chain(supplied).collect::<BTreeSet<_>>() {
        let binds = |it: &Spending| revision.is_none() || revision == it.revision.map(usize::from);
        charges.iter().filter(|it| binds(it)).for_each(|it| found.date(it.consumed).checked(G22));
        let mut past = BTreeMap::new();
        if charges.iter().any(|charge| charge.unknown.is_some()) {
            past.extend(
                overspent(charges, limit, Ages::Unresolved)
                    .map(|(at, total)| (at, (Rule::AgedOut, total))),
            );
        }
        past.extend(
            overspent(charges, limit, Ages::WindowOnly)
                .map(|(at, total)| (at, (Rule::Overspent, total))),
        );
        for (place, (rule, total)) in past.into_iter().filter(|(place, _)| binds(&charges[*place]))
        {
            let Spending { id, consumed, .. } = charges[place];
            let (row, metric, grant) = (Numbered("ledger row", id), Quoted(metric), Quoted(grant));
            let mut sentence = format!(
                "at {consumed}, {row} took the {metric} of {grant} to {total}, past its budget of {} in {} s",
                limit.amount,
                limit.window / Time::SECOND,
            );
            if rule == Rule::AgedOut {
                sentence += ", with the older charges whose outcome was still unknown";
            }
            found.date(consumed).violation(rule, id, &[&row], sentence);
        }
    }
    found
}

/// Which charges count.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ages {
    WindowOnly,
    /// Also older ones, while their outcome is unknown.
    Unresolved,
}

/// The place of each charge that took its budget past the limit, with the total.
///
/// Hosts' clocks differ, so ids and times need not be in one order, and a sliding window will not
/// do. Each charge counts until some instant, and [`Sums`] adds up those that reach a given one.
fn overspent(
    charges: &[Spending],
    limit: Limit,
    ages: Ages,
) -> impl Iterator<Item = (usize, i128)> {
    let in_window = move |it: &Spending| it.consumed.plus(limit.window).min(it.released.plus(-1));
    // When the write came that ended a charge which had outlasted its window.
    let outlasts = move |it: &Spending| {
        let end = it.unknown.filter(|_| ages == Ages::Unresolved)?.until.min(it.released);
        (end.plus(-1) > in_window(it)).then_some(end)
    };
    let extended = charges.iter().filter_map(outlasts).map(|end| end.plus(-1));
    let mut sums = Sums::over(charges.iter().map(in_window).chain(extended).collect());
    let end = move |it: &Spending| outlasts(it).unwrap_or(it.released);
    let mut ends: Vec<_> =
        (0..charges.len()).filter(|at| end(&charges[*at]) != Time::NEVER).collect();
    ends.sort_unstable_by_key(|at| end(&charges[*at]));
    // The earlier charges that will outlast their window, by the event that shows them unknown.
    let (mut waiting, mut untils) = (BTreeSet::<(i64, usize)>::new(), Vec::new());

    charges.iter().enumerate().filter_map(move |(place, charge)| {
        while let Some((_, earlier)) =
            waiting.first().copied().filter(|it| it.0 < charge.reserved_in)
        {
            waiting.pop_first();
            let (amount, until) = (charges[earlier].amount.into(), end(&charges[earlier]).plus(-1));
            sums.add(
                std::mem::replace(&mut untils[earlier], until),
                -i128::from(charges[earlier].amount),
            );
            sums.add(until, amount);
        }
        let after = |at| ends.partition_point(|other| end(&charges[*other]) <= at);
        let mut total = i128::from(charge.amount) + sums.reaching(charge.consumed);
        // Under a coarse clock, only the events show that a resolution came after this charge.
        if ages == Ages::Unresolved && charge.wait == 0 {
            let at_once = &ends[after(charge.consumed.plus(-1))..after(charge.consumed)];
            let was_still_unknown = |other: &&Spending| {
                let spans = |it: Unknown| {
                    it.since_event < charge.reserved_in && charge.reserved_in < it.until_event
                };
                outlasts(other).is_some() && other.unknown.is_some_and(spans)
            };
            let held = at_once.iter().filter(|at| **at < place).map(|at| &charges[*at]);
            total += held.filter(was_still_unknown).map(|it| i128::from(it.amount)).sum::<i128>();
        }
        if total > limit.amount {
            // It may have seen the writes that came while it waited for the lock.
            let seen =
                &ends[after(charge.consumed)..after(charge.consumed.plus(charge.wait.into()))];
            let counted = seen.iter().filter(|at| untils.get(**at) >= Some(&charge.consumed));
            total -= counted.map(|at| i128::from(charges[*at].amount)).sum::<i128>();
        }
        untils.push(in_window(charge));
        sums.add(in_window(charge), charge.amount.into());
        waiting.extend(outlasts(charge).and(charge.unknown).map(|it| (it.since_event, place)));
        (total > limit.amount).then_some((place, total))
    })
}

/// Amounts that each last until an instant, in a Fenwick tree.
struct Sums {
    /// The latest first.
    instants: Vec<Time>,
    tree: Vec<i128>,
}

impl Sums {
    fn over(mut instants: Vec<Time>) -> Sums {
        instants.sort_unstable_by(|a, b| b.cmp(a));
        Sums { tree: vec![0; instants.len() + 1], instants }
    }

    fn add(&mut self, until: Time, amount: i128) {
        let mut node = self.instants.partition_point(|later| *later > until) + 1;
        while node < self.tree.len() {
            self.tree[node] += amount;
            node += node & node.wrapping_neg();
        }
    }

    fn reaching(&self, at: Time) -> i128 {
        let (mut node, mut total) = (self.instants.partition_point(|until| *until >= at), 0);
        while node > 0 {
            total += self.tree[node];
            node &= node - 1;
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use proptest::option::of;
    use proptest::prelude::*;

    use super::*;

    fn charges() -> impl Strategy<Value = Vec<Spending>> {
        let row = (0..9_i64, 0..30_i64, of(0..25_i64), 0..3_u32, of((0..9_i64, 0..25_i64)));
        prop::collection::vec(row, 0..30).prop_map(|rows| {
            let numbered =
                (1..).zip(rows).map(|(id, (amount, at, held, wait, unknown))| Spending {
                    id,
                    amount,
                    consumed: Time(at),
                    released: held.map_or(Time::NEVER, |held| Time(at + held)),
                    reserved_in: id,
                    unknown: unknown.map(|(later, lasts)| Unknown {
                        since_event: id + later,
                        until: Time(at + lasts),
                        until_event: id + later + lasts,
                    }),
                    wait,
                    revision: None,
                });
            numbered.collect()
        })
    }

    proptest! {
           #[test]
           fn sums_equal_the_plain_definition(charges in charges(), amount in 0..30_i128, window in 1..12_i64) {
               for ages in [Ages::WindowOnly, Ages::Unresolved] {
                   let total = |at: &Spending| {
                       let written = at.consumed.plus(at.wait.into());
                       let counts = |other: &&Spending| {
                           let window_end = other.consumed.plus(window);
                           let unknown = other.unknown.filter(|it| {
                               ages == Ages::Unresolved && it.until.min(other.released) > window_end.plus(1)
                           });
                           let is_held = unknown.is_some_and(|it| it.since_event < at.id);
                           let ends_next = unknown.is_some_and(|it| {
    at.wait == 0 && it.until.min(other.released) == at.consumed && it.until_event > at.id
    });
    let lasts = (window_end >= at.consumed || is_held)
    && other.released > written
    && unknown.is_none_or(|it| it.until > written);
    other.id < at.id && (lasts || is_held && ends_next)
                       };
                       i128::from(at.amount + charges.iter().filter(counts).map(|it| it.amount).sum::<i64>())
                   };
                   let mut expected: Vec<_> = charges.iter().map(total).enumerate().collect();
                   expected.retain(|(_, total)| *total > amount);
                   let found: Vec<_> = overspent(&charges, Limit { amount, window }, ages).collect();
                   prop_assert_eq!(found, expected);
               }
           }
       }
}
