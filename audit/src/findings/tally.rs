//! The running count of what the rules found, with the first few of each kind.

use std::collections::{BTreeMap, BTreeSet};

use ctrlrun_reports::internal::{AuditedRow, FurtherAudit, Proved};
use ctrlrun_reports::{AuditReport, AuditRow, CatalogueId, Finding, Note};

use super::found::{Found, Noted, Violation};
use super::kinds::{Remark, Rule};

/// Findings shown for each rule, and rows for each note. All are counted.
const FINDINGS_SHOWN: usize = 20;
const NOTE_ROWS_SHOWN: usize = 10;

#[derive(Default)]
pub struct Tally {
    checked: [u64; CatalogueId::ALL.len()],
    violations: BTreeMap<Rule, Capped<Violation, FINDINGS_SHOWN>>,
    notes: BTreeMap<Remark, Capped<Noted, NOTE_ROWS_SHOWN>>,
}

/// A count, and the items that sort first, so that a report does not depend on thread timing.
struct Capped<T, const CAP: usize> {
    count: u64,
    first: BTreeSet<T>,
}

impl<T, const CAP: usize> Default for Capped<T, CAP> {
    fn default() -> Self {
        Capped { count: 0, first: BTreeSet::new() }
    }
}

impl<T: Ord, const CAP: usize> Capped<T, CAP> {
    fn add(&mut self, count: u64, items: impl IntoIterator<Item = T>) {
        self.count += count;
        self.first.extend(items);
        while self.first.len() > CAP {
            self.first.pop_last();
        }
    }
}

impl Tally {
    pub fn add(&mut self, found: Found) {
        self.checked.iter_mut().zip(found.checked).for_each(|(own, more)| *own += u64::from(more));
        for violation in found.violations {
            self.violations.entry(violation.rule).or_default().add(1, [violation]);
        }
        for note in found.notes {
            self.notes.entry(note.remark).or_default().add(1, [note]);
        }
    }

    pub fn merge(&mut self, other: Tally) {
        self.checked.iter_mut().zip(other.checked).for_each(|(own, more)| *own += more);
        for (rule, Capped { count, first }) in other.violations {
            self.violations.entry(rule).or_default().add(count, first);
        }
        for (remark, Capped { count, first }) in other.notes {
            self.notes.entry(remark).or_default().add(count, first);
        }
    }

    /// Fills in the guarantees, findings and notes.
    pub fn write(
        self,
        (report, further): (&mut AuditReport, &mut FurtherAudit),
        lacks: impl Fn(CatalogueId) -> String,
    ) {
        let (mut counts, mut shown) = ([0; CatalogueId::ALL.len()], Vec::new());
        for (rule, found) in self.violations {
            counts[rule.guarantee().index()] += found.count;
            shown.extend(found.first);
        }
        for &id in further.catalogue.ids() {
            let (checked, violations, lacks) =
                (self.checked[id.index()], counts[id.index()], lacks(id));
            match id.try_into() {
                Ok(id) => report.guarantees.push(AuditRow { id, checked, violations, lacks }),
                Err(_) => further.guarantees.push(AuditedRow { id, checked, violations, lacks }),
            }
        }
        shown.sort_by_key(|violation| (violation.rule.rank(), violation.order));
        for Violation { rule, sentence, rows, .. } in shown {
            let (guarantee, rule) = (rule.guarantee(), rule.name().to_owned());
            match guarantee.try_into() {
                Ok(guarantee) => report.findings.push(Finding { guarantee, rule, sentence, rows }),
                Err(_) => further.findings.push(Proved { guarantee, rule, sentence, rows }),
            }
        }

        for (remark, Capped { count, first }) in self.notes {
            let (kind, what) = remark.wording();
            let rows = first.into_iter().map(|note| note.row).collect();
            let sentence = format!("{what}: {count}.");
            report.notes.push(Note { kind: kind.to_owned(), sentence, count, rows });
        }
    }
}
