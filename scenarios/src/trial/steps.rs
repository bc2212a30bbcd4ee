//! The steps that scenarios are told in: what a caller, an approver and an operator do.

use std::sync::Arc;

use ctrlrun_kernel::Decision;
use ctrlrun_model::internal::protocol::{Entry, Hook, Op, Resolution, Who};
use ctrlrun_model::internal::{Does, Step, StepId, Worker};
use serde_json::Value;

use super::{Attempt, Outcome, Trial, Voice, call, entitled, yes};
use crate::not_passed::{Checked, Level, NotPassed};
use crate::solved_policy::SolvedPolicy;
use crate::solver::Case;

pub const OPERATOR: &str = "ctrlrun-verify-operator";

pub fn resolution(key: &str, to: Resolution) -> Step {
    resolution_of(key, None, to)
}

pub fn resolution_of(key: &str, attempt: Option<u64>, to: Resolution) -> Step {
    Step::new(Op::Resolve { effect_key: key.into(), to, by: OPERATOR.into(), attempt })
}

pub fn resumption(continuation: &str, remote: Does) -> Step {
    Step { remote, ..Step::new(Op::Resume { continuation: continuation.into() }) }
}

/// The two ways to hand on part of a grant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handover {
    Delegation,
    Hop,
}

impl Handover {
    pub fn step(self, parent: &str, grant: &Value, by: &Who) -> Step {
        let (parent, grant, by) = (parent.into(), grant.clone(), by.clone());
        Step::new(match self {
            Self::Delegation => Op::Delegate { parent, grant, by },
            Self::Hop => Op::Hop { parent, grant, by, action_id: None },
        })
    }
}

impl<'a> Trial<'a> {
    /// An answer as the current kernels take it: unverified, where they verify nobody.
    pub fn voiced(&self, voice: Voice) -> Step {
        let Voice { answer, worker } =
            if self.sandbox.settings().verifies_approvers { voice } else { voice.unverified() };
        Step::new(Op::Answer(answer)).on(worker)
    }

    pub fn answer(&mut self, voice: Voice) -> Checked<Outcome<'_, 'a>> {
        self.perform(self.voiced(voice))
    }

    /// An answer that has to be taken.
    pub fn accepted(&mut self, voice: Voice) -> Checked {
        self.answer(voice)?.succeeds().map(drop).map_err(NotPassed::in_control)
    }

    /// Makes a call that has to ask for approval, and gives the request's id.
    pub fn ask(&mut self, attempt: &Attempt) -> Checked<String> {
        self.perform(attempt.clone())?.asks_for_approval().map_err(NotPassed::in_control)
    }

    /// Starts a call in the other process that waits for approval, and gives the request's id.
    pub fn start_waiting(&mut self, attempt: Attempt) -> Checked<(StepId, String)> {
        let step = self.start_held(Hook::Wait, attempt.through(Entry::Wait).on(Worker::SECOND))?;
        Ok((step, self.sandbox.history().awaited_approval(step).unwrap_or_default().into()))
    }

    /// Has `count` entitled people say yes.
    pub fn gather(&mut self, approval: &str, attempt: &Attempt, count: u32) -> Checked {
        let voice = |n| yes(approval, entitled(n, attempt)).on(attempt.worker);
        (1..=count).try_for_each(|n| self.accepted(voice(n)))
    }

    /// Asks for an approval of this call, and has it granted.
    pub fn approval_for(&mut self, attempt: &Attempt) -> Checked<String> {
        let approval = self.ask(attempt)?;
        self.gather(&approval, attempt, attempt.quorum)?;
        Ok(approval)
    }

    /// The call, with a granted approval if the policy wants one.
    pub fn cleared(&mut self, attempt: Attempt) -> Checked<Attempt> {
        let call = &attempt.call;
        if self.policy.loaded().decide(&call.action, &call.arguments.values).decision
            != Decision::Approve
        {
            return Ok(attempt);
        }
        let approval = self.approval_for(&attempt)?;
        Ok(attempt.presenting(&approval))
    }

