//! Whether what was seen is an outcome that the model allows, and which rules are broken if none is.

use serde_json::Value;

use super::Breach;
use super::operations::{Observed, Seen};
use crate::machine::{Act, Allowed, Barrier, Rule, Shown, invoked_by};
use crate::protocol::{Kind, Op, Problem};
use crate::timeline::describe;

pub fn is_shown(shown: Shown, it: &Observed) -> bool {
    let asks = shown == Shown::Refused(Barrier::NeedsApproval);
    let problem = match it.seen {
        _ if shown == Shown::Anything => return true,
        Seen::Nothing | Seen::NoEnd => return true,
        Seen::Ran => return shown == Shown::Runs,
        Seen::Waits => return asks,
        Seen::Reply(Ok(reply)) => {
            return match shown {
                Shown::Chain { is_intact } => reply.get("intact") == Some(&Value::Bool(is_intact)),
                other => other == Shown::Succeeds,
            };
        }
        Seen::Reply(Err(problem)) => problem,
    };
    let is_refusal = !matches!(problem.kind, Kind::Fault | Kind::ApprovalRequired);
    match shown {
        Shown::Refused(barrier) if asks => barrier.words().fit(problem),
        Shown::Refused(barrier) => is_refusal && (it.is_contested || barrier.words().fit(problem)),
        Shown::RefusedAnyhow => is_refusal,
        Shown::NotExecuted => problem.kind == Kind::NotExecuted,
        Shown::Suspended => problem.kind == Kind::Suspended,
        Shown::Doubt => !matches!(problem.kind, Kind::NotExecuted | Kind::Suspended),
        _ => false,
    }
}

/// Of the states that a history can be in, the one to explain a breach by. A gate that was misled
/// is blamed for that, and not for what it would have known otherwise.
pub fn most_telling(choices: Vec<Allowed>) -> Allowed {
    let is_misled = |it: &Barrier| matches!(it, Barrier::LateSuccess | Barrier::StaleFinding);
    let mut choices = choices;
    let at = choices.iter().position(|allowed| allowed.barriers.iter().any(is_misled));
    if choices.is_empty() { Allowed::default() } else { choices.swap_remove(at.unwrap_or(0)) }
}

pub fn breaches(allowed: &Allowed, it: &Observed) -> Vec<Breach> {
    let step = it.operation.asked.id;
    let is_call = matches!(it.operation.act, Act::Admit { .. } | Act::Wake { .. });
    let observed = match it.seen {
        Seen::Reply(Ok(reply)) if reply.contains_key("intact") => {
            Value::from(reply.clone()).to_string()
        }
        Seen::Reply(reply) if is_call => {
            format!("{}, and the remote was not called", describe(reply))
        }
        Seen::Reply(reply) => describe(reply),
        Seen::Waits => "it waits for an approval".into(),
        _ => "the remote was called".into(),
    };
    let breach = |rule, expected| Breach { rule, step, expected, observed: observed.clone() };
    let refusal = |barrier: &Barrier| format!("a refusal, since {}", barrier.why());
    let problem = if let Seen::Reply(Err(problem)) = it.seen { Some(&**problem) } else { None };
    let is_through = matches!(it.seen, Seen::Ran) || (!is_call && problem.is_none());
    // Authority is checked first, so its refusal shows nothing of how the rest would have been treated.
    let is_cut_short = is_call && problem.is_some_and(|it| it.kind == Kind::AuthorityDenied);
    let mut found = Vec::new();
    for barrier in allowed.barriers.iter().filter(|_| !is_cut_short) {
        let rules = barrier.rules().iter().map(|it| if is_through { *it } else { it.refusals() });
        found.extend(rules.map(|rule| breach(rule, refusal(barrier))));
    }
    if !is_through || found.is_empty() {
        let expected = match (allowed.barriers.first(), allowed.outcomes.first()) {
            (Some(barrier), _) => refusal(barrier),
            (None, usual) => {
                expectation(usual.map(|it| it.shown), &it.operation.asked.step.op).into()
            }
        };
        let invoked = problem.filter(|_| is_call).and_then(|it: &Problem| invoked_by(it));
        // Without its task, a call is refused in the words of whichever grant came closest.
        let has_task = it.operation.asked.step.call().is_some_and(|call| call.task.is_some());
        let has_waited = matches!(it.operation.act, Act::Wake { .. });
        let invoked =
            if is_cut_short && has_waited && has_task { Some(Rule::WaitingTask) } else { invoked };
        let unexplained = (is_call && invoked.is_none() && found.is_empty()).then_some(Rule::Runs);
        let duties =
            allowed.duties.iter().copied().filter(|_| allowed.barriers.is_empty() && !is_cut_short);
        let rules = invoked.into_iter().chain(unexplained).chain(duties);
        found.extend(rules.map(|rule| breach(rule, expected.clone())));
    }
    found.sort_by_key(|it| it.rule);
    found.dedup_by_key(|it| it.rule);
    found
}

fn expectation(usual: Option<Shown>, op: &Op) -> &'static str {
    match (usual, op) {
        (Some(Shown::Runs), _) => "it runs, since nothing stands in its way",
        (Some(Shown::NotExecuted), _) => {
            "not_executed, since the executor knows that nothing happened"
        }
        (Some(Shown::Suspended), _) => "suspended, since the executor has suspended",
        (Some(Shown::Doubt), _) => {
            "an error other than not_executed, since the remote may have acted"
        }
        (Some(Shown::Chain { is_intact: true }), Op::CheckAnchors {}) => {
            "the anchors pass the check, since nothing was edited"
        }
        (Some(Shown::Chain { .. }), Op::CheckAnchors {}) => {
            "the check fails, since there is no anchor"
        }
        (Some(Shown::Chain { is_intact: true }), _) => {
            "the chain verifies, since nothing was edited"
        }
        (Some(Shown::Chain { .. }), _) => "the chain shows that a receipt was edited",
        (Some(Shown::Succeeds), Op::Call(_) | Op::Resume { .. }) => {
            "ok, since the remote has acted"
        }
        (Some(Shown::Succeeds), _) => "the request succeeds",
        _ => "a refusal, and no fault",
    }
}
