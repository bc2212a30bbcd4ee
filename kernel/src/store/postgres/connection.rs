//! Blocking connections to one server.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sqlx::postgres::{PgConnectOptions, PgConnection, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Either, Row, ValueRef};
use tokio::runtime::{Builder, Handle, Runtime};
use url::Url;

use crate::store::StoreError;
use crate::store::sql::Columns;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long an open store keeps trying to connect, so that a restart loses no outcome.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(5);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The pools of one set of options, by URL.
#[derive(Default)]
pub struct Pools(Mutex<HashMap<Url, Arc<Pool>>>);

impl Pools {
    pub fn get(&self, url: Url) -> Result<Arc<Pool>, StoreError> {
        let mut pools = lock(&self.0);
        if let Some(pool) = pools.get(&url) {
            return Ok(pool.clone());
        }
        let options =
            PgConnectOptions::from_url(&url).map_err(|e| StoreError::Open(e.to_string()))?;
        // A transaction pooler refuses a start-up parameter that it does not know.
        let options = options.extra_float_digits(None).disable_statement_logging();
        Ok(pools.entry(url).or_insert(Arc::new(Pool { options, idle: Mutex::default() })).clone())
    }
}

impl std::fmt::Debug for Pools {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pools").finish_non_exhaustive()
    }
}

/// It holds as many connections as were ever in use at once.
pub struct Pool {
    options: PgConnectOptions,
    idle: Mutex<Vec<Connection>>,
}

impl Pool {
    /// Where the server is, with no password.
    pub fn place(&self) -> String {
        let options = &self.options;
        let database = options.get_database().unwrap_or(options.get_username());
        format!("postgres://{}:{}/{database}", options.get_host(), options.get_port())
    }

    /// A connection, and the results of the first statements on it, which must be safe to repeat.
    pub fn begin(
        &self,
        sql: &str,
        is_patient: bool,
    ) -> Result<(Connection, Vec<Outcome>), StoreError> {
        let (started, mut pause) = (Instant::now(), Duration::from_millis(1));
        loop {
            let spare = lock(&self.idle).pop();
            let was_idle = spare.is_some();
            let error = match spare.map_or_else(|| Connection::open(&self.options), Ok) {
                Ok(mut connection) => match connection.run(sql.to_owned()) {
                    Ok(outcomes) => return Ok((connection, outcomes)),
                    Err(error) if connection.is_lost() => error,
                    Err(error) => {
                        self.roll_back(connection);
                        return Err(error);
                    }
                },
                Err(error) => error,
            };
            if was_idle {
                continue;
            }
            if !is_patient || started.elapsed() > RECONNECT_PATIENCE {
                return Err(StoreError::Unavailable(error.cause().to_owned()));
            }
            std::thread::sleep(pause);
            pause = Duration::from_millis(100).min(pause * 2);
        }
    }

    /// Takes back a connection that is outside any transaction.
    pub fn put_back(&self, connection: Connection) {
        if !connection.is_lost() {
            lock(&self.idle).push(connection);
        }
    }

    /// Takes back a connection that may be inside one.
    pub fn roll_back(&self, mut connection: Connection) {
        if connection.run("ROLLBACK".to_owned()).is_ok() {
            self.put_back(connection);
        }
    }
}

/// What one statement did.
#[derive(Default)]
pub struct Outcome {
    pub rows: Vec<PgRow>,
    pub affected: u64,
}

impl Outcome {
    /// A column of the first row.
    pub fn value(&self, column: usize) -> Option<String> {
        Columns::get(self.rows.first()?, column).map(Cow::into_owned)
    }
}

/// A connection with a runtime of its own, so that the calling thread polls the socket itself.
pub struct Connection {
    /// `None` once it is lost.
    socket: Option<PgConnection>,
    runtime: Option<Runtime>,
    /// How long the server may stay silent. It is longer than any wait for a lock.
    pub timeout: Duration,
}

