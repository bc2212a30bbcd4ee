//! One receipt that ran, against its policy (G1, G6, G15, G21) and its grants (G8, G9, G22, G24).

use std::fmt::Display;

use ctrlrun_kernel::internal::authority::Authority;
use ctrlrun_kernel::{Action, Decision, Grant, Policy, PolicyReason, Principal};
use ctrlrun_reports::GuaranteeId::{G1, G6, G8, G9, G15, G21, G24};
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::approvals::{self, Use};
use super::delegations::{Delegation, Lineage, Top};
use super::effects::{self, Execution, is_policy_marker};
use crate::case::Case;
use crate::findings::{Remark, Rule};
use crate::receipt::{Charge, Decided, Ending, Receipt};
use crate::words::{Named, Quoted, Time};

/// The first receipt versions that name their grant, and whose writers know tasks and budgets.
const GRANTS_FROM: u8 = 5;
const TASKS_FROM: u8 = 6;

/// The Python package stamps a revocation before it waits for the write lock, at most this long.
const LONGEST_REVOCATION: i64 = 5 * Time::SECOND;

pub struct Run<'a> {
    pub action_id: Option<&'a str>,
    pub receipt: Receipt<'a>,
    pub resumed: Resumed,
    pub started: Time,
    pub grant: Option<&'a str>,
}

/// A resumed action's decision is recomputed after the fact, so it proves nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resumed {
    No,
    Yes {
        approval_needed: bool,
    },
    /// An export does not say.
    Unknown,
}

impl Run<'_> {
    pub fn judge(self, case: &Case) {
        let Ending::Ran(outcome) = self.receipt.ending else { return };
        let resumed = matches!(self.resumed, Resumed::Yes { .. })
            || self.resumed == Resumed::Unknown && self.receipt.decision == Decided::Deny;
        let revision = self.receipt.revision.filter(|_| !resumed);
        let judge = Judge {
            case,
            run: &self,
            receipt: &self.receipt,
            resumed,
            policy: revision.map(|revision| case.revisions.policy(revision)),
            action: as_action(&self.receipt),
        };
        let needed = judge.decision();
        judge.ceiling();
        judge.policy_change();
        judge.principal();
        let owes = judge.grants();

        let Receipt { name, attempt, finished, effect_key, approval, .. } = self.receipt;
        match (effect_key, owes.first()) {
            (Some(key), _) => {
                let (action, started) = (self.action_id, self.started);
                let execution = Execution {
                    receipt: name,
                    action,
                    attempt,
                    outcome,
                    started,
                    finished,
                    revision,
                    owes,
                };
                case.by_key.add(key, &effects::Fact::Ran(execution));
            }
            (None, Some(Charge { grant, .. })) => {
                let what = format_args!("with no effect key, so {} was not charged", Quoted(grant));
                judge.violation(Rule::Uncharged, None, what);
            }
            (None, None) => {}
        }
        if let Some(approval) = approval {
            let used = Use { receipt: self.receipt, needed, resumed };
            case.by_approval.add(approval, &approvals::Fact::Used(used));
        }
    }
}

/// The action as policies and grants see it. None if there are none to ask.
fn as_action(receipt: &Receipt) -> Option<Action> {
    (!receipt.arguments.is_empty()).then(|| {
        let mut principal = Principal::new(receipt.principal.agent);
        principal.user = receipt.principal.user.map(str::to_owned);
        let resource = receipt.resource.map(str::to_owned);
        Action::new(
            receipt.action,
            receipt.parsed_arguments(),
            principal,
            resource,
            receipt.environment,
        )
    })
}

struct Judge<'a> {
    case: &'a Case<'a>,
    run: &'a Run<'a>,
    receipt: &'a Receipt<'a>,
    resumed: bool,
    /// The policy that let it start, if that was supplied.
    policy: Option<&'a Policy>,
    action: Option<Action>,
}

impl<'a> Judge<'a> {
    fn violation(&self, rule: Rule, grant: Option<&Named>, what: impl Display) {
        let name = self.receipt.name;
        let sentence = format!("{name} ran {} {what}", Quoted(self.receipt.action));
        let rows: Vec<&dyn Display> =
            [&name as _].into_iter().chain(grant.map(|g| g as _)).collect();
        self.case.findings.violation(rule, name.order(), &rows, sentence);
    }

    fn note(&self, remark: Remark) {
        self.case.findings.note(remark, self.receipt.name.order(), &self.receipt.name);
    }

    fn arguments(&self) -> Option<&Map<String, Value>> {
        self.action.as_ref().map(|action| &action.arguments)
    }

