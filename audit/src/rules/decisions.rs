//! One receipt that ran, against its decision and its policy: G1, G6, G15 and G21.

use std::fmt::Display;

use ctrlrun_kernel::{Decision, PolicyReason};
use ctrlrun_reports::CatalogueId::{G1, G6, G15, G21};

use crate::facts::key::is_policy_marker;
use crate::facts::known::Known;
use crate::facts::receipt::{Decided, Receipt};
use crate::facts::run::{Resumed, Run};
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::words::{Named, Quoted};

/// What the rules find in one run, worded as "receipt 5 ran pay ...".
pub struct RunFindings<'a> {
    pub found: Found,
    receipt: &'a Receipt<'a>,
}

impl<'a> RunFindings<'a> {
    pub fn new(known: &Known, receipt: &'a Receipt<'a>) -> Self {
        let mut found = Found::new(known.period);
        found.date(receipt.finished);
        RunFindings { found, receipt }
    }

    pub fn violation(&mut self, rule: Rule, other: Option<Named>, what: impl Display) {
        let name = self.receipt.name;
        let sentence = format!("{name} ran {} {what}", Quoted(self.receipt.action));
        let rows: Vec<&dyn Display> =
            [&name as _].into_iter().chain(other.as_ref().map(|other| other as _)).collect();
        self.found.violation(rule, name.order(), &rows, sentence);
    }

    pub fn note(&mut self, remark: Remark) {
        self.found.note(remark, self.receipt.name.order(), &self.receipt.name);
    }
}

pub fn judge(known: &Known, run: &Run) -> Found {
    let mut its = RunFindings::new(known, run.receipt);
    decision(&mut its, run);
    ruling(&mut its, run);
    entry(&mut its, known, run);
    policy_change(&mut its, known, run);
    its.found
}

fn decision(its: &mut RunFindings, run: &Run) {
    let is_unapproved = run.receipt.decision == Decided::Approve && run.approval.is_none();
    let is_denied = run.receipt.decision == Decided::Deny;
    if run.resumed == Resumed::FromObserveMode {
        its.note(Remark::ResumedFromObserve);
    }
    match run.resumed {
        Resumed::Yes { .. } | Resumed::FromObserveMode if is_denied => {
            its.note(Remark::ResumedDenied)
        }
        Resumed::Unknown if is_denied || is_unapproved => its.note(Remark::Undecidable),
        Resumed::No if is_denied => its.violation(Rule::DeniedButRan, None, "though denied"),
        Resumed::No if is_unapproved => {
            its.violation(Rule::Unapproved, None, "without the approval that it needed");
        }
        Resumed::No => its.found.checked(G6),
        _ => {}
    }
}

fn ruling(its: &mut RunFindings, run: &Run) {
    match (run.receipt.decision, run.ruled) {
        (Decided::Deny, _) => {}
        (_, Some((_, PolicyReason::UnknownAction))) => {
            its.violation(Rule::DeniedButRan, None, "though its policy does not list it");
        }
        (_, Some((Decision::Deny, reason))) => {
            let what = format_args!("though its policy denies it ({reason})");
            its.violation(Rule::DeniedButRan, None, what);
        }
        (Decided::Allow, Some((Decision::Approve, _))) if run.approval.is_none() => {
            its.found.checked(G1);
            its.violation(Rule::Unapproved, None, "without the approval that its policy demands");
        }
        _ => {}
    }
}

/// The ceiling and the key that the policy gives the action.
fn entry(its: &mut RunFindings, known: &Known, run: &Run) {
    let Receipt { name, action, attempt, effect_key, resource, .. } = *run.receipt;
    let Some(entry) = run.policy.and_then(|policy| policy.entry(action)) else { return };
    if let Some(ceiling) = entry.max_attempts.filter(|_| effect_key.is_some()) {
        its.found.checked(G15);
        if attempt.unsigned_abs() > ceiling && known.is_export() && known.survey.spans_policies() {
            // It may have begun under a higher ceiling, and resumed under this one.
            its.note(Remark::Undecidable);
        } else if attempt.unsigned_abs() > ceiling {
            let what = format_args!("as attempt {attempt}, past its `max_attempts` of {ceiling}");
            its.violation(Rule::PastCeiling, None, what);
        }
    }
    // Both kernels let a caller's own key beat the template, so this proves no fault.
    if let Some((template, arguments)) = entry.effect.as_ref().zip(run.arguments()) {
        let made = template.effect_key(arguments, resource).ok();
        if made.as_deref() != effect_key || made.is_none() {
            let shown =
                |key: Option<&str>| key.map_or("none".into(), |key| Quoted(key).to_string());
            let (had, made) = (shown(effect_key), shown(made.as_deref()));
            let row = format_args!("{name} has {had}, where its policy gives {made}");
            its.found.note(Remark::OffTemplate, name.order(), &row);
        }
    }
}

/// G21: only a change to a policy may write that policy's marker.
fn policy_change(its: &mut RunFindings, known: &Known, run: &Run) {
    let is_change = run.receipt.is_policy_change();
    if is_change && run.approval.is_none() {
        its.note(Remark::PolicyUnapproved);
    }
    let Some(key) = run.receipt.effect_key.filter(|key| is_policy_marker(key)) else { return };
    if !known.is_export() {
        its.found.checked(G21);
    }
    let target = run.arguments().and_then(|arguments| arguments.get("to")?.as_str());
    if !is_change || target != key.strip_prefix("policy:") {
        let marker = Named("effect", key);
        let what = format_args!("and wrote {marker}, though it is no change to that policy");
        its.violation(Rule::PolicyMarker, Some(marker), what);
    }
}
