//! Scratch stores: made for a run, emptied between scenarios, and gone when it ends.
//!
//! The subject creates the tables, so that its own schema is what gets graded. The grader reads and
//! edits rows only where the subject declares the shared store format.

pub mod postgres;
pub mod sqlite;

use std::path::PathBuf;
use std::sync::Arc;

use ctrlrun_model::internal::protocol::Capability;
use ctrlrun_model::internal::{Step, StepId};
use jiff::SignedDuration;
use serde_json::Value;

use crate::dispatcher::Dispatcher;
use crate::error::{Error, Result};
use crate::shared::Shared;
use crate::wire::{Proxy, Tap};

/// Where a run makes its stores.
pub trait Backend: Send + Sync {
    /// What a subject declares if it can open such a store.
    fn capability(&self) -> Capability;

    /// Why these stores do not have this feature, if they do not.
    fn lacks(&self, feature: StoreFeature) -> Option<&str>;

    /// How many sandboxes are worth having at once.
    fn usual_sandboxes(&self) -> usize;

    /// How many sandboxes, and how many workers besides theirs, there are connections for.
    fn has_room_for(&self, _sandboxes: usize, _extra_workers: usize) -> bool {
        true
    }

    fn create(&self) -> Result<Box<dyn ScratchStore>>;

    /// A text that may quote a store's URL, with the password taken out.
    fn redact(&self, text: &str) -> String {
        text.into()
    }
}

/// Something that a scenario needs of a store, beyond holding records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreFeature {
    /// A racer can be held between its reads and a write.
    ForcedRace,
    TornConnection,
    OwnClock,
    /// Two transactions can write at once.
    RowLocks,
    /// One lock covers the whole store.
    OneLock,
}

/// One sandbox's store.
pub trait ScratchStore: Send {
    fn url(&self) -> String;

    /// Where another reader in this process may open it, until the next call of a method.
    fn lend(&mut self) -> Result<Location>;

    /// Makes it a store with no records.
    fn empty(&mut self, format: Format) -> Result;

    /// Fails if the disk or the server is in trouble, which a subject is not to blame for.
    fn check_health(&mut self) -> Result;

    /// Rows of a table, each as an object of its columns. `clauses` follow the table's name.
    fn select(&mut self, table: Table, clauses: &str) -> Result<Vec<Value>>;

    /// Runs statements behind the subject's back. Text goes in through [`ScratchStore::literal`].
    fn edit(&mut self, statements: &str) -> Result;

    /// As [`ScratchStore::edit`], unless a transaction of the subject's is in the way. Says which.
    fn try_edit(&mut self, statements: &str) -> Result<bool>;

    /// Begins a transaction, takes the chain's lock and runs statements. Unless it is committed,
    /// [`ScratchStore::release`] rolls it back.
    fn begin_edit(&mut self, statements: &str) -> Result;

    fn commit_edit(&mut self) -> Result;

    /// Waits until a step has replied, is held at a hook, or waits for a lock.
    fn until_rest_or_blocked(&mut self, via: &mut Dispatcher, id: StepId) -> Result;

    /// The statement after which an empty ledger gives out its ids from 1 again.
    fn rewind_ledger(&self) -> &'static str;

