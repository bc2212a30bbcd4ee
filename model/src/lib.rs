//! What happened when ctrlrun attacked a gate, and whether that was safe.
//!
//! A history is data, and a check is a pure function of one. This crate does no I/O, and never
//! imports the kernel, so that one mistake cannot be in both.

#![allow(missing_docs, reason = "every item is internal")]

mod fit;
mod gate_timeline;
mod history;
mod machine;
mod protocol;
mod safety;
mod step;
mod terms;
mod timeline;

/// What only the sibling crates use. No release promises any of it.
#[doc(hidden)]
pub mod internal {
    pub use crate::fit::{Breach, Fit, fit};
    pub use crate::gate_timeline::gate_timeline;
    pub use crate::history::*;
    pub use crate::machine::{
        Act, Coverage, Ending, Key, Operation, Phase, Rule, Setup, Shown, State, Status,
    };
    pub use crate::safety::{Check, Judgement, NOBODY_SAID_YES, Violation, judge};
    pub use crate::step::*;
    pub use crate::terms::*;
    pub use crate::timeline::{describe, timeline};

    pub mod protocol {
        pub use crate::protocol::*;
    }
}
