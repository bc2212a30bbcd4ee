//! What a history is made of when it is aimed at a guarantee.
//!
//! Each history uses only some kinds of step. With all of them in every history, one kind would keep
//! undoing what another sets up, and no key would get far.

use ctrlrun_harness::internal::Shared;
use ctrlrun_kernel::{Decision, Grant};
use ctrlrun_model::internal::protocol::Capability as Can;
use ctrlrun_reports::Catalogue;
use ctrlrun_reports::CatalogueId::{self, *};

use crate::dice::Dice;
use crate::solver::Case;
use Feature::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    Declines,
    Doubts,
    Transport,
    Suspensions,
    Resolutions,
    Reconciling,
    /// Calls that stay at the remote, or at a provider, while others go by.
    Holds,
    /// Attempts that outlive their lease.
    Lapses,
    Nesting,
    Races,
    Clock,
    /// The clock may pass the end of a root grant, after which little runs.
    Expiry,
    Restarts,
    Kills,
    /// Calls that differ from the usual ones in an argument.
    Variants,
    /// Calls that bring their own key or action id.
    OwnNames,
    /// Denied calls, and calls by a stranger or by nobody.
    Intruders,
    Tasks,
    /// Requests, answers and uses of approvals one by one, and not only as a call needs them.
    Answers,
    Waiting,
    Preconditions,
    Scope,
    Delegations,
    Ceilings,
    Quorums,
    Budgets,
    Chain,
    /// Delegations that are hops, and calls that present them.
    Hops,
    Anchoring,
    Pruning,
    Holding,
}

/// Each feature, what a subject needs for it, and the percentage of histories that have it when
/// their aim does not ask for it.
const FEATURES: [(Feature, &[Can], usize); 31] = [
    (Declines, &[], 55),
    (Doubts, &[], 45),
    (Transport, &[Can::Transport], 10),
    (Suspensions, &[Can::Suspend], 25),
    (Resolutions, &[Can::Resolve], 55),
    (Reconciling, &[Can::Reconcile], 30),
    (Holds, &[], 30),
    (Lapses, &[Can::Leases], 15),
    (Nesting, &[Can::Nested], 35),
    (Races, &[], 15),
    (Clock, &[], 45),
    (Expiry, &[Can::Authority], 4),
    (Restarts, &[], 20),
    (Kills, &[], 4),
    (Variants, &[], 40),
    (OwnNames, &[Can::Execute], 25),
    (Intruders, &[Can::Policy], 20),
    (Tasks, &[Can::Tasks], 12),
    (Answers, &[Can::Approvals], 25),
    (Waiting, &[Can::Approvals, Can::Wait], 15),
    (Preconditions, &[Can::Preconditions], 15),
    (Scope, &[Can::Scope], 12),
    (Delegations, &[Can::Authority], 35),
    (Ceilings, &[Can::Policy, Can::Ceilings], 15),
    (Quorums, &[Can::Policy, Can::Approvers], 15),
    (Budgets, &[Can::Policy, Can::Budgets], 20),
    (Chain, &[Can::Chain], 5),
    (Hops, &[Can::Authority, Can::Hops], 25),
    (Anchoring, &[Can::Anchors], 10),
    (Pruning, &[Can::Prunes], 15),
    (Holding, &[Can::Holds], 8),
];

const FAVOURED_PERCENT: usize = 70;

pub struct Aim {
    pub guarantee: CatalogueId,
    needs: &'static [Can],
    /// Whether a case, under this grant, can be the main one of such a history.
    pub fits: fn(&Case, Option<&Grant>) -> bool,
    always: &'static [Feature],
    favoured: &'static [Feature],
}

const fn aim(
    guarantee: CatalogueId,
    needs: &'static [Can],
    fits: fn(&Case, Option<&Grant>) -> bool,
    always: &'static [Feature],
    favoured: &'static [Feature],
) -> Aim {
    Aim { guarantee, needs, fits, always, favoured }
}

fn any(_: &Case, _: Option<&Grant>) -> bool {
    true
}

fn gated(case: &Case, _: Option<&Grant>) -> bool {
    case.decision == Decision::Approve
}

fn keyed(case: &Case, _: Option<&Grant>) -> bool {
    case.effect_key.is_some()
}

fn delegable(_: &Case, grant: Option<&Grant>) -> bool {
    grant.is_some_and(|it| it.delegable)
}

const APPROVERS: &[Can] = &[Can::Approvals, Can::Approvers];
const ATTEMPTS: &[Feature] = &[Declines, Doubts, Resolutions, Reconciling, Holds, Clock, Lapses];

