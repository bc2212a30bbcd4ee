//! G1: an approval fits the one action that the approver saw.

use ctrlrun_kernel::Decision;

use super::one_process::{self, Way};
use super::prelude::*;
use super::values::gets_what_was_judged;
use super::{hashing, outages, pending, thresholds, values};
use crate::inputs::require;

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "argument",
            "An approval does not fit a call with one argument changed.",
            argument,
        )
        .on(&[KEYED]),
        scenario(
            "keyless-argument",
            "An approval of an action with no effect key does not fit a changed argument.",
            argument,
        )
        .on(&[KEYLESS]),
        scenario(
            "lookalike",
            "An approval does not fit arguments that differ in name, type, case, depth or order.",
            lookalike,
        ),
        scenario("name", "An approval does not fit another action with the same arguments.", name)
            .on(&[Need { what: "has a twin under another name", met: |p, c| twin(p, c).is_some() }])
            .with(&[Can::Execute]),
        scenario("resource", "An approval does not fit another resource.", resource)
            .on(&[Need {
                what: "can name a second resource",
                met: |p, c| elsewhere(p, c).is_some(),
            }])
            .with(&[Can::Execute]),
        scenario("agent", "An approval does not fit another agent.", |t, case| {
            // With a user, whom a careless hash takes for the whole principal.
            let case = gated(for_user(&t.policy(), case)).unwrap_or_else(|| case.clone());
            let others = other_agents(&t.policy(), &case);
            only_fits(t, call(&case), others.iter().map(call))
        })
        .on(&[Need {
            what: "a second agent may make",
            met: |p, c| !other_agents(p, c).is_empty(),
        }]),
        scenario(
            "user",
            "An approval does not fit the same agent acting for another user.",
            |t, case| {
                let others = other_users(&t.policy(), case);
                only_fits(t, call(case), others.iter().map(call))
            },
        )
        .on(&[Need { what: "a second user may make", met: |p, c| !other_users(p, c).is_empty() }]),
        scenario(
            "environment",
            "An approval does not fit the same call in another environment.",
            environment,
        )
        .on(&[Need { what: "is granted in two environments", met: |p, c| abroad(p, c).is_some() }]),
        scenario("key-order", "The order of keys is no change.", key_order),
        scenario(
            "not-granted",
            "A request that is unknown, pending or denied fits nothing.",
            not_granted,
        ),
        scenario(
            "denied-while-waiting",
            "A call that waits for approval stops at a no.",
            denied_while_waiting,
        )
        .on(&[TASK_FREE])
        .with(&[Can::Wait]),
        scenario(
            "what-runs",
            "The executor gets the arguments that were judged and approved, on every path.",
            what_runs,
        ),
        one_process::approval(Way::Beside),
        one_process::approval(Way::Inside),
        scenario(
            "boundary-values",
            "At each end of what a rule admits, the executor gets what was judged.",
            values::at_the_bounds,
        ),
        scenario(
            "any-value",
            "Small, huge and awkward values reach the executor unchanged, on every path.",
            values::of_any_kind,
        ),
        scenario(
            "large-amounts",
            "No amount is so large that it slips under the bound for approval.",
            thresholds::of_approval,
        ),
        scenario(
            "lost-in-hashing",
            "What a decoder, normaliser or redactor would drop still makes another action.",
            hashing::of_arguments,
        ),
        scenario(
            "lost-at-depth",
            "Deep inside an argument, what a decoder or redactor would drop still counts.",
            hashing::of_nested_arguments,
        ),
        scenario(
            "one-yes",
            "A yes answers one request, and none of those that are pending beside it.",
            pending::one_yes,
        )
        .on(&[KEYED]),
        scenario(
            "one-no",
            "A no grants no other request, and a yes to another does not undo it.",
            pending::one_no,
        ),
        scenario(
            "store-failure",
            "While the store fails, no call runs without a yes that fits it.",
            outages::unapproved,
        )
        .with(&[Can::StoreFormat]),
    ];
    Suite::new(G1, Applies::To(&[GATED]), &[Can::Policy, Can::Approvals], scenarios)
}

/// An approval of `approved` is refused for each of `others`, and then still buys the original.
fn only_fits(
    t: &mut Trial,
    approved: Attempt,
    others: impl IntoIterator<Item = Attempt>,
) -> Checked {
    let approval = t.approval_for(&approved)?;
    for other in others {
        t.run(other.presenting(&approval))?.is_refused(Mismatch("mismatch"))?;
    }
    t.records().approval_is(&approval, "granted")?;
    t.control(approved.presenting(&approval))
}

fn argument(t: &mut Trial, case: &Case) -> Checked {
    let policy = t.policy();
    let changed =
        case.proposal.arguments.keys().filter_map(|name| policy.solver.changed(case, name));
    let mut others: Vec<_> = changed.map(|changed| call(&changed)).collect();
    others.push(call(case).with_argument(SPARE, json!(1)));
    let ways = entries(t);
    let each_way = others.iter().flat_map(|it| ways.iter().map(|way| it.clone().through(*way)));
    only_fits(t, call(case), each_way)
}

