//! G11: all that vouches for a place in the chain. That is the head, the anchors, a prune's
//! checkpoint, and a head pinned by the auditor.

use std::collections::BTreeMap;

use ctrlrun_kernel::Digest;
use ctrlrun_reports::ChainHead;
use ctrlrun_reports::internal::PinResult;

use super::chain::report_break;
use crate::facts::known::Known;
use crate::facts::retention::{Anchor, Hold, Place, Retention};
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::time::Time;
use crate::words::{Named, Quoted};

/// The recomputed hash at each place that something vouches for.
pub type Recomputed = BTreeMap<i64, Option<Digest>>;

pub fn judge(known: &Known, end: Place, hashes: &Recomputed) -> Found {
    let (mut found, retention) = (Found::new(known.period), &known.retention);
    if !known.is_export() {
        judge_head(&mut found, retention, end);
    }
    let start = retention.start();
    for Anchor { token, place, is_checkpoint } in &retention.anchors {
        let anchor = Named("anchor", token);
        if let Some(fate) = fate(hashes, *place).filter(|_| place.seq >= start.seq.max(1)) {
            let sentence = format!("{anchor} vouches for receipt {}, which {fate}", place.seq);
            found.violation(Rule::AnchorBroken, place.seq, &[&anchor], sentence);
        } else if *is_checkpoint && place.seq > start.seq {
            // A prune anchors its checkpoint first, and can then crash or be refused.
            let row = format_args!("{anchor} is that of a prune that did not take place");
            found.doubt(Remark::RecordsDiffer, place.seq, &row);
        }
    }
    if let Some((checkpoint, at)) = retention.checkpoint {
        judge_checkpoint(&mut found, retention, checkpoint, at, end);
    }
    found
}

/// What became of the receipt at a place, if it is not as it was.
fn fate(hashes: &Recomputed, place: Place) -> Option<&'static str> {
    match hashes.get(&place.seq) {
        None => Some("is gone"),
        Some(hash) if hash.is_none() || *hash != place.hash => Some("now hashes differently"),
        Some(_) => None,
    }
}

fn judge_head(found: &mut Found, retention: &Retention, end: Place) {
    let mut mismatch =
        |seq, what: &str| report_break(found, Rule::HeadMismatch, seq, &"the chain head", what);
    match retention.heads.as_deref() {
        None if end.seq == 0 => {}
        None | Some([]) => mismatch(end.seq, "the store has no head row"),
        Some(heads) => {
            for head in heads.iter().filter(|head| **head != end) {
                let what = match head.seq == end.seq {
                    true => "the head does not hold the hash of the last receipt".to_owned(),
                    false => format!("the head is there, but the chain ends at {}", end.seq),
                };
                mismatch(head.seq, &what);
            }
        }
    }
}

fn judge_checkpoint(found: &mut Found, retention: &Retention, place: Place, at: Time, end: Place) {
    let (Retention { anchors, holds, .. }, seq) = (retention, place.seq);
    found.note(Remark::Pruned, 0, &format_args!("receipts 1 to {seq}"));
    let mut falsified = |why: &str| {
        let sentence = format!("the receipts up to {seq} were pruned at {at}, {why}");
        found.violation(Rule::FalseCheckpoint, seq, &[&"the prune checkpoint"], sentence);
    };
    if !anchors.iter().any(|anchor| anchor.is_checkpoint && anchor.place == place) {
        falsified("and no anchor vouches for that checkpoint");
    }
    if end.seq <= seq {
        falsified("and none is left, though a prune always keeps the last");
    }
    // Under a coarse clock, a hold placed at the same instant may have come second.
    let was_live = |hold: &&Hold| hold.placed < at && hold.released.is_none_or(|end| end > at);
    for hold in holds.iter().filter(|hold| hold.from <= seq).filter(was_live) {
        falsified(&format!("while the hold {} covered them", Quoted(&hold.id)));
    }
}

pub fn judge_pin(
    known: &Known,
    ChainHead { seq, hash }: &ChainHead,
    start: Place,
    hashes: &Recomputed,
) -> (Found, PinResult) {
    let (mut found, seq) = (Found::new(known.period), *seq);
    if seq < start.seq {
        return (found, PinResult::Unchecked);
    }
    let Some(fate) = fate(hashes, Place { seq, hash: hash.parse().ok() }) else {
        return (found, PinResult::Holds);
    };
    let sentence = format!("receipt {seq} was pinned as {}, and it {fate}", Quoted(hash));
    found.violation(Rule::PinnedHead, seq, &[&format_args!("receipt {seq}")], sentence);
    (found, PinResult::Broken)
}
