//! The Postgres server that a run was pointed at.
//!
//! Every query is a simple one and no session state is kept, so a transaction pooler will do.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use super::connection::Connection;
use crate::cleanup::{Cleanup, Leftover};
use crate::wire::postgres::host_address;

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
    /// The user's URL up to its query.
    base: String,
    /// The parameters as they were typed, without `ctrlrun_schema`.
    parameters: Vec<String>,
    /// How to connect to it.
    pub options: PgConnectOptions,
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
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let parameters =
            query.split('&').filter(|p| !p.is_empty() && name_of(p) != "ctrlrun_schema");
        let parameters: Vec<String> = parameters.map(Into::into).collect();
        let options = read(base, &parameters)
            .map_err(|why| format!("the store URL cannot be read: {why}"))?
            .extra_float_digits(None)
            .disable_statement_logging();
        let host = host_address(&options).map_or(options.get_host().into(), |it| it.to_string());
        let place = format!("{host}:{}", options.get_port());
        let mut server = Self {
            base: base.into(),
            parameters,
            options,
            pooled: false,
            free_connections: 0,
            interrupted: Arc::clone(interrupted),
            is_given_up: AtomicBool::new(false),
        };
        let unusable = |why| format!("cannot use the Postgres server at {place}: {why}");
        let mut connection = server.connect().map_err(unusable)?;
        let may = "SELECT has_database_privilege(current_database(), 'CREATE')::text";
        if connection.texts(may).map_err(unusable)? != ["true"] {
            return Err(format!(
                "the role {} lacks the CREATE privilege on the database at {place}, which scratch \
                 schemas need",
                server.options.get_username()
            ));
        }
        server.pooled = server.shares_backends(&mut connection).map_err(unusable)?;
        let free = connection.texts(FREE_CONNECTIONS).map_err(unusable)?.concat();
        server.free_connections = free.parse().unwrap_or_default();
        Ok(server)
    }

    pub(super) fn connect(&self) -> sqlx::Result<Connection> {
        Connection::open(&self.options, LONGEST_ABSENCE, Arc::clone(&self.interrupted))
    }

    /// Connects, and waits for a server that is restarting. Once that has been in vain, it fails at once.
    pub(crate) fn reconnect(&self) -> sqlx::Result<Connection> {
        if self.is_given_up.load(Ordering::Relaxed) {
            return Err(std::io::Error::other("it stopped answering earlier in the run").into());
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
        work: impl Fn(Connection) -> sqlx::Result<T>,
    ) -> sqlx::Result<T> {
        let began = Instant::now();
        loop {
            let left = limit.saturating_sub(began.elapsed()).max(LAST_TRY);
            let done =
                Connection::open(&self.options, left, Arc::clone(interrupted)).and_then(&work);
            if done.is_ok() || began.elapsed() > limit || interrupted.load(Ordering::Relaxed) {
                return done;
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// Makes a schema, on a connection of its own.
    pub fn create_schema(&self, name: &str) -> sqlx::Result<()> {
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
    pub(crate) fn run_to_the_last(&self, statement: &str) -> sqlx::Result<()> {
        self.retrying(LONGEST_ABSENCE, &Arc::default(), |mut it| it.texts(statement).map(drop))
    }

    /// Without a pooler, each connection has one backend of its own for life.
    fn shares_backends(&self, first: &mut Connection) -> sqlx::Result<bool> {
        let ask = "SELECT pg_backend_pid()::text";
        let mut second = self.connect()?;
        let (before, other, after) = (first.texts(ask)?, second.texts(ask)?, first.texts(ask)?);
        Ok(before == other || before != after)
    }

    /// The URL that a driver is given for a schema, directly or through a proxy on a local port.
    pub fn url(&self, schema: &str, proxy: Option<u16>) -> String {
        let mut parameters: Vec<&str> = self.parameters.iter().map(String::as_str).collect();
        let mut base = self.base.clone();
        if let Some(port) = proxy {
            // The password may have come from a file, under the server's own address.
            let known: Url = self.options.clone().host("127.0.0.1").to_url_lossy();
            let password = known.password().map(|word| format!(":{word}")).unwrap_or_default();
            base = format!(
                "postgres://{}{password}@127.0.0.1:{port}{}",
                known.username(),
                known.path()
            );
            parameters.retain(|parameter| {
                let name = name_of(parameter);
                !name.starts_with("ssl")
                    && !["host", "hostaddr", "port", "channel_binding"].contains(&name)
            });
            parameters.push("sslmode=disable");
            // A driver inherits the variable, which outranks a URL's host. Not every client knows the
            // parameter, so it is given only then.
            if std::env::var_os("PGHOSTADDR").is_some() {
                parameters.push("hostaddr=127.0.0.1");
            }
        }
        let schema = format!("ctrlrun_schema={schema}");
        parameters.push(&schema);
        format!("{base}?{}", parameters.join("&"))
    }

    /// A text that may quote a store URL, with the password taken out.
    pub fn redact(&self, text: &str) -> String {
        let typed = self.base.rsplit_once('@').and_then(|(login, _)| login.splitn(3, ':').nth(2));
        let known = self.options.clone().host("localhost").to_url_lossy();
        let mut text = text.to_owned();
        for password in typed.into_iter().chain(known.password()) {
            text = text.replace(&format!(":{password}@"), ":***@");
        }
        for parameter in self.parameters.iter().filter(|p| name_of(p).ends_with("password")) {
            text = text.replace(parameter, "password=***");
        }
        text
    }
}

/// Reads a URL as libpq does, where `hostaddr` outranks a socket's folder. To sqlx it does not.
fn read(base: &str, parameters: &[String]) -> sqlx::Result<PgConnectOptions> {
    let options = PgConnectOptions::from_str(&format!("{base}?{}", parameters.join("&")))?;
    let is_local = options.get_socket().is_some() || options.get_host().starts_with('/');
    let Some(address) = host_address(&options).filter(|_| is_local) else { return Ok(options) };
    // A socket cannot be taken out of the options, so they are read again without it.
    let mut url = Url::parse(base).map_err(|why| sqlx::Error::Configuration(why.into()))?;
    url.set_host(Some("localhost")).map_err(|why| sqlx::Error::Configuration(why.into()))?;
    let others: Vec<_> = parameters.iter().filter(|p| name_of(p) != "host").cloned().collect();
    let options = PgConnectOptions::from_str(&format!("{url}?{}", others.join("&")))?;
    Ok(options.host(&address.to_string()))
}

fn name_of(parameter: &str) -> &str {
    parameter.split_once('=').map_or(parameter, |(name, _)| name)
}
