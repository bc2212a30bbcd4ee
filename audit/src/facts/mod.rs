//! What the rows say, read with suspicion and brought together. Nothing here judges.

pub mod action;
pub mod approval;
pub mod charge;
pub mod delegations;
pub mod document;
pub mod effect;
pub mod event;
pub mod key;
pub mod known;
pub mod link;
pub mod numbering;
pub mod outcomes;
pub mod receipt;
pub mod retention;
pub mod revisions;
pub mod run;
pub mod scope;
pub mod survey;
