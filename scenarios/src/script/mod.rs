//! Scripts: steps in a YAML file, written by a user or saved from a generated history.

mod findings;
mod plan;
mod play;
mod read;
mod words;
mod write;

pub use findings::{Audit, Findings, setup};
pub use plan::*;

use ctrlrun_reports::Catalogue;

use crate::not_passed::{Checked, NotPassed, Unmet};
use crate::trial::Trial;

/// A scenario read from a YAML file. `docs/scripts.md` gives the format.
pub struct Script {
    pub(crate) name: String,
    pub(crate) claim: String,
    pub(crate) path: String,
    pub(crate) plan: Plan,
}

impl Script {
    pub(crate) fn play(&self, t: &mut Trial) -> Checked {
        let policy = t.policy();
        self.plan.install(t, |overrides| policy.overridden(overrides))?;
        let mut steps = Vec::new();
        let played = self.plan.play(t, &mut steps);
        let at_line = |unmet: Unmet, step: Option<usize>| {
            let line = step.map(|at| format!(":{}", self.plan.steps[at].line)).unwrap_or_default();
            let expected = format!("{} (`{}{line}`)", unmet.expected, self.path);
            NotPassed::Broken(Unmet::new(unmet.level, expected, unmet.observed))
        };
        match played {
            Err((NotPassed::Broken(unmet), step)) => return Err(at_line(unmet, step)),
            Err((other, _)) => return Err(other),
            Ok(()) if self.plan.judge == Judge::Expectations => return Ok(()),
            Ok(()) => {}
        }
        let catalogue =
            if self.plan.fits(Catalogue::V5) { Catalogue::V5 } else { Catalogue::NEWEST };
        let findings = Findings::of(t, Audit::Wanted(catalogue))?;
        findings.notes.into_iter().for_each(|note| t.expectations.note(note));
        let Some(breach) = findings.breaches.first() else {
            return if findings.gave_up {
                Err(NotPassed::error(findings::GAVE_UP))
            } else {
                Ok(())
            };
        };
        let expected = format!("{}: {}", breach.rule.id(), breach.expected);
        let step = steps.iter().position(|id| *id == Some(breach.step));
        Err(at_line(Unmet::new(t.expectations.level, expected, &breach.observed), step))
    }
}
