//! G11: the tables that a store has, against the migrations that it lists.

use ctrlrun_kernel::internal::MIGRATIONS;

use crate::facts::known::Known;
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::source::tables::{BASELINE, CONTINUATIONS, Table};
use crate::words::Named;

pub fn judge_tables(known: &Known, migrations: &[String], absent: &[&Table]) -> Found {
    let mut found = Found::new(known.period);
    for &table in absent {
        let (name, made_by) =
            (Named("table", table.name), MIGRATIONS[table.migration().unwrap_or(1) - 1]);
        let was_made = BASELINE.contains(&table) || migrations.iter().any(|id| id == made_by);
        if was_made && table == CONTINUATIONS {
            // It holds secrets, so it may rightly have been left out of a dump.
            found.doubt(Remark::RecordsDiffer, 0, &format_args!("the {name} is gone"));
        } else if was_made {
            found.violation(Rule::TableMissing, 0, &[&name], format!("the {name} is gone"));
        }
    }
    found
}

/// `needed` is the last migration whose tables the store has.
pub fn judge_migrations(known: &Known, ids: &[String], needed: usize) -> Found {
    let mut found = Found::new(known.period);
    for id in ids.iter().filter(|id| !MIGRATIONS.contains(&id.as_str())) {
        found.note(Remark::NewerFormat, 0, &Named("migration", id));
    }
    let is_applied = |known: &&str| ids.iter().any(|id| id == known);
    let last = MIGRATIONS.iter().rposition(is_applied).map_or(needed, |at| needed.max(at + 1));
    for id in MIGRATIONS[..last].iter().filter(|id| !is_applied(id)) {
        found.doubt(Remark::IdsSkipped, 0, &Named("migration", id));
    }
    found
}
