//! A receipt that ran, with the start, the policy and the grants that it really had.

use ctrlrun_kernel::internal::authority::Root;
use ctrlrun_kernel::{self as kernel, Decision, Grant, Policy, PolicyReason, Principal};
use serde_json::{Map, Value};

use super::action::Action;
use super::delegations::{Lineage, Top};
use super::event::{Data, Event, Kind};
use super::known::Known;
use super::receipt::{Charge, Decided, Ending, Outcome, Receipt, parse_arguments};
use crate::time::{Stamp, Time};

/// The first receipt version whose writers know tasks and budgets.
pub const TASKS_FROM: u8 = 6;

pub struct Run<'a> {
    pub receipt: &'a Receipt<'a>,
    pub outcome: Outcome,
    pub resumed: Resumed,
    pub started: Time,
    /// The approval that it is held to.
    pub approval: Option<&'a str>,
    /// The policy that let it start, if that was supplied.
    pub revision: Option<usize>,
    pub policy: Option<&'a Policy>,
    /// The action as policies and grants see it. None if there are none to ask.
    pub action: Option<kernel::Action>,
    pub ruled: Option<(Decision, PolicyReason)>,
    pub lineage: Option<Lineage<'a>>,
    /// The top of the lineage, if the policy holds it.
    pub root: Option<&'a Root>,
}

/// A resumed action's decision is recomputed after the fact, so it proves nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resumed {
    No,
    Yes {
        approval_needed: bool,
    },
    /// It spent no approval and was not charged, near receipts of observe mode.
    FromObserveMode,
    /// An export does not say.
    Unknown,
}

impl<'a> Run<'a> {
    /// None if the receipt did not run. An export has no `action`.
    pub fn of(
        known: &'a Known,
        action: Option<&Action<'a>>,
        receipt: &'a Receipt<'a>,
    ) -> Option<Run<'a>> {
        let Ending::Ran(outcome) = receipt.ending else { return None };
        let (resumed, started, grant) = match action {
            Some(action) => beginning(known, action, receipt),
            None => (Resumed::Unknown, receipt.started, receipt.grant),
        };
        let mut run = Run {
            receipt,
            outcome,
            resumed,
            started,
            approval: receipt.approval.filter(|_| resumed != Resumed::FromObserveMode),
            revision: None,
            policy: None,
            action: as_action(receipt),
            ruled: None,
            lineage: grant.map(|id| known.delegations.lineage(id)),
            root: None,
        };
        run.revision = receipt.revision.filter(|_| !run.is_resumed());
        run.policy = run.revision.map(|revision| known.revisions.policy(revision));
        let ruling =
            run.policy.zip(run.arguments()).map(|(it, args)| it.decide(receipt.action, args));
        run.ruled = ruling.map(|ruling| (ruling.decision, ruling.reason));
        if let Some(Lineage { stored, top: Top::Root(id) }) = &run.lineage {
            let root = run.policy.and_then(|policy| policy.authority()?.root(id));
            run.root = root.filter(|root| root.envelope.is_none() || !stored.is_empty());
        }
        Some(run)
    }

    pub fn is_resumed(&self) -> bool {
        match self.resumed {
            Resumed::No => false,
            Resumed::Yes { .. } | Resumed::FromObserveMode => true,
            Resumed::Unknown => self.receipt.decision == Decided::Deny,
        }
    }

    pub fn arguments(&self) -> Option<&Map<String, Value>> {
        self.action.as_ref().map(|action| &action.arguments)
    }

    pub fn needs_approval(&self) -> bool {
        match self.resumed {
            Resumed::Yes { approval_needed } => approval_needed,
            _ => {
                self.receipt.decision == Decided::Approve
                    || matches!(self.ruled, Some((Decision::Approve, _)))
            }
        }
    }

    /// Each grant that is known, nearest first.
    pub fn grants(&self) -> impl Iterator<Item = (&'a str, &'a Grant)> {
        let stored = self.lineage.iter().flat_map(|lineage| &lineage.stored);
        let root = match (&self.lineage, self.root) {
            (Some(Lineage { top: Top::Root(id), .. }), Some(root)) => Some((*id, &root.grant)),
            _ => None,
        };
        stored.map(|(id, delegation)| (*id, &delegation.grant)).chain(root)
    }

    /// The ledger rows that it must have, sorted.
    pub fn owes(&self) -> Vec<Charge<'a>> {
        let mut owes = self.receipt.charges.clone();
        if let Some(arguments) = self.arguments().filter(|_| self.receipt.version >= TASKS_FROM) {
            for (id, grant) in self.grants() {
                owes.extend(grant.budgets.iter().map(|budget| Charge {
                    grant: id,
                    metric: &budget.metric,
                    amount: budget.amount(arguments),
                }));
            }
        }
        owes.sort_unstable();
        owes.dedup();
        owes
    }
}

/// Whether it was resumed, when it started, and under which grant.
fn beginning<'a>(
    known: &Known,
    action: &Action<'a>,
    receipt: &Receipt<'a>,
) -> (Resumed, Time, Option<&'a str>) {
    let finished = receipt.finished.plus(Time::MILLISECOND);
    let Some(resumed) = action.of(Kind::Resumed).next() else {
        let grant_of = |event: &Event<'a>| match event.data {
            Data::Authority(said) => said.grant,
            _ => None,
        };
        let announced = || grant_of(action.last(Kind::Authorised, |stamp| stamp.at < finished)?);
        return (Resumed::No, receipt.started, receipt.grant.or_else(announced));
    };
    // A resumed receipt shows what held on resuming, which is not what let the action start.
    let is_before = |stamp: Stamp| stamp < resumed.stamp && stamp.at < finished;
    let proposed = action.last(Kind::Proposed, is_before);
    let started = proposed.map_or(receipt.started, |event| event.stamp.at.min(receipt.started));
    let is_free = action.count(Kind::Consumed) == 0 && receipt.charges.is_empty();
    if is_free && known.survey.is_near_observe_mode(started) {
        return (Resumed::FromObserveMode, started, None);
    }
    (Resumed::Yes { approval_needed: !action.spent_unneeded }, started, action.sole_grant)
}

fn as_action(receipt: &Receipt) -> Option<kernel::Action> {
    (!receipt.arguments.is_empty()).then(|| {
        let mut principal = Principal::new(receipt.principal.agent);
        principal.user = receipt.principal.user.map(str::to_owned);
        let (arguments, resource) =
            (parse_arguments(receipt.arguments), receipt.resource.map(str::to_owned));
        kernel::Action::new(receipt.action, arguments, principal, resource, receipt.environment)
    })
}
