//! What a store says of its anchors, and how each anchor stands by that.

use std::collections::HashSet;

use super::Anchor;
use crate::store::Head;

/// An anchored `seq` that has a receipt.
#[derive(Clone, Debug)]
pub struct Place {
    /// Where it is.
    pub seq: i64,
    /// Recomputed, unless the receipt is unreadable.
    pub hash: Option<String>,
    /// Where the chain first breaks, if it does so here or earlier.
    pub first_break: Option<i64>,
}

/// What a store says of its anchors.
#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    /// The rows of `anchors`.
    pub stored: &'a [Anchor],
    /// The row of `prune_checkpoint`.
    pub checkpoint: Option<&'a Head>,
    /// In the order of `seq`.
    pub places: &'a [Place],
}

pub(super) enum Standing {
    Present,
    Superseded,
    Broken(String),
}

impl Evidence<'_> {
    /// The checkpoint's `seq`, if the provider has anchored it.
    pub(super) fn pruned_through(self, listed: &[Anchor]) -> Option<i64> {
        let is_anchored = |it: &&Head| listed.iter().any(|anchor| anchor.is_checkpoint_of(it));
        self.checkpoint.filter(is_anchored).map(|it| it.seq)
    }

    pub(super) fn standing(self, anchor: &Anchor, pruned_through: Option<i64>) -> Standing {
        let found = self.places.binary_search_by_key(&anchor.seq, |place| place.seq);
        let broken = |what: &str| Standing::Broken(format!("receipt {} {what}", anchor.seq));
        match found.map(|at| &self.places[at]) {
            Err(_) if anchor.seq == 0 && anchor.hash == Head::genesis().hash => Standing::Present,
            Err(_) if Some(anchor.seq) <= pruned_through => Standing::Superseded,
            Err(_) => broken("was anchored and is gone, and no anchored prune accounts for it"),
            Ok(place) if place.hash.as_ref() != Some(&anchor.hash) => {
                broken("is not the one that was anchored")
            }
            Ok(Place { first_break: Some(seq), .. }) => {
                broken(&format!("was anchored, and the chain up to it breaks at {seq}"))
            }
            Ok(_) => Standing::Present,
        }
    }

    /// The anchors that have no row, though the chain or the checkpoint bears them out. A crash or
    /// a refusal between the provider's answer and the commit leaves one.
    pub(super) fn lost_rows(self, listed: &[Anchor]) -> Vec<Anchor> {
        let pruned_through = self.pruned_through(listed);
        let holds =
            |it: &&Anchor| !matches!(self.standing(it, pruned_through), Standing::Broken(_));
        without_rows(listed, self.stored).filter(holds).cloned().collect()
    }
}

pub(super) fn without_rows<'a>(
    listed: &'a [Anchor],
    stored: &[Anchor],
) -> impl Iterator<Item = &'a Anchor> {
    let tokens: HashSet<_> = stored.iter().map(|anchor| anchor.token.clone()).collect();
    listed.iter().filter(move |anchor| !tokens.contains(&anchor.token))
}