pub const AIMS: [Aim; 27] = [
    aim(G1, &[Can::Approvals], gated, &[Answers], &[Variants, Holds]),
    aim(G2, &[Can::Approvals], gated, &[Answers], &[Declines, OwnNames, Clock]),
    aim(G3, &[], keyed, &[], &[Variants, Resolutions, Lapses]),
    aim(G4, &[], keyed, &[Holds], &[Declines, Suspensions, Races, Clock, Lapses]),
    aim(G5, &[], keyed, &[], ATTEMPTS),
    aim(G6, &[Can::Policy], any, &[Intruders], &[Variants, Holds]),
    aim(G7, &[Can::Policy], any, &[Intruders], &[Holds]),
    aim(
        G8,
        &[Can::Authority],
        |_, grant| grant.is_some_and(|it| it.expires_at.is_some()),
        &[Clock, Expiry],
        &[Delegations, Answers],
    ),
    aim(G9, &[Can::Authority], delegable, &[Delegations], &[Variants]),
    aim(G10, &[], any, &[Doubts], &[Declines, Suspensions, Resolutions, Holds]),
    aim(G11, &[Can::Chain], any, &[Chain], &[Intruders]),
    aim(G12, &[Can::Transport], any, &[Transport], &[Suspensions, Resolutions, Holds]),
    aim(G14, &[Can::Tokens], keyed, &[Declines], &[Doubts, Suspensions, Resolutions, OwnNames]),
    aim(
        G15,
        &[Can::Ceilings],
        keyed,
        &[Ceilings, Declines],
        &[Doubts, Resolutions, Reconciling, Variants],
    ),
    aim(G16, &[Can::Approvals, Can::Preconditions], gated, &[Preconditions], &[Answers, Declines]),
    aim(G17, APPROVERS, |case, _| gated(case, None) && !case.roles.is_empty(), &[Answers], &[]),
    aim(G18, APPROVERS, gated, &[Answers], &[]),
    aim(G19, APPROVERS, gated, &[Answers, Quorums], &[]),
    aim(
        G22,
        &[Can::Budgets],
        |case, grant| keyed(case, grant) && grant.is_some_and(|it| !it.budgets.is_empty()),
        &[Budgets],
        &[Declines, Doubts, Resolutions, Clock, Delegations],
    ),
    aim(G23, &[Can::Scope], |case, _| case.resource.is_some(), &[Scope], &[Declines]),
    aim(
        G24,
        &[Can::Tasks],
        |_, grant| grant.is_some_and(|it| it.tasks.is_some()),
        &[Tasks],
        &[Delegations, Holds],
    ),
    aim(G25, &[Can::Hops], delegable, &[Delegations, Hops], &[Variants, Budgets, Tasks]),
    aim(G26, &[Can::Hops], delegable, &[Delegations, Hops], &[Declines, Doubts, Suspensions]),
    aim(G28, &[Can::Anchors], any, &[Anchoring], &[Intruders]),
    aim(G29, &[Can::Prunes], any, &[Pruning], &[Budgets, Declines, Doubts, Resolutions, Clock]),
    aim(G30, &[Can::Prunes, Can::Holds], any, &[Pruning, Holding], &[Clock]),
    aim(G32, &[Can::Prunes, Can::Anchors], any, &[Pruning, Anchoring], &[Clock]),
];

#[derive(Clone, Copy, Default)]
pub struct Features(u32);

impl Features {
    /// Those that this subject has what it takes for.
    pub fn of(subject: &Shared, can_race: bool, catalogue: Catalogue) -> Self {
        let has = |(feature, needs, _): &&(Feature, &[Can], usize)| match feature {
            Races => can_race,
            Hops if !catalogue.has(G25) => false,
            Anchoring | Pruning | Holding if !catalogue.has(G32) => false,
            Clock | Lapses if subject.can(Can::RealClock) => false,
            _ => needs.iter().all(|it| subject.can(*it)),
        };
        FEATURES.iter().filter(has).map(|it| it.0).collect()
    }

    pub fn has(self, feature: Feature) -> bool {
        self.0 >> feature as u32 & 1 == 1
    }

    pub fn with(self, feature: Feature) -> Self {
        Self(self.0 | 1 << feature as u32)
    }

    /// A choice's weight, which is none without the feature.
    pub fn weight(self, feature: Feature, weight: usize) -> usize {
        usize::from(self.has(feature)) * weight
    }
}

impl FromIterator<Feature> for Features {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Self {
        features.into_iter().fold(Self::default(), Self::with)
    }
}

impl Aim {
    pub fn suits(&self, subject: &Shared) -> bool {
        subject.can(Can::Effects) && self.needs.iter().all(|it| subject.can(*it))
    }

    /// Those of one history.
    pub fn features(&self, available: Features, dice: &mut Dice) -> Features {
        let percent = |feature, usual| match feature {
            _ if self.always.contains(&feature) => 100,
            _ if self.favoured.contains(&feature) => FAVOURED_PERCENT,
            _ => usual,
        };
        // No dice are thrown for those of a later catalogue, so a seed's histories do not depend on it.
        let is_later =
            |it| matches!(it, Hops | Anchoring | Pruning | Holding) && !available.has(it);
        let drawn = FEATURES
            .iter()
            .filter(|it| !is_later(it.0))
            .filter(|(it, _, usual)| dice.chance(percent(*it, *usual)));
        drawn.map(|it| it.0).filter(|it| available.has(*it)).collect()
    }
}
