//! G1, G2 and G16 to G19: an approval, and what ran on it.

use std::collections::BTreeSet;
use std::fmt::Display;

use ctrlrun_reports::CatalogueId::{G1, G2, G16, G17, G18, G19};

use crate::facts::approval::{Approval, ApprovalRow, Status, Use};
use crate::facts::known::Known;
use crate::facts::receipt::{Approver, Receipt};
use crate::facts::revisions::Demands;
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::words::{Named, Quoted};

pub fn judge(known: &Known, approval: &Approval) -> Found {
    let (Approval { name, row, uses, .. }, mut found) = (approval, Found::new(known.period));
    if approval.has_two_rows {
        found.repeated(name);
    }
    match row {
        Some(ApprovalRow { consumed: Some(at), .. })
            if uses.is_empty() && Some(*at) >= known.survey.first_kept =>
        {
            found.date(*at).note(Remark::SpentUnused, 0, name);
        }
        Some(ApprovalRow { status: Status::Pending | Status::Granted, expires, .. })
            if Some(*expires) < known.survey.last_record =>
        {
            found.date(*expires).note(Remark::StaleApproval, 0, name);
        }
        _ => {}
    }
    for (index, Use { receipt, needed, resumed }) in uses.iter().enumerate() {
        found.date(receipt.finished).checked(G2);
        let mut judge = Judge { known, found: &mut found, name: *name, row: row.as_ref(), receipt };
        if index > 0 {
            let first = uses[0].receipt.name;
            judge.violation(Rule::ApprovalReused, format_args!("which {first} had already spent"));
        }
        if !known.is_export() {
            judge.row_fits();
        }
        if *needed {
            judge.approvers(*resumed);
            if !resumed {
                judge.precondition();
            }
        }
    }
    found
}

struct Judge<'a> {
    known: &'a Known<'a>,
    found: &'a mut Found,
    name: Named<'a>,
    row: Option<&'a ApprovalRow<'a>>,
    receipt: &'a Receipt<'a>,
}

impl<'a> Judge<'a> {
    fn violation(&mut self, rule: Rule, what: impl Display) {
        let (receipt, approval) = (self.receipt.name, self.name);
        let sentence =
            format!("{receipt} ran {} on {approval}, {what}", Quoted(self.receipt.action));
        self.found.violation(rule, receipt.order(), &[&receipt, &approval], sentence);
    }

    fn row_fits(&mut self) {
        self.found.checked(G1);
        let Some(row) = self.row else {
            return self.violation(Rule::ApprovalAbsent, "which the store does not hold");
        };
        if row.action_hash != self.receipt.action_hash {
            self.violation(Rule::ApprovalMismatch, "which was given for another action");
        } else if !row.shows_its_action {
            self.violation(Rule::ApprovalMismatch, "whose request shows another action");
        }
        match (row.status, row.consumed) {
            (Status::Consumed, Some(at)) if at > row.expires => {
                let what = format_args!("which expired at {} and was spent at {at}", row.expires);
                self.violation(Rule::ApprovalExpired, what);
            }
            (Status::Consumed, Some(_)) => {}
            (Status::Consumed, None) => {
                self.violation(Rule::ApprovalUnspent, "which has no time of use");
            }
            (status, _) => {
                self.violation(Rule::ApprovalUnspent, format_args!("which is {}", status.name()));
            }
        }
    }

    fn precondition(&mut self) {
        let pinned =
            [self.receipt.fingerprint_at_request, self.row.and_then(|row| row.fingerprint)];
        if pinned == [None, None] {
            return;
        }
        self.found.checked(G16);
        match self.receipt.fingerprint_at_recheck {
            None => self.violation(Rule::PreconditionMoved, "whose precondition was not rechecked"),
            Some(now) if pinned.iter().flatten().any(|then| *then != now) => {
                self.violation(Rule::PreconditionMoved, "whose precondition had changed");
            }
            Some(_) => {}
        }
    }

    fn approvers(&mut self, resumed: bool) {
        // The row and the receipt each list them, and each list must satisfy the rules.
        let lists = [self.row.map(|row| &row.approvers[..]), Some(&self.receipt.approvers[..])];
        let lists: Vec<_> = lists.into_iter().flatten().filter(|list| !list.is_empty()).collect();
        let mut everyone = lists.iter().copied().flatten();
        if !lists.is_empty() {
            self.found.checked(G18);
        }
        if let Some(approver) = everyone.find(|approver| approver.who == self.receipt.principal) {
            let what = format!("which its own requester, {}, approved", approver.who);
            self.violation(Rule::SelfApproved, &what);
            if self.receipt.is_policy_change() {
                self.violation(Rule::PolicySelfApproved, &what);
            }
        }

        let demands = self.demands(&lists, resumed);
        match (demands.roles.is_empty(), lists.is_empty()) {
            (false, false) => self.found.checked(G17),
            (false, true) => self.found.note(Remark::Unverified, 0, &self.name),
            (true, _) => {}
        }
        if demands.approvers > 1 {
            self.found.checked(G19);
        }
        for (rule, what) in shortfalls(&lists, &demands) {
            self.violation(rule, what);
        }
    }

    /// What the request pinned, and what the policy that it was made under asks for.
    fn demands(&mut self, lists: &[&[Approver]], resumed: bool) -> Demands<'a> {
        let (Judge { known, receipt, row, .. }, mut demands) = (&*self, Demands::default());
        if let Some(row) = row {
            demands = Demands { roles: row.roles.clone(), approvers: row.required.unwrap_or(1) };
        } else if known.is_export() && distinct(&receipt.approvers) < receipt.approvers.len() {
            // A repeated answer replaces the earlier one, so a name twice was counted twice.
            demands.approvers = receipt.approvers.len() as i64;
        }
        let asked_under = match row {
            Some(row) => known.revisions.find(receipt.environment, row.policy_hash),
            None => receipt.revision.filter(|_| known.is_export()),
        };
        if let Some(revision) = asked_under.filter(|_| receipt.revision.is_some() && !resumed) {
            let policy = known.revisions.demands(revision, receipt.action, receipt.arguments);
            if row.is_some() || !known.survey.spans_policies() {
                demands.roles.extend(policy.roles);
                demands.approvers = demands.approvers.max(policy.approvers);
            } else if !shortfalls(lists, &policy).is_empty() {
                self.found.note(Remark::Undecidable, self.receipt.name.order(), &self.receipt.name);
            }
        }
        demands
    }
}

fn distinct(approvers: &[Approver]) -> usize {
    approvers.iter().map(|approver| approver.who).collect::<BTreeSet<_>>().len()
}

fn shortfalls(lists: &[&[Approver]], demands: &Demands) -> Vec<(Rule, String)> {
    let controls: BTreeSet<_> = demands.roles.iter().map(|(control, _)| *control).collect();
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
