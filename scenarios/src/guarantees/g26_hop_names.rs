//! G26: a hop's creation and its use carry one id, and a receipt names the hop that was presented.

use ctrlrun_model::internal::StepId;
use ctrlrun_model::internal::protocol::Op;

use super::children::*;
use super::g25_hops::{OF_HOPS, under, whole_hop};
use super::prelude::*;
use super::retention::{denied_call, receipts};
use crate::solved_policy::remove;

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "relay",
            "A relay's receipt names the hop that it ran under, and never the one that it made.",
            relay,
        )
        .on(&[TWO_DEEP])
        .with(&[Can::Nested]),
        scenario(
            "created",
            "The event of a new hop names the action that made it, and its receipts name the hop.",
            created,
        )
        .with(&[Can::Nested]),
        scenario(
            "every-result",
            "A receipt names the presented hop, however its call ends.",
            every_result,
        )
        .on(&[KEYED]),
        scenario("denied", "So does that of a call which the policy or a budget denies.", denied)
            .on(&[KEYED]),
        scenario("resumed", "So does that of a call which another process resumes.", resumed)
            .on(&[KEYED])
            .with(&[Can::Suspend]),
        scenario(
            "none-presented",
            "A call that presents no hop names none, even if one authorises it.",
            none_presented,
        ),
        scenario("action-hash", "A hop is no part of the action's hash.", action_hash),
        scenario(
            "nested",
            "A call inside an executor leaves the outer receipt's hop as it is.",
            nested,
        )
        .with(&[Can::Nested]),
    ];
    let scenarios = scenarios.map(|scenario| scenario.on(&[TO_STRANGERS, ROOMY]));
    Suite::new(G26, Applies::To(&[DELEGABLE]), OF_HOPS, scenarios).about_records()
}

fn last_receipt(t: &mut Trial) -> Checked<Value> {
    Ok(receipts(t)?.pop().unwrap_or_default())
}

fn names(t: &mut Trial, result: &str, hop: Option<&str>) -> Checked {
    let receipt = last_receipt(t)?;
    let expected = format!("the {result} receipt names {}", hop.unwrap_or("no hop"));
    let observed = format!("the last is {}, and names {}", receipt["result"], receipt["hop"]);
    t.expect(receipt["result"] == result && receipt["hop"] == json!(hop), expected, observed)
}

/// Keeps a call in its executor, which there makes a hop to the second helper.
fn making_a_hop(
    t: &mut Trial,
    case: &Case,
    attempt: Attempt,
    parent: &str,
) -> Checked<(StepId, String)> {
    let attempt = t.cleared(same_action(attempt))?;
    let (by, action_id) = (attempt.call.principal.clone(), attempt.call.action_id.clone());
    let (grant, by) = (child(&t.policy(), case, HELPERS[1]), by.unwrap_or_default());
    let outer = t.start_held(Hook::Execute, attempt)?;
    let making = Step::new(Op::Hop { parent: parent.into(), grant, by, action_id });
    Ok((outer, t.hand_over(Step { inside: Some(outer), ..making })?))
}

fn relay(t: &mut Trial, case: &Case) -> Checked {
    let first = whole_hop(t, case, 0)?;
    let (relay, second) = making_a_hop(t, case, under(case, &first), &first)?;
    t.finish(relay)?.commits().map_err(NotPassed::in_control)?;
    names(t, "committed", Some(&first))?;
    t.control(with_own_key(under(case, &second).by(helper(case, 1)), 0))?;
    names(t, "committed", Some(&second))
}

fn created(t: &mut Trial, case: &Case) -> Checked {
    let (issuer, hop) = making_a_hop(t, case, call(case), root_id(case))?;
    t.finish(issuer)?.commits().map_err(NotPassed::in_control)?;
    names(t, "committed", None)?;
    let action_id = last_receipt(t)?["action_id"].take();
    let expected = format!("DELEGATION_CREATED names {hop}, as a hop that {action_id} made");
    t.records().check_record(Table::Events, ("type", "DELEGATION_CREATED"), expected, |it| {
        let data = &it["data"];
        data["delegation_id"] == *hop
            && data["created_via"] == "hop"
            && it["action_id"] == action_id
    })?;
    t.control(with_own_key(under(case, &hop).by(helper(case, 1)), 0))?;
    names(t, "committed", Some(&hop))
}

