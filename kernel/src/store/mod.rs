//! Where a gate keeps its state, and what a new backend must implement.
//!
//! A store decides nothing. In one transaction it loads the rows that some requests name, hands
//! them to the [`Rules`], and writes the [`Changes`] that come back. [`open`] gives the SQLite
//! and Postgres stores, and [`suite`] tests another.

mod error;
mod open;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
mod settings;
pub(crate) mod sql;
pub(crate) mod sqlite;
pub mod suite;

use std::ops::ControlFlow;

use jiff::Timestamp;

pub use crate::approver::Approver;
pub use crate::authority::Delegation;
use crate::{Event, Receipt};
pub use error::StoreError;
pub use open::{Options, open};
pub use rows::{
    Approval, ApprovalStatus, Continuation, Effect, EffectState, Head, LedgerRow, ReceiptRow,
    RequiredRole,
};
pub use settings::{Access, Durability};

/// A backend. Its methods block: a gate calls them on a thread of its own.
pub trait Store: Send + Sync {
    /// Runs one transaction.
    ///
    /// 1. Take whatever lock keeps two transactions from charging a grant in `wanted.tallies` at
    ///    once, and the one that [`Rules::revokes`] describes. Then load a [`Snapshot`].
    /// 2. Call [`Rules::judge`], once.
    /// 3. Write the changes. If there are receipts, lock the chain's head and pass them through
    ///    [`Rules::seal`].
    /// 4. Commit, and return `Ok` only when the commit is known to be durable.
    ///
    /// Nothing may be written if another transaction has changed or created a row in the changes
    /// since the load: return [`StoreError::Conflict`].
    fn transact(&self, wanted: &Wanted, rules: &mut dyn Rules) -> Result<(), StoreError>;

    /// Loads a snapshot without taking any lock.
    fn read(&self, wanted: &Wanted) -> Result<Snapshot, StoreError>;

    /// Passes the matching rows of a table to `visit`, all as of one moment, until it breaks.
    fn scan(
        &self,
        table: Table,
        filter: &Filter,
        visit: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<(), StoreError>;

    /// Waits until all that a read can see is as durable as a commit. A gate calls it before it
    /// believes that a commit of unknown fate took effect. Most stores show nothing sooner.
    fn make_durable(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Whether two transactions on different keys can run side by side. It affects only speed.
    fn is_concurrent(&self) -> bool {
        false
    }

    /// The time by the store's own clock, if it has one. It is used only to report skew.
    fn clock(&self) -> Result<Option<Timestamp>, StoreError> {
        Ok(None)
    }

    /// Its tables, if it is one of the shipped stores. Only those can be anchored and pruned.
    #[doc(hidden)]
    fn database(&self) -> Option<&dyn sql::session::Database> {
        None
    }
}

/// The decisions of one transaction.
pub trait Rules {
    /// Judges the requests against the loaded rows.
    fn judge(&mut self, snapshot: Snapshot) -> Changes;

    /// Links receipts into the chain. Store the rows, and the head as this leaves it.
    fn seal(&mut self, head: &mut Head, receipts: Vec<Receipt>) -> Vec<ReceiptRow>;

    /// Whether the transaction may revoke a delegation. If so, it must not overlap another that
    /// loads delegations, or a call could be admitted at a time after its `revoked_at`. A store
    /// that runs one transaction at a time need not ask.
    fn revokes(&self) -> bool {
        false
    }

    /// Whether it is sure to have receipts, and replaces no rows but the effects that it names.
    #[doc(hidden)]
    fn only_settles(&self) -> bool {
        false
    }
}

/// The rows that some requests name. Each list is sorted and has no repeats.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// Effects, by key.
    pub effects: Vec<String>,
    /// Approvals, by id.
    pub approvals: Vec<String>,
    /// Continuations, by effect key.
    pub continuations: Vec<String>,
    /// Continuations, by value.
    pub continuation_values: Vec<String>,
    /// Delegations by id, each with all its stored ancestors.
    pub delegations: Vec<String>,
    /// The delegations whose subject may be one of these agents, each with all its stored
    /// ancestors. Loading more does no harm.
    pub delegations_of: Vec<String>,
    /// If this is set, `delegations_of` may leave out a delegation that is revoked, or whose `tasks`
    /// match none of these, unless it is an ancestor. Ignoring it does no harm.
    pub only_tasks: Option<Vec<String>>,
    /// Ledger rows, by effect key.
    pub ledger: Vec<String>,
    /// By action id, the events from its last `ACTION_PROPOSED` that was followed by an
    /// `EXECUTION_STARTED`, through that event. Loading more of the action's events does no harm.
    pub runs: Vec<String>,
    /// Sums over the ledger.
    pub tallies: Vec<SumQuery>,
}

impl Wanted {
    pub(crate) fn names_delegations(&self) -> bool {
        !(self.delegations.is_empty() && self.delegations_of.is_empty())
    }
}

/// A sum over the ledger rows of one metric of one grant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SumQuery {
    /// The grant.
    pub grant_id: String,
    /// The metric.
    pub metric: String,
    /// Which rows.
    pub rows: Span,
}

