//! An execution gate for AI agents: approvals, effects that run once, and a receipt chain.

mod action;
mod clock;
mod id;
pub mod identity;
mod json;
mod run;
mod time;

pub use action::{Action, InvalidAction, Principal};
pub use clock::{Clock, SystemClock};
pub use json::{BadDigest, Digest, NotCanonical};
pub use run::{NoToken, NotExecuted, idempotency_token};

/// What only the sibling crates use. No release promises any of it.
#[doc(hidden)]
pub mod internal {
    pub use crate::run::Run;

    pub mod id {
        pub use crate::id::*;
    }
    pub mod json {
        pub use crate::json::*;
    }
    pub mod time {
        pub use crate::time::*;
    }
}
