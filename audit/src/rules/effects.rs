//! G3, G4, G5, G10 and G14: all that happened to one effect key.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use ctrlrun_reports::GuaranteeId::{G3, G4, G5, G10, G14};
use serde::{Deserialize, Serialize};

use super::actions::Stamp;
use super::budgets::{self, LedgerRow};
use crate::case::Case;
use crate::findings::{Remark, Rule};
use crate::groups::Group;
use crate::receipt::{Charge, Outcome};
use crate::words::{Named, Numbered, Quoted, ReceiptName, Time};

/// A resolver writes its event after its change, so a quick retry can get its own event in first.
const EVENT_LAG: i64 = Time::SECOND;

#[derive(Serialize, Deserialize)]
pub enum Fact<'a> {
    Row(#[serde(borrow)] Effect<'a>),
    Event(Event<'a>),
    Ran(Execution<'a>),
    Charged(LedgerRow<'a>),
    /// An action was proposed with this key and lacks a receipt.
    Unreceipted(Stamp),
}

#[derive(Serialize, Deserialize)]
pub struct Effect<'a> {
    pub action: &'a str,
    pub attempt: i64,
    /// None while it is held.
    pub state: Option<Outcome>,
    pub resolved: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Event<'a> {
    pub stamp: Stamp,
    pub action: &'a str,
    pub step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// With its attempt.
    Reserved(Option<i64>),
    Ended(Outcome),
    /// This attempt ended ambiguous, by reporting success after it had lost the key.
    SucceededLate(i64),
    Resolved(Outcome),
}

/// A receipt that ran with this key.
#[derive(Serialize, Deserialize)]
pub struct Execution<'a> {
    #[serde(borrow)]
    pub receipt: ReceiptName<'a>,
    /// None in an export, where there is nothing to compare it with.
    pub action: Option<&'a str>,
    pub attempt: i64,
    pub outcome: Outcome,
    pub started: Time,
    pub finished: Time,
    /// The policy whose root budgets bound it.
    pub revision: Option<usize>,
    /// The ledger rows that it must have.
    pub owes: Vec<Charge<'a>>,
}

/// One reservation, and what came before the next.
pub struct Tenure<'a> {
    pub reserved: Event<'a>,
    pub attempt: Option<i64>,
    /// The holder's first outcome.
    ended: Option<(Stamp, Outcome)>,
    /// Calls can share an action id, so a first outcome may be another call's. Any failure
    /// under the holder's id explains a renewal.
    failed: bool,
    resolved: Option<(Event<'a>, Outcome)>,
    /// When it was first resolved to `failed`.
    freed: Option<Time>,
    /// When its charges were released, if its holder reported back after that.
    pub contradicted: Option<Time>,
    /// Whether an earlier attempt's late success closed the key after this one had failed.
    pub overruled: bool,
    /// The late success that closed the key, until a resolution follows it.
    reclosed: Option<Stamp>,
}

/// The facts of one key, each list in order.
pub struct Key<'a> {
    pub name: Named<'a>,
    pub row: Option<Effect<'a>>,
    pub runs: Vec<Execution<'a>>,
    pub tenures: Vec<Tenure<'a>>,
    pub ledger: Vec<LedgerRow<'a>>,
    /// A prune deletes every ledger row of the keys that it touches.
    pub may_be_pruned: bool,
    was_resolved: bool,
    /// The first resolution to `committed`.
    closed: Option<Stamp>,
}

/// Older releases did not reserve `policy:`, so the prefix alone may be an insurer's own key.
pub fn is_policy_marker(key: &str) -> bool {
    key.starts_with("policy:sha256:")
}

pub fn judge(case: &Case, group: &Group) {
    let key = Key::gather(case, group);
    let judge = Judge { case, key: &key };
    let repeated = judge.shared_attempts();
    let continued = judge.after_commit();
    if !case.is_export {
        judge.renewals(repeated, continued);
        key.runs.iter().for_each(|run| judge.row_fits(run));
        judge.row_is_explained();
        budgets::judge_key(case, &key);
    }
}

