//! A store backend of one's own: tables in memory, behind one lock.
//!
//! It shows the contract. A real backend must also make each transaction durable.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard};

use ctrlrun_kernel::Event;
use ctrlrun_kernel::store::{
    Approval, Continuation, Delegation, Effect, EffectState, Filter, Head, LedgerRow, ReceiptRow,
    Row, Rules, Snapshot, Span, Store, StoreError, Sum, SumQuery, Table, Wanted,
};

#[derive(Default)]
struct Memory(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    effects: BTreeMap<String, Effect>,
    approvals: BTreeMap<String, Approval>,
    continuations: BTreeMap<String, Continuation>,
    delegations: BTreeMap<String, Delegation>,
    ledger: Vec<LedgerRow>,
    events: Vec<Event>,
    receipts: Vec<ReceiptRow>,
    head: Option<Head>,
}

impl Store for Memory {
    /// The lock is held from the load to the last write, so no transaction can conflict.
    fn transact(&self, wanted: &Wanted, rules: &mut dyn Rules) -> Result<(), StoreError> {
        let tables = &mut *self.lock()?;
        let changes = rules.judge(tables.load(wanted));

        tables.effects.extend(changes.effects.into_iter().map(|row| (row.key.clone(), row)));
        tables.approvals.extend(changes.approvals.into_iter().map(|row| (row.id.clone(), row)));
        tables
            .continuations
            .extend(changes.continuations.into_iter().map(|row| (row.effect_key.clone(), row)));
        tables.delegations.extend(changes.delegations.into_iter().map(|row| (row.id.clone(), row)));
        for row in changes.ledger {
            tables.ledger.push(LedgerRow { id: tables.ledger.len() as i64 + 1, ..row });
        }
        for release in changes.releases {
            for row in &mut tables.ledger {
                if (&row.effect_key, row.attempt) == (&release.effect_key, release.attempt) {
                    row.released_at = release.released_at;
                }
            }
        }
        for event in changes.events {
            tables.events.push(Event { id: tables.events.len() as i64 + 1, ..event });
        }
        tables
            .receipts
            .extend(rules.seal(tables.head.get_or_insert_with(Head::genesis), changes.receipts));
        Ok(())
    }

    fn read(&self, wanted: &Wanted) -> Result<Snapshot, StoreError> {
        Ok(self.lock()?.load(wanted))
    }

    fn scan(
        &self,
        table: Table,
        filter: &Filter,
        visit: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        let rows = self.lock()?.rows(table);
        let _ = rows.into_iter().filter(|row| matches(filter, row)).try_for_each(visit);
        Ok(())
    }
}

impl Memory {
    fn lock(&self) -> Result<MutexGuard<'_, Tables>, StoreError> {
        self.0.lock().map_err(|_| StoreError::Unavailable("a transaction panicked".into()))
    }
}

impl Tables {
    fn load(&self, wanted: &Wanted) -> Snapshot {
        let is_wanted = |row: &&Continuation| {
            wanted.continuations.contains(&row.effect_key)
                || wanted.continuation_values.contains(&row.value)
        };
        let in_run =
            |event: &&Event| event.action_id.as_ref().is_some_and(|id| wanted.runs.contains(id));
        Snapshot {
            effects: wanted
                .effects
                .iter()
                .filter_map(|key| self.effects.get(key))
                .cloned()
                .collect(),
            approvals: wanted
                .approvals
                .iter()
                .filter_map(|id| self.approvals.get(id))
                .cloned()
                .collect(),
            continuations: self.continuations.values().filter(is_wanted).cloned().collect(),
            // Loading more than was asked for does no harm.
            delegations: self.delegations.values().cloned().collect(),
            ledger: self
                .ledger
                .iter()
                .filter(|row| wanted.ledger.contains(&row.effect_key))
                .cloned()
                .collect(),
            events: self.events.iter().filter(in_run).cloned().collect(),
            sums: wanted.tallies.iter().map(|query| self.sum(query)).collect(),
        }
    }

    fn sum(&self, query: &SumQuery) -> Sum {
        use EffectState::{Ambiguous, Executing, Failed, Reserved};

        let mut sum = Sum { last_id: self.ledger.len() as i64, ..Sum::default() };
        for row in self
            .ledger
            .iter()
            .filter(|row| row.grant_id == query.grant_id && row.metric == query.metric)
        {
            let effect = self.effects.get(&row.effect_key);
            let is_retried = effect.is_some_and(|it| it.attempt > 1);
            let effect = effect.map(|it| (it.state, it.resolved_by.is_some()));
            let part = match (query.rows, row.released_at, effect) {
                (Span::After(id), ..) if row.id > id => &mut sum.amount,
                (Span::After(_), None, Some((Ambiguous, _))) if is_retried => &mut sum.unsettled,
                (Span::Since(start), None, _) if row.consumed_at >= start => &mut sum.amount,
                (Span::Since(_), None, Some((Reserved | Executing | Ambiguous, _))) => {
                    &mut sum.unsettled
                }
                (Span::Since(_), Some(_), Some((Failed, true))) => &mut sum.restorable,
                (Span::Since(start), Some(_), _) if is_retried && row.consumed_at >= start => {
                    &mut sum.restorable
                }
                _ => continue,
            };
            *part = part.saturating_add(row.amount);
        }
        sum
    }

    fn rows(&self, table: Table) -> Vec<Row> {
        fn oldest_first<T: Clone, K: Ord>(
            rows: &BTreeMap<String, T>,
            created: fn(&T) -> K,
            row: fn(T) -> Row,
        ) -> Vec<Row> {
            let mut rows: Vec<T> = rows.values().cloned().collect();
            rows.sort_by_key(created);
            rows.into_iter().map(row).collect()
        }
        match table {
            Table::Effects => oldest_first(&self.effects, |row| row.created_at, Row::Effect),
            Table::Approvals => oldest_first(&self.approvals, |row| row.created_at, Row::Approval),
            Table::Delegations => {
                oldest_first(&self.delegations, |row| row.created_at, Row::Delegation)
            }
            Table::Ledger => self.ledger.iter().cloned().map(Row::Ledger).collect(),
            Table::Events => self.events.iter().cloned().map(Row::Event).collect(),
            Table::Receipts => {
                let head = Row::Head(self.head.clone().unwrap_or_else(Head::genesis));
                [head].into_iter().chain(self.receipts.iter().cloned().map(Row::Receipt)).collect()
            }
        }
    }
}

fn matches(filter: &Filter, row: &Row) -> bool {
    let is = |wanted: &Option<String>, found: Option<&String>| {
        wanted.is_none() || wanted.as_ref() == found
    };
    let of = |action, key| is(&filter.action_id, action) && is(&filter.effect_key, key);
    let after = |id| filter.after.is_none() || id > filter.after;
    match row {
        Row::Effect(it) => of(Some(&it.action_id), Some(&it.key)),
        Row::Approval(it) => is(&filter.action_hash, Some(&it.action_hash)),
        Row::Ledger(it) => {
            is(&filter.effect_key, Some(&it.effect_key))
                && is(&filter.grant_id, Some(&it.grant_id))
                && after(Some(it.id))
        }
        Row::Event(it) => of(it.action_id.as_ref(), it.effect_key.as_ref()) && after(Some(it.id)),
        Row::Receipt(it) => of(it.action_id.as_ref(), it.effect_key.as_ref()) && after(it.seq),
        Row::Delegation(_) | Row::Checkpoint(_) | Row::Head(_) => true,
    }
}

fn main() {
    ctrlrun_kernel::store::suite::run(|| Arc::new(Memory::default()));
    println!("the store passes the suite");
}
