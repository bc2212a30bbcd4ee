//! A gate's store: made for the run, in a format that the grader knows nothing of.

mod postgres;
mod redis;
mod throwaway;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::StoreKind;
use crate::error::{Error, Result};
use crate::wire::{Proxy, Tap};

/// Where a run makes its gate's stores.
pub enum StoreServer {
    Postgres(postgres::Host),
    Redis(redis::Host),
    Sqlite,
    None,
}

impl StoreServer {
    /// The server at `url`, or else a throwaway one. The error never holds a password.
    pub fn reach(
        kind: StoreKind,
        url: Option<&str>,
        interrupted: &Arc<AtomicBool>,
    ) -> Result<Self> {
        match (kind, url.map(|url| url.split_once("://").map_or(url, |(scheme, _)| scheme))) {
            (StoreKind::Postgres, None | Some("postgres" | "postgresql")) => {
                postgres::Host::reach(url, interrupted).map(Self::Postgres)
            }
            (StoreKind::Redis, None | Some("redis" | "valkey")) => {
                redis::Host::reach(url, interrupted).map(Self::Redis)
            }
            (StoreKind::Sqlite, None | Some("sqlite")) if url.is_none_or(|it| it == "sqlite") => {
                Ok(Self::Sqlite)
            }
            (StoreKind::None, None) => Ok(Self::None),
            _ => Err(Error::Failed(format!(
                "the gate file says `store: {}`, so --store-url takes {}",
                kind.name(),
                match kind {
                    StoreKind::Postgres => "a postgres:// URL",
                    StoreKind::Redis => "a redis:// URL, without TLS",
                    StoreKind::Sqlite | StoreKind::None => "no URL",
                }
            ))),
        }
    }

    pub(super) fn create(&self, folder: &Path) -> Result<Store> {
        Ok(match self {
            Self::Postgres(host) => Store::Postgres(Box::new(host.create()?)),
            Self::Redis(host) => Store::Redis(host.create()?),
            Self::Sqlite => Store::Sqlite { path: folder.join("store.db"), lock: None },
            Self::None => Store::None,
        })
    }

    /// Whether it is a throwaway server that has work to do.
    pub(super) fn is_working(&self) -> bool {
        let throwaway = match self {
            Self::Postgres(host) => host.throwaway.as_ref(),
            Self::Redis(host) => host.throwaway.as_ref(),
            Self::Sqlite | Self::None => None,
        };
        throwaway.is_some_and(|server| server.is_working())
    }

    /// A text that may quote a store's URL, with the password taken out.
    pub fn redact(&self, text: &str) -> String {
        match self {
            Self::Postgres(host) => host.redact(text),
            Self::Redis(host) => host.redact(text),
            Self::Sqlite | Self::None => text.into(),
        }
    }
}

/// Dropping it removes what the gate stored.
pub(super) enum Store {
    Postgres(Box<postgres::Database>),
    Redis(redis::Keys),
    Sqlite { path: PathBuf, lock: Option<Connection> },
    None,
}

impl Store {
    /// One worker's proxy, if the store has a server, and the worker's `{store}`.
    pub fn way(&self, tap: &Arc<Tap>) -> Result<(Option<Proxy>, String)> {
        let proxied = |(proxy, url)| (Some(proxy), url);
        match self {
            Self::Postgres(database) => database.way(Arc::clone(tap)).map(proxied),
            Self::Redis(keys) => keys.way(Arc::clone(tap)).map(proxied),
            Self::Sqlite { path, .. } => Ok((None, path.display().to_string())),
            Self::None => Ok((None, String::new())),
        }
    }

    /// Whether the server says that a statement waits for a lock.
    pub fn has_waiter(&mut self) -> Result<bool> {
        if let Self::Postgres(database) = self { database.has_waiter() } else { Ok(false) }
    }

    /// Takes or gives back SQLite's write lock. Says false if the gate has it.
    pub fn set_locked(&mut self, is_locked: bool) -> Result<bool> {
        let Self::Sqlite { path, lock } = self else { return Ok(true) };
        *lock = None;
        if !is_locked {
            return Ok(true);
        }
        if !path.exists() {
            return Err(Error::Unsupported("the gate keeps no file at `{store}`".into()));
        }
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(Duration::from_millis(500))?;
        match connection.execute_batch("BEGIN EXCLUSIVE") {
            Err(why) if why.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                return Ok(false);
            }
            begun => begun?,
        }
        *lock = Some(connection);
        Ok(true)
    }

    /// Fails if the server is in trouble, which a gate is not to blame for.
    pub fn check_health(&mut self) -> Result {
        match self {
            Self::Postgres(database) => database.has_waiter().map(drop),
            Self::Redis(keys) => keys.ping(),
            Self::Sqlite { .. } | Self::None => Ok(()),
        }
    }
}