    /// G1 and G6. True if the action needed an approval.
    fn decision(&self) -> bool {
        let Receipt { decision, approval, action, .. } = *self.receipt;
        match (self.run.resumed, decision) {
            (Resumed::Yes { approval_needed }, _) => {
                if decision == Decided::Deny {
                    self.note(Remark::ResumedDenied);
                }
                return approval_needed;
            }
            (Resumed::Unknown, Decided::Deny) => self.note(Remark::Undecidable),
            (Resumed::Unknown, Decided::Approve) if approval.is_none() => {
                self.note(Remark::Undecidable)
            }
            (Resumed::Unknown, _) => {}
            (Resumed::No, Decided::Deny) => {
                self.violation(Rule::DeniedButRan, None, "though denied")
            }
            (Resumed::No, Decided::Approve) if approval.is_none() => {
                self.violation(Rule::Unapproved, None, "without the approval that it needed");
            }
            (Resumed::No, _) => self.case.findings.checked(G6),
        }
        let ruling = self.policy.zip(self.arguments()).map(|(p, args)| p.decide(action, args));
        let ruled = ruling.map(|ruling| (ruling.decision, ruling.reason));
        match ruled {
            _ if decision == Decided::Deny => {}
            Some((_, PolicyReason::UnknownAction)) => {
                self.violation(Rule::DeniedButRan, None, "though its policy does not list it");
            }
            Some((Decision::Deny, reason)) => {
                let what = format_args!("though its policy denies it ({reason})");
                self.violation(Rule::DeniedButRan, None, what);
            }
            Some((Decision::Approve, _)) if approval.is_none() && decision == Decided::Allow => {
                self.case.findings.checked(G1);
                self.violation(
                    Rule::Unapproved,
                    None,
                    "without the approval that its policy demands",
                );
            }
            _ => {}
        }
        decision == Decided::Approve || matches!(ruled, Some((Decision::Approve, _)))
    }

    fn ceiling(&self) {
        let Receipt { action, attempt, effect_key, .. } = *self.receipt;
        let entry = self.policy.and_then(|policy| policy.entry(action));
        if let Some(ceiling) = entry.and_then(|entry| entry.max_attempts)
            && effect_key.is_some()
        {
            self.case.findings.checked(G15);
            if attempt.unsigned_abs() > ceiling {
                let what =
                    format_args!("as attempt {attempt}, past its `max_attempts` of {ceiling}");
                self.violation(Rule::PastCeiling, None, what);
            }
        }
    }

    /// G21: only a change to a policy may write that policy's marker.
    fn policy_change(&self) {
        let is_change = self.receipt.is_policy_change();
        if is_change && self.receipt.approval.is_none() {
            self.note(Remark::PolicyUnapproved);
        }
        let Some(key) = self.receipt.effect_key.filter(|key| is_policy_marker(key)) else { return };
        if !self.case.is_export {
            self.case.findings.checked(G21);
        }
        let target = self.arguments().and_then(|arguments| arguments.get("to")?.as_str());
        if !is_change || target != key.strip_prefix("policy:") {
            let marker = Named("effect", key);
            let what = format_args!("and wrote {marker}, though it is no change to that policy");
            self.violation(Rule::PolicyMarker, Some(&marker), what);
        }
    }

    fn principal(&self) {
        let Some(expiry) = self.receipt.principal_expiry else { return };
        self.case.findings.checked(G8);
        let start_is_known = !(self.case.is_export && self.resumed);
        if self.run.started > expiry && start_is_known {
            let what =
                format_args!("at {}, after its credential expired at {expiry}", self.run.started);
            self.violation(Rule::PrincipalExpired, None, what);
        }
    }

