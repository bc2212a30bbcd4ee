//! Two calls in flight in one process. Neither may borrow what is the other's.
//!
//! A kernel that keeps a call's state in a field, a global or an inherited context passes every
//! scenario in which calls take turns. Each scenario here comes twice: with the second call on
//! another thread, and with it made by the first one's executor.

mod admission;
mod execution;
mod lending;
mod scene;

pub use admission::*;
pub use execution::*;
pub use scene::Way;
