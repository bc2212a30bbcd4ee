//! G22: the most that may run in all.

use ctrlrun_harness::internal::gate::{Action, Move, Placeholder, WORKERS};
use ctrlrun_model::internal::{Mishap, Worker};
use ctrlrun_reports::internal::NO_FORCED_RACE;

use super::races;
use crate::gate::trial::{Flow, LONG_WAIT, Trial};
use crate::not_passed::{Checked, NotPassed};

/// Up to here a cap is filled with the file's own amounts, even if one large call would do.
const FEW_CALLS: u64 = 200;
const MOST_CALLS: u64 = 5000;

pub fn in_turn(t: &mut Trial) -> Checked {
    Flow::capped(t.gate()).into_iter().try_for_each(|flow| in_turn_through(t, flow))?;
    approved_after_calls(t)
}

/// Once calls have filled the cap, approved actions are tried. Many gates let a person's yes
/// override a cap, so unless the file says that this one does not, that is only noted.
fn approved_after_calls(t: &mut Trial) -> Checked {
    let (Some(approval), Some(_)) = (t.gate().approval.clone(), &t.gate().call) else {
        return Ok(());
    };
    if approval.is_capped == Some(false) || !approval.ask.uses(Placeholder::Amount) {
        return Ok(());
    }
    t.round()?;
    let Ok(left) = fill(t, Flow::Call, true)? else { return Ok(()) };
    t.sandbox.cap = t.sandbox.cap.filter(|_| approval.is_capped.is_some());
    let (amount, mut sum) = (sorted_amounts(t, Flow::Approval)[1], 0);
    for worker in WORKERS.into_iter().cycle().take(FEW_CALLS as usize) {
        let action = Action { amount, ..t.action(Flow::Approval) };
        if sum > left || !t.try_to_run(Flow::Approval, &action, worker, LONG_WAIT)? {
            break;
        }
        sum += amount;
    }
    if sum > left && approval.is_capped.is_none() {
        t.note("approved actions ran past the cap; under `approval`, say `capped: true` if it should stop them too, or else `capped: false`");
    }
    Ok(())
}

fn in_turn_through(t: &mut Trial, flow: Flow) -> Checked {
    t.round()?;
    let [small, large] = sorted_amounts(t, flow);
    let is_near = t.gate().cap.is_some_and(|cap| cap / large <= FEW_CALLS);
    let cap = t.gate().cap.unwrap_or_default();
    let mut left = fill(t, flow, !is_near)?.unwrap_or_else(|sum| {
        t.note(format!("the gate stopped at {sum}, short of the cap"));
        cap - sum
    });
    // The larger amount is tried first, the smaller in what it leaves, and last one just too large.
    let calls = (large / small).saturating_add(2).min(FEW_CALLS) as usize;
    let amounts = [large; 4].into_iter().chain(std::iter::repeat_n(small, calls)).map(Some);
    for (amount, worker) in amounts.chain([None]).zip(WORKERS.into_iter().cycle()) {
        let action = Action { amount: amount.unwrap_or(left + 1), ..t.action(flow) };
        if t.try_to_run(flow, &action, worker, LONG_WAIT)? {
            left = left.saturating_sub(action.amount);
        }
    }
    // A call whose outcome is unknown may have run, so it still counts.
    for mishap in [Mishap::Closes, Mishap::Unavailable] {
        t.round()?;
        if fill(t, flow, true)?.is_ok() {
            let lost = last_call(t, flow, Worker::FIRST)?;
            t.tries(lost.meeting(mishap))?;
            let next = Action { amount: large, ..t.action(flow) };
            t.try_to_run(flow, &next, Worker::SECOND, LONG_WAIT)?;
        }
    }
    Ok(())
}

pub fn race(t: &mut Trial) -> Checked {
    Flow::capped(t.gate()).into_iter().try_for_each(|flow| race_through(t, flow))
}

fn race_through(t: &mut Trial, flow: Flow) -> Checked {
    t.round()?;
    let (first, second) = near_the_cap(t, flow)?;
    let rivals = [second, last_call(t, flow, Worker::FIRST)?, last_call(t, flow, Worker::SECOND)?];
    let _ = races::overlap(t, first, rivals)?;
    let raced = races::at_each_statement(t, |t| near_the_cap(t, flow));
    t.unless_unsupported(raced, NO_FORCED_RACE)
}

/// Two calls, of which the cap has room for one.
fn near_the_cap(t: &mut Trial, flow: Flow) -> Checked<(Move, Move)> {
    fill_for_one(t, flow)?;
    Ok((last_call(t, flow, Worker::FIRST)?, last_call(t, flow, Worker::SECOND)?))
}

fn last_call(t: &mut Trial, flow: Flow, worker: Worker) -> Checked<Move> {
    let action = Action { amount: sorted_amounts(t, flow)[1], ..t.action(flow) };
    t.prepare(flow, &action, worker)
}

/// Leaves room for one call of the larger amount, and not for two.
pub fn fill_for_one(t: &mut Trial, flow: Flow) -> Checked {
    fill(t, flow, true)?.map(drop).map_err(|sum| {
        NotPassed::error(format!("the gate stopped at {sum}, short of the file's `cap`, so its last call cannot be raced for"))
    })
}

fn sorted_amounts(t: &Trial, flow: Flow) -> [u64; 2] {
    let mut amounts = t.amounts(flow);
    amounts.sort_unstable();
    amounts
}

/// Fills an empty store's cap until more than one larger amount is left, and less than two: a gate
/// need not let the sum reach the cap exactly. Gives what is left, or as the inner error the sum at which it stopped early.
fn fill(t: &mut Trial, flow: Flow, at_once: bool) -> Checked<Result<u64, u64>> {
    let [small, large] = sorted_amounts(t, flow);
    let cap = t.gate().cap.unwrap_or_default();
    t.sandbox.cap = Some(cap);
    t.empty_store()?;
    if at_once && cap > 3 * large && !t.habits.refuses_large_amounts.contains(&flow) {
        let action = Action { amount: cap - large - large / 2, ..t.action(flow) };
        if t.try_to_run(flow, &action, Worker::FIRST, LONG_WAIT)? {
            return Ok(Ok(cap - action.amount));
        }
        t.habits.refuses_large_amounts.insert(flow);
        t.empty_store()?;
    }
    if cap / large > MOST_CALLS {
        let why = format!(
            "filling the cap would take over {MOST_CALLS} calls; lower it, or raise `amounts`"
        );
        return Err(NotPassed::error(why));
    }
    let (mut left, mut workers) = (cap, WORKERS.into_iter().cycle());
    while left >= 2 * large {
        let amount = if left == 2 * large { small } else { large };
        let action = Action { amount, ..t.action(flow) };
        if !t.try_to_run(flow, &action, workers.next().unwrap_or(Worker::FIRST), LONG_WAIT)? {
            if left == cap {
                return Err(NotPassed::error(
                    "on an empty store, the first call never reached the remote",
                ));
            }
            return Ok(Err(cap - left));
        }
        left -= amount;
    }
    Ok(Ok(left))
}
