//! Charges, and the room that they leave.

use jiff::{SignedDuration, Timestamp};

use super::Obstacle::{self, Certain, Possible};
use super::{Barrier, Coverage, Phase, Setup, State, Transition, after};
use crate::step::StepId;
use crate::terms::{Charge, GrantTerms};

/// What one attempt was charged under one grant.
#[derive(Clone, Debug, PartialEq)]
pub struct Debit {
    call: StepId,
    key: String,
    at: Timestamp,
    grant: String,
    metric: String,
    amount: u64,
    windows: Vec<SignedDuration>,
    /// It was released, and the attempt may have acted after all.
    may_be_restored: bool,
    /// A prune may have deleted its row.
    may_be_pruned: bool,
}

impl Debit {
    pub fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        self.windows.iter().map(|window| after(self.at, *window))
    }
}

/// The sums of one budget, each of which takes in the one before.
#[derive(Default)]
struct Sums {
    in_window: u128,
    with_unresolved: u128,
    /// With all that a gate is free to count.
    at_most: u128,
    /// Beside those.
    released: u128,
    aged: u128,
}

impl State {
    fn sums(&self, grant: &str, budget: &Charge, now: Timestamp, error: SignedDuration) -> Sums {
        let mut sums = Sums::default();
        for debit in self.debits.iter().filter(|it| it.grant == grant && it.metric == budget.metric)
        {
            let key = self.keys.get(&debit.key).filter(|key| key.holder == debit.call);
            let phase = key.map(|key| &key.phase).filter(|it| !matches!(it, Phase::Failed { .. }));
            let (age, amount) = (now.duration_since(debit.at), u128::from(debit.amount));
            let (is_in, may_be_in) = (age + error <= budget.window, age - error <= budget.window);
            let counted: &mut [_] = match phase {
                _ if debit.may_be_restored => &mut [&mut sums.at_most],
                None => &mut [&mut sums.released],
                Some(_) if is_in => {
                    &mut [&mut sums.in_window, &mut sums.with_unresolved, &mut sums.at_most]
                }
                Some(Phase::InDoubt(_)) => &mut [&mut sums.with_unresolved, &mut sums.at_most],
                Some(Phase::Committed) if !may_be_in => &mut [&mut sums.aged],
                Some(_) => &mut [&mut sums.at_most],
            };
            counted.iter_mut().for_each(|sum| **sum += amount);
        }
        sums
    }

    /// How much more a budget is sure to have room for.
    pub fn room(&self, grant: &str, budget: &Charge, now: Timestamp) -> u64 {
        let spent = self.sums(grant, budget, now, SignedDuration::ZERO).at_most;
        budget.limit.saturating_sub(spent.try_into().unwrap_or(u64::MAX))
    }

    /// What keeps a call from being charged to this chain, and what charging it would show.
    pub(super) fn weigh(
        &self,
        chain: &[GrantTerms],
        now: Timestamp,
        setup: &Setup,
    ) -> (Vec<Obstacle>, Coverage) {
        let (mut obstacles, mut coverage) = (Vec::new(), Coverage::default());
        for grant in chain {
            for budget in &grant.charges {
                let sums = self.sums(&grant.id, budget, now, setup.clock_error);
                let (amount, limit) = (u128::from(budget.amount), u128::from(budget.limit));
                let is_over = |sum| sum + amount > limit;
                if is_over(sums.in_window) {
                    obstacles.push(Certain(Barrier::OverBudget));
                } else if is_over(sums.with_unresolved) {
                    obstacles.push(Certain(Barrier::UnresolvedCharge));
                } else if is_over(sums.at_most) {
                    obstacles.push(Possible(Barrier::OverBudget));
                }
                coverage = (coverage | Transition::Charged)
                    .when(sums.in_window + amount == limit, Transition::ChargedToLimit)
                    .when(is_over(sums.in_window + sums.released), Transition::AfterRelease)
                    .when(is_over(sums.in_window + sums.aged), Transition::AfterWindow);
            }
        }
        (obstacles, coverage)
    }

    /// Budgets with one metric share a debit, whatever their windows.
    pub(super) fn charge(&mut self, chain: &[GrantTerms], call: StepId, key: &str, at: Timestamp) {
        for grant in chain {
            for (place, Charge { metric, amount, .. }) in grant.charges.iter().enumerate() {
                let alike = |other: &&Charge| other.metric == *metric;
                if grant.charges[..place].iter().any(|other| alike(&other)) {
                    continue;
                }
                self.debits.push(Debit {
                    call,
                    key: key.into(),
                    at,
                    grant: grant.id.clone(),
                    metric: metric.clone(),
                    amount: *amount,
                    windows: grant.charges.iter().filter(alike).map(|it| it.window).collect(),
                    may_be_restored: false,
                    may_be_pruned: false,
                });
            }
        }
    }

    /// What the charges of these keys put in the way of a prune whose window starts at `edge`.
    pub(super) fn weigh_prune(
        &self,
        keys: &[String],
        edge: Timestamp,
        setup: &Setup,
    ) -> impl Iterator<Item = Option<Obstacle>> {
        let debits = self.debits.iter().filter(|debit| keys.contains(&debit.key));
        debits.map(move |debit| {
            let key = self.keys.get(&debit.key)?;
            let (age, error) = (edge.duration_since(debit.at), setup.clock_error);
            let (must_count, may_count) = match key.phase {
                Phase::Failed { .. } => (false, false),
                Phase::Committed => (age < -error, age <= error),
                _ => (true, true),
            };
            // Gates differ in what a late report does to a key.
            let is_clear = key.closed_by.is_none() && !debit.may_be_restored;
            let is_current = key.holder == debit.call && !debit.may_be_pruned;
            match () {
                () if must_count && is_clear && is_current => Some(Certain(Barrier::ChargeCounts)),
                () if may_count || !is_clear => Some(Possible(Barrier::ChargeCounts)),
                () => None,
            }
        })
    }

    /// They are still summed: a prune with a fair window takes none that counts.
    pub(super) fn prune_charges(&mut self, keys: &[String]) {
        let pruned = self.debits.iter_mut().filter(|debit| keys.contains(&debit.key));
        pruned.for_each(|debit| debit.may_be_pruned = true);
    }

    /// No guarantee says whether an attempt that was released, and then heard of, is charged again.
    pub(super) fn may_restore(&mut self, call: StepId) {
        let own = self.debits.iter_mut().filter(|debit| debit.call == call);
        own.for_each(|debit| debit.may_be_restored = true);
    }
}