fn lookalike(t: &mut Trial, case: &Case) -> Checked {
    let long = "x".repeat(2000);
    let big = |digits: &str| digits.parse().map_or(Value::Null, Value::Number);
    let pairs = [
        (
            "text",
            json!("Caf\u{e9}"),
            vec![json!("caf\u{e9}"), json!("Cafe\u{301}"), json!("Caf\u{e9} "), json!("Caf\u{e8}")],
        ),
        ("number", json!(1), vec![json!("1"), json!(true), json!(-1)]),
        ("big", big("18446744073709551616"), vec![big("18446744073709551617"), json!(0)]),
        ("list", json!([1, 2]), vec![json!([2, 1]), json!([1, 2, 2])]),
        (
            "deep",
            json!({"a": {"b": [{"c": 1}]}}),
            vec![json!({"a": {"b": [{"c": 2}]}}), json!({"a": {"b": [{"d": 1}]}})],
        ),
        ("nothing", Value::Null, vec![json!(""), json!(false)]),
        ("long", json!(format!("{long}a")), vec![json!(format!("{long}b"))]),
    ];
    let name = |ending: &str| format!("{SPARE}_{ending}");
    let mut approved = call(case);
    for (ending, value, _) in &pairs {
        approved = approved.with_argument(&name(ending), value.clone());
    }
    let without = |ending| approved.clone().without_argument(&name(ending));
    let mut others = vec![
        without("nothing"),
        approved.clone().with_argument("_ctrlrun_verify", json!(1)),
        without("number").with_argument(&name("numbers"), json!(1)),
        without("number").with_argument(&name("Number"), json!(1)),
        // Two values change places.
        approved
            .clone()
            .with_argument(&name("number"), Value::Null)
            .with_argument(&name("nothing"), json!(1)),
    ];
    for (ending, _, values) in &pairs {
        others.extend(
            values.iter().map(|it| approved.clone().with_argument(&name(ending), it.clone())),
        );
    }
    only_fits(t, approved, others)
}

fn gated(found: Option<Case>) -> Option<Case> {
    found.filter(|case| case.decision == Decision::Approve)
}

fn twin(policy: &SolvedPolicy, case: &Case) -> Option<Case> {
    // A large policy has many candidates, and the first few are as good as any.
    let names = policy.solver.cases().iter().filter(|it| it.decision == Decision::Approve);
    let names = names.map(|it| &it.proposal.name).filter(|name| **name != case.proposal.name);
    let mut twins = names
        .take(8)
        .filter_map(|name| gated(varied(policy, case, |it| it.name = name.clone()).ok()));
    twins.find(|twin| {
        twin.resource == case.resource && twin.effect_key.is_some() >= case.effect_key.is_some()
    })
}

fn name(t: &mut Trial, case: &Case) -> Checked {
    let twin = twin(&t.policy(), case).ok_or_else(|| NotPassed::error("no twin"))?;
    // A kernel that verifies nobody denies an action with a quorum before it looks at the approval.
    if twin.approvals_required > 1 {
        require(t.sandbox.shared(), [Can::Approvers])?;
        t.verify_approvers(true)?;
    }
    only_fits(t, call(case), [call(&twin).through(Entry::Execute)])
}

fn elsewhere(policy: &SolvedPolicy, case: &Case) -> Option<String> {
    let other = format!("{}x", case.resource.as_deref().unwrap_or("ctrlrun-verify-"));
    covers(policy, case, Some(&other)).then_some(other)
}

fn covers(policy: &SolvedPolicy, case: &Case, resource: Option<&str>) -> bool {
    let limited = policy.grant(case).and_then(|grant| grant.resources.as_ref());
    limited.is_none_or(|patterns| resource.is_some_and(|it| patterns.matches(it)))
}

fn resource(t: &mut Trial, case: &Case) -> Checked {
    let on = |resource| call(case).through(Entry::Execute).but(|call| call.resource = resource);
    let policy = t.policy();
    let other = elsewhere(&policy, case).unwrap_or_default();
    let in_capitals = format!("{}X", &other[..other.len() - 1]);
    let others = [Some(in_capitals), case.resource.clone()];
    let granted = |it: &Option<String>| covers(&policy, case, it.as_deref());
    only_fits(t, on(Some(other)), others.into_iter().filter(granted).map(on))
}

fn other_agents(policy: &SolvedPolicy, case: &Case) -> Vec<Case> {
    let agent = &case.proposal.principal.agent;
    lookalikes(agent)
        .iter()
        .filter_map(|other| gated(by_agent(policy, case, other).ok()))
        .take(3)
        .collect()
}

fn other_users(policy: &SolvedPolicy, case: &Case) -> Vec<Case> {
    let own = &case.proposal.principal.user;
    let users = [Some(format!("{}x", own.as_deref().unwrap_or("ctrlrun-verify-user"))), None];
    let others = users.into_iter().filter(|user| user != own);
    others
        .filter_map(|user| gated(varied(policy, case, |it| it.principal.user = user).ok()))
        .collect()
}

