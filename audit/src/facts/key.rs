//! All that happened to one effect key.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::charge::{LedgerRow, Spending, Unknown};
use super::effect::{Continuation, Effect};
use super::event::{Data, Event, Kind};
use super::outcomes::Outcomes;
use super::receipt::{Charge, Ending, Outcome, Receipt, tells_of_late_success};
use super::run::Run;
use crate::groups::Group;
use crate::time::{Stamp, Time};
use crate::words::{Named, ReceiptName};

/// The Python package reads its clock before it waits for the write lock, so a charge can see a
/// release that is stamped after it. This bounds that wait.
const LONGEST_WAIT: i64 = 10 * Time::SECOND;

#[derive(Serialize, Deserialize)]
pub enum Fact<'a> {
    Row(#[serde(borrow)] Effect<'a>),
    /// Some of one action's events.
    Events(Actor<'a>, Vec<Event<'a>>),
    Ran(Execution<'a>),
    Observed(Observed<'a>),
    Charged(LedgerRow<'a>),
    Suspended(Continuation<'a>),
    /// In a pruned store, an action was proposed with this key and lacks a receipt.
    Unreceipted(Stamp),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Actor<'a> {
    pub action: &'a str,
    /// Whether the action had one call only, so that all its events are of one attempt.
    pub is_one_call: bool,
}

#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub actor: Actor<'a>,
    pub event: Event<'a>,
}

/// A receipt that ran with this key.
#[derive(Serialize, Deserialize)]
pub struct Execution<'a> {
    #[serde(borrow)]
    pub receipt: ReceiptName<'a>,
    pub version: u8,
    pub action: &'a str,
    pub attempt: i64,
    pub outcome: Outcome,
    pub succeeded_late: bool,
    pub started: Time,
    pub finished: Time,
    /// The policy whose root budgets bound it.
    pub revision: Option<usize>,
    /// The ledger rows that it must have, sorted.
    pub owes: Vec<Charge<'a>>,
    #[serde(borrow)]
    pub price: Price<'a>,
    /// The whole receipt, if it is ambiguous: only the key's history shows how that was resolved.
    pub ambiguous: Option<Box<Receipt<'a>>>,
}

impl<'a> Execution<'a> {
    pub fn of(run: &Run<'a>, action: &'a str, is_export: bool) -> Execution<'a> {
        let (receipt, is_ambiguous) = (run.receipt, run.outcome == Outcome::Ambiguous);
        Execution {
            receipt: receipt.name,
            version: receipt.version,
            action,
            attempt: receipt.attempt,
            outcome: run.outcome,
            succeeded_late: is_ambiguous && receipt.error.is_some_and(tells_of_late_success),
            started: run.started,
            finished: receipt.finished,
            revision: run.revision,
            owes: if is_export { Vec::new() } else { run.owes() },
            price: Price::of(receipt),
            ambiguous: is_ambiguous.then(|| Box::new(receipt.clone())),
        }
    }
}

/// A receipt's amount and its currency.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Price<'a> {
    pub amount: Option<&'a str>,
    pub currency: Option<&'a str>,
}

impl<'a> Price<'a> {
    fn of(receipt: &Receipt<'a>) -> Price<'a> {
        Price { amount: receipt.amount, currency: receipt.currency }
    }
}

/// A receipt of observe mode with this key. No rule binds it, but the provider may have acted on it.
#[derive(Serialize, Deserialize)]
pub struct Observed<'a> {
    #[serde(borrow)]
    pub receipt: ReceiptName<'a>,
    pub action: &'a str,
    pub outcome: Option<Outcome>,
    pub price: Price<'a>,
}

impl<'a> Observed<'a> {
    pub fn of(action: &'a str, receipt: &Receipt<'a>) -> Option<Observed<'a>> {
        let Ending::Observed(outcome) = receipt.ending else { return None };
        Some(Observed { receipt: receipt.name, action, outcome, price: Price::of(receipt) })
    }
}

/// One reservation, and what came before the next.
pub struct Tenure<'a> {
    pub reserved: Stamp,
    pub actor: Actor<'a>,
    pub attempt: Option<i64>,
    pub lease: Option<Time>,
    /// The holder's first outcome.
    pub ended: Option<(Stamp, Outcome)>,
    /// Calls can share an action id, so a first outcome may be another call's. Any failure
    /// under the holder's id explains a renewal.
    pub failed: bool,
    /// The first event by which its outcome was unknown: its own report, or a call that found its
    /// lease lapsed.
    pub in_doubt: Option<Stamp>,
    pub resolved: Option<Resolution<'a>>,
    /// When a hook that was asked about it was recorded as finding it failed, if that was after a
    /// later reservation.
    pub answered_late: Option<Time>,
    /// When it was first resolved to `failed`.
    pub freed: Option<Time>,
    /// When its charges were released, if its holder reported back after that.
    pub contradicted: Option<Time>,
    /// Whether an earlier attempt's late success closed the key after this one had failed.
    pub overruled: bool,
    /// The late success that closed the key, until a resolution follows it.
    pub reclosed: Option<Stamp>,
}

