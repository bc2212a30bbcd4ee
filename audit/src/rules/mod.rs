//! The rules, by the key that their facts are brought together under.

pub mod actions;
pub mod approvals;
pub mod budgets;
pub mod chain;
pub mod delegations;
pub mod effects;
pub mod erasure;
pub mod retention;
pub mod run;
pub mod scopes;
