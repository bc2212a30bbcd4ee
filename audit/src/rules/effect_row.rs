//! G11: each column of an effect, and of its continuation, against the events of its key.

use crate::facts::effect::{Continuation, Effect, State};
use crate::facts::event::{Data, Kind};
use crate::facts::key::{Key, Step, Tenure};
use crate::facts::known::Known;
use crate::facts::receipt::Outcome;
use crate::findings::comparison::Weight::{self, Doubt, Proof};
use crate::findings::comparison::{Comparison, are_near, at_odds, row_is_gone};
use crate::findings::found::Found;
use crate::findings::kinds::Remark;
use crate::time::Time;
use crate::words::Named;

/// The first receipt version whose writers fill in `resolved_by`.
const RESOLVER_FROM: u8 = 3;

pub fn judge(known: &Known, key: &Key) -> Found {
    let mut found = Found::new(known.period);
    if key.has_two_rows {
        found.repeated(&key.name);
    }
    if known.has_continuations {
        judge_continuation(&mut found, key);
    }
    let Some(row) = &key.row else {
        // A run with no row has a rule of its own.
        if let Some(tenure) = key.tenures.first().filter(|_| key.runs.is_empty()) {
            row_is_gone(&mut found, tenure.reserved.id, &tenure.reserved, &key.name);
        }
        return found;
    };
    judge_columns(&mut found, key, row);
    judge_reservations(&mut found, key, row);
    match key.tenure(row.attempt) {
        Some(tenure) => Attempt { key, row, tenure }.judge(&mut found),
        None => {
            let row = format_args!("attempt {} of {}", row.attempt, key.name);
            found.doubt(Remark::RowUnannounced, 0, &row);
        }
    }
    found
}

/// What the row's own columns say of each other.
fn judge_columns(found: &mut Found, key: &Key, row: &Effect) {
    let (outcome, state) = (row.outcome(), row.state.name());
    let mut odd =
        |weight, what: &str| at_odds(found, weight, &key.name, format_args!("is {state}, {what}"));
    let is_said_by = |by: &str| {
        let rest = row.resolution().and_then(|(_, rest)| rest.strip_prefix(by));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(" (was: "))
    };
    if row.lease.is_some() != outcome.is_none() {
        odd(Proof, if outcome.is_none() { "yet has no lease" } else { "yet has a lease" });
    } else if row.resolution().is_some_and(|(said, _)| Some(said) != outcome) {
        odd(Proof, "though its `error` says that it was resolved otherwise");
    } else if row.resolved_by.is_some_and(|by| !is_said_by(by)) {
        odd(Proof, "and its `error` and its `resolved_by` tell of different resolutions");
    } else if row.error.is_some()
        && !row.is_resolved()
        && outcome.is_none_or(|it| it == Outcome::Committed)
    {
        odd(Proof, "yet has an error, and nobody resolved it");
    } else if row.error.is_none() && outcome.is_some_and(|it| it != Outcome::Committed) {
        odd(Doubt, "yet has no error");
    } else if row.created.is_none() || row.updated.is_none() {
        odd(Doubt, "and lacks its times");
    }
}

fn judge_reservations(found: &mut Found, key: &Key, row: &Effect) {
    for tenure in &key.tenures {
        let mut both = Comparison::default();
        if tenure.attempt > Some(row.attempt) {
            both.equal(Proof, "the attempt", row.attempt, tenure.attempt);
        }
        if let Some(created) = row.created.filter(|_| tenure.attempt == Some(1)) {
            both.together(Proof, "when it was first reserved", created, tenure.reserved.at);
        }
        both.report(found, tenure.reserved.id, [&key.name, &tenure.reserved]);
    }
    for Step { event, .. } in key.of(Kind::Refused) {
        if let Data::Refused { state: Some("committed"), .. } = event.data {
            let mut both = Comparison::default();
            both.equal(Doubt, "the state", row.state.name(), "committed");
            both.report(found, event.stamp.id, [&key.name, &event.stamp]);
        }
    }
}

/// The attempt that the row shows.
struct Attempt<'a> {
    key: &'a Key<'a>,
    row: &'a Effect<'a>,
    tenure: &'a Tenure<'a>,
}

