//! A scratch database on Postgres. A gate makes its own schemas, so a schema would not do.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::throwaway::Throwaway;
use crate::cleanup::{Cleanup, Leftover};
use crate::error::{Error, Result};
use crate::store::postgres::{Connection, Server};
use crate::wire::postgres::Endpoint;
use crate::wire::{Proxy, Tap};

pub struct Host {
    server: Arc<Server>,
    pub(super) throwaway: Option<Throwaway>,
}

impl Host {
    pub fn reach(url: Option<&str>, interrupted: &Arc<AtomicBool>) -> Result<Self> {
        let local = |port| format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable");
        let (url, throwaway) = match url {
            Some(url) => (url.into(), None),
            None => {
                let answers = |port| Server::reach(&local(port), interrupted).is_ok();
                let throwaway = Throwaway::postgres(interrupted, answers)?;
                (local(throwaway.port.number), Some(throwaway))
            }
        };
        Ok(Self {
            server: Server::reach(&url, interrupted).map_err(Error::Failed)?.into(),
            throwaway,
        })
    }

    pub fn create(&self) -> Result<Database> {
        let name = format!("ctrlrun_verify_{:016x}", rand::random::<u64>());
        let (server, drop) =
            (Arc::clone(&self.server), format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"));
        let doomed = name.clone();
        let remove = move || {
            if let Err(why) = server.run_to_the_last(&drop) {
                tracing::warn!("the scratch database {doomed} could not be dropped: {why}");
            }
        };
        let _cleanup = self.throwaway.is_none().then(|| Cleanup::new(Leftover::Schema, remove));
        let mut connection = self.server.reconnect()?;
        connection.texts(&format!("CREATE DATABASE {name}")).map_err(|why| {
            Error::Failed(format!(
                "cannot make a scratch database: {why}\n  help: give the role CREATEDB, or leave \
                 --store-url out to use a throwaway server"
            ))
        })?;
        Ok(Database { server: Arc::clone(&self.server), name, connection, _cleanup })
    }

    pub fn redact(&self, text: &str) -> String {
        self.server.address.redact(text)
    }
}

pub struct Database {
    server: Arc<Server>,
    name: String,
    connection: Connection,
    _cleanup: Option<Cleanup>,
}

impl Database {
    pub fn way(&self, tap: Arc<Tap>) -> Result<(Proxy, String)> {
        let proxy = Proxy::start(Endpoint(self.server.address.clone()), tap)?;
        let url = self.server.address.url_through(proxy.port, &self.name);
        Ok((proxy, url))
    }

    pub fn has_waiter(&mut self) -> Result<bool> {
        let waiters = format!(
            "SELECT pid::text FROM pg_stat_activity WHERE datname = '{}' AND pg_blocking_pids(pid) <> '{{}}'",
            self.name
        );
        Ok(!self.connection.texts(&waiters)?.is_empty())
    }
}
