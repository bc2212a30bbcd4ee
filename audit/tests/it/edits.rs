//! One cell or one row of an honest store is changed at random, and the audit must show it.
//!
//! `CTRLRUN_EDITS` sets how many edits each store gets, and `CTRLRUN_SEED` which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ctrlrun_audit::Audit;
use ctrlrun_reports::AuditReport;
use jiff::{SignedDuration, Timestamp};
use rand::prelude::*;
use rusqlite::Connection;
use rusqlite::types::Value as Cell;
use serde_json::Value;

use crate::shop::{self, Shop};
use crate::support::{Sample, assert_clean, with_policy};

const MANUAL: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/audit-rules.md"));

/// The column that stands for deleting a row.
const ROW: &str = "(row)";

/// The first column of the table under a heading of the manual, as `table.column`.
fn listed(heading: &str) -> BTreeSet<&'static str> {
    let section = MANUAL.split_once(heading).unwrap().1.split("\n#").next().unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

/// Every column of every table that has rows, but for those that the manual says nothing witnesses.
fn targets(connection: &Connection) -> Vec<(String, String)> {
    let sql = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c
               WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%'
               UNION SELECT name, ?1 FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'";
    let mut select = connection.prepare(sql).unwrap();
    let all = select.query_map([ROW], |row| row.try_into()).unwrap().map(Result::unwrap);
    let unwitnessed = listed("### Edits that never show");
    let has_rows =
        |table| connection.prepare(&format!("SELECT 1 FROM {table}")).unwrap().exists([]).unwrap();
    all.filter(|(table, column): &(String, String)| {
        !unwitnessed.contains(&*format!("{table}.{column}")) && has_rows(table.clone())
    })
    .collect()
}

/// Another value of the same sort: a time moved, a number changed, one member of a document changed.
fn altered(value: &Value, luck: &mut StdRng) -> Value {
    let mut value = value.clone();
    match &mut value {
        Value::Object(members) if !members.is_empty() => {
            let member = members.values_mut().choose(luck).unwrap();
            *member = altered(member, luck);
        }
        Value::Array(items) if !items.is_empty() => {
            let item = items.choose_mut(luck).unwrap();
            *item = altered(item, luck);
        }
        Value::Number(number) => {
            value = (number.as_i64().unwrap_or(0) + [-1, 1, 1000].choose(luck).unwrap()).into()
        }
        Value::Bool(truth) => *truth = !*truth,
        Value::String(text) => {
            *text = match (text.parse::<Timestamp>(), serde_json::from_str::<Value>(text)) {
                (Ok(at), _) => {
                    let hours = [1, 24, 8760].choose(luck).unwrap() * [-1, 1].choose(luck).unwrap();
                    (at + SignedDuration::from_hours(hours)).to_string()
                }
                (_, Ok(document @ (Value::Object(_) | Value::Array(_)))) => {
                    altered(&document, luck).to_string()
                }
                _ => {
                    let last = text.pop();
                    format!("{text}{}", if last == Some('0') { '1' } else { '0' })
                }
            }
        }
        _ => {}
    }
    value
}

/// Makes one edit, and describes it. None if the draw changed nothing or broke a constraint.
fn edit(connection: &Connection, table: &str, column: &str, luck: &mut StdRng) -> Option<String> {
    let shown = if column == ROW { "NULL" } else { column };
    let mut select = connection.prepare(&format!("SELECT rowid, {shown} FROM {table}")).unwrap();
    let rows = select.query_map([], |row| row.try_into()).unwrap();
    let rows: Vec<(i64, Cell)> = rows.map(Result::unwrap).collect();
    let (rowid, old) = rows.choose(luck).unwrap();
    if column == ROW {
        connection.execute(&format!("DELETE FROM {table} WHERE rowid = {rowid}"), []).unwrap();
        return Some(format!("row {rowid}"));
    }
    let new = match (old, luck.random_range(0..5)) {
        (Cell::Null, _) | (_, 0 | 1) => rows.choose(luck).unwrap().1.clone(),
        (_, 2) => Cell::Null,
        (Cell::Integer(number), _) => altered(&(*number).into(), luck).as_i64()?.into(),
        (Cell::Text(text), _) => altered(&text.as_str().into(), luck).as_str()?.to_owned().into(),
        _ => return None,
    };
    let meaning = |cell: &Cell| match cell {
        Cell::Text(text) => serde_json::from_str::<Value>(text).ok(),
        _ => None,
    };
    if new == *old || meaning(old).is_some() && meaning(old) == meaning(&new) {
        return None;
    }
    connection
        .execute(&format!("UPDATE {table} SET {column} = ?1 WHERE rowid = {rowid}"), [&new])
        .ok()?;
    Some(format!("row {rowid}: {old:?} to {new:?}"))
}

fn has_news(edited: &AuditReport, honest: &AuditReport) -> bool {
    let before: BTreeMap<_, _> = honest.notes.iter().map(|note| (&note.kind, note.count)).collect();
    !edited.findings.is_empty()
        || edited.notes.iter().any(|note| before.get(&note.kind) < Some(&note.count))
}

fn nearly_all_show(store: &Path, audit: &Audit) {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (wanted, mut luck) =
        (setting("CTRLRUN_EDITS", 300), StdRng::seed_from_u64(setting("CTRLRUN_SEED", 15)));
    let (honest, copy) = (audit.file(store).unwrap(), store.with_file_name("edited.db"));
    assert_clean(&honest);
    let (targets, excused) =
        (targets(&Connection::open(store).unwrap()), listed("### Edits that show only sometimes"));
    let (mut made, mut unseen) = (0, Vec::new());
    while made < wanted {
        std::fs::copy(store, &copy).unwrap();
        let connection = Connection::open(&copy).unwrap();
        connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
        let (table, column) = targets.choose(&mut luck).unwrap();
        let Some(what) = edit(&connection, table, column, &mut luck) else { continue };
        drop(connection);
        made += 1;
        if !has_news(&audit.file(&copy).unwrap(), &honest) {
            println!("{table}.{column} {what:.700}");
            unseen.push(format!("{table}.{column}"));
        }
    }
    println!("{} of {made} edits unseen, over {} columns", unseen.len(), targets.len());
    assert!(unseen.len() as u64 * 50 <= made);
    let unlisted: Vec<_> = unseen.iter().filter(|it| !excused.contains(it.as_str())).collect();
    assert!(unlisted.is_empty(), "the manual does not say why these go unseen: {unlisted:?}");
}

#[test]
fn in_a_store_of_the_python_package() {
    nearly_all_show(&Sample::rich().path, &with_policy("shop-v8.yaml").at_rest());
}

#[test]
fn in_a_store_of_the_reference_kernel() {
    let folder = tempfile::tempdir().unwrap();
    let (live, store) = (folder.path().join("live.db"), folder.path().join("state.db"));
    let shop = Shop::open(&format!("sqlite://{}", live.display()));
    (0..2).for_each(|round| shop.round(round));
    Connection::open(&live).unwrap().execute("VACUUM INTO ?1", [store.to_str()]).unwrap();
    nearly_all_show(&store, &Audit::new().policy(shop::policy()).at_rest());
}
