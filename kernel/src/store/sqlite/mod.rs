//! The SQLite store. One lock covers the file, so a transaction never meets a conflict.

mod format;
mod log;
mod reader;
mod session;
mod statement;
pub mod untouched;
mod writer;

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::LazyLock;

use rusqlite::{Connection, params_from_iter};

use super::sql::codec::{Record, read};
use super::sql::queries::{self, Arguments};
use super::sql::session::Database;
use super::sql::{Cell, Dialect, migration};
use super::{
    Access, Changes, Durability, Filter, Head, Row, Rules, Snapshot, Store, StoreError, Table,
    Wanted,
};
use reader::Reader;
use statement::{commit, local, run};
use writer::Writer;

pub enum Sqlite {
    Writer(Writer),
    Reader(Box<Reader>),
}

impl Sqlite {
    pub fn open(path: &Path, access: Access, durability: Durability) -> Result<Self, StoreError> {
        let store = match access {
            Access::ReadOnly => Reader::open(path).map(Box::new).map(Self::Reader),
            access => Writer::open(path, access, durability).map(Self::Writer),
        };
        store.map_err(|cause| migration::cannot_open(path.display(), cause))
    }

    /// Lends a connection, and rolls back whatever the borrower leaves open.
    fn with<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        match self {
            Self::Writer(writer) => writer.with(work),
            Self::Reader(reader) => reader.with(work),
        }
    }

    /// The same, for work whose result someone may act on. A store that is only read cannot sync.
    fn durably<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        match self {
            Self::Writer(writer) => writer.durably(work),
            Self::Reader(reader) => reader.with(work),
        }
    }
}

impl Store for Sqlite {
    fn transact(&self, wanted: &Wanted, rules: &mut dyn Rules) -> Result<(), StoreError> {
        self.durably(|db| {
            run(db, "BEGIN IMMEDIATE", &[])?;
            let changes = rules.judge(load(db, wanted)?);
            if changes.is_empty() {
                return Ok(());
            }
            write(db, changes, rules)?;
            commit(db)
        })
    }

    fn read(&self, wanted: &Wanted) -> Result<Snapshot, StoreError> {
        self.with(|db| run(db, "BEGIN", &[]).and_then(|()| load(db, wanted)))
    }

    fn scan(
        &self,
        table: Table,
        filter: &Filter,
        visit: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        self.with(|db| {
            run(db, "BEGIN", &[])?;
            for scan in queries::scans(table, filter) {
                let mut statement = db.prepare_cached(&local(&scan.sql))?;
                let mut rows = statement.query(params_from_iter(&scan.arguments))?;
                while let Some(row) = rows.next()? {
                    if visit((scan.row)(row)?).is_break() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }

    fn make_durable(&self) -> Result<(), StoreError> {
        self.durably(|_| Ok(()))
    }

    fn database(&self) -> Option<&dyn Database> {
        Some(self)
    }
}

fn load(db: &Connection, wanted: &Wanted) -> Result<Snapshot, StoreError> {
    let mut snapshot = Snapshot::default();
    fetch(db, wanted, &mut snapshot)?;
    // A generation of ancestors at a time. No id is asked for twice, so a cycle ends.
    let (mut asked, mut done) = (HashSet::new(), 0);
    while done < snapshot.delegations.len() {
        let latest = &snapshot.delegations[done..];
        asked.extend(latest.iter().map(|row| row.id.clone()));
        let parents = latest.iter().map(|row| row.parent_id.clone());
        let delegations = parents.filter(|id| asked.insert(id.clone())).collect();
        done = snapshot.delegations.len();
        fetch(db, &Wanted { delegations, ..Wanted::default() }, &mut snapshot)?;
    }
    Ok(snapshot)
}

fn fetch(db: &Connection, wanted: &Wanted, snapshot: &mut Snapshot) -> Result<(), StoreError> {
    for load in queries::loads(Dialect::Sqlite, wanted) {
        let mut statement = db.prepare_cached(&local(load.sql))?;
        let mut query = |arguments: &[Cell<'_>]| {
            let mut rows = statement.query(params_from_iter(arguments))?;
            while let Some(row) = rows.next()? {
                (load.keep)(snapshot, row)?;
            }
            Ok::<_, StoreError>(())
        };
        match &load.arguments {
            Arguments::AnyOf(keys) => keys.iter().try_for_each(|&key| query(&[key.into()]))?,
            Arguments::AnyPair(keys, others) => {
                for &key in keys {
                    others.iter().try_for_each(|&other| query(&[key.into(), other.into()]))?;
                }
            }
            Arguments::Once(arguments) => query(arguments)?,
        }
    }
    Ok(())
}

fn write(db: &Connection, changes: Changes, rules: &mut dyn Rules) -> Result<(), StoreError> {
    /// Builds each table's statements once.
    macro_rules! put {
        ($rows:expr, $kind:ty, replace: $replace:literal) => {{
            static SQL: LazyLock<[String; CHUNKS.len()]> =
                LazyLock::new(|| CHUNKS.map(|rows| insertion::<$kind>(rows, $replace)));
            insert(db, &SQL, &$rows)?;
        }};
    }
    put!(changes.effects, super::Effect, replace: true);
    put!(changes.approvals, super::Approval, replace: true);
    put!(changes.continuations, super::Continuation, replace: true);
    put!(changes.delegations, super::Delegation, replace: true);
    put!(changes.ledger, super::LedgerRow, replace: false);
    for release in &changes.releases {
        let super::Release { effect_key, attempt, released_at } = release;
        run(db, queries::RELEASE, &[effect_key.into(), (*attempt).into(), (*released_at).into()])?;
    }
    put!(changes.events, crate::Event, replace: false);
    if !changes.receipts.is_empty() {
        let mut statement = db.prepare_cached(&local(queries::HEAD))?;
        let mut head: Head = read(statement.query([])?.next()?.ok_or_else(queries::no_head)?)?;
        let receipts = rules.seal(&mut head, changes.receipts);
        put!(receipts, super::ReceiptRow, replace: false);
        run(db, queries::MOVE_HEAD, &[head.seq.into(), (&head.hash).into()])?;
    }
    Ok(())
}

/// How many rows go into one statement. Each statement opens its cursors afresh, and on a table
/// with `AUTOINCREMENT` it also rewrites the counter.
const CHUNKS: [usize; 3] = [32, 4, 1];

fn insert<T: Record>(
    db: &Connection,
    statements: &[String; CHUNKS.len()],
    mut rows: &[T],
) -> Result<(), StoreError> {
    for (size, sql) in CHUNKS.into_iter().zip(statements) {
        while let Some((chunk, rest)) = rows.split_at_checked(size) {
            db.prepare_cached(sql)?.execute(params_from_iter(chunk.iter().flat_map(T::cells)))?;
            rows = rest;
        }
    }
    Ok(())
}

fn insertion<T: Record>(rows: usize, replace: bool) -> String {
    let layout = T::LAYOUT;
    let row = format!("({})", vec!["?"; layout.written().count()].join(","));
    let conflict = if replace { layout.or_replace() } else { String::new() };
    // Any error rolls back the whole transaction, so a statement needs no journal of its own.
    let insert = layout.insert().replace("INSERT", "INSERT OR FAIL");
    local(&format!("{insert} VALUES {} {conflict}", vec![row; rows].join(",")))
}
