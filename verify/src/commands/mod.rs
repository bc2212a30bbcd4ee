//! One thin module for each command: its `Args`, and a `run` that returns an `Outcome`.

pub mod audit;
pub mod bench;
pub mod check;
pub mod completions;
pub mod driver;
pub mod explain;
pub mod man;
pub mod operator;
pub mod policy;
pub mod turn;
pub mod verify;
