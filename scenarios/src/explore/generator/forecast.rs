//! Where a history will stand if the gate gives each step its usual outcome.
//!
//! The generator steers by this, and never by a subject's replies, so a seed gives every subject the
//! same steps. Nothing is judged by it: where it is wrong, a step is merely less telling.

use ctrlrun_harness::internal::Span;
use ctrlrun_harness::internal::{LEASE, Settings, Shared};
use ctrlrun_kernel::{Grant, Policy};
use ctrlrun_model::internal::protocol::Hook;
use ctrlrun_model::internal::{
    Act, Asked, Ending, Key, Operation, Phase, Setup, Shown, State, Step, StepId, Terms, Worker,
};
use jiff::Timestamp;

use crate::script::{self, CallOperation, Place, Remote, ScriptStep, setup};
use crate::solved_policy::SolvedPolicy;
use crate::trial::{Circumstances, Delegation};

pub struct Forecast<'a> {
    pub policy: &'a Policy,
    subject: &'a Shared,
    settings: Settings,
    setup: Setup,
    pub now: Timestamp,
    /// Labels stand for the ids of approvals and delegations.
    pub state: State,
    pub delegations: Vec<Delegation>,
    pub held: Vec<Held>,
    /// A number for each operation so far, which tells what it did and in which process.
    pub trail: Vec<(u64, Worker)>,
    asked: u64,
}

pub struct Held {
    pub step: ScriptStep,
    asked: Asked,
}

impl Held {
    pub fn label(&self) -> String {
        self.step.hold.iter().map(|(label, _)| label.as_str()).collect()
    }
}

impl<'a> Forecast<'a> {
    pub fn new(
        policy: &'a SolvedPolicy,
        subject: &'a Shared,
        now: Timestamp,
        verifies: bool,
    ) -> Self {
        let (state, delegations, held, trail, asked) = Default::default();
        let (settings, setup) = (policy.settings(), setup(|it| subject.can(it), verifies));
        Self {
            policy: policy.loaded(),
            subject,
            settings,
            setup,
            now,
            state,
            delegations,
            held,
            trail,
            asked,
        }
    }

    pub fn circumstances(&self) -> Circumstances<'_> {
        let Self { policy, subject, settings, now, delegations, .. } = self;
        Circumstances { policy, shared: subject, settings, now: *now, delegations }
    }

    fn request(&self, step: &ScriptStep) -> Option<Step> {
        let request = step.request(self.policy, |label| Some(label.into()))?;
        Some(Step { terms: self.circumstances().terms(&request), ..request })
    }

    pub fn terms(&self, call: &CallOperation) -> Terms {
        self.request(&call.clone().into()).map(|it| it.terms).unwrap_or_default()
    }

    pub fn key(&self, terms: &Terms) -> Option<&Key> {
        self.state.keys.get(terms.key.as_ref()?)
    }

    pub fn is_in_doubt(&self, key: &Key) -> bool {
        matches!(key.phase, Phase::InDoubt(_)) || key.may_have_lapsed(self.now)
    }

    /// Says whether the step's executor has run.
    pub fn take(&mut self, step: &ScriptStep) -> bool {
        match &step.operation {
            script::Operation::Advance(by) => {
                self.now = self.now.saturating_add(*by).unwrap_or(self.now)
            }
            script::Operation::Kill(worker) => self.held.retain(|it| it.step.worker != *worker),
            script::Operation::Finish(label) => {
                let ended: Vec<_> = self.held.extract_if(.., |it| it.label() == *label).collect();
                ended.iter().for_each(|held| self.finish(held));
            }
            _ => {}
        }
        let Some(request) = self.request(step) else { return false };
        self.asked += 1;
        let asked = Asked { id: StepId(self.asked), at: self.now, lease: LEASE, step: request };
        let started = Held { step: step.clone(), asked };
        let (has_run, is_held) = match step.place() {
            None | Some(Place::REMOTE | Place::Write(Span::Settlement, _)) => {
                let has_run = self.admit(&started);
                (has_run, has_run && step.hold.is_some())
            }
            Some(Place::Hook(Hook::Wait)) => (self.admit(&started), true),
            Some(Place::Hook(Hook::Reconcile)) => {
                self.act(&started.asked, Act::Consult);
                (false, true)
            }
            Some(_) => (false, true),
        };
        if is_held {
            self.held.push(started);
        } else if has_run {
            self.settle(&started);
        }
        has_run
    }

    fn finish(&mut self, held: &Held) {
        let has_run = match (held.step.place(), &held.step.save) {
            (Some(Place::REMOTE | Place::Write(Span::Settlement, _)), _) => true,
            (Some(Place::Hook(Hook::Wait)), Some(approval)) => {
                let woken = Act::Wake { approval, before: StepId(self.asked + 1) };
                self.act(&held.asked, woken) == Shown::Runs
            }
            _ => self.admit(held),
        };
        if has_run {
            self.settle(held);
        }
    }

    fn admit(&mut self, Held { step, asked }: &Held) -> bool {
        if asked.step.call().is_some() {
            self.reconcile(asked);
            return self.act(asked, Act::Admit { request: step.save.as_deref() }) == Shown::Runs;
        }
        let shown = self.act(asked, Act::Serve { before: StepId(self.asked + 1) });
        if let (Some((parent, grant, _)), Shown::Succeeds) = (asked.step.op.delegation(), shown) {
            let made = step.save.clone().zip(Grant::from_json(grant).ok());
            self.delegations.extend(made.map(|(id, grant)| Delegation {
                id,
                parent: parent.into(),
                grant,
            }));
        }
        shown == Shown::Runs
    }

    fn settle(&mut self, Held { step, asked }: &Held) {
        let ending =
            Ending::of(&asked.step.remote, step.operation.remote() == Some(&Remote::Resets));
        self.act(asked, Act::Settle { ending, latest: self.now });
        if asked.step.call().is_some_and(|call| call.reconcile_eagerly) {
            self.reconcile(asked);
        }
    }

    fn reconcile(&mut self, asked: &Asked) {
        let is_in_doubt = self.key(&asked.step.terms).is_some_and(|key| self.is_in_doubt(key));
        if let Some(answer) = asked.step.provided(Hook::Reconcile).filter(|_| is_in_doubt) {
            self.act(asked, Act::Consult);
            self.act(asked, Act::reconciling(answer));
        }
    }

    fn act(&mut self, asked: &Asked, act: Act) -> Shown {
        let allowed = self.state.allows(Operation { asked, act }, &self.setup);
        let Some(usual) = allowed.outcomes.into_iter().next() else { return Shown::Anything };
        self.state = usual.state;
        self.trail.push((usual.coverage.fingerprint(), asked.step.worker));
        usual.shown
    }
}
