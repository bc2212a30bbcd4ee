//! The rules. Each takes facts and returns what it found, and none changes anything.

pub mod actions;
pub mod approval_row;
pub mod approvals;
pub mod budgets;
pub mod chain;
pub mod charges;
pub mod decisions;
pub mod delegations;
pub mod effect_row;
pub mod effects;
pub mod erasure;
pub mod event_order;
pub mod grants;
pub mod hops;
pub mod numbering;
pub mod receipt_events;
pub mod receipts;
pub mod retention;
pub mod schema;
pub mod scopes;
