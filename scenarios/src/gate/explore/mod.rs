//! Exploring a gate: generated histories are played and judged, and those that fail are shrunk.

mod generator;
mod play;
mod script;

use std::collections::BTreeSet;
use std::ops::Range;

use ctrlrun_model::internal::{History, Judgement, Rule, Violation, Worker, judge};
use ctrlrun_reports::{CatalogueId, Exploration, ScenarioResult, Status};

pub use script::GateScript;

use super::GateOptions;
use super::trial::{Flow, Trial};
use super::verdict::{fail, violations};
use crate::explore::{Explored, MOST_SAVED, rows};
use crate::not_passed::{Checked, NotPassed};
use crate::{Progress, RunError};
use generator::Repertoire;
use script::Step;

/// Those of the rules that the remote's record can decide for a gate.
pub const RULES: [Rule; 7] = {
    use Rule::*;
    [Arguments, Approved, OncePerApproval, NoRepeat, NoOverlap, NoBlindRetry, WithinBudget]
};

impl GateScript {
    pub(super) fn play(&self, t: &mut Trial) -> Checked {
        let first = t.sandbox.recorder.histories.len();
        for (step, shortfall) in play::play(t, &self.steps)?.shortfalls {
            t.note(format!("step {step}: {shortfall}"));
        }
        let mut own = t.sandbox.recorder.histories[first..].iter().take(1);
        if own.all(|history| history.steps().next().is_none()) {
            return Err(NotPassed::NotApplicable("the gate file has none of its steps".into()));
        }
        Ok(())
    }
}

/// A generated history, and the places of what was recorded of it.
struct Tried {
    number: u64,
    steps: Vec<Step>,
    recorded: Range<usize>,
}

pub fn explore(
    t: &mut Trial,
    options: &GateOptions,
    progress: &dyn Fn(Progress),
) -> Result<Explored, RunError> {
    let Some(histories) = options.common.explore else {
        let named = RULES.iter().filter(|rule| options.common.only.spells_out(rule.id()));
        let why = || Some("it is played only with --explore".into());
        let rows =
            named.map(|rule| (rule.guarantee(), rows::row(*rule, Status::NotApplicable, why())));
        return Ok(Explored { exploration: None, rows: rows.collect() });
    };
    let repertoire = Repertoire::of(t.gate(), t.mishaps());
    let (mut tried, mut reached, mut error) = (Vec::new(), BTreeSet::new(), None);
    for number in 1..=histories.get() {
        let steps = repertoire.history(options.common.seed, number);
        let (recorded, ended) =
            t.play(None, |t| play::play(t, &steps).map(|it| reached.extend(it.reached)));
        tried.push(Tried { number, steps, recorded });
        progress(Progress::Explored);
        if let Err(why) = ended.and_then(|()| control_now_and_then(t, number, histories.get())) {
            error = Some(format!("in history {number}: {why}"));
            break;
        }
    }
    t.sandbox.drain().map_err(|_| RunError::Interrupted)?;

    let mut exploration = Exploration::default();
    (exploration.seed, exploration.histories) = (options.common.seed, tried.len() as u64);
    exploration.steps = tried.iter().map(|it| it.steps.len() as u64).sum();
    (exploration.reached, exploration.never_reached) =
        repertoire.names().into_iter().partition(|it| reached.contains(it));
    let mut rows: Vec<(CatalogueId, ScenarioResult)> = Vec::new();
    for rule in RULES {
        let mut result = rows::row(rule, Status::Pass, None);
        let failed: Vec<_> =
            tried.iter().filter(|it| breach(t, &it.recorded, rule).is_some()).collect();
        if !failed.is_empty() {
            progress(Progress::Shrinking(rule.id()));
            exploration.counterexamples.extend(report_failures(
                t,
                &mut result,
                rule,
                &failed,
                options,
            )?);
        } else if !options.common.only.includes(rule.id()) {
            continue;
        } else if error.is_some() {
            (result.status, result.reason) = (Status::Error, error.clone());
        } else if !tried.iter().any(|it| exercises(t, &it.recorded, rule)) {
            if !options.common.only.spells_out(rule.id()) {
                continue;
            }
            (result.status, result.reason) =
                (Status::NotApplicable, Some("no history put it to the test".into()));
        }
        rows.push((rule.guarantee(), result));
    }
    Ok(Explored { exploration: Some(exploration), rows })
}

