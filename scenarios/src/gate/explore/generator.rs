//! Seeded histories for a gate: two keys, so that steps collide, and in each history a random subset
//! of the faults.

use ctrlrun_harness::internal::gate::{Gate, StoreKind};
use ctrlrun_model::internal::Mishap;

use super::play::{PAUSED, name};
use super::script::{Fate, Step, Verb};
use crate::dice::Dice;

/// The steps and faults that a gate has.
pub struct Repertoire {
    verbs: Vec<Verb>,
    mishaps: &'static [Mishap],
    fates: &'static [Fate],
    has_cap: bool,
}

impl Repertoire {
    pub fn of(gate: &Gate, mishaps: &'static [Mishap]) -> Self {
        let approval = gate.approval.as_ref();
        let verbs = [
            (Verb::Call, gate.call.is_some()),
            (Verb::Ask, approval.is_some()),
            (Verb::Approve, approval.is_some()),
            (Verb::Deny, approval.is_some_and(|it| it.deny.is_some())),
            (Verb::Present, approval.is_some_and(|it| it.present.is_some())),
        ];
        let fates: &[Fate] = match gate.store {
            StoreKind::None => &[],
            StoreKind::Sqlite => &[Fate::Held],
            StoreKind::Postgres | StoreKind::Redis => &Fate::ALL,
        };
        let verbs = verbs.into_iter().filter_map(|(verb, has)| has.then_some(verb)).collect();
        Self { verbs, mishaps, fates, has_cap: gate.cap.is_some() }
    }

    /// All that a history can do.
    pub fn names(&self) -> Vec<String> {
        let others =
            [Verb::Finish, Verb::Kill].into_iter().chain(self.has_cap.then_some(Verb::FillCap));
        (self.verbs.iter().copied().chain(others).map(name))
            .chain([PAUSED.into()])
            .chain(self.mishaps.iter().map(|it| format!("remote: {}", name(it))))
            .chain(self.fates.iter().map(|it| format!("statement: {}", name(it))))
            .collect()
    }

    /// The history with this number, whatever came before it.
    pub fn history(&self, seed: u64, number: u64) -> Vec<Step> {
        let mut dice = Dice::new(seed.rotate_left(32) ^ number);
        let [pauses, mishaps, holds, tears] = [50, 40, 50, 30].map(|odds| dice.chance(odds));
        // Each of these two costs a start of a worker.
        let (kills, fills) = (dice.chance(10), self.has_cap && dice.chance(15));
        let has = |verb| self.verbs.contains(&verb);
        let calls = has(Verb::Call) && (fills || !has(Verb::Ask) || dice.chance(50));
        let answers = [
            Verb::Ask,
            Verb::Approve,
            Verb::Approve,
            Verb::Approve,
            Verb::Deny,
            Verb::Present,
            Verb::Present,
            Verb::Present,
        ];
        let verbs: Vec<_> = if calls {
            vec![Verb::Call]
        } else {
            answers.into_iter().filter(|it| has(*it)).collect()
        };

        let mut steps = Vec::from_iter(fills.then(|| Step::new(Verb::FillCap)));
        steps.extend((!calls).then(|| Step::new(Verb::Ask)));
        for _ in 0..3 + dice.below(6) {
            let mut step = Step::new(dice.pick(&verbs).copied().unwrap_or(Verb::Finish));
            let other = if fills { 50 } else { 20 };
            [step.key, step.amount, step.worker] =
                [other, other, 50].map(|odds| 1 + usize::from(dice.chance(odds)));
            step.changed = !calls && dice.chance(15);
            step.paused = pauses && dice.chance(40);
            step.remote = dice.pick(self.mishaps).copied().filter(|_| mishaps && dice.chance(40));
            let fate = if tears && dice.chance(60) {
                dice.pick(self.fates).copied()
            } else {
                self.fates.first().copied().filter(|_| holds)
            };
            if let Some(fate) = fate.filter(|_| dice.chance(45)) {
                // Early statements are likelier to exist.
                let most = 2 + dice.below(7);
                (step.statement, step.fault) = (Some(1 + dice.below(most)), fate);
            }
            steps.push(step);
            if kills && dice.chance(25) {
                steps.push(Step { worker: step.worker, ..Step::new(Verb::Kill) });
            } else if dice.chance(15) {
                steps.push(Step::new(Verb::Finish));
            }
        }
        steps
    }
}
