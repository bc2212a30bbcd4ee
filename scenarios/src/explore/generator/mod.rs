//! The generator: seeded histories on a policy, made of the steps that a subject declares.

mod aims;
mod approvals;
mod calls;
mod delegations;
mod draft;
mod forecast;
mod limits;
mod novelty;
mod races;
mod repertoire;
mod stories;
mod upkeep;

use std::sync::Arc;

use ctrlrun_harness::internal::Shared;
use ctrlrun_kernel::Decision;
use ctrlrun_model::internal::Worker;
use ctrlrun_model::internal::protocol::Capability;
use ctrlrun_reports::{Catalogue, CatalogueId};
use jiff::Timestamp;

use super::policies::Policies;
use crate::dice::Dice;
use crate::not_passed::Checked;
use crate::script::{Judge, Plan};
use crate::solved_policy::{Overrides, SolvedPolicy};
use aims::{AIMS, Aim, Feature, Features};
use draft::Draft;
pub use draft::PROCESSES;
use forecast::Forecast;
use novelty::Novelty;
use repertoire::Repertoire;

/// How many histories are drafted for each that is played, which is the one with the most that is new.
const DRAFTS: usize = 2;
/// A kernel may take longer to load a policy than to play a history on it.
pub const BATCH: usize = 3;

pub struct Generator<'a> {
    policies: &'a Policies,
    subject: &'a Shared,
    repertoire: Repertoire<'a>,
    available: Features,
    /// With the places of the cases that fit each.
    aims: Vec<(&'static Aim, Vec<usize>)>,
    dice: Dice,
    novelty: Novelty,
    batches: usize,
}

/// What the histories of one batch have in common.
struct Theme {
    aim: &'static Aim,
    /// The place of the case that most of their calls are like.
    main: usize,
    overrides: Overrides,
    policy: Arc<SolvedPolicy>,
}

impl<'a> Generator<'a> {
    /// Aims in turn at each wanted guarantee that the policy and the subject give it the means to try.
    pub fn new(
        policies: &'a Policies,
        subject: &'a Shared,
        (can_race, catalogue): (bool, Catalogue),
        is_wanted: impl Fn(CatalogueId) -> bool,
        seed: u64,
    ) -> Self {
        let repertoire = Repertoire::new(&policies.own, subject);
        let fitting = |aim: &'static Aim| {
            let cases = repertoire.cases.iter().enumerate();
            let cases = cases.filter(|(_, case)| (aim.fits)(case, policies.own.grant(case)));
            (aim, cases.map(|(at, _)| at).collect::<Vec<_>>())
        };
        let aims = AIMS.iter().filter(|aim| is_wanted(aim.guarantee) && aim.suits(subject));
        Self {
            policies,
            subject,
            aims: aims.map(fitting).filter(|(_, cases)| !cases.is_empty()).collect(),
            repertoire,
            available: Features::of(subject, can_race, catalogue),
            dice: Dice::new(seed),
            novelty: Novelty::default(),
            batches: 0,
        }
    }

    pub fn guarantees(&self) -> Vec<CatalogueId> {
        self.aims.iter().map(|(aim, _)| aim.guarantee).collect()
    }

    /// The next few histories, which share a policy. None if it has nothing to aim at.
    pub fn next(&mut self) -> Option<Checked<Vec<Plan>>> {
        let aim = self.batches.checked_rem(self.aims.len())?;
        self.batches += 1;
        Some(self.theme(aim).map(|theme| (0..BATCH).filter_map(|_| self.newest(&theme)).collect()))
    }

    fn theme(&mut self, aim: usize) -> Checked<Theme> {
        let Self { policies, repertoire, dice, .. } = self;
        let (aim, fitting) = &self.aims[aim];
        let features = aim.features(self.available, dice);
        let weighed = |at: &usize| {
            let case = repertoire.cases[*at];
            let is_direct = case.decision == Decision::Allow && !features.has(Feature::Answers);
            let is_delegable = policies.own.grant(case).is_some_and(|it| it.delegable);
            let assets = [is_direct, is_delegable, case.effect_key.is_some()];
            (1 << assets.into_iter().filter(|it| *it).count(), *at)
        };
        let main = dice.weighted(fitting.iter().map(weighed)).unwrap_or_default();
        let overrides = limits::lowered(&policies.own, repertoire.cases[main], features, dice);
        Ok(Theme { aim, main, policy: policies.with(&overrides)?, overrides })
    }

    fn newest(&mut self, theme: &Theme) -> Option<Plan> {
        let drafts: Vec<_> = (0..DRAFTS).map(|_| self.draft(theme)).collect();
        let (plan, trail) = drafts.into_iter().max_by_key(|(_, trail)| self.novelty.of(trail))?;
        self.novelty.record(&trail);
        Some(plan)
    }

    fn draft(
        &mut self,
        Theme { aim, main, overrides, policy }: &Theme,
    ) -> (Plan, Vec<(u64, Worker)>) {
        let Self { subject, repertoire, dice, .. } = self;
        let (case, mut features) = (repertoire.cases[*main], aim.features(self.available, dice));
        if !overrides.grants.is_empty() {
            features = features.with(Feature::Budgets);
        }
        let is_plain =
            case.roles.is_empty() && case.approvals_required == 1 && overrides.actions.is_empty();
        let may_trust = is_plain && aim.guarantee != CatalogueId::G18;
        let verifies_approvers =
            subject.can(Capability::Approvers) && !(may_trust && dice.chance(30));
        let now = (!subject.can(Capability::RealClock)).then_some(case.now);
        let forecast =
            Forecast::new(policy, subject, now.unwrap_or_else(Timestamp::now), verifies_approvers);
        let draft =
            Draft::new(repertoire, *main, subject, features, forecast, verifies_approvers, dice);
        let (steps, trail) = draft.complete();
        (
            Plan {
                now,
                overrides: overrides.clone(),
                verifies_approvers,
                judge: Judge::Model,
                steps,
            },
            trail,
        )
    }
}
