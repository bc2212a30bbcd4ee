//! Anchors, prunes and holds, among the calls.

use ctrlrun_model::internal::protocol::Capability;

use super::aims::Feature::*;
use super::draft::Draft;
use crate::script::Operation;
use crate::trial::{Upkeep, YEAR};

/// That of the budgets which delegations are given.
const SHORTEST_WINDOW: u64 = 7200;

impl Draft<'_> {
    /// How often the next move is one of these.
    pub fn upkeep_weight(&self) -> usize {
        [Anchoring, Pruning, Holding].into_iter().map(|it| self.features.weight(it, 7)).sum()
    }

    pub fn upkeep(&mut self) -> Option<()> {
        let (features, retention) = (self.features, &self.forecast.state.retention);
        // Most calls leave one receipt, and the few places beyond the last are worth trying too.
        let (first, calls) = (retention.pruned_through.max(1), self.calls_so_far() as i64);
        let place = first + self.dice.below((calls - first).max(0) as usize + 1) as i64;
        let placed =
            retention.holds.iter().map(|(id, (_, is_live))| (1 + 4 * *is_live as usize, id));
        let placed = self.dice.weighted(placed).cloned();
        let choices = [
            (features.weight(Anchoring, 4), Upkeep::Anchor),
            (features.weight(Anchoring, 2), Upkeep::CheckAnchors),
            (features.weight(Pruning, 7), self.prune(place)),
            (features.weight(Holding, 3), self.new_hold(place)),
            (if placed.is_some() { 4 } else { 0 }, Upkeep::ReleaseHold(placed.unwrap_or_default())),
        ];
        let upkeep = self.dice.weighted(choices).filter(|_| calls > 1)?;
        if matches!(upkeep, Upkeep::Prune { .. }) && self.uses(Clock, 25) {
            self.advance_by(YEAR);
        }
        self.send(Operation::Upkeep(upkeep).into());
        Some(())
    }

    /// Its window is longer than every budget's, so it must free none.
    fn prune(&self, through: i64) -> Upkeep {
        let grants = self.forecast.policy.authority().into_iter().flat_map(|it| it.grants());
        let windows = grants.flat_map(|it| &it.grant.budgets).map(|it| it.window.as_secs());
        let longest = windows.fold(SHORTEST_WINDOW, |most, it| most.max(it.unsigned_abs()));
        Upkeep::Prune { through, older_than_seconds: longest + 1 }
    }

    fn new_hold(&mut self, from: i64) -> Upkeep {
        let to = self.dice.pick([None, Some(from), Some(from + 2)]).flatten();
        Upkeep::PlaceHold { id: self.label("hold"), from, to }
    }

    /// What a prune or an anchor has done wrong shows only in a check.
    pub fn check_upkeep(&mut self) {
        if self.features.has(Pruning) && self.subject.can(Capability::Chain) {
            self.send(Operation::CheckChain.into());
        }
        if self.features.has(Anchoring) {
            self.send(Operation::Upkeep(Upkeep::CheckAnchors).into());
        }
    }
}