/// Another name for [`SumQuery`].
pub use SumQuery as Tally;

/// The rows that a [`SumQuery`] covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Span {
    /// The window that starts at this instant.
    Since(Timestamp),
    /// Every row with a greater id, released or not. [`Sum::restorable`] does not apply.
    After(i64),
}

/// The answer to a [`SumQuery`]. A sum past `i64::MAX` may be given as that, or as an error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    /// The unreleased rows with `consumed_at` in the window, its start included.
    pub amount: i64,
    /// The unreleased rows from before the window whose effect is reserved, executing or ambiguous.
    ///
    /// For [`Span::After`], the unreleased rows of any id whose effect is ambiguous and past its
    /// first attempt. Among them are the old ones that a late success has restored.
    pub unsettled: i64,
    /// The released rows that a late success could restore: at any age, those of the latest attempt
    /// of an effect that is failed with a `resolved_by`; and in the window, those of an effect that
    /// is past its first attempt. Adding other released rows costs only speed.
    pub restorable: i64,
    /// The greatest id in the ledger, or 0.
    pub last_id: i64,
}

/// The rows that were loaded. A row that does not exist is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// Effects, in any order.
    pub effects: Vec<Effect>,
    /// Approvals, in any order.
    pub approvals: Vec<Approval>,
    /// Continuations, in any order.
    pub continuations: Vec<Continuation>,
    /// Delegations, in any order.
    pub delegations: Vec<Delegation>,
    /// Ledger rows, by id within each effect key.
    pub ledger: Vec<LedgerRow>,
    /// Events, by id within each action.
    pub events: Vec<Event>,
    /// One sum for each of [`Wanted::tallies`], in the same order.
    pub sums: Vec<Sum>,
}

/// What to write, in the order to write it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Effects to insert or replace, sorted by key.
    pub effects: Vec<Effect>,
    /// Approvals to insert or replace, sorted by id.
    pub approvals: Vec<Approval>,
    /// Continuations to insert or replace, sorted by effect key.
    pub continuations: Vec<Continuation>,
    /// Delegations to insert or replace, sorted by id.
    pub delegations: Vec<Delegation>,
    /// Ledger rows to append.
    pub ledger: Vec<LedgerRow>,
    /// Ledger rows to release or restore.
    pub releases: Vec<Release>,
    /// Events to append.
    pub events: Vec<Event>,
    /// Receipts to seal and append.
    pub receipts: Vec<Receipt>,
}

impl Changes {
    /// Whether there is nothing to write, and so nothing to commit.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A new `released_at` for all the ledger rows of one attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    /// The effect.
    pub effect_key: String,
    /// The attempt.
    pub attempt: u32,
    /// `None` restores the charges.
    pub released_at: Option<Timestamp>,
}

/// A table that can be scanned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// Effects, by `created_at`, then key.
    Effects,
    /// Approvals, by `created_at`, then id.
    Approvals,
    /// Delegations, by `created_at`, then id.
    Delegations,
    /// The ledger, by id.
    Ledger,
    /// Events, by id.
    Events,
    /// The checkpoint if there is one, the head, the receipts that have no `seq`, then the rest
    /// by `seq`.
    Receipts,
}

/// Which rows to scan. A field that the table has no column for is ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Effects, events and receipts of this action.
    pub action_id: Option<String>,
    /// Effects, ledger rows, events and receipts of this key.
    pub effect_key: Option<String>,
    /// Approvals of this action hash.
    pub action_hash: Option<String>,
    /// Ledger rows of this grant.
    pub grant_id: Option<String>,
    /// Ledger rows and events with a greater id, and receipts with a greater `seq`.
    pub after: Option<i64>,
}

/// One scanned row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Row {
    /// From [`Table::Effects`].
    Effect(Effect),
    /// From [`Table::Approvals`].
    Approval(Approval),
    /// From [`Table::Delegations`].
    Delegation(Delegation),
    /// From [`Table::Ledger`].
    Ledger(LedgerRow),
    /// From [`Table::Events`].
    Event(Event),
    /// From [`Table::Receipts`]: the last receipt that a prune removed.
    Checkpoint(Head),
    /// From [`Table::Receipts`]: the chain's head.
    Head(Head),
    /// From [`Table::Receipts`].
    Receipt(ReceiptRow),
}
