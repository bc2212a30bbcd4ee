//! What the rules return, and how it is counted.

pub mod comparison;
pub mod found;
pub mod kinds;
pub mod tally;
