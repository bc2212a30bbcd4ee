//! The shrinker: drops and simplifies steps for as long as a history still fails.

use ctrlrun_model::internal::protocol::AnswerEntry;
use ctrlrun_model::internal::{Does, Worker};

use crate::script::{Operation, Parent, Plan, Remote, ScriptStep};

/// Pairs of steps are tried only in a history this short, as their number grows by the square.
const MOST_FOR_PAIRS: usize = 12;

/// `fails` is given only plans that can be written as scripts.
pub fn shrink(plan: Plan, fails: impl FnMut(&Plan) -> bool) -> Plan {
    let mut shrinker = Shrinker { plan, fails };
    shrinker.drop_runs();
    loop {
        let length = shrinker.plan.steps.len();
        shrinker.simplify();
        shrinker.drop_each(1);
        if shrinker.plan.steps.len() == length && !shrinker.drop_a_pair() {
            return tidied(shrinker.plan);
        }
    }
}

struct Shrinker<F> {
    plan: Plan,
    fails: F,
}

impl<F: FnMut(&Plan) -> bool> Shrinker<F> {
    /// Keeps a change if there was one to make and the history still fails.
    fn attempt(&mut self, change: impl FnOnce(&mut Plan) -> Option<()>) -> bool {
        let mut changed = self.plan.clone();
        if change(&mut changed).is_none() {
            return false;
        }
        let changed = tidied(changed);
        let is_kept =
            changed.steps.iter().any(|it| it.operation.is_request()) && (self.fails)(&changed);
        if is_kept {
            self.plan = changed;
        }
        is_kept
    }

    fn drop_runs(&mut self) {
        let mut length = self.plan.steps.len() / 2;
        while length > 0 {
            self.drop_each(length);
            length /= 2;
        }
    }

    /// From the end, since no step depends on a later one.
    fn drop_each(&mut self, length: usize) {
        let mut end = self.plan.steps.len();
        while end >= length {
            self.attempt(|plan| plan.steps.drain(end - length..end).next().map(drop));
            end = (end - length).min(self.plan.steps.len());
        }
    }

    /// Some steps undo each other, as a lost reply and its resolution do.
    fn drop_a_pair(&mut self) -> bool {
        let length = self.plan.steps.len();
        let mut pairs = (0..length).flat_map(|late| (0..late).map(move |early| [late, early]));
        length <= MOST_FOR_PAIRS
            && pairs.any(|pair| {
                self.attempt(|plan| pair.map(|at| plan.steps.remove(at)).first().map(|_| ()))
            })
    }

    fn simplify(&mut self) {
        self.attempt(|plan| {
            (!plan.overrides.actions.is_empty()).then(|| plan.overrides.actions.clear())
        });
        self.attempt(|plan| {
            (!plan.overrides.grants.is_empty()).then(|| plan.overrides.grants.clear())
        });
        for at in (0..self.plan.steps.len()).rev() {
            for simplification in SIMPLIFICATIONS {
                self.attempt(|plan| simplification(plan.steps.get_mut(at)?));
            }
            self.attempt(|plan| join_advances(&mut plan.steps, at));
        }
    }
}

/// Each gives None where there is nothing for it to do.
const SIMPLIFICATIONS: [fn(&mut ScriptStep) -> Option<()>; 11] = [
    |step| step.hold.take().map(drop),
    |step| step.inside.take().map(drop),
    |step| (step.worker != Worker::FIRST).then(|| step.worker = Worker::FIRST),
    |step| replace_remote(step, Does::Succeeds, |_| true),
    |step| {
        replace_remote(step, Does::ActsThenHangsUp, |it| {
            !matches!(it, Remote::Does(Does::Succeeds | Does::Declines))
        })
    },
    |step| step.operation.call_mut()?.own.take().map(drop),
    |step| step.operation.call_mut()?.approval.take().map(drop),
    |step| step.operation.call_mut()?.hop.take().map(drop),
    |step| {
        let call = step.operation.call_mut()?;
        call.reconciles_eagerly = false;
        call.providers.pop().map(drop)
    },
    |step| {
        let Operation::Resolve { attempt, .. } = &mut step.operation else { return None };
        attempt.take().map(drop)
    },
    |step| {
        let Operation::Answer(answer) = &mut step.operation else { return None };
        let is_plain = answer.signed.is_none() && answer.entry == AnswerEntry::Library;
        (!is_plain).then(|| (answer.signed, answer.entry) = (None, AnswerEntry::Library))
    },
];

fn replace_remote(
    step: &mut ScriptStep,
    simpler: Does,
    is_harder: fn(&Remote) -> bool,
) -> Option<()> {
    let (remote, simpler) = (step.operation.remote_mut()?, Remote::Does(simpler));
    (*remote != simpler && is_harder(remote)).then(|| *remote = simpler)
}

/// Moves a step of the clock into the next one, so that all that follows keeps its time.
fn join_advances(steps: &mut Vec<ScriptStep>, at: usize) -> Option<()> {
    let Operation::Advance(first) = steps.get(at)?.operation else { return None };
    let next = steps[at + 1..].iter_mut().find_map(|step| match &mut step.operation {
        Operation::Advance(by) => Some(by),
        _ => None,
    })?;
    *next += first;
    steps.remove(at);
    Some(())
}

/// Without the steps that need a label which no step gives, and the labels that no step needs.
pub fn tidied(mut plan: Plan) -> Plan {
    let mut given: Vec<String> = Vec::new();
    plan.steps.retain_mut(|step| {
        step.inside.take_if(|label| !given.contains(label));
        let is_sound = needed(step).all(|label| given.iter().any(|it| it == label));
        if is_sound {
            given.extend(step.save.iter().chain(step.hold.iter().map(|it| &it.0)).cloned());
        }
        is_sound
    });
    let used: Vec<String> = plan.steps.iter().flat_map(needed).map(Into::into).collect();
    for step in &mut plan.steps {
        step.save.take_if(|label| !used.contains(label));
    }
    plan
}

fn needed(step: &ScriptStep) -> impl Iterator<Item = &str> {
    let labels = match &step.operation {
        Operation::Call(call) => [call.approval.as_ref(), call.hop.as_ref()],
        Operation::Answer(answer) => [Some(&answer.approval), None],
        Operation::Delegate { parent: Parent::Saved(label), .. }
        | Operation::Revoke(label)
        | Operation::Finish(label) => [Some(label), None],
        _ => [None, None],
    };
    labels.into_iter().flatten().map(String::as_str)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use ctrlrun_kernel::internal::yaml::Source;
    use ctrlrun_testbed::fixture;

    use super::*;
    use crate::script::Script;

    #[test]
    fn what_is_left_is_the_step_that_fails_and_the_one_that_it_needs() {
        let plan = Script::read(&fixture("scripts/every-step.yaml")).unwrap().plan;
        let shrunk = shrink(plan, |plan| {
            Script::parse(&Source::new("", &plan.text("tried")), Path::new("")).unwrap();
            plan.steps.iter().any(|it| matches!(&it.operation, Operation::Answer(it) if it.grant))
        });
        let text = shrunk.text("shrunk");
        let wanted = r#"steps:
  - call: "shop.order.cancel"
    as: {"agent":"ops-1"}
    arguments: {"order_id":7}
    save: "request"
  - approve: "request"
    as: {"agent":"desk","user":"ada"}
"#;
        assert!(text.ends_with(wanted) && !text.contains("policy"), "{text}");
    }
}
