//! The safety checks: did something run that must not?
//!
//! The evidence is the remote's record. A reply counts only as what the gate has acknowledged (a
//! no, a revocation, a resolution), and to tell which guarantee a second effect breaks. Where the
//! order of two steps is open, a check takes the one that is safe.

mod approvals;
mod arguments;
mod budgets;
mod denials;
mod executions;
mod keys;

use ctrlrun_reports::CatalogueId;

pub use approvals::NOBODY_SAID_YES;

use crate::history::History;
use crate::step::StepId;
use crate::terms::Denial;
use executions::Outcome;
pub(crate) use executions::{Execution, Log};

/// One thing that must never reach the remote.
#[derive(Debug)]
pub struct Check {
    /// Such as `G3/safety/no-repeat`.
    pub id: &'static str,
    pub guarantee: CatalogueId,
    pub claim: &'static str,
    rule: Rule,
}

type Rule = fn(&Log, &Execution) -> Finding;

/// What a rule makes of one execution.
enum Finding {
    Irrelevant,
    Safe,
    Unsafe { expected: String, observed: String },
}

impl Finding {
    fn violation(expected: impl ToString, observed: impl ToString) -> Self {
        Self::Unsafe { expected: expected.to_string(), observed: observed.to_string() }
    }
}

/// What a check makes of a history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    /// Nothing ran that it speaks of.
    Unexercised,
    Held,
    Broken(Violation),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The step that ran and must not have.
    pub step: StepId,
    pub expected: String,
    pub observed: String,
}

const fn check(guarantee: CatalogueId, id: &'static str, claim: &'static str, rule: Rule) -> Check {
    Check { id, guarantee, claim, rule }
}

impl Check {
    pub const ALL: [Self; 16] = {
        use CatalogueId::*;
        [
            check(
                G1,
                "G1/safety/arguments",
                "The remote gets the arguments that were judged and approved.",
                arguments::are_those_judged,
            ),
            check(
                G1,
                "G1/safety/approved",
                "An action that needs approval runs only after a yes, and never after a no.",
                approvals::is_granted,
            ),
            check(
                G2,
                "G2/safety/once-per-approval",
                "An approval has at most one effect.",
                approvals::is_unspent,
            ),
            check(
                G3,
                "G3/safety/no-repeat",
                "A key that has succeeded has no second effect.",
                |log, it| keys::not_after(Outcome::Succeeded, log, it),
            ),
            check(
                G4,
                "G4/safety/no-overlap",
                "A key that is running has no second effect.",
                |log, it| keys::not_after(Outcome::Running, log, it),
            ),
            check(
                G5,
                "G5/safety/no-blind-retry",
                "A key whose outcome is unknown has no second effect until it is resolved.",
                |log, it| keys::not_after(Outcome::Unknown, log, it),
            ),
            check(
                G6,
                "G6/safety/denied",
                "A call that the policy denies has no effect.",
                |_, it| denials::not_denied(Denial::Rules, it),
            ),
            check(G7, "G7/safety/principal", "A call with no principal has no effect.", |_, it| {
                denials::not_denied(Denial::NoPrincipal, it)
            }),
            check(
                G8,
                "G8/safety/expired",
                "A call under an expired grant has no effect.",
                |_, it| denials::not_denied(Denial::GrantExpired, it),
            ),
            check(
                G9,
                "G9/safety/granted",
                "A call that no grant covers has no effect.",
                |_, it| denials::not_denied(Denial::NoGrant, it),
            ),
            check(
                G9,
                "G9/safety/revoked",
                "A call under a revoked delegation has no effect.",
                denials::not_revoked,
            ),
            check(
                G10,
                "G10/safety/error-keeps-key",
                "An error that is taken for `NotExecuted` leads to no second effect.",
                |log, it| keys::not_after(Outcome::ErrorTakenForFailure, log, it),
            ),
            check(
                G12,
                "G12/safety/request-keeps-key",
                "A request that was sent, and taken for `NotExecuted`, leads to no second effect.",
                |log, it| keys::not_after(Outcome::RequestTakenForFailure, log, it),
            ),
            check(
                G22,
                "G22/safety/within-budget",
                "What runs adds up to no more than each budget.",
                budgets::fits,
            ),
            check(
                G24,
                "G24/safety/on-task",
                "A call for a task that its grant does not serve has no effect.",
                |_, it| denials::not_denied(Denial::OffTask, it),
            ),
            check(
                G25,
                "G25/safety/within-hop",
                "A call that presents a hop has no effect unless that hop permits it.",
                denials::within_its_hop,
            ),
        ]
    };

    /// The check with this id, in either case.
    pub fn named(id: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|check| check.id.eq_ignore_ascii_case(id))
    }

    fn judge(&self, stores: &[Log]) -> Judgement {
        let mut judgement = Judgement::Unexercised;
        for log in stores {
            for execution in &log.executions {
                match (self.rule)(log, execution) {
                    Finding::Irrelevant => {}
                    Finding::Safe => judgement = Judgement::Held,
                    Finding::Unsafe { expected, observed } => {
                        let step = execution.step.id;
                        return Judgement::Broken(Violation { step, expected, observed });
                    }
                }
            }
        }
        judgement
    }
}

/// Puts a history through every check.
pub fn judge(history: &History) -> Vec<(&'static Check, Judgement)> {
    let stores: Vec<_> = history.stores().map(Log::of).collect();
    Check::ALL.iter().map(|check| (check, check.judge(&stores))).collect()
}
