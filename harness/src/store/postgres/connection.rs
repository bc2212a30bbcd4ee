//! A blocking connection of the grader's own, on which every wait has a deadline.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, ConnectOptions, Row};
use tokio::runtime::Runtime;

use crate::dispatcher::SLOW_POLL;

/// Longer than the grader's own lock timeout, whose error says more.
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Connection {
    /// None once a query was abandoned, since its answer may still come. Declared first, so that it
    /// is dropped while its runtime lives.
    connection: Option<PgConnection>,
    runtime: Runtime,
    interrupted: Arc<AtomicBool>,
}

impl Connection {
    pub fn open(
        options: &PgConnectOptions,
        timeout: Duration,
        interrupted: Arc<AtomicBool>,
    ) -> sqlx::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connection = runtime.block_on(within(timeout, &interrupted, options.connect()))??;
        Ok(Self { connection: Some(connection), runtime, interrupted })
    }

    /// Runs statements, and gives the first column of the rows that they return.
    pub fn texts(&mut self, statements: &str) -> sqlx::Result<Vec<String>> {
        let abandoned = || io::Error::other("it left an earlier query unanswered");
        let mut connection = self.connection.take().ok_or_else(abandoned)?;
        let query = sqlx::raw_sql(AssertSqlSafe(statements.to_owned())).fetch_all(&mut connection);
        let rows = self.runtime.block_on(within(QUERY_TIMEOUT, &self.interrupted, query))?;
        self.connection = Some(connection);
        rows?.iter().map(|row| row.try_get_unchecked(0)).collect()
    }
}

async fn within<T>(
    timeout: Duration,
    interrupted: &AtomicBool,
    work: impl Future<Output = T>,
) -> io::Result<T> {
    let (began, mut work) = (Instant::now(), pin!(work));
    loop {
        if let Ok(done) = tokio::time::timeout(SLOW_POLL, &mut work).await {
            return Ok(done);
        }
        if interrupted.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if began.elapsed() > timeout {
            let silence = format!("no answer came within {} s", timeout.as_secs());
            return Err(io::Error::new(io::ErrorKind::TimedOut, silence));
        }
    }
}