    /// Judges the run against each of its grants, and gives the charges that it owes.
    fn grants(&self) -> Vec<Charge<'a>> {
        let authority = self.policy.and_then(Policy::authority);
        let mut owes = if self.case.is_export { Vec::new() } else { self.receipt.charges.clone() };
        let Some(id) = self.run.grant else {
            if authority.is_some() && (!self.case.is_export || self.receipt.version >= GRANTS_FROM)
            {
                self.violation(
                    Rule::OutsideGrant,
                    None,
                    "under no grant, though its policy needs one",
                );
            }
            return owes;
        };
        let Lineage { stored, top } = self.case.delegations.lineage(id);
        for (index, (id, delegation)) in stored.iter().enumerate() {
            let name = Named("delegation", id);
            self.revocation(&name, delegation);
            self.grant(&name, &delegation.grant, index == 0, &mut owes);
        }
        match (top, authority) {
            (Top::Root(id), Some(authority)) => self.root(authority, id, &stored, &mut owes),
            (Top::Missing(id), _) if !self.case.is_export => {
                let name = Named("delegation", id);
                let what = format_args!("under {name}, which the store does not hold");
                self.violation(Rule::BrokenDelegation, Some(&name), what);
            }
            _ => {}
        }
        owes.sort_unstable();
        owes.dedup();
        owes
    }

    fn revocation(&self, name: &Named, delegation: &Delegation) {
        let started = self.run.started;
        let Some(revoked) = delegation.revoked.filter(|revoked| started > *revoked) else { return };
        let written =
            delegation.announced.get().filter(|at| **at <= revoked.plus(LONGEST_REVOCATION));
        if written.is_some_and(|written| started < *written) {
            self.note(Remark::RacedRevocation);
        } else {
            let what = format_args!("at {started}, after {name} was revoked at {revoked}");
            self.violation(Rule::Revoked, Some(name), what);
        }
    }

    /// What binds under any grant, and what binds only under the one that the action used.
    fn grant(&self, name: &Named<'a>, grant: &'a Grant, is_own: bool, owes: &mut Vec<Charge<'a>>) {
        let (started, findings) = (self.run.started, &self.case.findings);
        if let Some(expiry) = &grant.expires_at {
            findings.checked(G8);
            if Timestamp::from_microsecond(started.0).is_ok_and(|at| grant.is_expired(at)) {
                let what =
                    format_args!("at {started}, after {name} expired at {}", expiry.as_str());
                self.violation(Rule::GrantExpired, Some(name), what);
            }
        }
        let Some(action) = &self.action else { return };
        if is_own {
            if !self.case.is_export {
                findings.checked(G9);
            }
            let constraints = (!grant.accepts(&action.arguments)).then_some("constraints");
            if let Some(dimension) = grant.mismatch(action).map(|d| d.as_str()).or(constraints) {
                let what = format_args!("outside the `{dimension}` of {name}");
                self.violation(Rule::OutsideGrant, Some(name), what);
            }
        }
        if self.receipt.version < TASKS_FROM {
            return;
        }
        if is_own && grant.tasks.is_some() && !self.resumed {
            self.task(name, grant);
        }
        if !self.case.is_export {
            owes.extend(grant.budgets.iter().map(|budget| Charge {
                grant: name.1,
                metric: &budget.metric,
                amount: budget.amount(&action.arguments),
            }));
        }
    }

    fn task(&self, name: &Named, grant: &Grant) {
        self.case.findings.checked(G24);
        match self.receipt.task {
            task if grant.serves(task) => {}
            // The release that wrote v6 dropped the task on resuming.
            None if self.case.is_export && self.receipt.version == TASKS_FROM => {
                self.note(Remark::Undecidable);
            }
            task => {
                let task =
                    task.map_or("no task".to_owned(), |task| Named("task", task).to_string());
                let what = format_args!("for {task}, outside the `tasks` of {name}");
                self.violation(Rule::OffTask, Some(name), what);
            }
        }
    }

    fn root(
        &self,
        authority: &'a Authority,
        id: &'a str,
        stored: &[(&str, &Delegation)],
        owes: &mut Vec<Charge<'a>>,
    ) {
        let name = Named("grant", id);
        let Some(root) = authority.root(id).filter(|r| r.envelope.is_none() || !stored.is_empty())
        else {
            let what = format_args!("under {name}, which its policy does not hold");
            return self.violation(Rule::OutsideGrant, Some(&name), what);
        };
        self.grant(&name, &root.grant, stored.is_empty(), owes);

        let Some((child, Delegation { grant, created, .. })) = stored.last() else { return };
        let child = Named("delegation", child);
        let widened = |what: &dyn Display| {
            self.violation(
                Rule::Widened,
                Some(&child),
                format_args!("under {child}, which {what}"),
            );
        };
        if let Some(dimension) = root.grant.widened_by(grant) {
            widened(&format_args!("is wider in `{}` than {name}", dimension.as_str()));
        }
        if stored.len() > authority.max_depth() {
            widened(&"heads a chain longer than `max_delegation_depth`");
        }
        match &root.envelope {
            None if !root.grant.delegable => {
                widened(&format_args!("descends from the undelegable {name}"))
            }
            None => {}
            Some(envelope) => {
                let latest = created.plus(envelope.max_ttl.as_secs().saturating_mul(Time::SECOND));
                if grant.expires_at.as_ref().is_none_or(|expiry| Time::from(expiry.at()) > latest) {
                    widened(&format_args!("outlasts the `max_ttl` of {name}"));
                }
            }
        }
    }
}
