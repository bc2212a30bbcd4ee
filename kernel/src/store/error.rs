//! How a store fails.

use crate::Outcome;

/// A fault in a store. No text in it holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Nothing was written, and the same requests may succeed if they are judged again.
    #[error("the transaction was rolled back: {0}")]
    Conflict(String),
    /// Nothing was written, because of some row or statement. A gate splits its batch to find
    /// the request at fault.
    #[error("the store refused a statement: {0}")]
    Rejected(String),
    /// Nothing was written, because the store cannot be reached or locked.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The commit may or may not have happened.
    #[error("the store did not say whether it committed: {0}")]
    UnknownCommit(String),
    /// The URL names no store that can be opened in the way asked for.
    #[error("cannot open the store: {0}")]
    Open(String),
    /// The executor ran, and its outcome could not be stored. The gate keeps trying for as long as
    /// the process lives. A backend never returns this.
    #[error("the executor ran, and its outcome ({outcome}) is not stored yet: {cause}")]
    #[non_exhaustive]
    OutcomeNotStored {
        /// How the executor ended.
        outcome: Outcome,
        /// What the store said.
        cause: Box<StoreError>,
    },
}

impl StoreError {
    pub(super) fn cause(&self) -> &str {
        use StoreError::{Conflict, Open, Rejected, Unavailable, UnknownCommit};
        match self {
            Conflict(why) | Open(why) | Rejected(why) | Unavailable(why) | UnknownCommit(why) => {
                why
            }
            Self::OutcomeNotStored { cause, .. } => cause.cause(),
        }
    }
}