impl Connection {
    pub const TIMEOUT: Duration = Duration::from_secs(60);

    fn open(options: &PgConnectOptions) -> Result<Self, StoreError> {
        let unavailable = |why: &dyn std::fmt::Display| StoreError::Unavailable(why.to_string());
        let runtime =
            Builder::new_current_thread().enable_all().build().map_err(|e| unavailable(&e))?;
        let socket = block_on(&runtime, CONNECT_TIMEOUT, options.connect());
        let mut connection = Self { socket: None, runtime: Some(runtime), timeout: Self::TIMEOUT };
        connection.socket = Some(socket.map_err(|error| unavailable(&describe(&error)))?);
        Ok(connection)
    }

    pub fn is_lost(&self) -> bool {
        self.socket.is_none()
    }

    /// Runs statements in one round trip. The server stops at the first that fails.
    ///
    /// A lost connection is a conflict, since it rolls its transaction back. That is not so of a
    /// lost `COMMIT`, whose sender must ask [`Connection::is_lost`].
    pub fn run(&mut self, sql: String) -> Result<Vec<Outcome>, StoreError> {
        let (Some(socket), Some(runtime)) = (&mut self.socket, &self.runtime) else {
            return Err(StoreError::Conflict("the connection was lost".to_owned()));
        };
        let gather = async {
            let mut stream = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(socket);
            let (mut outcomes, mut rows) = (Vec::new(), Vec::new());
            while let Some(item) = std::future::poll_fn(|cx| stream.as_mut().poll_next(cx)).await {
                match item? {
                    Either::Right(row) => rows.push(row),
                    Either::Left(done) => {
                        outcomes.push(Outcome {
                            rows: std::mem::take(&mut rows),
                            affected: done.rows_affected(),
                        });
                    }
                }
            }
            Ok(outcomes)
        };
        block_on(runtime, self.timeout, gather).map_err(|error| self.classify(&error))
    }

    fn classify(&mut self, error: &sqlx::Error) -> StoreError {
        let why = describe(error);
        let code = error.as_database_error().and_then(|error| error.code()).unwrap_or("08".into());
        match &*code {
            // A serialisation failure, a deadlock, or a rival's row under the same key.
            "40001" | "40P01" | "23505" => StoreError::Conflict(why),
            // The link broke, or the server ended the session.
            code if code.starts_with("08") || code.starts_with("57P") || code == "25P03" => {
                self.socket = None;
                StoreError::Conflict(why)
            }
            // No lock in time, no resources, cancelled, a system error, or a read-only server.
            code if ["55", "53", "57", "58", "25"].iter().any(|class| code.starts_with(class)) => {
                StoreError::Unavailable(why)
            }
            _ => StoreError::Rejected(why),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            if let Some(socket) = self.socket.take() {
                let _ = block_on(&runtime, Duration::from_secs(1), socket.close());
            }
            // An ordinary drop would panic in async code.
            runtime.shutdown_background();
        }
    }
}

fn describe(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

fn block_on<T: Send>(
    runtime: &Runtime,
    timeout: Duration,
    work: impl Future<Output = sqlx::Result<T>> + Send,
) -> sqlx::Result<T> {
    let silence = || std::io::Error::new(std::io::ErrorKind::TimedOut, "the server did not answer");
    let wait = || {
        runtime
            .block_on(async { tokio::time::timeout(timeout, work).await.map_err(|_| silence())? })
    };
    // One runtime cannot be driven from inside another.
    match Handle::try_current() {
        Err(_) => wait(),
        Ok(_) => std::thread::scope(|scope| scope.spawn(wait).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
    }
}

impl Columns for PgRow {
    fn get(&self, index: usize) -> Option<Cow<'_, str>> {
        let value = self.try_get_raw(index).ok().filter(|value| !value.is_null())?;
        value.as_bytes().ok().map(String::from_utf8_lossy)
    }
}