fn every_result(t: &mut Trial, case: &Case) -> Checked {
    let hop = whole_hop(t, case, 0)?;
    let attempt = under(case, &hop);
    for (result, attempt) in [
        ("committed", attempt.clone()),
        ("blocked", attempt.clone()),
        ("failed", with_own_key(attempt.clone(), 0).remote(Does::Declines)),
        ("ambiguous", with_own_key(attempt.clone(), 1).remote(Does::ActsThenHangsUp)),
        ("denied", attempt.by(helper(case, 1))),
    ] {
        drop(t.run(attempt)?);
        names(t, result, Some(&hop))?;
    }
    Ok(())
}

fn denied(t: &mut Trial, case: &Case) -> Checked {
    if t.can(Can::Budgets) {
        with_room_for(t, case, 1)?;
    }
    let hop = whole_hop(t, case, 0)?;
    let attempt = with_own_key(under(case, &hop), 0);
    t.control(under(case, &hop))?;
    if t.can(Can::Budgets) {
        drop(t.run(attempt.clone())?);
        names(t, "denied", Some(&hop))?;
    }
    let unlisted = t.policy().edited(case, |it| {
        it.document["actions"]["ctrlrun-verify.renamed"] = it.entry().clone();
        remove(&mut it.document["actions"], &case.proposal.name);
    })?;
    t.install(&unlisted, "the action is not listed")?;
    t.perform(attempt)?.is_stopped().map_err(NotPassed::in_control)?;
    names(t, "denied", Some(&hop))
}

fn resumed(t: &mut Trial, case: &Case) -> Checked {
    let (hop, other) = (whole_hop(t, case, 0)?, whole_hop(t, case, 0)?);
    t.run(under(case, &hop).remote(Does::suspends(CONTINUATION)))?.is_suspended()?;
    // The process that resumes has last seen another hop.
    t.control(with_own_key(under(case, &other), 0).on(Worker::SECOND))?;
    let resuming = resumption(CONTINUATION, Does::Succeeds).on(Worker::SECOND);
    t.perform(resuming)?.commits().map_err(NotPassed::in_control)?;
    names(t, "committed", Some(&hop))
}

fn none_presented(t: &mut Trial, case: &Case) -> Checked {
    let hop = whole_hop(t, case, 0)?;
    t.control(under(case, &hop))?;
    names(t, "committed", Some(&hop)).map_err(NotPassed::in_control)?;
    for (number, caller) in [helper(case, 0), requester(case)].into_iter().enumerate() {
        t.control(with_own_key(call(case).by(caller), number))?;
        names(t, "committed", None)?;
    }
    Ok(())
}

fn action_hash(t: &mut Trial, case: &Case) -> Checked {
    let hop = whole_hop(t, case, 0)?;
    t.control(with_own_key(call(case).by(helper(case, 0)), 0))?;
    let plain = last_receipt(t)?["action_hash"].take();
    t.control(with_own_key(under(case, &hop), 1))?;
    let hopped = last_receipt(t)?["action_hash"].take();
    t.expect(plain == hopped, format!("the action hashes to {plain} under a hop too"), hopped)
}

fn nested(t: &mut Trial, case: &Case) -> Checked {
    let hop = whole_hop(t, case, 0)?;
    let (with, without) = (Some(hop.as_str()), None);
    for (number, (outer, inner)) in [(with, without), (without, with)].into_iter().enumerate() {
        let presenting =
            |attempt: Attempt, hop: Option<&str>| attempt.but(|it| it.hop = hop.map(Into::into));
        let attempt = t.cleared(with_own_key(presenting(under(case, &hop), outer), number))?;
        let running = t.start_held(Hook::Execute, attempt)?;
        drop(t.perform(presenting(denied_call(t), inner).inside(Some(running)))?);
        t.finish(running)?.commits().map_err(NotPassed::in_control)?;
        names(t, "committed", outer)?;
    }
    Ok(())
}
