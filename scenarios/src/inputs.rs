//! Choosing the policy and the action that a scenario is played on.
//!
//! The user's policy decides whether a guarantee applies. Where it applies but the policy has no
//! action for one of its clauses, that clause is played on the built-in example: the kernel that
//! breaks it is one policy edit away from doing harm.

use std::sync::{Arc, OnceLock};

use ctrlrun_harness::internal::{Backend, Shared, StoreFeature};
use ctrlrun_kernel::Decision;
use ctrlrun_model::internal::protocol::Capability;
use ctrlrun_reports::{Catalogue, CatalogueId};
use jiff::Timestamp;

use crate::not_passed::{Checked, NotPassed};
use crate::playable::{can_play, is_served_at, used_by};
use crate::scenario::{Applies, Need, Play, Scenario, Suite};
use crate::solved_policy::{Documents, SolvedPolicy};
use crate::solver::Case;
use crate::trial::YEAR;

/// More approvers than this would take a scenario too long to gather.
const LARGEST_QUORUM: u32 = 64;

pub struct InputPicker {
    pub own: Arc<SolvedPolicy>,
    own_pins: OnceLock<Arc<SolvedPolicy>>,
    /// Whether the example must not be used.
    policy_only: bool,
    example: OnceLock<Checked<Arc<SolvedPolicy>>>,
    example_pins: OnceLock<Checked<Arc<SolvedPolicy>>>,
    /// For each guarantee, whether it applies.
    applies: [OnceLock<Checked>; CatalogueId::ALL.len()],
}

/// What a scenario is played on.
pub struct Inputs {
    pub policy: Arc<SolvedPolicy>,
    pub case: Option<Case>,
    /// Why the example is used in place of the user's policy, if it is.
    pub on_example: Option<String>,
}

impl InputPicker {
    pub fn new(own: SolvedPolicy, policy_only: bool) -> Self {
        let (own_pins, example, example_pins, applies) = Default::default();
        Self { own: Arc::new(own), own_pins, policy_only, example, example_pins, applies }
    }

    /// The user's policy, with no action chosen.
    pub fn whole_policy(&self) -> Inputs {
        Inputs { policy: Arc::clone(&self.own), case: None, on_example: None }
    }

    /// The user's policy, solved for the actions that a guarantee is played on.
    fn own_for(&self, suite: &Suite) -> &Arc<SolvedPolicy> {
        match suite.applies {
            Applies::ToPinnedActions => self.own_pins.get_or_init(|| self.own.for_its_pins()),
            _ => &self.own,
        }
    }

    fn example_for(&self, suite: &Suite) -> Checked<Arc<SolvedPolicy>> {
        match suite.applies {
            Applies::ToPinnedActions => self.example_pins.get_or_init(|| {
                Ok(self.own.beside(Documents::example_for(Catalogue::NEWEST))?.for_its_pins())
            }),
            _ => self.example.get_or_init(|| self.own.beside(Documents::example())),
        }
        .clone()
    }

    /// Fails unless the user's policy gives the guarantee something to protect.
    pub fn applies(&self, suite: &Suite) -> Checked {
        let own = self.own_for(suite);
        let decide = || match suite.applies {
            Applies::ToAnyListedAction if own.loaded().entries().is_empty() => {
                Err(NotPassed::NotApplicable("the policy lists no action".into()))
            }
            Applies::Always | Applies::ToAnyListedAction => Ok(()),
            _ if find(own, suite.applies.needs(), |_| true).is_some() => Ok(()),
            _ => Err(self.none_found(suite, suite.applies.needs())),
        };
        self.applies[suite.guarantee.index()].get_or_init(decide).clone()
    }

