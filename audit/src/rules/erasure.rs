//! G11: outcomes whose receipts are gone.
//!
//! A crash loses one receipt. Three in a row are an erasure, unless a prune took them or they are
//! still being written.

use crate::facts::known::Known;
use crate::facts::outcomes::Outcomes;
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};

pub fn judge(known: &Known, outcomes: &Outcomes) -> Found {
    let mut found = Found::new(known.period);
    for run in outcomes.runs() {
        if let [first, _, .., last] = run[..] {
            let count = run.len();
            let sentence = format!(
                "{count} actions in a row ended, from {first} to {last}, and none has a receipt"
            );
            found.violation(Rule::Erased, first.id, &[&first, &last], sentence);
        } else {
            run.iter()
                .for_each(|event| found.date(event.at).note(Remark::NoReceipt, event.id, event));
        }
    }
    found
}