impl<'a> Attempt<'a> {
    /// What has happened to the key since it was reserved.
    fn since(&self) -> impl DoubleEndedIterator<Item = &'a Step<'a>> + use<'a> {
        let start = self.key.steps.partition_point(|step| step.event.stamp <= self.tenure.reserved);
        self.key.steps[start..].iter()
    }

    fn own(&self) -> impl DoubleEndedIterator<Item = &'a Step<'a>> + use<'a> {
        let holder = self.tenure.actor.action;
        self.since().filter(move |step| step.actor.action == holder)
    }

    /// A late success rewrites the row of whichever attempt it finds there.
    fn is_undisturbed(&self) -> bool {
        !self.key.steps.iter().any(|step| step.event.is_late_success())
    }

    fn is_undisturbed_since(&self, step: &Step) -> bool {
        !self.since().any(|it| it.event.stamp > step.event.stamp && it.event.is_late_success())
    }

    fn judge(&self, found: &mut Found) {
        let Attempt { key, row, tenure } = self;
        let mut both = Comparison::default();
        both.equal(Proof, "the action", row.action, tenure.actor.action);
        if row.outcome().is_none() && !self.own().any(|step| step.event.kind == Kind::Suspended) {
            both.equal(Doubt, "the lease", row.lease.map(Time::to_millis), tenure.lease);
        }
        both.report(found, tenure.reserved.id, [&key.name, &tenure.reserved]);

        let resolution = self.since().rfind(|step| step.event.kind == Kind::Resolved);
        match (row.is_resolved(), resolution) {
            (true, None) => {
                // Its time has no witness either.
                return found.date(row.updated).note(Remark::SilentResolution, 0, &key.name);
            }
            (true, Some(step)) => self.against_resolution(found, step),
            (false, Some(step))
                if self.is_undisturbed_since(step) && self.is_surely_about_it(step) =>
            {
                let what = format_args!(
                    "is {}, unresolved, though {} resolved it",
                    row.state.name(),
                    step.event.stamp
                );
                at_odds(found, Weight::proof_if(row.attempt == 1), &key.name, what);
            }
            (false, _) => self.against_outcome(found),
        }
        if let Some(at) = row.updated.filter(|at| !is_near_an_event(key, *at)) {
            let row = format_args!("{} changed at {at}, far from any of its events", key.name);
            found.doubt(Remark::TimesApart, 0, &row);
        }
    }

    /// The event of an earlier attempt's resolution can follow this one's reservation.
    fn is_surely_about_it(&self, step: &Step) -> bool {
        self.row.attempt == 1 || step.actor.is_one_call && step.actor.action == self.row.action
    }

    fn against_resolution(&self, found: &mut Found, step: &Step) {
        let (Attempt { key, row, .. }, event) = (self, step.event);
        let Data::Resolved { state, resolver, .. } = event.data else { return };
        let weight = Weight::proof_if(self.is_undisturbed() && self.is_surely_about_it(step));
        let mut both = Comparison::default();
        both.equal(weight, "the state", row.state.name(), state.name());
        let has_column = key.runs.last().is_some_and(|run| run.version >= RESOLVER_FROM);
        if resolver.is_some() && (has_column || row.resolved_by.is_some()) {
            let weight = if row.resolved_by.is_some() { weight } else { Doubt };
            both.equal(weight, "the resolver", row.resolved_by, resolver);
        }
        row.updated
            .inspect(|at| both.together(weight, "when it was resolved", *at, event.stamp.at));
        both.report(found, event.stamp.id, [&key.name, &event.stamp]);
    }

    fn against_outcome(&self, found: &mut Found) {
        let Attempt { key, row, tenure } = self;
        let is_its_own =
            |step: &&Step| row.outcome().is_some_and(|it| step.event.kind.outcome() == Some(it));
        let ending = self
            .own()
            .find(is_its_own)
            .or_else(|| self.own().find(|it| it.event.kind.outcome().is_some()));
        let Some(Step { event, .. }) = ending else {
            return self.without_outcome(found);
        };
        let (mut both, said) = (Comparison::default(), event.kind.outcome());
        if !self.is_undisturbed() {
            return;
        }
        if row.outcome() != said {
            // An ambiguous report that the store refused to take leaves the row as it was.
            let is_certain = row.outcome() == Some(Outcome::Committed)
                && said == Some(Outcome::Ambiguous)
                || tenure.actor.is_one_call && said != Some(Outcome::Ambiguous);
            let said = said.map(Outcome::name);
            both.equal(Weight::proof_if(is_certain), "the outcome", row.state.name(), said);
        } else if let Data::Ended { error, .. } = event.data
            && tenure.actor.is_one_call
        {
            // A failure that was reported after the lease had lapsed is ambiguous, and not stored.
            let has_lapsed = row.error.is_some_and(|error| error.starts_with("lease expired"));
            if !has_lapsed {
                both.equal(Doubt, "the error", row.error, error);
                row.updated
                    .inspect(|at| both.together(Proof, "when it ended", *at, event.stamp.at));
            }
        }
        both.report(found, event.stamp.id, [&key.name, &event.stamp]);
    }

    fn without_outcome(&self, found: &mut Found) {
        let Attempt { key, row, tenure } = self;
        let started = self.own().find(|step| step.event.kind == Kind::Started);
        let was_looked_at =
            |step: &Step| matches!(step.event.kind, Kind::Refused | Kind::Reconciling);
        match (row.state, started) {
            (State::Reserved, Some(started)) => {
                let what =
                    format_args!("is only reserved, though {} started it", started.event.stamp);
                at_odds(found, Weight::proof_if(tenure.actor.is_one_call), &key.name, what);
            }
            (State::Ended(Outcome::Ambiguous), _)
                if self.is_undisturbed() && !self.since().any(was_looked_at) =>
            {
                found.doubt(Remark::RowUnannounced, 0, &format_args!("the lapse of {}", key.name));
            }
            _ => {}
        }
    }
}

fn is_near_an_event(key: &Key, at: Time) -> bool {
    key.steps.iter().any(|step| are_near(at, step.event.stamp.at))
}

fn judge_continuation(found: &mut Found, key: &Key) {
    let name = Named("the continuation of", key.name.1);
    let is_held = |step: &&Step| matches!(step.event.data, Data::Round { held: true, .. });
    match (&key.continuation, key.of(Kind::Suspended).rfind(is_held)) {
        (None, None) => {}
        (None, Some(step)) => row_is_gone(found, step.event.stamp.id, &step.event.stamp, &name),
        (Some(_), None) => found.doubt(Remark::RowUnannounced, 0, &name),
        (Some(Continuation { action, rounds, updated }), Some(Step { actor, event })) => {
            let Data::Round { number, .. } = event.data else { return };
            let mut both = Comparison::default();
            both.equal(Doubt, "the action", *action, actor.action);
            both.equal(Doubt, "the round", *rounds, number);
            // Resuming it, or taking the key again, may stamp it anew.
            if !updated.is_some_and(|at| is_near_an_event(key, at)) {
                both.equal(Doubt, "time", *updated, event.stamp.at);
            }
            both.report(found, event.stamp.id, [&name, &event.stamp]);
        }
    }
}
