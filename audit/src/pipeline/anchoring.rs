//! Shows a store's anchors to their provider. The verdict on each is the kernel's own.

use std::collections::HashSet;

use ctrlrun_kernel::internal::anchors::{Evidence, Place, judge, time_to_store};
use ctrlrun_kernel::retention::{Anchor, AnchorKind, AnchorProvider, AnchorReport};
use ctrlrun_kernel::store::Head;
use ctrlrun_kernel::{BoxError, Digest};
use jiff::Timestamp;

use crate::facts::retention::Retention;
use crate::rules::retention::Recomputed;

/// What a provider has listed.
pub struct Listing<'a> {
    provider: &'a dyn AnchorProvider,
    latest: Option<i64>,
    pub anchors: Vec<Anchor>,
}

impl<'a> Listing<'a> {
    /// Take it before the store is read, so that the snapshot has every row that it names.
    pub fn take(provider: &'a dyn AnchorProvider) -> Result<Self, BoxError> {
        let latest = provider.latest()?.map(|(seq, _)| seq);
        let anchors = provider.since(0)?;
        std::thread::sleep(time_to_store(&anchors));
        Ok(Self { provider, latest, anchors })
    }

    /// Adds the anchors that a live store has had made between the listing and the snapshot.
    pub fn catch_up(mut self, retention: &Retention) -> Result<Self, BoxError> {
        let listed: HashSet<_> = self.anchors.iter().map(|it| &it.token).collect();
        let stored = retention.anchors.iter().map(|it| &it.token);
        let new: HashSet<_> = stored.filter(|token| !listed.contains(token)).collect();
        if !new.is_empty() {
            let again = self.provider.since(0)?;
            self.anchors.extend(again.into_iter().filter(|it| new.contains(&it.token)));
        }
        Ok(self)
    }

    /// `hashes` are those of the anchored receipts, and the chain is whole before `first_break`.
    pub fn judge(
        &self,
        retention: &Retention,
        hashes: &Recomputed,
        first_break: Option<i64>,
    ) -> Result<AnchorReport, BoxError> {
        let text = |hash: Option<Digest>| hash.map(|hash| hash.to_string());
        let stored = retention.anchors.iter().map(|it| {
            let kind = if it.is_checkpoint { AnchorKind::Checkpoint } else { AnchorKind::Interval };
            let hash = text(it.place.hash).unwrap_or_default();
            Anchor::new(it.place.seq, hash, &it.token, kind, Timestamp::UNIX_EPOCH)
        });
        let checkpoint = (retention.checkpoint)
            .map(|(place, _)| Head { seq: place.seq, hash: text(place.hash).unwrap_or_default() });
        let places = hashes.iter().map(|(&seq, hash)| Place {
            seq,
            hash: text(*hash),
            first_break: first_break.filter(|at| *at <= seq),
        });
        let (stored, places) = (Vec::from_iter(stored), Vec::from_iter(places));
        let evidence =
            Evidence { stored: &stored, checkpoint: checkpoint.as_ref(), places: &places };
        judge(evidence, (&self.anchors, self.latest), i64::MAX, self.provider)
    }
}
