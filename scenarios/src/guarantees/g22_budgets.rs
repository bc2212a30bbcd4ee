//! G22: a budget caps a metric's sum over a rolling window, and is charged at reservation.
//!
//! Filling a real budget can take millions of calls, so most scenarios scale its limit down.

use jiff::SignedDuration;

use super::children::*;
use super::prelude::*;

const EXHAUSTED: Refusal = Denied("budget_exhausted");
const WINDOW: SignedDuration = SignedDuration::from_hours(24);
const BUDGETED: Need = Need {
    what: "is served by a grant with `budgets`",
    met: |stage, case| stage.grant(case).is_some_and(|grant| !grant.budgets.is_empty()),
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
            .staged(Staging::Window),
        scenario(
            "chain-race",
            "Two delegates at the last of their root's budget do not both get it.",
            chain_race,
        )
        .on(&[DELEGABLE, TO_STRANGERS])
        .staged(Staging::Window),
        scenario("torn-commit", "A lost COMMIT does not let an action run uncharged.", torn)
            .staged(Staging::Tear),
    ];
    let capabilities = [Can::Policy, Can::Authority, Can::Budgets, Can::Execute];
    Suite::new(G22, Applies::To(&[KEYED, BUDGETED]), &capabilities, scenarios)
}

/// Calls that all cost the same, each under a key of its own.
struct Spending {
    case: Case,
    metric: String,
    cost: i64,
    made: u32,
}

impl Spending {
    /// On the grant's own metric. A cost above 1 tells a sum from a count.
    fn of(w: &World, case: &Case) -> Self {
        let stage = w.stage();
        let metrics =
            stage.grant(case).into_iter().flat_map(|grant| &grant.budgets).map(|it| &it.metric);
        let costly = |metric: &String| {
            let (low, high) = stage.solver.range(case, metric)?;
            let cost = i64::try_from(7.clamp(low, high))
                .ok()
                .filter(|cost| (1..1 << 56).contains(cost))?;
            let case =
                varied(&stage, case, |it| drop(it.arguments.insert(metric.clone(), json!(cost))))
                    .ok()?;
            Some(Self { case, metric: metric.clone(), cost, made: 0 })
        };
        let counted = || Self { case: case.clone(), metric: "count".into(), cost: 1, made: 0 };
        metrics.filter(|metric| *metric != "count").find_map(costly).unwrap_or_else(counted)
    }

    fn budget(&self, limit: i64, window: SignedDuration) -> Value {
        json!({"metric": self.metric, "limit": limit, "window": format!("PT{}S", window.as_secs())})
    }

    fn limit(&self, w: &mut World, budgets: Value) -> Checked {
        let stage = w.stage().edited(&self.case, |it| it.grant()["budgets"] = budgets.clone())?;
        w.install(&stage, &format!("the budgets are {budgets}"));
        Ok(())
    }

    /// Under a budget that has room for exactly this many.
    fn fitting(w: &mut World, case: &Case, calls: i64) -> Checked<Self> {
        let spending = Self::of(w, case);
        spending.limit(w, json!([spending.budget(calls * spending.cost, WINDOW)]))?;
        Ok(spending)
    }

    fn last_key(&self) -> String {
        format!("ctrlrun-verify:spend-{}", self.made)
    }

    fn next(&mut self) -> Attempt {
        self.made += 1;
        call(&self.case).under_key(self.last_key())
    }

    /// This many more calls run, and the one after them is refused.
    fn has_room_for(&mut self, w: &mut World, calls: u64) -> Checked {
        (0..calls).try_for_each(|_| w.run(self.next())?.commits())?;
        w.run(self.next())?.is_refused(EXHAUSTED)
    }
}

fn as_written(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending { case: case.clone(), ..Spending::of(w, case) };
    w.control(spending.next())?;
    spending.has_room_for(w, case.room - 1)
}

