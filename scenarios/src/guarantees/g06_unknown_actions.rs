//! G6: what the policy does not permit is denied.

use ctrlrun_kernel::{Decision, Principal};

use super::prelude::*;

const UNKNOWN: &str = "unknown_action";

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
            met: |s, _| !ruled_out(s).is_empty(),
        }]),
        scenario("edges", "A rule holds up to its bounds, and for the types that it names.", edges)
            .on(&[Need {
                what: "has a rule with an integer bound",
                met: |s, c| !beyond(s, c).is_empty(),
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
    ];
    Suite::new(G6, Applies::ToAnyListedAction, &[Can::Policy], scenarios)
}

/// A call that the solver did not clear, as the policy's templates would make it.
pub fn proposed(proposal: &Proposal) -> Attempt {
    let attempt = Attempt::of(&proposal.name, proposal.arguments.clone(), who(&proposal.principal));
    attempt.for_task(proposal.task.as_deref()).but(|call| call.resource = proposal.resource.clone())
}

/// A call that no policy lists, and how this one refuses it.
pub fn stranger(stage: &Stage, now: jiff::Timestamp) -> (Attempt, Refusal<'static>) {
    let proposal = Proposal {
        name: "ctrlrun-verify.unlisted".into(),
        principal: Principal::new("ctrlrun-verify-agent"),
        arguments: [(SPARE.to_owned(), json!(1))].into_iter().collect(),
        task: None,
        resource: None,
    };
    let refusal = match stage.solver.evaluate(&proposal, now) {
        Err(Stop::Authority(reason, _)) => {
            let reasons = ["authority_expired", "authority_task", "authority_constraint"];
            NoAuthority(reasons.into_iter().find(|it| *it == reason).unwrap_or("no_authority"))
        }
        _ => Denied(UNKNOWN),
    };
    (proposed(&proposal), refusal)
}

fn unlisted(w: &mut World) -> Checked {
    let stage = w.stage();
    let (attempt, refusal) = stranger(&stage, w.now);
    for entry in entries(w) {
        w.run(attempt.clone().through(entry))?.is_refused(refusal)?;
    }
    if let Some(case) = stage.solver.cases().iter().find(|case| w.can_play(case)) {
        w.adopt(case);
        return w.control(call(case));
    }
    // Nothing can run, so the control is that a listed action is refused for another reason.
    let Some((listed, now, _)) = ruled_out(&stage).pop() else { return Ok(()) };
    w.set_clock(now);
    let outcome = w.run(proposed(&listed))?;
    outcome
        .check("a listed action is not unknown", outcome.reason() != Some(UNKNOWN))
        .map_err(Halt::in_control)
}

fn near_misses(stage: &Stage, case: &Case) -> Vec<Proposal> {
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
    let unknown = |it: &Proposal| matches!(stage.solver.evaluate(it, case.now), Err(Stop::Policy(why)) if why == UNKNOWN);
    lookalikes(name).into_iter().chain(others).map(proposal).filter(unknown).collect()
}

fn near_miss(w: &mut World, case: &Case) -> Checked {
    let stage = w.stage().edited(case, |it| it.sole_grant(|it| it["actions"] = json!(["**"])))?;
    w.install(&stage, "authority covers every action");
    w.control(call(case))?;
    let near = near_misses(&stage, case);
    near.iter().try_for_each(|it| w.run(proposed(it))?.is_refused(Denied(UNKNOWN)))
}

fn ruled_out(stage: &Stage) -> Vec<(Proposal, jiff::Timestamp, String)> {
    stage.solver.denials().into_iter().filter(|(.., reason)| reason != UNKNOWN).collect()
}

fn denied(w: &mut World, case: &Case) -> Checked {
    w.control(call(case))?;
    for (proposal, now, reason) in ruled_out(&w.stage()).iter().take(12) {
        w.set_clock(*now);
        w.run(proposed(proposal))?.is_refused(Denied(reason))?;
    }
    Ok(())
}

/// Calls just outside the case's rule, which the policy treats more strictly than the case.
fn beyond(stage: &Stage, case: &Case) -> Vec<(Proposal, Kind)> {
    let mut found = Vec::new();
    for name in case.proposal.arguments.keys() {
        let Some((low, high)) = stage.solver.range(case, name) else { continue };
        let outside = [low.checked_sub(1), high.checked_add(1)].into_iter().flatten();
        let outside = outside.filter_map(|it| i64::try_from(it).ok()).map(Value::from);
        for value in outside.chain([json!(true), json!(case.proposal.arguments[name].to_string())])
        {
            let mut proposal = case.proposal.clone();
            proposal.arguments.insert(name.clone(), value);
            match stage.solver.evaluate(&proposal, case.now) {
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

fn edges(w: &mut World, first: &Case) -> Checked {
    let stage = w.stage();
    w.control(call(first))?;
    let same_action = |it: &&Case| it.proposal.name == first.proposal.name;
    for case in stage.solver.cases().iter().filter(same_action).take(8) {
        w.set_clock(case.now);
        for (proposal, kind) in beyond(&stage, case) {
            let outcome = w.perform(proposed(&proposal))?;
            // A quorum that nobody can verify is denied before it is asked for.
            if outcome.reason() != Some("approvals_unverifiable") {
                outcome.is_stopped_with(kind)?;
            }
        }
    }
    Ok(())
}

fn no_rule(w: &mut World, case: &Case) -> Checked {
    let (when, meeting) = conditions(call(case));
    let stage = w.stage().edited(case, |it| {
        crate::stage::remove(it.entry(), "decision");
        it.entry()["rules"] = json!([{"when": when, "decision": "allow"}]);
    })?;
    w.install(&stage, &format!("the one rule allows when {}", json!(when)));
    for attempt in missing_one(&meeting) {
        w.run(attempt)?.is_refused(Denied("no_matching_rule"))?;
    }
    w.control(meeting)
}

fn delisted(w: &mut World, case: &Case) -> Checked {
    let (listed, approved) = (w.stage(), w.cleared(call(case))?);
    let name = case.proposal.name.clone();
    let unlisted =
        listed.edited(case, |it| crate::stage::remove(&mut it.document["actions"], &name))?;
    w.install(&unlisted, "the action is not listed");
    w.run(approved.clone())?.is_refused(Denied(UNKNOWN))?;
    let denying = listed.edited(case, |it| *it.entry() = json!({"decision": "deny"}))?;
    w.install(&denying, "the action is denied");
    w.run(approved.clone())?.is_refused(Denied("decision"))?;
    w.install(&listed, "the action is back");
    w.control(approved)
}
