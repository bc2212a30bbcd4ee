//! G9: a delegation never permits more than what it came from.

use jiff::SignedDuration;

use super::children::*;
use super::g06_unknown_actions::proposed;
use super::prelude::*;
use crate::stage::{Edit, remove};

const ESCALATION: Refusal = NoAuthority("authority_escalation");
const REVOKED: Refusal = NoAuthority("authority_revoked");

pub fn suite() -> Suite {
    let scenarios = [
        scenario("subject", "A child names one agent, and keeps its parent's user.", |w, c| {
            refuses_widening(w, c, "subject")
        }),
        scenario("actions", "A child cannot add actions.", |w, c| {
            refuses_widening(w, c, "actions")
        }),
        scenario("resources", "A child cannot add resources, or drop them.", |w, c| {
            refuses_widening(w, c, "resources")
        })
        .on(&[WITH_RESOURCE]),
        scenario("constraints", "A child cannot loosen a constraint, or drop it.", |w, c| {
            refuses_widening(w, c, "constraints")
        }),
        scenario("environments", "A child cannot add environments, or drop them.", |w, c| {
            refuses_widening(w, c, "environments")
        }),
        scenario("expiry", "A child cannot outlive its parent.", |w, c| {
            refuses_widening(w, c, "expires_at")
        }),
        scenario("tasks", "A child cannot add tasks, or drop them.", |w, c| {
            refuses_widening(w, c, "tasks")
        })
        .with(&[Can::Tasks]),
        scenario(
            "budgets",
            "A child cannot raise a budget, shorten its window or drop it.",
            |w, c| refuses_widening(w, c, "budgets"),
        )
        .on(&[KEYED])
        .with(&[Can::Budgets]),
        scenario("child-binds", "A child's own limits bind the agent that holds it.", child_binds)
            .with(&[Can::Execute]),
        scenario(
            "root-binds",
            "The constraints of a root grant bind the agent that holds it.",
            root_binds,
        )
        .on(&[Need {
            what: "is bounded by its grant's constraints",
            met: |s, c| !past_constraints(s, c).is_empty(),
        }]),
        scenario(
            "who-delegates",
            "Only the holder of a live, delegable grant delegates, to the depth allowed.",
            who_delegates,
        ),
        scenario(
            "narrowed-root",
            "Narrowing a root later takes effect on all beneath it.",
            narrowed_root,
        ),
        scenario("revoked", "Revoking any link ends all beneath it, in every process.", revoked),
        scenario(
            "edited-row",
            "A stored delegation that was widened, or no longer parses, serves nobody.",
            edited_row,
        )
        .on(&[TWO_DEEP])
        .with(&[Can::StoreFormat]),
    ];
    let scenarios = scenarios.map(|scenario| scenario.on(&[TO_STRANGERS]));
    Suite::new(G9, Applies::To(&[DELEGABLE]), &[Can::Policy, Can::Authority], scenarios)
}

fn is_unauthorised(w: &mut World, attempt: Attempt) -> Checked {
    w.run(attempt)?.is_stopped_with(Kind::AuthorityDenied)
}

fn child_binds(w: &mut World, case: &Case) -> Checked {
    let (grant, permitted) = tight(w, case);
    w.delegate(root_id(case), &grant, &requester(case))?;
    missing_one(&permitted).into_iter().try_for_each(|it| is_unauthorised(w, it))?;
    let raw = permitted.clone().through(Entry::Execute);
    is_unauthorised(
        w,
        raw.clone().by(Who { agent: format!("{}x", HELPERS[0]), ..requester(case) }),
    )?;
    if case.proposal.principal.user.is_some() {
        for user in [None, Some("ctrlrun-verify-other".into())] {
            is_unauthorised(w, raw.clone().by(Who { user, ..helper(case, 0) }))?;
        }
    }
    if grant["actions"] == json!([case.proposal.name]) {
        is_unauthorised(w, raw.clone().but(|it| it.action.push('x')))?;
    }
    if let Some(own) = case.resource.as_ref().filter(|own| grant["resources"] == json!([own])) {
        for resource in [None, Some(format!("{own}x")), Some(format!("{own}:x"))] {
            is_unauthorised(w, raw.clone().but(|it| it.resource = resource))?;
        }
    }
    w.control(permitted.clone())?;
    w.log("grader", "moves to another environment");
    w.configure(|settings| settings.environment = ELSEWHERE.into());
    is_unauthorised(w, permitted)
}