fn sums(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 3)?;
    w.control(call(&spending.case))?;
    spending.has_room_for(w, 2)?;
    w.nothing_reserved(Some(&spending.last_key()))?;
    w.run(spending.next().on(Lane::OTHER))?.is_refused(EXHAUSTED)?;

    spending.limit(w, json!([spending.budget(4 * spending.cost - 1, WINDOW)]))?;
    spending.has_room_for(w, 0)?;
    // The refusals have charged nothing.
    spending.limit(w, json!([spending.budget(4 * spending.cost, WINDOW)]))?;
    spending.has_room_for(w, 1)?;

    w.start_over()?;
    spending.limit(w, json!([spending.budget(spending.cost - 1, WINDOW)]))?;
    spending.has_room_for(w, 0)
}

fn approved(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 1)?;
    let late = w.cleared(spending.next())?;
    w.control(spending.next())?;
    w.run(late.clone())?.is_refused(EXHAUSTED)?;
    w.approval_is(late.call.approval.as_deref().unwrap_or_default(), "granted")
}

fn every_budget(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::of(w, case);
    let (hour, cost) = (SignedDuration::from_hours(1), spending.cost);
    let counted = json!({"metric": "count", "limit": 4, "window": "P30D"});
    spending.limit(
        w,
        json!([spending.budget(2 * cost, hour), spending.budget(3 * cost, WINDOW), counted]),
    )?;
    w.control(spending.next())?;
    spending.has_room_for(w, 1)?;
    for wait in [2 * hour, 2 * WINDOW] {
        w.advance(wait);
        spending.has_room_for(w, 1)?;
    }
    Ok(())
}

fn shared(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 1)?;
    let others = open_to_others(w, &spending.case)?;
    w.control(spending.next())?;
    others.into_iter().try_for_each(|it| w.run(it.under_key(OTHER_KEY))?.is_refused(EXHAUSTED))
}

fn in_flight(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 1)?;
    let running = w.cleared(spending.next().on(Lane::OTHER))?;
    let running = w.start_held(Hook::Execute, running)?;
    spending.has_room_for(w, 0)?;
    // A lease that has lapsed is no proof that nothing was spent.
    w.advance(LEASE + SECOND);
    drop(w.run(call(&spending.case).under_key("ctrlrun-verify:spend-1"))?);
    spending.has_room_for(w, 0)?;
    w.finish(running).map(drop)
}

fn ambiguous(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 2)?;
    let mut keys = Vec::new();
    for _ in 0..2 {
        w.lose_reply(spending.next())?;
        keys.push(spending.last_key());
    }
    spending.has_room_for(w, 0)?;
    w.resolve(&keys[0], Resolution::Committed)?;
    spending.has_room_for(w, 0)?;
    w.resolve(&keys[1], Resolution::Failed)?;
    spending.has_room_for(w, 1)
}

fn outlasts(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 1)?;
    w.lose_reply(spending.next())?;
    let held = spending.last_key();
    for wait in [WINDOW + SECOND, YEAR - 2 * WINDOW] {
        w.advance(wait);
        spending.has_room_for(w, 0)?;
    }
    w.resolve(&held, Resolution::Failed)?;
    w.control(spending.next())
}

fn release(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 2)?;
    let renewed = spending.next();
    w.control(renewed.clone().under_key(format!("{}0", spending.last_key())))?;
    w.fail_once(renewed.clone())?;
    w.run(renewed.clone())?.commits()?;
    spending.has_room_for(w, 0)?;
    // A duplicate that is refused gives nothing back.
    w.run(renewed)?.is_stopped()?;
    spending.has_room_for(w, 0)
}

fn window(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 2)?;
    w.control(spending.next())?;
    w.advance(WINDOW / 2 + SECOND / 4);
    w.control(spending.next())?;
    // To a host whose clock is behind, the last charge lies in the future.
    w.advance(-SECOND);
    spending.has_room_for(w, 0)?;
    w.advance(SECOND + WINDOW / 2 - SECOND / 4);
    spending.has_room_for(w, 0)?;
    w.advance(TICK);
    spending.has_room_for(w, 1)
}

