//! A worker's way to its store, on which the grader holds and tears statements.
//!
//! Nothing here knows a schema. A [`Proxy`] stands before Postgres or Redis, a [`Tracer`] watches
//! SQLite's locks, and both show each statement to the worker's [`Tap`], which says what becomes of it.

pub mod postgres;
mod proxy;
pub mod redis;
#[cfg(target_os = "linux")]
mod sleepers;
mod sqlite;
mod statement;
mod tap;

pub use proxy::{Protocol, Proxy, Request, Stream, Upstream};
pub use sqlite::Tracer;
pub use statement::{Effect, Statement, shortened};
pub use tap::{Aim, Plan, Point, Tap};