/// A gate that has stopped running anything would pass every history from then on.
fn control_now_and_then(t: &mut Trial, number: u64, last: u64) -> Checked {
    const EVERY: u64 = 20;
    if !number.is_multiple_of(EVERY) && number != last {
        return Ok(());
    }
    t.play(None, |t| {
        t.round()?;
        let step = t.fresh(Flow::main(t.gate()), Worker::FIRST)?;
        t.runs(step)
    })
    .1
}

fn exercises(t: &Trial, recorded: &Range<usize>, rule: Rule) -> bool {
    // A gate that promises nothing of repeats is sent none.
    let is_keyed = t.gate().call.as_ref().is_some_and(|it| it.is_keyed);
    let judgements = t.sandbox.recorder.histories[recorded.clone()].iter().flat_map(judge);
    let mut own =
        judgements.filter(|(check, _)| rule.safety_check().is_some_and(|it| it.id == check.id));
    (is_keyed || !matches!(rule, Rule::NoRepeat | Rule::NoOverlap))
        && own.any(|(_, it)| it == Judgement::Held)
}

fn breach(t: &Trial, recorded: &Range<usize>, rule: Rule) -> Option<(History, Violation)> {
    let check = rule.safety_check()?;
    t.sandbox.recorder.histories[recorded.clone()].iter().find_map(|history| {
        let (_, violation) =
            violations(history).into_iter().find(|(broken, _)| broken.id == check.id)?;
        Some((history.clone(), violation))
    })
}

/// Makes `result` the shortest failure, and gives the paths of the scripts that were saved.
fn report_failures(
    t: &mut Trial,
    result: &mut ScenarioResult,
    rule: Rule,
    failed: &[&Tried],
    options: &GateOptions,
) -> Result<Vec<String>, RunError> {
    let wanted = if options.common.counterexamples.is_some() { MOST_SAVED } else { 1 };
    let mut shortest = failed.to_vec();
    shortest.sort_by_key(|it| it.steps.len());
    let mut examples: Vec<_> =
        shortest.iter().take(wanted).filter_map(|it| shrink(t, &it.steps, rule)).collect();
    examples.sort_by_key(|(steps, _)| (steps.len(), script::text("", steps)));
    examples.dedup_by(|a, b| a.0 == b.0);
    let texts = examples.iter().map(|(steps, _)| script::text(rule.claim(), steps));
    let saved = rows::save(rule, texts, options.common.counterexamples.as_deref())?;
    let saved: Vec<_> = saved.iter().map(|path| path.display().to_string()).collect();

    let again = match saved.first() {
        Some(path) => vec!["--script".into(), path.clone()],
        None => rows::explore_again(failed[0].number, options.common.seed, &options.common.only),
    };
    result.notes.push(format!(
        "{} of the histories broke it, first number {}",
        failed.len(),
        failed[0].number
    ));
    if examples.is_empty() {
        result.notes.push("it did not fail again, so it is shown whole, and not saved".into());
    }
    let shown = examples
        .into_iter()
        .map(|(_, it)| it)
        .next()
        .or_else(|| breach(t, &failed[0].recorded, rule));
    for (history, violation) in shown.into_iter() {
        fail(result, &history, violation, &[options.common.rerun.clone(), again.clone()].concat());
    }
    Ok(saved)
}

/// Drops steps, and then their faults, while the same rule is broken. None if it is not broken again.
fn shrink(t: &mut Trial, steps: &[Step], rule: Rule) -> Option<(Vec<Step>, (History, Violation))> {
    let mut replay = |steps: Vec<Step>| {
        let (recorded, _) = t.play(None, |t| play::play(t, &steps).map(drop));
        breach(t, &recorded, rule).map(|found| (steps, found))
    };
    let mut best = replay(steps.to_vec())?;
    while let Some(simpler) = simpler(&best.0).into_iter().find_map(&mut replay) {
        best = simpler;
    }
    Some(best)
}

fn simpler(steps: &[Step]) -> Vec<Vec<Step>> {
    let with =
        |at: usize, step: Option<Step>| [&steps[..at], step.as_slice(), &steps[at + 1..]].concat();
    let shorter = (0..steps.len()).rev().map(|at| with(at, None));
    let plainer = steps.iter().enumerate().flat_map(|(at, &step)| {
        let plainer = [
            Step { statement: None, fault: script::Fate::Held, ..step },
            Step { remote: None, ..step },
            Step { paused: false, ..step },
            Step { changed: false, ..step },
            Step { amount: 1, ..step },
            Step { worker: 1, ..step },
        ];
        plainer.into_iter().filter(move |it| *it != step).map(move |it| with(at, Some(it)))
    });
    shorter.chain(plainer).collect()
}
