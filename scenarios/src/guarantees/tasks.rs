//! Tasks that a case's grant does not serve.

use super::prelude::*;

pub const OFF_TASK: Refusal = NoAuthority("authority_task");

pub fn is_off_task(policy: &SolvedPolicy, case: &Case, task: Option<&str>) -> bool {
    let outcome = varied(policy, case, |it| it.task = task.map(Into::into));
    matches!(outcome, Err(Stop::Authority(reason, _)) if reason == "authority_task")
}

pub fn other_tasks(policy: &SolvedPolicy, case: &Case) -> Vec<String> {
    let own = case.proposal.task.as_deref().unwrap_or_default();
    let head = own.rsplit_once(':').map_or(own, |(head, _)| head);
    let mut others = vec![
        "ctrlrun-verify:other".into(),
        format!("{own}:x"),
        head.into(),
        format!("{head}x:y"),
        "*".into(),
        "**".into(),
    ];
    others.extend(lookalikes(own));
    others.retain(|task| !task.trim().is_empty() && is_off_task(policy, case, Some(task)));
    others
}
