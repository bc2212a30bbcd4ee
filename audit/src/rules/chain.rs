//! G11: the walk along the receipt chain, in stretches of neighbouring `seq` whose ends are then
//! joined.

use std::fmt::Display;

use ctrlrun_kernel::Digest;

use crate::facts::known::Known;
use crate::facts::link::{Content, Link, Stored};
use crate::facts::retention::Place;
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::words::{Numbered, ReceiptName};

/// A link without its text, as its neighbours see it.
#[derive(Clone, Copy)]
pub struct Joint {
    seq: i64,
    content: Option<Content>,
}

impl Joint {
    pub fn of(link: &Link) -> Joint {
        Joint { seq: link.seq, content: link.content.ok() }
    }

    pub fn place(self) -> Place {
        Place { seq: self.seq, hash: self.content.map(|content| content.hash.into()) }
    }
}

/// Judges links that are in order, each by itself and against the one before.
pub fn judge_stretch(known: &Known, links: &[Link]) -> Found {
    let mut found = Found::new(known.period);
    links.iter().for_each(|link| check_content(&mut found, link));
    for pair in links.windows(2) {
        check_joint(&mut found, known, Joint::of(&pair[0]).place(), Joint::of(&pair[1]));
    }
    found
}

/// Joins the stretches, each given by its ends. Also gives where the chain starts and ends.
pub fn judge_joins(known: &Known, mut stretches: Vec<[Joint; 2]>) -> (Found, [Place; 2]) {
    let mut found = Found::new(known.period);
    stretches.sort_unstable_by_key(|[first, _]| first.seq);
    let start = match stretches.first() {
        Some([first, _]) if known.is_export() && first.seq > 1 => {
            found.note(Remark::LateStart, 0, &Numbered("receipt", first.seq));
            let previous = first.content.and_then(|content| content.previous);
            Place { seq: first.seq - 1, hash: previous.map(Digest::from) }
        }
        _ => known.retention.start(),
    };
    let end = stretches.iter().fold(start, |before, [first, last]| {
        let earlier = found.violations.len();
        check_joint(&mut found, known, before, *first);
        if before == start && known.retention.checkpoint.is_some() {
            found.also(earlier, Rule::PruneBrokeChain, known.catalogue);
        }
        last.place()
    });
    (found, [start, end])
}

pub fn report_break(found: &mut Found, rule: Rule, seq: i64, row: &dyn Display, what: &str) {
    let sentence = format!("chain break {} at seq {seq}: {what}", rule.name());
    found.violation(rule, seq, &[row], sentence);
}

fn check_content(found: &mut Found, link: &Link) {
    let name = ReceiptName { seq: Some(link.seq), id: link.id };
    let (rule, what) = match link.content.map(|content| content.stored) {
        Ok(Stored::Fits) => return,
        Ok(Stored::Differs) => (Rule::ContentAltered, "does not hash to its stored hash".into()),
        Ok(Stored::Absent) => (Rule::HashMissing, "has no stored hash".into()),
        Err(flaw) => (Rule::ContentAltered, format!("cannot be read: {flaw}")),
    };
    report_break(found, rule, link.seq, &name, &format!("{name} {what}"));
}

fn check_joint(found: &mut Found, known: &Known, before: Place, next: Joint) {
    let (expected, row) = (before.seq.saturating_add(1), Numbered("receipt", next.seq));
    if next.seq != expected {
        let mut what = match next.seq < expected {
            true => format!("a further receipt claims seq {}, which is already past", next.seq),
            false => format!("the next receipt is {}", next.seq),
        };
        if known.is_export() && next.seq > expected {
            what.push_str("; a best-effort file sink can leave such a gap too");
        }
        report_break(found, Rule::Missing, expected, &row, &what);
    }
    if let Some(content) = next.content
        && (before.hash.is_none() || content.previous.map(Digest::from) != before.hash)
    {
        let what = format!("{row} does not hold the hash of what comes before it");
        report_break(found, Rule::LinkBroken, next.seq, &row, &what);
    }
}
