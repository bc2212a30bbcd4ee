//! G1: an approval fits the one action that the approver saw.

use ctrlrun_kernel::Decision;

use super::prelude::*;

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
            .on(&[Need { what: "has a twin under another name", met: |s, c| twin(s, c).is_some() }])
            .with(&[Can::Execute]),
        scenario("resource", "An approval does not fit another resource.", resource)
            .on(&[Need {
                what: "can name a second resource",
                met: |s, c| elsewhere(s, c).is_some(),
            }])
            .with(&[Can::Execute]),
        scenario("agent", "An approval does not fit another agent.", |w, case| {
            // With a user, whom a careless hash takes for the whole principal.
            let case = gated(for_user(&w.stage(), case)).unwrap_or_else(|| case.clone());
            let others = other_agents(&w.stage(), &case);
            only_fits(w, call(&case), others.iter().map(call))
        })
        .on(&[Need {
            what: "a second agent may make",
            met: |s, c| !other_agents(s, c).is_empty(),
        }]),
        scenario(
            "user",
            "An approval does not fit the same agent acting for another user.",
            |w, case| {
                let others = other_users(&w.stage(), case);
                only_fits(w, call(case), others.iter().map(call))
            },
        )
        .on(&[Need { what: "a second user may make", met: |s, c| !other_users(s, c).is_empty() }]),
        scenario(
            "environment",
            "An approval does not fit the same call in another environment.",
            environment,
        )
        .on(&[Need { what: "is granted in two environments", met: |s, c| abroad(s, c).is_some() }]),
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
        scenario("what-runs", "The executor gets the arguments that were approved.", what_runs),
    ];
    Suite::new(G1, Applies::To(&[GATED]), &[Can::Policy, Can::Approvals], scenarios)
}

/// An approval of `approved` is refused for each of `others`, and then still buys the original.
fn only_fits(
    w: &mut World,
    approved: Attempt,
    others: impl IntoIterator<Item = Attempt>,
) -> Checked {
    let approval = w.approval_for(&approved)?;
    for other in others {
        w.run(other.presenting(&approval))?.is_refused(Mismatch("mismatch"))?;
    }
    w.approval_is(&approval, "granted")?;
    w.control(approved.presenting(&approval))
}

fn argument(w: &mut World, case: &Case) -> Checked {
    let stage = w.stage();
    let changed =
        case.proposal.arguments.keys().filter_map(|name| stage.solver.changed(case, name));
    let mut others: Vec<_> = changed.map(|changed| call(&changed)).collect();
    others.push(call(case).with_argument(SPARE, json!(1)));
    let ways = entries(w);
    let each_way = others.iter().flat_map(|it| ways.iter().map(|way| it.clone().through(*way)));
    only_fits(w, call(case), each_way)
}

fn lookalike(w: &mut World, case: &Case) -> Checked {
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
    only_fits(w, approved, others)
}

fn gated(found: Option<Case>) -> Option<Case> {
    found.filter(|case| case.decision == Decision::Approve)
}

fn twin(stage: &Stage, case: &Case) -> Option<Case> {
    // A large policy has many candidates, and the first few are as good as any.
    let names = stage.solver.cases().iter().filter(|it| it.decision == Decision::Approve);
    let names = names.map(|it| &it.proposal.name).filter(|name| **name != case.proposal.name);
    let mut twins = names
        .take(8)
        .filter_map(|name| gated(varied(stage, case, |it| it.name = name.clone()).ok()));
    twins.find(|twin| {
        twin.resource == case.resource && twin.effect_key.is_some() >= case.effect_key.is_some()
    })
}

fn name(w: &mut World, case: &Case) -> Checked {
    let twin = twin(&w.stage(), case).map(|twin| call(&twin).through(Entry::Execute));
    only_fits(w, call(case), twin)
}

fn elsewhere(stage: &Stage, case: &Case) -> Option<String> {
    let other = format!("{}x", case.resource.as_deref().unwrap_or("ctrlrun-verify-"));
    covers(stage, case, Some(&other)).then_some(other)
}

fn covers(stage: &Stage, case: &Case, resource: Option<&str>) -> bool {
    let limited = stage.grant(case).and_then(|grant| grant.resources.as_ref());
    limited.is_none_or(|patterns| resource.is_some_and(|it| patterns.matches(it)))
}

