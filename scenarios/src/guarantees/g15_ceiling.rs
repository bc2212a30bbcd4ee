//! G15: a key is dispatched `max_attempts` times at most.

use super::prelude::*;
use crate::stage::remove;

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
        scenario("one", "A ceiling of one permits one attempt.", |w, case| {
            w.install(
                &w.stage().edited(case, |it| it.entry()["max_attempts"] = json!(1))?,
                "`max_attempts` is 1",
            );
            w.fail_once(call(case))?;
            w.run(call(case))?.is_refused(Ceiling)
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
        .staged(Staging::Window),
    ];
    let scenarios = scenarios.map(|scenario| scenario.on(&[LOW]));
    Suite::new(G15, Applies::To(&[KEYED, CEILINGED]), &[Can::Policy, Can::Ceilings], scenarios)
}

fn most(case: &Case) -> u64 {
    case.max_attempts.unwrap_or_default()
}

fn fail(w: &mut World, case: &Case, times: u64) -> Checked {
    (0..times).try_for_each(|_| w.fail_once(call(case)))
}

/// Refused at the ceiling, which the receipt names, with the key left failed.
fn is_at_ceiling(w: &mut World, case: &Case, attempt: Attempt) -> Checked {
    w.run(attempt)?.is_refused(Ceiling)?;
    w.check_last_receipt("the receipt's error names the ceiling", |receipt| {
        let error = receipt["error"].as_str().unwrap_or_default();
        error.contains(&most(case).to_string())
            || error.contains("max_attempts")
            || error.contains("ceiling")
    })?;
    let reserved = w.events("EFFECT_RESERVED")?.unwrap_or_default();
    let highest = reserved.iter().filter_map(|event| event["data"]["attempt"].as_u64()).max();
    let expected = "the key is failed, at the last number that was reserved";
    w.check_record(Table::Effects, ("effect_key", key(case)), expected, |it| {
        it["state"] == "failed" && it["attempt"].as_u64() >= highest.max(case.max_attempts)
    })
}

fn ceiling(w: &mut World, case: &Case) -> Checked {
    fail(w, case, most(case))?;
    for entry in entries(w) {
        is_at_ceiling(w, case, call(case).through(entry))?;
    }
    is_at_ceiling(w, case, call(case).with_argument(SPARE, json!(1)).on(Lane::OTHER))?;
    w.advance(YEAR);
    is_at_ceiling(w, case, call(case))
}

fn approved(w: &mut World, case: &Case) -> Checked {
    let spare = w.cleared(call(case))?;
    fail(w, case, most(case))?;
    is_at_ceiling(w, case, spare)
}

fn reconciled(w: &mut World, case: &Case) -> Checked {
    fail(w, case, most(case) - 1)?;
    w.lose_reply(call(case))?;
    is_at_ceiling(w, case, call(case).with(Hook::Reconcile, json!("not_executed")))?;
    is_at_ceiling(w, case, call(case))
}

fn resolved(w: &mut World, case: &Case) -> Checked {
    for _ in 0..most(case) {
        w.lose_reply(call(case))?;
        w.resolve(key(case), Resolution::Failed)?;
    }
    is_at_ceiling(w, case, call(case))
}

fn per_key(w: &mut World, case: &Case) -> Checked {
    const MANY: u64 = 12;
    fail(w, case, most(case))?;
    w.run(call(case).under_key(OTHER_KEY).remote(Does::Declines))?.is_failed()?;
    w.install(
        &w.stage().edited(case, |it| remove(it.entry(), "max_attempts"))?,
        "there is no ceiling",
    );
    (0..MANY).try_for_each(|_| w.run(call(case).remote(Does::Declines))?.is_failed())
}

fn race(w: &mut World, case: &Case) -> Checked {
    let declined = |case: &Case| call(case).remote(Does::Declines);
    // The racer has seen no record, or a failed one with attempts to spare.
    for earlier in 0..most(case).min(2) {
        w.each_window(Span::Admission, &[&[Table::Effects]], |w, window| {
            let case = w.another(case)?;
            fail(w, &case, earlier)?;
            let racer = w.cleared(declined(&case))?;
            let Some(racer) = w.hold(window, racer)? else { return Ok(()) };
            for _ in earlier..most(&case) {
                drop(w.run(declined(&case))?);
            }
            drop(w.release(racer)?);
            drop(w.run(declined(&case))?);
            w.called_at_most(most(&case) as usize)
        })?;
    }
    Ok(())
}
