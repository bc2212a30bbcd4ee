//! G11: every receipt and every row of an action has the events that prove it happened.

use ctrlrun_kernel::internal::policy::CHANGE_PREFIX;
use ctrlrun_reports::CatalogueId::G21;

use crate::facts::action::Action;
use crate::facts::event::{Data, Kind};
use crate::facts::key::is_policy_marker;
use crate::facts::known::Known;
use crate::facts::outcomes::OVERTAKEN_FOR;
use crate::facts::receipt::Ending;
use crate::findings::comparison::{Weight, at_odds};
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::time::Stamp;
use crate::words::Named;

/// The first receipt version whose writers are known to end each call in exactly one way.
const ONE_ENDING_FROM: u8 = 4;

pub fn judge(known: &Known, action: &Action) -> Found {
    let mut found = Found::new(known.period);
    action.held.iter().for_each(|key| judge_held(&mut found, action, key));
    for (key, hash) in &action.resumes {
        if !action.proposes(hash) || !action.proposes_key(Some(key)) {
            let what = format_args!("would resume {} as no event proposes it", action.name);
            at_odds(&mut found, Weight::Proof, &Named("the continuation of", key), what);
        }
    }

    if let Some(refusal) = unreceipted_refusal(known, action) {
        found.doubt(Remark::RefusalUnreceipted, refusal.id, &refusal);
    }

    let mut unclaimed = [Kind::Committed, Kind::Failed, Kind::Ambiguous].map(|it| action.count(it));
    let is_one_plain_call = action.receipts.len() + action.unreadable == 1
        && action.calls() == 1
        && !action.was_resumed();
    for receipt in &action.receipts {
        let name = receipt.name;
        let mut violation =
            |rule, sentence| found.violation(rule, name.order(), &[&name, &action.name], sentence);
        if !action.proposes(receipt.action_hash) {
            let sentence = format!("no event proposes the action that {name} records");
            violation(Rule::EventMissing, sentence);
        }
        if let Ending::Ran(outcome) = receipt.ending {
            match unclaimed[outcome as usize].checked_sub(1) {
                Some(left) => unclaimed[outcome as usize] = left,
                None => {
                    let sentence = format!("{name} is {}, and no event says so", outcome.name());
                    violation(Rule::EventMissing, sentence);
                }
            }
        } else if receipt.ending.is_refusal()
            && is_one_plain_call
            && receipt.version >= ONE_ENDING_FROM
            && let Some(ended) = action.endings().next()
        {
            let sentence = format!("{name} says it was refused, but {ended} shows it ran");
            violation(Rule::OutcomeDisagrees, sentence);
        }
    }
    found
}

fn unreceipted_refusal(known: &Known, action: &Action) -> Option<Stamp> {
    let last = action.events.iter().rfind(|event| event.kind.is_of_a_call())?;
    let is_refusal = match last.data {
        // The Python package writes no receipt for these.
        Data::Denied { reason, .. } => !reason.is_some_and(|it| it.starts_with("upstream_")),
        _ => matches!(last.kind, Kind::Refused | Kind::Invalidated),
    };
    let may_be_pruned =
        known.survey.first_kept.is_some_and(|kept| last.stamp.at < kept.plus(OVERTAKEN_FOR));
    let is_alone = action.receipts.len() + action.unreadable + action.count(Kind::Started) == 0;
    (is_refusal && is_alone && !may_be_pruned).then_some(last.stamp)
}

fn judge_held(found: &mut Found, action: &Action, key: &str) {
    let effect = Named("effect", key);
    if is_policy_marker(key) {
        found.checked(G21);
    }
    if action.events.is_empty() {
        let rule =
            if key.starts_with(CHANGE_PREFIX) { Rule::PolicyMarker } else { Rule::EventMissing };
        let sentence = format!("{effect} names {}, which has no events", action.name);
        found.violation(rule, 0, &[&effect], sentence);
    } else if action.calls() > 0 && !action.proposes_key(Some(key)) {
        let what = format_args!("names {}, which was proposed with another key", action.name);
        at_odds(found, Weight::Proof, &effect, what);
    }
}
