//! Exploring: generated histories are played and judged, and those that fail are shrunk.

mod examples;
mod generator;
mod policies;
mod reach;
mod replay;
pub(crate) mod rows;
mod shrink;
mod tally;

use std::sync::Mutex;

use ctrlrun_harness::internal::{StoreFeature, lock};
use ctrlrun_model::internal::Rule;
use ctrlrun_reports::{CatalogueId, Exploration, ScenarioResult, Status};

use crate::Progress;
use crate::guarantees::SUITES;
use crate::inputs::{InputPicker, require_feature};
use crate::not_passed::{Checked, NotPassed};
use crate::options::{Options, RunError};
use crate::sandboxes::{Sandboxes, Slot, side_by_side};
use crate::script::Audit;
use examples::Example;
use generator::{BATCH, Generator, PROCESSES};
use policies::Policies;
use replay::Replayer;
use tally::Tally;

/// How many different histories are saved for one rule.
pub const MOST_SAVED: usize = 5;

#[derive(Default)]
pub struct Explored {
    /// None if the run was not asked to explore.
    pub exploration: Option<Exploration>,
    pub rows: Vec<(CatalogueId, ScenarioResult)>,
}

/// `handshake` says whether anything can be played.
pub fn explore(
    sandboxes: &Sandboxes,
    picker: &InputPicker,
    handshake: &Checked,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Explored, RunError> {
    let Sandboxes { options, shared, backend, .. } = sandboxes;
    let Some(histories) = options.explore else {
        return Ok(unexplored(options, Status::NotApplicable, "it is played only with --explore"));
    };
    match handshake {
        Err(NotPassed::NotApplicable(why)) => {
            return Ok(unexplored(options, Status::NotApplicable, why));
        }
        Err(NotPassed::Error(why)) => return Ok(unexplored(options, Status::Error, why)),
        _ => {}
    }
    let is_wanted = |guarantee: CatalogueId| {
        let mut rules = Rule::ALL.iter().filter(|rule| rule.guarantee() == guarantee);
        options.rows().has(guarantee)
            && rules.any(|rule| options.only.includes(rule.id()))
            && picker.applies(&SUITES[guarantee.index()]).is_ok()
    };
    let policies = Policies::new(picker.whole_policy().policy);
    let can_race = require_feature(*backend, StoreFeature::ForcedRace).is_ok()
        && reach::can_hold(sandboxes, &policies);
    let generator =
        Generator::new(&policies, shared, (can_race, options.rows()), is_wanted, options.seed);
    let aimed_at = generator.guarantees();
    let explorer = Explorer { replayer: Replayer { sandboxes, policies: &policies }, progress };
    let tally = explorer.play(generator, histories.get());
    let examples = explorer.shrink(&tally);
    conclude(&tally, &examples, &aimed_at, options)
}

fn unexplored(options: &Options, status: Status, why: &str) -> Explored {
    let named = Rule::ALL.iter().filter(|rule| options.names(rule.id()));
    let rows = named.map(|rule| (rule.guarantee(), rows::row(*rule, status, Some(why.into()))));
    Explored { exploration: None, rows: rows.collect() }
}

struct Explorer<'a> {
    replayer: Replayer<'a>,
    progress: &'a (dyn Fn(Progress) + Sync),
}

impl Explorer<'_> {
    fn play(&self, generator: Generator, histories: u64) -> Tally {
        let sandboxes = self.replayer.sandboxes;
        let is_audited =
            Rule::ALL.iter().any(|it| it.is_audit() && sandboxes.options.only.includes(it.id()));
        let audit =
            if is_audited { Audit::Wanted(sandboxes.options.rows()) } else { Audit::Skipped };
        // Histories are made one at a time, so that their order depends on the seed alone.
        let (source, tally) =
            (Mutex::new((generator, 1..=histories)), Mutex::new(Tally::default()));
        let goes_on = || !lock(&tally).is_hopeless() && !sandboxes.is_interrupted();
        let next = || {
            let (generator, numbers) = &mut *lock(&source);
            let first = numbers.clone().next().filter(|_| goes_on())?;
            let batch =
                generator.next()?.inspect_err(|why| lock(&tally).fail(first, &why.to_string()));
            Some(batch.ok()?.into_iter().zip(numbers).collect::<Vec<_>>())
        };
        let batches = usize::try_from(histories).unwrap_or(usize::MAX).div_ceil(BATCH);
        side_by_side(vec![(); sandboxes.threads(batches, PROCESSES)], |()| {
            let (mut slot, mut last) = (Slot::default(), 0);
            for (plan, number) in std::iter::from_fn(next).flatten().take_while(|_| goes_on()) {
                let judged = self.replayer.play(&mut slot, &plan, audit);
                lock(&tally).add(number, &plan, judged);
                last = number;
                (self.progress)(Progress::Explored);
            }
            match sandboxes.drain(slot) {
                (Err(why), _) => lock(&tally).fail(last, &why.to_string()),
                (_, strays) if strays.is_empty() => {}
                _ => lock(&tally)
                    .fail(last, "here or earlier, an executor ran after its history had ended"),
            }
        });
        std::mem::take(&mut lock(&tally))
    }

    /// The examples of each broken rule that gets a row.
    fn shrink(&self, tally: &Tally) -> Vec<(Rule, Vec<Example>)> {
        let sandboxes = self.replayer.sandboxes;
        let wanted = if sandboxes.options.counterexamples.is_some() { MOST_SAVED } else { 1 };
        let reported = tally
            .broken
            .iter()
            .filter(|(rule, it)| rows::is_reported(**rule, it, sandboxes.options));
        // Each thread has a sandbox to shrink in, and another to confirm in.
        let threads = sandboxes.threads(reported.clone().count(), 2 * PROCESSES);
        let queue = Mutex::new(reported);
        let found = side_by_side(vec![(); threads], |()| {
            let rules = std::iter::from_fn(|| lock(&queue).next()).map(|(rule, broken)| {
                (self.progress)(Progress::Shrinking(rule.id()));
                let failures = broken.failures.values().map(|(plan, _)| plan);
                (*rule, examples::find(self.replayer, *rule, failures, wanted))
            });
            rules.collect::<Vec<_>>()
        });
        found.into_iter().flatten().collect()
    }
}

fn conclude(
    tally: &Tally,
    examples: &[(Rule, Vec<Example>)],
    aimed_at: &[CatalogueId],
    options: &Options,
) -> Result<Explored, RunError> {
    let mut exploration = Exploration::default();
    (exploration.seed, exploration.histories, exploration.steps) =
        (options.seed, tally.histories, tally.steps);
    for (name, is_reached) in tally.coverage.transitions(options.rows()) {
        if is_reached { &mut exploration.reached } else { &mut exploration.never_reached }
            .push(name);
    }
    let mut all = Vec::new();
    for &rule in Rule::ALL {
        let row = match examples.iter().find(|it| it.0 == rule).zip(tally.broken.get(&rule)) {
            Some(((_, examples), broken)) => {
                let saved = rows::save(
                    rule,
                    examples.iter().map(|it| it.text.clone()),
                    options.counterexamples.as_deref(),
                )?;
                exploration
                    .counterexamples
                    .extend(saved.iter().map(|path| path.display().to_string()));
                Some(rows::failed(rule, broken, examples.first(), saved.first(), options))
            }
            None => rows::unbroken(rule, tally, aimed_at, options),
        };
        all.extend(row.map(|row| (rule.guarantee(), row)));
    }
    all.iter_mut().take(1).for_each(|(_, row)| row.notes.extend(rows::notes(tally, options)));
    Ok(Explored { exploration: Some(exploration), rows: all })
}
