//! Whoever keeps anchors outside the store.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use jiff::Timestamp;

use crate::gate::limits;
use crate::names::spelled;
use crate::store::Head;
use crate::{BoxError, Error, time};

spelled! {
    /// Why an anchor was made.
    #[non_exhaustive]
    AnchorKind {
        /// By a prune, for the last receipt that it deletes.
        Checkpoint = "checkpoint",
        /// For the head of the chain.
        Interval = "interval",
    }
}

/// A place in the chain that a provider vouches for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Anchor {
    /// The receipt's `seq`.
    pub seq: i64,
    /// Its hash.
    pub hash: String,
    /// The provider's name for the anchor.
    pub token: String,
    /// Why it was made.
    pub kind: AnchorKind,
    /// When, by the provider's clock.
    pub at: Timestamp,
}

impl Anchor {
    /// An anchor, as a provider lists it.
    pub fn new(
        seq: i64,
        hash: impl Into<String>,
        token: impl Into<String>,
        kind: AnchorKind,
        at: Timestamp,
    ) -> Self {
        Self { seq, hash: hash.into(), token: token.into(), kind, at: time::to_micros(at) }
    }

    pub(super) fn is_checkpoint_of(&self, place: &Head) -> bool {
        self.kind == AnchorKind::Checkpoint && (self.seq, &self.hash) == (place.seq, &place.hash)
    }
}

/// A record of anchors that the store's writers cannot change. All who share a store use the same.
pub trait AnchorProvider: Send + Sync {
    /// Records a pair, and gives a token that no other anchor has, with the provider's own time.
    fn make(&self, seq: i64, hash: &str, kind: AnchorKind)
    -> Result<(String, Timestamp), BoxError>;

    /// Whether it still vouches for the pair under this token.
    fn check(&self, seq: i64, hash: &str, token: &str) -> Result<bool, BoxError>;

    /// All its anchors from this `seq` up.
    fn since(&self, seq: i64) -> Result<Vec<Anchor>, BoxError>;

    /// The `seq` and token of its highest anchor.
    fn latest(&self) -> Result<Option<(i64, String)>, BoxError>;
}

pub(super) fn unavailable(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("anchor_unavailable: {}", limits::error_text(why)))
}

/// Lists a provider's anchors, and refuses one that knows none of the store's: a mistyped path
/// would otherwise get an anchor that the real provider never hears of.
pub(super) fn list(provider: &dyn AnchorProvider, stored: &[Anchor]) -> Result<Vec<Anchor>, Error> {
    let listed = provider.since(0).map_err(unavailable)?;
    let tokens: HashSet<_> = stored.iter().map(|it| &it.token).collect();
    if !stored.is_empty() && !listed.iter().any(|it| tokens.contains(&it.token)) {
        return Err(Error::invalid(format!(
            "the provider lists none of the store's {} anchor(s), so it is not the store's provider",
            stored.len()
        )));
    }
    Ok(listed)
}

/// Has a place anchored, and refuses an answer that cannot follow the stored anchors.
pub(super) fn make(
    provider: &dyn AnchorProvider,
    place: &Head,
    kind: AnchorKind,
    stored: &[Anchor],
) -> Result<Anchor, Error> {
    let (token, at) = provider.make(place.seq, &place.hash, kind).map_err(unavailable)?;
    limits::key("provider's token", &token)?;
    let anchor = Anchor::new(place.seq, &place.hash, token, kind, at);
    if let Some(other) = stored.iter().find(|it| it.token == anchor.token && it.seq != anchor.seq) {
        let seq = other.seq;
        return Err(Error::invalid(format!("the provider's token is that of its anchor at {seq}")));
    }
    match stored.iter().filter(|it| it.kind == kind).map(|it| it.at).max() {
        Some(latest) if anchor.at < latest => Err(Error::invalid(format!(
            "the provider's time, {at}, is before that of an earlier anchor, {latest}"
        ))),
        _ => Ok(anchor),
    }
}

/// The same for a checkpoint. Writers wait meanwhile, so a provider that is slow is left behind.
pub(super) fn make_within(
    deadline: Duration,
    provider: &Arc<dyn AnchorProvider>,
    place: &Head,
    stored: Vec<Anchor>,
) -> Result<Anchor, Error> {
    let (provider, place, (answer, answered)) = (provider.clone(), place.clone(), mpsc::channel());
    let ask =
        move || answer.send(make(&*provider, &place, AnchorKind::Checkpoint, &stored)).is_ok();
    std::thread::Builder::new().spawn(ask).map_err(unavailable)?;
    answered.recv_timeout(deadline).map_err(|why| match why {
        mpsc::RecvTimeoutError::Timeout => unavailable(format!("no answer within {deadline:?}")),
        mpsc::RecvTimeoutError::Disconnected => unavailable("it panicked"),
    })?
}
