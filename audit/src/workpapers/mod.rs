//! The CSV files that an auditor keeps: every finding, every action, and a sample with its trails.

mod cell;
pub mod papers;
pub mod sample;
pub mod sheet;
