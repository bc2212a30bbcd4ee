//! One write transaction.
//!
//! Only the delegations, budget anchors and the chain's head are locked in advance. Rows are written on
//! condition that they are still the version that was loaded. Tables are written in the Python
//! package's lock order, and rows in the order of their keys, so that no two writers deadlock.

use std::collections::{BTreeSet, HashMap};

use ctrlrun_postgres::Outcome;

use super::connection::Connection;
use super::text::{self, Script};
use super::{Postgres, fate};
use crate::store::sql::codec::{Record, read};
use crate::store::sql::queries::{self, Arguments, Load};
use crate::store::sql::{Cell, Columns, Dialect};
use crate::store::{Changes, Head, Release, Rules, Snapshot, StoreError, Wanted};

/// A host that stalls while it holds the chain's head must not stop the others for long. Every
/// statement finds its rows by an index, which the planner can doubt of a table that grows fast.
const SETTINGS: &str = "set_config('idle_in_transaction_session_timeout', '10s', true), \
                        set_config('lock_timeout', '30s', true), \
                        set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)";

/// With the hash of a schema's name, the advisory lock on its delegations.
const DELEGATIONS_LOCK: i32 = 0x6374_726c;

/// The versions of the loaded rows, by table and key.
#[derive(Default)]
pub struct Versions(HashMap<&'static str, HashMap<String, String>>);

/// A damaged row spoils a load, but not its connection.
type Loaded = Result<(Snapshot, Versions), StoreError>;

/// Adds the loads to a script that has begun a transaction, and runs it.
pub fn load(
    store: &Postgres,
    mut script: Script<'_>,
    wanted: &Wanted,
    end: Option<&str>,
) -> Result<(Connection, Vec<Outcome>, Loaded), StoreError> {
    let add = |load: Load<'_>| {
        let arguments = match &load.arguments {
            Arguments::AnyOf(keys) => vec![text::texts(keys)],
            Arguments::AnyPair(keys, others) => vec![text::texts(keys), text::texts(others)],
            Arguments::Once(cells) => text::literals(cells),
        };
        (script.add(load.sql, &arguments), load.table, load.keep)
    };
    let loads: Vec<_> = queries::loads(Dialect::Postgres, wanted).into_iter().map(add).collect();
    end.map(|end| script.add(end, &[]));
    let (connection, outcomes) = store.pool.begin(&script.take()?, true)?;

    let (mut snapshot, mut versions) = <(Snapshot, Versions)>::default();
    let kept = loads.into_iter().try_for_each(|(place, table, keep)| {
        outcomes[place].rows.iter().try_for_each(|row| {
            if let Some(table) = &table {
                let text = |column| Columns::get(row, column).unwrap_or_default().into_owned();
                // A row that two queries load keeps the older version, which is the safe one.
                versions
                    .0
                    .entry(table.name)
                    .or_default()
                    .entry(text(0))
                    .or_insert(text(table.columns.len()));
            }
            keep(&mut snapshot, row)
        })
    });
    Ok((connection, outcomes, kept.map(|()| (snapshot, versions))))
}

/// Begins a transaction that only reads.
pub fn begin_read(script: &mut Script<'_>) {
    script.add("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY", &[]);
    script.add(&format!("SELECT {SETTINGS}"), &[]);
}

pub fn transact(
    store: &Postgres,
    wanted: &Wanted,
    rules: &mut dyn Rules,
) -> Result<(), StoreError> {
    let mut script = Script::new(&store.prefix);
    script.add("BEGIN ISOLATION LEVEL READ COMMITTED", &[]);
    let flush = text::flush(store.durability);
    let identity = script.add(&format!("SELECT pg_current_xact_id(), {SETTINGS}, {flush}"), &[]);
    if wanted.names_delegations() {
        // Both a revocation and a call read the clock under this lock, so no call is judged at a
        // time after `revoked_at` and yet on the row from before it. It is every writer's first lock.
        let kind = if rules.revokes() { "" } else { "_shared" };
        let lock = format!("SELECT pg_advisory_xact_lock{kind}({DELEGATIONS_LOCK}, hashtext(?1))");
        script.add(&lock, &[text::quoted(&store.schema)]);
    }
    let grants: BTreeSet<_> = wanted.tallies.iter().map(|query| &query.grant_id).collect();
    if !grants.is_empty() {
        // Meeting a row locks it even though nothing is updated. The sums are later statements,
        // so they see what the last holder charged.
        script.add(
            "INSERT INTO @budget_anchor SELECT unnest(?1) \
             ON CONFLICT (grant_id) DO UPDATE SET grant_id = excluded.grant_id WHERE false",
            &[text::texts(grants)],
        );
    }
    let (mut connection, outcomes, loaded) = load(store, script, wanted, None)?;
    let written = loaded.and_then(|(snapshot, versions)| {
        let changes = rules.judge(snapshot);
        let writing = Writing {
            connection: &mut connection,
            script: Script::new(&store.prefix),
            counts: Vec::new(),
        };
        if changes.is_empty() {
            Ok(false)
        } else {
            writing.write(changes, &versions, rules).map(|()| true)
        }
    });
    if written != Ok(true) {
        store.pool.roll_back(connection);
        return written.map(drop);
    }
    commit(store, connection, &outcomes[identity].value(0).unwrap_or_default())
}

