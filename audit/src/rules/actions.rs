//! G11: an action's receipts, events and effect row must tell one story.

use std::collections::BTreeSet;
use std::sync::Mutex;

use ctrlrun_kernel::internal::policy::CHANGE_PREFIX;
use ctrlrun_reports::GuaranteeId;
use serde::{Deserialize, Serialize};

use super::effects::{self, is_policy_marker};
use super::run::{Resumed, Run};
use crate::case::Case;
use crate::findings::{Remark, Rule};
use crate::groups::{Group, lock};
use crate::receipt::{Ending, Outcome, Receipt};
use crate::words::{Named, Numbered, Time};

/// The first receipt version whose writers are known to end each call in exactly one way.
const ONE_ENDING_FROM: u8 = 4;

/// Which event, and when.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub id: i64,
    pub at: Time,
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "facts are stored encoded, and read one at a time")]
pub enum Fact<'a> {
    /// The key is given only in a pruned store.
    Proposed {
        stamp: Stamp,
        hash: &'a str,
        key: Option<&'a str>,
    },
    Granted(Stamp, &'a str),
    /// It spent an approval.
    Consumed {
        needed: bool,
    },
    Resumed(Stamp),
    Ended(Stamp, Outcome),
    /// It has some other event.
    Seen,
    /// The effect row of this key names it.
    Holds(&'a str),
    Receipt(Receipt<'a>),
    UnreadableReceipt,
}

/// An action's events, each list in order.
#[derive(Default)]
struct History<'a> {
    any: bool,
    proposals: Vec<(Stamp, Option<&'a str>)>,
    hashes: BTreeSet<&'a str>,
    grants: Vec<(Stamp, &'a str)>,
    grants_agree: bool,
    spent_approval: bool,
    approval_unneeded: bool,
    resumed: Option<Stamp>,
    endings: Vec<(Stamp, Outcome)>,
}

#[derive(Default)]
struct Gathered<'a> {
    history: History<'a>,
    receipts: Vec<Receipt<'a>>,
    unreadable: usize,
    /// The keys whose rows name the action.
    held: Vec<&'a str>,
}

pub fn judge(case: &Case, group: &Group) {
    let Gathered { history, receipts, unreadable, held } = gather(group);
    let action = Named("action", group.key);
    held.iter().for_each(|key| judge_held(case, &action, key, &history));

    let count = |wanted: fn(Ending) -> bool| receipts.iter().filter(|r| wanted(r.ending)).count();
    let endings: Vec<_> = history.endings.iter().map(|(stamp, _)| *stamp).collect();
    let accounted = unreadable + count(|ending| ending != Ending::Refused);
    case.outcomes.add(case, group.key, &endings, accounted);
    if history.proposals.len() > receipts.len() {
        for (stamp, key) in &history.proposals {
            key.inspect(|key| case.by_key.add(key, &effects::Fact::Unreceipted(*stamp)));
        }
    }

    let mut unclaimed = Outcome::ALL
        .map(|outcome| history.endings.iter().filter(|(_, ended)| *ended == outcome).count());
    let is_only_receipt = receipts.len() + unreadable == 1;
    for receipt in receipts {
        let name = receipt.name;
        let violation = |rule, sentence| {
            case.findings.violation(rule, name.order(), &[&name, &action], sentence)
        };
        let last_event = endings.last().max(history.proposals.last().map(|(stamp, _)| stamp));
        case.outcomes.receipt_seen(case, name.seq, last_event.copied());
        if !history.hashes.contains(receipt.action_hash) {
            let sentence = format!("no event proposes the action that {name} records");
            violation(Rule::EventMissing, sentence);
        }
        match receipt.ending {
            Ending::Ran(outcome) => {
                match unclaimed[outcome as usize].checked_sub(1) {
                    Some(left) => unclaimed[outcome as usize] = left,
                    None => {
                        let sentence =
                            format!("{name} is {}, and no event says so", outcome.name());
                        violation(Rule::EventMissing, sentence);
                    }
                }
                history.run(case, group.key, receipt).judge(case);
            }
            Ending::Refused => {
                if let Some(ended) = endings.first()
                    && is_only_receipt
                    && history.proposals.len() == 1
                    && history.resumed.is_none()
                    && receipt.version >= ONE_ENDING_FROM
                {
                    let event = Numbered("event", ended.id);
                    let sentence = format!("{name} says it was refused, but {event} shows it ran");
                    violation(Rule::OutcomeDisagrees, sentence);
                }
            }
            Ending::Observed => judge_observed(case, &receipt),
        }
    }
}

/// Judges a receipt of an export, which has no events.
pub fn judge_alone(case: &Case, receipt: Receipt) {
    match receipt.ending {
        Ending::Ran(_) => {
            let (started, grant) = (receipt.started, receipt.grant);
            let resumed = Resumed::Unknown;
            Run { action_id: None, receipt, resumed, started, grant }.judge(case);
        }
        Ending::Observed => judge_observed(case, &receipt),
        Ending::Refused => {}
    }
}

fn gather<'a>(group: &Group<'a>) -> Gathered<'a> {
    let mut gathered = Gathered::default();
    let Gathered { history, receipts, unreadable, held } = &mut gathered;
    for fact in group.facts() {
        history.any |= !matches!(fact, Fact::Holds(_) | Fact::Receipt(_) | Fact::UnreadableReceipt);
        match fact {
            Fact::Proposed { stamp, hash, key } => {
                history.proposals.push((stamp, key));
                history.hashes.insert(hash);
            }
            Fact::Granted(stamp, grant) => history.grants.push((stamp, grant)),
            Fact::Consumed { needed } => {
                history.spent_approval = true;
                history.approval_unneeded |= !needed;
            }
            Fact::Resumed(stamp) => {
                history.resumed = Some(stamp.min(history.resumed.unwrap_or(stamp)))
            }
            Fact::Ended(stamp, outcome) => history.endings.push((stamp, outcome)),
            Fact::Seen => {}
            Fact::Holds(key) => held.push(key),
            Fact::Receipt(receipt) => receipts.push(receipt),
            Fact::UnreadableReceipt => *unreadable += 1,
        }
    }
    history.proposals.sort_unstable();
    history.grants.sort_unstable();
    history.grants_agree = history.grants.windows(2).all(|pair| pair[0].1 == pair[1].1);
    history.endings.sort_unstable_by_key(|(stamp, _)| *stamp);
    receipts.sort_unstable_by_key(|receipt| receipt.name);
    gathered
}

