//! A blocking connection of the grader's own, on which every wait has a deadline.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ctrlrun_postgres::{Address, Error, Patience, Purpose};

/// Longer than the grader's own lock timeout, whose error says more.
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Connection(pub(super) ctrlrun_postgres::Connection);

impl Connection {
    pub fn open(
        address: &Address,
        timeout: Duration,
        interrupted: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let patience = Patience::of(timeout).or_until(interrupted);
        let mut session = ctrlrun_postgres::Connection::open(address, Purpose::Writing, &patience)?;
        session.wait_at_most(QUERY_TIMEOUT);
        Ok(Self(session))
    }

    /// Runs statements, and gives the first column of the rows that they return.
    pub fn texts(&mut self, statements: &str) -> Result<Vec<String>, Error> {
        let outcomes = self.0.run(statements)?;
        let rows = outcomes.iter().flat_map(|outcome| &outcome.rows);
        Ok(rows.map(|row| row.text(0).unwrap_or_default().into()).collect())
    }
}
