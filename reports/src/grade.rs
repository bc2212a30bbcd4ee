//! A grade under any catalogue: a [`VerifyReport`], and the rows that it has no room for.

use serde_json::Value;

use crate::selector::Item;
use crate::{
    Catalogue, CatalogueId, Exit, GuaranteeRow, Problem, ScenarioResult, Selection, Status,
    VerifyReport,
};

/// The note on the race scenarios of a guarantee that was graded without any of them.
pub const NO_FORCED_RACE: &str = "no race was forced";

/// Starts the last line of the reason why a gate failed a scenario.
pub const USUAL_FIX: &str = "usual fix: ";

pub(crate) const NO_SCENARIO: &str = "it has no scenario";

/// What a grade says of the guarantees beyond G24.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Further {
    /// The catalogue that was asked for.
    pub catalogue: Catalogue,
    /// One row for each of its guarantees beyond G24, in order.
    pub guarantees: Vec<CatalogueRow>,
    /// The features of the policy or the deployment that only a later catalogue covers.
    pub ungraded: Vec<&'static str>,
}

impl Further {
    /// Rows that have no scenario yet.
    pub fn new(catalogue: Catalogue) -> Self {
        let rows = catalogue.further().iter().map(|id| CatalogueRow::new(*id, Vec::new()));
        Self { catalogue, guarantees: rows.collect(), ungraded: Vec::new() }
    }
}

/// A [`GuaranteeRow`] for any guarantee.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CatalogueRow {
    /// Which guarantee.
    pub id: CatalogueId,
    /// The action that it was tried on.
    pub action: Option<String>,
    /// That action's arguments.
    pub arguments: Option<Value>,
    /// Its effect key.
    pub effect_key: Option<String>,
    /// The grant that it was tried on, for the guarantees about grants.
    pub grant_id: Option<String>,
    /// Every scenario of the guarantee, the skipped ones too.
    pub scenarios: Vec<ScenarioResult>,
}

impl CatalogueRow {
    /// A row that names no action yet.
    pub fn new(id: CatalogueId, scenarios: Vec<ScenarioResult>) -> Self {
        Self { id, action: None, arguments: None, effect_key: None, grant_id: None, scenarios }
    }

    /// The greatest status of its scenarios.
    pub fn status(&self) -> Status {
        GradedRow::from(self).status()
    }
}

/// The row comes back if it is beyond G24.
impl TryFrom<CatalogueRow> for GuaranteeRow {
    type Error = CatalogueRow;

    fn try_from(row: CatalogueRow) -> Result<Self, CatalogueRow> {
        let Ok(id) = row.id.try_into() else { return Err(row) };
        let CatalogueRow { action, arguments, effect_key, grant_id, scenarios, .. } = row;
        Ok(Self { id, action, arguments, effect_key, grant_id, scenarios })
    }
}

/// Either kind of row.
#[derive(Clone, Copy)]
pub(crate) struct GradedRow<'a> {
    pub id: CatalogueId,
    pub action: Option<&'a str>,
    pub arguments: Option<&'a Value>,
    pub effect_key: Option<&'a str>,
    pub grant_id: Option<&'a str>,
    pub scenarios: &'a [ScenarioResult],
}

macro_rules! graded_rows {
    ($($kind:ty),+) => {$(
        impl<'a> From<&'a $kind> for GradedRow<'a> {
            fn from(row: &'a $kind) -> Self {
                Self {
                    id: row.id.into(),
                    action: row.action.as_deref(),
                    arguments: row.arguments.as_ref(),
                    effect_key: row.effect_key.as_deref(),
                    grant_id: row.grant_id.as_deref(),
                    scenarios: &row.scenarios,
                }
            }
        }
    )+};
}

graded_rows!(GuaranteeRow, CatalogueRow);

