//! An execution gate for AI agents: approvals, effects that run once, and a receipt chain.

mod action;
mod authority;
mod clock;
mod id;
pub mod identity;
mod json;
mod policy;
mod run;
mod time;
pub mod transport;
pub mod turn;
mod yaml;

pub use action::{Action, InvalidAction, Principal};
pub use authority::{AuthorityReason, DelegationRefusal, Dimension, Grant};
pub use clock::{Clock, SystemClock};
pub use json::{BadDigest, Digest, NotCanonical};
pub use policy::{
    BlankEnvironment, Control, Decision, Mode, Policy, PolicyReason, Ruling, Template,
    TemplateError,
};
pub use run::{NoToken, NotExecuted, idempotency_token};
pub use yaml::{DocumentError, Location};

/// What only the sibling crates use. No release promises any of it.
#[doc(hidden)]
pub mod internal {
    pub use crate::run::Run;

    pub mod authority {
        pub use crate::authority::*;
    }
    pub mod id {
        pub use crate::id::*;
    }
    pub mod json {
        pub use crate::json::*;
    }
    pub mod policy {
        pub use crate::policy::*;
    }
    pub mod time {
        pub use crate::time::*;
    }
    pub mod yaml {
        pub use crate::yaml::*;
    }
}
