//! The store as one request sees it: the loaded rows, and what earlier requests in the batch wrote.
//!
//! A request that looks at a row nobody named is told that it is absent. The whole batch is then
//! thrown away and judged again with that row loaded.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::budgets::{Budgets, Room};
use super::{Mode, Needs};
use crate::authority::{Charge, Delegation, Delegations};
use crate::store::{Approval, Changes, Continuation, Effect, LedgerRow, Release, Snapshot, Wanted};
use crate::{BudgetCharge, Event, Receipt};

/// What a batch leaves for the writer to do.
#[derive(Default)]
pub struct Aftermath {
    /// What was looked at and had not been loaded.
    pub missing: Option<Needs>,
    pub last_charge: Option<LedgerRow>,
    pub reported_skew: bool,
    /// An action that found a lapsed lease, and the key.
    pub lapsed: Option<(String, String)>,
}

/// The rows of one table, each with whether it was written.
struct Rows<T>(BTreeMap<String, (T, bool)>);

impl<T: Clone> Rows<T> {
    fn new(rows: Vec<T>, key: impl Fn(&T) -> &String) -> Self {
        Self(rows.into_iter().map(|row| (key(&row).clone(), (row, false))).collect())
    }

    fn get(&self, key: &str) -> Option<T> {
        self.0.get(key).map(|(row, _)| row.clone())
    }

    fn put(&mut self, mode: Mode, key: String, row: T) {
        if mode == Mode::Write {
            self.0.insert(key, (row, true));
        }
    }

    fn written(self) -> Vec<T> {
        self.0.into_values().filter_map(|(row, written)| written.then_some(row)).collect()
    }
}

pub struct View<'a> {
    /// The one instant at which the whole batch is judged.
    pub now: Timestamp,
    pub(super) mode: Mode,
    wanted: &'a Wanted,
    effects: Rows<Effect>,
    approvals: Rows<Approval>,
    continuations: Rows<Continuation>,
    loaded_delegations: &'a Delegations,
    /// A copy, made when a request first writes one.
    changed_delegations: Option<Delegations>,
    written_delegations: Rows<Delegation>,
    ledger: Vec<LedgerRow>,
    events: Vec<Event>,
    budgets: &'a mut Budgets,
    releases: BTreeMap<(String, u32), Option<Timestamp>>,
    appended: Changes,
    skew: Option<Event>,
    aftermath: Aftermath,
}

/// Notes a key that is not in one of the lists of [`Wanted`].
macro_rules! require {
    ($view:ident, $list:ident, $key:expr) => {
        if $view.wanted.$list.binary_search_by(|named| named.as_str().cmp($key)).is_err() {
            $view.aftermath.missing.get_or_insert_default().rows.$list.push($key.to_owned());
        }
    };
}

impl<'a> View<'a> {
    pub(super) fn new(
        now: Timestamp,
        wanted: &'a Wanted,
        snapshot: Snapshot,
        delegations: &'a Delegations,
        budgets: &'a mut Budgets,
        skew: Option<Event>,
    ) -> Self {
        Self {
            now,
            mode: Mode::Read,
            wanted,
            effects: Rows::new(snapshot.effects, |row| &row.key),
            approvals: Rows::new(snapshot.approvals, |row| &row.id),
            continuations: Rows::new(snapshot.continuations, |row| &row.effect_key),
            loaded_delegations: delegations,
            changed_delegations: None,
            written_delegations: Rows(BTreeMap::new()),
            ledger: snapshot.ledger,
            events: snapshot.events,
            budgets,
            releases: BTreeMap::new(),
            appended: Changes::default(),
            skew,
            aftermath: Aftermath::default(),
        }
    }

    pub(super) fn close(self) -> (Changes, Aftermath) {
        if self.aftermath.missing.is_some() {
            return (Changes::default(), self.aftermath);
        }
        let release =
            |((effect_key, attempt), released_at)| Release { effect_key, attempt, released_at };
        let changes = Changes {
            effects: self.effects.written(),
            approvals: self.approvals.written(),
            continuations: self.continuations.written(),
            delegations: self.written_delegations.written(),
            releases: self.releases.into_iter().map(release).collect(),
            ..self.appended
        };
        (changes, self.aftermath)
    }

    pub fn effect(&mut self, key: &str) -> Option<Effect> {
        require!(self, effects, key);
        self.effects.get(key)
    }

    pub fn put_effect(&mut self, effect: Effect) {
        self.effects.put(self.mode, effect.key.clone(), effect);
    }

    pub fn approval(&mut self, id: &str) -> Option<Approval> {
        require!(self, approvals, id);
        self.approvals.get(id)
    }

    pub fn put_approval(&mut self, approval: Approval) {
        self.approvals.put(self.mode, approval.id.clone(), approval);
    }

    pub fn continuation(&mut self, key: &str) -> Option<Continuation> {
        require!(self, continuations, key);
        self.continuations.get(key)
    }

    pub fn continuation_with_value(&mut self, value: &str) -> Option<Continuation> {
        require!(self, continuation_values, value);
        self.continuations
            .0
            .values()
            .find(|(row, _)| row.value == value)
            .map(|(row, _)| row.clone())
    }

    pub fn put_continuation(&mut self, row: Continuation) {
        self.continuations.put(self.mode, row.effect_key.clone(), row);
    }

    /// Delegations among which are this one and its ancestors.
    pub fn lineage(&mut self, id: &str) -> &Delegations {
        require!(self, delegations, id);
        self.delegations()
    }

