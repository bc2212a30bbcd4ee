//! Calls that the solver did not clear, such as one that no policy lists.

use ctrlrun_kernel::Principal;

use super::prelude::*;

pub const UNKNOWN: &str = "unknown_action";

/// A call that no policy lists, and how this one refuses it.
pub fn stranger(policy: &SolvedPolicy, now: jiff::Timestamp) -> (Attempt, Refusal<'static>) {
    let proposal = Proposal {
        name: "ctrlrun-verify.unlisted".into(),
        principal: Principal::new("ctrlrun-verify-agent"),
        arguments: [(SPARE.to_owned(), json!(1))].into_iter().collect(),
        task: None,
        resource: None,
    };
    let refusal = match policy.solver.evaluate(&proposal, now) {
        Err(Stop::Authority(reason, _)) => {
            let reasons = ["authority_expired", "authority_task", "authority_constraint"];
            NoAuthority(reasons.into_iter().find(|it| *it == reason).unwrap_or("no_authority"))
        }
        _ => Denied(UNKNOWN),
    };
    (proposed(&proposal), refusal)
}

/// A call that the solver did not clear, as the policy's templates would make it.
pub fn proposed(proposal: &Proposal) -> Attempt {
    let attempt = Attempt::of(&proposal.name, proposal.arguments.clone(), who(&proposal.principal));
    attempt.for_task(proposal.task.as_deref()).but(|call| call.resource = proposal.resource.clone())
}