impl<'a> GradedRow<'a> {
    /// The first scenario of the highest rank; a new failure comes before a known one.
    pub fn deciding(self) -> Option<&'a ScenarioResult> {
        self.scenarios.iter().rev().max_by_key(|s| (s.status, !s.is_known_failure()))
    }

    pub fn status(self) -> Status {
        self.deciding().map_or(Status::NotApplicable, |scenario| scenario.status)
    }

    pub fn reason(self) -> Option<&'a str> {
        self.deciding().map_or(Some(NO_SCENARIO), why_not_passed)
    }

    pub fn graded(self) -> usize {
        self.scenarios.iter().filter(|scenario| scenario.status.is_graded()).count()
    }

    /// What has to be said beside its status, to follow other words.
    pub fn caveat(self) -> String {
        let mut notes = self.scenarios.iter().flat_map(|scenario| &scenario.notes);
        notes
            .find(|note| *note == NO_FORCED_RACE)
            .map(|note| format!("; {note}"))
            .unwrap_or_default()
    }
}

pub(crate) fn why_not_passed(scenario: &ScenarioResult) -> Option<&str> {
    match scenario.status {
        Status::Pass => None,
        Status::Skipped => Some("not selected"),
        _ => scenario.reason.as_deref().or(Some("no reason was given")),
    }
}

/// A report and its further rows, as one.
#[derive(Clone, Copy)]
pub(crate) struct Grade<'a> {
    pub report: &'a VerifyReport,
    pub further: Option<&'a Further>,
}

impl<'a> Grade<'a> {
    pub fn catalogue(self) -> Catalogue {
        self.further.map(|it| it.catalogue).unwrap_or_default()
    }

    pub fn rows(self) -> impl Iterator<Item = GradedRow<'a>> {
        let further = self.further.into_iter().flat_map(|it| &it.guarantees);
        self.report.guarantees.iter().map(GradedRow::from).chain(further.map(GradedRow::from))
    }

    pub fn exit(self) -> Exit {
        let results = || self.rows().flat_map(|row| row.scenarios).chain(&self.report.scripts);
        let new_failure = |s: &ScenarioResult| s.status == Status::Fail && !s.is_known_failure();
        if !self.report.problems.is_empty() || results().any(new_failure) {
            Exit::Failure
        } else if results().any(|s| s.status == Status::Error) {
            Exit::Error
        } else if results().any(|s| s.status.is_graded()) {
            Exit::Success
        } else {
            Exit::NothingGraded
        }
    }

    /// The problems that these requirements add.
    pub fn unmet(self, required: &Selection) -> Vec<Problem> {
        let mut unmet = Vec::from_iter(Problem::beyond(self.catalogue(), required));
        for item in &required.items {
            for row in self.rows().filter(|row| item.touches(row.id)) {
                if matches!(item, Item::All | Item::Guarantee(_)) {
                    if row.status() < Status::Pass {
                        unmet.push(Problem::unmet(row.id, row.reason().unwrap_or_default()));
                    }
                    continue;
                }
                let named: Vec<_> = row.scenarios.iter().filter(|s| item.matches(&s.id)).collect();
                if named.is_empty() {
                    unmet.push(Problem::unmet(item, "there is no such scenario"));
                }
                for scenario in named.into_iter().filter(|s| s.status < Status::Pass) {
                    let why = why_not_passed(scenario).unwrap_or_default();
                    unmet.push(Problem::unmet(&scenario.id, why));
                }
            }
        }
        let mut new = Vec::new();
        for problem in unmet {
            if !self.report.problems.contains(&problem) && !new.contains(&problem) {
                new.push(problem);
            }
        }
        new
    }
}

impl GuaranteeRow {
    /// The greatest status of its scenarios.
    pub fn status(&self) -> Status {
        GradedRow::from(self).status()
    }

    /// Why it did not pass.
    pub fn reason(&self) -> Option<&str> {
        GradedRow::from(self).reason()
    }

    /// How many of its scenarios passed or failed.
    pub fn graded(&self) -> usize {
        GradedRow::from(self).graded()
    }
}

impl VerifyReport {
    /// How the run ends.
    pub fn exit(&self) -> Exit {
        Grade { report: self, further: None }.exit()
    }

    /// Adds a problem for each required guarantee or scenario that was skipped or did not apply.
    /// One that erred needs none: it already ends the run with its own code.
    pub fn require(&mut self, required: &Selection) {
        self.problems.extend(Grade { report: self, further: None }.unmet(required));
    }
}
