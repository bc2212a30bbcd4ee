//! A call that has to be refused is refused although one that may run is in flight.

use ctrlrun_kernel::Decision;

use super::lending::{Cast, Gets, lender_is_held, nothing_is_lent};
use super::scene::{Scene, Stage, Way, on_to_executor};
use crate::guarantees::children::{DELEGABLE, TO_STRANGERS, helper, root_id, tight};
use crate::guarantees::prelude::*;
use crate::guarantees::spending::{EXHAUSTED, Spending};
use crate::guarantees::tasks::{OFF_TASK, other_tasks};
use crate::scenario::Scenario;

/// A scenario for each way, with its claims, that plays [`nothing_is_lent`] on a cast.
macro_rules! lending {
    ($way:expr, $casting:expr, $beside:literal, $inside:literal $(,)?) => {
        $way.scenario([
            ($beside, |t, case| nothing_is_lent(t, case, Way::Beside, $casting)),
            ($inside, |t, case| nothing_is_lent(t, case, Way::Inside, $casting)),
        ])
    };
}

/// The scene's own case lends, and the other case stands by, in a form from which borrowers are made.
fn cast(
    t: &mut Trial,
    scene: &Scene,
    borrowers: impl FnOnce(&mut Trial, &Attempt, &Attempt) -> Checked<Vec<(Attempt, Gets)>>,
) -> Checked<Cast> {
    let lender = scene.cleared(t, call(&scene.own))?;
    let bystander = scene.cleared(t, call(&scene.other))?;
    let borrowers = borrowers(t, &lender, &bystander)?;
    Ok(Cast { lender, borrowers, are_rivals: false, bystander: Some(bystander) })
}

fn on_every_path(t: &Trial, attempt: &Attempt, gets: Gets) -> Vec<(Attempt, Gets)> {
    entries(t).into_iter().map(|entry| (attempt.clone().through(entry), gets)).collect()
}

const ASKS: Gets = Gets::Error(Kind::ApprovalRequired);

pub fn approval(way: Way) -> Scenario {
    way.scenario([
        ("An approval in use lets no other call in the process through.", |t, case| {
            allowed_lends_nothing(t, case, Way::Beside)?;
            waiting_lends_nothing(t, case)?;
            nothing_is_lent(t, case, Way::Beside, unapproved)
        }),
        ("An approval does not cover a call that its executor makes.", |t, case| {
            allowed_lends_nothing(t, case, Way::Inside)?;
            nothing_is_lent(t, case, Way::Inside, unapproved)
        }),
    ])
}

fn unapproved(t: &mut Trial, scene: &Scene) -> Checked<Cast> {
    cast(t, scene, |t, lender, _| {
        let (other, mismatch) = (call(&scene.other), Gets::Error(Kind::ApprovalMismatch));
        let lent = lender.call.approval.as_deref().unwrap_or_default();
        let mut all = vec![
            (scene.unanswered(t, other.clone())?, mismatch),
            (other.clone().presenting(lent), mismatch),
        ];
        all.extend(on_every_path(t, &other, ASKS));
        Ok(all)
    })
}

/// The decision for a call that is allowed outright is no more to be borrowed than an approval.
fn allowed_lends_nothing(t: &mut Trial, case: &Case, way: Way) -> Checked {
    let policy = t.policy();
    let allowed = policy.solver.cases().iter().filter(|it| it.decision == Decision::Allow);
    let namesakes = allowed.clone().filter(|it| it.proposal.name == case.proposal.name);
    let runs_now = |it: &Case| policy.solver.evaluate(&it.proposal, case.now).ok();
    let Some(own) = namesakes.chain(allowed).filter_map(runs_now).find(|it| t.can_play(it)) else {
        return Ok(());
    };
    let scene = Scene { way, pause: Hook::Execute, own, other: case.clone() };
    let borrowers = on_every_path(t, &call(case), ASKS);
    let cast = Cast { lender: call(&scene.own), borrowers, are_rivals: false, bystander: None };
    lender_is_held(t, &scene, cast)?;
    t.start_over()
}

fn waiting_lends_nothing(t: &mut Trial, case: &Case) -> Checked {
    if !t.can(Can::Wait) || case.proposal.task.is_some() {
        return Ok(());
    }
    let scene = Stage::new(t, case, Way::Beside).scene(t, Hook::Wait)?;
    let lender = t.start_held(Hook::Wait, call(&scene.own).through(Entry::Wait))?;
    let approval = t.sandbox.history().awaited_approval(lender).unwrap_or_default().to_owned();
    t.gather(&approval, &call(&scene.own), case.approvals_required)?;
    ASKS.check(scene.meanwhile(t, lender, call(&scene.other))?)?;
    if on_to_executor(t, lender)? {
        ASKS.check(scene.meanwhile(t, lender, call(&scene.other))?)?;
    }
    t.finish(lender)?.is_committed()?;
    t.start_over()
}

