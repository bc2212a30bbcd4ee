//! Anchors, prunes and holds: vouching for the chain from outside, and deleting its start.
//!
//! An anchor records the chain's head with a provider that the store's writers cannot reach. A
//! prune deletes a prefix of the receipts and leaves an anchored checkpoint. A hold forbids that.

pub(crate) mod anchors;
mod breaks;
mod charges;
pub(crate) mod evidence;
mod holds;
mod provider;
mod prune;
mod receipts;
mod request;
mod survey;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::store::sql::session::{Intent, Session};
use crate::store::{Store, StoreError};
use crate::{Clock, Error, time};
pub use anchors::{AnchorBreak, AnchorBreakKind, AnchorReport};
pub use provider::{Anchor, AnchorKind, AnchorProvider};
pub use prune::Pruned;
pub use request::Prune;
pub use tables::{Checkpoint, Hold};

/// How often work is begun again because another writer got in its way.
const MOST_TRIES: u32 = 5;

const WRITE: Intent = Intent::Write(Duration::ZERO);

/// Anchors, prunes and holds one store. Every method blocks, and each refusal is
/// [`Error::InvalidArgument`].
#[derive(Clone)]
pub struct Retention {
    store: Arc<dyn Store>,
    clock: Arc<dyn Clock>,
}

impl Retention {
    /// The store must be one that [`store::open`](crate::store::open) gave, and not a wrapper of it.
    pub fn new(store: Arc<dyn Store>, clock: Arc<dyn Clock>) -> Result<Self, Error> {
        store.database().ok_or_else(not_shipped)?;
        Ok(Self { store, clock })
    }

    fn now(&self) -> Timestamp {
        time::to_micros(self.clock.now())
    }

    /// Runs one transaction.
    fn session<T>(
        &self,
        intent: Intent,
        mut work: impl FnMut(&mut dyn Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (database, mut result) = (self.store.database().ok_or_else(not_shipped)?, None);
        // A store knows only its own errors, so this one rolls it back in place of the work's.
        let given_up = StoreError::Rejected("the work was given up".into());
        let ended = database.session(intent, &mut |session| {
            result.insert(work(session)).as_ref().map(drop).map_err(|_| given_up.clone())
        });
        match ended {
            Err(error) if error != given_up => Err(error.into()),
            _ => result.ok_or_else(not_shipped)?,
        }
    }
}

fn not_shipped() -> Error {
    Error::invalid("only the SQLite and Postgres stores have anchors, prunes and holds")
}

fn again_on_conflict<T>(mut work: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 1..MOST_TRIES {
        match work() {
            Err(Error::Store(StoreError::Conflict(_))) => {}
            other => return other,
        }
    }
    work()
}

impl std::fmt::Debug for Retention {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Retention").finish_non_exhaustive()
    }
}
