//! One history, drafted move by move. A move is weighted by what the forecast gives it to work on.

use ctrlrun_harness::internal::Shared;
use ctrlrun_kernel::Decision;
use ctrlrun_model::internal::protocol::{Capability, Hook, Resolution};
use ctrlrun_model::internal::{Phase, Terms, Worker};
use jiff::{SignedDuration, Timestamp};

use super::aims::{Feature::*, Features};
use super::forecast::{Forecast, Held};
use super::repertoire::{Family, Repertoire};
use crate::dice::Dice;
use crate::script::{CallOperation, Operation, Place, ScriptStep};
use crate::solver::Case;
use crate::trial::{SECOND, TICK, YEAR};

pub const PROCESSES: usize = 3;
pub const MOST_HELD: usize = 2;
/// How many steps come before the closing ones.
const LENGTHS: [usize; 5] = [10, 16, 22, 28, 36];
/// Beyond this, some kernel's calendar ends.
const FURTHEST: SignedDuration = SignedDuration::from_hours(200 * 365 * 24);

/// A request for approval that an earlier step has made.
pub struct Request {
    pub label: String,
    pub call: CallOperation,
    pub terms: Terms,
    /// How many entitled people have said yes.
    pub yeses: u32,
}

pub struct Draft<'a> {
    pub dice: &'a mut Dice,
    pub subject: &'a Shared,
    pub features: Features,
    pub forecast: Forecast<'a>,
    pub verifies_approvers: bool,
    pub repertoire: &'a Repertoire<'a>,
    /// What most calls are like.
    pub case: &'a Case,
    pub family: &'a Family,
    /// What the others are like.
    pub other_family: &'a Family,
    /// The place in the family of the call whose key is being worked on, and of the last one used.
    pub focus: usize,
    pub used: usize,
    pub requests: Vec<Request>,
    /// What precondition providers see.
    pub outside_state: usize,
    pub continuations: Vec<String>,
    processes: usize,
    labels: usize,
    steps: Vec<ScriptStep>,
}

type Move<'a, T> = fn(&mut Draft<'a>) -> Option<T>;

impl<'a> Draft<'a> {
    pub fn new(
        repertoire: &'a Repertoire<'a>,
        main: usize,
        subject: &'a Shared,
        features: Features,
        forecast: Forecast<'a>,
        verifies_approvers: bool,
        dice: &'a mut Dice,
    ) -> Self {
        let case = repertoire.cases[main];
        let others = repertoire.cases.iter().enumerate();
        let others = others.map(|(at, it)| (if it.grant_id == case.grant_id { 3 } else { 1 }, at));
        let (focus, used, requests, outside_state, continuations, labels, steps) =
            Default::default();
        Self {
            other_family: repertoire.family(dice.weighted(others).unwrap_or(main)),
            processes: dice.pick([1, 2, 2, 2, PROCESSES]).unwrap_or(1),
            family: repertoire.family(main),
            dice,
            subject,
            features,
            forecast,
            verifies_approvers,
            repertoire,
            case,
            focus,
            used,
            requests,
            outside_state,
            continuations,
            labels,
            steps,
        }
    }

    /// The steps, and the forecast's trail.
    pub fn complete(mut self) -> (Vec<ScriptStep>, Vec<(u64, Worker)>) {
        let length = self.dice.pick(LENGTHS).unwrap_or_default();
        // A move may find nothing to work on.
        for _ in 0..3 * length {
            if self.steps.len() < length {
                self.make_a_move();
            }
        }
        self.close();
        (self.steps, self.forecast.trail)
    }

    pub fn label(&mut self, kind: &str) -> String {
        self.labels += 1;
        format!("{kind}-{}", self.labels)
    }

    /// Whether the history has this feature, and uses it this time.
    pub fn uses(&mut self, feature: super::Feature, percent: usize) -> bool {
        self.features.has(feature) && self.dice.chance(percent)
    }

    pub fn make_a_move(&mut self) -> Option<()> {
        let (features, held) = (self.features, self.forecast.held.len());
        let has_live_lease = self
            .forecast
            .state
            .keys
            .values()
            .any(|it| it.is_leased() && !self.forecast.is_in_doubt(it));
        let moves: [(usize, Move<()>); 13] = [
            (30, |it| it.request().map(|step| _ = it.send(step))),
            (features.weight(Holds, if held < MOST_HELD { 8 } else { 0 }), Self::hold),
            (features.weight(Lapses, if held < MOST_HELD { 7 } else { 0 }), Self::lapse),
            (features.weight(Waiting, 5), Self::wait),
            (5 * held, Self::finish_one),
            (features.weight(Races, 7), Self::race),
            (features.weight(Clock, if has_live_lease { 10 } else { 6 }), Self::advance),
            (features.weight(Budgets, 4), Self::fill_budget),
            (features.weight(Budgets, features.weight(Clock, 6)), Self::straddle_window),
            (features.weight(Chain, 1), Self::edit_receipt),
            (features.weight(Restarts, 3), Self::restart),
            (features.weight(Kills, 1 + 5 * held), Self::kill),
            (self.upkeep_weight(), Self::upkeep),
        ];
        self.dice.weighted(moves)?(self)
    }

