//! The needs that several guarantees share, and the names that scenarios invent.

use ctrlrun_kernel::{Decision, Principal};

use super::prelude::*;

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
/// For a scenario that has to stay on one store, and with one kernel, through several calls.
pub const REPEATABLE: Need = Need {
    what: "can be made many times over",
    met: |stage, case| case.effect_key.is_none() || spare_cases(stage, case).len() >= 8,
};

/// A key that no template gives.
pub const OTHER_KEY: &str = "ctrlrun-verify:other-key";
/// An argument that no rule or template reads.
pub const SPARE: &str = "ctrlrun_verify_spare";
pub const CONTINUATION: &str = "ctrlrun-verify-continuation";

/// The key of a case that was chosen for having one.
pub fn key(case: &Case) -> &str {
    case.effect_key.as_deref().unwrap_or_default()
}

/// What the policy makes of the case with this change.
pub fn varied(
    stage: &Stage,
    case: &Case,
    change: impl FnOnce(&mut Proposal),
) -> Result<Case, Stop> {
    let mut proposal = case.proposal.clone();
    change(&mut proposal);
    stage.solver.evaluate(&proposal, case.now)
}

/// The case, made by another agent for the same user.
pub fn by_agent(stage: &Stage, case: &Case, agent: &str) -> Result<Case, Stop> {
    varied(stage, case, |proposal| proposal.principal.agent = agent.into())
}

pub fn requester(case: &Case) -> Who {
    let principal: &Principal = &case.proposal.principal;
    who(principal)
}

/// The ways into the kernel that this deployment has, waiting aside.
pub fn entries(w: &World) -> Vec<Entry> {
    let raw = w.can(Can::Execute).then_some(Entry::Execute);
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