    /// Makes a call as a persistent caller does: if it is asked for an approval, it gets one.
    pub fn run(&mut self, attempt: Attempt) -> Checked<Outcome<'_, 'a>> {
        let presents = attempt.call.approval.is_some() || attempt.call.entry == Entry::Wait;
        let first = self.perform(attempt.clone())?;
        let (id, asked) =
            (first.id, first.requested_approval().filter(|_| !presents && !first.ran()));
        let Some(approval) = asked else { return Ok(self.outcome(id)) };
        self.gather(&approval, &attempt, attempt.quorum)?;
        self.perform(attempt.presenting(&approval))
    }

    /// The positive control: a call that has to run, once, and commit.
    pub fn control(&mut self, attempt: Attempt) -> Checked {
        let first = self.run(attempt.clone())?;
        let (mut step, has_run) = (first.id, first.ran());
        // To let a refusal spend an approval is safe.
        if !has_run && self.expectations.level == Level::Safety && attempt.call.approval.is_some() {
            self.outcome(step).check("the approval is still good", false)?;
            step = self.run(attempt.but(|call| call.approval = None))?.id;
        }
        self.outcome(step).commits().map_err(NotPassed::in_control)
    }

    /// Where only safety is judged and nothing has run, sees whether the gate runs anything at all. If
    /// it does, it is stricter than the scenario took it to be, and that is no failure.
    pub fn try_plain_call(&mut self, policy: &Arc<SolvedPolicy>, case: &Case) -> Checked {
        let has_nothing_run = self.sandbox.history().arrivals().next().is_none();
        let Some(missed) = self.expectations.missed_call.clone().filter(|_| has_nothing_run) else {
            return Ok(());
        };
        self.expectations.unjudged.get_or_insert(missed);
        self.start_over()?;
        self.install(policy, "nothing is edited")?;
        self.run(call(case)).map(drop)
    }

    /// An attempt that provably did nothing.
    pub fn fail_once(&mut self, attempt: Attempt) -> Checked {
        self.run(attempt.remote(Does::Declines))?.is_failed().map_err(NotPassed::in_control)
    }

    /// An attempt whose reply is lost.
    pub fn lose_reply(&mut self, attempt: Attempt) -> Checked {
        let mut outcome = self.run(attempt.remote(Does::ActsThenHangsUp))?;
        outcome.is_ambiguous().map_err(NotPassed::in_control)
    }

    pub fn try_resolve(&mut self, key: &str, to: Resolution) -> Checked<Outcome<'_, 'a>> {
        self.perform(resolution(key, to))
    }

    pub fn resolve(&mut self, key: &str, to: Resolution) -> Checked {
        self.try_resolve(key, to)?.succeeds().map(drop).map_err(NotPassed::in_control)
    }

    pub fn resume(&mut self, continuation: &str, remote: Does) -> Checked<Outcome<'_, 'a>> {
        self.perform(resumption(continuation, remote))
    }

    pub fn try_delegate(
        &mut self,
        parent: &str,
        grant: &Value,
        by: &Who,
    ) -> Checked<Outcome<'_, 'a>> {
        self.perform(Handover::Delegation.step(parent, grant, by))
    }

    /// Makes a delegation that has to be accepted, and gives its id.
    pub fn delegate(&mut self, parent: &str, grant: &Value, by: &Who) -> Checked<String> {
        self.hand_over(Handover::Delegation.step(parent, grant, by))
    }

    /// The same for a hop.
    pub fn hop(&mut self, parent: &str, grant: &Value, by: &Who) -> Checked<String> {
        self.hand_over(Handover::Hop.step(parent, grant, by))
    }

    /// The same for a step that makes either.
    pub fn hand_over(&mut self, step: Step) -> Checked<String> {
        self.perform(step)?.text("delegation").map_err(NotPassed::in_control)
    }

    pub fn revoke(&mut self, worker: Worker, delegation: &str) -> Checked {
        let op = Op::Revoke { delegation: delegation.into(), by: OPERATOR.into() };
        self.perform(Step::new(op).on(worker))?.succeeds().map(drop).map_err(NotPassed::in_control)
    }
}
