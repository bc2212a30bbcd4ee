//! Choosing the policy and the action that a scenario is played on.
//!
//! The user's policy decides whether a guarantee applies. Where it applies but the policy has no
//! action for one of its clauses, that clause is played on the built-in example: the kernel that
//! breaks it is one policy edit away from doing harm.

use std::io;
use std::sync::{Arc, OnceLock};

use ctrlrun_kernel::Decision;

use crate::protocol::Capability;
use crate::scenario::{Applies, Need, Play, Scenario, Staging, Suite};
use crate::scratch::Site;
use crate::solver::Case;
use crate::stage::{Documents, Stage};
use crate::world::{Shared, YEAR};

/// More approvers than this would take a scenario too long to gather.
const LARGEST_QUORUM: u32 = 64;

pub struct Casting {
    pub own: Arc<Stage>,
    stand_in: Option<OnceLock<io::Result<Arc<Stage>>>>,
}

/// Where a scenario is played.
pub struct Part {
    pub stage: Arc<Stage>,
    pub case: Option<Case>,
    /// What the user's policy lacks, if the example stands in for it.
    pub stands_in: Option<String>,
}

impl Casting {
    pub fn new(own: Stage, policy_only: bool) -> Self {
        Self { own: Arc::new(own), stand_in: (!policy_only).then(OnceLock::new) }
    }

    /// What the user's policy would need for the guarantee to apply.
    pub fn policy_lacks(&self, suite: &Suite) -> Option<String> {
        match suite.applies {
            Applies::Always => None,
            Applies::ToAnyListedAction => {
                self.own.policy().entries().is_empty().then(|| "the policy lists no action".into())
            }
            Applies::To(needs) => {
                find(&self.own, needs, |_| true).is_none().then(|| lacking(needs))
            }
        }
    }

    /// Where to play a scenario of a guarantee that applies, or why it cannot be played.
    pub fn part(&self, scenario: &Scenario, shared: &Shared, site: &Site) -> Result<Part, String> {
        if let Some(why) = site_lacks(scenario.staging, site) {
            return Err(why.into());
        }
        let mut wanted = scenario.capabilities.iter().chain(staging_needs(scenario.staging, site));
        if let Some(missing) = wanted.find(|capability| !shared.can(**capability)) {
            return Err(driver_lacks(*missing));
        }
        let own = Arc::clone(&self.own);
        if matches!(scenario.play, Play::OnPolicy(_)) {
            return Ok(Part { stage: own, case: None, stands_in: None });
        }
        let playable = |stage: &Stage| {
            find(stage, &scenario.needs, |case| {
                shared.lacks_for(case).is_none() && is_handy(stage, case)
            })
        };
        if let Some(case) = playable(&own) {
            return Ok(Part { stage: own, case: Some(case), stands_in: None });
        }
        let unplayable = find(&own, &scenario.needs, |_| true);
        let why = unplayable.and_then(|case| shared.lacks_for(&case));
        let why = why.map_or_else(|| lacking(&scenario.needs), driver_lacks);
        let Some(stand_in) = &self.stand_in else { return Err(why) };
        let example = || Stage::new(Documents::example(), &shared.folder).map(Arc::new);
        let stage = stand_in.get_or_init(example).as_ref().map_err(|_| why.clone())?;
        match playable(stage) {
            Some(case) => {
                Ok(Part { stage: Arc::clone(stage), case: Some(case), stands_in: Some(why) })
            }
            None => Err(why),
        }
    }
}

/// An allowed action is preferred, since it takes fewer steps.
pub fn find(stage: &Stage, needs: &[Need], usable: impl Fn(&Case) -> bool) -> Option<Case> {
    let with = |decision| stage.solver.cases().iter().filter(move |case| case.decision == decision);
    let fits = |case: &&Case| needs.iter().all(|need| (need.met)(stage, case)) && usable(case);
    with(Decision::Allow).chain(with(Decision::Approve)).find(fits).cloned()
}

/// Scenarios move the clock by up to a year, and gather every approval that a call needs.
fn is_handy(stage: &Stage, case: &Case) -> bool {
    let later = case.now.checked_add(YEAR).ok().map(|at| stage.solver.evaluate(&case.proposal, at));
    let lasts = later.is_some_and(|it| it.is_ok_and(|it| it.grant_id == case.grant_id));
    lasts && case.approvals_required <= LARGEST_QUORUM
}

fn lacking(needs: &[Need]) -> String {
    let mut clauses: Vec<_> =
        ["can run"].into_iter().chain(needs.iter().map(|it| it.what)).collect();
    let last = if clauses.len() > 1 { clauses.pop() } else { None };
    let and_last = last.map(|last| format!(" and {last}")).unwrap_or_default();
    format!("the policy needs an action that {}{and_last}", clauses.join(", "))
}

pub fn driver_lacks(capability: Capability) -> String {
    format!("the driver lacks the capability `{capability}`")
}

fn site_lacks(staging: Staging, site: &Site) -> Option<&'static str> {
    match (staging, site) {
        (Staging::StoreClock, Site::Sqlite(_)) => {
            Some("it needs a store with a clock of its own: give --store-url a Postgres URL")
        }
        (Staging::Tear, Site::Sqlite(_)) => {
            Some("it needs a connection to tear: give --store-url a Postgres URL")
        }
        (Staging::Window | Staging::Tear, Site::Postgres(server)) if server.pooled => {
            Some("it needs a direct connection, and --store-url leads to a transaction pooler")
        }
        _ => None,
    }
}

fn staging_needs(staging: Staging, site: &Site) -> &'static [Capability] {
    match (staging, site) {
        (Staging::Window, Site::Sqlite(_)) => &[Capability::StoreFormat, Capability::Step],
        (Staging::Window, Site::Postgres(_)) => &[Capability::StoreFormat],
        _ => &[],
    }
}
