//! Where findings and counted receipts go.

use crate::activity::Activity;
use crate::facts::receipt::{Outcome, Receipt};
use crate::findings::found::Found;
use crate::findings::tally::Tally;
use crate::time::Period;
use crate::workpapers::papers::Papers;

/// One thread's part of the report.
#[derive(Default)]
pub struct Output {
    pub tally: Tally,
    pub activity: Activity,
}

impl Output {
    pub fn keep(&mut self, papers: Option<&Papers>, found: Found) {
        papers.inspect(|papers| papers.add_findings(&found));
        self.tally.add(found);
    }

    pub fn count(
        &mut self,
        papers: Option<&Papers>,
        period: Period,
        receipt: &Receipt,
        resolved: Option<Outcome>,
    ) {
        if period.contains(receipt.finished) {
            papers.inspect(|papers| papers.add_action(receipt, resolved));
            self.activity.add(receipt, resolved);
        }
    }

    pub fn merge(&mut self, other: Output) {
        self.tally.merge(other.tally);
        self.activity.merge(other.activity);
    }
}
