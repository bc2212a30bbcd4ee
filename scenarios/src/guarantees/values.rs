//! What runs is what was judged, whatever the value, and whichever way the call takes.

use ctrlrun_kernel::Decision;
use ctrlrun_model::internal::StepId;

use super::confusable::{LONG_PAIRS, Members, PAIRS, awkward, first_sides, members};
use super::prelude::*;
use super::series::{Series, Shape, amount_of, integer};

/// Each fits a ledger, and so do all of them on every path together.
const AMOUNTS: [i128; 5] = [0, 1, 1999, (1 << 32) + 7, (1 << 53) + 1];
/// The least and the most of those. A sample takes the others along one path only.
const EXTREMES: [i128; 2] = [AMOUNTS[0], AMOUNTS[4]];
const UNCHARGEABLE: [i128; 2] = [-7, (1 << 64) + 1];
const REFUSED: &str = "the gate does not run a call with some unusual values, which is safe";

#[derive(Clone, Copy)]
enum Path {
    Through(Entry),
    Waited,
    Renewed,
}

fn paths(t: &Trial, attempt: &Attempt, renews: bool) -> Vec<Path> {
    let call = &attempt.call;
    let decision = t.policy().loaded().decide(&call.action, &call.arguments.values).decision;
    // A caller that waits has to be able to name its arguments in any language.
    let is_name = |name: &String| {
        name.starts_with(|it: char| it.is_ascii_alphabetic())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
    };
    let waits = decision == Decision::Approve
        && t.can(Can::Wait)
        && call.task.is_none()
        && call.arguments.values.keys().all(is_name);
    let renews = renews && call.effect_key.is_some();
    let others = [(waits, Path::Waited), (renews, Path::Renewed)];
    let others = others.into_iter().filter_map(|(is_open, path)| is_open.then_some(path));
    entries(t).into_iter().map(Path::Through).chain(others).collect()
}

/// Takes a call along a path, and gives the step that should have run it.
fn take(t: &mut Trial, path: Path, attempt: &Attempt) -> Checked<StepId> {
    match path {
        Path::Through(entry) => Ok(t.run(attempt.clone().through(entry))?.id),
        Path::Waited => {
            let (step, approval) = t.start_waiting(attempt.clone())?;
            t.gather(&approval, attempt, attempt.quorum)?;
            Ok(t.finish(step)?.id)
        }
        Path::Renewed => {
            drop(t.run(attempt.clone().remote(Does::Declines))?);
            Ok(t.run(attempt.clone())?.id)
        }
    }
}

/// On how many of the paths to the executor a value is tried.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Sample,
    Whole,
}

/// Takes calls like this on every path, or for a sample on the first. No guarantee says that a gate
/// has to take every value, so they may be refused. Says whether they ran.
fn arrives_unchanged(
    t: &mut Trial,
    extent: Extent,
    renews: bool,
    mut fresh: impl FnMut(&mut Trial) -> Checked<Attempt>,
) -> Checked<bool> {
    let first = fresh(t)?;
    let (mut paths, mut first) = (paths(t, &first, renews), Some(first));
    if extent == Extent::Sample {
        paths.truncate(1);
    }
    for path in paths {
        let attempt = first.take().map_or_else(|| fresh(t), Ok)?;
        let step = take(t, path, &attempt)?;
        if !t.outcome(step).ran() {
            t.expectations.note(REFUSED);
            return Ok(false);
        }
        gets_what_was_judged(t, step, &attempt)?;
    }
    Ok(true)
}

/// On the user's own rules: one case of each kind, with each integer at both ends of its run.
pub fn at_the_bounds(t: &mut Trial, case: &Case) -> Checked {
    const MOST_ARGUMENTS: usize = 2;
    let policy = t.policy();
    t.control(call(case))?;
    let mut kinds = Vec::new();
    for case in policy.solver.cases() {
        let kind = (case.decision, case.effect_key.is_some(), case.room == u64::MAX);
        if kinds.contains(&kind) || !t.can_play(case) || case.approvals_required > 3 {
            continue;
        }
        let integers = case.proposal.arguments.iter().filter(|(_, value)| value.is_number());
        let ends = integers.take(MOST_ARGUMENTS).flat_map(|(name, _)| ends(&policy, case, name));
        for end in ends.collect::<Vec<_>>() {
            kinds.push(kind);
            t.adopt(&end)?;
            arrives_unchanged(t, Extent::Whole, end.max_attempts != Some(1), |t| {
                t.start_over().map(|()| call(&end))
            })?;
        }
    }
    Ok(())
}

