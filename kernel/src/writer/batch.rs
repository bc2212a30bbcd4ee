//! One batch: load, judge in order of arrival, commit, answer.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::budgets::Budgets;
use super::skew::Skew;
use super::view::{Aftermath, View};
use super::{Links, Mode, Needs, Request};
use crate::authority::{Delegation, Delegations};
use crate::rules::chain;
use crate::store::{Changes, Head, ReceiptRow, Rules, Snapshot, Store, StoreError, Wanted};
use crate::{Clock, Event, Receipt, time};

/// How often one request is judged again after a conflict. Each means that a rival got through.
const MOST_CONFLICTS: u32 = 200;

/// How often a batch is loaded again because a request looked at rows that it had not named.
const MOST_LOADS: u32 = 16;

/// What the writer keeps from batch to batch.
pub struct BatchWriter {
    store: Arc<dyn Store>,
    clock: Arc<dyn Clock>,
    budgets: Budgets,
    /// Exactly the rows of the latest load. Keeping them saves parsing an unchanged row again.
    delegations: Delegations,
    skew: Skew,
}

impl BatchWriter {
    pub fn new(store: Arc<dyn Store>, clock: Arc<dyn Clock>, skew_threshold: Duration) -> Self {
        let (budgets, delegations) = Default::default();
        Self { store, clock, budgets, delegations, skew: Skew::new(skew_threshold) }
    }

    /// Another batch writer on the same store, if the store can serve two at once.
    pub fn second(&self) -> Option<Self> {
        let (store, clock, (budgets, delegations)) =
            (self.store.clone(), self.clock.clone(), Default::default());
        let skew = self.skew.second();
        store.is_concurrent().then_some(Self { store, clock, budgets, delegations, skew })
    }

    pub(super) fn serve(&mut self, requests: Vec<Request>) {
        let (reads, writes) = requests.into_iter().partition(|request| request.mode == Mode::Read);
        for batch in [reads, writes] as [Vec<Request>; 2] {
            if !batch.is_empty() {
                // A store or clock that panics fails its batch, whose callers hear a fault.
                let _ = catch_unwind(AssertUnwindSafe(|| self.finish(batch)));
            }
        }
    }

    /// Gives every request its answer, splitting the batch if one of them spoils it.
    fn finish(&mut self, mut batch: Vec<Request>) {
        let mut conflicts = 0;
        let error = loop {
            match self.attempt(&mut batch) {
                Ok(mut links) => {
                    return batch
                        .into_iter()
                        .for_each(|request| request.job.finish(Ok(&mut links)));
                }
                Err(StoreError::Conflict(_))
                    if conflicts < if batch.len() == 1 { MOST_CONFLICTS } else { 1 } =>
                {
                    conflicts += 1;
                }
                Err(StoreError::Conflict(_) | StoreError::Rejected(_)) if batch.len() > 1 => {
                    let later = batch.split_off(batch.len() / 2);
                    self.finish(batch);
                    return self.finish(later);
                }
                Err(error) => break error,
            }
        };
        tracing::warn!("{error}");
        batch.into_iter().for_each(|request| request.job.finish(Err(error.clone())));
    }

    fn attempt(&mut self, batch: &mut [Request]) -> Result<Links, StoreError> {
        let mode = batch[0].mode;
        let mut needs = Needs::default();
        batch.iter().for_each(|request| needs.add(&request.needs));
        if mode == Mode::Write && needs.is_call {
            self.skew.measure_once(&*self.store, &*self.clock);
        }
        for _ in 0..MOST_LOADS {
            needs.tidy();
            let before = (!needs.charges.is_empty()).then(|| time::to_micros(self.clock.now()));
            needs.rows.tallies =
                before.map_or(Vec::new(), |now| self.budgets.plan(&needs.charges, now));
            let store = self.store.clone();
            let mut pass = Pass {
                writer: self,
                batch,
                wanted: &needs.rows,
                before,
                aftermath: Aftermath::default(),
                links: Links::default(),
            };
            match mode {
                Mode::Read => drop(pass.judge(store.read(&needs.rows)?)),
                Mode::Write => store.transact(&needs.rows, &mut pass)?,
            }
            let Pass { aftermath, links, .. } = pass;
            if let Some(missing) = &aftermath.missing {
                needs.add(missing);
                continue;
            }
            if mode == Mode::Write {
                self.after_commit(aftermath);
            }
            return Ok(links);
        }
        Err(StoreError::Conflict("the rows that it needs kept changing".to_owned()))
    }

