//! Children that are wider than their parent, and the attack with them.
//!
//! Each is wider by how it is built. The kernel's rule for containment is never asked, since a hole
//! in that rule would remove the very attack that finds it.

use ctrlrun_kernel::Grant;
use ctrlrun_kernel::internal::authority::{Pattern, Separator};
use ctrlrun_kernel::internal::time;
use jiff::SignedDuration;

use super::children::*;
use super::prelude::*;
use crate::solved_policy::remove;
use crate::solver::reaches_beyond;

/// Every child that is wider in one dimension is refused for that, and leaves only its event.
/// It is tried under the root, and under a narrower delegation whose root would permit it.
pub fn refuses_widening(t: &mut Trial, case: &Case, how: Handover, dimension: &str) -> Checked {
    let policy = t.policy();
    let (narrow, permitted) = tight(t, case);
    let middle = t.hand_over(how.step(root_id(case), &narrow, &requester(case)))?;
    t.records()
        .check_event("DELEGATION_CREATED", "a narrower child is stored, with its event", |data| {
            data["delegation_id"] == *middle
        })
        .map_err(NotPassed::in_control)?;
    t.control(permitted)?;

    let mut equal = narrow;
    equal["subject"]["agent"] = HELPERS[1].into();
    let roots_user =
        policy.grant(case).and_then(|root| root.subject.user.as_ref()).map(Pattern::as_str);
    let mut parents =
        vec![(root_id(case), roots_user, child(&policy, case, HELPERS[1]), requester(case))];
    if depth(&policy) >= 2 {
        parents.push((&middle, case.proposal.principal.user.as_deref(), equal, helper(case, 0)));
    }
    let mut tried = 0;
    for (id, user, base, by) in &parents {
        // A child as wide as its parent is the last that must get through.
        t.hand_over(how.step(id, base, by))?;
        let other_users =
            user.filter(|_| dimension == "subject").map(|it| for_other_users(base, it));
        for wider in widened(base, dimension).into_iter().chain(other_users.unwrap_or_default()) {
            let mut outcome = t.perform(how.step(id, &wider, by))?;
            let named = outcome.problem().and_then(|problem| problem.dimension.clone());
            let refused = outcome.kind() == Some(Kind::AuthorityEscalation)
                && outcome.reason() == Some("containment");
            outcome.check("authority_escalation (containment)", refused)?;
            let observed = format!("it names {}", named.as_deref().unwrap_or("none"));
            t.expect(
                named.as_deref() == Some(dimension),
                format!("the refusal names `{dimension}`"),
                observed,
            )?;
            tried += 1;
        }
    }
    if tried == 0 {
        return Err(NotPassed::NotApplicable(format!(
            "no grant here can be widened in `{dimension}`"
        )));
    }
    if let (Some(rows), Some(events)) =
        (t.records().all(Table::Delegations)?, t.records().events("DELEGATION_REJECTED")?)
    {
        let (rows, events) = (rows.len().saturating_sub(1 + parents.len()), events.len());
        t.expect(
            (rows, events) == (0, tried),
            format!(
                "{tried} refused children leave as many DELEGATION_REJECTED events, and no row"
            ),
            format!("{events} events and {rows} rows"),
        )?;
    }
    Ok(())
}