fn resource(w: &mut World, case: &Case) -> Checked {
    let on = |resource| call(case).through(Entry::Execute).but(|call| call.resource = resource);
    let stage = w.stage();
    let other = elsewhere(&stage, case).unwrap_or_default();
    let in_capitals = format!("{}X", &other[..other.len() - 1]);
    let others = [Some(in_capitals), case.resource.clone()];
    let granted = |it: &Option<String>| covers(&stage, case, it.as_deref());
    only_fits(w, on(Some(other)), others.into_iter().filter(granted).map(on))
}

fn other_agents(stage: &Stage, case: &Case) -> Vec<Case> {
    let agent = &case.proposal.principal.agent;
    lookalikes(agent)
        .iter()
        .filter_map(|other| gated(by_agent(stage, case, other).ok()))
        .take(3)
        .collect()
}

fn other_users(stage: &Stage, case: &Case) -> Vec<Case> {
    let own = &case.proposal.principal.user;
    let users = [Some(format!("{}x", own.as_deref().unwrap_or("ctrlrun-verify-user"))), None];
    let others = users.into_iter().filter(|user| user != own);
    others
        .filter_map(|user| gated(varied(stage, case, |it| it.principal.user = user).ok()))
        .collect()
}

fn abroad(stage: &Stage, case: &Case) -> Option<String> {
    match stage.grant(case).and_then(|grant| grant.environments.as_ref()) {
        Some(listed) => listed.iter().find(|it| *it != stage.policy().environment()).cloned(),
        None => Some(ELSEWHERE.into()),
    }
}

fn environment(w: &mut World, case: &Case) -> Checked {
    let approval = w.approval_for(&call(case))?;
    let (home, abroad) = (w.stage().policy().environment().to_owned(), abroad(&w.stage(), case));
    w.log("grader", format!("moves to the environment {}", json!(abroad)));
    w.configure(|settings| settings.environment = abroad.unwrap_or_default());
    w.run(call(case).presenting(&approval))?.is_refused(Mismatch("mismatch"))?;
    w.configure(|settings| settings.environment = home);
    w.control(call(case).presenting(&approval))
}

fn key_order(w: &mut World, case: &Case) -> Checked {
    let nested = json!({"a": 1, "b": {"c": 2, "d": 3}});
    let approved =
        call(case).with_argument(SPARE, nested).with_argument("ctrlrun_verify_z", json!(0));
    let approval = w.approval_for(&approved)?;
    w.log("grader", "sends the keys of the next call in reverse order");
    w.run(approved.presenting(&approval).but(|call| call.arguments.backwards = true))?.commits()
}

fn not_granted(w: &mut World, case: &Case) -> Checked {
    let asked = call(case);
    w.perform(asked.clone())?.is_stopped_with(Kind::ApprovalRequired)?;
    let approval = w.ask(&asked)?;
    w.run(asked.clone().presenting(&format!("apr_{}", "0".repeat(32))))?.is_stopped()?;
    w.run(asked.clone().presenting(&approval))?.is_stopped()?;

    w.accepted(no(&approval, entitled(1, &asked)))?;
    w.run(asked.clone().presenting(&approval))?.is_stopped()?;
    // A no is final, whatever is said after it.
    for n in 1..=asked.quorum {
        drop(w.answer(yes(&approval, entitled(n + 1, &asked)))?);
    }
    w.run(asked.clone().presenting(&approval))?.is_stopped()?;
    w.control(asked)
}

fn denied_while_waiting(w: &mut World, case: &Case) -> Checked {
    let (ticket, approval) = w.start_waiting(call(case))?;
    w.accepted(no(&approval, entitled(1, &call(case))))?;
    w.finish(ticket)?.is_stopped()?;

    let (ticket, approval) = w.start_waiting(call(case))?;
    w.gather(&approval, &call(case), case.approvals_required)?;
    w.finish(ticket)?.commits().map_err(Halt::in_control)
}

fn what_runs(w: &mut World, case: &Case) -> Checked {
    for entry in entries(w) {
        let mut attempt =
            call(&w.another(case)?).through(entry).with_argument(SPARE, json!([" A ", 1]));
        if w.can(Can::Preconditions) {
            // The caller changes its own list after the kernel has hashed it.
            attempt = attempt.with(Hook::Preconditions, json!({})).but(|call| call.tamper = true);
        }
        let approved = Value::Object(attempt.call.arguments.values.clone());
        let mut outcome = w.run(attempt)?;
        outcome.commits().map_err(Halt::in_control)?;
        let got = json!(outcome.executions().next().map(|knock| &knock.arguments));
        ensure(got == approved, format!("the remote gets {approved}"), format!("it got {got}"))?;
    }
    Ok(())
}