    /// Something to ask of the gate. The steps that prepare it have been sent.
    pub fn request(&mut self) -> Option<ScriptStep> {
        let (features, forecast) = (self.features, &self.forecast);
        let has =
            |is_it: fn(&Phase) -> bool| forecast.state.keys.values().any(|it| is_it(&it.phase));
        let by = |is_ripe, ripe, otherwise| if is_ripe { ripe } else { otherwise };
        let answers = features.weight(Answers, by(self.case.decision == Decision::Approve, 2, 1));
        let has_delegations = !forecast.delegations.is_empty();
        let moves: [(usize, Move<ScriptStep>); 11] = [
            (14, |it| it.call().map(Into::into)),
            (4, Self::repeat),
            (features.weight(Intruders, 5), |it| it.intrusion().map(Into::into)),
            (answers * by(self.open_requests().next().is_some(), 2, 6), Self::ask),
            (answers * by(self.open_requests().next().is_some(), 8, 2), Self::answer),
            (answers * 6 + 1, |it| it.present().map(Into::into)),
            (
                features.weight(Resolutions, by(has(|it| matches!(it, Phase::InDoubt(_))), 10, 1)),
                Self::resolve,
            ),
            (by(has(|it| matches!(it, Phase::Suspended(_))), 10, 1), Self::resume),
            (features.weight(Delegations, by(has_delegations, 4, 25)), Self::delegate),
            (by(has_delegations, 3, 0), Self::revoke),
            (features.weight(Chain, 3), |_| Some(Operation::CheckChain.into())),
        ];
        self.dice.weighted(moves)?(self)
    }

    /// One of the last calls again, as a caller makes it who does not take no for an answer.
    fn repeat(&mut self) -> Option<ScriptStep> {
        let calls = self.steps.iter().rev().filter_map(|step| match &step.operation {
            Operation::Call(call) if step.save.is_none() => Some(call),
            _ => None,
        });
        let call = self.dice.weighted([6, 2, 1].into_iter().zip(calls))?.without_its_course();
        Some(self.with_a_course(call).into())
    }

    /// Adds a step as it is, and says whether its executor is forecast to run.
    pub fn push(&mut self, step: ScriptStep) -> bool {
        let has_run = self.forecast.take(&step);
        self.steps.push(step);
        has_run
    }

    /// As [`Draft::push`], from a process that can take the step, or from inside an executor.
    pub fn send(&mut self, mut step: ScriptStep) -> bool {
        let executor = self.forecast.held.iter().rfind(|it| it.step.place() == Some(Place::REMOTE));
        let executor = executor.map(|it| (Some(it.label()), it.step.worker));
        (step.inside, step.worker) = match executor {
            Some(outer)
                if matches!(step.operation, Operation::Call(_)) && self.uses(Nesting, 45) =>
            {
                outer
            }
            _ => (None, self.process()),
        };
        self.push(step)
    }

    pub fn is_idle(&self, worker: Worker) -> bool {
        self.forecast.held.iter().all(|it| it.step.worker != worker)
    }

    fn process(&mut self) -> Worker {
        let drawn = Worker(self.dice.below(self.processes));
        if self.is_idle(drawn) || (self.subject.can(Capability::Concurrent) && self.dice.chance(50))
        {
            return drawn;
        }
        (0..PROCESSES).map(Worker).find(|it| self.is_idle(*it)).unwrap_or(drawn)
    }

    pub fn finish(&mut self, label: String) {
        self.push(Operation::Finish(label).into());
    }

    fn finish_one(&mut self) -> Option<()> {
        let label = self.dice.pick(self.forecast.held.iter().map(Held::label))?;
        self.finish(label);
        Some(())
    }

    fn hold(&mut self) -> Option<()> {
        let is_suspended =
            self.forecast.state.keys.values().any(|it| matches!(it.phase, Phase::Suspended(_)));
        let step =
            if is_suspended && self.dice.chance(50) { self.resume()? } else { self.call()?.into() };
        let providers =
            if let Operation::Call(call) = &step.operation { &call.providers[..] } else { &[] };
        let hooks = providers.iter().map(|(hook, _)| (1, *hook)).chain([(3, Hook::Execute)]);
        let place = Place::Hook(self.dice.weighted(hooks)?);
        let hold = Some((self.label("held"), place));
        self.send(ScriptStep { hold, ..step });
        Some(())
    }

