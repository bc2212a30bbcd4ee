//! The needs that several guarantees share, and the names that scenarios invent.

use ctrlrun_kernel::{Decision, Principal};

use super::prelude::*;
use crate::playable::spare_cases;

pub const GATED: Need =
    Need { what: "is sent to approval", met: |_, case| case.decision == Decision::Approve };
pub const ALLOWED: Need =
    Need { what: "is allowed outright", met: |_, case| case.decision == Decision::Allow };
pub const KEYED: Need = Need { what: "has an `effect:`", met: |_, case| case.effect_key.is_some() };
pub const KEYLESS: Need =
    Need { what: "has no `effect:`", met: |_, case| case.effect_key.is_none() };
pub const WITH_RESOURCE: Need =
    Need { what: "has a `resource:`", met: |_, case| case.resource.is_some() };
pub const TASK_FREE: Need =
    Need { what: "needs no task", met: |_, case| case.proposal.task.is_none() };
pub const ONE_APPROVER: Need =
    Need { what: "needs one approver", met: |_, case| case.approvals_required == 1 };
pub const QUORUM: Need = Need {
    what: "has `approvals_required` of 2 or more",
    met: |_, case| case.approvals_required > 1,
};
pub const RENEWS: Need =
    Need { what: "has a `max_attempts` other than 1", met: |_, case| case.max_attempts != Some(1) };
pub const RENEWS_OFTEN: Need = Need {
    what: "has no `max_attempts` under 4",
    met: |_, case| case.max_attempts.is_none_or(|most| most >= 4),
};
pub const ROOMY: Need = Need { what: "fits its budgets 32 times", met: |_, case| case.room >= 32 };
pub const UNBUDGETED: Need = Need {
    what: "is under no budget",
    met: |policy, case| policy.grant(case).is_none_or(|grant| grant.budgets.is_empty()),
};
pub const UNDER_A_GRANT: Need =
    Need { what: "is served by a grant", met: |_, case| case.grant_id.is_some() };
/// For a scenario that has to stay on one store, and with one kernel, through several calls.
pub const REPEATABLE: Need = Need {
    what: "can be made many times over",
    met: |policy, case| case.effect_key.is_none() || spare_cases(policy, case).len() >= 8,
};

/// A key that no template gives.
pub const OTHER_KEY: &str = "ctrlrun-verify:other-key";
/// An argument that no rule or template reads.
pub const SPARE: &str = "ctrlrun_verify_spare";
/// An environment that no grant names.
pub const ELSEWHERE: &str = "ctrlrun-verify-elsewhere";
pub const CONTINUATION: &str = "ctrlrun-verify-continuation";

/// The key of a case that was chosen for having one.
pub fn key(case: &Case) -> &str {
    case.effect_key.as_deref().unwrap_or_default()
}

/// What the policy makes of the case with this change.
pub fn varied(
    policy: &SolvedPolicy,
    case: &Case,
    change: impl FnOnce(&mut Proposal),
) -> Result<Case, Stop> {
    let mut proposal = case.proposal.clone();
    change(&mut proposal);
    policy.solver.evaluate(&proposal, case.now)
}

/// The case, made by another agent for the same user.
pub fn by_agent(policy: &SolvedPolicy, case: &Case, agent: &str) -> Result<Case, Stop> {
    varied(policy, case, |proposal| proposal.principal.agent = agent.into())
}

pub fn requester(case: &Case) -> Who {
    let principal: &Principal = &case.proposal.principal;
    who(principal)
}

/// The call, under an action id that other calls can repeat.
pub fn same_action(attempt: Attempt) -> Attempt {
    let id = format!("act_{}", "1".repeat(32));
    attempt.through(Entry::Execute).but(|call| call.action_id = Some(id))
}

/// The case, for a user if it names none and its grant allows one.
pub fn for_user(policy: &SolvedPolicy, case: &Case) -> Option<Case> {
    let named = varied(policy, case, |it| {
        it.principal.user.get_or_insert("ctrlrun-verify-User".into());
    });
    named.ok().filter(|it| it.grant_id == case.grant_id)
}

/// The case under a policy that needs this many approvers.
pub fn with_quorum(t: &mut Trial, case: &Case, approvals_required: u32) -> Checked<Case> {
    if approvals_required != case.approvals_required {
        let needed = json!(approvals_required);
        let policy = t.policy().edited(case, |it| it.entry()["approvals_required"] = needed)?;
        t.install(&policy, &format!("`approvals_required` is {approvals_required}"))?;
    }
    Ok(Case { approvals_required, ..case.clone() })
}

