//! What some rules found in some facts.

use std::fmt::Display;

use ctrlrun_reports::{Catalogue, CatalogueId};

use super::kinds::{Remark, Rule};
use crate::source::rows::Flaw;
use crate::time::{Period, Time};

#[must_use]
pub struct Found {
    period: Period,
    /// Whether what is being judged happened in the period.
    is_in_period: bool,
    pub(super) checked: [u32; CatalogueId::ALL.len()],
    pub violations: Vec<Violation>,
    pub notes: Vec<Noted>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    pub rule: Rule,
    /// Its place among those of its rule.
    pub order: i64,
    pub sentence: String,
    pub rows: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Noted {
    pub remark: Remark,
    pub order: i64,
    pub row: String,
}

impl Found {
    pub fn new(period: Period) -> Found {
        let checked = [0; CatalogueId::ALL.len()];
        Found { period, is_in_period: true, checked, violations: Vec::new(), notes: Vec::new() }
    }

    /// Dates all that follows. What has no date belongs to every period.
    pub fn date(&mut self, at: impl Into<Option<Time>>) -> &mut Found {
        self.is_in_period = at.into().is_none_or(|at| self.period.contains(at));
        self
    }

    /// An edit has no date that can be trusted, so G11 belongs to every period.
    fn counts(&self, guarantee: CatalogueId) -> bool {
        self.is_in_period || guarantee == CatalogueId::G11
    }

    /// Counts one piece of evidence that the guarantee's rules were tried on.
    pub fn checked(&mut self, guarantee: CatalogueId) {
        self.checked[guarantee.index()] += u32::from(self.counts(guarantee));
    }

    pub fn violation(
        &mut self,
        rule: Rule,
        order: i64,
        rows: &[&dyn Display],
        mut sentence: String,
    ) {
        if !self.counts(rule.guarantee()) {
            let row = format!("{} {}: {sentence}", rule.guarantee(), rule.name());
            return self.doubt(Remark::OutsidePeriod, order, &row);
        }
        if let Some(first) = sentence.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        sentence.push('.');
        let rows = rows.iter().map(ToString::to_string).collect();
        self.violations.push(Violation { rule, order, sentence, rows });
    }

    /// Counts the violations from this place on against another guarantee too, if the report has a
    /// row for it. Those of G1 to G24 are then the same under every catalogue.
    pub fn also(&mut self, from: usize, rule: Rule, catalogue: Catalogue) {
        if catalogue.has(rule.guarantee()) {
            let twins = self.violations[from..].iter().map(|it| Violation { rule, ..it.clone() });
            self.violations.extend(twins.collect::<Vec<_>>());
        }
    }

    /// Reports a row that cannot be read as what it should be.
    pub fn malformed(&mut self, row: &dyn Display, Flaw(flaw): &Flaw) {
        self.violation(Rule::Malformed, 0, &[row], format!("{row} cannot be read: {flaw}"));
    }

    pub fn repeated(&mut self, row: &dyn Display) {
        self.violation(Rule::Malformed, 0, &[row], format!("{row} has two rows"));
    }

    /// A note on what happened, which is left out if that was in another period.
    pub fn note(&mut self, remark: Remark, order: i64, row: &dyn Display) {
        if self.is_in_period {
            self.doubt(remark, order, row);
        }
    }

    /// A note on the evidence itself, which belongs to every period.
    pub fn doubt(&mut self, remark: Remark, order: i64, row: &dyn Display) {
        self.notes.push(Noted { remark, order, row: row.to_string() });
    }

    pub fn add(&mut self, mut other: Found) {
        self.checked.iter_mut().zip(other.checked).for_each(|(own, more)| *own += more);
        self.violations.append(&mut other.violations);
        self.notes.append(&mut other.notes);
    }
}
