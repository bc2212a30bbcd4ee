//! Which of the solver's cases a subject can play, and how many more there are like one.

use ctrlrun_harness::internal::Shared;
use ctrlrun_kernel::Decision;
use ctrlrun_model::internal::protocol::Capability;
use jiff::{SignedDuration, Timestamp};

use crate::solved_policy::SolvedPolicy;
use crate::solver::Case;

pub fn is_served_at(policy: &SolvedPolicy, case: &Case, at: Timestamp) -> bool {
    policy.solver.evaluate(&case.proposal, at).is_ok_and(|it| it.grant_id == case.grant_id)
}

/// Whether the case's grant serves it by the real clock, for as long as a scenario lasts.
pub fn runs_today(policy: &SolvedPolicy, case: &Case) -> bool {
    let now = Timestamp::now();
    [now, now + SignedDuration::from_hours(1)].into_iter().all(|at| is_served_at(policy, case, at))
}

/// What a subject needs to make this call and have it run.
pub fn used_by(shared: &Shared, case: &Case) -> impl Iterator<Item = Capability> + use<> {
    let (gated, has_policy) = (case.decision == Decision::Approve, shared.can(Capability::Policy));
    let uses = [
        (Capability::Policy, gated || case.effect_key.is_none()),
        (Capability::Approvals, gated),
        (Capability::Approvers, gated && case.approvals_required > 1),
        (Capability::Authority, case.grant_id.is_some() && has_policy),
        (Capability::Tasks, case.proposal.task.is_some() && has_policy),
    ];
    uses.into_iter().filter_map(|(capability, used)| used.then_some(capability))
}

pub fn can_play(shared: &Shared, policy: &SolvedPolicy, case: &Case) -> bool {
    let needs_today = shared.can(Capability::RealClock) && shared.can(Capability::Authority);
    used_by(shared, case).all(|it| shared.can(it)) && (!needs_today || runs_today(policy, case))
}

/// Cases like this one under other keys, which all fit its budgets several times over.
pub fn spare_cases(policy: &SolvedPolicy, case: &Case) -> Vec<Case> {
    const MOST: usize = 24;
    let roomy = |case: &Case| case.room >= 4 * MOST as u64;
    let siblings = if roomy(case) { policy.solver.siblings(case, MOST) } else { Vec::new() };
    siblings.into_iter().filter(roomy).collect()
}
