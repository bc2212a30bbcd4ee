//! An execution gate for AI agents: approvals, effects that run once, and a receipt chain.
//!
//! ```
//! use ctrlrun_kernel::{Call, Gate, Policy, Principal, Reason, store};
//! # let folder = tempfile::tempdir()?;
//! # let url = format!("sqlite://{}/state.db", folder.path().display());
//!
//! let policy = Policy::from_yaml("
//!     schema: ctrlrun.policy/v8
//!     actions: {refund: {decision: allow, effect: 'refund:{payment}'}}
//! ")?;
//! let gate = Gate::new(policy, store::open(&url)?)?;
//! let refund = Call::new("refund", serde_json::json!({"payment": "p1", "cents": 500}))
//!     .principal(Principal::new("support-bot"));
//!
//! gate.call_blocking(refund.clone(), |_action| Ok("refunded"))?;
//! let again = gate.call_blocking(refund, |_action| Ok("refunded twice"));
//! assert_eq!(again.unwrap_err().reason(), Some(Reason::Committed));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod action;
mod approver;
mod authority;
mod blocking;
mod clock;
mod document;
mod error;
mod event;
mod gate;
mod id;
pub mod identity;
mod json;
mod language;
mod mutex;
mod names;
mod policy;
mod receipt;
mod records;
pub mod retention;
mod rules;
mod run;
pub mod store;
mod time;
pub mod transport;
pub mod turn;
mod upstream;
mod writer;
mod yaml;

pub use action::{Action, InvalidAction, Principal};
pub use authority::{AuthorityReason, DelegationRefusal, Dimension, Grant};
pub use blocking::block_on;
pub use clock::{Clock, ManualClock, SystemClock};
pub use error::{BoxError, Error, ErrorKind, Reason, Refusal, Suspended};
pub use event::{Event, EventKind};
pub use gate::{Answer, Call, Executed, Finding, Gate, GateBuilder, Operator, Resolution};
pub use json::{BadDigest, Digest, NotCanonical};
pub use policy::{
    BlankEnvironment, Control, Decision, Mode, Policy, PolicyReason, Ruling, Template,
    TemplateError,
};
pub use receipt::{BudgetCharge, Observation, Outcome, Receipt};
pub use records::{Listed, Records};
pub use rules::chain::{Break, BreakKind, ChainReport};
pub use run::{NoToken, NotExecuted, idempotency_token};
pub use upstream::Upstream;
pub use yaml::{DocumentError, Location};

/// What only the sibling crates use. No release promises any of it.
#[doc(hidden)]
pub mod internal {
    pub use crate::run::Run;
    pub use crate::store::sql::schema::MIGRATIONS;

    pub mod anchors {
        pub use crate::retention::anchors::{judge, time_to_store};
        pub use crate::retention::evidence::{Evidence, Place};
    }
    pub mod authority {
        pub use crate::authority::*;
    }
    pub mod chain {
        pub use crate::rules::chain::{Walk, seal};
    }
    pub mod derived {
        pub use crate::rules::derived::*;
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
    pub mod untouched {
        pub use crate::store::sqlite::untouched::*;
    }
    pub mod yaml {
        pub use crate::yaml::*;
    }
}

/// Keeps the code in the manual compiling.
#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct Manual;