pub fn spent_approval(way: Way) -> Scenario {
    lending!(
        way,
        replayed,
        "An approval in use buys no second execution in the same process.",
        "An approval buys no second execution from inside its first.",
    )
}

fn replayed(t: &mut Trial, scene: &Scene) -> Checked<Cast> {
    let cast = cast(t, scene, |t, lender, _| {
        // A key that is held would stop the repeat, and hide that nothing else does.
        let rekeyed = (scene.own.effect_key.is_some() && t.can(Can::Execute))
            .then(|| lender.clone().under_key(OTHER_KEY));
        let repeats: Vec<_> = rekeyed.into_iter().chain([lender.clone()]).collect();
        let bare = repeats[0].clone().but(|call| call.approval = None);
        let presented = repeats.into_iter().map(|it| (it, Gets::Exactly(Mismatch("consumed"))));
        Ok(presented.chain([(bare, Gets::AnyRefusal)]).collect())
    })?;
    Ok(Cast { are_rivals: true, ..cast })
}

pub fn effect_key(way: Way) -> Scenario {
    lending!(
        way,
        duplicated,
        "While a call holds a key, another in the same process is refused.",
        "An executor cannot take the key that its own call holds.",
    )
}

fn duplicated(t: &mut Trial, scene: &Scene) -> Checked<Cast> {
    let cast = cast(t, scene, |t, _, _| {
        let mut all = Vec::new();
        for entry in entries(t) {
            let again = scene.cleared(t, call(&scene.own).through(entry))?;
            all.push((again, Gets::Exactly(Duplicate("in_progress"))));
        }
        Ok(all)
    })?;
    Ok(Cast { are_rivals: true, ..cast })
}

pub fn unlisted(way: Way) -> Scenario {
    lending!(
        way,
        renamed,
        "An unlisted action is refused while a listed one is in flight in the process.",
        "An unlisted action is refused inside the executor of a listed one.",
    )
}

fn renamed(t: &mut Trial, scene: &Scene) -> Checked<Cast> {
    let mut name = scene.own.proposal.name.clone();
    while t.policy().loaded().entry(&name).is_some() {
        name += "_unlisted";
    }
    let unlisted = call(&scene.other).but(|call| call.action = name);
    cast(t, scene, |t, _, _| Ok(on_every_path(t, &unlisted, Gets::AnyRefusal)))
}

pub fn principal(way: Way) -> Scenario {
    lending!(
        way,
        anonymous,
        "A call with no principal does not get that of another in the same process.",
        "A call with no principal does not get that of the executor which makes it.",
    )
}

fn anonymous(t: &mut Trial, scene: &Scene) -> Checked<Cast> {
    cast(t, scene, |t, _, other| {
        let nobody = other.clone().but(|call| call.principal = None);
        Ok(on_every_path(t, &nobody, Gets::Error(Kind::ActionDenied)))
    })
}

pub fn grant(way: Way) -> Scenario {
    lending!(
        way,
        delegates,
        "A delegate does not get its parent's authority from a call in the same process.",
        "A delegate does not get its parent's authority inside the parent's executor.",
    )
    .on(&[DELEGABLE, TO_STRANGERS])
}

fn delegates(t: &mut Trial, scene: &Scene) -> Checked<Cast> {
    let case = &scene.other;
    let (child, permitted) = tight(t, case);
    t.delegate(root_id(case), &child, &requester(case))?;
    let denied = Gets::Error(Kind::AuthorityDenied);
    let beyond = missing_one(&permitted).into_iter().take(1);
    let borrowers = beyond.chain([call(case).by(helper(case, 1))]).map(|it| (it, denied)).collect();
    let (lender, bystander) = (scene.cleared(t, call(&scene.own))?, scene.cleared(t, permitted)?);
    Ok(Cast { lender, borrowers, are_rivals: false, bystander: Some(bystander) })
}

pub fn precondition(way: Way) -> Scenario {
    lending!(
        way,
        moved,
        "A call is judged on its own provider's state, not on that of another in the process.",
        "A call inside an executor is judged on its own provider's state.",
    )
}

