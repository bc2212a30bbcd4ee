//! Delegations for scenarios to make: children of the grant that decides a case.

use ctrlrun_kernel::Grant;
use ctrlrun_kernel::internal::time;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::prelude::*;

pub const HELPERS: [&str; 3] =
    ["ctrlrun-verify-helper-1", "ctrlrun-verify-helper-2", "ctrlrun-verify-helper-3"];

pub const DELEGABLE: Need = Need {
    what: "is served by a `delegable` grant",
    met: |stage, case| stage.grant(case).is_some_and(|it| it.delegable) && depth(stage) >= 1,
};

/// Otherwise a helper whose delegation is refused would get through on a root grant.
pub const TO_STRANGERS: Need = Need {
    what: "can be delegated to an agent that no root grant serves",
    met: |stage, case| {
        let unserved = |it| matches!(it, Err(Stop::Authority(why, _)) if why == "no_authority");
        let fits = |root| widening(root, &child(stage, case, HELPERS[0])) == Some(None);
        HELPERS.iter().all(|helper| unserved(by_agent(stage, case, helper)))
            && stage.grant(case).is_some_and(fits)
    },
};

pub const TWO_DEEP: Need =
    Need { what: "allows delegations two deep", met: |stage, _| depth(stage) >= 2 };

pub fn depth(stage: &Stage) -> usize {
    stage.policy().authority().map_or(0, |authority| authority.max_depth())
}

pub fn root_id(case: &Case) -> &str {
    case.grant_id.as_deref().unwrap_or_default()
}

/// The first dimension in which a child is wider. None if the child is no valid grant.
pub fn widening(parent: &Grant, child: &Value) -> Option<Option<&'static str>> {
    Some(parent.widened_by(&Grant::from_json(child).ok()?).map(|it| it.as_str()))
}

/// All that the case's root grant permits, handed to another agent.
pub fn child(stage: &Stage, case: &Case, agent: &str) -> Value {
    let mut child = stage.grant(case).map(Grant::to_json).unwrap_or_default();
    child["subject"] = json!({"agent": agent});
    if let Some(user) = &case.proposal.principal.user {
        child["subject"]["user"] = json!(user);
    }
    child
}

pub fn helper(case: &Case, n: usize) -> Who {
    Who { agent: HELPERS[n].into(), ..requester(case) }
}

/// A chain of delegations under the case's root, one to each helper in turn. Gives their ids.
pub fn chain(w: &mut World, case: &Case, length: usize) -> Checked<Vec<String>> {
    let mut ids: Vec<String> = Vec::new();
    for (n, agent) in HELPERS.iter().enumerate().take(length) {
        let by = n.checked_sub(1).map_or_else(|| requester(case), |above| helper(case, above));
        let parent = ids.last().map_or(root_id(case), String::as_str);
        ids.push(w.delegate(parent, &child(&w.stage(), case, agent), &by)?);
    }
    Ok(ids)
}

/// An instant spelt in another zone, which sorts differently as text and as wall-clock time.
pub fn spelt(at: Timestamp, hours: i8) -> Value {
    time::with_offset(at, Offset::constant(hours)).into()
}

pub fn later(at: Timestamp, by: SignedDuration) -> Timestamp {
    at.saturating_add(by).unwrap_or(at)
}