impl<'a> Key<'a> {
    fn gather(case: &Case, group: &Group<'a>) -> Key<'a> {
        let name = Named("effect", group.key);
        let (mut row, mut may_be_pruned) = (None, false);
        let (mut events, mut runs, mut ledger) = (Vec::new(), Vec::new(), Vec::new());
        for fact in group.facts() {
            match fact {
                Fact::Row(effect) if row.is_none() => row = Some(effect),
                Fact::Row(_) => {
                    case.findings.violation(
                        Rule::Malformed,
                        0,
                        &[&name],
                        format!("{name} has two rows"),
                    );
                }
                Fact::Event(event) => events.push(event),
                Fact::Ran(run) => runs.push(run),
                Fact::Charged(charge) => ledger.push(charge),
                Fact::Unreceipted(stamp) => {
                    may_be_pruned |= case.outcomes.may_be_pruned(case, stamp)
                }
            }
        }
        events.sort_unstable_by_key(|event| event.stamp);
        runs.sort_unstable_by_key(|run| (run.attempt, run.started, run.receipt));
        ledger.sort_unstable_by_key(|charge| {
            (charge.attempt, charge.grant, charge.metric, charge.id)
        });
        let was_resolved = events.iter().any(|event| matches!(event.step, Step::Resolved(_)));
        let closing = events.iter().find(|event| event.step == Step::Resolved(Outcome::Committed));
        let closed = closing.map(|event| event.stamp);
        Key {
            name,
            row,
            runs,
            tenures: tenures(&events),
            ledger,
            may_be_pruned,
            was_resolved,
            closed,
        }
    }
}

fn tenures<'a>(events: &[Event<'a>]) -> Vec<Tenure<'a>> {
    let mut tenures: Vec<Tenure> = Vec::new();
    let mut places = BTreeMap::new();
    for event in events {
        let mut step = event.step;
        if let Step::SucceededLate(attempt) = step {
            match places.get(&(Some(attempt), event.action)) {
                Some(&place) => succeed_late(&mut tenures[place..], event.stamp),
                None => step = Step::Ended(Outcome::Ambiguous),
            }
        }
        match (step, tenures.last_mut()) {
            (Step::Reserved(attempt), _) => {
                places.insert((attempt, event.action), tenures.len());
                tenures.push(Tenure {
                    reserved: *event,
                    attempt,
                    ended: None,
                    failed: false,
                    resolved: None,
                    freed: None,
                    contradicted: None,
                    overruled: false,
                    reclosed: None,
                });
            }
            (Step::Ended(outcome), Some(tenure)) if tenure.reserved.action == event.action => {
                tenure.ended.get_or_insert((event.stamp, outcome));
                tenure.failed |= outcome == Outcome::Failed;
                if let Some((resolution, Outcome::Failed)) = tenure.resolved {
                    tenure.contradicted.get_or_insert(resolution.stamp.at);
                }
            }
            (Step::Resolved(state), Some(tenure)) => {
                (tenure.resolved, tenure.reclosed) = (Some((*event, state)), None);
                tenure.freed =
                    tenure.freed.or((state == Outcome::Failed).then_some(event.stamp.at));
            }
            _ => {}
        }
    }
    tenures
}

/// The first of these tenures reports success, which closes the key in the last.
fn succeed_late(tenures: &mut [Tenure], stamp: Stamp) {
    let Some((own, later)) = tenures.split_first_mut() else { return };
    own.ended.get_or_insert((stamp, Outcome::Ambiguous));
    // A resolver's event can follow the retry's, by when the charges had been released.
    own.contradicted = own.freed.or(later.first().map(|next| next.reserved.stamp.at));
    match later.last_mut() {
        Some(last) => {
            last.overruled |= last.failed || last.freed.is_some();
            last.reclosed = Some(stamp);
        }
        None => own.reclosed = own.freed.and(Some(stamp)),
    }
}

impl Tenure<'_> {
    /// Whether the resolution that follows this reservation was really that of the one before.
    fn has_resolution_of(&self, earlier: &Tenure) -> bool {
        let Some((event, Outcome::Failed)) = self.resolved else { return false };
        let needs_none = self.ended.is_some_and(|(_, outcome)| outcome != Outcome::Ambiguous);
        let names_earlier =
            event.action == earlier.reserved.action && event.action != self.reserved.action;
        (needs_none || names_earlier) && event.stamp.at <= self.reserved.stamp.at.plus(EVENT_LAG)
    }
}

