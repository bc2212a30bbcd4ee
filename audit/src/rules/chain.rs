//! G11: the walk along the receipt chain.
//!
//! Rows arrive in any order, so the chain is walked in stretches of neighbouring `seq`, whose ends
//! are then joined.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

use ctrlrun_kernel::Digest;
use ctrlrun_reports::{ChainHead, GuaranteeId};
use serde::{Deserialize, Serialize};

use super::retention;
use crate::case::Case;
use crate::findings::{Remark, Rule};
use crate::groups::lock;
use crate::words::{Numbered, ReceiptName};

const STRETCH_BITS: u32 = 9;

#[derive(Serialize, Deserialize)]
pub struct Link<'a> {
    pub seq: i64,
    pub id: &'a str,
    /// Or why the receipt cannot be read.
    pub content: Result<Content, &'a str>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Content {
    /// Recomputed from the document.
    pub hash: [u8; 32],
    pub previous: Option<[u8; 32]>,
    pub stored: Stored,
}

/// How the `hash` column compares with the recomputed hash.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stored {
    Fits,
    Differs,
    Absent,
}

/// A place in the chain. An unreadable receipt has no hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub seq: i64,
    pub hash: Option<Digest>,
}

/// A link without its text, as the next one and the last one see it.
#[derive(Clone, Copy)]
struct Joint {
    seq: i64,
    content: Option<Content>,
}

impl Joint {
    fn place(self) -> Place {
        Place { seq: self.seq, hash: self.content.map(|content| content.hash.into()) }
    }
}

/// What the walk leaves for the report.
pub struct Walked {
    pub end: Place,
    /// Why the pinned head could not be compared with anything.
    pub pin_unchecked: Option<String>,
}

impl Walked {
    pub fn head(&self) -> Option<ChainHead> {
        let hash = self.end.hash.filter(|_| self.end.seq > 0)?;
        Some(ChainHead { seq: self.end.seq, hash: hash.to_string() })
    }
}

pub fn file(case: &Case, link: &Link) {
    case.findings.checked(GuaranteeId::G11);
    case.by_seq.add(&(link.seq >> STRETCH_BITS).to_string(), link);
}

pub fn walk(case: &Case) -> io::Result<Walked> {
    let wanted = retention::vouched_seqs(case);
    let (stretches, found) = (Mutex::new(Vec::new()), Mutex::new(BTreeMap::new()));
    case.by_seq.drain(|group| {
        let mut links: Vec<Link> = group.facts().collect();
        links.sort_unstable_by_key(|link| (link.seq, link.id));
        let joints: Vec<_> = links.iter().map(|link| check_content(case, link)).collect();
        joints.windows(2).for_each(|pair| check_joint(case, pair[0].place(), pair[1]));
        let places = joints.iter().map(|joint| joint.place());
        lock(&found).extend(places.filter(|p| wanted.contains(&p.seq)).map(|p| (p.seq, p.hash)));
        lock(&stretches).push((joints[0], joints[joints.len() - 1]));
    })?;

    let mut stretches = std::mem::take(&mut *lock(&stretches));
    stretches.sort_unstable_by_key(|(first, _)| first.seq);
    let start = match stretches.first() {
        Some((first, _)) if case.is_export && first.seq > 1 => {
            case.findings.note(Remark::LateStart, 0, &Numbered("receipt", first.seq));
            let previous = first.content.and_then(|content| content.previous);
            Place { seq: first.seq - 1, hash: previous.map(Digest::from) }
        }
        _ => case.retention.start(),
    };
    let end = stretches.iter().fold(start, |before, (first, last)| {
        check_joint(case, before, *first);
        last.place()
    });
    let mut found = lock(&found);
    found.entry(start.seq).or_insert(start.hash);
    retention::judge(case, end, &found);
    Ok(Walked { end, pin_unchecked: retention::judge_pin(case, start, &found) })
}

pub fn report(case: &Case, rule: Rule, seq: i64, row: &dyn std::fmt::Display, what: &str) {
    let sentence = format!("chain break {} at seq {seq}: {what}", rule.name());
    case.findings.violation(rule, seq, &[row], sentence);
}

fn check_content(case: &Case, link: &Link) -> Joint {
    let name = ReceiptName { seq: Some(link.seq), id: link.id };
    let broken = |rule, what: &str| report(case, rule, link.seq, &name, &format!("{name} {what}"));
    match link.content.map(|content| content.stored) {
        Ok(Stored::Fits) => {}
        Ok(Stored::Differs) => broken(Rule::ContentAltered, "does not hash to its stored hash"),
        Ok(Stored::Absent) => broken(Rule::HashMissing, "has no stored hash"),
        Err(flaw) => broken(Rule::ContentAltered, &format!("cannot be read: {flaw}")),
    }
    Joint { seq: link.seq, content: link.content.ok() }
}

fn check_joint(case: &Case, before: Place, next: Joint) {
    let (expected, row) = (before.seq.saturating_add(1), Numbered("receipt", next.seq));
    if next.seq != expected {
        let mut what = match next.seq < expected {
            true => format!("a further receipt claims seq {}, which is already past", next.seq),
            false => format!("the next receipt is {}", next.seq),
        };
        if case.is_export && next.seq > expected {
            what.push_str("; a best-effort file sink can leave such a gap too");
        }
        report(case, Rule::Missing, expected, &row, &what);
    }
    if let Some(content) = next.content
        && (before.hash.is_none() || content.previous.map(Digest::from) != before.hash)
    {
        let what = format!("{row} does not hold the hash of what comes before it");
        report(case, Rule::LinkBroken, next.seq, &row, &what);
    }
}
