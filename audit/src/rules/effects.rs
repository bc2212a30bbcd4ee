//! G3, G4, G5, G10 and G14: all that happened to one effect key.

use std::collections::BTreeSet;
use std::fmt::Display;

use ctrlrun_reports::CatalogueId::{G3, G4, G5, G10, G14};

use crate::facts::effect::Effect;
use crate::facts::event::{Data, Kind};
use crate::facts::key::{Execution, Key, Resolution, Step, Tenure, is_policy_marker};
use crate::facts::known::Known;
use crate::facts::receipt::Outcome;
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::time::{Stamp, Time};
use crate::words::Quoted;

/// A resolver writes its event after its change, so a quick retry can get its own event in first.
const EVENT_LAG: i64 = Time::SECOND;

pub fn judge(known: &Known, key: &Key) -> Found {
    let mut judge = Judge { key, found: Found::new(known.period) };
    let repeated = judge.shared_attempts();
    let continued = judge.after_commit(known);
    judge.late_double();
    if !known.is_export() {
        judge.renewals(repeated, continued);
        judge.after_resolution();
        judge.retry_in_receipts();
        key.runs.iter().for_each(|run| judge.row_fits(run));
        key.row.iter().for_each(|row| judge.row_is_explained(known, row));
    }
    judge.found
}

/// Whether a resolution that follows this reservation was really that of the one before.
fn has_resolution_of(tenure: &Tenure, earlier: &Tenure) -> bool {
    if earlier.answered_late.is_some_and(|at| at <= tenure.reserved.at.plus(EVENT_LAG)) {
        return true;
    }
    let Some(Resolution { stamp, action, state: Outcome::Failed }) = tenure.resolved else {
        return false;
    };
    let needs_none = tenure.ended.is_some_and(|(_, outcome)| outcome != Outcome::Ambiguous);
    let names_earlier = action == earlier.actor.action && action != tenure.actor.action;
    (needs_none || names_earlier) && stamp.at <= tenure.reserved.at.plus(EVENT_LAG)
}

struct Judge<'a> {
    key: &'a Key<'a>,
    found: Found,
}