#[derive(Clone, Copy)]
pub struct Resolution<'a> {
    pub stamp: Stamp,
    pub action: &'a str,
    pub state: Outcome,
}

/// The facts of one key, each list in order.
pub struct Key<'a> {
    pub name: Named<'a>,
    pub row: Option<Effect<'a>>,
    pub has_two_rows: bool,
    pub steps: Vec<Step<'a>>,
    pub runs: Vec<Execution<'a>>,
    pub observed: Vec<Observed<'a>>,
    pub tenures: Vec<Tenure<'a>>,
    pub ledger: Vec<LedgerRow<'a>>,
    pub continuation: Option<Continuation<'a>>,
    /// A prune deletes every ledger row of the keys that it touches.
    pub may_be_pruned: bool,
    /// The attempts that reported success after they had lost the key.
    pub succeeded_late: BTreeSet<i64>,
    /// The places of the tenures, by attempt.
    by_attempt: Vec<usize>,
}

/// Older releases did not reserve `policy:`, so the prefix alone may be an insurer's own key.
pub fn is_policy_marker(key: &str) -> bool {
    key.starts_with("policy:sha256:")
}

impl<'a> Key<'a> {
    pub fn gather(group: &Group<'a>, outcomes: &Outcomes) -> Key<'a> {
        let (mut row, mut has_two_rows, mut continuation) = (None::<Effect>, false, None);
        let (mut steps, mut runs, mut ledger) = (Vec::new(), Vec::new(), Vec::new());
        let (mut observed, mut may_be_pruned) = (Vec::new(), false);
        for fact in group.facts() {
            match fact {
                Fact::Row(effect) => has_two_rows |= row.replace(effect).is_some(),
                Fact::Events(actor, events) => {
                    steps.extend(events.into_iter().map(|event| Step { actor, event }));
                }
                Fact::Ran(run) => runs.push(run),
                Fact::Observed(run) => observed.push(run),
                Fact::Charged(charge) => ledger.push(charge),
                Fact::Suspended(held) => continuation = Some(held),
                Fact::Unreceipted(stamp) => may_be_pruned |= outcomes.may_be_pruned(stamp),
            }
        }
        steps.sort_unstable_by_key(|step| step.event.stamp);
        runs.sort_unstable_by_key(|run| (run.attempt, run.started, run.receipt));
        ledger.sort_unstable_by_key(|it| (it.attempt, it.grant, it.metric, it.id));
        observed.sort_unstable_by_key(|run| run.receipt);
        if let Some(row) = row.as_mut().filter(|row| row.resolution().is_some()) {
            let reports = |step: &Step| matches!(step.event.data, Data::Ended { error, .. } if error == row.error);
            row.is_executors_error = steps.iter().any(reports);
        }
        let tenures = tenures(&steps);
        let mut by_attempt: Vec<_> = (0..tenures.len()).collect();
        by_attempt.sort_by_key(|place| tenures[*place].attempt);
        Key {
            name: Named("effect", group.key),
            succeeded_late: succeeded_late(&steps, &tenures, &runs),
            row,
            has_two_rows,
            steps,
            runs,
            observed,
            tenures,
            ledger,
            continuation,
            may_be_pruned,
            by_attempt,
        }
    }

    pub fn of(&self, kind: Kind) -> impl DoubleEndedIterator<Item = &Step<'a>> {
        self.steps.iter().filter(move |step| step.event.kind == kind)
    }

    /// The last reservation of an attempt.
    pub fn tenure(&self, attempt: i64) -> Option<&Tenure<'a>> {
        let end = self.by_attempt.partition_point(|at| self.tenures[*at].attempt <= Some(attempt));
        let last = self.by_attempt[..end].last().map(|place| &self.tenures[*place]);
        last.filter(|tenure| tenure.attempt == Some(attempt))
    }

    pub fn run(&self, attempt: i64) -> Option<&Execution<'a>> {
        let place = self.runs.partition_point(|run| run.attempt < attempt);
        self.runs.get(place).filter(|run| run.attempt == attempt)
    }

    /// Its row, if that shows this attempt.
    pub fn row_at(&self, attempt: i64) -> Option<&Effect<'a>> {
        self.row.as_ref().filter(|row| row.attempt == attempt)
    }

    /// When an attempt was made, by the best record that is left of it.
    pub fn date_of(&self, attempt: i64) -> Option<Time> {
        let reserved = || Some(self.tenure(attempt)?.reserved.at);
        let stored = || self.row_at(attempt)?.updated;
        self.run(attempt).map(|run| run.finished).or_else(reserved).or_else(stored)
    }

    /// What a person or a hook found to have become of an attempt.
    pub fn resolution_of(&self, attempt: i64) -> Option<Outcome> {
        match self.row_at(attempt) {
            Some(row) => row.outcome().filter(|_| row.is_resolved()),
            None => Some(self.tenure(attempt)?.resolved?.state),
        }
    }

    /// When a late success gave back a charge that had been released. It was free to others in
    /// between, so it proves nothing against them.
    pub fn restored_after(&self, charge: &LedgerRow) -> Option<Time> {
        let freed = self.tenure(charge.attempt)?.contradicted;
        freed.filter(|freed| *freed < charge.released.unwrap_or(Time::NEVER))
    }

    pub fn spending(&self, charge: &LedgerRow) -> Spending {
        let LedgerRow { id, amount, consumed, attempt, .. } = *charge;
        let released = self.restored_after(charge).or(charge.released).unwrap_or(Time::NEVER);
        let tenure = self.tenure(attempt);
        let written = tenure.map_or(Time::NEVER, |tenure| tenure.reserved.at);
        let was_written_off = tenure.is_some_and(|tenure| tenure.freed.is_some() && !tenure.failed);
        let until_event = tenure.and_then(|it| it.resolved).map_or(0, |it| it.stamp.id);
        let unknown_until = match self.row_at(attempt) {
            Some(row) if row.outcome() == Some(Outcome::Ambiguous) => Some(Time::NEVER),
            Some(row) if row.is_resolved() => row.updated,
            None if was_written_off && released != Time::NEVER => Some(released),
            _ => None,
        };
        Spending {
            id,
            amount,
            consumed,
            released,
            reserved_in: tenure.map_or(0, |tenure| tenure.reserved.id),
            unknown: (tenure.and_then(|tenure| tenure.in_doubt).zip(unknown_until))
                .map(|(since, until)| Unknown { since_event: since.id, until, until_event }),
            wait: written.0.saturating_sub(consumed.0).clamp(0, LONGEST_WAIT) as u32,
            revision: self.run(attempt).and_then(|run| run.revision?.try_into().ok()),
        }
    }
}

