//! What the grader and a driver say to each other: one JSON object a line.
//!
//! Requests go to the driver's stdin and replies come from its stdout. While it serves a request,
//! a driver's executor and providers call the grader's remote, and do as they are told.
//! Both sides ignore fields that they do not know, so the protocol can grow within a version.

mod hooks;
mod reply;
mod request;

pub use hooks::{Anchor, AnchorQuestion, Failure, HookCall, HttpStep, Instruction, Via};
pub use reply::{Capability, Hello, Kind, Problem, Records, Reply, parse_reply};
pub use request::{
    Answer, AnswerEntry, Arguments, Call, Entry, Hook, Identity, Jwt, Observation, Op, Open,
    PolicyFiles, Request, Resolution, Seen, Who,
};

/// The protocol version that this grader speaks.
pub const VERSION: u32 = 1;

/// The longest line that either side has to read.
pub const MAX_LINE: u64 = 16 << 20;
