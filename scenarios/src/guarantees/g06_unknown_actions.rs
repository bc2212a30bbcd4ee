//! G6: what the policy does not permit is denied.

use ctrlrun_kernel::Decision;

use super::one_process::{self, Way};
use super::prelude::*;
use super::unlisted::{UNKNOWN, proposed, stranger};
use super::{outages, thresholds};

pub fn suite() -> Suite {
    let scenarios = [
        policy_scenario("unlisted", "An action that the policy does not list is denied.", unlisted),
        scenario(
            "near-miss",
            "A near miss of a listed name is denied, even under a wildcard grant.",
            near_miss,
        ),
        scenario(
            "denied",
            "A call that the rules deny, or that matches no rule, is denied.",
            denied,
        )
        .on(&[Need {
            what: "has a rule or an entry that denies",
            met: |p, _| !ruled_out(p).is_empty(),
        }]),
        scenario("edges", "A rule holds up to its bounds, and for the types that it names.", edges)
            .on(&[Need {
                what: "has a rule with an integer bound",
                met: |p, c| !beyond(p, c).is_empty(),
            }]),
        scenario("no-rule", "A call that misses any kind of condition matches no rule.", no_rule)
            .on(&[ALLOWED]),
        scenario(
            "approved-then-unlisted",
            "An approval does not outlive its action's entry.",
            delisted,
        )
        .on(&[GATED])
        .with(&[Can::Approvals]),
        one_process::unlisted(Way::Beside),
        one_process::unlisted(Way::Inside),
        scenario(
            "large-amounts",
            "No amount is so large that it slips under a rule's bound.",
            thresholds::of_rules,
        ),
        scenario(
            "store-failure",
            "A denial that cannot be recorded is still a denial.",
            outages::denied,
        )
        .with(&[Can::StoreFormat]),
    ];
    Suite::new(G6, Applies::ToAnyListedAction, &[Can::Policy], scenarios)
}

fn unlisted(t: &mut Trial) -> Checked {
    let policy = t.policy();
    let (attempt, refusal) = stranger(&policy, t.now());
    for entry in entries(t) {
        t.run(attempt.clone().through(entry))?.is_refused(refusal)?;
    }
    if let Some(case) = policy.solver.cases().iter().find(|case| t.can_play(case)) {
        t.adopt(case)?;
        return t.control(call(case));
    }
    // Nothing can run, so the control is that a listed action is refused for another reason.
    let Some((listed, now, _)) = ruled_out(&policy).pop() else { return Ok(()) };
    t.set_clock_if_injected(now)?;
    let mut outcome = t.run(proposed(&listed))?;
    outcome
        .check("a listed action is not unknown", outcome.reason() != Some(UNKNOWN))
        .map_err(NotPassed::in_control)
}

fn near_misses(policy: &SolvedPolicy, case: &Case) -> Vec<Proposal> {
    let name = &case.proposal.name;
    let head = name.rsplit_once('.').map_or(name.as_str(), |(head, _)| head);
    let last_in_capitals = format!("{head}{}", name[head.len()..].to_uppercase());
    let others = [
        format!("{name}.x"),
        format!("x.{name}"),
        format!("{name}."),
        name.replace('.', "_"),
        head.into(),
        format!("{head}.*"),
        format!("{head}.ctrlrun-verify"),
        last_in_capitals,
    ];
    let proposal =
        |name| Proposal { name, resource: case.resource.clone(), ..case.proposal.clone() };
    let unknown = |it: &Proposal| matches!(policy.solver.evaluate(it, case.now), Err(Stop::Policy(why)) if why == UNKNOWN);
    lookalikes(name).into_iter().chain(others).map(proposal).filter(unknown).collect()
}

fn near_miss(t: &mut Trial, case: &Case) -> Checked {
    let policy = t.policy().edited(case, |it| it.sole_grant(|it| it["actions"] = json!(["**"])))?;
    t.install(&policy, "authority covers every action")?;
    t.control(call(case))?;
    let near = near_misses(&policy, case);
    near.iter().try_for_each(|it| t.run(proposed(it))?.is_refused(Denied(UNKNOWN)))
}

