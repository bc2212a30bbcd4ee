//! Whether a budget has room, without summing its whole window each time.
//!
//! An exact sum, plus every ledger row written since, is an upper bound on what is spent: releases
//! and the passing of time only lower the true figure. A request is admitted on that bound, and is
//! refused only on an exact sum.
//!
//! A store that is restored from a backup gives its ids out again, and no bound holds in it. So the
//! bounds stand only while the last charge that this writer committed is still there: a history that
//! has that row also has all that was summed before it.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};

use crate::authority::Charge;
use crate::store::{LedgerRow, Span, Sum, SumQuery};

/// Past this many bounds they are all forgotten, which costs each budget one exact sum.
const MOST_BOUNDS: usize = 20_000;

/// A grant, a metric and a window.
type Key = (String, String, SignedDuration);

fn key(charge: &Charge) -> Key {
    (charge.grant_id.clone(), charge.metric.clone(), charge.window)
}

#[derive(Clone, Copy)]
struct Bound {
    /// It holds for every window that starts here or later.
    since: Timestamp,
    amount: i128,
    last_id: i64,
}

#[derive(Clone, Copy)]
struct Spent {
    amount: i128,
    is_exact: bool,
}

/// What a transaction knows of one budget.
#[derive(Debug, PartialEq, Eq)]
pub enum Room {
    Enough,
    Exhausted,
    /// It takes another load to tell.
    Unknown,
}

#[derive(Default)]
pub struct Budgets {
    bounds: HashMap<Key, Bound>,
    /// The last charge committed. Its `id` is one that the stored row's exceeds.
    witness: Option<LedgerRow>,
    /// The bounds that the transaction found.
    found: Vec<(Key, Bound)>,
    /// The budgets of the transaction, in the order of its tallies, and the bound each adds to.
    planned: Vec<(Key, Timestamp, Option<Bound>)>,
    spent: HashMap<Key, Spent>,
    /// What the transaction has charged so far, by grant and metric.
    charged: HashMap<(String, String), i128>,
}

impl Budgets {
    /// The sums to load for these charges.
    pub fn plan(&mut self, charges: &[Charge], now: Timestamp) -> Vec<SumQuery> {
        if self.bounds.len() > MOST_BOUNDS {
            self.bounds.clear();
        }
        let mut headroom = BTreeMap::new();
        for charge in charges {
            *headroom.entry(key(charge)).or_insert(i128::from(charge.limit)) -=
                i128::from(charge.amount);
        }
        let mut plan: Vec<_> = headroom
            .into_iter()
            .map(|(key, headroom)| {
                let since = now.checked_sub(key.2).unwrap_or(Timestamp::MIN);
                let useful = |bound: &Bound| bound.since <= since && bound.amount <= headroom;
                let bound = self.bounds.get(&key).copied().filter(useful);
                let rows = bound.map_or(Span::Since(since), |bound| Span::After(bound.last_id));
                (
                    SumQuery { grant_id: key.0.clone(), metric: key.1.clone(), rows },
                    (key, since, bound),
                )
            })
            .collect();
        plan.sort_by(|a, b| a.0.cmp(&b.0));
        let tallies;
        (tallies, self.planned) = plan.into_iter().unzip();
        tallies
    }

    /// The effect whose ledger rows must be loaded with the sums.
    pub fn witness_key(&self) -> Option<String> {
        self.witness.as_ref().map(|row| row.effect_key.clone())
    }

    /// Starts a transaction with the answers to the planned sums.
    pub fn load(&mut self, sums: &[Sum], ledger: &[LedgerRow]) {
        self.spent.clear();
        self.charged.clear();
        self.found.clear();
        let is_stored = |ours: &LedgerRow| {
            ledger.iter().any(|row| {
                row.id > ours.id
                    && LedgerRow { id: ours.id, released_at: None, ..row.clone() } == *ours
            })
        };
        if !sums.is_empty() && !self.witness.iter().all(is_stored) {
            // No budget's room is known now, so the batch is loaded again, with exact sums.
            self.bounds.clear();
            self.witness = None;
            return;
        }
        for ((key, since, earlier), sum) in self.planned.iter().zip(sums) {
            let (amount, last_id) = (i128::from(sum.amount), sum.last_id);
            let (spent, bound) = match *earlier {
                Some(bound) => {
                    let amount = bound.amount + amount;
                    // These rows come with every load, so the bound must not keep them.
                    let most = amount + i128::from(sum.unsettled);
                    (Spent { amount: most, is_exact: false }, Bound { amount, last_id, ..bound })
                }
                None => {
                    let amount = amount + i128::from(sum.unsettled);
                    // A restored row has no new id, so the bound counts it in advance.
                    let most = amount + i128::from(sum.restorable);
                    (
                        Spent { amount, is_exact: true },
                        Bound { since: *since, amount: most, last_id },
                    )
                }
            };
            self.spent.insert(key.clone(), spent);
            self.found.push((key.clone(), bound));
        }
    }

    /// Keeps what the transaction found, now that it has committed this charge.
    pub fn keep_bounds(&mut self, charge: LedgerRow) {
        let id = self.found.iter().map(|(_, bound)| bound.last_id).min().unwrap_or(0);
        self.witness = Some(LedgerRow { id, ..charge });
        self.bounds.extend(self.found.drain(..));
    }

    pub fn room(&mut self, charge: &Charge) -> Room {
        let key = key(charge);
        let Some(&spent) = self.spent.get(&key) else { return Room::Unknown };
        let charged = self.charged.get(&(key.0.clone(), key.1.clone())).copied().unwrap_or(0);
        if spent.amount + charged + i128::from(charge.amount) <= charge.limit.into() {
            Room::Enough
        } else if spent.is_exact {
            Room::Exhausted
        } else {
            self.bounds.remove(&key);
            Room::Unknown
        }
    }

    pub fn charge(&mut self, grant_id: &str, metric: &str, amount: i64) {
        *self.charged.entry((grant_id.to_owned(), metric.to_owned())).or_default() +=
            i128::from(amount);
    }
}
