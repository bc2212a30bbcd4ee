//! Reading what a store holds.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::rules::chain::Walk;
use crate::store::sql::queries;
use crate::store::sql::session::Intent;
use crate::store::{
    Approval, Delegation, Effect, Filter, LedgerRow, ReceiptRow, Row, Store, StoreError, Table,
    Wanted,
};
use crate::{Break, ChainReport, Error, Event};

/// A kind of row that [`Records`] can list.
pub trait Listed: Sized {
    #[doc(hidden)]
    const TABLE: Table;

    #[doc(hidden)]
    fn from_row(row: Row) -> Option<Self>;
}

macro_rules! listed {
    ($($kind:ty: $variant:ident in $table:ident,)+) => {$(
        impl Listed for $kind {
            const TABLE: Table = Table::$table;

            fn from_row(row: Row) -> Option<Self> {
                if let Row::$variant(row) = row { Some(row) } else { None }
            }
        }
    )+};
}

listed! {
    Effect: Effect in Effects,
    Approval: Approval in Approvals,
    Delegation: Delegation in Delegations,
    LedgerRow: Ledger in Ledger,
    Event: Event in Events,
    ReceiptRow: Receipt in Receipts,
}

/// Reads a store without taking its write lock. Every method blocks.
#[derive(Clone)]
pub struct Records(Arc<dyn Store>);

impl Records {
    /// A reader of this store.
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self(store)
    }

    /// The effect with this key.
    pub fn effect(&self, key: &str) -> Result<Option<Effect>, StoreError> {
        let wanted = Wanted { effects: vec![key.to_owned()], ..Wanted::default() };
        Ok(self.0.read(&wanted)?.effects.into_iter().find(|effect| effect.key == key))
    }

    /// The approval with this id.
    pub fn approval(&self, id: &str) -> Result<Option<Approval>, StoreError> {
        let wanted = Wanted { approvals: vec![id.to_owned()], ..Wanted::default() };
        Ok(self.0.read(&wanted)?.approvals.into_iter().find(|approval| approval.id == id))
    }

    /// The delegation with this id and its stored ancestors, in no order.
    pub fn lineage(&self, id: &str) -> Result<Vec<Delegation>, StoreError> {
        let wanted = Wanted { delegations: vec![id.to_owned()], ..Wanted::default() };
        Ok(self.0.read(&wanted)?.delegations)
    }

    /// The action of the receipt with this id, in a shipped store.
    #[doc(hidden)]
    pub fn action_of_receipt(&self, id: &str) -> Result<Option<String>, Error> {
        self.first_text(queries::ACTION_OF_RECEIPT, id)
    }

    /// The action that spent this approval, in a shipped store.
    #[doc(hidden)]
    pub fn spender_of(&self, approval: &str) -> Result<Option<String>, Error> {
        self.first_text(&queries::spender(), approval)
    }

    fn first_text(&self, query: &str, argument: &str) -> Result<Option<String>, Error> {
        let database = self.0.database().ok_or_else(|| Error::invalid("it is no shipped store"))?;
        let mut first = None;
        database.session(Intent::Read, &mut |session| {
            session.each(query, &[argument.into()], &mut |row| {
                first = first.take().or_else(|| row.get(0).map(Into::into));
                Ok(())
            })
        })?;
        Ok(first)
    }

    /// The last `count` of the receipts that are wanted, oldest first. It reads back from the
    /// chain's head, ever further until it has them.
    #[doc(hidden)]
    pub fn last_receipts(
        &self,
        count: usize,
        is_wanted: impl Fn(&ReceiptRow) -> bool,
    ) -> Result<VecDeque<ReceiptRow>, StoreError> {
        let mut end = 0;
        self.0.scan(Table::Receipts, &Filter::default(), &mut |row| match row {
            Row::Checkpoint(_) => ControlFlow::Continue(()),
            Row::Head(head) => {
                end = head.seq;
                ControlFlow::Break(())
            }
            _ => ControlFlow::Break(()),
        })?;
        let mut reach = i64::try_from(count).unwrap_or(i64::MAX).max(1);
        loop {
            let after = Some(end.saturating_sub(reach)).filter(|seq| *seq > 0);
            let mut last = VecDeque::new();
            self.each(&Filter { after, ..Filter::default() }, |row| {
                last.extend(Some(row).filter(&is_wanted));
                last.drain(..last.len().saturating_sub(count));
                Ok::<_, StoreError>(())
            })?;
            if last.len() == count || after.is_none() {
                return Ok(last);
            }
            // A search that has to read it all should not read much of it twice.
            reach = reach.saturating_mul(8);
            if reach > end / 4 {
                reach = i64::MAX;
            }
        }
    }

    /// Streams the matching rows of one kind, oldest first, until `visit` returns an error.
    pub fn each<T: Listed, E: From<StoreError>>(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut result = Ok(());
        self.0.scan(T::TABLE, filter, &mut |row| {
            result = T::from_row(row).map_or(Ok(()), &mut visit);
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        result
    }

    /// The matching rows of one kind, oldest first.
    pub fn all<T: Listed>(&self, filter: &Filter) -> Result<Vec<T>, StoreError> {
        let mut rows = Vec::new();
        self.each(filter, |row| {
            rows.push(row);
            Ok::<_, StoreError>(())
        })?;
        Ok(rows)
    }

    /// Recomputes every hash and link of the receipt chain.
    pub fn check_chain(&self) -> Result<ChainReport, StoreError> {
        self.walk_chain(|_| {})
    }

    /// The same, in constant memory. `divert` is given each break of a receipt as it is found, and
    /// the report keeps only those of the chain as a whole.
    #[doc(hidden)]
    pub fn check_chain_with(
        &self,
        mut divert: impl FnMut(Break),
    ) -> Result<ChainReport, StoreError> {
        self.walk_chain(|walk| walk.take_breaks().into_iter().for_each(&mut divert))
    }

    fn walk_chain(&self, mut after_row: impl FnMut(&mut Walk)) -> Result<ChainReport, StoreError> {
        let (mut walk, mut head) = (Walk::new(None), None);
        self.0.scan(Table::Receipts, &Filter::default(), &mut |row| {
            match row {
                Row::Checkpoint(checkpoint) => walk = Walk::new(Some(checkpoint)),
                Row::Head(found) => head = Some(found),
                Row::Receipt(receipt) => walk.push(&receipt),
                _ => {}
            }
            after_row(&mut walk);
            ControlFlow::Continue(())
        })?;
        Ok(walk.finish(head))
    }
}

impl std::fmt::Debug for Records {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Records").finish_non_exhaustive()
    }
}
