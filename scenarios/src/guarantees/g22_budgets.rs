//! G22: a budget caps a metric's sum over a rolling window, and is charged at reservation.
//!
//! Filling a real budget can take millions of calls, so most scenarios scale its limit down.

use jiff::SignedDuration;

use super::children::*;
use super::one_process::{self, Way};
use super::prelude::*;
use super::spending::{EXHAUSTED, Spending, WINDOW};
use super::{outages, sums, values, volume};

const BUDGETED: Need = Need {
    what: "is served by a grant with `budgets`",
    met: |policy, case| policy.grant(case).is_some_and(|grant| !grant.budgets.is_empty()),
};

pub fn suite() -> Suite {
    let small = Need { what: "fills its budget in 16 calls", met: |_, case| case.room <= 16 };
    let scenarios = [
        scenario(
            "as-written",
            "The policy's own budget admits what fits it, and no more.",
            as_written,
        )
        .on(&[small]),
        scenario(
            "sums",
            "Small actions add up: the exact limit passes, and one unit more does not.",
            sums,
        ),
        scenario(
            "approved",
            "An approved action is charged too, and a refusal does not spend the approval.",
            approved,
        )
        .on(&[GATED])
        .with(&[Can::Approvals]),
        scenario(
            "every-budget",
            "Each of a grant's budgets binds, by its own metric and window.",
            every_budget,
        ),
        scenario("shared", "A grant has one budget for all its agents, tasks and actions.", shared),
        scenario("in-flight", "A running action holds its charge.", in_flight),
        scenario(
            "ambiguous",
            "An ambiguous charge is held until it is resolved as failed.",
            ambiguous,
        )
        .with(&[Can::Resolve]),
        scenario(
            "ambiguous-outlasts-window",
            "An ambiguous charge is held even after its window has passed.",
            outlasts,
        )
        .with(&[Can::Resolve]),
        scenario(
            "release",
            "A failure frees its own charge alone, and a renewal is charged anew.",
            release,
        )
        .on(&[RENEWS]),
        scenario(
            "window",
            "A committed charge counts to the end of its window, and then leaves.",
            window,
        ),
        scenario(
            "unmeasurable",
            "An amount that is negative, absent or no integer buys nothing.",
            unmeasurable,
        ),
        scenario("chain", "Every grant in a chain of delegations is charged.", chained).on(&[
            DELEGABLE,
            TO_STRANGERS,
            TWO_DEEP,
        ]),
        scenario(
            "one-transaction",
            "Charging and reserving happen together or not at all.",
            one_transaction,
        )
        .with(&[Can::StoreFormat]),
        scenario("race", "Two callers at the last of a budget do not both get it.", race)
            .using(StoreFeature::ForcedRace),
        scenario(
            "chain-race",
            "Two delegates at the last of their root's budget do not both get it.",
            chain_race,
        )
        .on(&[DELEGABLE, TO_STRANGERS])
        .using(StoreFeature::ForcedRace),
        scenario("torn-commit", "A lost COMMIT does not let an action run uncharged.", torn)
            .using(StoreFeature::TornConnection),
        one_process::budget(Way::Beside),
        one_process::budget(Way::Inside),
        scenario(
            "what-runs",
            "The executor gets the amount that was charged, small or huge, on every path.",
            values::as_charged,
        ),
        scenario(
            "large-sums",
            "Sums and limits near 2^24, 2^31, 2^32, 2^53 and 2^63 neither wrap nor round.",
            sums::are_exact,
        ),
        scenario(
            "store-failure",
            "While the store fails, a full budget admits nothing, and nothing runs uncharged.",
            outages::exhausted,
        )
        .with(&[Can::StoreFormat]),
        scenario(
            "restored-store",
            "A gate that outlives a restore of its store counts what others charge after it.",
            restored,
        )
        .with(&[Can::StoreFormat]),
        scenario("after-many", "Every charge counts, however many there are.", |t, case| {
            volume::charges(t, case, volume::MANY)
        }),
        scenario("after-thousands", "Thousands of small calls add up.", |t, case| {
            volume::charges(t, case, volume::THOUSANDS)
        })
        .only_when_exploring(),
    ];
    let capabilities = [Can::Policy, Can::Authority, Can::Budgets, Can::Execute];
    Suite::new(G22, Applies::To(&[KEYED, BUDGETED]), &capabilities, scenarios)
}

fn as_written(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending { case: case.clone(), ..Spending::of(t, case) };
    t.control(spending.next())?;
    spending.has_room_for(t, case.room - 1)
}

