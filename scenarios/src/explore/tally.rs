//! What the histories of a run have shown so far. Its size does not grow with their number.

use std::collections::{BTreeMap, BTreeSet};

use ctrlrun_model::internal::{Coverage, Rule};

use super::replay::Judged;
use crate::not_passed::NotPassed;
use crate::script::Plan;

/// How many failing histories are kept for a rule, to find different ones among.
const MOST_FAILURES: usize = 10;
const MOST_NOTES: usize = 3;
/// After this many histories that could not be judged, no more are begun.
const MOST_ERRORS: u64 = 3;

#[derive(Default)]
pub struct Tally {
    pub histories: u64,
    pub steps: u64,
    pub coverage: Coverage,
    pub broken: BTreeMap<Rule, Broken>,
    pub notes: BTreeSet<String>,
    /// The earliest, with its history's number.
    pub error: Option<(u64, String)>,
    errors: u64,
}

#[derive(Default)]
pub struct Broken {
    pub histories: u64,
    /// Whether a safety check was broken by it too.
    pub is_unsafe: bool,
    /// The earliest, by number, so that the order in which threads end does not show.
    pub failures: BTreeMap<u64, (Plan, Judged)>,
}

impl Tally {
    pub fn add(&mut self, number: u64, plan: &Plan, judged: Judged) {
        let Judged { findings, ended, .. } = &judged;
        self.coverage = self.coverage | findings.coverage;
        findings.notes.iter().for_each(|note| self.note(note.clone()));
        match ended {
            Err(NotPassed::NotApplicable(why)) => {
                self.note(format!("a history was cut short: {why}"))
            }
            Err(NotPassed::Error(why)) if findings.breaches.is_empty() => {
                return self.fail(number, why);
            }
            _ => {}
        }
        self.histories += 1;
        self.steps += judged.steps as u64;
        for rule in findings.breaches.iter().map(|it| it.rule) {
            let broken = self.broken.entry(rule).or_default();
            broken.histories += 1;
            broken.is_unsafe |= findings.unsafe_under.contains(&rule);
            broken.failures.insert(number, (plan.clone(), judged.clone()));
            if broken.failures.len() > MOST_FAILURES {
                broken.failures.pop_last();
            }
        }
    }

    /// A history could not be judged.
    pub fn fail(&mut self, number: u64, why: &str) {
        self.errors += 1;
        self.error = self.error.take().into_iter().chain([(number, why.into())]).min();
    }

    pub fn is_hopeless(&self) -> bool {
        self.errors >= MOST_ERRORS
    }

    fn note(&mut self, note: String) {
        self.notes.insert(note);
        if self.notes.len() > MOST_NOTES {
            self.notes.pop_last();
        }
    }
}