    fn restart(&mut self) -> Option<()> {
        self.push(Operation::Restart.into());
        Some(())
    }

    fn kill(&mut self) -> Option<()> {
        let busy = self.dice.pick(self.forecast.held.iter().map(|it| it.step.worker));
        let worker = busy.unwrap_or_else(|| self.process());
        self.push(Operation::Kill(worker).into());
        Some(())
    }

    /// To the last instant of something or just past it, or else by a while.
    fn advance(&mut self) -> Option<()> {
        let Forecast { now, state, delegations, .. } = &self.forecast;
        let root =
            self.case.grant_id.as_ref().and_then(|id| self.forecast.circumstances().grant(id));
        let expiry = |grant: &ctrlrun_kernel::Grant| Some(grant.expires_at.as_ref()?.at());
        let root_end = root.and_then(expiry);
        let delegated = delegations
            .iter()
            .filter_map(|it| expiry(&it.grant))
            .filter(|it| Some(*it) != root_end);
        let mut edges: Vec<Timestamp> = state.deadlines().chain(delegated).collect();
        edges.extend(root_end.filter(|_| self.features.has(Expiry)));
        edges.sort();
        edges.dedup();
        let ahead = edges.into_iter().map(|edge| edge.duration_since(*now));
        let ahead = ahead.filter(|it| !it.is_negative() && *it < FURTHEST);
        let edge = self
            .dice
            .weighted(ahead.enumerate().map(|(rank, it)| (if rank == 0 { 3 } else { 1 }, it)));
        let minute = SignedDuration::from_mins(1);
        let by = match edge.filter(|_| self.dice.chance(75)) {
            Some(edge) => {
                edge + self.dice.pick([-minute, SignedDuration::ZERO, TICK, TICK, TICK, SECOND])?
            }
            None => self.dice.weighted([
                (4, minute + TICK),
                (4, 4 * minute),
                (1, 100 * minute),
                (1, YEAR),
            ])?,
        };
        self.advance_by(by)
    }

    pub fn advance_by(&mut self, by: SignedDuration) -> Option<()> {
        let has_lease = self.forecast.state.keys.values().any(|it| it.is_leased());
        let is_foreseeable = self.subject.can(Capability::Leases) || !has_lease;
        (by.is_positive() && is_foreseeable).then(|| _ = self.push(Operation::Advance(by).into()))
    }

    pub fn resolve(&mut self) -> Option<ScriptStep> {
        let keys = self.forecast.state.keys.iter();
        let keys =
            keys.map(|it| (if matches!(it.1.phase, Phase::InDoubt(_)) { 12 } else { 1 }, it));
        let (name, key) = self.dice.weighted(keys)?;
        let to = if self.dice.chance(75) { Resolution::Failed } else { Resolution::Committed };
        let attempt =
            self.dice.pick([None, None, Some(key.attempts), Some(key.attempts.max(2) - 1)])?;
        let attempt = attempt.filter(|_| self.subject.can(Capability::ResolveAttempt));
        Some(Operation::Resolve { key: name.clone(), to, attempt }.into())
    }

    pub fn calls_so_far(&self) -> usize {
        self.steps.iter().filter(|it| it.operation.remote().is_some()).count()
    }

    /// A check before the edit gives a gate the chance to remember that all was well.
    fn edit_receipt(&mut self) -> Option<()> {
        let calls = self.calls_so_far();
        if !self.subject.can(Capability::StoreFormat) || calls < 4 {
            return None;
        }
        let number = 1 + self.dice.below(calls / 2) as u64;
        self.send(Operation::CheckChain.into());
        self.push(Operation::EditReceipt(number).into());
        self.send(Operation::CheckChain.into());
        Some(())
    }

    /// A wrong state does no harm until a call meets it, so the last steps go and meet each.
    fn close(&mut self) {
        while self.finish_one().is_some() {}
        if self.uses(Clock, 25) {
            self.advance_by(YEAR);
        }
        for place in 0..=self.used.min(2) {
            let call = self.plain_call((self.focus + place) % (self.used + 1));
            self.cleared(call).map(|call| self.send(call.into()));
        }
        if self.features.has(Answers) {
            for request in (0..self.requests.len()).rev().take(3) {
                let call = self.presenting(request);
                self.send(call.into());
            }
        }
        self.try_delegates();
        if self.features.has(Budgets) {
            self.fill_budget();
        }
        if self.features.has(Chain) {
            self.send(Operation::CheckChain.into());
        }
        self.check_upkeep();
    }
}
