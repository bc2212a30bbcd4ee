//! An execution gate for AI agents: approvals, effects that run once, and a receipt chain.

mod action;
mod id;
mod json;
mod time;

pub use action::{Action, InvalidAction, Principal};
pub use json::{BadDigest, Digest, NotCanonical};

/// What only the sibling crates use. No release promises any of it.
#[doc(hidden)]
pub mod internal {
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
