//! Failures that a team knows of and has decided to live with.

use std::path::Path;

use ctrlrun_kernel::DocumentError;
use ctrlrun_kernel::internal::yaml::{Source, nearest};
use ctrlrun_model::internal::Rule;
use ctrlrun_reports::{Problem, ProblemKind, ScenarioResult, Status};

/// Scenario ids, each with the reason that its failure is accepted.
#[derive(Clone, Debug, Default)]
pub struct KnownFailures(Vec<(String, String)>);

impl KnownFailures {
    /// Reads a YAML mapping of scenario id to reason.
    pub fn read(path: &Path) -> Result<Self, DocumentError> {
        Source::read(path)?.parse(|root| {
            if root.is_null() {
                return Ok(Self::default());
            }
            let hint = "write one line for each, such as `G23/keyless: we have no such action`";
            let entries = root.mapping("a known-failures file").map_err(|it| it.hint(hint))?.iter();
            let entries = entries.map(|(id, reason)| {
                let reason = reason.non_blank("the reason").map_err(|it| it.hint(hint))?;
                Ok((id.name.to_string(), reason.into()))
            });
            entries.collect::<Result<_, _>>().map(Self)
        })
    }

    /// Labels the results that are listed, and gives the entries that are out of date.
    pub(crate) fn apply(&self, results: &mut [&mut ScenarioResult]) -> Vec<Problem> {
        let mut stale = Vec::new();
        for (id, reason) in &self.0 {
            // Other histories may miss a fault that is still there, so such an entry is never stale.
            if Rule::named(id).is_some() {
                let listed = results.iter_mut().filter(|it| it.id.eq_ignore_ascii_case(id));
                let failed = listed.filter(|it| it.status != Status::Pass);
                failed.for_each(|it| it.known_failure = Some(reason.clone()));
                continue;
            }
            let message = match results.iter_mut().find(|it| it.id.eq_ignore_ascii_case(id)) {
                Some(result) if result.status == Status::Pass => {
                    format!("{id} is listed as a known failure but now passes; remove its entry")
                }
                Some(result) => {
                    result.known_failure = Some(reason.clone());
                    continue;
                }
                // A long scenario, or one of a later catalogue, has a row only when it is asked for.
                None if crate::every_scenario().any(|it| it.1.eq_ignore_ascii_case(id)) => continue,
                None => {
                    let near = nearest(id, results.iter().map(|it| it.id.as_str()));
                    let hint =
                        near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
                    format!("the known failure {id} matches no scenario{hint}")
                }
            };
            stale.push(Problem { kind: ProblemKind::StaleKnownFailure, id: id.clone(), message });
        }
        stale
    }
}
