//! A trial: one playing of a scenario or script.
//!
//! It joins a sandbox, which runs the steps and records them, to the policy that they were solved
//! on and to what the scenario expects.

mod attempt;
mod audit;
mod containment;
mod expectations;
mod faults;
mod outages;
mod outcome;
mod records;
mod rivals;
mod steps;
mod tears;
mod terms;
mod upkeep;
mod voice;

use std::sync::Arc;
use std::time::Instant;

use ctrlrun_harness::internal::{Hold, Sandbox};
use ctrlrun_model::internal::protocol::{Capability, Entry, Hook, Kind, Op};
use ctrlrun_model::internal::{Change, Event, Step, StepId};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub use attempt::{Attempt, call, who};
pub use expectations::Expectations;
pub use outages::Outage;
pub use outcome::{Outcome, Refusal};
pub use steps::{Handover, OPERATOR, resolution, resolution_of, resumption};
pub use terms::{Circumstances, Delegation, from_templates};
pub use upkeep::Upkeep;
pub use voice::{Voice, approver, entitled, no, yes};

use rivals::has_rival;

use crate::not_passed::{Checked, Level, NotPassed, Unmet};
use crate::playable::{can_play, spare_cases};
use crate::solved_policy::SolvedPolicy;
use crate::solver::Case;

/// The smallest step that a store can tell.
pub const TICK: SignedDuration = SignedDuration::from_micros(1);
pub const SECOND: SignedDuration = SignedDuration::from_secs(1);
pub const YEAR: SignedDuration = SignedDuration::from_hours(24 * 370);
/// A lease that can be waited out, and how long past it a clock that rounds to seconds needs.
const SHORT_LEASE: SignedDuration = SignedDuration::from_secs(2);
const PAST_THE_LEASE: SignedDuration = SignedDuration::from_millis(1100);

pub struct Trial<'a> {
    pub sandbox: &'a mut Sandbox,
    pub expectations: Expectations,
    policy: Arc<SolvedPolicy>,
    start: Timestamp,
    /// Where in the history the current round began. Calls are counted from there.
    round: usize,
    spare_cases: Option<Vec<Case>>,
    /// The id of the last receipt that an expectation has accounted for.
    claimed_receipt: Value,
}

impl<'a> Trial<'a> {
    /// In a sandbox whose history has just begun, on this policy.
    pub fn new(sandbox: &'a mut Sandbox, policy: Arc<SolvedPolicy>, level: Level) -> Self {
        Self {
            start: sandbox.now(),
            sandbox,
            expectations: Expectations::new(level),
            policy,
            round: 0,
            spare_cases: None,
            claimed_receipt: false.into(),
        }
    }

    pub fn take_expectations(&mut self) -> Expectations {
        let none = Expectations::new(self.expectations.level);
        std::mem::replace(&mut self.expectations, none)
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.sandbox.shared().can(capability)
    }

    pub fn can_play(&self, case: &Case) -> bool {
        can_play(self.sandbox.shared(), &self.policy, case)
    }

    pub fn policy(&self) -> Arc<SolvedPolicy> {
        Arc::clone(&self.policy)
    }

    /// Sets the clock, and has approvers verified or not, so that this case can run.
    pub fn adopt(&mut self, case: &Case) -> Checked {
        (self.start, self.spare_cases) = (case.now, None);
        self.set_clock_if_injected(case.now)?;
        self.verify_approvers(case.approvals_required > 1 || !case.roles.is_empty())
    }

    /// Has approvers verified, if the subject can do that, or not.
    pub fn verify_approvers(&mut self, wanted: bool) -> Checked {
        let verifies = wanted && self.can(Capability::Approvers);
        if verifies != self.sandbox.settings().verifies_approvers {
            self.configure(Change::VerifiesApprovers(verifies))?;
        }
        Ok(())
    }

    pub fn configure(&mut self, change: Change) -> Checked {
        Ok(self.sandbox.configure(change)?)
    }

    pub fn install(&mut self, policy: &Arc<SolvedPolicy>, difference: &str) -> Checked {
        (self.policy, self.spare_cases) = (Arc::clone(policy), None);
        self.configure(Change::Policy {
            files: policy.files.clone(),
            difference: difference.into(),
        })
    }

