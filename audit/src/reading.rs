//! Reads a store into a case, table by table.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::AuditError;
use crate::case::{Case, malformed};
use crate::findings::{Findings, Remark, Rule};
use crate::source::rows::{Flaw, Row};
use crate::source::tables::{self, Table};
use crate::source::{Snapshot, Store};
use crate::words::Named;

/// How long a missing receipt is waited for: in a store that shows no sign of life, and in one
/// whose other writers keep the lock from it.
const PATIENCE_WHEN_STILL: Duration = Duration::from_secs(2);
const PATIENCE_WHEN_BUSY: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub fn read(case: &mut Case, snapshot: &mut dyn Snapshot) -> Result<(), AuditError> {
    check_it_is_a_store(snapshot)?;
    let Case { findings, delegations, retention, rows, .. } = case;
    let mut small = |table: &'static Table, add: &mut dyn FnMut(Row) -> Result<(), Flaw>| {
        if snapshot.columns(table)?.is_empty() {
            return Ok(false);
        }
        let count = rows.entry(table.name.to_owned()).or_default();
        snapshot.scan(table, None, &mut |batch| {
            for row in batch.rows() {
                *count += 1;
                add(row).unwrap_or_else(|flaw| malformed(findings, &row, flaw));
            }
        })?;
        Ok::<_, AuditError>(true)
    };
    small(tables::MIGRATIONS, &mut |row| migration(findings, row))?;
    small(tables::DELEGATIONS, &mut |row| delegations.add(row))?;
    small(tables::CHECKPOINT, &mut |row| retention.add_checkpoint(row))?;
    small(tables::ANCHORS, &mut |row| retention.add_anchor(row))?;
    small(tables::HOLDS, &mut |row| retention.add_hold(row))?;
    if small(tables::HEAD, &mut |row| retention.add_head(row))? {
        retention.heads.get_or_insert_default();
    }
    for bookkeeping in [tables::MIGRATIONS, tables::HEAD, tables::CHECKPOINT] {
        rows.remove(bookkeeping.name);
    }
    delegations.judge(findings);

    let (mut present, mut expected_rows) = (Vec::new(), 0_u64);
    for table in tables::BASELINE.into_iter().chain([tables::LEDGER]) {
        if !snapshot.columns(table)?.is_empty() {
            present.push(table);
            if case.audit.progress.is_some() {
                expected_rows = expected_rows.saturating_add(snapshot.size(table)?);
            }
        } else if table != tables::LEDGER {
            let name = Named("table", table.name);
            case.findings.violation(Rule::TableMissing, 0, &[&name], format!("the {name} is gone"));
        }
    }
    case.take_in(expected_rows, |sink| {
        present.into_iter().try_for_each(|table| snapshot.scan(table, None, sink))
    })
}

/// One table of the right shape is enough: a store that has lost the others is a finding.
fn check_it_is_a_store(snapshot: &mut dyn Snapshot) -> Result<(), AuditError> {
    let marks: [(_, &[_]); 3] = [
        (tables::EFFECTS, &["effect_key", "state", "action_id", "attempt"]),
        (tables::RECEIPTS, &["receipt_id", "action_id", "json"]),
        (tables::MIGRATIONS, &["migration_id", "ctrlrun_version"]),
    ];
    for (table, wanted) in marks {
        let columns = snapshot.columns(table)?;
        if wanted.iter().all(|name| columns.iter().any(|column| column == name)) {
            return Ok(());
        }
    }
    Err(AuditError::not_evidence(
        "it is not a ctrlrun store: it has no `receipts` or `effects` table of that format",
    ))
}

fn migration(findings: &Findings, row: Row) -> Result<(), Flaw> {
    let id: &str = row.get("migration_id")?;
    let number = id.split('_').next().and_then(|number| number.parse().ok());
    if number.is_none_or(|number: u32| number > tables::KNOWN_MIGRATIONS) {
        findings.note(Remark::NewerFormat, 0, &Named("migration", id));
    }
    Ok(())
}

/// Waits for receipts that were on their way when the snapshot was taken.
///
/// The Python package writes an outcome and its receipt apart, so a snapshot of a busy store can
/// look like an erasure.
pub fn look_again(case: &Case, store: &Store, mut last_seq: i64) {
    let (began, mut patience) = (Instant::now(), PATIENCE_WHEN_STILL);
    while began.elapsed() < patience && case.outcomes.suggests_erasure(case) {
        std::thread::sleep(LOOK_EVERY);
        let (table, after) = (tables::RECEIPT_ACTIONS, Some(last_seq));
        // If this look fails, the next may not; and without one, the finding stands.
        _ = store.snapshot().and_then(|mut snapshot| {
            snapshot.scan(table, after, &mut |batch| {
                for seq in batch.rows().filter_map(|row| row.get("seq").ok()) {
                    (last_seq, patience) = (last_seq.max(seq), PATIENCE_WHEN_BUSY);
                }
                let actions = batch.rows().filter_map(|row| row.get("action_id").ok());
                case.outcomes.arrived(&actions.collect::<HashSet<_>>());
            })
        });
    }
}
