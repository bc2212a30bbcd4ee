//! Sessions on Postgres. One that writes stops no other writer until it locks the chain.

use std::ops::ControlFlow;
use std::time::Duration;

use super::connection::Connection;
use super::script::Script;
use super::{Postgres, text, transaction};
use crate::store::StoreError;
use crate::store::sql::ids::Ids;
use crate::store::sql::session::{DELETE_RECEIPTS, Database, Intent, Session, Visit, Work};
use crate::store::sql::{Cell, Columns, queries};

/// How long a host may stall, beyond what it expects to, before the server takes its locks back.
const STALL: Duration = Duration::from_secs(10);

impl Database for Postgres {
    fn session(&self, intent: Intent, work: Work<'_>) -> Result<(), StoreError> {
        let begin = match intent {
            Intent::Read => self.script(transaction::BEGIN_READ),
            Intent::Write(silence) => {
                self.check_writable()?;
                let idle = silence.saturating_add(STALL).as_millis().min(i32::MAX as u128);
                let identity = format!(
                    "SELECT pg_current_xact_id(), \
                     set_config('idle_in_transaction_session_timeout', '{idle}', true), \
                     set_config('lock_timeout', '30s', true), {}",
                    text::flush(self.durability)
                );
                let mut begin = self.script(transaction::BEGIN_WRITE);
                begin.add(identity, Vec::new());
                begin
            }
        };
        let (mut connection, outcomes) = self.pool.begin(&begin, true)?;
        connection.wait_at_most(Connection::NO_TIMEOUT);
        let worked = work(&mut Open { store: self, connection: &mut connection });
        connection.wait_at_most(Connection::TIMEOUT);
        if intent == Intent::Read || worked.is_err() {
            self.pool.roll_back(connection);
            return worked;
        }
        let xid = outcomes[1].value(0).unwrap_or_default();
        transaction::commit(self, connection, Script::new(&self.prefix), &xid)
    }
}

struct Open<'a> {
    store: &'a Postgres,
    connection: &'a mut Connection,
}

impl Session for Open<'_> {
    fn each(&mut self, sql: &str, cells: &[Cell<'_>], visit: Visit<'_>) -> Result<(), StoreError> {
        let mut visit = |row: &dyn Columns| visit(row).map(ControlFlow::Continue);
        self.store.stream(self.connection, sql, cells, &mut visit).map(drop)
    }

    fn execute(&mut self, sql: &str, cells: &[Cell<'_>]) -> Result<u64, StoreError> {
        let script = Script::of(&self.store.prefix, sql, text::literals(cells));
        Ok(self.connection.run(&script)?[0].affected)
    }

    fn lock_chain(&mut self) -> Result<(), StoreError> {
        self.execute(&format!("{} FOR UPDATE", queries::HEAD), &[]).map(drop)
    }

    /// The Python package lets go of the chain before it inserts a hold.
    fn lock_holds(&mut self) -> Result<(), StoreError> {
        self.execute("LOCK @holds IN SHARE MODE", &[]).map(drop)
    }

    fn delete_receipts(&mut self, through: i64) -> Result<u64, StoreError> {
        self.execute(DELETE_RECEIPTS, &[through.into()])
    }

    fn delete_charges(&mut self, ids: &Ids, condition: &str) -> Result<u64, StoreError> {
        const AT_ONCE: usize = 5000;
        let (mut ids, mut deleted) = (ids.runs().flat_map(|(first, last)| first..=last), 0);
        loop {
            let some: Vec<_> = ids.by_ref().take(AT_ONCE).map(|id| id.to_string()).collect();
            if some.is_empty() {
                return Ok(deleted);
            }
            let among = some.join(",");
            let sql = format!("DELETE FROM @budget_ledger WHERE id IN ({among}) AND {condition}");
            deleted += self.execute(&sql, &[])?;
        }
    }
}