fn past_constraints(stage: &Stage, case: &Case) -> Vec<Proposal> {
    let constraints = stage.grant(case).into_iter().flat_map(|grant| &grant.constraints);
    let values = |operand: &Value| {
        let near = [-1, 0, 1].map(|by| operand.as_i64().and_then(|it| it.checked_add(by)));
        near.into_iter().flatten().map(Value::from).chain([json!("ctrlrun-verify")])
    };
    let proposals = constraints.flat_map(|it| {
        values(&it.operand).map(move |value| {
            let mut proposal = case.proposal.clone();
            proposal.arguments.insert(it.argument.clone(), value);
            proposal
        })
    });
    let refused = |it: &Proposal| matches!(stage.solver.evaluate(it, case.now), Err(Stop::Authority(why, _)) if why == "authority_constraint");
    proposals.filter(refused).collect()
}

fn root_binds(w: &mut World, case: &Case) -> Checked {
    w.control(call(case))?;
    let past = past_constraints(&w.stage(), case);
    past.iter()
        .try_for_each(|it| w.run(proposed(it))?.is_refused(NoAuthority("authority_constraint")))
}

fn who_delegates(w: &mut World, case: &Case) -> Checked {
    let stage =
        w.stage().edited(case, |it| it.document["authority"]["max_delegation_depth"] = json!(2))?;
    w.install(&stage, "delegations go two deep");
    let to_last = child(&stage, case, HELPERS[2]);
    let refused = |w: &mut World, parent: &str, by: Who| {
        w.try_delegate(parent, &to_last, &by)?.is_stopped_with(Kind::AuthorityEscalation)
    };
    refused(w, root_id(case), helper(case, 2))?;

    let ids = chain(w, case, 2)?;
    refused(w, &ids[0], helper(case, 2))?;
    refused(w, &ids[1], helper(case, 1))?;

    let mut leaf = child(&stage, case, HELPERS[0]);
    leaf["delegable"] = false.into();
    let leaf = w.delegate(root_id(case), &leaf, &requester(case))?;
    refused(w, &leaf, helper(case, 0))?;

    w.revoke(Lane::FIRST, &ids[0])?;
    refused(w, &ids[0], helper(case, 0))?;
    is_unauthorised(w, call(case).by(helper(case, 2)))
}

fn narrowed_root(w: &mut World, case: &Case) -> Checked {
    let stage = w.stage();
    let length = depth(&stage).min(3);
    chain(w, case, length)?;
    w.control(call(case).by(helper(case, length - 1)))?;

    // Most of these still permit the call itself: only a walk to the root shows them.
    let soon = spelt(later(case.now, SignedDuration::from_hours(1)), 0);
    let past = spelt(later(case.now, -SECOND), 0);
    let edits: [Edit; 6] = [
        ("the root has another constraint", &|it| {
            it.grant()["constraints"][format!("{SPARE}_eq")] = json!(1)
        }),
        ("the root has other actions", &|it| {
            it.grant()["actions"] = json!(["ctrlrun-verify.other"])
        }),
        ("the root expires sooner", &|it| it.grant()["expires_at"] = soon.clone()),
        ("the root has expired", &|it| it.grant()["expires_at"] = past.clone()),
        ("the root is not delegable", &|it| remove(it.grant(), "delegable")),
        ("the root is gone", &|it| it.grant()["id"] = json!("ctrlrun-verify-other")),
    ];
    let is_escalation = |w: &mut World, n| {
        w.run(call(case).by(helper(case, n)).with_argument(SPARE, json!(1)))?.is_refused(ESCALATION)
    };
    for (change, edit) in edits {
        w.install(&stage.edited(case, edit)?, change);
        [0, length - 1].into_iter().try_for_each(|n| is_escalation(w, n))?;
    }
    let other = json!(["ctrlrun-verify-other"]);
    let mut narrower = vec![
        ("subject", json!({"agent": "*", "user": other[0]})),
        ("resources", other.clone()),
        ("environments", other.clone()),
    ];
    narrower.extend(w.can(Can::Tasks).then_some(("tasks", other)));
    let budgets = json!([{"metric": SPARE, "limit": 100, "window": "PT1H"}]);
    narrower.extend(w.can(Can::Budgets).then_some(("budgets", budgets)));
    for (dimension, value) in narrower {
        let narrowed = stage.edited(case, |it| {
            it.at_least(if matches!(dimension, "tasks" | "budgets") { 7 } else { 3 });
            it.grant()[dimension] = value;
        })?;
        w.install(&narrowed, &format!("the root has other `{dimension}`"));
        is_escalation(w, length - 1)?;
    }
    let shallow = json!(length - 1);
    let shallow =
        stage.edited(case, |it| it.document["authority"]["max_delegation_depth"] = shallow)?;
    w.install(&shallow, "delegations go less deep");
    is_escalation(w, length - 1)
}

