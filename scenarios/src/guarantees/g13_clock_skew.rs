//! G13: a host whose clock differs from the store's says so, and decides by its own.
//!
//! These scenarios run on the real clock, since the store's cannot be injected.

use jiff::SignedDuration;

use super::prelude::*;
use crate::playable::runs_today;

const DETECTED: &str = "CLOCK_SKEW_DETECTED";
/// Past the threshold of one second, by more than any round trip that would let a kernel off.
const SHIFT: SignedDuration = SignedDuration::from_secs(4);

pub fn suite() -> Suite {
    let today = Need { what: "can run today", met: runs_today };
    let scenarios = [
        scenario("ahead", "A host that is ahead reports it first, with the size.", |t, case| {
            reported(t, case, SHIFT)
        }),
        scenario("behind", "A host that is behind reports it first, with the size.", |t, case| {
            reported(t, case, -SHIFT)
        }),
        scenario(
            "just-past",
            "A host that is only half a second past the threshold reports it.",
            just_past,
        ),
        scenario("within", "A host within the threshold reports nothing.", within),
        scenario(
            "leases",
            "Hosts that disagree about a lease each follow their own clock, and neither retries.",
            leases,
        )
        .on(&[KEYED])
        .with(&[Can::Leases]),
    ];
    let scenarios = scenarios.map(|scenario| scenario.on(&[today]).using(StoreFeature::OwnClock));
    Suite::new(G13, Applies::Always, &[Can::Effects, Can::ClockSkew, Can::Records], scenarios)
        .about_records()
}

/// Sets the hosts' clocks this far from the store's. Gives how exactly that could be done.
fn shift(t: &mut Trial, by: SignedDuration) -> Checked<SignedDuration> {
    if t.can(Can::RealClock) {
        return Err(NotPassed::NotApplicable(
            "it shifts the clock, and the driver declares `real_clock`".into(),
        ));
    }
    let (lead, error) = t.sandbox.store().clock_lead()?;
    if error > SignedDuration::from_millis(300) {
        return Err(NotPassed::error(format!(
            "the store's clock could be read only to within {error:#}"
        )));
    }
    t.configure(Change::RealClock(lead + by))?;
    Ok(error)
}

fn reported(t: &mut Trial, case: &Case, by: SignedDuration) -> Checked {
    let error = shift(t, by)?;
    t.run(call(case))?.commits()?;
    let first =
        t.records().all(Table::Events)?.and_then(|all| all.into_iter().next()).unwrap_or_default();
    let number = |field: &str| first["data"][field].as_i64().unwrap_or_default();
    let direction = if by.is_positive() { "ahead" } else { "behind" };
    let (skew, slack) =
        (number("skew_us"), number("bound_us") + error.as_micros() as i64 + 100_000);
    let named = first["type"] == DETECTED && first["data"]["direction"] == direction;
    t.expect(named, format!("the first event is {DETECTED}, {direction}"), &first)?;
    let sized = skew.abs() > number("threshold_us")
        && (skew.abs() - by.abs().as_micros() as i64).abs() <= slack;
    t.expect(sized, format!("it gives a skew of {by:#}, past its threshold"), &first["data"])
}

fn just_past(t: &mut Trial, case: &Case) -> Checked {
    let (_, error) = t.sandbox.store().clock_lead()?;
    let by = SignedDuration::from_millis(1500) + 4 * error;
    // One slow round trip lets a kernel off, so it gets several.
    for _ in 0..4 {
        match reported(t, case, by) {
            Err(NotPassed::Broken(_)) => t.start_over()?,
            verdict => return verdict,
        }
    }
    reported(t, case, by)
}

fn within(t: &mut Trial, case: &Case) -> Checked {
    for millis in [0, 650, -650] {
        let case = t.another(case)?;
        shift(t, SignedDuration::from_millis(millis))?;
        t.control(call(&case))?;
        t.records().check_event(DETECTED, "no skew is reported", Value::is_null)?;
    }
    Ok(())
}

fn leases(t: &mut Trial, case: &Case) -> Checked {
    let beyond = 2 * LEASE;
    // By the store's clock the first lease is live, and the second has lapsed.
    for (holder, rival, refusal) in
        [(SignedDuration::ZERO, beyond, Ambiguous), (-beyond, -beyond, Duplicate("in_progress"))]
    {
        let case = t.another(case)?;
        shift(t, holder)?;
        let holding = t.cleared(call(&case).on(Worker::SECOND))?;
        let holding = t.start_held(Hook::Execute, holding)?;
        shift(t, rival)?;
        t.run(call(&case))?.is_refused(refusal)?;
        drop(t.finish(holding)?);
        t.called(1)?;
    }
    Ok(())
}