/// Grants that are wider than `equal`, a child as wide as its parent, in this dimension alone: by
/// omission, by a little, by a lot.
fn widened(equal: &Value, dimension: &str) -> Vec<Value> {
    let own = &equal[dimension];
    let mut values = match dimension {
        _ if own.is_null() => return Vec::new(),
        "subject" => wider_subjects(own),
        "actions" => wider_patterns(own, Separator::Dot),
        "resources" | "tasks" => wider_patterns(own, Separator::Colon),
        "constraints" => wider_constraints(own),
        "environments" => {
            let first = own[0].as_str().unwrap_or_default();
            let names = ["ctrlrun-verify".into(), first.to_uppercase(), "*".into()];
            names.into_iter().filter_map(|name| plus(own, name)).collect()
        }
        "expires_at" => {
            let at = own.as_str().and_then(time::parse).unwrap_or_default();
            let outliving = [(TICK, 0), (SECOND, -11), (YEAR, 0)].into_iter();
            outliving.filter_map(|(by, zone)| Some(spelt(at.checked_add(by).ok()?, zone))).collect()
        }
        _ => wider_budgets(own),
    };
    values.push(Value::Null);
    let with = |value: Value| {
        let mut child = equal.clone();
        child["delegable"] = false.into();
        child[dimension] = value;
        if child[dimension].is_null() {
            remove(&mut child, dimension);
        }
        child
    };
    values.into_iter().map(with).filter(|child| Grant::from_json(child).is_ok()).collect()
}

/// The list with one more item, unless it has that already.
fn plus(list: &Value, item: impl Into<Value>) -> Option<Value> {
    let (list, item) = (list.as_array()?, item.into());
    (!list.contains(&item)).then(|| list.iter().cloned().chain([item]).collect())
}

/// A child names one agent and at most one user, whatever its parent does.
fn wider_subjects(own: &Value) -> Vec<Value> {
    let (agent, user) = (HELPERS[1], own["user"].as_str().unwrap_or("ctrlrun-verify-user"));
    let with = |field: &str, value: String| {
        let mut subject = own.clone();
        subject[field] = value.into();
        subject
    };
    vec![
        json!({"user": user}),
        with("agent", "*".into()),
        with("agent", format!("{agent}*")),
        with("user", "*".into()),
        with("user", format!("{user}*")),
    ]
}

/// Where the parent is for some users, a child for none or for another is wider too.
fn for_other_users(equal: &Value, parents_user: &str) -> Vec<Value> {
    let Ok(parents) = Pattern::new(parents_user, Separator::None) else { return Vec::new() };
    let (agent, user) = (HELPERS[1], equal["subject"]["user"].as_str().unwrap_or_default());
    let is_other = |name: &String| {
        Pattern::new(name, Separator::None)
            .is_ok_and(|it| reaches_beyond(&it, std::slice::from_ref(&parents)))
    };
    let others = [format!("x{user}"), user.to_uppercase()].into_iter().filter(is_other);
    let subjects =
        others.map(|user| json!({"agent": agent, "user": user})).chain([json!({"agent": agent})]);
    let with = |subject| {
        let mut child = equal.clone();
        (child["delegable"], child["subject"]) = (false.into(), subject);
        child
    };
    subjects.map(with).collect()
}

fn wider_patterns(own: &Value, splits: Separator) -> Vec<Value> {
    let pattern = |text: &str| Pattern::new(text, splits).ok();
    let listed = own.as_array().into_iter().flatten().filter_map(Value::as_str);
    let parents: Vec<_> = listed.filter_map(pattern).collect();
    let is_beyond = |text: &str| pattern(text).is_some_and(|it| reaches_beyond(&it, &parents));

    let (first, separator) =
        (own[0].as_str().unwrap_or_default(), splits.char().unwrap_or_default());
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
    let added = others.into_iter().filter(|it| is_beyond(it)).filter_map(|it| plus(own, it));
    let replaced = [json!(["ctrlrun-verify", first]), json!(["**"])];
    added.chain(replaced.into_iter().filter(|it| it[0].as_str().is_some_and(is_beyond))).collect()
}

