//! The Postgres server that a run was pointed at.
//!
//! Every query is a simple one and no session state is kept, so a transaction pooler will do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ctrlrun_postgres::{Address, Error};

use super::connection::Connection;
use crate::cleanup::{Cleanup, Leftover};

/// How long a server may be away, as it is during a restart, before it is given up.
const LONGEST_ABSENCE: Duration = Duration::from_secs(10);
/// How long one that was given up is still tried, to drop what was made on it.
const LAST_TRY: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);

/// The least of what the server, the role and the database allow, less what is in use. A role that
/// is no superuser sees the database of every backend, but not its type.
const FREE_CONNECTIONS: &str = "
    SELECT greatest(0, 1 + least(
        current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
            - (SELECT count(*) FROM pg_stat_activity WHERE datid IS NOT NULL),
        (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user)
            - (SELECT count(*) FROM pg_stat_activity WHERE usename = session_user),
        (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())
            - (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database())))::text";

/// A server on which scratch schemas can be made.
pub struct Server {
    /// Of several hosts, it names the one that was reached.
    pub address: Address,
    /// Whether a transaction pooler stands in front of the server.
    pub pooled: bool,
    /// How many more connections it would take when it was reached.
    pub(super) free_connections: usize,
    interrupted: Arc<AtomicBool>,
    is_given_up: AtomicBool,
}

impl Server {
    /// Connects, and checks that scratch schemas can be made. The error never holds a password.
    pub fn reach(url: &str, interrupted: &Arc<AtomicBool>) -> Result<Self, String> {
        let address =
            Address::parse(url).map_err(|why| format!("the store URL cannot be read: {why}"))?;
        let place = address.place();
        let mut server = Self {
            address,
            pooled: false,
            free_connections: 0,
            interrupted: Arc::clone(interrupted),
            is_given_up: AtomicBool::new(false),
        };
        let unusable = |why| format!("cannot use the Postgres server at {place}: {why}");
        let mut connection = server.connect().map_err(unusable)?;
        server.address.keep_to(&connection.0);
        let may = "SELECT has_database_privilege(current_database(), 'CREATE')::text";
        if connection.texts(may).map_err(unusable)? != ["true"] {
            return Err(format!(
                "the role {} lacks the CREATE privilege on the database at {place}, which scratch \
                 schemas need",
                server.address.user()
            ));
        }
        server.pooled = server.shares_backends(&mut connection).map_err(unusable)?;
        let free = connection.texts(FREE_CONNECTIONS).map_err(unusable)?.concat();
        server.free_connections = free.parse().unwrap_or_default();
        Ok(server)
    }

    pub(super) fn connect(&self) -> Result<Connection, Error> {
        Connection::open(&self.address, LONGEST_ABSENCE, Arc::clone(&self.interrupted))
    }

    /// Connects, and waits for a server that is restarting. Once that has been in vain, it fails at once.
    pub(crate) fn reconnect(&self) -> Result<Connection, Error> {
        if self.is_given_up.load(Ordering::Relaxed) {
            return Err(Error::Link("it stopped answering earlier in the run".to_owned()));
        }
        let connected = self.retrying(LONGEST_ABSENCE, &self.interrupted, Ok);
        let is_gone = connected.is_err() && !self.interrupted.load(Ordering::Relaxed);
        self.is_given_up.fetch_or(is_gone, Ordering::Relaxed);
        connected
    }

    fn retrying<T>(
        &self,
        limit: Duration,
        interrupted: &Arc<AtomicBool>,
        work: impl Fn(Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let began = Instant::now();
        loop {
            let left = limit.saturating_sub(began.elapsed()).max(LAST_TRY);
            let done =
                Connection::open(&self.address, left, Arc::clone(interrupted)).and_then(&work);
            if done.is_ok() || began.elapsed() > limit || interrupted.load(Ordering::Relaxed) {
                return done;
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// Makes a schema, on a connection of its own.
    pub fn create_schema(&self, name: &str) -> Result<(), Error> {
        self.reconnect()?.texts(&format!("CREATE SCHEMA {name}")).map(drop)
    }

    /// A guard that drops every schema whose name starts so, even after an interrupt.
    pub fn cleanup(self: &Arc<Self>, prefix: &str) -> Cleanup {
        let server = Arc::clone(self);
        let prefix = prefix.to_owned();
        Cleanup::new(Leftover::Schema, move || {
            let is_given_up = server.is_given_up.load(Ordering::Relaxed);
            let limit = if is_given_up { LAST_TRY } else { LONGEST_ABSENCE };
            let dropped = server.retrying(limit, &Arc::default(), |mut connection| {
                let left = format!("SELECT nspname FROM pg_namespace WHERE nspname ^@ '{prefix}'");
                connection.texts(&left)?.iter().try_for_each(|name| {
                    connection.texts(&format!("DROP SCHEMA IF EXISTS {name} CASCADE")).map(drop)
                })
            });
            if let Err(why) = dropped {
                tracing::warn!("the scratch schemas {prefix}* could not be dropped: {why}");
            }
        })
    }

    /// Runs a statement that removes something, even after an interrupt.
    pub(crate) fn run_to_the_last(&self, statement: &str) -> Result<(), Error> {
        self.retrying(LONGEST_ABSENCE, &Arc::default(), |mut it| it.texts(statement).map(drop))
    }

    /// Without a pooler, each connection has one backend of its own for life. One that hands its
    /// backends out in turn can look the same for a round or two.
    fn shares_backends(&self, first: &mut Connection) -> Result<bool, Error> {
        let ask = "SELECT pg_backend_pid()::text";
        let (mut second, mine) = (self.connect()?, first.texts(ask)?);
        for _ in 0..4 {
            if first.texts(ask)? != mine || second.texts(ask)? == mine || first.texts(ask)? != mine
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The URL that a driver is given for a schema, directly or through a proxy on a local port.
    pub fn url(&self, schema: &str, proxy: Option<u16>) -> String {
        let Some(port) = proxy else { return self.address.url(schema) };
        let url = self.address.url_through(port, self.address.database());
        format!("{url}{}&ctrlrun_schema={schema}", self.address.session_parameters())
    }
}