    /// Delegations among which are all that could serve this agent, and their ancestors.
    pub fn delegations_of(&mut self, agent: &str) -> &Delegations {
        if self.wanted.only_tasks.is_some() {
            self.aftermath
                .missing
                .get_or_insert_default()
                .rows
                .delegations_of
                .push(agent.to_owned());
        }
        require!(self, delegations_of, agent);
        self.delegations()
    }

    /// The same, but perhaps without those that are revoked or cannot serve this task.
    pub fn delegations_for(&mut self, agent: &str, task: Option<&str>) -> &Delegations {
        let is_named =
            |tasks: &Vec<String>| task.is_none_or(|task| tasks.iter().any(|it| it == task));
        if !self.wanted.only_tasks.as_ref().is_none_or(is_named) {
            return self.delegations_of(agent);
        }
        require!(self, delegations_of, agent);
        self.delegations()
    }

    fn delegations(&self) -> &Delegations {
        self.changed_delegations.as_ref().unwrap_or(self.loaded_delegations)
    }

    pub fn put_delegation(&mut self, row: Delegation) {
        if self.mode == Mode::Write {
            let loaded = self.loaded_delegations;
            self.changed_delegations.get_or_insert_with(|| loaded.clone()).insert(row.clone());
            self.written_delegations.put(self.mode, row.id.clone(), row);
        }
    }

    /// The stored ledger rows of a key.
    pub fn ledger(&mut self, key: &str) -> Vec<LedgerRow> {
        require!(self, ledger, key);
        self.ledger.iter().filter(|row| row.effect_key == key).cloned().collect()
    }

    /// The stored events of an action's latest run.
    pub fn run(&mut self, action_id: &str) -> Vec<Event> {
        require!(self, runs, action_id);
        self.events
            .iter()
            .filter(|event| event.action_id.as_deref() == Some(action_id))
            .cloned()
            .collect()
    }

    /// The first charge that does not fit its budget. A read takes no lock, so it sums nothing.
    pub fn overspent<'c>(&mut self, charges: &'c [Charge]) -> Option<&'c Charge> {
        let mut first = None;
        for charge in charges.iter().filter(|_| self.mode == Mode::Write) {
            match self.budgets.room(charge) {
                Room::Enough => {}
                Room::Exhausted => first = first.or(Some(charge)),
                Room::Unknown => {
                    self.aftermath.missing.get_or_insert_default().charges.push(charge.clone())
                }
            }
        }
        first
    }

    /// Writes one ledger row for each grant and metric, however many windows share them.
    pub fn charge(&mut self, charges: &[Charge], key: &str, attempt: u32) {
        for (place, Charge { grant_id, metric, amount, .. }) in charges.iter().enumerate() {
            if charges[..place].iter().any(|it| it.grant_id == *grant_id && it.metric == *metric) {
                continue;
            }
            self.append_charge((grant_id, metric, *amount), (key, attempt), self.now);
            self.aftermath.last_charge = self.appended.ledger.last().cloned();
        }
    }

    fn append_charge(
        &mut self,
        (grant_id, metric, amount): (&str, &str, i64),
        (key, attempt): (&str, u32),
        consumed_at: Timestamp,
    ) {
        self.budgets.charge(grant_id, metric, amount);
        self.appended.ledger.push(LedgerRow {
            id: 0,
            grant_id: grant_id.to_owned(),
            metric: metric.to_owned(),
            amount,
            effect_key: key.to_owned(),
            attempt,
            consumed_at,
            released_at: None,
        });
    }

    /// Gives back an attempt's charges. The rest of this batch still counts them.
    pub fn release(&mut self, key: &str, attempt: u32) {
        self.releases.insert((key.to_owned(), attempt), Some(self.now));
    }

    /// Gives back every charge of a key that still counts. The others keep the time of their release.
    pub fn release_all(&mut self, key: &str) {
        let stored = self.ledger(key);
        for row in stored.iter().chain(&self.appended.ledger).filter(|row| row.effect_key == key) {
            let attempt = (key.to_owned(), row.attempt);
            if self.releases.get(&attempt).unwrap_or(&row.released_at).is_none() {
                self.releases.insert(attempt, Some(self.now));
            }
        }
    }

    /// Makes the charges of a receipt's attempt count again. A prune may have deleted them since
    /// they were released, and they are then written anew.
    pub fn restore(&mut self, key: &str, of: &Receipt) {
        let stored = self.ledger(key);
        let is_its = |row: &&LedgerRow| (&*row.effect_key, row.attempt) == (key, of.attempt);
        for BudgetCharge { grant_id, metric, amount } in &of.budget_charges {
            let mut rows = stored.iter().chain(&self.appended.ledger).filter(is_its);
            if !rows.any(|row| (&row.grant_id, &row.metric) == (grant_id, metric)) {
                self.append_charge((grant_id, metric, *amount), (key, of.attempt), of.started_at);
            }
        }
        // Only where there are rows, since a store takes their absence for a prune that came first.
        if stored.iter().chain(&self.appended.ledger).any(|row| is_its(&row)) {
            self.releases.insert((key.to_owned(), of.attempt), None);
        }
    }

    pub fn emit(&mut self, event: Event) {
        self.appended.events.push(event);
    }

    pub fn file(&mut self, receipt: Receipt) {
        self.appended.receipts.push(receipt);
    }

    /// Emits the skew that was found and not yet reported, if there is any.
    pub fn report_skew(&mut self) {
        if let Some(event) = self.skew.take() {
            self.aftermath.reported_skew = true;
            self.emit(Event { at: self.now, ..event });
        }
    }

    pub fn note_lapse(&mut self, action_id: &str, key: &str) {
        self.aftermath.lapsed = Some((action_id.to_owned(), key.to_owned()));
    }
}