/// Commits the transaction with this id, and finds out what became of it if the server does not say.
pub fn commit(store: &Postgres, mut connection: Connection, xid: &str) -> Result<(), StoreError> {
    let Err(cause) = connection.commit() else {
        store.pool.put_back(connection);
        return Ok(());
    };
    let incarnation = std::mem::take(&mut connection.incarnation);
    // Closing it ends the transaction, if the server is still waiting for the `COMMIT`.
    drop(connection);
    fate::learn(store, xid, &incarnation, cause)
}

struct Writing<'a> {
    connection: &'a mut Connection,
    script: Script<'a>,
    /// The place of each conditional statement, and how many rows it must write at least.
    counts: Vec<(usize, usize)>,
}

impl Writing<'_> {
    fn write(
        mut self,
        changes: Changes,
        versions: &Versions,
        rules: &mut dyn Rules,
    ) -> Result<(), StoreError> {
        self.put(&changes.effects, versions);
        self.put(&changes.approvals, versions);
        self.put(&changes.continuations, versions);
        self.put(&changes.delegations, versions);
        if !changes.receipts.is_empty() {
            let place = self.script.add(&format!("{} FOR UPDATE", queries::HEAD), &[]);
            let outcomes = self.send()?;
            let mut head: Head = read(outcomes[place].rows.first().ok_or_else(queries::no_head)?)?;
            let receipts = rules.seal(&mut head, changes.receipts);
            self.script
                .add(queries::MOVE_HEAD, &text::literals(&[head.seq.into(), (&head.hash).into()]));
            self.append(&receipts);
        }
        self.append(&changes.ledger);
        for Release { effect_key, attempt, released_at } in &changes.releases {
            let cells: [Cell<'_>; 3] =
                [effect_key.into(), (*attempt).into(), (*released_at).into()];
            let place = self.script.add(queries::RELEASE, &text::literals(&cells));
            // A prune may have deleted the rows since they were loaded.
            self.counts.extend(released_at.is_none().then_some((place, 1)));
        }
        self.append(&changes.events);
        if self.script.is_empty() { Ok(()) } else { self.send().map(drop) }
    }

    fn append<T: Record>(&mut self, rows: &[T]) {
        if !rows.is_empty() {
            self.script.add(&format!("{} ?1", T::LAYOUT.insert()), &[text::rows(rows)]);
        }
    }

    /// Inserts rows, or replaces the versions that were loaded.
    fn put<T: Record>(&mut self, rows: &[T], versions: &Versions) {
        let layout = T::LAYOUT;
        let Some(loaded) = versions.0.get(layout.name).filter(|_| !rows.is_empty()) else {
            // A rival's row then breaks the primary key, which is a conflict too.
            return self.append(rows);
        };
        let (insert, replace, key) = (layout.insert(), layout.or_replace(), layout.columns[0].0);
        let sql =
            format!("{insert} ?1 {replace} WHERE old.xmin::text || ' ' || old.{key} = ANY(?2)");
        let known = text::texts(loaded.iter().map(|(key, version)| format!("{version} {key}")));
        self.counts.push((self.script.add(&sql, &[text::rows(rows), known]), rows.len()));
    }

    fn send(&mut self) -> Result<Vec<Outcome>, StoreError> {
        let outcomes = self.connection.run(&self.script.take()?)?;
        if self.counts.drain(..).any(|(place, count)| outcomes[place].affected < count as u64) {
            return Err(StoreError::Conflict("another transaction changed a row".to_owned()));
        }
        Ok(outcomes)
    }
}