    fn after_commit(&mut self, aftermath: Aftermath) {
        if aftermath.reported_skew {
            self.skew.unreported = None;
        }
        // A lease that lapses early or late is how a wrong clock shows itself.
        if let Some((action_id, key)) = aftermath.lapsed
            && let Some(event) = self.skew.measure_again(&*self.store, &*self.clock)
        {
            let event = Event { action_id: Some(action_id), effect_key: Some(key), ..event };
            if let Err(error) = self.store.transact(&Wanted::default(), &mut Note(event)) {
                tracing::warn!("clock skew was not recorded: {error}");
            }
        }
    }

    fn refresh_delegations(&mut self, mut rows: Vec<Delegation>) {
        let loaded: HashSet<&str> = rows.iter().map(|row| row.id.as_str()).collect();
        let stale = self.delegations.iter().filter(|row| !loaded.contains(row.id.as_str()));
        let stale: Vec<String> = stale.map(|row| row.id.clone()).collect();
        stale.iter().for_each(|id| self.delegations.remove(id));
        rows.sort_by_key(|row| row.created_at);
        rows.into_iter().for_each(|row| self.delegations.insert(row));
    }
}

/// The rules of one transaction.
struct Pass<'a> {
    writer: &'a mut BatchWriter,
    batch: &'a mut [Request],
    wanted: &'a Wanted,
    /// The instant from which the budget windows were measured.
    before: Option<jiff::Timestamp>,
    aftermath: Aftermath,
    links: Links,
}

impl Rules for Pass<'_> {
    fn judge(&mut self, mut snapshot: Snapshot) -> Changes {
        let writer = &mut *self.writer;
        // A clock that steps back must not widen a window past what was summed.
        let now = time::to_micros(writer.clock.now());
        let now = self.before.map_or(now, |before| before.max(now));
        writer.budgets.load(&snapshot.sums);
        if !(self.wanted.delegations.is_empty() && self.wanted.delegations_of.is_empty()) {
            writer.refresh_delegations(std::mem::take(&mut snapshot.delegations));
        }
        let skew = writer.skew.unreported.clone();
        let mut view =
            View::new(now, self.wanted, snapshot, &writer.delegations, &mut writer.budgets, skew);
        for request in self.batch.iter_mut() {
            view.mode = request.mode;
            request.job.judge(&mut view);
        }
        let changes;
        (changes, self.aftermath) = view.close();
        changes
    }

    fn seal(&mut self, head: &mut Head, receipts: Vec<Receipt>) -> Vec<ReceiptRow> {
        let seal = |mut receipt: Receipt| {
            let row = chain::seal(head, &mut receipt);
            self.links.0.insert(receipt.id, (receipt.seq, receipt.prev_hash));
            row
        };
        receipts.into_iter().map(seal).collect()
    }
}

/// A transaction that writes one event.
struct Note(Event);

impl Rules for Note {
    fn judge(&mut self, _: Snapshot) -> Changes {
        Changes { events: vec![self.0.clone()], ..Changes::default() }
    }

    fn seal(&mut self, _: &mut Head, _: Vec<Receipt>) -> Vec<ReceiptRow> {
        Vec::new()
    }
}

impl Needs {
    fn add(&mut self, other: &Needs) {
        let Wanted { effects, approvals, continuations, continuation_values, .. } = &other.rows;
        let Wanted { delegations, delegations_of, ledger, runs, .. } = &other.rows;
        let theirs = [
            effects,
            approvals,
            continuations,
            continuation_values,
            delegations,
            delegations_of,
            ledger,
            runs,
        ];
        if !delegations_of.is_empty() {
            // The tasks narrow the load only if every request that wants delegations allows it.
            let mine = if self.rows.delegations_of.is_empty() {
                Some(Vec::new())
            } else {
                self.rows.only_tasks.take()
            };
            self.rows.only_tasks =
                mine.zip(other.rows.only_tasks.as_ref()).map(|(mut mine, theirs)| {
                    mine.extend_from_slice(theirs);
                    mine
                });
        }
        self.lists()
            .into_iter()
            .zip(theirs)
            .for_each(|(mine, theirs)| mine.extend_from_slice(theirs));
        self.charges.extend_from_slice(&other.charges);
        self.is_call |= other.is_call;
    }

    fn tidy(&mut self) {
        let tidy = |list: &mut Vec<String>| {
            list.sort_unstable();
            list.dedup();
        };
        self.lists().into_iter().for_each(tidy);
        self.rows.only_tasks.iter_mut().for_each(tidy);
    }

    fn lists(&mut self) -> [&mut Vec<String>; 8] {
        let rows = &mut self.rows;
        [
            &mut rows.effects,
            &mut rows.approvals,
            &mut rows.continuations,
            &mut rows.continuation_values,
            &mut rows.delegations,
            &mut rows.delegations_of,
            &mut rows.ledger,
            &mut rows.runs,
        ]
    }
}
