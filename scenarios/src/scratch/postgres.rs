//! Scratch stores on Postgres: a schema a worker, emptied between scenarios.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::server::Link;
use super::{Format, Server, Table};
use crate::halt::{Checked, Halt};

pub struct Schema {
    pub server: Arc<Server>,
    link: Link,
    name: String,
    /// Names this worker's advisory locks, which are shared by the whole database.
    lock: i32,
    made: bool,
    has_triggers: bool,
    /// Whether the link holds the transaction that keeps a writer parked.
    parking: bool,
    /// The tables that hold records, once the deployment has made them.
    tables: Vec<String>,
}

/// The second halves of the advisory lock keys.
const CLAIM: i32 = 1;
const GATE: i32 = 2;

impl Schema {
    pub fn new(server: Arc<Server>) -> Checked<Self> {
        Ok(Self {
            link: Link::open(&server)?,
            server,
            name: format!("ctrlrun_verify_{:016x}", rand::random::<u64>()),
            lock: rand::random_range(1..i32::MAX),
            made: false,
            has_triggers: false,
            parking: false,
            tables: Vec::new(),
        })
    }

    pub fn url(&self, proxy: Option<u16>) -> String {
        self.server.url(&self.name, proxy)
    }

    pub fn empty(&mut self, format: Format) -> Checked {
        self.unpark()?;
        if self.made && format == Format::Shared {
            return self.delete_records();
        }
        self.remove()?;
        self.made = true;
        self.link.texts(&format!("CREATE SCHEMA {}", self.name))?;
        Ok(())
    }

    /// Far cheaper than having the deployment make its tables again.
    fn delete_records(&mut self) -> Checked {
        self.drop_triggers()?;
        if self.tables.is_empty() {
            self.tables = self.link.texts(&format!(
                "SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = '{}'
                 AND tablename NOT IN ('schema_version', 'receipt_chain') ORDER BY 1",
                self.name
            ))?;
        }
        if self.tables.is_empty() {
            return Ok(());
        }
        // The lock waits out the last transaction of a driver that was killed.
        let deletes: String = self.tables.iter().map(|t| format!("DELETE FROM {t};")).collect();
        let (tables, rewind) = (self.tables.join(", "), super::rewind_chain());
        self.edit(&format!("LOCK {tables} IN EXCLUSIVE MODE; {deletes} {rewind}"))
    }

    fn remove(&mut self) -> Checked {
        if self.made {
            self.edit(&format!("DROP SCHEMA IF EXISTS {} CASCADE", self.name))?;
        }
        (self.made, self.has_triggers) = (false, false);
        self.tables.clear();
        Ok(())
    }

    /// `clauses` follow the table's name.
    pub fn rows(&mut self, table: Table, clauses: &str) -> Checked<Vec<Value>> {
        let (schema, name) = (&self.name, table.name());
        let query = format!("SELECT row_to_json(r)::text FROM {schema}.{name} r {clauses}");
        let rows = self.link.texts(&query)?;
        rows.iter().map(|row| serde_json::from_str(row).map_err(Halt::error)).collect()
    }

    pub fn edit(&mut self, statements: &str) -> Checked {
        // Statements sent together are one transaction. The grader's own need not be durable.
        self.link.texts(&format!(
            "SET LOCAL search_path = {}; SET LOCAL lock_timeout = '20s';
             SET LOCAL synchronous_commit = off; {statements}",
            self.name
        ))?;
        Ok(())
    }

    fn add_trigger(&mut self, tables: &[Table], each: &str, body: &str) -> Checked {
        self.drop_triggers()?;
        self.has_triggers = true;
        let mut statements = format!(
            "CREATE FUNCTION grader() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN {body} RETURN NEW; END $$;"
        );
        for table in tables {
            statements += &format!(
                "CREATE TRIGGER grader BEFORE INSERT OR UPDATE ON {}
                 FOR EACH {each} EXECUTE FUNCTION grader();",
                table.name()
            );
        }
        self.edit(&statements)
    }

    pub fn drop_triggers(&mut self) -> Checked {
        if self.has_triggers {
            self.edit("DROP FUNCTION IF EXISTS grader() CASCADE")?;
            self.has_triggers = false;
        }
        Ok(())
    }

    pub fn refuse_writes(&mut self, table: Table) -> Checked {
        self.add_trigger(&[table], "ROW", "RAISE EXCEPTION 'the grader refuses this write';")
    }

    /// Parks the next statement that writes one of these tables, before it touches a row.
    /// Those that come while it is parked go through.
    pub fn park_next_writer(&mut self, tables: &[Table]) -> Checked {
        let lock = self.lock;
        let body = format!(
            "IF pg_try_advisory_xact_lock({lock}, {CLAIM}) THEN
             PERFORM pg_advisory_xact_lock_shared({lock}, {GATE}); END IF;"
        );
        self.add_trigger(tables, "STATEMENT", &body)?;
        self.parking = true;
        self.link.texts(&format!("BEGIN; SELECT pg_advisory_xact_lock({lock}, {GATE})::text"))?;
        Ok(())
    }

    pub fn is_parking(&self) -> bool {
        self.parking
    }

    fn parked_backend(&self) -> String {
        format!(
            "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted
             AND classid = {} AND objid = {GATE}",
            self.lock
        )
    }

    pub fn has_parked(&mut self) -> Checked<bool> {
        let query = format!("SELECT pid::text FROM ({}) parked", self.parked_backend());
        Ok(!self.link.texts(&query)?.is_empty())
    }

    /// Whether somebody waits for a lock that the parked writer holds.
    pub fn parked_blocks_another(&mut self) -> Checked<bool> {
        let query = format!(
            "SELECT pid::text FROM pg_locks WHERE NOT granted AND pg_blocking_pids(pid) && ARRAY({})",
            self.parked_backend()
        );
        Ok(!self.link.texts(&query)?.is_empty())
    }

    pub fn unpark(&mut self) -> Checked {
        if self.parking {
            self.link.texts("ROLLBACK")?;
            self.parking = false;
        }
        Ok(())
    }

    /// How far the server's clock is ahead of this host's, and the most that this can be off by.
    pub fn clock_lead(&mut self) -> Checked<(SignedDuration, SignedDuration)> {
        let mut measure = || -> Checked<_> {
            let before = Timestamp::now();
            let ask = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint::text";
            let micros = self.link.texts(ask)?.concat().parse().map_err(Halt::error)?;
            let error = Timestamp::now().duration_since(before) / 2;
            let server = Timestamp::from_microsecond(micros).map_err(Halt::error)?;
            Ok((server.duration_since(before) - error, error))
        };
        let best_of =
            |a: (_, SignedDuration), b: (_, SignedDuration)| if a.1 < b.1 { a } else { b };
        Ok(best_of(best_of(measure()?, measure()?), measure()?))
    }
}

impl Drop for Schema {
    fn drop(&mut self) {
        let mut removed = self.unpark().and_then(|()| self.remove());
        if removed.is_err()
            && let Ok(link) = Link::open(&self.server)
        {
            self.link = link;
            removed = self.remove();
        }
        if let Err(why) = removed {
            tracing::warn!("the scratch schema {} could not be dropped: {why:?}", self.name);
        }
    }
}