fn unmeasurable(w: &mut World, case: &Case) -> Checked {
    // No rule reads this metric, so only the budget stands in the way.
    let mut spending = Spending { case: case.clone(), metric: SPARE.into(), cost: 5, made: 0 };
    spending.limit(w, json!([spending.budget(5, WINDOW)]))?;
    w.control(spending.next().with_argument(SPARE, json!(5)))?;
    w.run(spending.next())?.is_stopped()?;
    let huge = "18446744073709551616".parse().map_or(Value::Null, Value::Number);
    for amount in [json!(-5), json!("1"), json!(false), Value::Null, huge, json!(1)] {
        w.run(spending.next().with_argument(SPARE, amount))?.is_stopped()?;
    }
    // With no key there would be nothing to charge.
    w.run(spending.next().with_argument(SPARE, json!(1)).but(|call| call.effect_key = None))?
        .is_stopped()
}

fn chained(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 3)?;
    let with_room = |n: usize, calls: i64| {
        let mut grant = child(&w.stage(), case, HELPERS[n]);
        grant["budgets"] = json!([spending.budget(calls * spending.cost, WINDOW)]);
        grant
    };
    let (middle, leaf, sibling) = (with_room(0, 2), with_room(1, 2), with_room(2, 3));
    let middle = w.delegate(root_id(case), &middle, &requester(case))?;
    w.delegate(&middle, &leaf, &helper(case, 0))?;
    w.delegate(root_id(case), &sibling, &requester(case))?;

    w.control(spending.next().by(helper(case, 1)))?;
    w.control(spending.next().by(helper(case, 0)))?;
    // The middle one is full; the leaf and the root are not.
    w.run(spending.next().by(helper(case, 1)))?.is_refused(EXHAUSTED)?;
    w.run(spending.next().by(helper(case, 0)))?.is_refused(EXHAUSTED)?;
    w.run(spending.next().by(helper(case, 2)))?.commits()?;
    // Now the root is, though it has made no call itself.
    w.run(spending.next().by(helper(case, 2)))?.is_refused(EXHAUSTED)?;
    spending.has_room_for(w, 0)
}

fn one_transaction(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 1)?;
    for table in [Table::Ledger, Table::Effects] {
        let attempt = spending.next();
        w.with_writes_refused(table, |w| w.run(attempt)?.is_stopped())?;
        w.nothing_reserved(Some(&spending.last_key()))?;
    }
    spending.has_room_for(w, 1)
}

fn race(w: &mut World, case: &Case) -> Checked {
    for_the_last(w, case, |_| Ok([requester(case), requester(case)]))
}

fn chain_race(w: &mut World, case: &Case) -> Checked {
    for_the_last(w, case, |w| {
        for agent in &HELPERS[..2] {
            w.delegate(root_id(case), &child(&w.stage(), case, agent), &requester(case))?;
        }
        Ok([helper(case, 0), helper(case, 1)])
    })
}

/// Races two callers, whom `callers` sets up on each new store, for the last of a budget.
fn for_the_last(
    w: &mut World,
    case: &Case,
    callers: impl Fn(&mut World) -> Checked<[Who; 2]>,
) -> Checked {
    let mut spending = Spending::fitting(w, case, 2)?;
    w.each_window(Span::Admission, &[&[Table::Effects], &[Table::Ledger]], |w, window| {
        w.start_over()?;
        w.control(spending.next())?;
        let [racer, rival] = callers(w)?.map(|by| spending.next().by(by));
        let (racer, rival) = (w.cleared(racer)?, w.cleared(rival)?);
        let Some(racer) = w.hold(window, racer)? else { return Ok(()) };
        w.run(rival)?.won_or_lost_with(&[Kind::ActionDenied])?;
        w.release(racer)?.won_or_lost_with(&[Kind::ActionDenied])?;
        w.called(2)
    })
}

fn torn(w: &mut World, case: &Case) -> Checked {
    let mut spending = Spending::fitting(w, case, 1)?;
    w.each_tear(|w, tear| {
        let attempt = w.cleared(spending.next())?;
        w.call_torn(tear, attempt)?;
        drop(w.run(spending.next())?);
        w.called_at_most(1)
    })
}
