//! How the kernel, the auditor and the grader reach a Postgres server. No release promises any of it.
//!
//! A URL has to mean here what it means to `psql` and to the Python package, so the rules are
//! libpq's. That is why this stands on `postgres-protocol` and not on a whole client: sqlx trusts
//! the system's roots beside the one that was named and hides a `COMMIT`'s warnings, and
//! tokio-postgres logs every statement, with the users' values in it.
//!
//! Every query is a simple one, which is all that a transaction pooler can be trusted with.

mod address;
mod certificate;
mod connection;
mod error;
mod files;
mod hosts;
mod keywords;
mod login;
mod parameters;
mod socket;
mod tls;
mod url;
mod wire;

pub use address::Address;
pub use connection::{Connection, Outcome, Purpose};
pub use error::Error;
pub use keywords::{KEYWORD_STRING, is_keyword_string};
pub use socket::{Dialled, Patience, Socket, dial};
pub use wire::Row;