/// The call under a key of its own for each number.
pub fn with_own_key(attempt: Attempt, number: usize) -> Attempt {
    attempt.under_key(format!("{OTHER_KEY}-{number}"))
}

/// Has the case's grant serve it alone, with room for so many calls an hour.
pub fn with_room_for(t: &mut Trial, case: &Case, calls: u32) -> Checked {
    let budgets = json!([{"metric": "count", "limit": calls, "window": "PT1H"}]);
    let policy = t.policy().edited(case, |it| {
        it.at_least(7);
        it.sole_grant(|grant| grant["budgets"] = budgets);
    })?;
    t.install(&policy, &format!("the grant has room for {calls} call(s) an hour"))
}

/// Lets anyone make the case anywhere, also under a second name. Gives calls with its key that
/// differ in agent, user, task and action.
pub fn open_to_others(t: &mut Trial, case: &Case) -> Checked<Vec<Attempt>> {
    const SECOND_NAME: &str = "ctrlrun-verify.second";
    let policy = t.policy().edited(case, |it| {
        it.document["actions"][SECOND_NAME] = it.entry().clone();
        it.sole_grant(|grant| {
            (grant["subject"], grant["actions"]) = (json!({"agent": "*"}), json!(["**"]));
            ["tasks", "environments"]
                .iter()
                .for_each(|key| crate::solved_policy::remove(grant, key));
        });
    })?;
    t.install(&policy, "anyone may make the call anywhere, also under a second name")?;
    let own = requester(case);
    let mut others = vec![
        call(case).by(Who { agent: STRANGER.into(), ..own.clone() }),
        call(case).by(Who { user: Some(STRANGER.into()), ..own }),
        call(case).but(|call| call.action = SECOND_NAME.into()),
    ];
    others.extend(t.can(Can::Tasks).then(|| call(case).for_task(Some(STRANGER))));
    Ok(others)
}

/// A condition of each kind, as a policy writes them, and a call that just meets them all.
pub fn conditions(mut attempt: Attempt) -> (serde_json::Map<String, Value>, Attempt) {
    let mut written = serde_json::Map::new();
    for (op, operand, value) in [
        ("lte", json!(5), json!(5)),
        ("lt", json!(5), json!(4)),
        ("gte", json!(5), json!(5)),
        ("gt", json!(5), json!(6)),
        ("in", json!([1, "a"]), json!("a")),
        ("eq", json!(1), json!(1)),
        ("neq", json!(1), json!(2)),
    ] {
        written.insert(format!("{SPARE}_{op}0_{op}"), operand);
        attempt = attempt.with_argument(&format!("{SPARE}_{op}0"), value);
    }
    (written, attempt)
}

/// Calls that each just miss one of [`conditions`]: by one, by type, by case or by omission.
pub fn missing_one(meeting: &Attempt) -> Vec<Attempt> {
    let wrong = [
        ("lte", json!(6)),
        ("lt", json!(5)),
        ("gte", json!(4)),
        ("gt", json!(5)),
        ("lte", json!("5")),
        ("lte", json!(true)),
        ("in", json!(true)),
        ("in", json!("A")),
        ("eq", json!(2)),
        ("eq", json!(true)),
        ("neq", json!(1)),
    ];
    let name = |op| format!("{SPARE}_{op}0");
    let changed = wrong.map(|(op, value)| meeting.clone().with_argument(&name(op), value));
    let omitted = ["lte", "neq"].map(|op| meeting.clone().without_argument(&name(op)));
    changed.into_iter().chain(omitted).collect()
}

/// The ways into the kernel that this deployment has, waiting aside.
pub fn entries(t: &Trial) -> Vec<Entry> {
    let raw = t.can(Can::Execute).then_some(Entry::Execute);
    [Entry::Protect].into_iter().chain(raw).collect()
}

/// Texts that a loose comparison takes for this one.
pub fn lookalikes(text: &str) -> Vec<String> {
    let mut shorter = text.to_owned();
    shorter.pop();
    let mut all = vec![
        text.to_uppercase(),
        text.to_lowercase(),
        format!("{text} "),
        format!(" {text}"),
        format!("{text}x"),
        format!("x{text}"),
        shorter,
        text.replace('-', "_"),
        // The first letter in full width, which NFKC folds back.
        text.chars().enumerate().map(|(at, c)| widen(c).filter(|_| at == 0).unwrap_or(c)).collect(),
    ];
    all.retain(|other| other != text && !other.is_empty());
    all
}

fn widen(letter: char) -> Option<char> {
    char::from_u32(u32::from(letter) + 0xfee0).filter(|_| letter.is_ascii_graphic())
}