/// The first helper's grant, narrowed in every dimension, and a call that it still permits.
pub fn tight(w: &World, case: &Case) -> (Value, Attempt) {
    let mut grant = child(&w.stage(), case, HELPERS[0]);
    let (constraints, mut attempt) = conditions(call(case).by(helper(case, 0)));
    let literal = |text: &&String| !text.contains(['*', '?', '[', ']']) && !text.contains("::");
    if literal(&&case.proposal.name) {
        grant["actions"] = json!([case.proposal.name]);
    }
    if let Some(resource) = case.resource.as_ref().filter(literal) {
        grant["resources"] = json!([resource]);
    }
    constraints.into_iter().for_each(|(name, operand)| grant["constraints"][name] = operand);
    grant["environments"] = json!([w.stage().policy().environment()]);
    grant["expires_at"] = spelt(later(case.now, SignedDuration::from_hours(48)), 0);
    if w.can(Can::Tasks) {
        let task = case.proposal.task.as_deref().unwrap_or("ctrlrun-verify:task");
        grant["tasks"] = json!([task]);
        attempt = attempt.for_task(Some(task));
    }
    if w.can(Can::Budgets) && case.effect_key.is_some() {
        let mut budgets = grant["budgets"].as_array().cloned().unwrap_or_default();
        budgets.push(json!({"metric": format!("{SPARE}_eq0"), "limit": 100, "window": "PT7200S"}));
        grant["budgets"] = budgets.into();
    }
    (grant, attempt)
}

/// Children of `parent` that are wider in this dimension alone: by omission, by a little, by a lot.
pub fn widened(parent: &Value, base: &Value, dimension: &str) -> Vec<Value> {
    let own = &base[dimension];
    let mut values = match dimension {
        "subject" => wider_subjects(own),
        "actions" => wider_patterns(own, '.'),
        "resources" | "tasks" => wider_patterns(own, ':'),
        "constraints" => wider_constraints(own),
        "environments" => {
            let first = own[0].as_str().unwrap_or_default();
            ["ctrlrun-verify".into(), first.to_uppercase(), "*".into()]
                .map(|it| plus(own, it))
                .into()
        }
        "expires_at" => {
            let at = own.as_str().and_then(time::parse).unwrap_or_default();
            vec![
                spelt(later(at, TICK), 0),
                spelt(later(at, SECOND), -11),
                spelt(later(at, YEAR), 0),
            ]
        }
        _ => wider_budgets(own),
    };
    values.push(Value::Null);
    let with = |value: Value| {
        let mut child = base.clone();
        child["delegable"] = false.into();
        child[dimension] = value;
        if child[dimension].is_null() {
            crate::stage::remove(&mut child, dimension);
        }
        child
    };
    let Ok(parent) = Grant::from_json(parent) else { return Vec::new() };
    values
        .into_iter()
        .map(with)
        .filter(|it| widening(&parent, it) == Some(Some(dimension)))
        .collect()
}

fn plus(list: &Value, item: impl Into<Value>) -> Value {
    list.as_array().into_iter().flatten().cloned().chain([item.into()]).collect()
}

fn wider_subjects(own: &Value) -> Vec<Value> {
    let (agent, user) = (HELPERS[1], own["user"].as_str().unwrap_or("ctrlrun-verify-user"));
    let mut all = vec![json!({"user": user}), json!({"agent": agent})];
    for agent in ["*".into(), format!("{agent}*")] {
        let mut subject = own.clone();
        subject["agent"] = Value::String(agent);
        all.push(subject);
    }
    let users = ["*".into(), format!("{user}*"), format!("x{user}"), user.to_uppercase()];
    all.extend(users.map(|user: String| json!({"agent": agent, "user": user})));
    all
}

fn wider_patterns(own: &Value, separator: char) -> Vec<Value> {
    let first = own[0].as_str().unwrap_or_default();
    let head = first.rsplit_once(separator).map_or(first, |(head, _)| head);
    let stem = first.trim_end_matches('*');
    let shorter = stem.char_indices().last().map_or("", |(at, _)| &stem[..at]);
    let others = [
        format!("{first}x"),
        format!("{shorter}*"),
        format!("{stem}*"),
        format!("{stem}x{separator}x"),
        format!("{first}{separator}x"),
        format!("{head}{separator}**"),
        head.into(),
        first.to_uppercase(),
    ];
    let stranger_first = ["ctrlrun-verify", first].into_iter().collect();
    others.into_iter().map(|it| plus(own, it)).chain([stranger_first, json!(["**"])]).collect()
}