fn judge_held(case: &Case, action: &Named, key: &str, history: &History) {
    let effect = Named("effect", key);
    if is_policy_marker(key) {
        case.findings.checked(GuaranteeId::G21);
    }
    if !history.any {
        let rule =
            if key.starts_with(CHANGE_PREFIX) { Rule::PolicyMarker } else { Rule::EventMissing };
        let sentence = format!("{effect} names {action}, which has no events");
        case.findings.violation(rule, 0, &[&effect], sentence);
    }
}

fn judge_observed(case: &Case, receipt: &Receipt) {
    let name = receipt.name;
    case.findings.note(Remark::Observed, name.order(), &name);
    // The mode is part of a policy's hash, so `observed` cannot excuse a run under an enforcing one.
    if receipt.revision.is_some_and(|revision| case.revisions.enforces(revision)) {
        let sentence = format!("{name} is `observed`, but the policy that it names enforces");
        case.findings.violation(Rule::OutcomeDisagrees, name.order(), &[&name], sentence);
    }
}

impl<'a> History<'a> {
    /// A receipt with the start and the grant that its action really had.
    fn run(&self, case: &Case, action_id: &'a str, mut receipt: Receipt<'a>) -> Run<'a> {
        let action_id = Some(action_id);
        let finished = receipt.finished.plus(Time::MILLISECOND);
        let Some(resumed) = self.resumed else {
            let grant = receipt.grant.or_else(|| last(&self.grants, |stamp| stamp.at < finished));
            return Run {
                action_id,
                resumed: Resumed::No,
                started: receipt.started,
                grant,
                receipt,
            };
        };
        // A resumed receipt shows what held on resuming, which is not what let the action start.
        let before = |stamp: &Stamp| *stamp < resumed && stamp.at < finished;
        let proposed = self.proposals[..self.proposals.partition_point(|(s, _)| before(s))].last();
        let started = proposed.map_or(receipt.started, |(stamp, _)| stamp.at.min(receipt.started));
        // Calls that share an action id cannot be told apart, so their grants must agree.
        let first = self.grants.first().map(|(_, grant)| *grant);
        let mut grant = first.filter(|_| self.proposals.len() == 1 || self.grants_agree);
        // What began in observe mode spent no approval and was not charged.
        if case.observation.is_near(started) && !self.spent_approval && receipt.charges.is_empty() {
            case.findings.note(Remark::ResumedFromObserve, receipt.name.order(), &receipt.name);
            (grant, receipt.approval) = (None, None);
        }
        let resumed = Resumed::Yes { approval_needed: !self.approval_unneeded };
        Run { action_id, resumed, started, grant, receipt }
    }
}

/// The span in which observe mode left receipts.
#[derive(Default)]
pub struct Observation(Mutex<Option<(Time, Time)>>);

impl Observation {
    const MARGIN: i64 = 3600 * Time::SECOND;

    pub fn include(&self, at: Time) {
        let mut span = lock(&self.0);
        *span = Some(span.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
    }

    fn is_near(&self, at: Time) -> bool {
        lock(&self.0).is_some_and(|(first, last)| {
            (first.plus(-Self::MARGIN)..=last.plus(Self::MARGIN)).contains(&at)
        })
    }
}

fn last<'a>(grants: &[(Stamp, &'a str)], before: impl Fn(&Stamp) -> bool) -> Option<&'a str> {
    grants[..grants.partition_point(|(stamp, _)| before(stamp))].last().map(|(_, grant)| *grant)
}
