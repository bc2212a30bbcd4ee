//! The rows that requests name, and merging them for a batch.

use crate::authority::Charge;
use crate::store::Wanted;

/// What a request expects to look at. A wrong guess costs a second load, never a wrong answer.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub rows: Wanted,
    pub charges: Vec<Charge>,
    /// Whether it starts or resumes an action, before which clock skew is measured.
    pub is_call: bool,
    pub revokes: bool,
}

impl From<Wanted> for Needs {
    fn from(rows: Wanted) -> Self {
        Self { rows, ..Self::default() }
    }
}

impl Needs {
    pub(super) fn add(&mut self, other: &Needs) {
        let Wanted { effects, approvals, continuations, continuation_values, .. } = &other.rows;
        let Wanted { delegations, delegations_of, ledger, runs, .. } = &other.rows;
        let theirs = [
            effects,
            approvals,
            continuations,
            continuation_values,
            delegations,
            delegations_of,
            ledger,
            runs,
        ];
        if !delegations_of.is_empty() {
            // The tasks narrow the load only if every request that wants delegations allows it.
            let mine = if self.rows.delegations_of.is_empty() {
                Some(Vec::new())
            } else {
                self.rows.only_tasks.take()
            };
            self.rows.only_tasks =
                mine.zip(other.rows.only_tasks.as_ref()).map(|(mut mine, theirs)| {
                    mine.extend_from_slice(theirs);
                    mine
                });
        }
        self.lists()
            .into_iter()
            .zip(theirs)
            .for_each(|(mine, theirs)| mine.extend_from_slice(theirs));
        self.charges.extend_from_slice(&other.charges);
        self.is_call |= other.is_call;
        self.revokes |= other.revokes;
    }

    pub(super) fn tidy(&mut self) {
        let tidy = |list: &mut Vec<String>| {
            list.sort_unstable();
            list.dedup();
        };
        self.lists().into_iter().for_each(tidy);
        self.rows.only_tasks.iter_mut().for_each(tidy);
    }

    fn lists(&mut self) -> [&mut Vec<String>; 8] {
        let rows = &mut self.rows;
        [
            &mut rows.effects,
            &mut rows.approvals,
            &mut rows.continuations,
            &mut rows.continuation_values,
            &mut rows.delegations,
            &mut rows.delegations_of,
            &mut rows.ledger,
            &mut rows.runs,
        ]
    }
}
