//! Hands each group of facts to its rules. The actions come first: they complete the other groups.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use ctrlrun_kernel::BoxError;
use ctrlrun_reports::ChainHead;
use ctrlrun_reports::internal::{Pin, PolicySpan};

use super::anchoring::Listing;
use super::filing::Files;
use super::output::Output;
use crate::facts::action::Action;
use crate::facts::approval::Approval;
use crate::facts::charge::Spending;
use crate::facts::key::Key;
use crate::facts::known::Known;
use crate::facts::link::Link;
use crate::facts::outcomes::Outcomes;
use crate::facts::receipt::{Ending, Outcome};
use crate::facts::retention::Place;
use crate::facts::run::Run;
use crate::findings::found::Found;
use crate::groups::Group;
use crate::rules::chain::Joint;
use crate::rules::retention::{Answer, Recomputed};
use crate::workpapers::papers::Papers;
use crate::{rules, timeline};

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub known: &'a Known<'a>,
    pub files: &'a Files,
    pub papers: Option<&'a Papers>,
}

/// What the walk along the chain leaves for the report.
pub struct Chain {
    pub start: Place,
    pub end: Place,
    pub pin: Option<Pin>,
    pub timeline: Vec<PolicySpan>,
    /// Whether the anchors were shown to a provider, or why they could not be.
    pub shown: Option<Result<(), String>>,
}

/// The charges of each budgeted grant and metric.
type Budgets = BTreeMap<(String, String), Vec<Spending>>;

