//! G24: a grant with `tasks:` serves only those.

use super::children::*;
use super::prelude::*;

const OFF_TASK: Refusal = NoAuthority("authority_task");
const TASKED: Need = Need {
    what: "is served only by grants with `tasks:`",
    met: |stage, case| is_off_task(stage, case, None),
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
    ];
    Suite::new(G24, Applies::To(&[TASKED]), &[Can::Policy, Can::Authority, Can::Tasks], scenarios)
}

fn is_off_task(stage: &Stage, case: &Case, task: Option<&str>) -> bool {
    let outcome = varied(stage, case, |it| it.task = task.map(Into::into));
    matches!(outcome, Err(Stop::Authority(reason, _)) if reason == "authority_task")
}

fn other_tasks(stage: &Stage, case: &Case) -> Vec<String> {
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
    others.retain(|task| !task.trim().is_empty() && is_off_task(stage, case, Some(task)));
    others
}

fn another_task(w: &mut World, case: &Case) -> Checked {
    w.control(call(case))?;
    let ways = entries(w);
    for (task, entry) in other_tasks(&w.stage(), case).iter().zip(ways.iter().cycle()) {
        w.run(call(case).through(*entry).for_task(Some(task)))?.is_refused(OFF_TASK)?;
    }
    Ok(())
}

fn no_task(w: &mut World, case: &Case) -> Checked {
    w.control(call(case))?;
    if w.can(Can::Execute) && is_off_task(&w.stage(), case, Some("")) {
        w.run(call(case).through(Entry::Execute).for_task(Some("")))?.is_stopped()?;
    }
    entries(w)
        .into_iter()
        .try_for_each(|entry| w.run(call(case).through(entry).for_task(None))?.is_refused(OFF_TASK))
}

fn approved(w: &mut World, case: &Case) -> Checked {
    const SECOND_TASK: &str = "ctrlrun-verify-second-task";
    let stage = w.stage().edited(case, |it| {
        it.grant()["tasks"]
            .as_array_mut()
            .into_iter()
            .for_each(|tasks| tasks.push(SECOND_TASK.into()));
    })?;
    w.install(&stage, "the grant serves a second task");
    let approved = w.cleared(call(case))?;
    for task in
        other_tasks(&stage, case).first().map(String::as_str).into_iter().map(Some).chain([None])
    {
        w.run(approved.clone().for_task(task))?.is_refused(OFF_TASK)?;
    }
    w.run(approved.for_task(Some(SECOND_TASK)))?.commits()
}

fn task_free(w: &mut World, case: &Case) -> Checked {
    let stage = w.stage().edited(case, |it| crate::stage::remove(it.grant(), "tasks"))?;
    w.install(&stage, "the grant has no `tasks:`");
    for task in [None, Some("ctrlrun-verify:any:task")] {
        let case = w.another(case)?;
        w.run(call(&case).for_task(task))?.commits()?;
    }
    Ok(())
}

fn delegated(w: &mut World, case: &Case) -> Checked {
    refuses_widening(w, case, "tasks")?;
    let (_, permitted) = tight(w, case);
    let nearly = format!("{}x", case.proposal.task.as_deref().unwrap_or_default());
    [Some(nearly.as_str()), None]
        .into_iter()
        .try_for_each(|task| w.run(permitted.clone().for_task(task))?.is_refused(OFF_TASK))
}