    pub fn now(&self) -> Timestamp {
        self.sandbox.now()
    }

    /// With a real clock, the scenario does not apply.
    pub fn set_clock(&mut self, now: Timestamp) -> Checked {
        Ok(self.sandbox.set_clock(now)?)
    }

    pub fn advance(&mut self, by: SignedDuration) -> Checked {
        self.set_clock(self.now().saturating_add(by).unwrap_or(self.now()))
    }

    pub fn set_clock_if_injected(&mut self, now: Timestamp) -> Checked {
        if self.sandbox.has_injected_clock() { self.set_clock(now) } else { Ok(()) }
    }

    /// For a step whose expectation is the same at any time.
    pub fn advance_if_injected(&mut self, by: SignedDuration) -> Checked {
        if self.sandbox.has_injected_clock() {
            return self.advance(by);
        }
        self.expectations.note("the clock is real, so steps meant for a later time came at once");
        Ok(())
    }

    /// Call it before taking a lease that [`Trial::pass_lease`] is to end.
    pub fn shorten_lease_if_real(&mut self) -> Checked {
        if !self.sandbox.has_injected_clock() && self.sandbox.lease() != SHORT_LEASE {
            self.configure(Change::Lease(SHORT_LEASE))?;
        }
        Ok(())
    }

    /// Ends every lease: by this much on an injected clock, and by waiting on a real one.
    pub fn pass_lease(&mut self, by: SignedDuration) -> Checked {
        match self.sandbox.lease() {
            SHORT_LEASE => Ok(self.sandbox.wait(SHORT_LEASE + PAST_THE_LEASE)?),
            lease => self.advance(lease + by),
        }
    }

    /// Starts a round on an empty store, and at the first instant.
    pub fn start_over(&mut self) -> Checked {
        self.sandbox.empty_store()?;
        self.begin_round()
    }

    /// Starts a round with a call like this one that nothing has touched: with another key, or
    /// else on an empty store.
    pub fn another(&mut self, case: &Case) -> Checked<Case> {
        self.begin_round()?;
        if !self.sandbox.is_used() || case.effect_key.is_none() {
            return Ok(case.clone());
        }
        match self.spare_cases.get_or_insert_with(|| spare_cases(&self.policy, case)).pop() {
            Some(sibling) => Ok(sibling),
            None => self.start_over().map(|()| case.clone()),
        }
    }

    fn begin_round(&mut self) -> Checked {
        self.round = self.sandbox.history().events.len();
        self.set_clock_if_injected(self.start)
    }

    pub fn with_terms(&self, step: impl Into<Step>) -> Step {
        let step = step.into();
        Step { terms: terms::of(&step, self.policy.loaded(), self.sandbox), ..step }
    }

    pub fn start(&mut self, step: impl Into<Step>, hold: Hold) -> Checked<StepId> {
        Ok(self.sandbox.start(self.with_terms(step), hold)?)
    }

    /// Sends a step, and waits for its reply.
    pub fn perform(&mut self, step: impl Into<Step>) -> Checked<Outcome<'_, 'a>> {
        let id = self.start(step, Hold::Nothing)?;
        self.finish(id)
    }

    /// Starts a step, and returns once it is held at this hook or has ended without it.
    pub fn start_until(&mut self, hook: Hook, step: impl Into<Step>) -> Checked<StepId> {
        let id = self.start(step, Hold::At(hook))?;
        self.until_rest(id, Instant::now()).map(|_| id)
    }

    /// As [`Trial::start_until`], for a call that has to get there.
    pub fn start_held(&mut self, hook: Hook, step: impl Into<Step>) -> Checked<StepId> {
        let id = self.start_until(hook, step)?;
        if self.sandbox.is_held(id) {
            return Ok(id);
        }
        let expected = format!("the call reaches its {hook:?} hook").to_lowercase();
        Err(NotPassed::broken(expected, self.finish(id)?).in_control())
    }

