//! G11: all that vouches for a place in the chain. That is the head, the anchors, a prune's
//! checkpoint, and a head pinned by the auditor.

use std::collections::{BTreeMap, BTreeSet};

use ctrlrun_kernel::Digest;

use super::chain::{self, Place};
use crate::case::Case;
use crate::findings::{Remark, Rule};
use crate::source::rows::{Flaw, Row};
use crate::words::{Named, Quoted, Time};

#[derive(Default)]
pub struct Retention {
    /// None if the store is older than the chain.
    pub heads: Option<Vec<Place>>,
    pub checkpoint: Option<(Place, Time)>,
    anchors: Vec<Anchor>,
    holds: Vec<Hold>,
}

struct Anchor {
    token: String,
    place: Place,
    is_checkpoint: bool,
}

struct Hold {
    id: String,
    from: i64,
    placed: Time,
    released: Option<Time>,
}

/// The recomputed hash at each place that something vouches for.
type Found = BTreeMap<i64, Option<Digest>>;

fn place(row: Row) -> Result<Place, Flaw> {
    Ok(Place { seq: row.get("seq")?, hash: Some(row.get("hash")?) })
}

impl Retention {
    pub fn add_head(&mut self, row: Row) -> Result<(), Flaw> {
        self.heads.get_or_insert_default().push(place(row)?);
        Ok(())
    }

    pub fn add_checkpoint(&mut self, row: Row) -> Result<(), Flaw> {
        if self.checkpoint.is_some() || row.get::<i64>("id")? != 1 {
            return Err(Flaw("the table has one row, whose id is 1".to_owned()));
        }
        self.checkpoint = Some((place(row)?, row.get("at")?));
        Ok(())
    }

    pub fn add_anchor(&mut self, row: Row) -> Result<(), Flaw> {
        let token = row.get::<&str>("token")?.to_owned();
        let is_checkpoint = row.get::<&str>("kind")? == "checkpoint";
        self.anchors.push(Anchor { token, place: place(row)?, is_checkpoint });
        Ok(())
    }

    pub fn add_hold(&mut self, row: Row) -> Result<(), Flaw> {
        self.holds.push(Hold {
            id: row.get::<&str>("hold_id")?.to_owned(),
            from: row.get("from_seq")?,
            placed: row.get("placed_at")?,
            released: row.nullable("released_at")?,
        });
        Ok(())
    }

    /// What the first receipt links to.
    pub fn start(&self) -> Place {
        self.checkpoint.map_or(Place { seq: 0, hash: Some(Digest::GENESIS) }, |(place, _)| place)
    }

    pub fn first_kept_seq(&self) -> Option<i64> {
        self.checkpoint.map(|(place, _)| place.seq.saturating_add(1))
    }
}

pub fn vouched_seqs(case: &Case) -> BTreeSet<i64> {
    let anchored = case.retention.anchors.iter().map(|anchor| anchor.place.seq);
    anchored.chain(case.pinned_head().map(|head| head.seq)).collect()
}

pub fn judge(case: &Case, end: Place, found: &Found) {
    if !case.is_export {
        judge_head(case, end);
    }
    let start = case.retention.start().seq;
    for Anchor { token, place, .. } in case.retention.anchors.iter().filter(|a| a.place.seq > start)
    {
        if let Some(fate) = fate(found, *place) {
            let anchor = Named("anchor", token);
            let sentence = format!("{anchor} vouches for receipt {}, which {fate}", place.seq);
            case.findings.violation(Rule::AnchorBroken, place.seq, &[&anchor], sentence);
        }
    }
    if let Some((checkpoint, at)) = case.retention.checkpoint {
        judge_checkpoint(case, checkpoint, at, end);
    }
}

/// What became of the receipt at a place, if it is not as it was.
fn fate(found: &Found, place: Place) -> Option<&'static str> {
    match found.get(&place.seq) {
        None => Some("is gone"),
        Some(hash) if hash.is_none() || *hash != place.hash => Some("now hashes differently"),
        Some(_) => None,
    }
}

fn judge_head(case: &Case, end: Place) {
    let row = "the chain head";
    let mismatch = |seq, what: &str| chain::report(case, Rule::HeadMismatch, seq, &row, what);
    match case.retention.heads.as_deref() {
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

fn judge_checkpoint(case: &Case, checkpoint: Place, at: Time, end: Place) {
    let Retention { anchors, holds, .. } = &case.retention;
    let (row, seq) = ("the prune checkpoint", checkpoint.seq);
    let falsified = |why: &str| {
        let sentence = format!("the receipts up to {seq} were pruned at {at}, {why}");
        case.findings.violation(Rule::FalseCheckpoint, seq, &[&row], sentence);
    };
    case.findings.note(Remark::Pruned, 0, &format_args!("receipts 1 to {seq}"));
    if !anchors.iter().any(|anchor| anchor.is_checkpoint && anchor.place == checkpoint) {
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

/// Checks the pinned head, or says why it cannot be checked.
pub fn judge_pin(case: &Case, start: Place, found: &Found) -> Option<String> {
    let pinned = case.pinned_head()?;
    let (seq, hash) = (pinned.seq, &pinned.hash);
    if seq < start.seq {
        let first = start.seq.saturating_add(1);
        return Some(format!(
            "the pinned head {seq} cannot be checked, because the receipts now start at {first}"
        ));
    }
    if let Some(fate) = fate(found, Place { seq, hash: hash.parse().ok() }) {
        let sentence = format!("receipt {seq} was pinned as {}, and it {fate}", Quoted(hash));
        case.findings.violation(Rule::PinnedHead, seq, &[&format_args!("receipt {seq}")], sentence);
    }
    None
}
