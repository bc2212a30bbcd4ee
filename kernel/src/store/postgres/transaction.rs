//! One write transaction.
//!
//! Only budget anchors and the chain's head are locked in advance. Every other row is written on
//! condition that it is still the version that was loaded. Tables are written in the Python
//! package's lock order, and rows in the order of their keys, so that no two writers deadlock.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::Postgres;
use super::connection::{Connection, Outcome};
use super::text::{self, Script};
use crate::store::sql::codec::{Record, read};
use crate::store::sql::queries::{self, Arguments, Load};
use crate::store::sql::{Cell, Columns, Dialect};
use crate::store::{Changes, Durability, Head, Release, Rules, Snapshot, StoreError, Wanted};

/// How long to ask after a lost `COMMIT`. It outlasts the idle timeout below, which ends a
/// transaction whose `COMMIT` never arrived.
const FATE_PATIENCE: Duration = Duration::from_secs(20);

/// A host that stalls while it holds the chain's head must not stop the others for long. Every
/// statement finds its rows by an index, which the planner can doubt of a table that grows fast.
const SETTINGS: &str = "set_config('idle_in_transaction_session_timeout', '10s', true), \
                        set_config('lock_timeout', '30s', true), \
                        set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)";

/// Changes when the server restarts or recovers from a crash.
const INCARNATION: &str =
    "concat(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())";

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
    let flush = match store.durability {
        // A setting that also waits for standbys is left as it is.
        Durability::Full => "replace(current_setting('synchronous_commit'), 'off', 'on')",
        Durability::Normal => "'off'",
    };
    let setup = format!(
        "SELECT pg_current_xact_id(), {INCARNATION}, {SETTINGS}, set_config('synchronous_commit', {flush}, true)"
    );
    let identity = script.add(&setup, &[]);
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
    match connection.run("COMMIT".to_owned()) {
        Ok(_) => {
            store.pool.put_back(connection);
            Ok(())
        }
        Err(_) => {
            // Closing it ends the transaction, if the server is still waiting for the `COMMIT`.
            drop(connection);
            let value = |column| outcomes[identity].value(column).unwrap_or_default();
            learn_fate(store, &value(0), &value(1))
        }
    }
}

/// Asks whether a transaction committed. Reading its rows back would not tell: they stay
/// invisible while its commit is still landing.
fn learn_fate(store: &Postgres, xid: &str, incarnation: &str) -> Result<(), StoreError> {
    let mut script = Script::new(&store.prefix);
    // An id that the server has not yet given out was lost in a crash, with its transaction.
    let question = format!(
        "SELECT CASE WHEN ?1::xid8 < pg_current_xact_id() THEN pg_xact_status(?1::xid8) \
         ELSE 'aborted' END, {INCARNATION}"
    );
    script.add(&question, &[text::quoted(xid)]);
    let (sql, started, mut pause) = (script.take()?, Instant::now(), Duration::from_millis(1));
    let unknown = |why: &str| Err(StoreError::UnknownCommit(format!("transaction {xid} {why}")));
    while started.elapsed() < FATE_PATIENCE {
        if let Ok((connection, outcomes)) = store.pool.begin(&sql, false) {
            store.pool.put_back(connection);
            match outcomes[0].value(0).as_deref() {
                Some("aborted") => {
                    return Err(StoreError::Conflict("its COMMIT did not take effect".to_owned()));
                }
                Some("committed") if outcomes[0].value(1).as_deref() == Some(incarnation) => {
                    return Ok(());
                }
                // A crash can lose an id, which the server then gives to another transaction.
                Some("committed") => return unknown("was cut off by a restart"),
                _ => {}
            }
        }
        std::thread::sleep(pause);
        pause = Duration::from_millis(100).min(pause * 2);
    }
    unknown("could not be traced in time")
}

struct Writing<'a> {
    connection: &'a mut Connection,
    script: Script<'a>,
    /// The place of each conditional statement, and how many rows it must write.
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
            self.script.add(queries::RELEASE, &text::literals(&cells));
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
        let outcomes = self.connection.run(self.script.take()?)?;
        if self.counts.drain(..).any(|(place, count)| outcomes[place].affected != count as u64) {
            return Err(StoreError::Conflict("another transaction changed a row".to_owned()));
        }
        Ok(outcomes)
    }
}
