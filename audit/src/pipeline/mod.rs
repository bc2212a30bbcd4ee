//! The order of an audit: read the evidence, derive facts, apply the rules, report.
//!
//! This is the only module that knows all four. Facts wait between the steps in [`filing::Files`].

mod anchoring;
pub mod examine;
mod filing;
mod intake;
mod judging;
mod output;
mod reading;
mod reconciling;
mod report;
