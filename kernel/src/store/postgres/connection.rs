//! One connection, and what each of the server's errors means for a transaction.

use std::borrow::Cow;
use std::time::Duration;

use ctrlrun_postgres::{Address, Error, Outcome, Patience, Purpose, Row};

use crate::store::StoreError;
use crate::store::sql::Columns;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Changes when the server restarts, recovers from a crash or gives way to a standby.
pub const INCARNATION: &str =
    "concat(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())";

const UNIQUE_VIOLATION: &str = "23505";

pub struct Connection {
    session: ctrlrun_postgres::Connection,
    /// [`INCARNATION`] as it was on connecting. It is asked once, since Postgres 13 and 14 read
    /// a file to answer. Behind a pooler it can go stale, which only makes a lost commit unknown.
    pub incarnation: String,
    /// Whether it has lain in the pool, so that its server's part may have changed.
    pub is_reused: bool,
}

impl Connection {
    /// How long the server may stay silent. It is longer than any wait for a lock.
    pub const TIMEOUT: Duration = Duration::from_secs(60);

    /// For a statement that takes as long as its table is large.
    pub const NO_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

    pub fn open(address: &Address, purpose: Purpose) -> Result<Self, StoreError> {
        let unavailable = |why: Error| StoreError::Unavailable(why.to_string());
        let patience = Patience::of(CONNECT_TIMEOUT);
        let mut session =
            ctrlrun_postgres::Connection::open(address, purpose, &patience).map_err(unavailable)?;
        let mut incarnation = String::new();
        if purpose == Purpose::Writing {
            // `SQL_ASCII` keeps whatever bytes it is given.
            if !matches!(session.encoding(), "UTF8" | "SQL_ASCII") {
                return Err(StoreError::Open(format!(
                    "the database's encoding is {}, which cannot hold every receipt; \
                     use one that was created with ENCODING 'UTF8'",
                    session.encoding()
                )));
            }
            let answer = session.run(&format!("SELECT {INCARNATION}")).map_err(unavailable)?;
            incarnation.extend(answer.first().and_then(|it| it.value(0)));
        }
        session.wait_at_most(Self::TIMEOUT);
        Ok(Self { session, incarnation, is_reused: false })
    }

    pub fn wait_at_most(&mut self, silence: Duration) {
        self.session.wait_at_most(silence);
    }

    pub fn is_lost(&self) -> bool {
        self.session.is_lost()
    }

    /// Runs statements in one round trip. The server stops at the first that fails.
    ///
    /// A lost connection is a conflict, since it rolls its transaction back.
    pub fn run(&mut self, sql: &str) -> Result<Vec<Outcome>, StoreError> {
        self.session.run(sql).map_err(|error| self.classify(&error))
    }

    /// Commits. An error says what went wrong, and not whether the commit took effect.
    pub fn commit(&mut self) -> Result<(), StoreError> {
        match self.session.run("COMMIT") {
            // It warns when its wait for a synchronous standby is cancelled.
            Ok(outcomes) if outcomes.iter().any(|it| it.was_warned_of) => {
                Err(StoreError::Conflict("the server warned of it".to_owned()))
            }
            Ok(_) => Ok(()),
            // None of our constraints is deferred, so this is no rival's row.
            Err(error) if error.code() == Some(UNIQUE_VIOLATION) => {
                Err(StoreError::Rejected(error.to_string()))
            }
            Err(error) => Err(self.classify(&error)),
        }
    }

    fn classify(&mut self, error: &Error) -> StoreError {
        let why = error.to_string();
        match error.code().unwrap_or("08") {
            // A serialisation failure, a deadlock, or a rival's row under the same key.
            "40001" | "40P01" | UNIQUE_VIOLATION => StoreError::Conflict(why),
            // The link broke, or the server ended the session.
            code if code.starts_with("08") || code.starts_with("57P") || code == "25P03" => {
                self.session.close();
                StoreError::Conflict(why)
            }
            // The server takes no writes. After a failover, a new connection finds the one that does.
            "25006" => {
                self.session.close();
                if self.is_reused {
                    StoreError::Conflict(why)
                } else {
                    StoreError::Unavailable(why)
                }
            }
            // No lock in time, no resources, cancelled, or a system error.
            code if ["55", "53", "57", "58", "25"].iter().any(|class| code.starts_with(class)) => {
                StoreError::Unavailable(why)
            }
            _ => StoreError::Rejected(why),
        }
    }
}

impl Columns for Row {
    fn get(&self, index: usize) -> Option<Cow<'_, str>> {
        self.text(index)
    }
}
