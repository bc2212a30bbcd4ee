//! Seeded choices that are the same on every machine.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

/// Only the generator's raw output is used: `rand` promises that, and not its distributions.
pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.0.next_u64() % bound.max(1) as u64) as usize
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        self.weighted(choices.into_iter().map(|choice| (1, choice)))
    }

    pub fn weighted<T>(&mut self, choices: impl IntoIterator<Item = (usize, T)>) -> Option<T> {
        let choices: Vec<_> = choices.into_iter().collect();
        let (point, mut passed) = (self.below(choices.iter().map(|it| it.0).sum()), 0);
        choices.into_iter().find_map(|(weight, choice)| {
            passed += weight;
            (point < passed).then_some(choice)
        })
    }
}
