//! G11: all that vouches for a place in the chain. That is the head, the anchors, a prune's
//! checkpoint, and a head pinned by the auditor. G28, G29, G30 and G32 are about parts of that.

use std::collections::{BTreeMap, BTreeSet};

use ctrlrun_kernel::Digest;
use ctrlrun_kernel::retention::{self, AnchorBreakKind, AnchorKind, AnchorReport};
use ctrlrun_reports::CatalogueId::{G28, G29, G30, G32};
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

/// What the anchors' provider has said.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    pub report: &'a AnchorReport,
    pub listed: &'a [retention::Anchor],
}

pub fn judge(known: &Known, end: Place, hashes: &Recomputed, answer: Option<Answer>) -> Found {
    let (mut found, retention) = (Found::new(known.period), &known.retention);
    if !known.is_export() {
        judge_head(&mut found, retention, end);
    }
    let (start, of_the_head) = (retention.start(), found.violations.len());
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
    answer.inspect(|it| judge_answer(&mut found, of_the_head, it.report));
    found.also(of_the_head, Rule::NotAsAnchored, known.catalogue);
    if let Some((checkpoint, at)) = retention.checkpoint {
        judge_checkpoint(&mut found, known, (checkpoint, at), end, answer);
    }
    found
}

/// The violations from `of_rows` on are those that the store's own anchors have shown.
fn judge_answer(found: &mut Found, of_rows: usize, report: &AnchorReport) {
    let shown: BTreeSet<_> = found.violations[of_rows..].iter().map(|it| it.order).collect();
    (0..report.checked + report.superseded).for_each(|_| found.checked(G28));
    for it in &report.breaks {
        let seq = it.seq.unwrap_or_default();
        let rule = match it.kind {
            AnchorBreakKind::Missing => Rule::AnchorMissing,
            AnchorBreakKind::Repudiated => Rule::AnchorRepudiated,
            _ if shown.contains(&seq) => continue,
            _ => Rule::AnchorBroken,
        };
        found.violation(rule, seq, &[&"the provider's anchors"], it.detail.clone());
    }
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

fn judge_checkpoint(
    found: &mut Found,
    known: &Known,
    (place, at): (Place, Time),
    end: Place,
    answer: Option<Answer>,
) {
    let (Retention { anchors, holds, .. }, seq) = (&known.retention, place.seq);
    found.note(Remark::Pruned, 0, &format_args!("receipts 1 to {seq}"));
    [G29, G32].into_iter().chain(holds.iter().map(|_| G30)).for_each(|it| found.checked(it));
    let mut falsified = |also: Rule, why: &str| {
        let (sentence, earlier) = (
            format!("the receipts up to {seq} were pruned at {at}, {why}"),
            found.violations.len(),
        );
        found.violation(Rule::FalseCheckpoint, seq, &[&"the prune checkpoint"], sentence);
        found.also(earlier, also, known.catalogue);
    };
    let is_its = |it: &retention::Anchor| {
        it.kind == AnchorKind::Checkpoint
            && Place { seq: it.seq, hash: it.hash.parse().ok() } == place
    };
    if !anchors.iter().any(|anchor| anchor.is_checkpoint && anchor.place == place) {
        falsified(Rule::PruneUnanchored, "and no anchor vouches for that checkpoint");
    } else if answer.is_some_and(|it| !it.listed.iter().any(is_its)) {
        falsified(Rule::PruneUnanchored, "and the provider knows nothing of that");
    }
    if end.seq <= seq {
        falsified(Rule::PruneBrokeChain, "and none is left, though a prune always keeps the last");
    }
    // Under a coarse clock, a hold placed at the same instant may have come second.
    let was_live = |hold: &&Hold| hold.placed < at && hold.released.is_none_or(|end| end > at);
    for hold in holds.iter().filter(|hold| hold.from <= seq).filter(was_live) {
        falsified(Rule::HeldPruned, &format!("while the hold {} covered them", Quoted(&hold.id)));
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