impl Judge<'_> {
    fn violation(&mut self, rule: Rule, order: i64, rows: [&dyn Display; 2], what: impl Display) {
        self.found.violation(rule, order, &rows, format!("{} {what}", self.key.name));
    }

    /// G4 and G14. True if an attempt ran twice.
    fn shared_attempts(&mut self) -> bool {
        let mut found = false;
        for same in self.key.runs.chunk_by(|a, b| a.attempt == b.attempt) {
            self.found.date(same[0].finished).checked(G4);
            if same[0].attempt > 1 {
                self.found.checked(G14);
            }
            let mut longest = &same[0];
            for run in &same[1..] {
                let (first, second) = (longest.receipt, run.receipt);
                let (rule, how) =
                    match run.started < longest.finished || run.started == longest.started {
                        true => (Rule::TwoWinners, "at the same time"),
                        false => (Rule::AttemptReused, "and so with one idempotency token"),
                    };
                let what =
                    format!("ran twice as attempt {}, {how}: {first} and {second}", run.attempt);
                self.found.date(run.finished);
                self.violation(rule, second.order(), [&first, &second], what);
                longest = std::cmp::max_by_key(longest, run, |run| run.finished);
                found = true;
            }
        }
        found
    }

    /// G3, from the receipts and the row. True if the key went on after a commit.
    fn after_commit(&mut self, known: &Known) -> bool {
        let Key { runs, row, name, .. } = self.key;
        let is_commit = |run: &Execution| run.outcome == Outcome::Committed;
        let Some(index) = runs.iter().position(is_commit) else { return false };
        let (commit, mut found) = (&runs[index], false);
        let first = commit.receipt;
        self.found.date(commit.finished).checked(G3);
        // The Python package takes a written-off attempt's success for that of a retry with the same
        // action id. That retry began before the commit, and on a resolution.
        let was_written_off = known.is_export()
            || self.key.tenure(commit.attempt).is_some_and(|it| it.freed.is_some());
        let overtook =
            |action, began| was_written_off && action == commit.action && began < commit.finished;
        for run in
            runs[index + 1..].iter().filter(|run| run.attempt > commit.attempt || is_commit(run))
        {
            if !is_commit(run) && overtook(run.action, run.started) {
                if known.is_export() {
                    self.found.date(run.finished).note(
                        Remark::Undecidable,
                        run.receipt.order(),
                        &run.receipt,
                    );
                }
                continue;
            }
            let what = format!("committed in {first} and ran again in {}", run.receipt);
            self.found.date(run.finished);
            self.violation(Rule::RanAfterCommit, run.receipt.order(), [&first, &run.receipt], what);
            found = true;
        }
        let retaken = row.as_ref().filter(|row| {
            let reserved = self.key.tenure(row.attempt).map(|tenure| tenure.reserved.at);
            row.attempt > commit.attempt
                && !reserved.is_some_and(|at| overtook(row.action, at.to_millis()))
        });
        if let Some(row) = retaken.filter(|_| !found) {
            let what =
                format!("committed in {first} and was taken again, as attempt {}", row.attempt);
            self.found.date(self.key.tenure(row.attempt).map(|tenure| tenure.reserved.at));
            self.violation(Rule::RanAfterCommit, first.order(), [&first, name], what);
            found = true;
        }
        found
    }

    /// The gate was told that an attempt had failed, and rightly let another run. So it broke no
    /// guarantee, and yet the effect happened twice.
    fn late_double(&mut self) {
        let Key { runs, row, name, succeeded_late, .. } = self.key;
        if succeeded_late.is_empty() {
            return;
        }
        let committed = runs.iter().filter(|run| run.outcome == Outcome::Committed);
        // A resolution to `committed` after a late success may be about that very success.
        let stored =
            row.iter().filter(|it| it.outcome() == Some(Outcome::Committed) && !it.is_resolved());
        let acted: BTreeSet<_> = (committed.map(|run| run.attempt))
            .chain(stored.map(|row| row.attempt))
            .chain(succeeded_late.iter().copied())
            .collect();
        if acted.len() > 1 {
            let attempts: Vec<_> = acted.iter().map(i64::to_string).collect();
            let row = format_args!("{name}, as attempts {}", attempts.join(" and "));
            self.found.date(acted.iter().filter_map(|attempt| self.key.date_of(*attempt)).max());
            self.found.note(Remark::RanTwice, 0, &row);
        }
    }

    /// G3, G4 and G5, from the events. They show what pruned or lost receipts cannot.
    fn renewals(&mut self, repeated: bool, continued: bool) {
        let Key { tenures, name, .. } = self.key;
        for tenure in tenures {
            if let Some((stamp, Outcome::Ambiguous)) = tenure.ended {
                self.found.date(stamp.at).checked(G5);
            }
        }
        let mut attempts = BTreeSet::new();
        for (before, next) in tenures.iter().zip(tenures.iter().skip(1)) {
            let retry = next.reserved;
            let again = format!("was reserved again in {retry} by {}", Quoted(next.actor.action));
            self.found.date(retry.at);
            attempts.insert(before.attempt);
            if attempts.contains(&next.attempt) && next.attempt.is_some() && !repeated {
                let rule =
                    if before.ended.is_some() { Rule::AttemptReused } else { Rule::TwoWinners };
                let what = format!("{again}, as an attempt already taken");
                self.violation(rule, retry.id, [name, &retry], what);
            }
            let is_unresolved = !has_resolution_of(next, before);
            let (rule, earlier, what) = match (before.reclosed, before.ended, before.resolved) {
                (Some(late), ..) if !continued && is_unresolved => {
                    (Rule::BlindRetry, late, "has no resolution since it succeeded late")
                }
                (_, Some((end, Outcome::Committed)), None) if !continued && !before.failed => {
                    (Rule::RanAfterCommit, end, "committed")
                }
                (_, Some((end, Outcome::Ambiguous)), None) if !before.failed && is_unresolved => {
                    (Rule::BlindRetry, end, "has no recorded resolution, yet became ambiguous")
                }
                (_, None, None) => {
                    self.found.note(Remark::SilentRenewal, retry.id, name);
                    continue;
                }
                _ => continue,
            };
            let what = format!("{what} in {earlier} and {again}");
            self.violation(rule, retry.id, [&earlier, &retry], what);
        }
    }

    /// G3. A first attempt's event can be late, but no renewal follows a resolution to `committed`.
    fn after_resolution(&mut self) {
        let closes = |step: &Step| match step.event.data {
            Data::Resolved { state: Outcome::Committed, .. } => Some(step.event.stamp),
            _ => None,
        };
        let Some(closed): Option<Stamp> = self.key.steps.iter().find_map(closes) else { return };
        for (index, Tenure { reserved, attempt, .. }) in self.key.tenures.iter().enumerate() {
            if *reserved > closed && (index > 0 || *attempt > Some(1)) {
                let what =
                    format!("was resolved to committed in {closed} and reserved in {reserved}");
                self.found.date(reserved.at);
                self.violation(Rule::RanAfterCommit, reserved.id, [&closed, reserved], what);
            }
        }
    }

    /// G5. With its reservation events removed, a blind retry still shows in the receipts.
    fn retry_in_receipts(&mut self) {
        let Key { tenures, runs, .. } = self.key;
        if let Some(lost) = runs.iter().find(|run| run.outcome == Outcome::Ambiguous)
            && let Some(retry) = runs.last().filter(|run| run.attempt > lost.attempt)
            && tenures.len() < 2
            && self.key.of(Kind::Resolved).next().is_none()
        {
            self.found.date(retry.finished);
            let (lost, retry) = (lost.receipt, retry.receipt);
            let what =
                format!("was ambiguous in {lost} and ran in {retry} with no recorded resolution");
            self.violation(Rule::BlindRetry, retry.order(), [&lost, &retry], what);
        }
    }

    /// G10 and G11: the row shows the latest attempt, and must agree with that attempt's receipt.
    fn row_fits(&mut self, run: &Execution) {
        self.found.date(run.finished);
        let disagrees = |what| (Rule::OutcomeDisagrees, what);
        let (rule, what) = match &self.key.row {
            None => (Rule::EffectMissing, "has no row".to_owned()),
            Some(row) if row.attempt > run.attempt => return,
            Some(row) if row.attempt < run.attempt => {
                disagrees(format!("its row never reached attempt {}", run.attempt))
            }
            Some(row) if run.outcome == Outcome::Ambiguous => {
                self.found.checked(G10);
                if row.outcome() != Some(Outcome::Failed) || row.is_resolved() {
                    return;
                }
                (Rule::AmbiguousAsFailed, "its row is failed, and nobody resolved it".to_owned())
            }
            Some(row) if row.outcome() != Some(run.outcome) && !self.is_overruled(run, row) => {
                disagrees(format!("its row is {}", row.state.name()))
            }
            Some(row) if row.action != run.action => {
                disagrees(format!("its row names the action {}", Quoted(row.action)))
            }
            Some(_) => return,
        };
        let (receipt, name) = (run.receipt, self.key.name);
        let what = format_args!("is {} in {receipt}, but {what}", run.outcome.name());
        self.violation(rule, receipt.order(), [&receipt, &name], what);
    }

    /// Whether the attempt failed, and its row then changed for an earlier one's late success.
    fn is_overruled(&self, run: &Execution, row: &Effect) -> bool {
        let last = self.key.tenures.last();
        run.outcome == Outcome::Failed
            && (row.outcome() == Some(Outcome::Ambiguous) || row.is_resolved())
            && last.is_some_and(|last| last.overruled && last.attempt == Some(run.attempt))
    }

    fn row_is_explained(&mut self, known: &Known, row: &Effect) {
        let Key { name, tenures, runs, .. } = self.key;
        let recorded = tenures.last().is_some_and(|tenure| tenure.ended.is_some())
            || runs.last().is_some_and(|run| run.attempt == row.attempt);
        self.found.date(self.key.date_of(row.attempt));
        match row.outcome() {
            Some(Outcome::Committed) if is_policy_marker(name.1) && tenures.is_empty() => {
                let sentence =
                    format!("{name} marks a policy as approved, but no event reserves it");
                self.found.date(None).violation(Rule::PolicyMarker, 0, &[name], sentence);
            }
            Some(Outcome::Ambiguous) => self.found.note(Remark::Ambiguous, 0, name),
            Some(_) if recorded || row.is_resolved() || self.key.may_be_pruned => {}
            Some(_) => self.found.note(Remark::Unrecorded, 0, name),
            None if row.lease >= known.survey.last_record => {
                self.found.note(Remark::InFlight, 0, name)
            }
            None => self.found.note(Remark::LapsedLease, 0, name),
        }
    }
}