struct Judge<'a> {
    case: &'a Case<'a>,
    key: &'a Key<'a>,
}

impl Judge<'_> {
    fn violation(&self, rule: Rule, order: i64, rows: [&dyn Display; 2], what: impl Display) {
        self.case.findings.violation(rule, order, &rows, format!("{} {what}", self.key.name));
    }

    /// G4 and G14. True if an attempt ran twice.
    fn shared_attempts(&self) -> bool {
        let mut found = false;
        for same in self.key.runs.chunk_by(|a, b| a.attempt == b.attempt) {
            self.case.findings.checked(G4);
            if same[0].attempt > 1 {
                self.case.findings.checked(G14);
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
                self.violation(rule, second.order(), [&first, &second], what);
                longest = std::cmp::max_by_key(longest, run, |run| run.finished);
                found = true;
            }
        }
        found
    }

    /// G3, from the receipts and the row. True if the key went on after a commit.
    fn after_commit(&self) -> bool {
        let Key { runs, row, name, .. } = self.key;
        let is_commit = |run: &Execution| run.outcome == Outcome::Committed;
        let Some(index) = runs.iter().position(is_commit) else { return false };
        let (commit, mut found) = (&runs[index], false);
        let first = commit.receipt;
        self.case.findings.checked(G3);
        for run in
            runs[index + 1..].iter().filter(|run| run.attempt > commit.attempt || is_commit(run))
        {
            let what = format!("committed in {first} and ran again in {}", run.receipt);
            self.violation(Rule::RanAfterCommit, run.receipt.order(), [&first, &run.receipt], what);
            found = true;
        }
        if let Some(row) = row.as_ref().filter(|row| !found && row.attempt > commit.attempt) {
            let what =
                format!("committed in {first} and was taken again, as attempt {}", row.attempt);
            self.violation(Rule::RanAfterCommit, first.order(), [&first, name], what);
            found = true;
        }
        found
    }

    /// G3, G4 and G5, from the events. They show what pruned or lost receipts cannot.
    fn renewals(&self, repeated: bool, continued: bool) {
        let Key { tenures, runs, name, was_resolved, .. } = self.key;
        for _ in tenures.iter().filter(|t| matches!(t.ended, Some((_, Outcome::Ambiguous)))) {
            self.case.findings.checked(G5);
        }
        let mut attempts: BTreeSet<_> = tenures.iter().take(1).map(|first| first.attempt).collect();
        for (before, next) in tenures.iter().zip(tenures.iter().skip(1)) {
            let id = next.reserved.stamp.id;
            let retry = Numbered("event", id);
            let again =
                format!("was reserved again in {retry} by {}", Quoted(next.reserved.action));
            let violation = |rule, earlier: Stamp, what: &str| {
                let earlier = Numbered("event", earlier.id);
                self.violation(
                    rule,
                    id,
                    [&earlier, &retry],
                    format!("{what} in {earlier} and {again}"),
                );
            };
            if !attempts.insert(next.attempt) && next.attempt.is_some() && !repeated {
                let rule =
                    if before.ended.is_some() { Rule::AttemptReused } else { Rule::TwoWinners };
                self.violation(
                    rule,
                    id,
                    [name, &retry],
                    format!("{again}, as an attempt already taken"),
                );
            }
            if let Some(stamp) = before.reclosed
                && !continued
                && !next.has_resolution_of(before)
            {
                violation(Rule::BlindRetry, stamp, "has no resolution since it succeeded late");
                continue;
            }
            match (before.ended, before.resolved) {
                (Some((stamp, Outcome::Committed)), None) if !continued && !before.failed => {
                    violation(Rule::RanAfterCommit, stamp, "committed");
                }
                (Some((stamp, Outcome::Ambiguous)), None)
                    if !before.failed && !next.has_resolution_of(before) =>
                {
                    violation(
                        Rule::BlindRetry,
                        stamp,
                        "has no recorded resolution, yet became ambiguous",
                    );
                }
                (None, None) => self.case.findings.note(Remark::SilentRenewal, id, name),
                _ => {}
            }
        }
        self.after_resolution();
        // With its reservation events removed, a blind retry still shows in the receipts.
        if let Some(lost) = runs.iter().find(|run| run.outcome == Outcome::Ambiguous)
            && let Some(retry) = runs.last().filter(|run| run.attempt > lost.attempt)
            && tenures.len() < 2
            && !was_resolved
        {
            let (lost, retry) = (lost.receipt, retry.receipt);
            let what =
                format!("was ambiguous in {lost} and ran in {retry} with no recorded resolution");
            self.violation(Rule::BlindRetry, retry.order(), [&lost, &retry], what);
        }
    }

    /// G3. A first attempt's event can be late, but no renewal follows a resolution to `committed`.
    fn after_resolution(&self) {
        let Some(closed) = self.key.closed else { return };
        for (index, Tenure { reserved, attempt, .. }) in self.key.tenures.iter().enumerate() {
            if reserved.stamp > closed && (index > 0 || *attempt > Some(1)) {
                let [closed, retry] = [closed, reserved.stamp].map(|at| Numbered("event", at.id));
                let what = format!("was resolved to committed in {closed} and reserved in {retry}");
                self.violation(Rule::RanAfterCommit, retry.1, [&closed, &retry], what);
            }
        }
    }

    /// G10 and G11: the row shows the latest attempt, and must agree with that attempt's receipt.
    fn row_fits(&self, run: &Execution) {
        let (receipt, outcome) = (run.receipt, run.outcome.name());
        let violation = |rule, what: &dyn Display| {
            let what = format_args!("is {outcome} in {receipt}, but {what}");
            self.violation(rule, receipt.order(), [&receipt, &self.key.name], what);
        };
        let Some(row) = &self.key.row else {
            return violation(Rule::EffectMissing, &"has no row");
        };
        if row.attempt > run.attempt {
            return;
        }
        if row.attempt < run.attempt {
            let what = format_args!("its row never reached attempt {}", run.attempt);
            violation(Rule::OutcomeDisagrees, &what);
        } else if run.outcome == Outcome::Ambiguous {
            self.case.findings.checked(G10);
            if row.state == Some(Outcome::Failed) && !row.resolved {
                violation(Rule::AmbiguousAsFailed, &"its row is failed, and nobody resolved it");
            }
        } else if row.state != Some(run.outcome) && !self.is_overruled(run, row) {
            let state = row.state.map_or("still held", Outcome::name);
            violation(Rule::OutcomeDisagrees, &format_args!("its row is {state}"));
        } else if Some(row.action) != run.action {
            let what = format_args!("its row names the action {}", Quoted(row.action));
            violation(Rule::OutcomeDisagrees, &what);
        }
    }

    /// Whether the attempt failed, and its row then changed for an earlier one's late success.
    fn is_overruled(&self, run: &Execution, row: &Effect) -> bool {
        let last = self.key.tenures.last();
        run.outcome == Outcome::Failed
            && (row.state == Some(Outcome::Ambiguous) || row.resolved)
            && last.is_some_and(|last| last.overruled && last.attempt == Some(run.attempt))
    }

    fn row_is_explained(&self) {
        let Key { name, row: Some(row), tenures, runs, .. } = self.key else { return };
        let finished = matches!(row.state, Some(Outcome::Committed | Outcome::Failed));
        let recorded = tenures.last().is_some_and(|tenure| tenure.ended.is_some())
            || runs.last().is_some_and(|run| run.attempt == row.attempt);
        if is_policy_marker(name.1) && row.state == Some(Outcome::Committed) && tenures.is_empty() {
            let sentence = format!("{name} marks a policy as approved, but no event reserves it");
            self.case.findings.violation(Rule::PolicyMarker, 0, &[name], sentence);
        } else if finished && !recorded && !row.resolved && !self.key.may_be_pruned {
            self.case.findings.note(Remark::Unrecorded, 0, name);
        }
    }
}
