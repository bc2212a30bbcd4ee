//! The Postgres store. Any number of hosts can share one schema.

mod connection;
mod fate;
mod pool;
mod script;
mod session;
mod text;
mod transaction;
mod writes;

use std::ops::ControlFlow;
use std::sync::Arc;

use ctrlrun_postgres::{Address, Outcome, Purpose};
use jiff::Timestamp;

use super::sql::migration::{self, Found};
use super::sql::session::Database;
use super::sql::{Cell, Columns, Dialect, queries};
use super::{Access, Durability, Filter, Row, Rules, Snapshot, Store, StoreError, Table, Wanted};
use connection::Connection;
use pool::Pool;
pub use pool::Pools;
use script::Script;

/// The lock that the Python package migrates under.
const MIGRATION_LOCK: &str = "SELECT pg_advisory_xact_lock(74029437441358)";

pub struct Postgres {
    pool: Arc<Pool>,
    schema: String,
    /// The quoted schema and a dot.
    prefix: String,
    durability: Durability,
    access: Access,
}

impl Postgres {
    pub fn open(
        url: &str,
        access: Access,
        durability: Durability,
        pools: &Pools,
    ) -> Result<Self, StoreError> {
        let address = Address::parse(url).map_err(|why| StoreError::Open(why.to_string()))?;
        let schema = address.schema().to_owned();
        let purpose = if access == Access::ReadOnly { Purpose::Reading } else { Purpose::Writing };
        let (pool, prefix) = (pools.get(address, purpose), format!("\"{schema}\"."));
        let store = Self { pool, schema, prefix, durability, access };
        let place = || format!("{}, schema {}", store.pool.place(), store.schema);
        store.prepare().map_err(|cause| migration::cannot_open(place(), cause))?;
        Ok(store)
    }