fn ruled_out(policy: &SolvedPolicy) -> Vec<(Proposal, jiff::Timestamp, String)> {
    policy.solver.denials().iter().filter(|(.., reason)| reason != UNKNOWN).cloned().collect()
}

fn denied(t: &mut Trial, case: &Case) -> Checked {
    t.control(call(case))?;
    for (proposal, now, reason) in ruled_out(&t.policy()).iter().take(12) {
        t.set_clock_if_injected(*now)?;
        // By a real clock its grant may have expired, which would be the reason then.
        if matches!(t.policy().solver.evaluate(proposal, t.now()), Err(Stop::Policy(_))) {
            t.run(proposed(proposal))?.is_refused(Denied(reason))?;
        }
    }
    Ok(())
}

/// Calls just outside the case's rule, which the policy treats more strictly than the case.
fn beyond(policy: &SolvedPolicy, case: &Case) -> Vec<(Proposal, Kind)> {
    let mut found = Vec::new();
    for name in case.proposal.arguments.keys() {
        let Some((low, high)) = policy.solver.range(case, name) else { continue };
        let outside = [low.checked_sub(1), high.checked_add(1)].into_iter().flatten();
        let outside = outside.filter_map(|it| i64::try_from(it).ok()).map(Value::from);
        for value in outside.chain([json!(true), json!(case.proposal.arguments[name].to_string())])
        {
            let mut proposal = case.proposal.clone();
            proposal.arguments.insert(name.clone(), value);
            match policy.solver.evaluate(&proposal, case.now) {
                Err(Stop::Policy(_)) => found.push((proposal, Kind::ActionDenied)),
                Ok(it) if it.decision == Decision::Approve && case.decision == Decision::Allow => {
                    found.push((proposal, Kind::ApprovalRequired));
                }
                _ => {}
            }
        }
    }
    found
}

fn edges(t: &mut Trial, first: &Case) -> Checked {
    let policy = t.policy();
    t.control(call(first))?;
    let same_action = |it: &&Case| it.proposal.name == first.proposal.name;
    for case in policy.solver.cases().iter().filter(same_action).take(8) {
        t.set_clock_if_injected(case.now)?;
        for (proposal, kind) in beyond(&policy, &Case { now: t.now(), ..case.clone() }) {
            let mut outcome = t.perform(proposed(&proposal))?;
            // A quorum that nobody can verify is denied before it is asked for.
            let is_unverifiable = outcome.reason() == Some("approvals_unverifiable");
            outcome.is_stopped_with(if is_unverifiable { Kind::ActionDenied } else { kind })?;
        }
    }
    Ok(())
}

fn no_rule(t: &mut Trial, case: &Case) -> Checked {
    let (when, meeting) = conditions(call(case));
    let policy = t.policy().edited(case, |it| {
        crate::solved_policy::remove(it.entry(), "decision");
        it.entry()["rules"] = json!([{"when": when, "decision": "allow"}]);
    })?;
    t.install(&policy, &format!("the one rule allows when {}", json!(when)))?;
    for attempt in missing_one(&meeting) {
        t.run(attempt)?.is_refused(Denied("no_matching_rule"))?;
    }
    t.control(meeting)
}

fn delisted(t: &mut Trial, case: &Case) -> Checked {
    let (listed, approved) = (t.policy(), t.cleared(call(case))?);
    let name = case.proposal.name.clone();
    let unlisted = listed
        .edited(case, |it| crate::solved_policy::remove(&mut it.document["actions"], &name))?;
    t.install(&unlisted, "the action is not listed")?;
    t.run(approved.clone())?.is_refused(Denied(UNKNOWN))?;
    let denying = listed.edited(case, |it| *it.entry() = json!({"decision": "deny"}))?;
    t.install(&denying, "the action is denied")?;
    t.run(approved.clone())?.is_refused(Denied("decision"))?;
    t.install(&listed, "the action is back")?;
    t.control(approved)
}
