//! How two calls meet in one process: where the first is held, and who makes the second.

use ctrlrun_harness::internal::Hold;
use ctrlrun_kernel::Decision;
use ctrlrun_model::internal::StepId;
use ctrlrun_model::internal::protocol::Identity;

use crate::guarantees::prelude::*;
use crate::names::is_literal;
use crate::playable::spare_cases;
use crate::scenario::Scenario;

const TWICE: Need = Need {
    what: "can be made twice over",
    met: |policy, case| case.room >= 2 && sibling(policy, case).is_some(),
};

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// The second call comes on another thread.
    Beside,
    /// The first call's executor makes the second.
    Inside,
}

/// A claim and a play for each way, in the order of [`Way`].
pub type Plays = [(&'static str, fn(&mut Trial, &Case) -> Checked); 2];

impl Way {
    pub fn scenario(self, [beside, inside]: Plays) -> Scenario {
        match self {
            // Each further thread may connect to the store, as a further process does.
            Self::Beside => {
                scenario("together", beside.0, beside.1).with(&[Can::Concurrent]).with_workers(3)
            }
            Self::Inside => scenario("nested", inside.0, inside.1).with(&[Can::Nested]),
        }
        .on(&[TWICE])
    }
}

fn sibling(policy: &SolvedPolicy, case: &Case) -> Option<Case> {
    policy.solver.siblings(case, 1).into_iter().find(|it| it.room >= 2)
}

/// One meeting, with two cases that nothing has touched.
pub struct Scene {
    pub way: Way,
    /// Where the first call is held.
    pub pause: Hook,
    pub own: Case,
    pub other: Case,
}

/// Gives out scenes, each on fresh keys or else on an empty store.
pub struct Stage {
    way: Way,
    case: Case,
    sibling: Option<Case>,
    spare: Vec<Case>,
}

impl Stage {
    pub fn new(t: &Trial, case: &Case, way: Way) -> Self {
        let (sibling, spare) = (sibling(&t.policy(), case), spare_cases(&t.policy(), case));
        Self { way, case: case.clone(), sibling, spare }
    }

    pub fn scene(&mut self, t: &mut Trial, pause: Hook) -> Checked<Scene> {
        let (own, other) = match (self.spare.pop(), self.spare.pop()) {
            (Some(own), Some(other)) => (own, other),
            _ => {
                t.start_over()?;
                let other = self.sibling.clone();
                (self.case.clone(), other.ok_or_else(|| NotPassed::error("no second case"))?)
            }
        };
        if pause == Hook::Identity && t.sandbox.settings().identity.is_none() {
            t.configure(Change::Identity(Identity::Remote))?;
        }
        Ok(Scene { way: self.way, pause, own, other })
    }

    /// The providers in which a call can be held. Identity comes last: it cannot be taken away.
    pub fn providers(&self, t: &Trial) -> Vec<Hook> {
        let all = [
            (Hook::Scope, Can::Scope, self.case.resource.as_deref().is_some_and(is_literal)),
            (Hook::Preconditions, Can::Preconditions, self.case.decision == Decision::Approve),
            (Hook::Identity, Can::Identity, true),
        ];
        let usable = all.into_iter().filter(|(_, needed, fits)| *fits && t.can(*needed));
        usable.filter(|_| self.way == Way::Beside).map(|(hook, ..)| hook).collect()
    }
}

impl Scene {
    /// The call, with a provider to be held in. That gives no cause to refuse it.
    fn provided(&self, attempt: Attempt) -> Attempt {
        let answer = match self.pause {
            hook if attempt.call.providers.contains(&hook) => return attempt,
            Hook::Scope => json!({"resources": [attempt.call.resource]}),
            Hook::Preconditions => json!({"of": attempt.call.resource}),
            Hook::Identity => json!(attempt.call.principal),
            _ => return attempt,
        };
        attempt.with(self.pause, answer)
    }

    /// Approvals are gathered beforehand: a driver that only nests takes no answer meanwhile.
    pub fn cleared(&self, t: &mut Trial, attempt: Attempt) -> Checked<Attempt> {
        t.cleared(self.provided(attempt))
    }

    /// The call, presenting a request of its own that nobody has answered.
    pub fn unanswered(&self, t: &mut Trial, attempt: Attempt) -> Checked<Attempt> {
        let request = t.ask(&self.provided(attempt.clone()))?;
        Ok(attempt.presenting(&request))
    }

    /// Starts a call, and returns once it is held at this hook or has ended without it.
    pub fn start(&self, t: &mut Trial, hook: Hook, attempt: Attempt) -> Checked<StepId> {
        t.start_until(hook, self.provided(attempt))
    }

    /// The step that makes the second call, while this one is held.
    pub fn host(&self, held: StepId) -> Option<StepId> {
        (self.way == Way::Inside).then_some(held)
    }

    /// Makes a second call while the first is held.
    pub fn meanwhile<'t, 'a>(
        &self,
        t: &'t mut Trial<'a>,
        held: StepId,
        attempt: Attempt,
    ) -> Checked<Outcome<'t, 'a>> {
        let id = t.perform(self.provided(attempt).inside(self.host(held)))?.id;
        if self.way == Way::Inside && t.sandbox.history().reply(id).is_none() {
            let why = "the nested call waits for the call round it, so neither can end";
            return Err(NotPassed::NotApplicable(why.into()));
        }
        Ok(t.outcome(id))
    }
}

/// Lets a held call go on to its executor, and says whether it is held there.
pub fn on_to_executor(t: &mut Trial, id: StepId) -> Checked<bool> {
    t.sandbox.let_go(id, Hold::At(Hook::Execute));
    t.sandbox.until_rest(id, None)?;
    Ok(t.sandbox.is_held(id))
}