fn succeeded_late(steps: &[Step], tenures: &[Tenure], runs: &[Execution]) -> BTreeSet<i64> {
    let announced = steps.iter().filter(|step| step.event.is_late_success()).filter_map(|step| {
        let own = |it: &&Tenure| step.actor.is_one_call && it.actor.action == step.actor.action;
        match step.event.data {
            Data::Ended { succeeded_attempt: Some(attempt), .. } => Some(attempt),
            _ => tenures.iter().find(own)?.attempt,
        }
    });
    runs.iter().filter(|run| run.succeeded_late).map(|run| run.attempt).chain(announced).collect()
}

fn tenures<'a>(steps: &[Step<'a>]) -> Vec<Tenure<'a>> {
    let mut tenures: Vec<Tenure> = Vec::new();
    let mut places = BTreeMap::new();
    // For each call that has asked its hook, how many reservations there had been.
    let mut asked = BTreeMap::new();
    let has_late_success = steps.iter().any(|step| step.event.is_late_success());
    for &Step { actor, event: Event { stamp, kind, data, .. } } in steps {
        if let Data::Ended { succeeded_attempt: Some(attempt), .. } = data
            && let Some(&place) = places.get(&(Some(attempt), actor.action))
        {
            succeed_late(&mut tenures[place..], stamp);
            continue;
        }
        if let Data::Reconciling { .. } = data {
            asked.insert(actor.action, tenures.len());
        } else if let Data::Resolved { state: Outcome::Failed, .. } = data
            && let Some(then) =
                asked.remove(actor.action).filter(|it| (1..tenures.len()).contains(it))
        {
            tenures[then - 1].answered_late.get_or_insert(stamp.at);
        }
        match (data, kind.outcome(), tenures.last_mut()) {
            (Data::Reserved { attempt, lease }, ..) => {
                if has_late_success {
                    places.insert((attempt, actor.action), tenures.len());
                }
                tenures.push(Tenure {
                    reserved: stamp,
                    actor,
                    attempt,
                    lease,
                    ended: None,
                    failed: false,
                    in_doubt: None,
                    resolved: None,
                    answered_late: None,
                    freed: None,
                    contradicted: None,
                    overruled: false,
                    reclosed: None,
                });
            }
            (_, Some(outcome), Some(tenure)) if tenure.actor.action == actor.action => {
                tenure.ended.get_or_insert((stamp, outcome));
                tenure.failed |= outcome == Outcome::Failed;
                tenure.in_doubt =
                    tenure.in_doubt.or((outcome == Outcome::Ambiguous).then_some(stamp));
                if let Some(Resolution { stamp, state: Outcome::Failed, .. }) = tenure.resolved {
                    tenure.contradicted.get_or_insert(stamp.at);
                }
            }
            (
                Data::Refused { as_ambiguous: true, .. } | Data::Reconciling { .. },
                _,
                Some(tenure),
            ) => {
                tenure.in_doubt.get_or_insert(stamp);
            }
            (Data::Resolved { state, .. }, _, Some(tenure)) => {
                let resolution = Resolution { stamp, action: actor.action, state };
                (tenure.resolved, tenure.reclosed) = (Some(resolution), None);
                tenure.freed = tenure.freed.or((state == Outcome::Failed).then_some(stamp.at));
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
    own.contradicted = own.freed.or(later.first().map(|next| next.reserved.at));
    match later.last_mut() {
        Some(last) => {
            last.overruled |= last.failed || last.freed.is_some();
            last.reclosed = Some(stamp);
        }
        None => own.reclosed = own.freed.and(Some(stamp)),
    }
}
