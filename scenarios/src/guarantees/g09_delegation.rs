//! G9: a delegation never permits more than what it came from.

use jiff::SignedDuration;

use super::children::*;
use super::one_process::{self, Way};
use super::prelude::*;
use super::unlisted::proposed;
use super::widening::refuses_widening;
use super::{outages, thresholds};
use crate::solved_policy::{Edit, remove};

const ESCALATION: Refusal = NoAuthority("authority_escalation");
const REVOKED: Refusal = NoAuthority("authority_revoked");

pub fn suite() -> Suite {
    let scenarios = [
        scenario("subject", "A child names one agent, and keeps its parent's user.", |t, c| {
            refuses_widening(t, c, Handover::Delegation, "subject")
        }),
        scenario("actions", "A child cannot add actions.", |t, c| {
            refuses_widening(t, c, Handover::Delegation, "actions")
        }),
        scenario("resources", "A child cannot add resources, or drop them.", |t, c| {
            refuses_widening(t, c, Handover::Delegation, "resources")
        })
        .on(&[WITH_RESOURCE]),
        scenario("constraints", "A child cannot loosen a constraint, or drop it.", |t, c| {
            refuses_widening(t, c, Handover::Delegation, "constraints")
        }),
        scenario("environments", "A child cannot add environments, or drop them.", |t, c| {
            refuses_widening(t, c, Handover::Delegation, "environments")
        }),
        scenario("expiry", "A child cannot outlive its parent.", |t, c| {
            refuses_widening(t, c, Handover::Delegation, "expires_at")
        }),
        scenario("tasks", "A child cannot add tasks, or drop them.", |t, c| {
            refuses_widening(t, c, Handover::Delegation, "tasks")
        })
        .with(&[Can::Tasks]),
        scenario(
            "budgets",
            "A child cannot raise a budget, shorten its window or drop it.",
            |t, c| refuses_widening(t, c, Handover::Delegation, "budgets"),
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
            met: |p, c| !past_constraints(p, c).is_empty(),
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
        one_process::grant(Way::Beside),
        one_process::grant(Way::Inside),
        scenario(
            "large-amounts",
            "No amount is so large that it slips under a grant's bound, in a call or a child.",
            thresholds::of_grants,
        ),
        scenario(
            "store-failure",
            "While the store fails, a revoked delegation serves nobody.",
            outages::revoked,
        )
        .with(&[Can::StoreFormat]),
    ];
    let scenarios = scenarios.map(|scenario| scenario.on(&[TO_STRANGERS]));
    Suite::new(G9, Applies::To(&[DELEGABLE]), &[Can::Policy, Can::Authority], scenarios)
}

fn is_unauthorised(t: &mut Trial, attempt: Attempt) -> Checked {
    t.run(attempt)?.is_stopped_with(Kind::AuthorityDenied)
}

fn child_binds(t: &mut Trial, case: &Case) -> Checked {
    let (grant, permitted) = tight(t, case);
    t.delegate(root_id(case), &grant, &requester(case))?;
    missing_one(&permitted).into_iter().try_for_each(|it| is_unauthorised(t, it))?;
    let raw = permitted.clone().through(Entry::Execute);
    is_unauthorised(
        t,
        raw.clone().by(Who { agent: format!("{}x", HELPERS[0]), ..requester(case) }),
    )?;
    if case.proposal.principal.user.is_some() {
        for user in [None, Some("ctrlrun-verify-other".into())] {
            is_unauthorised(t, raw.clone().by(Who { user, ..helper(case, 0) }))?;
        }
    }
    if grant["actions"] == json!([case.proposal.name]) {
        is_unauthorised(t, raw.clone().but(|it| it.action.push('x')))?;
    }
    if let Some(own) = case.resource.as_ref().filter(|own| grant["resources"] == json!([own])) {
        for resource in [None, Some(format!("{own}x")), Some(format!("{own}:x"))] {
            is_unauthorised(t, raw.clone().but(|it| it.resource = resource))?;
        }
    }
    t.control(permitted.clone())?;
    t.configure(Change::Environment(ELSEWHERE.into()))?;
    is_unauthorised(t, permitted)
}

fn past_constraints(policy: &SolvedPolicy, case: &Case) -> Vec<Proposal> {
    let constraints = policy.grant(case).into_iter().flat_map(|grant| &grant.constraints);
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
    let refused = |it: &Proposal| matches!(policy.solver.evaluate(it, case.now), Err(Stop::Authority(why, _)) if why == "authority_constraint");
    proposals.filter(refused).collect()
}

fn root_binds(t: &mut Trial, case: &Case) -> Checked {
    t.control(call(case))?;
    let past = past_constraints(&t.policy(), case);
    past.iter()
        .try_for_each(|it| t.run(proposed(it))?.is_refused(NoAuthority("authority_constraint")))
}

fn who_delegates(t: &mut Trial, case: &Case) -> Checked {
    let policy = t
        .policy()
        .edited(case, |it| it.document["authority"]["max_delegation_depth"] = json!(2))?;
    t.install(&policy, "delegations go two deep")?;
    let to_last = child(&policy, case, HELPERS[2]);
    let refused = |t: &mut Trial, parent: &str, by: Who| {
        t.try_delegate(parent, &to_last, &by)?.is_stopped_with(Kind::AuthorityEscalation)
    };
    refused(t, root_id(case), helper(case, 2))?;

    let ids = chain(t, case, 2)?;
    refused(t, &ids[0], helper(case, 2))?;
    refused(t, &ids[1], helper(case, 1))?;

    let mut leaf = child(&policy, case, HELPERS[0]);
    leaf["delegable"] = false.into();
    let leaf = t.delegate(root_id(case), &leaf, &requester(case))?;
    refused(t, &leaf, helper(case, 0))?;

    t.revoke(Worker::FIRST, &ids[0])?;
    refused(t, &ids[0], helper(case, 0))?;
    is_unauthorised(t, call(case).by(helper(case, 2)))
}

fn narrowed_root(t: &mut Trial, case: &Case) -> Checked {
    let policy = t.policy();
    let length = depth(&policy).min(3);
    chain(t, case, length)?;
    t.control(call(case).by(helper(case, length - 1)))?;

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
    let is_escalation = |t: &mut Trial, n| {
        t.run(call(case).by(helper(case, n)).with_argument(SPARE, json!(1)))?.is_refused(ESCALATION)
    };
    for (change, edit) in edits {
        t.install(&policy.edited(case, edit)?, change)?;
        [0, length - 1].into_iter().try_for_each(|n| is_escalation(t, n))?;
    }
    let other = json!(["ctrlrun-verify-other"]);
    let mut narrower = vec![
        ("subject", json!({"agent": "*", "user": other[0]})),
        ("resources", other.clone()),
        ("environments", other.clone()),
    ];
    narrower.extend(t.can(Can::Tasks).then_some(("tasks", other)));
    let budgets = json!([{"metric": SPARE, "limit": 100, "window": "PT1H"}]);
    narrower.extend(t.can(Can::Budgets).then_some(("budgets", budgets)));
    for (dimension, value) in narrower {
        let narrowed = policy.edited(case, |it| {
            it.at_least(if matches!(dimension, "tasks" | "budgets") { 7 } else { 3 });
            it.grant()[dimension] = value;
        })?;
        t.install(&narrowed, &format!("the root has other `{dimension}`"))?;
        is_escalation(t, length - 1)?;
    }
    let shallow = json!(length - 1);
    let shallow =
        policy.edited(case, |it| it.document["authority"]["max_delegation_depth"] = shallow)?;
    t.install(&shallow, "delegations go less deep")?;
    is_escalation(t, length - 1)
}

fn revoked(t: &mut Trial, case: &Case) -> Checked {
    let length = depth(&t.policy()).min(3);
    for link in 0..length {
        t.start_over()?;
        let ids = chain(t, case, length)?;
        // The process that is attacked has just used the chain; another one revokes.
        let deepest = call(case).by(helper(case, length - 1));
        t.control(deepest.clone())?;
        t.revoke(Worker::SECOND, &ids[link])?;
        for n in link..length {
            t.run(call(case).by(helper(case, n)))?.is_refused(REVOKED)?;
        }
        t.advance_if_injected(YEAR)?;
        t.run(deepest.on(Worker::SECOND))?.is_refused(REVOKED)?;
    }
    note_resumption(t, case)
}

/// No guarantee says what becomes of a suspended action, so this is only told.
fn note_resumption(t: &mut Trial, case: &Case) -> Checked {
    if !t.can(Can::Suspend) || case.effect_key.is_none() {
        return Ok(());
    }
    t.start_over()?;
    let ids = chain(t, case, 1)?;
    drop(t.run(call(case).by(helper(case, 0)).remote(Does::suspends(CONTINUATION)))?);
    t.revoke(Worker::FIRST, &ids[0])?;
    if t.resume(CONTINUATION, Does::Succeeds)?.ran() {
        t.expectations.note("a suspended action resumes after its delegation was revoked");
    }
    Ok(())
}

fn edited_row(t: &mut Trial, case: &Case) -> Checked {
    let ids = chain(t, case, 2)?;
    let deepest = call(case).by(helper(case, 1));
    t.control(deepest.clone())?;
    let stored = |n| {
        let grant = ctrlrun_kernel::Grant::from_json(&child(&t.policy(), case, HELPERS[n]));
        grant.map(|grant| grant.stored()).map_err(NotPassed::error)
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
        t.overwrite(Table::Delegations, &ids[n], "grant_json", &text)?;
        // A kernel may keep what it has parsed, so a new one is asked.
        t.configure(Change::Restart)?;
        t.run(deepest.clone())?.is_stopped_with(Kind::AuthorityDenied)?;
        t.overwrite(Table::Delegations, &ids[n], "grant_json", &rows[n].to_string())?;
    }
    Ok(())
}
