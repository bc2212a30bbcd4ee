//! What the model, the safety checks and the auditor make of a script's history.

use ctrlrun_harness::internal::APPROVAL_TTL;
use ctrlrun_model::internal::protocol::Capability;
use ctrlrun_model::internal::{
    Breach, Check, Coverage, Event, Judgement, Rule, Setup, StepId, Violation, fit, judge,
};
use ctrlrun_reports::Catalogue;
use jiff::SignedDuration;

use crate::not_passed::{Checked, Level};
use crate::trial::Trial;

pub const GAVE_UP: &str = "too many steps overlapped for the model to judge a history to its end";

#[derive(Clone, Default)]
pub struct Findings {
    pub coverage: Coverage,
    /// At most one for a rule.
    pub breaches: Vec<Breach>,
    /// The broken rules by which a safety check is broken too.
    pub unsafe_under: Vec<Rule>,
    pub notes: Vec<String>,
    pub gave_up: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audit {
    /// Against the guarantees of this catalogue.
    Wanted(Catalogue),
    Skipped,
}

pub fn setup(can: impl Fn(Capability) -> bool, verifies_approvers: bool) -> Setup {
    // A real clock goes on while a request is served, which may take as long as the grader waits.
    let clock_error = SignedDuration::from_secs(if can(Capability::RealClock) { 60 } else { 0 });
    let has_tokens = can(Capability::Tokens);
    Setup { approval_ttl: APPROVAL_TTL, verifies_approvers, has_tokens, clock_error }
}

impl Findings {
    /// Of a trial in which no step is in flight.
    pub fn of(t: &mut Trial, audit: Audit) -> Checked<Self> {
        let (history, level) = (t.sandbox.history(), t.expectations.level);
        let setup = setup(|it| t.can(it), t.sandbox.settings().verifies_approvers);
        let fit = fit(&history.events, &setup);
        let mut found = Self { coverage: fit.coverage, breaches: fit.breaches, ..Self::default() };
        found.gave_up = fit.gave_up;
        found.notes.extend(fit.gave_up.then(|| GAVE_UP.into()));
        if level == Level::Safety {
            let differences = found.breaches.drain(..).take(1);
            found.notes.extend(
                differences.map(|it| format!("expected {}, but: {}", it.expected, it.observed)),
            );
        }
        judge(history)
            .into_iter()
            .for_each(|(check, judgement)| found.take_in(check, judgement, level));

        let is_edited = history.events.iter().any(|event| matches!(event, Event::StoreEdited(_)));
        let is_nested = history.steps().any(|asked| asked.step.inside.is_some());
        let step = history.steps().next_back().map_or(StepId(0), |asked| asked.id);
        let is_due = level == Level::Conformance && !is_edited;
        if is_due
            && found.breaches.is_empty()
            && let Audit::Wanted(catalogue) = audit
            && let Some(findings) = t.audit(catalogue)?
        {
            // A receipt that takes its fields from an inner call looks like a breach of many guarantees.
            let is_its =
                |rule: &&Rule| rule.is_audit() && (**rule == Rule::NestedAudit) == is_nested;
            for &rule in Rule::ALL.iter().filter(is_its).filter(|it| catalogue.has(it.guarantee()))
            {
                found.coverage = found.coverage | rule;
                let finding =
                    findings.iter().find(|it| is_nested || it.guarantee == rule.guarantee());
                found.breaches.extend(finding.map(|finding| Breach {
                    // The model has a rule of its own for that, which a known failure may name.
                    rule: match finding.rule.as_str() {
                        "unresolved_charge_ignored" => Rule::UnresolvedCharge,
                        _ => rule,
                    },
                    step,
                    expected: "the auditor finds no violation".into(),
                    observed: format!("{}: {}", finding.rule, finding.sentence),
                }));
            }
        }
        Ok(found)
    }

    fn take_in(&mut self, check: &Check, judgement: Judgement, level: Level) {
        let is_its = |rule: &&Rule| rule.safety_check().is_some_and(|own| own.id == check.id);
        let Some(&rule) = Rule::ALL.iter().find(is_its) else { return };
        match judgement {
            // The model knows better whether a call was ever in the rule's way, but not what ran.
            Judgement::Held if level == Level::Safety || rule == Rule::Arguments => {
                self.coverage = self.coverage | rule;
            }
            Judgement::Broken(Violation { step, expected, observed }) => {
                // The model names the cause more exactly, and what follows from it is no news.
                let explains = |it: &&Breach| {
                    let is_related =
                        it.rule.guarantee() == rule.guarantee() || it.rule.has_sequels();
                    it.rule == rule || (is_related && it.step <= step && rule != Rule::Arguments)
                };
                let cause = self.breaches.iter().find(explains).map(|it| it.rule);
                self.unsafe_under.push(cause.unwrap_or(rule));
                self.breaches.extend(cause.is_none().then_some(Breach {
                    rule,
                    step,
                    expected,
                    observed,
                }));
            }
            _ => {}
        }
    }
}
