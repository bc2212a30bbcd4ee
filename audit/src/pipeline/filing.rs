//! Where facts wait until the rest of their group has been read.

use crate::facts::action::Action;
use crate::facts::approval::{self, Use};
use crate::facts::event::{Event, Kind};
use crate::facts::key::{self, Actor, Execution, Observed};
use crate::facts::known::Known;
use crate::facts::receipt::Receipt;
use crate::facts::run::Run;
use crate::facts::scope::Scoped;
use crate::groups::Groups;

#[derive(Default)]
pub struct Files {
    pub by_seq: Groups,
    pub by_action: Groups,
    pub by_key: Groups,
    pub by_approval: Groups,
    pub by_scope: Groups,
}

impl Files {
    /// Passes on what an action's events and refusals show of its keys and its approvals.
    pub fn forward_action(&self, known: &Known, action: &Action) {
        let id = action.name.1;
        let actor = Actor { action: id, is_one_call: action.calls() == 1 };
        let mut keyed: Vec<_> =
            action.events.iter().filter(|it| it.kind.is_about_an_effect()).collect();
        keyed.sort_by_key(|event| event.key);
        for same in keyed.chunk_by(|a, b| a.key == b.key) {
            let events = same.iter().map(|event| Event { key: None, ..**event }).collect();
            same[0].key.inspect(|key| self.by_key.add(key, &key::Fact::Events(actor, events)));
        }
        for event in action.events.iter().filter(|event| event.kind.is_about_an_approval()) {
            event
                .approval
                .inspect(|it| self.by_approval.add(it, &approval::Fact::Event(id, *event)));
        }
        for receipt in
            action.receipts.iter().filter(|it| it.ending.is_refusal() || it.is_observed())
        {
            receipt
                .approval
                .inspect(|it| self.by_approval.add(it, &approval::Fact::Cited(receipt.clone())));
        }
        if known.retention.checkpoint.is_some() && action.calls() > action.receipts.len() {
            for event in action.of(Kind::Proposed) {
                event.key.inspect(|key| self.by_key.add(key, &key::Fact::Unreceipted(event.stamp)));
            }
        }
    }

    /// Passes on what a receipt shows whether or not it was enforced.
    pub fn forward_receipt(&self, action: &str, receipt: &Receipt) {
        if let Some((key, scoped)) = Scoped::of(receipt) {
            self.by_scope.add(&key, &scoped);
        }
        if let Some((key, observed)) = receipt.effect_key.zip(Observed::of(action, receipt)) {
            self.by_key.add(key, &key::Fact::Observed(observed));
        }
    }

    pub fn forward_run(&self, known: &Known, run: &Run, action: &str) {
        if let Some(key) = run.receipt.effect_key {
            self.by_key.add(key, &key::Fact::Ran(Execution::of(run, action, known.is_export())));
        }
        if let Some(id) = run.approval {
            let (needed, resumed) = (run.needs_approval(), run.is_resumed());
            let used = Use { receipt: run.receipt.clone(), needed, resumed };
            self.by_approval.add(id, &approval::Fact::Used(used));
        }
    }
}
