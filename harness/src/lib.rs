//! What makes things happen when ctrlrun attacks a gate: the subject's processes, the remote that
//! they call, the wire to their store, and scratch stores.
//!
//! It records what happens as a history, and judges nothing. Every wait has a deadline.

#![allow(missing_docs, reason = "every item is internal")]

mod activity;
mod anchors;
mod cleanup;
mod clock;
mod dispatcher;
mod driver;
mod error;
mod gate;
mod http_server;
mod mutex;
mod port;
mod probe;
mod process;
mod remote;
mod sandbox;
mod shared;
mod signals;
mod store;
mod subject;
mod wire;
mod workers;

/// What only the sibling crates use. No release promises any of it.
#[doc(hidden)]
pub mod internal {
    pub use crate::anchors::AnchorProvider;
    pub use crate::cleanup::{Cleanup, Leftover, ScratchFolder, remove_leftovers};
    pub use crate::clock::SOME_DAY;
    pub use crate::dispatcher::Hold;
    pub use crate::driver::DriverCommand;
    pub use crate::error::Error;
    pub use crate::signals::kill_tree;
    pub mod gate {
        pub use crate::gate::*;
    }
    pub use crate::http_server::{HttpServer, Treats};
    pub use crate::mutex::lock;
    pub use crate::sandbox::{
        APPROVAL_TTL, Damage, KEPT_WORKERS, LEASE, Sandbox, Settings, Tearing, Torn,
    };
    pub use crate::shared::Shared;
    pub use crate::store::postgres::{Postgres, Server};
    pub use crate::store::sqlite::Sqlite;
    pub use crate::store::{
        Backend, Counting, Location, Pick, Span, StoreFeature, Table, Window, Writes,
    };
    pub use crate::subject::Subject;
    pub use crate::wire::postgres::Session as PostgresSession;
    pub use crate::wire::redis::Session as RedisSession;
    pub use crate::wire::{Aim, Plan, Point, Protocol};
}
