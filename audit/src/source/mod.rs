//! Where evidence comes from. Every reader yields the same batches of untyped rows.

pub mod digest;
pub mod evidence;
pub mod export;
pub mod form;
mod package;
mod postgres;
pub mod rows;
pub mod snapshot;
mod sqlite;
pub mod store;
pub mod tables;
