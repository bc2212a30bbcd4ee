//! G23: one answer of a scope provider cannot both refuse and admit one resource.

use ctrlrun_reports::CatalogueId;

use crate::facts::known::Known;
use crate::facts::scope::Scoped;
use crate::findings::found::Found;
use crate::findings::kinds::Rule;
use crate::words::Quoted;

pub fn judge(known: &Known, answers: &[Scoped]) -> Found {
    let mut found = Found::new(known.period);
    let refusal = answers.iter().filter(|answer| !answer.ran).map(|answer| answer.receipt).min();
    for Scoped { receipt, resource, finished, .. } in answers.iter().filter(|answer| answer.ran) {
        found.date(*finished).checked(CatalogueId::G23);
        if let Some(refusal) = refusal {
            let resource = Quoted(resource);
            let sentence =
                format!("{receipt} ran on {resource}, which the same scope refused in {refusal}");
            found.violation(Rule::OutOfScope, receipt.order(), &[receipt, &refusal], sentence);
        }
    }
    found
}