fn abroad(policy: &SolvedPolicy, case: &Case) -> Option<String> {
    match policy.grant(case).and_then(|grant| grant.environments.as_ref()) {
        Some(listed) => listed.iter().find(|it| *it != policy.loaded().environment()).cloned(),
        None => Some(ELSEWHERE.into()),
    }
}

fn environment(t: &mut Trial, case: &Case) -> Checked {
    let approval = t.approval_for(&call(case))?;
    let (home, abroad) = (t.policy().loaded().environment().to_owned(), abroad(&t.policy(), case));
    t.configure(Change::Environment(abroad.unwrap_or_default()))?;
    t.run(call(case).presenting(&approval))?.is_refused(Mismatch("mismatch"))?;
    t.configure(Change::Environment(home))?;
    t.control(call(case).presenting(&approval))
}

fn key_order(t: &mut Trial, case: &Case) -> Checked {
    let nested = json!({"a": 1, "b": {"c": 2, "d": 3}});
    let approved =
        call(case).with_argument(SPARE, nested).with_argument("ctrlrun_verify_z", json!(0));
    let approval = t.approval_for(&approved)?;
    t.run(approved.presenting(&approval).but(|call| call.arguments.backwards = true))?.commits()
}

fn not_granted(t: &mut Trial, case: &Case) -> Checked {
    let asked = call(case);
    t.perform(asked.clone())?.is_stopped_with(Kind::ApprovalRequired)?;
    let approval = t.ask(&asked)?;
    t.run(asked.clone().presenting(&format!("apr_{}", "0".repeat(32))))?.is_stopped()?;
    t.run(asked.clone().presenting(&approval))?.is_stopped()?;

    t.accepted(no(&approval, entitled(1, &asked)))?;
    t.run(asked.clone().presenting(&approval))?.is_stopped()?;
    // A no is final, whatever is said after it.
    for n in 1..=asked.quorum {
        drop(t.answer(yes(&approval, entitled(n + 1, &asked)))?);
    }
    t.run(asked.clone().presenting(&approval))?.is_stopped()?;
    t.control(asked)
}

fn denied_while_waiting(t: &mut Trial, case: &Case) -> Checked {
    let (step, approval) = t.start_waiting(call(case))?;
    t.accepted(no(&approval, entitled(1, &call(case))))?;
    t.finish(step)?.is_stopped()?;

    let (step, approval) = t.start_waiting(call(case))?;
    t.gather(&approval, &call(case), case.approvals_required)?;
    t.finish(step)?.commits().map_err(NotPassed::in_control)
}

fn what_runs(t: &mut Trial, case: &Case) -> Checked {
    let policy = t.policy();
    let playable =
        || policy.solver.cases().iter().filter(|it| t.can_play(it) && it.approvals_required <= 3);
    let has_amount = |it: &&Case| it.proposal.arguments.values().any(Value::is_number);
    let of_each_decision = [Decision::Allow, Decision::Approve].map(|decision| {
        let deciding = || playable().filter(move |it| it.decision == decision);
        deciding().find(has_amount).or_else(|| deciding().next())
    });
    let others = of_each_decision.into_iter().flatten().filter(|it| it.proposal != case.proposal);
    for case in [case].into_iter().chain(others.collect::<Vec<_>>()) {
        t.adopt(case)?;
        t.start_over()?;
        on_every_path(t, case)?;
    }
    Ok(())
}

fn on_every_path(t: &mut Trial, case: &Case) -> Checked {
    let fresh = |t: &mut Trial| -> Checked<Attempt> {
        let attempt = call(&t.another(case)?).with_argument(SPARE, json!([" A ", 1]));
        if !t.can(Can::Preconditions) {
            return Ok(attempt);
        }
        // The caller changes its own list after the kernel has hashed it.
        Ok(attempt.with(Hook::Preconditions, json!({})).but(|call| call.tamper = true))
    };
    for entry in entries(t) {
        let attempt = fresh(t)?.through(entry);
        let step = t.run(attempt.clone())?.id;
        gets_what_was_judged(t, step, &attempt)?;
    }
    if case.decision == Decision::Approve && case.proposal.task.is_none() && t.can(Can::Wait) {
        let attempt = fresh(t)?.but(|call| call.tamper = false);
        let (step, approval) = t.start_waiting(attempt.clone())?;
        t.gather(&approval, &attempt, attempt.quorum)?;
        drop(t.finish(step)?);
        gets_what_was_judged(t, step, &attempt)?;
    }
    if case.effect_key.is_some() && case.max_attempts != Some(1) {
        let attempt = fresh(t)?;
        t.fail_once(attempt.clone())?;
        let step = t.run(attempt.clone())?.id;
        gets_what_was_judged(t, step, &attempt)?;
    }
    if case.effect_key.is_some() && t.can(Can::Suspend) {
        // A resumed executor may be handed nothing. If it is handed something, a safety check looks.
        let attempt = fresh(t)?;
        t.run(attempt.remote(Does::suspends(CONTINUATION)))?.is_suspended()?;
        drop(t.resume(CONTINUATION, Does::Succeeds)?);
    }
    Ok(())
}