impl Judge<'_> {
    pub fn chain(
        &self,
        output: &mut Output,
        pinned: Option<&ChainHead>,
        listing: Option<&Result<Listing, BoxError>>,
    ) -> io::Result<Chain> {
        let Judge { known, papers, .. } = *self;
        let anchored = known.retention.anchors.iter().map(|anchor| anchor.place.seq);
        let listed = listing.into_iter().flatten().flat_map(|it| &it.anchors).map(|it| it.seq);
        let vouched: BTreeSet<_> = anchored.chain(listed).chain(pinned.map(|it| it.seq)).collect();
        type Walk = (Output, Vec<[Joint; 2]>, Recomputed, Vec<PolicySpan>, Vec<i64>);
        let first_break = |found: &Found| found.violations.iter().map(|it| it.order).min();
        let walks = self.files.by_seq.drain(
            |(output, ends, hashes, spans, breaks): &mut Walk, group| {
                let mut links: Vec<Link> = group.facts().collect();
                links.sort_unstable_by_key(|link| (link.seq, link.id));
                let found = rules::chain::judge_stretch(known, &links);
                breaks.extend(first_break(&found));
                output.keep(papers, found);
                ends.push([&links[0], &links[links.len() - 1]].map(Joint::of));
                let wanted = links.iter().filter(|link| vouched.contains(&link.seq));
                hashes.extend(wanted.map(|link| (link.seq, Joint::of(link).place().hash)));
                spans.extend(timeline::of_stretch(known, &links));
            },
        )?;
        let (_, mut ends, mut hashes, mut spans, mut breaks) = Walk::default();
        for walk in walks {
            output.merge(walk.0);
            ends.extend(walk.1);
            hashes.extend(walk.2);
            spans.extend(walk.3);
            breaks.extend(walk.4);
        }

        let (found, [start, end]) = rules::chain::judge_joins(known, ends);
        let first_break = breaks.into_iter().chain(first_break(&found)).min();
        output.keep(papers, found);
        let shown = listing.map(|listing| {
            let listing = listing.as_ref().map_err(ToString::to_string)?;
            let report = listing.judge(&known.retention, &hashes, first_break);
            report.map(|it| (it, &listing.anchors[..])).map_err(|why| why.to_string())
        });
        hashes.entry(start.seq).or_insert(start.hash);
        let answer =
            shown.iter().flatten().map(|(report, listed)| Answer { report, listed }).next();
        output.keep(papers, rules::retention::judge(known, end, &hashes, answer));
        let pin = pinned.map(|head| {
            let (found, result) = rules::retention::judge_pin(known, head, start, &hashes);
            output.keep(papers, found);
            Pin { head: head.clone(), result }
        });
        Ok(Chain {
            start,
            end,
            pin,
            timeline: timeline::join(spans),
            shown: shown.map(|it| it.map(drop)),
        })
    }

    pub fn actions(&self, output: &mut Output) -> io::Result<Outcomes> {
        let mut outcomes = Outcomes::default();
        for (more, seen) in self.files.by_action.drain(|state, group| self.action(state, &group))? {
            output.merge(more);
            outcomes.merge(seen);
        }
        Ok(outcomes)
    }

    fn action(&self, (output, outcomes): &mut (Output, Outcomes), group: &Group) {
        let Judge { known, files, papers } = *self;
        let action = Action::gather(known, group);
        let stored = (!known.is_export()).then_some(&action);
        if stored.is_some() {
            output.keep(papers, rules::actions::judge(known, &action));
            output.keep(papers, rules::receipt_events::judge(known, &action));
            output.keep(papers, rules::event_order::judge(known, &action));
            outcomes.add(known, &action);
            files.forward_action(known, &action);
        }
        for receipt in &action.receipts {
            files.forward_receipt(action.name.1, receipt);
            if let Some(run) = Run::of(known, stored, receipt) {
                output.keep(papers, rules::decisions::judge(known, &run));
                output.keep(papers, rules::grants::judge(known, &run));
                output.keep(papers, rules::hops::judge_run(known, stored, &run));
                files.forward_run(known, &run, action.name.1);
            }
            // That one is counted with its key, which shows how it was resolved.
            if receipt.ending != Ending::Ran(Outcome::Ambiguous) || receipt.effect_key.is_none() {
                output.count(papers, known.period, receipt, None);
            }
        }
    }

    pub fn approvals(&self, output: &mut Output) -> io::Result<()> {
        let Judge { known, papers, .. } = *self;
        let outputs = self.files.by_approval.drain(|output: &mut Output, group| {
            let approval = Approval::gather(&group);
            output.keep(papers, rules::approvals::judge(known, &approval));
            output.keep(papers, rules::approval_row::judge(known, &approval));
        })?;
        outputs.into_iter().for_each(|more| output.merge(more));
        Ok(())
    }

    pub fn scopes(&self, output: &mut Output) -> io::Result<()> {
        let outputs = self.files.by_scope.drain(|output: &mut Output, group| {
            let answers: Vec<_> = group.facts().collect();
            output.keep(self.papers, rules::scopes::judge(self.known, &answers));
        })?;
        outputs.into_iter().for_each(|more| output.merge(more));
        Ok(())
    }

    /// The keys, and then the budgets that they are charged to. `also` sees each key too.
    pub fn keys(
        &self,
        output: &mut Output,
        outcomes: &Outcomes,
        also: impl Fn(&Key) + Sync,
    ) -> io::Result<()> {
        let states = self.files.by_key.drain(|state, group| {
            let key = Key::gather(&group, outcomes);
            self.key(state, &key);
            also(&key);
        })?;
        let mut budgets = Budgets::new();
        for (more, charged) in states {
            output.merge(more);
            charged.into_iter().for_each(|(it, more)| budgets.entry(it).or_default().extend(more));
        }
        for ((grant, metric), mut charges) in budgets {
            charges.sort_unstable_by_key(|charge| charge.id);
            output.keep(self.papers, rules::budgets::judge(self.known, &grant, &metric, &charges));
        }
        Ok(())
    }

    fn key(&self, (output, budgets): &mut (Output, Budgets), key: &Key) {
        let Judge { known, papers, .. } = *self;
        output.keep(papers, rules::effects::judge(known, key));
        if !known.is_export() {
            output.keep(papers, rules::effect_row::judge(known, key));
            output.keep(papers, rules::charges::judge(known, key));
            output.keep(papers, rules::charges::judge_pruned(known, key));
        }
        for receipt in key.runs.iter().filter_map(|run| run.ambiguous.as_ref()) {
            output.count(papers, known.period, receipt, key.resolution_of(receipt.attempt));
        }
        let has_budgets = |id| known.delegations.has_budgets(id) || known.revisions.has_budgets(id);
        for charge in key.ledger.iter().filter(|charge| has_budgets(charge.grant)) {
            let budget = (charge.grant.to_owned(), charge.metric.to_owned());
            budgets.entry(budget).or_default().push(key.spending(charge));
        }
    }
}
