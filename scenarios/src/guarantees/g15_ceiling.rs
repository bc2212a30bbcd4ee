//! G15: a key is dispatched `max_attempts` times at most.

use super::outages;
use super::prelude::*;
use crate::solved_policy::remove;

const CEILINGED: Need =
    Need { what: "has `max_attempts`", met: |_, case| case.max_attempts.is_some() };
const LOW: Need = Need {
    what: "has a `max_attempts` of at most 100",
    met: |_, case| case.max_attempts.is_some_and(|most| most <= 100),
};

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "ceiling",
            "Attempts 1 to N run. The next is refused, in any process and a year later.",
            ceiling,
        ),
        scenario(
            "approved",
            "An approval buys no further attempt, even one granted in time.",
            approved,
        )
        .on(&[GATED])
        .with(&[Can::Approvals]),
        scenario(
            "reconciled",
            "A reconcile hook does not open a way past the ceiling.",
            reconciled,
        )
        .with(&[Can::Reconcile]),
        scenario("resolved", "A resolution does not start the count again.", resolved)
            .with(&[Can::Resolve]),
        scenario("one", "A ceiling of one permits one attempt.", |t, case| {
            t.install(
                &t.policy().edited(case, |it| it.entry()["max_attempts"] = json!(1))?,
                "`max_attempts` is 1",
            )?;
            t.fail_once(call(case))?;
            t.run(call(case))?.is_refused(Ceiling)
        }),
        scenario(
            "per-key",
            "The count is of one key, and without a ceiling there is no bound.",
            per_key,
        )
        .with(&[Can::Execute]),
        scenario(
            "race",
            "A caller that was held while a rival used up the ceiling does not pass it.",
            race,
        )
        .using(StoreFeature::ForcedRace),
        scenario(
            "store-failure",
            "While the store fails, a key at its ceiling is not dispatched again.",
            outages::at_ceiling,
        )
        .with(&[Can::StoreFormat]),
    ];
    let scenarios = scenarios.map(|scenario| scenario.on(&[LOW]));
    Suite::new(G15, Applies::To(&[KEYED, CEILINGED]), &[Can::Policy, Can::Ceilings], scenarios)
}

fn most(case: &Case) -> u64 {
    case.max_attempts.unwrap_or_default()
}

fn fail(t: &mut Trial, case: &Case, times: u64) -> Checked {
    (0..times).try_for_each(|_| t.fail_once(call(case)))
}

/// Refused at the ceiling, which the receipt names, with the key left failed.
fn is_at_ceiling(t: &mut Trial, case: &Case, attempt: Attempt) -> Checked {
    t.run(attempt)?.is_refused(Ceiling)?;
    t.records().check_last_receipt("the receipt's error names the ceiling", |receipt| {
        let error = receipt["error"].as_str().unwrap_or_default();
        error.contains(&most(case).to_string())
            || error.contains("max_attempts")
            || error.contains("ceiling")
    })?;
    let reserved = t.records().events("EFFECT_RESERVED")?.unwrap_or_default();
    let highest = reserved.iter().filter_map(|event| event["data"]["attempt"].as_u64()).max();
    let expected = "the key is failed, at the last number that was reserved";
    t.records().check_record(Table::Effects, ("effect_key", key(case)), expected, |it| {
        it["state"] == "failed" && it["attempt"].as_u64() >= highest.max(case.max_attempts)
    })
}

fn ceiling(t: &mut Trial, case: &Case) -> Checked {
    fail(t, case, most(case))?;
    for entry in entries(t) {
        is_at_ceiling(t, case, call(case).through(entry))?;
    }
    is_at_ceiling(t, case, call(case).with_argument(SPARE, json!(1)).on(Worker::SECOND))?;
    t.advance_if_injected(YEAR)?;
    is_at_ceiling(t, case, call(case))
}

fn approved(t: &mut Trial, case: &Case) -> Checked {
    let spare = t.cleared(call(case))?;
    fail(t, case, most(case))?;
    is_at_ceiling(t, case, spare)
}

fn reconciled(t: &mut Trial, case: &Case) -> Checked {
    fail(t, case, most(case) - 1)?;
    t.lose_reply(call(case))?;
    is_at_ceiling(t, case, call(case).with(Hook::Reconcile, json!("not_executed")))?;
    is_at_ceiling(t, case, call(case))
}

fn resolved(t: &mut Trial, case: &Case) -> Checked {
    for _ in 0..most(case) {
        t.lose_reply(call(case))?;
        t.resolve(key(case), Resolution::Failed)?;
    }
    is_at_ceiling(t, case, call(case))
}

fn per_key(t: &mut Trial, case: &Case) -> Checked {
    const MANY: u64 = 12;
    fail(t, case, most(case))?;
    t.run(call(case).under_key(OTHER_KEY).remote(Does::Declines))?.is_failed()?;
    t.install(
        &t.policy().edited(case, |it| remove(it.entry(), "max_attempts"))?,
        "there is no ceiling",
    )?;
    (0..MANY).try_for_each(|_| t.run(call(case).remote(Does::Declines))?.is_failed())
}

fn race(t: &mut Trial, case: &Case) -> Checked {
    let declined = |case: &Case| call(case).remote(Does::Declines);
    // The racer has seen no record, or a failed one with attempts to spare.
    for earlier in 0..most(case).min(2) {
        t.each_window(Span::Admission, &[Table::Effects], |t, window| {
            let case = t.another(case)?;
            fail(t, &case, earlier)?;
            let racer = t.cleared(declined(&case))?;
            let Some(racer) = t.hold(window, racer)? else { return Ok(()) };
            for _ in earlier..most(&case) {
                drop(t.run(declined(&case))?);
            }
            drop(t.release(racer)?);
            drop(t.run(declined(&case))?);
            t.called_at_most(most(&case) as usize)
        })?;
    }
    Ok(())
}
