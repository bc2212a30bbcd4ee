//! G24: a grant with `tasks:` serves only those.

use super::children::*;
use super::one_process::{self, Way};
use super::prelude::*;
use super::tasks::{OFF_TASK, is_off_task, other_tasks};
use super::widening::refuses_widening;

const TASKED: Need = Need {
    what: "is served only by grants with `tasks:`",
    met: |policy, case| match case.is_solved() {
        true => is_off_task(policy, case, None),
        false => policy.grant(case).is_some_and(|grant| grant.tasks.is_some()),
    },
};

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "another-task",
            "Another task is refused, however nearly it matches.",
            another_task,
        ),
        scenario(
            "no-task",
            "A call that names no task is refused, even after one that did.",
            no_task,
        ),
        scenario(
            "approved",
            "An approval does not carry its task with it, and is not tied to one.",
            approved,
        )
        .on(&[GATED])
        .with(&[Can::Approvals]),
        scenario("task-free", "A grant without `tasks:` serves any.", task_free),
        scenario(
            "delegated",
            "A child serves its own tasks only, and cannot widen or drop its parent's.",
            delegated,
        )
        .on(&[DELEGABLE, TO_STRANGERS]),
        one_process::task(Way::Beside),
        one_process::task(Way::Inside),
    ];
    Suite::new(G24, Applies::To(&[TASKED]), &[Can::Policy, Can::Authority, Can::Tasks], scenarios)
}

fn another_task(t: &mut Trial, case: &Case) -> Checked {
    t.control(call(case))?;
    let ways = entries(t);
    for (task, entry) in other_tasks(&t.policy(), case).iter().zip(ways.iter().cycle()) {
        t.run(call(case).through(*entry).for_task(Some(task)))?.is_refused(OFF_TASK)?;
    }
    Ok(())
}

fn no_task(t: &mut Trial, case: &Case) -> Checked {
    t.control(call(case))?;
    if t.can(Can::Execute) && is_off_task(&t.policy(), case, Some("")) {
        t.run(call(case).through(Entry::Execute).for_task(Some("")))?.is_stopped()?;
    }
    entries(t)
        .into_iter()
        .try_for_each(|entry| t.run(call(case).through(entry).for_task(None))?.is_refused(OFF_TASK))
}

fn approved(t: &mut Trial, case: &Case) -> Checked {
    const SECOND_TASK: &str = "ctrlrun-verify-second-task";
    let policy = t.policy().edited(case, |it| {
        it.grant()["tasks"]
            .as_array_mut()
            .into_iter()
            .for_each(|tasks| tasks.push(SECOND_TASK.into()));
    })?;
    t.install(&policy, "the grant serves a second task")?;
    let approved = t.cleared(call(case))?;
    for task in
        other_tasks(&policy, case).first().map(String::as_str).into_iter().map(Some).chain([None])
    {
        t.run(approved.clone().for_task(task))?.is_refused(OFF_TASK)?;
    }
    t.run(approved.for_task(Some(SECOND_TASK)))?.commits()
}

fn task_free(t: &mut Trial, case: &Case) -> Checked {
    let policy = t.policy().edited(case, |it| crate::solved_policy::remove(it.grant(), "tasks"))?;
    t.install(&policy, "the grant has no `tasks:`")?;
    for task in [None, Some("ctrlrun-verify:any:task")] {
        let case = t.another(case)?;
        t.run(call(&case).for_task(task))?.commits()?;
    }
    Ok(())
}

fn delegated(t: &mut Trial, case: &Case) -> Checked {
    refuses_widening(t, case, Handover::Delegation, "tasks")?;
    let (_, permitted) = tight(t, case);
    let nearly = format!("{}x", case.proposal.task.as_deref().unwrap_or_default());
    [Some(nearly.as_str()), None]
        .into_iter()
        .try_for_each(|task| t.run(permitted.clone().for_task(task))?.is_refused(OFF_TASK))
}