    /// A script that starts with this statement.
    fn script(&self, template: &str) -> Script<'_> {
        Script::of(&self.prefix, template, Vec::new())
    }

    fn prepare(&self) -> Result<(), StoreError> {
        let (mut connection, _) = self.pool.begin(&self.script(transaction::BEGIN_WRITE), false)?;
        // Building an index on a large store takes as long as it takes.
        connection.wait_at_most(Connection::NO_TIMEOUT);
        let result = self.migrate(&mut connection);
        connection.wait_at_most(Connection::TIMEOUT);
        match result {
            Ok(true) => self.pool.put_back(connection),
            _ => self.pool.roll_back(connection),
        }
        result.map(drop)
    }

    /// Returns whether it has committed.
    fn migrate(&self, connection: &mut Connection) -> Result<bool, StoreError> {
        // A look without the lock can catch a rival's migration half way, so it settles nothing
        // but that the store is ready.
        let found = self.survey(connection)?;
        let may_create = self.access == Access::Create;
        if found.is_current() && (!may_create || found.tuning(Dialect::Postgres).is_empty()) {
            return Ok(false);
        }
        if !may_create {
            found.check(self.access).map_err(StoreError::Open)?;
            return Err(StoreError::Open(
                "it has an older format; open it with a gate to migrate it".to_owned(),
            ));
        }
        connection.run(&self.script(MIGRATION_LOCK))?;
        let found = self.survey(connection)?;
        found.check(self.access).map_err(StoreError::Open)?;
        let mut script = Script::new(&self.prefix);
        for statement in found.migration(Dialect::Postgres) {
            script.add(statement, Vec::new());
        }
        for index in found.tuning(Dialect::Postgres) {
            // A store that is current has writers. They would queue behind a build that waits, and
            // deadlock with one that holds a table while it takes the next.
            let apart = ["COMMIT AND CHAIN", MIGRATION_LOCK, "SET LOCAL lock_timeout = '2s'"];
            for statement in apart.into_iter().filter(|_| found.is_current()).chain([&*index]) {
                script.add(statement, Vec::new());
            }
        }
        script.add("COMMIT", Vec::new());
        match connection.run(&script) {
            // Only a table's owner may index it, and the store works without our indexes.
            Err(error) if found.is_current() => {
                tracing::warn!("indexes were not added: {error}");
                Ok(false)
            }
            other => other.map(|_| true),
        }
    }

    fn survey(&self, connection: &mut Connection) -> Result<Found, StoreError> {
        let schema = || vec![text::quoted(&self.schema)];
        let mut script = Script::new(&self.prefix);
        let namespace = "SELECT oid FROM pg_namespace WHERE nspname = ?1";
        script.add(namespace, schema());
        // Found through `pg_depend`, since `pg_class` has no index by schema.
        let tables = format!(
            "ARRAY(SELECT objid FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass \
             AND classid = 'pg_class'::regclass AND refobjid = ({namespace}))"
        );
        let names = format!(
            "SELECT relname FROM pg_class WHERE oid = ANY({tables}) AND relkind IN ('r', 'p')"
        );
        script.add(names, schema());
        let indexes = format!(
            "SELECT (SELECT relname FROM pg_class WHERE oid = indexrelid) FROM pg_index WHERE indrelid = ANY({tables})"
        );
        script.add(indexes, schema());
        let outcomes = connection.run(&script)?;
        if outcomes[0].rows.is_empty() {
            return Err(StoreError::Open("the schema does not exist; create it first".to_owned()));
        }
        let text = |row: &dyn Columns, column| row.get(column).unwrap_or_default().into_owned();
        let firsts = |outcome: &Outcome| outcome.rows.iter().map(|row| text(row, 0)).collect();
        let mut found = Found {
            tables: firsts(&outcomes[1]),
            indexes: firsts(&outcomes[2]),
            ..Found::default()
        };
        if found.has_table("schema_version") {
            let script = self.script("SELECT migration_id FROM @schema_version ORDER BY 1");
            found.migrations = firsts(&connection.run(&script)?[0]);
        }
        if !found.is_current() && !found.tables.is_empty() {
            let columns = format!(
                "SELECT relname, attname FROM pg_attribute JOIN pg_class c ON c.oid = attrelid \
                 WHERE attrelid = ANY({tables}) AND attnum > 0"
            );
            let outcomes = connection.run(&Script::of(&self.prefix, &columns, schema()))?;
            found.columns =
                outcomes[0].rows.iter().map(|row| (text(row, 0), text(row, 1))).collect();
        }
        Ok(found)
    }

    fn check_writable(&self) -> Result<(), StoreError> {
        if self.access == Access::ReadOnly {
            return Err(StoreError::Unavailable("it was opened only for reading".to_owned()));
        }
        Ok(())
    }

    /// Reads a query's rows through a cursor, a page at a time, until `visit` breaks.
    fn stream(
        &self,
        connection: &mut Connection,
        sql: &str,
        arguments: &[Cell<'_>],
        mut visit: impl FnMut(&dyn Columns) -> Result<ControlFlow<()>, StoreError>,
    ) -> Result<ControlFlow<()>, StoreError> {
        const PAGE: usize = 2000;
        let mut script = self.script("CLOSE ALL");
        script.add(format!("DECLARE scan NO SCROLL CURSOR FOR {sql}"), text::literals(arguments));
        loop {
            let place = script.add(format!("FETCH {PAGE} FROM scan"), Vec::new());
            let page = connection.run(&script)?.swap_remove(place).rows;
            script = Script::new(&self.prefix);
            for row in &page {
                if visit(row)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            if page.len() < PAGE {
                return Ok(ControlFlow::Continue(()));
            }
        }
    }
}

impl Store for Postgres {
    fn transact(&self, wanted: &Wanted, rules: &mut dyn Rules) -> Result<(), StoreError> {
        self.check_writable()?;
        transaction::transact(self, wanted, rules)
    }

    fn read(&self, wanted: &Wanted) -> Result<Snapshot, StoreError> {
        transaction::read(self, wanted)
    }

    fn scan(
        &self,
        table: Table,
        filter: &Filter,
        visit: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        let mut begin = self.script(transaction::BEGIN_READ);
        if filter.action_id.is_some() {
            // Planning for the first rows would walk a table that has no statistics yet, in order.
            begin.add("SET LOCAL cursor_tuple_fraction = 1", Vec::new());
        }
        let (mut connection, _) = self.pool.begin(&begin, true)?;
        let mut ends = queries::scans(table, filter).into_iter().map(|scan| {
            let visit = |row: &dyn Columns| (scan.row)(row).map(&mut *visit);
            self.stream(&mut connection, &scan.sql, &scan.arguments, visit)
        });
        let stopped = ends.find(|end| !matches!(end, Ok(ControlFlow::Continue(()))));
        self.pool.roll_back(connection);
        stopped.transpose().map(drop)
    }

    fn make_durable(&self) -> Result<(), StoreError> {
        fate::replicate(self).map(drop)
    }

    fn is_concurrent(&self) -> bool {
        true
    }

    fn clock(&self) -> Result<Option<Timestamp>, StoreError> {
        let (connection, outcomes) =
            self.pool.begin(&self.script("SELECT clock_timestamp()"), false)?;
        self.pool.put_back(connection);
        Ok(outcomes[0].value(0).and_then(|text| text.parse().ok()))
    }

    fn database(&self) -> Option<&dyn Database> {
        Some(self)
    }
}