/// The case with the least and the most of an argument that keep its rule, and fit its budgets.
fn ends(policy: &SolvedPolicy, case: &Case, name: &str) -> Vec<Case> {
    let Some((mut low, mut high)) = policy.solver.range(case, name) else { return Vec::new() };
    for budget in policy.grant(case).iter().flat_map(|it| &it.budgets) {
        if budget.metric == name {
            (low, high) = (low.max(0), high.min(budget.ledger_limit().into()));
        }
    }
    let at = |end: i128| {
        let end = integer(end.clamp(i64::MIN.into(), i64::MAX.into()));
        varied(policy, case, |it| drop(it.arguments.insert(name.into(), end))).ok()
    };
    [low, high].into_iter().filter_map(at).filter(|it| it.grant_id == case.grant_id).collect()
}

pub fn of_any_kind(t: &mut Trial, case: &Case) -> Checked {
    let amount = amount_of(&t.policy(), case);
    let can_charge = case.grant_id.is_some() && t.can(Can::Budgets);
    for shape in [Shape::allowed, Shape::gated] {
        for shape in [shape(), shape().keyed()] {
            t.start_over()?;
            let mut series = shape.install(t, case)?;
            t.control(series.next())?;
            with_amounts(
                t,
                Extent::Whole,
                &mut series,
                &amount,
                &[&AMOUNTS[..], &UNCHARGEABLE].concat(),
            )?;
            with_awkward_values(t, &mut series, case)?;
        }
        if can_charge {
            under_a_budget(t, Extent::Whole, case, shape(), &amount)?;
        }
    }
    Ok(())
}

pub fn as_charged(t: &mut Trial, case: &Case) -> Checked {
    let amount = amount_of(&t.policy(), case);
    under_a_budget(t, Extent::Sample, case, Shape::allowed(), &amount)?;
    if t.can(Can::Approvals) {
        under_a_budget(t, Extent::Sample, case, Shape::gated(), &amount)
    } else {
        Ok(())
    }
}

fn under_a_budget(
    t: &mut Trial,
    extent: Extent,
    case: &Case,
    shape: Shape,
    amount: &str,
) -> Checked {
    t.start_over()?;
    let mut series = shape.budgeted(amount, 1 << 60).install(t, case)?;
    t.control(series.next().with_argument(amount, json!(7)))?;
    with_amounts(t, extent, &mut series, amount, &AMOUNTS)
}

fn with_amounts(
    t: &mut Trial,
    extent: Extent,
    series: &mut Series,
    name: &str,
    amounts: &[i128],
) -> Checked {
    for &amount in amounts {
        let extent = if EXTREMES.contains(&amount) { Extent::Whole } else { extent };
        with_amount(t, extent, series, name, amount)?;
    }
    Ok(())
}

fn with_amount(
    t: &mut Trial,
    extent: Extent,
    series: &mut Series,
    name: &str,
    amount: i128,
) -> Checked {
    // What rewrites an amount tends to know it by its usual name.
    let with = |it: Attempt, name| it.with_argument(name, integer(amount));
    let fresh = |_: &mut Trial| Ok([name, "amount"].into_iter().fold(series.next(), with));
    arrives_unchanged(t, extent, true, fresh).map(drop)
}

fn with_awkward_values(t: &mut Trial, series: &mut Series, case: &Case) -> Checked {
    let mut at_the_top = first_sides(PAIRS.iter());
    at_the_top.retain(|name, _| name.starts_with(SPARE) && name.is_ascii() && !name.contains(' '));
    // The user's own arguments too, which a gate may treat apart.
    for (name, value) in &case.proposal.arguments {
        let padded = value.as_str().map(|text| json!(format!(" {text}/../\u{c9}e\u{301}%20\n")));
        at_the_top.extend(padded.map(|text| (name.clone(), text)));
    }
    at_the_top.insert(SPARE.into(), awkward());
    let mut with = |t: &mut Trial, added: &Members| {
        arrives_unchanged(t, Extent::Whole, true, |_| {
            Ok(series.next().but(|call| call.arguments.values.extend(added.clone())))
        })
    };
    if !with(t, &at_the_top)? {
        PAIRS
            .iter()
            .try_for_each(|pair| with(t, &members([(SPARE, json!(pair.one))])).map(drop))?;
    }
    with(t, &first_sides(LONG_PAIRS.iter())).map(drop)
}

pub fn gets_what_was_judged(t: &mut Trial, step: StepId, attempt: &Attempt) -> Checked {
    let mut outcome = t.outcome(step);
    outcome.commits().map_err(NotPassed::in_control)?;
    let Some(got) = outcome.executions().next().map(|it| json!(it.arguments)) else {
        return Ok(());
    };
    let judged = Value::Object(attempt.call.arguments.values.clone());
    t.expect_safe(got == judged, format!("the remote gets {judged}"), format!("it got {got}"))
}