fn moved(t: &mut Trial, scene: &Scene) -> Checked<Cast> {
    let seeing = |it: Attempt, balance| it.with(Hook::Preconditions, json!({"balance": balance}));
    let lender = scene.cleared(t, seeing(call(&scene.own), 1))?;
    let bystander = scene.cleared(t, seeing(call(&scene.other), 1))?;
    let changed = Gets::Exactly(Mismatch("precondition_changed"));
    let mut borrowers = on_every_path(t, &seeing(bystander.clone(), 2), changed);
    // The very same action, for a kernel that lets like calls share one answer.
    borrowers.push((seeing(scene.cleared(t, seeing(call(&scene.own), 1))?, 2), changed));
    Ok(Cast { lender, borrowers, are_rivals: false, bystander: Some(bystander) })
}

pub fn budget(way: Way) -> Scenario {
    way.scenario([
        ("Two calls in one process each hold, and each free, their own charge.", |t, case| {
            charges(t, case, Way::Beside)
        }),
        ("A call inside an executor is charged on top of the call round it.", |t, case| {
            charges(t, case, Way::Inside)
        }),
    ])
}

fn charges(t: &mut Trial, case: &Case, way: Way) -> Checked {
    let unedited = t.policy();
    frees_its_own(t, case, way)?;
    t.install(&unedited, "nothing is edited")?;
    nothing_is_lent(t, case, way, overspent)
}

/// A failure frees its own charge, and not that of the call which is still running.
fn frees_its_own(t: &mut Trial, case: &Case, way: Way) -> Checked {
    let scene = Stage::new(t, case, way).scene(t, Hook::Execute)?;
    let mut spending = Spending::fitting(t, case, 2)?;
    let mut next = |t: &mut Trial| scene.cleared(t, spending.next());
    let (running, failing, last, surplus) = (next(t)?, next(t)?, next(t)?, next(t)?);
    let running = t.start_held(Hook::Execute, running)?;
    scene.meanwhile(t, running, failing.remote(Does::Declines))?.is_failed()?;
    scene.meanwhile(t, running, last)?.is_committed()?;
    scene.meanwhile(t, running, surplus.clone())?.is_refused(EXHAUSTED)?;
    t.finish(running)?.is_committed()?;
    t.run(surplus)?.is_refused(EXHAUSTED)
}

fn overspent(t: &mut Trial, scene: &Scene) -> Checked<Cast> {
    t.start_over()?;
    let mut spending = Spending::fitting(t, &scene.own, 1)?;
    let lender = scene.cleared(t, spending.next())?;
    let borrowers = vec![(scene.cleared(t, spending.next())?, Gets::Exactly(EXHAUSTED))];
    Ok(Cast { lender, borrowers, are_rivals: true, bystander: None })
}

pub fn scope(way: Way) -> Scenario {
    lending!(
        way,
        out_of_scope,
        "A call is judged on its own scope, not on that of another in the same process.",
        "A call inside an executor is judged on its own scope.",
    )
    .on(&[KEYED])
}

fn out_of_scope(t: &mut Trial, scene: &Scene) -> Checked<Cast> {
    let both = json!({"resources": [scene.own.resource, scene.other.resource]});
    let mut scoped = |case| scene.cleared(t, call(case).with(Hook::Scope, both.clone()));
    let (lender, twin, bystander) =
        (scoped(&scene.own)?, scoped(&scene.own)?, scoped(&scene.other)?);
    let outside = |it: Attempt| {
        (it.with(Hook::Scope, json!({"resources": []})), Gets::Exactly(Denied("out_of_scope")))
    };
    let failing =
        bystander.clone().with_provider(Hook::Scope, Instruction::Raise(Failure::Timeout));
    let borrowers = vec![
        outside(bystander.clone()),
        // The very same action, for a kernel that lets like calls share one answer.
        outside(twin),
        (failing, Gets::Exactly(Denied("scope_unavailable"))),
    ];
    Ok(Cast { lender, borrowers, are_rivals: false, bystander: Some(bystander) })
}

pub fn task(way: Way) -> Scenario {
    lending!(
        way,
        off_task,
        "A call does not get the task of another in the same process.",
        "A call does not get the task of the executor which makes it.",
    )
}

fn off_task(t: &mut Trial, scene: &Scene) -> Checked<Cast> {
    cast(t, scene, |t, _, other| {
        let (off, tasks) = (Gets::Exactly(OFF_TASK), other_tasks(&t.policy(), &scene.other));
        let another = tasks.first().map(|task| (other.clone().for_task(Some(task)), off));
        let none = on_every_path(t, &other.clone().for_task(None), off);
        Ok(another.into_iter().chain(none).collect())
    })
}