    /// An SQL expression for a text that no client can decode, if this store would hold one.
    fn undecodable_text(&self) -> Option<&'static str> {
        None
    }

    /// An SQL expression for a text, in hex so that no text can be read as SQL.
    fn literal(&self, text: &str) -> String;

    /// Makes these writes to a table fail, until [`ScratchStore::accept_writes`].
    fn refuse_writes(&mut self, table: Table, writes: Writes) -> Result;

    fn accept_writes(&mut self) -> Result;

    /// What holds a racer of this subject.
    fn holder(&self, subject: &Shared) -> Holder;

    /// For `Holder::Store`: sends a step, and holds it in the window if it gets there. Says whether
    /// it is held.
    fn hold(&mut self, via: &mut Dispatcher, window: Window, racer: Step)
    -> Result<(StepId, bool)>;

    /// Ends what the store holds of a racer that was killed, if it would otherwise go on without it.
    fn drop_racer(&mut self) -> Result {
        Ok(())
    }

    /// Ends the hold, if there is one.
    fn release(&mut self, via: &mut Dispatcher) -> Result;

    /// Whether a held step may have locks that another waits for.
    fn may_block(&self) -> bool {
        false
    }

    /// Lets a held step go on if another waits for its locks.
    fn unblock(&mut self, _via: &mut Dispatcher) -> Result {
        Ok(())
    }

    /// Whether one of the backends `waiters`, or else anyone, waits for a lock of one of `holders`.
    fn blocks(&mut self, _holders: &[i32], _waiters: Option<&[i32]>) -> Result<bool> {
        Ok(false)
    }

    fn wire(&self, _tap: Arc<Tap>) -> Result<Proxied> {
        Err(Error::Unsupported("this store has no connection to cut".into()))
    }

    /// Its URL through a proxy from [`ScratchStore::wire`].
    fn url_through(&self, _proxy: &Proxy) -> String {
        self.url()
    }

    /// How far the store's clock is ahead of this host's, and the most that this can be off by.
    fn clock_lead(&mut self) -> Result<(SignedDuration, SignedDuration)> {
        Err(Error::Unsupported("this store has no clock".into()))
    }

    /// Rows of a table, oldest first.
    fn rows(&mut self, table: Table, pick: Pick) -> Result<Vec<Value>> {
        let order = table.order();
        let clauses = match pick {
            Pick::All => format!("ORDER BY {order}"),
            Pick::Newest => format!("ORDER BY {order} DESC LIMIT 1"),
            Pick::With(column, text) => {
                format!("WHERE {column} = {} ORDER BY {order}", self.literal(text))
            }
        };
        self.select(table, &clauses)
    }
}

/// A way to a store through a proxy.
pub struct Proxied {
    pub proxy: Proxy,
    pub backends: Arc<postgres::Backends>,
}

/// What holds a racer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Store,
    Proxy,
    Tracer,
}

/// Which writes to a table are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    All,
    /// Those that change a row. New rows still go in.
    Updates,
    /// Those that delete a row whose number is past 1.
    LaterDeletes,
}

/// Where a scratch store is.
pub enum Location {
    File(PathBuf),
    Postgres(String),
}

/// Whether the grader may assume the shared store format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Shared,
    Private,
}

/// One place at which a racer can be held: after its reads, and before a write.
#[derive(Clone, Copy)]
pub struct Window {
    pub span: Span,
    /// The writes that count, on a store that can tell which table is written.
    pub tables: &'static [Table],
    /// How many such writes it is let through first.
    pub index: usize,
    pub counting: Counting,
}

/// What a window's index counts where a tap holds the racer, which cannot tell the tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counting {
    /// The rounds of one race. Each takes a statement that none before it has.
    Rounds,
    Writes,
}

/// Which of a step's writes are of interest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Span {
    /// Those before the executor, which for an answer is all of them.
    Admission,
    /// Those after it.
    Settlement,
}

/// A table of the shared store format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    Effects,
    Approvals,
    Delegations,
    Events,
    Receipts,
    Chain,
    Ledger,
    Anchors,
    Checkpoint,
    Holds,
}

impl Table {
    pub fn name(self) -> &'static str {
        match self {
            Self::Effects => "effects",
            Self::Approvals => "approvals",
            Self::Delegations => "delegations",
            Self::Events => "events",
            Self::Receipts => "receipts",
            Self::Chain => "receipt_chain",
            Self::Ledger => "budget_ledger",
            Self::Anchors => "anchors",
            Self::Checkpoint => "prune_checkpoint",
            Self::Holds => "holds",
        }
    }

    /// A column that every statement on the table has to name, or nearly.
    pub fn main_column(self) -> &'static str {
        match self {
            Self::Effects => "effect_key",
            Self::Approvals => "approval_id",
            Self::Delegations => "delegation_id",
            Self::Events => "type",
            Self::Receipts => "receipt_id",
            Self::Chain | Self::Checkpoint => "seq",
            Self::Anchors => "token",
            Self::Holds => "hold_id",
            Self::Ledger => "grant_id",
        }
    }

    fn order(self) -> &'static str {
        match self {
            Self::Effects | Self::Approvals | Self::Delegations => "created_at",
            Self::Events => "event_id",
            Self::Receipts | Self::Anchors => "seq",
            Self::Holds => "hold_id",
            Self::Chain | Self::Ledger | Self::Checkpoint => "id",
        }
    }
}

/// Which rows of a table to read.
#[derive(Clone, Copy)]
pub enum Pick<'a> {
    All,
    Newest,
    /// Those with this text in this column.
    With(&'static str, &'a str),
}

fn rewind_chain() -> String {
    format!("UPDATE receipt_chain SET seq = 0, hash = 'sha256:{}'", "0".repeat(64))
}
