//! G1, G2 and G16 to G19: an approval, and what ran on it.

use std::collections::BTreeSet;

use ctrlrun_reports::GuaranteeId::{G1, G2, G16, G17, G18, G19};
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::findings::{Remark, Rule};
use crate::groups::Group;
use crate::receipt::{Approver, Receipt};
use crate::revisions::Demands;
use crate::words::{Named, Quoted, Time};

#[derive(Serialize, Deserialize)]
pub struct Approval<'a> {
    pub status: &'a str,
    pub action_hash: &'a str,
    /// Whether the action that the approver was shown hashes to `action_hash`.
    pub shows_its_action: bool,
    pub expires: Time,
    pub consumed: Option<Time>,
    pub policy_hash: Option<&'a str>,
    pub fingerprint: Option<&'a str>,
    pub approvers: Vec<Approver<'a>>,
    /// The controls that each approver must be entitled to.
    pub controls: Vec<&'a str>,
    pub required: i64,
}

/// A run that names an approval.
#[derive(Serialize, Deserialize)]
pub struct Use<'a> {
    #[serde(borrow)]
    pub receipt: Receipt<'a>,
    /// False if the approval was spent without being needed, and so without being examined.
    pub needed: bool,
    pub resumed: bool,
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "facts are stored encoded, and read one at a time")]
pub enum Fact<'a> {
    Row(#[serde(borrow)] Approval<'a>),
    Used(Use<'a>),
}

pub fn judge(case: &Case, group: &Group) {
    let name = Named("approval", group.key);
    let (mut row, mut uses) = (None, Vec::new());
    for fact in group.facts() {
        match fact {
            Fact::Row(approval) if row.is_none() => row = Some(approval),
            Fact::Row(_) => {
                case.findings.violation(
                    Rule::Malformed,
                    0,
                    &[&name],
                    format!("{name} has two rows"),
                );
            }
            Fact::Used(used) => uses.push(used),
        }
    }
    uses.sort_unstable_by_key(|used| used.receipt.name);
    if let Some(Approval { consumed: Some(at), .. }) = &row
        && uses.is_empty()
        && Some(at) >= case.first_kept.get()
    {
        case.findings.note(Remark::SpentUnused, 0, &name);
    }
    for (index, used) in uses.iter().enumerate() {
        let judge = Judge { case, name: &name, row: row.as_ref(), receipt: &used.receipt };
        case.findings.checked(G2);
        if index > 0 {
            let first = uses[0].receipt.name;
            judge.violation(Rule::ApprovalReused, format_args!("which {first} had already spent"));
        }
        if !case.is_export {
            judge.row_fits();
        }
        if used.needed {
            judge.approvers(used.resumed);
            if !used.resumed {
                judge.precondition();
            }
        }
    }
}

struct Judge<'a> {
    case: &'a Case<'a>,
    name: &'a Named<'a>,
    row: Option<&'a Approval<'a>>,
    receipt: &'a Receipt<'a>,
}

