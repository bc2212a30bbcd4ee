//! What an operator asks a prune to do.

use std::collections::BTreeSet;
use std::time::Duration;

/// The Python package's writers give up on a SQLite lock after 5 seconds.
const PROVIDER_DEADLINE: Duration = Duration::from_secs(3);

/// What to prune.
#[derive(Clone, Debug)]
#[must_use]
pub struct Prune {
    pub(super) through: i64,
    pub(super) older_than: Duration,
    /// Of `older_than`, for the receipts.
    pub(super) spelling: String,
    pub(super) accepted: BTreeSet<String>,
    pub(super) signature: Option<Signature>,
    pub(super) deadline: Duration,
}

impl Prune {
    /// The receipts through a `seq`, with the ledger rows of their keys. `older_than` must be at
    /// least the longest window of any budget: a shorter one does free budget.
    pub fn new(through: i64, older_than: Duration) -> Self {
        Self {
            through,
            older_than,
            spelling: format!("{}s", older_than.as_secs_f64()),
            accepted: BTreeSet::new(),
            signature: None,
            deadline: PROVIDER_DEADLINE,
        }
    }

    /// Has a receipt written before the prune and one after it, also if it is refused.
    pub fn recorded(self, by: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { signature: Some(Signature { by: by.into(), reason: reason.into() }), ..self }
    }

    /// Lets the prune hide one break, named as its refusal names it: `content_altered:7`. The
    /// prune must be [`recorded`](Self::recorded), and its receipts list the break.
    pub fn accept_break(mut self, name: impl Into<String>) -> Self {
        self.accepted.insert(name.into());
        self
    }

    /// How long the provider may take to anchor the checkpoint, while the writers of receipts
    /// wait. By default 3 seconds.
    pub fn provider_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// How the receipts spell `older_than`.
    #[doc(hidden)]
    pub fn spelt(self, spelling: impl Into<String>) -> Self {
        Self { spelling: spelling.into(), ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Signature {
    pub by: String,
    pub reason: String,
}