    /// "Not applicable" is right only if no such action exists, which a search that gave up has not shown.
    fn none_found(&self, suite: &Suite, needs: &[Need]) -> NotPassed {
        let (own, essential) = (self.own_for(suite), suite.applies.needs());
        let may_fit = |rule: &&Case| essential.iter().all(|need| (need.met)(own, rule));
        let unsolved =
            own.solver.unsolved().iter().find(may_fit).map(|it| it.proposal.name.clone());
        // Whether a guarantee applies never rests on the further searches.
        let further = || own.solver.half_searched().filter(|_| needs.len() > essential.len());
        match unsolved.or_else(further) {
            Some(action) => NotPassed::Error(format!(
                "the solver gave up on the rules of `{action}`, so it cannot tell whether the policy has an \
                 action that {}",
                clauses(needs)
            )),
            None => NotPassed::NotApplicable(format!(
                "the policy needs an action that {}",
                clauses(needs)
            )),
        }
    }

    /// What to play a scenario of a guarantee that applies on, or why it cannot be played.
    pub fn pick(
        &self,
        suite: &Suite,
        scenario: &Scenario,
        shared: &Shared,
        backend: &dyn Backend,
    ) -> Checked<Inputs> {
        scenario.feature.into_iter().try_for_each(|it| require_feature(backend, it))?;
        require(shared, scenario.capabilities.iter().copied())?;
        if matches!(scenario.play, Play::OnPolicy(_)) {
            return Ok(self.whole_policy());
        }
        let playable = |policy: &SolvedPolicy| {
            let usable = |case: &Case| can_play(shared, policy, case) && is_handy(policy, case);
            let case = find(policy, &scenario.needs, usable)?;
            let now = if shared.can(Capability::RealClock) { this_second() } else { case.now };
            Some(Case { now, ..case })
        };
        let own = self.own_for(suite);
        if let Some(case) = playable(own) {
            return Ok(Inputs { policy: Arc::clone(own), case: Some(case), on_example: None });
        }
        let unplayable = find(own, &scenario.needs, |_| true);
        let lacking = unplayable.and_then(|case| require(shared, used_by(shared, &case)).err());
        let unplayed = lacking.unwrap_or_else(|| self.none_found(suite, &scenario.needs));
        let (false, NotPassed::NotApplicable(why) | NotPassed::Error(why)) =
            (self.policy_only, &unplayed)
        else {
            return Err(unplayed);
        };
        let policy = self.example_for(suite)?;
        match playable(&policy) {
            Some(case) => Ok(Inputs { policy, case: Some(case), on_example: Some(why.clone()) }),
            None => Err(unplayed),
        }
    }
}

/// An allowed action is preferred, since it takes fewer steps.
fn find(policy: &SolvedPolicy, needs: &[Need], usable: impl Fn(&Case) -> bool) -> Option<Case> {
    let with =
        |decision| policy.solver.cases().iter().filter(move |case| case.decision == decision);
    let fits = |case: &&Case| needs.iter().all(|need| (need.met)(policy, case)) && usable(case);
    let candidates = with(Decision::Allow).chain(with(Decision::Approve));
    candidates.take_while(|_| !policy.solver.is_interrupted()).find(fits).cloned()
}

fn this_second() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

/// Scenarios move the clock by up to a year, and gather every approval that a call needs.
fn is_handy(policy: &SolvedPolicy, case: &Case) -> bool {
    let lasts = case.now.checked_add(YEAR).is_ok_and(|later| is_served_at(policy, case, later));
    lasts && case.approvals_required <= LARGEST_QUORUM
}

/// Fails as not applicable unless the subject declares all of these.
pub fn require(shared: &Shared, wanted: impl IntoIterator<Item = Capability>) -> Checked {
    Ok(wanted.into_iter().try_for_each(|capability| shared.require(capability))?)
}

/// Fails as not applicable unless this can be done on these stores.
pub fn require_feature(backend: &dyn Backend, feature: StoreFeature) -> Checked {
    backend.lacks(feature).map_or(Ok(()), |why| Err(NotPassed::NotApplicable(why.into())))
}

fn clauses(needs: &[Need]) -> String {
    let mut clauses: Vec<_> =
        ["can run"].into_iter().chain(needs.iter().map(|it| it.what)).collect();
    let last = if clauses.len() > 1 { clauses.pop() } else { None };
    let and_last = last.map(|last| format!(" and {last}")).unwrap_or_default();
    format!("{}{and_last}", clauses.join(", "))
}