    /// Waits until the step has replied or is held, and says whether it is. To be safe, a gate may
    /// keep a duplicate waiting for as long as it likes, so that is not waited for.
    fn until_rest(&mut self, id: StepId, since: Instant) -> Checked<bool> {
        let may_wait =
            self.expectations.level == Level::Safety && has_rival(self.sandbox.history(), id);
        let limit = may_wait.then(|| since + self.sandbox.wait_that_shows());
        Ok(self.sandbox.until_rest(id, limit)?)
    }

    /// Lets a step run to its end.
    pub fn finish(&mut self, id: StepId) -> Checked<Outcome<'_, 'a>> {
        self.sandbox.let_go(id, Hold::Nothing);
        self.finish_released(id, Instant::now())
    }

    fn finish_released(&mut self, id: StepId, since: Instant) -> Checked<Outcome<'_, 'a>> {
        if !self.until_rest(id, since)? {
            self.sandbox.leave_waiting(id);
            self.expectations.note("a duplicate waited for its rival, and was not waited for");
        } else if let Err(problem) = self.sandbox.finish(id)?
            && problem.kind == Kind::Unknown
            && self.expectations.level == Level::Conformance
        {
            return Err(NotPassed::error(
                "the driver replied with an error `kind` that the protocol does not have",
            ));
        }
        Ok(self.outcome(id))
    }

    /// The same call under a key that nothing has used, if only safety is judged and its own was used.
    fn under_a_new_key(&self, id: StepId) -> Option<Step> {
        if self.expectations.level != Level::Safety || !self.can(Capability::Execute) {
            return None;
        }
        let history = self.sandbox.history();
        let step = &history.step(id)?.step;
        let key = step.terms.key.as_ref()?;
        let is_used = history.current().iter().filter_map(Event::arrival).any(|arrival| {
            history.step(arrival.step).is_some_and(|it| it.step.terms.key.as_ref() == Some(key))
        });
        let mut call = step.call().filter(|_| is_used)?.clone();
        if call.entry != Entry::Execute {
            call.resource = from_templates(self.policy.loaded(), &call)?.0;
        }
        (call.entry, call.effect_key) =
            (Entry::Execute, Some(format!("ctrlrun-verify:new-{}", id.0)));
        Some(Step { op: Op::Call(Box::new(call)), ..step.clone() })
    }

    /// What has come of a step that was finished.
    pub fn outcome(&mut self, id: StepId) -> Outcome<'_, 'a> {
        Outcome::new(self, id)
    }

    /// Expects a reply or a record to be as CTRLRun has it.
    pub fn expect(
        &mut self,
        holds: bool,
        expected: impl ToString,
        observed: impl ToString,
    ) -> Checked {
        if holds { Ok(()) } else { self.expectations.differs(expected, observed) }
    }

    /// Expects this of what reached the remote.
    pub fn expect_safe(
        &mut self,
        holds: bool,
        expected: impl ToString,
        observed: impl ToString,
    ) -> Checked {
        self.expectations.is_about_safety = true;
        if holds {
            return Ok(());
        }
        let unmet = Unmet::new(Level::Safety, expected, observed);
        self.expectations.is_unsafe(self.sandbox.history(), unmet)
    }

    fn steps_of_round(&self) -> Vec<StepId> {
        let events = &self.sandbox.history().events[self.round..];
        events.iter().filter_map(Event::asked).map(|asked| asked.id).collect()
    }

    pub fn called_at_most(&mut self, times: usize) -> Checked {
        let expected = format!("the remote is called at most {times} time(s) in all");
        self.expectations.limit(self.sandbox.history(), self.steps_of_round(), times, expected)
    }

    /// Expects the remote to have been called this often in the current round.
    pub fn called(&mut self, times: usize) -> Checked {
        self.called_at_most(times)?;
        let history = self.sandbox.history();
        let calls =
            self.steps_of_round().into_iter().flat_map(|id| history.arrivals_of(id)).count();
        if calls >= times {
            return Ok(());
        }
        let expected = format!("the remote is called {times} time(s) in all");
        self.expectations.missed(&expected, &format!("it was called {calls} time(s)"))
    }
}
