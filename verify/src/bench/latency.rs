//! A histogram of latencies, of fixed size and exact to 1 part in 64.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Each doubling is split into `1 << BITS` buckets.
const BITS: u32 = 6;

#[derive(Serialize, Deserialize)]
pub struct Latencies(Vec<AtomicU64>);

impl Default for Latencies {
    fn default() -> Self {
        Latencies((0..=bucket(u64::MAX)).map(|_| AtomicU64::new(0)).collect())
    }
}

fn bucket(nanos: u64) -> usize {
    let shift = nanos.max(1).ilog2().saturating_sub(BITS);
    ((shift as usize) << BITS) + (nanos >> shift) as usize
}

/// The largest value in a bucket, so that no percentile is flattered.
fn ceiling(bucket: usize) -> u64 {
    let shift = (bucket >> BITS).saturating_sub(1);
    let leading = (bucket - (shift << BITS)) as u64;
    (leading << shift) | ((1 << shift) - 1)
}

impl Latencies {
    pub fn record(&self, latency: Duration) {
        self.0[bucket(latency.as_nanos().try_into().unwrap_or(u64::MAX))].fetch_add(1, Relaxed);
    }

    pub fn add(&self, other: &Latencies) {
        for (ours, theirs) in self.0.iter().zip(&other.0) {
            ours.fetch_add(theirs.load(Relaxed), Relaxed);
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// The latency that this many in a thousand did not exceed.
    pub fn per_mille(&self, share: u64) -> Duration {
        let (rank, mut seen) = ((self.count() * share).div_ceil(1000), 0);
        let index = self.0.iter().position(|count| {
            seen += count.load(Relaxed);
            seen >= rank
        });
        Duration::from_nanos(index.map_or(0, ceiling))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_never_below_its_value_and_barely_above() {
        for nanos in (0..5000).chain((13..64).map(|bit| (1 << bit) + 12_345)).chain([u64::MAX]) {
            let excess = ceiling(bucket(nanos)).checked_sub(nanos).unwrap();
            assert!(excess <= nanos / 64, "{nanos}");
        }
    }

    #[test]
    fn percentiles_are_by_rank() {
        let (latencies, slow) = (Latencies::default(), Latencies::default());
        (0..990).for_each(|_| latencies.record(Duration::from_nanos(10)));
        (0..10).for_each(|extra| slow.record(Duration::from_nanos(100 + extra)));
        latencies.add(&slow);
        assert_eq!(
            [500, 990, 999].map(|share| latencies.per_mille(share).as_nanos()),
            [10, 10, 108]
        );
    }
}
