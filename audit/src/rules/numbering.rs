//! G11: what the running numbers of events and ledger rows show.
//!
//! SQLite takes a number back with a transaction that fails, so it skips none. Postgres does not.

use crate::facts::known::Known;
use crate::facts::numbering::MOST_DISORDER;
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::source::evidence::Medium;
use crate::time::Stamp;
use crate::words::Numbered;

/// `issued` is the last number that SQLite gave out.
pub fn judge_events(known: &Known, stretches: &[(Stamp, Stamp)], issued: Option<i64>) -> Found {
    let mut found = Found::new(known.period);
    for ((_, before), (next, _)) in stretches.iter().zip(stretches.iter().skip(1)) {
        if next.at < before.at.plus(-MOST_DISORDER) {
            let row = format_args!("{next} at {} follows {before} at {}", next.at, before.at);
            found.doubt(Remark::TimesApart, next.id, &row);
        }
    }
    if known.medium != Medium::Sqlite {
        return found;
    }
    let (gaps, last) = gaps(stretches);
    for [first, last] in gaps {
        let sentence = match first == last {
            true => format!("event {first} is gone, and no kernel deletes an event"),
            false => format!("events {first} to {last} are gone, and no kernel deletes an event"),
        };
        found.violation(Rule::EventsErased, first, &[&Numbered("event", first)], sentence);
    }
    // The counter is no part of the store's format, so a tool that copies a store may not keep it.
    if let Some(issued) = issued.filter(|issued| *issued > last) {
        found.doubt(
            Remark::IdsSkipped,
            issued,
            &format_args!("events after {last}, up to {issued}"),
        );
    }
    found
}

pub fn judge_ledger(known: &Known, stretches: &[(Stamp, Stamp)], issued: Option<i64>) -> Found {
    let mut found = Found::new(known.period);
    // The Python package tries to write a twin charge twice, which uses up a number.
    let is_unbroken = known.retention.checkpoint.is_none() && !known.survey.has_twin_charges;
    if known.medium == Medium::Sqlite && is_unbroken {
        let (gaps, last) = gaps(stretches);
        let tail = issued.filter(|issued| *issued > last).map(|issued| [last + 1, issued]);
        for [first, last] in gaps.into_iter().chain(tail) {
            found.doubt(Remark::IdsSkipped, first, &format_args!("ledger rows {first} to {last}"));
        }
    }
    found
}

/// The ranges of numbers from 1 up that no row has, and the highest that one has.
fn gaps(stretches: &[(Stamp, Stamp)]) -> (Vec<[i64; 2]>, i64) {
    let (mut gaps, mut reached) = (Vec::new(), 0_i64);
    for (first, last) in stretches {
        if first.id > reached.saturating_add(1) {
            gaps.push([reached + 1, first.id - 1]);
        }
        reached = reached.max(last.id);
    }
    (gaps, reached)
}