impl Judge<'_> {
    fn violation(&self, rule: Rule, what: impl std::fmt::Display) {
        let (receipt, approval) = (self.receipt.name, self.name);
        let sentence =
            format!("{receipt} ran {} on {approval}, {what}", Quoted(self.receipt.action));
        self.case.findings.violation(rule, receipt.order(), &[&receipt, approval], sentence);
    }

    fn row_fits(&self) {
        self.case.findings.checked(G1);
        let Some(row) = self.row else {
            return self.violation(Rule::ApprovalAbsent, "which the store does not hold");
        };
        if row.action_hash != self.receipt.action_hash {
            self.violation(Rule::ApprovalMismatch, "which was given for another action");
        } else if !row.shows_its_action {
            self.violation(Rule::ApprovalMismatch, "whose request shows another action");
        }
        match (row.status, row.consumed) {
            ("consumed", Some(at)) if at > row.expires => {
                let what = format_args!("which expired at {} and was spent at {at}", row.expires);
                self.violation(Rule::ApprovalExpired, what);
            }
            ("consumed", Some(_)) => {}
            ("consumed", None) => self.violation(Rule::ApprovalUnspent, "which has no time of use"),
            (status, _) => self.violation(Rule::ApprovalUnspent, format_args!("which is {status}")),
        }
    }

    fn precondition(&self) {
        let pinned =
            [self.receipt.fingerprint_at_request, self.row.and_then(|row| row.fingerprint)];
        if pinned == [None, None] {
            return;
        }
        self.case.findings.checked(G16);
        match self.receipt.fingerprint_at_recheck {
            None => self.violation(Rule::PreconditionMoved, "whose precondition was not rechecked"),
            Some(now) if pinned.iter().flatten().any(|then| *then != now) => {
                self.violation(Rule::PreconditionMoved, "whose precondition had changed");
            }
            Some(_) => {}
        }
    }

    fn approvers(&self, resumed: bool) {
        // The row and the receipt each list them, and each list must satisfy the rules.
        let lists = [self.row.map(|row| &row.approvers[..]), Some(&self.receipt.approvers[..])];
        let lists: Vec<_> = lists.into_iter().flatten().filter(|list| !list.is_empty()).collect();
        let mut everyone = lists.iter().copied().flatten();
        if !lists.is_empty() {
            self.case.findings.checked(G18);
        }
        if let Some(approver) = everyone.find(|approver| approver.who == self.receipt.principal) {
            let what = format!("which its own requester, {}, approved", approver.who);
            self.violation(Rule::SelfApproved, &what);
            if self.receipt.is_policy_change() {
                self.violation(Rule::PolicySelfApproved, &what);
            }
        }

        let mut demands = Demands::default();
        if let Some(row) = self.row {
            demands = Demands { controls: row.controls.clone(), approvers: row.required };
        } else if self.case.is_export
            && distinct(&self.receipt.approvers) < self.receipt.approvers.len()
        {
            // A repeated answer replaces the earlier one, so a name twice was counted twice.
            demands.approvers = self.receipt.approvers.len() as i64;
        }
        let asked_under = match self.row {
            Some(row) => self.case.revisions.find(self.receipt.environment, row.policy_hash),
            None => self.receipt.revision.filter(|_| self.case.is_export),
        };
        if let Some(revision) = asked_under.filter(|_| self.receipt.revision.is_some() && !resumed)
        {
            let policy = self.case.revisions.demands(revision, self.receipt);
            if self.row.is_some() || self.case.revisions.only_one_was_seen() {
                demands.controls.extend(policy.controls);
                demands.approvers = demands.approvers.max(policy.approvers);
            } else if !shortfalls(&lists, &policy).is_empty() {
                self.case.findings.note(
                    Remark::Undecidable,
                    self.receipt.name.order(),
                    &self.receipt.name,
                );
            }
        }

        match (demands.controls.is_empty(), lists.is_empty()) {
            (false, false) => self.case.findings.checked(G17),
            (false, true) => self.case.findings.note(Remark::Unverified, 0, self.name),
            (true, _) => {}
        }
        if demands.approvers > 1 {
            self.case.findings.checked(G19);
        }
        for (rule, what) in shortfalls(&lists, &demands) {
            self.violation(rule, what);
        }
    }
}

fn distinct(approvers: &[Approver]) -> usize {
    approvers.iter().map(|approver| approver.who).collect::<BTreeSet<_>>().len()
}

fn shortfalls(lists: &[&[Approver]], demands: &Demands) -> Vec<(Rule, String)> {
    let controls: BTreeSet<_> = demands.controls.iter().copied().collect();
    let unentitled = lists.iter().copied().flatten().find_map(|approver| {
        let entitled = approver.entitled.iter().copied().collect();
        let control = Quoted(controls.difference(&entitled).next()?);
        let what = format!("whose approver {} was not entitled to {control}", approver.who);
        Some((Rule::Unentitled, what))
    });
    let (needed, given) = (demands.approvers, lists.iter().map(|list| distinct(list)).min());
    let given = given.unwrap_or(0);
    let short = (needed > 1 && (given as i64) < needed).then(|| {
        (Rule::QuorumShort, format!("which needed {needed} distinct approvers and had {given}"))
    });
    unentitled.into_iter().chain(short).collect()
}
