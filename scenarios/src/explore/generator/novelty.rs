//! How much of a history is new: how seldom each run of three operations in it has been played.

use ctrlrun_model::internal::Worker;

/// The table has this size however many histories there are. Runs that share a cell only look stale.
const CELL_BITS: u32 = 16;
/// As if each history had this many more operations, so that a short one does not win by luck.
const PADDING: u64 = 12;

pub struct Novelty(Vec<u8>);

impl Default for Novelty {
    fn default() -> Self {
        Self(vec![0; 1 << CELL_BITS])
    }
}

fn cells(trail: &[(u64, Worker)]) -> impl Iterator<Item = usize> {
    trail.windows(3).map(|run| {
        let mix = |hash: u64, part: u64| {
            (hash.rotate_left(23) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let changes_process = u64::from(run[1].1 != run[2].1);
        (run.iter().map(|it| it.0).fold(changes_process, mix) >> (u64::BITS - CELL_BITS)) as usize
    })
}

impl Novelty {
    pub fn of(&self, trail: &[(u64, Worker)]) -> u64 {
        let mut distinct: Vec<_> = cells(trail).collect();
        distinct.sort_unstable();
        distinct.dedup();
        let sum: u64 = distinct.iter().map(|cell| 1_000_000 / (1 + u64::from(self.0[*cell]))).sum();
        sum / (trail.len() as u64 + PADDING)
    }

    pub fn record(&mut self, trail: &[(u64, Worker)]) {
        cells(trail).for_each(|cell| self.0[cell] = self.0[cell].saturating_add(1));
    }
}
