//! From the histories that broke a rule to the shortest different ones that break it again.

use std::mem::discriminant;
use std::path::Path;

use ctrlrun_kernel::internal::yaml::Source;
use ctrlrun_model::internal::Rule;

use super::replay::{Judged, Replayer};
use super::shrink::{shrink, tidied};
use crate::sandboxes::Slot;
use crate::script::{Audit, Plan, Remote, Script, ScriptStep};

/// A script, and what came of playing its very text in new processes.
pub struct Example {
    pub text: String,
    pub judged: Judged,
    steps: Vec<ScriptStep>,
}

/// The shortest first. A failure that does not come again gives none.
pub fn find<'p>(
    replayer: Replayer,
    rule: Rule,
    failures: impl Iterator<Item = &'p Plan>,
    wanted: usize,
) -> Vec<Example> {
    let audit = if rule.is_audit() {
        Audit::Wanted(replayer.sandboxes.options.rows())
    } else {
        Audit::Skipped
    };
    let mut search = Search { replayer, rule, audit, warm: Slot::default() };
    let mut failures: Vec<_> = failures.collect();
    failures.sort_by_key(|plan| plan.steps.len());
    let mut examples: Vec<Example> = Vec::new();
    for plan in failures {
        if examples.len() < wanted
            && let Some(example) = search.shortest(plan)
            && !examples.iter().any(|other| are_alike(&other.steps, &example.steps))
        {
            examples.push(example);
        }
    }
    examples.sort_by_key(|it| it.steps.len());
    examples
}

struct Search<'a> {
    replayer: Replayer<'a>,
    rule: Rule,
    audit: Audit,
    warm: Slot,
}

impl Search<'_> {
    /// Processes are slow to start, so it shrinks in used ones. But what those remember of earlier
    /// tries may be what fails, and then it shrinks again, in new ones each time.
    fn shortest(&mut self, plan: &Plan) -> Option<Example> {
        let plan = tidied(plan.clone());
        let Self { replayer, rule, audit, warm } = self;
        let shrunk =
            shrink(plan.clone(), |it| replayer.play(warm, it, *audit).breach(*rule).is_some());
        self.confirmed(&shrunk).or_else(|| {
            self.confirmed(&plan)?;
            self.confirmed(&shrink(plan, |it| self.confirmed(it).is_some()))
        })
    }

    fn confirmed(&self, plan: &Plan) -> Option<Example> {
        let text = plan.text(self.rule.claim());
        let Script { plan, .. } = Script::parse(&Source::new("", &text), Path::new("")).ok()?;
        let judged = self.replayer.play(&mut Slot::default(), &plan, self.audit);
        judged.breach(self.rule).is_some().then_some(Example { text, judged, steps: plan.steps })
    }
}

/// Whether two histories differ only in their names, values and processes.
fn are_alike(a: &[ScriptStep], b: &[ScriptStep]) -> bool {
    let shape = |step: &ScriptStep| {
        let remote = step.operation.remote().map(|it| match it {
            Remote::Does(does) => Ok(discriminant(does)),
            other => Err(discriminant(other)),
        });
        (discriminant(&step.operation), remote, step.place(), step.inside.is_some())
    };
    a.iter().map(shape).eq(b.iter().map(shape))
}
