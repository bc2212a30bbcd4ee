//! Holds a provider's CSV file against the effects, key by key.

mod amounts;
pub mod compare;
pub mod dates;
pub mod provider;
pub mod rows;
mod table;
pub mod template;