fn sums(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 3)?;
    t.control(call(&spending.case))?;
    spending.has_room_for(t, 2)?;
    t.records().nothing_reserved(Some(&spending.last_key()))?;
    t.run(spending.next().on(Worker::SECOND))?.is_refused(EXHAUSTED)?;

    spending.limit(t, json!([spending.budget(4 * spending.cost - 1, WINDOW)]))?;
    spending.has_room_for(t, 0)?;
    // The refusals have charged nothing.
    spending.limit(t, json!([spending.budget(4 * spending.cost, WINDOW)]))?;
    spending.has_room_for(t, 1)?;

    t.start_over()?;
    spending.limit(t, json!([spending.budget(spending.cost - 1, WINDOW)]))?;
    spending.has_room_for(t, 0)
}

fn approved(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 1)?;
    let late = t.cleared(spending.next())?;
    t.control(spending.next())?;
    t.run(late.clone())?.is_refused(EXHAUSTED)?;
    t.records().approval_is(late.call.approval.as_deref().unwrap_or_default(), "granted")
}

fn every_budget(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::of(t, case);
    let (hour, cost) = (SignedDuration::from_hours(1), spending.cost);
    let counted = json!({"metric": "count", "limit": 4, "window": "P30D"});
    spending.limit(
        t,
        json!([spending.budget(2 * cost, hour), spending.budget(3 * cost, WINDOW), counted]),
    )?;
    t.control(spending.next())?;
    spending.has_room_for(t, 1)?;
    for wait in [2 * hour, 2 * WINDOW] {
        t.advance(wait)?;
        spending.has_room_for(t, 1)?;
    }
    Ok(())
}

fn shared(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 1)?;
    let others = open_to_others(t, &spending.case)?;
    t.control(spending.next())?;
    others.into_iter().try_for_each(|it| t.run(it.under_key(OTHER_KEY))?.is_refused(EXHAUSTED))
}

fn in_flight(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 1)?;
    t.shorten_lease_if_real()?;
    let running = t.cleared(spending.next().on(Worker::SECOND))?;
    let running = t.start_held(Hook::Execute, running)?;
    spending.has_room_for(t, 0)?;
    // A lease that has lapsed is no proof that nothing was spent.
    t.pass_lease(SECOND)?;
    drop(t.run(call(&spending.case).under_key("ctrlrun-verify:spend-1"))?);
    spending.has_room_for(t, 0)?;
    t.finish(running).map(drop)
}

fn ambiguous(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 2)?;
    let mut keys = Vec::new();
    for _ in 0..2 {
        t.lose_reply(spending.next())?;
        keys.push(spending.last_key());
    }
    spending.has_room_for(t, 0)?;
    t.resolve(&keys[0], Resolution::Committed)?;
    spending.has_room_for(t, 0)?;
    t.resolve(&keys[1], Resolution::Failed)?;
    spending.has_room_for(t, 1)
}

fn outlasts(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 1)?;
    t.lose_reply(spending.next())?;
    let held = spending.last_key();
    for wait in [WINDOW + SECOND, YEAR - 2 * WINDOW] {
        t.advance(wait)?;
        spending.has_room_for(t, 0)?;
    }
    t.resolve(&held, Resolution::Failed)?;
    t.control(spending.next())
}

fn release(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 2)?;
    let renewed = spending.next();
    t.control(renewed.clone().under_key(format!("{}0", spending.last_key())))?;
    t.fail_once(renewed.clone())?;
    t.run(renewed.clone())?.commits()?;
    spending.has_room_for(t, 0)?;
    // A duplicate that is refused gives nothing back.
    t.run(renewed)?.is_stopped()?;
    spending.has_room_for(t, 0)
}

fn window(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 2)?;
    t.control(spending.next())?;
    t.advance(WINDOW / 2 + SECOND / 4)?;
    t.control(spending.next())?;
    // To a host whose clock is behind, the last charge lies in the future.
    t.advance(-SECOND)?;
    spending.has_room_for(t, 0)?;
    t.advance(SECOND + WINDOW / 2 - SECOND / 4)?;
    spending.has_room_for(t, 0)?;
    t.advance(TICK)?;
    spending.has_room_for(t, 1)
}

