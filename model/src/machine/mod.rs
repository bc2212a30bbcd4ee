//! The model: a sequential gate, written from the text of the guarantees.
//!
//! For a state and an operation it gives every outcome that the guarantees allow, the usual one
//! first. An operation is one instant of a step: a call is admitted, and later settled.

mod admission;
mod approvals;
mod barriers;
mod budgets;
mod coverage;
mod delegations;
mod keys;
mod resolutions;
mod retention;
mod rules;
mod settlement;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

pub use approvals::{Approval, Status};
pub use barriers::Barrier;
pub(crate) use barriers::invoked_by;
pub use coverage::{Coverage, Transition};
pub use keys::{Key, Phase};
pub use rules::Rule;
pub use settlement::Ending;

use crate::history::Asked;
use crate::protocol::{Instruction, Op, Resolution};
use crate::step::StepId;

/// How the gate was set up.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub approval_ttl: SignedDuration,
    pub verifies_approvers: bool,
    pub has_tokens: bool,
    /// How far the gate's clock may be from the time that a step was asked at.
    pub clock_error: SignedDuration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub keys: BTreeMap<String, Key>,
    pub approvals: BTreeMap<String, Approval>,
    debits: Vec<budgets::Debit>,
    /// Each revoked delegation, and the step from which on the gate is bound by that.
    revoked: BTreeMap<String, StepId>,
    /// For each step whose executor is running under a key: that key, and the call of its attempt.
    executing: BTreeMap<StepId, (String, StepId)>,
    /// For each step that has asked its reconcile hook: the call whose outcome was in doubt then,
    /// until the answer has ended that doubt.
    consulted: BTreeMap<StepId, Option<StepId>>,
    pub retention: retention::Retention,
}

#[derive(Clone, Copy, Debug)]
pub struct Operation<'h> {
    pub asked: &'h Asked,
    pub act: Act<'h>,
}

#[derive(Clone, Copy, Debug)]
pub enum Act<'h> {
    /// A call is let through, or is refused. If it asks for approval, the request has this id.
    Admit { request: Option<&'h str> },
    /// The same for a call that has waited for this approval, and was woken before that step.
    Wake { approval: &'h str, before: StepId },
    /// The reconcile hook is asked about the call's key.
    Consult,
    /// Its answer is taken.
    Reconcile(Option<Resolution>),
    /// The executor has ended. The gate's clock shows the step's own time, or this later one.
    Settle { ending: Ending<'h>, latest: Timestamp },
    /// A step that has no executor, or the start of a resumption. It was acknowledged before that step.
    Serve { before: StepId },
}

impl Act<'_> {
    /// Taking this answer of a reconcile hook.
    pub fn reconciling(answer: &Instruction) -> Self {
        Self::Reconcile(match answer {
            Instruction::Return(word) if word == "committed" => Some(Resolution::Committed),
            Instruction::Return(word) if word == "not_executed" => Some(Resolution::Failed),
            _ => None,
        })
    }
}

/// What the grader sees of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    /// The executor calls the remote.
    Runs,
    Succeeds,
    Refused(Barrier),
    /// For a reason that the guarantees leave to the gate.
    RefusedAnyhow,
    NotExecuted,
    Suspended,
    /// Any other error.
    Doubt,
    Chain {
        is_intact: bool,
    },
    Anything,
}

pub struct Outcome {
    pub shown: Shown,
    pub state: State,
    pub coverage: Coverage,
}

#[derive(Default)]
pub struct Allowed {
    pub outcomes: Vec<Outcome>,
    /// What forbids the operation to go through.
    pub barriers: Vec<Barrier>,
    /// The rules that another outcome breaks, beside those.
    pub duties: Vec<Rule>,
}

impl Allowed {
    fn under(duty: Rule) -> Self {
        Self { duties: vec![duty], ..Self::default() }
    }

    fn or(mut self, shown: Shown, state: State, coverage: impl Into<Coverage>) -> Self {
        self.outcomes.push(Outcome { shown, state, coverage: coverage.into() });
        self
    }

    fn or_if(self, may: bool, shown: Shown, state: &State, coverage: impl Into<Coverage>) -> Self {
        if may { self.or(shown, state.clone(), coverage) } else { self }
    }

    fn barred(barrier: Barrier, state: &State) -> Self {
        let forbidden = Self { barriers: vec![barrier], ..Self::default() };
        forbidden.or(Shown::Refused(barrier), state.clone(), barrier)
    }
}

impl State {
    pub fn allows(&self, Operation { asked, act }: Operation, setup: &Setup) -> Allowed {
        match act {
            Act::Admit { request } => {
                let presented = asked.step.call().and_then(|call| call.approval.as_deref());
                let entry = admission::Entry { presented, request, came: asked.id };
                admission::admit(self, asked, entry, setup)
            }
            Act::Wake { approval, before } => {
                let entry =
                    admission::Entry { presented: Some(approval), request: None, came: before };
                admission::admit(self, asked, entry, setup)
            }
            Act::Consult => resolutions::consult(self, asked),
            Act::Reconcile(finding) => resolutions::reconcile(self, asked, finding),
            Act::Settle { ending, latest } => settlement::settle(self, asked, ending, latest),
            Act::Serve { before } => self.serve(asked, before, setup),
        }
    }

    fn serve(&self, asked: &Asked, before: StepId, setup: &Setup) -> Allowed {
        match &asked.step.op {
            Op::Resume { continuation } => settlement::resume(self, asked, continuation),
            Op::Answer(answer) => approvals::answer(self, answer, asked.at, setup),
            Op::Resolve { effect_key, to, attempt, .. } => {
                resolutions::resolve(self, effect_key, *to, *attempt, asked.at)
            }
            Op::Delegate { .. } | Op::Hop { .. } => delegations::delegate(self, asked),
            Op::Revoke { delegation, .. } => delegations::revoke(self, delegation, before),
            Op::CheckChain {} => retention::check_chain(self),
            Op::CheckAnchors {} => retention::check_anchors(self),
            Op::Anchor {} => retention::anchor(self, asked),
            Op::Prune { through, older_than_seconds } => {
                retention::prune(self, asked, *through, *older_than_seconds, setup)
            }
            Op::PlaceHold { hold_id, from_seq, .. } => {
                retention::place_hold(self, hold_id, *from_seq)
            }
            Op::ReleaseHold { hold_id, .. } => retention::release_hold(self, hold_id),
            _ => Allowed::default().or(Shown::Anything, self.clone(), Coverage::default()),
        }
    }

    pub fn edit_receipt(&mut self) {
        self.retention.has_edited_receipt = true;
    }

    /// The last instants of the leases, approvals and charges that still matter.
    pub fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let leases = self.keys.values().filter_map(Key::deadline);
        let approvals = self.approvals.values().filter_map(Approval::deadline);
        leases.chain(approvals).chain(self.debits.iter().flat_map(budgets::Debit::deadlines))
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        change(&mut next);
        next
    }
}

fn after(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// Something that stands in a call's way, or that a gate may take to.
#[derive(Clone, Copy)]
enum Obstacle {
    Certain(Barrier),
    Possible(Barrier),
}

impl Obstacle {
    fn barrier(self) -> Barrier {
        let (Self::Certain(barrier) | Self::Possible(barrier)) = self;
        barrier
    }

    fn certain(self) -> Option<Barrier> {
        if let Self::Certain(barrier) = self { Some(barrier) } else { None }
    }
}