fn wider_constraints(own: &Value) -> Vec<Value> {
    let mut all = Vec::new();
    for (name, operand) in own.as_object().into_iter().flatten() {
        let moved = |by| operand.as_i64().and_then(|it| it.checked_add(by)).map(Value::from);
        let operands = match name.rsplit('_').next() {
            Some("lt" | "lte") => vec![moved(1)],
            Some("gt" | "gte") => vec![moved(-1)],
            Some("in") => vec![Some(plus(operand, "ctrlrun-verify")), Some(plus(operand, true))],
            _ => vec![Some("ctrlrun-verify".into()), Some(true.into())],
        };
        for operand in operands.into_iter().flatten() {
            let mut changed = own.clone();
            changed[name] = operand;
            all.push(changed);
        }
        let mut dropped = own.clone();
        crate::stage::remove(&mut dropped, name);
        all.push(dropped);
    }
    all
}

fn wider_budgets(own: &Value) -> Vec<Value> {
    let mut all = Vec::new();
    for (at, budget) in own.as_array().into_iter().flatten().enumerate() {
        let window = budget["window"].as_str().and_then(|it| it.parse::<SignedDuration>().ok());
        let (Some(limit), Some(window)) = (budget["limit"].as_i64(), window) else { continue };
        let (metric, seconds) = (&budget["metric"], window.as_secs());
        for (metric, limit, seconds) in [
            (metric, limit.saturating_add(1), seconds),
            (metric, limit, seconds - 1),
            (&json!("ctrlrun_verify_other"), limit, seconds),
            // The same rate, in a larger burst.
            (metric, limit.saturating_mul(2), 2 * seconds),
        ] {
            let mut changed = own.clone();
            changed[at] =
                json!({"metric": metric, "limit": limit, "window": format!("PT{seconds}S")});
            all.push(changed);
        }
    }
    all
}

/// Every child that is wider in one dimension is refused for that, and leaves only its event.
/// It is tried under the root, and under a narrower delegation whose root would permit it.
pub fn refuses_widening(w: &mut World, case: &Case, dimension: &str) -> Checked {
    let stage = w.stage();
    let (narrow, permitted) = tight(w, case);
    let middle = w.delegate(root_id(case), &narrow, &requester(case))?;
    w.check_event("DELEGATION_CREATED", "a narrower child is stored, with its event", |data| {
        data["delegation_id"] == *middle
    })
    .map_err(Halt::in_control)?;
    w.control(permitted)?;

    let root = stage.grant(case).map(Grant::to_json).unwrap_or_default();
    let mut equal = narrow.clone();
    equal["subject"]["agent"] = HELPERS[1].into();
    let mut parents = vec![(root_id(case), root, child(&stage, case, HELPERS[1]), requester(case))];
    if depth(&stage) >= 2 {
        parents.push((&middle, narrow, equal, helper(case, 0)));
    }
    let mut tried = 0;
    for (id, parent, base, by) in &parents {
        // A child as wide as its parent is the last that must get through.
        w.delegate(id, base, by)?;
        for wider in widened(parent, base, dimension) {
            let outcome = w.try_delegate(id, &wider, by)?;
            let named = outcome.problem().and_then(|problem| problem.dimension.as_deref());
            let refused = outcome.kind() == Some(Kind::AuthorityEscalation)
                && outcome.reason() == Some("containment");
            outcome.check("authority_escalation (containment)", refused)?;
            let observed = format!("it names {}", named.unwrap_or("none"));
            ensure(named == Some(dimension), format!("the refusal names `{dimension}`"), observed)?;
            tried += 1;
        }
    }
    if tried == 0 {
        return Err(Halt::NotApplicable(format!("no grant here can be widened in `{dimension}`")));
    }
    if let (Some(rows), Some(events)) =
        (w.records(Table::Delegations)?, w.events("DELEGATION_REJECTED")?)
    {
        let (rows, events) = (rows.len().saturating_sub(1 + parents.len()), events.len());
        ensure(
            (rows, events) == (0, tried),
            format!(
                "{tried} refused children leave as many DELEGATION_REJECTED events, and no row"
            ),
            format!("{events} events and {rows} rows"),
        )?;
    }
    Ok(())
}