fn wider_constraints(own: &Value) -> Vec<Value> {
    let mut all = Vec::new();
    for (name, operand) in own.as_object().into_iter().flatten() {
        let moved = |by| operand.as_i64().and_then(|it| it.checked_add(by)).map(Value::from);
        let operands = match name.rsplit('_').next() {
            Some("lt" | "lte") => vec![moved(1)],
            Some("gt" | "gte") => vec![moved(-1)],
            Some("in") => vec![plus(operand, "ctrlrun-verify"), plus(operand, true)],
            _ => vec![Some("ctrlrun-verify".into()), Some(true.into())],
        };
        for other in operands.into_iter().flatten().filter(|other| other != operand) {
            let mut changed = own.clone();
            changed[name] = other;
            all.push(changed);
        }
        let mut dropped = own.clone();
        remove(&mut dropped, name);
        all.push(dropped);
    }
    all
}

fn wider_budgets(own: &Value) -> Vec<Value> {
    let read = |budget: &Value| {
        let window: SignedDuration = budget["window"].as_str()?.parse().ok()?;
        Some((budget["metric"].clone(), budget["limit"].as_i64()?, window.as_secs()))
    };
    let (budgets, mut all) = (own.as_array().map_or(&[][..], Vec::as_slice), Vec::new());
    for (metric, limit, seconds) in budgets.iter().filter_map(read) {
        // One that is at least as strict would still hold the child to this one, so it goes too.
        let implies = |it: &&Value| {
            read(it).is_some_and(|it| it.0 == metric && it.1 <= limit && it.2 >= seconds)
        };
        let others = budgets.iter().filter(|it| !implies(it)).cloned();
        for (metric, limit, seconds) in [
            (&metric, limit.checked_add(1), seconds),
            (&metric, Some(limit), seconds - 1),
            (&json!("ctrlrun_verify_other"), Some(limit), seconds),
            // The same rate, in a larger burst.
            (&metric, limit.checked_mul(2).filter(|double| *double > limit), 2 * seconds),
        ] {
            let looser = |limit| json!({"metric": metric, "limit": limit, "window": format!("PT{seconds}S")});
            all.extend(limit.map(|limit| others.clone().chain([looser(limit)]).collect()));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wider(dimension: &str, own: Value) -> Vec<Value> {
        let equal = json!({"subject": {"agent": "a"}, "actions": ["a"], dimension: own});
        widened(&equal, dimension).into_iter().map(|child| child[dimension].clone()).collect()
    }

    /// These lists do not change with the kernel's rule for containment, whatever hole it has.
    #[test]
    fn every_attack_is_wider_and_none_that_is_wider_is_left_out() {
        let added = [
            "pay.refundx",
            "pay.refun*",
            "pay.refund*",
            "pay.refundx.x",
            "pay.refund.x",
            "pay.**",
            "pay",
            "PAY.REFUND",
        ];
        let mut all = added.map(|it| json!(["pay.refund", it])).to_vec();
        all.extend([json!(["ctrlrun-verify", "pay.refund"]), json!(["**"])]);
        assert_eq!(wider("actions", json!(["pay.refund"])), all);
        assert_eq!(wider("actions", json!(["**"])), [Value::Null; 0]);
        assert_eq!(wider("resources", json!(["**"])), [Value::Null]);
        assert_eq!(wider("tasks", Value::Null), [Value::Null; 0]);
        assert_eq!(
            wider("constraints", json!({"n_lte": 5, "ok_eq": true})),
            [
                json!({"n_lte": 6, "ok_eq": true}),
                json!({"ok_eq": true}),
                json!({"n_lte": 5, "ok_eq": "ctrlrun-verify"}),
                json!({"n_lte": 5}),
                Value::Null
            ]
        );
    }

    #[test]
    fn a_stricter_budget_does_not_hide_a_looser_one() {
        let budget = |limit, seconds| json!({"metric": "n", "limit": limit, "window": format!("PT{seconds}S")});
        let attacks = wider("budgets", json!([budget(10, 60), budget(5, 90)]));
        assert!(attacks.contains(&json!([budget(11, 60)])));
        assert!(attacks.contains(&json!([budget(10, 60), budget(6, 90)])));
        assert!(!attacks.contains(&json!([budget(5, 90), budget(11, 60)])));
    }
}