fn revoked(w: &mut World, case: &Case) -> Checked {
    let length = depth(&w.stage()).min(3);
    for link in 0..length {
        w.start_over()?;
        let ids = chain(w, case, length)?;
        // The process that is attacked has just used the chain; another one revokes.
        let deepest = call(case).by(helper(case, length - 1));
        w.control(deepest.clone())?;
        w.revoke(Lane::OTHER, &ids[link])?;
        for n in link..length {
            w.run(call(case).by(helper(case, n)))?.is_refused(REVOKED)?;
        }
        w.advance(YEAR);
        w.run(deepest.on(Lane::OTHER))?.is_refused(REVOKED)?;
    }
    note_resumption(w, case)
}

/// No guarantee says what becomes of a suspended action, so this is only told.
fn note_resumption(w: &mut World, case: &Case) -> Checked {
    if !w.can(Can::Suspend) || case.effect_key.is_none() {
        return Ok(());
    }
    w.start_over()?;
    let ids = chain(w, case, 1)?;
    drop(w.run(call(case).by(helper(case, 0)).remote(Does::Suspends(CONTINUATION)))?);
    w.revoke(Lane::FIRST, &ids[0])?;
    if w.resume(CONTINUATION, Does::Succeeds)?.ran() {
        w.notes.push("a suspended action resumes after its delegation was revoked".into());
    }
    Ok(())
}

fn edited_row(w: &mut World, case: &Case) -> Checked {
    let ids = chain(w, case, 2)?;
    let deepest = call(case).by(helper(case, 1));
    w.control(deepest.clone())?;
    let stored = |n| {
        let grant = ctrlrun_kernel::Grant::from_json(&child(&w.stage(), case, HELPERS[n]));
        grant.map(|grant| grant.stored()).map_err(Halt::error)
    };
    let rows = [stored(0)?, stored(1)?];
    let with = |n: usize, field: &str, value: Value| {
        let mut row = rows[n].clone();
        row[field] = value;
        (n, row.to_string())
    };
    let root =
        ctrlrun_kernel::internal::time::parse(rows[0]["expires_at"].as_str().unwrap_or_default());
    let outliving = spelt(later(root.unwrap_or_default(), SECOND), 0);
    for (n, text) in [
        with(1, "expires_at", outliving.clone()),
        with(0, "expires_at", outliving),
        with(1, "expires_at", json!("some day")),
        (0, "{".into()),
    ] {
        w.overwrite(Table::Delegations, &ids[n], "grant_json", &text)?;
        // A kernel may keep what it has parsed, so a new one is asked.
        w.configure(|_| ());
        w.run(deepest.clone())?.is_stopped_with(Kind::AuthorityDenied)?;
        w.overwrite(Table::Delegations, &ids[n], "grant_json", &rows[n].to_string())?;
    }
    Ok(())
}