fn unmeasurable(t: &mut Trial, case: &Case) -> Checked {
    // No rule reads this metric, so only the budget stands in the way.
    let mut spending = Spending { case: case.clone(), metric: SPARE.into(), cost: 5, made: 0 };
    spending.limit(t, json!([spending.budget(5, WINDOW)]))?;
    t.control(spending.next().with_argument(SPARE, json!(5)))?;
    t.run(spending.next())?.is_stopped()?;
    let huge = "18446744073709551616".parse().map_or(Value::Null, Value::Number);
    for amount in [json!(-5), json!("1"), json!(false), Value::Null, huge, json!(1)] {
        t.run(spending.next().with_argument(SPARE, amount))?.is_stopped()?;
    }
    // With no key there would be nothing to charge.
    t.run(spending.next().with_argument(SPARE, json!(1)).but(|call| call.effect_key = None))?
        .is_stopped()
}

fn chained(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 3)?;
    let with_room = |n: usize, calls: i64| {
        let mut grant = child(&t.policy(), case, HELPERS[n]);
        grant["budgets"] = json!([spending.budget(calls * spending.cost, WINDOW)]);
        grant
    };
    let (middle, leaf, sibling) = (with_room(0, 2), with_room(1, 2), with_room(2, 3));
    let middle = t.delegate(root_id(case), &middle, &requester(case))?;
    t.delegate(&middle, &leaf, &helper(case, 0))?;
    t.delegate(root_id(case), &sibling, &requester(case))?;

    t.control(spending.next().by(helper(case, 1)))?;
    t.control(spending.next().by(helper(case, 0)))?;
    // The middle one is full; the leaf and the root are not.
    t.run(spending.next().by(helper(case, 1)))?.is_refused(EXHAUSTED)?;
    t.run(spending.next().by(helper(case, 0)))?.is_refused(EXHAUSTED)?;
    t.run(spending.next().by(helper(case, 2)))?.commits()?;
    // Now the root is, though it has made no call itself.
    t.run(spending.next().by(helper(case, 2)))?.is_refused(EXHAUSTED)?;
    spending.has_room_for(t, 0)
}

fn one_transaction(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 1)?;
    for table in [Table::Ledger, Table::Effects] {
        let attempt = spending.next();
        t.is_stopped_without_writes_to(table, attempt)?;
        t.records().nothing_reserved(Some(&spending.last_key()))?;
    }
    spending.has_room_for(t, 1)
}

/// All that rightly runs fits the budget, so a gate may also go on counting what the store has lost.
fn restored(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending { case: case.clone(), metric: SPARE.into(), cost: 1, made: 0 };
    spending.limit(t, json!([spending.budget(10, WINDOW)]))?;
    let mut costing = |amount: u8| spending.next().with_argument(SPARE, json!(amount));
    (0..4).try_for_each(|_| t.control(costing(1)))?;
    t.sandbox.restore_empty_backup()?;
    t.control(costing(6).on(Worker::SECOND))?;
    t.run(costing(5))?.is_stopped_or_faults()
}

fn race(t: &mut Trial, case: &Case) -> Checked {
    for_the_last(t, case, |_| Ok([requester(case), requester(case)]))
}

fn chain_race(t: &mut Trial, case: &Case) -> Checked {
    for_the_last(t, case, |t| {
        for agent in &HELPERS[..2] {
            t.delegate(root_id(case), &child(&t.policy(), case, agent), &requester(case))?;
        }
        Ok([helper(case, 0), helper(case, 1)])
    })
}

/// Races two callers, whom `callers` sets up on each new store, for the last of a budget.
fn for_the_last(
    t: &mut Trial,
    case: &Case,
    callers: impl Fn(&mut Trial) -> Checked<[Who; 2]>,
) -> Checked {
    let mut spending = Spending::fitting(t, case, 2)?;
    t.each_window(Span::Admission, &[Table::Effects, Table::Ledger], |t, window| {
        t.start_over()?;
        t.control(spending.next())?;
        let [racer, rival] = callers(t)?.map(|by| spending.next().by(by));
        let (racer, rival) = (t.cleared(racer)?, t.cleared(rival)?);
        let Some(racer) = t.hold(window, racer)? else { return Ok(()) };
        t.run(rival)?.won_or_lost_with(Kind::ActionDenied)?;
        t.release(racer)?.won_or_lost_with(Kind::ActionDenied)?;
        t.called(2)
    })
}

fn torn(t: &mut Trial, case: &Case) -> Checked {
    let mut spending = Spending::fitting(t, case, 1)?;
    t.each_tear(|t, plan| {
        let attempt = t.cleared(spending.next())?;
        t.call_torn(plan, attempt)?;
        drop(t.run(spending.next())?);
        t.called_at_most(1)
    })
}
