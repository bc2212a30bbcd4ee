//! G13: a host whose clock differs from the store's says so, and decides by its own.
//!
//! These scenarios run on the real clock, since the store's cannot be injected.

use jiff::{SignedDuration, Timestamp};

use super::prelude::*;

const DETECTED: &str = "CLOCK_SKEW_DETECTED";
/// Past the threshold of one second, by more than any round trip that would let a kernel off.
const SHIFT: SignedDuration = SignedDuration::from_secs(4);

pub fn suite() -> Suite {
    let today = Need {
        what: "can run today",
        met: |stage, case| {
            let in_an_hour = Timestamp::now() + SignedDuration::from_hours(1);
            stage
                .solver
                .evaluate(&case.proposal, in_an_hour)
                .is_ok_and(|it| it.grant_id == case.grant_id)
        },
    };
    let scenarios = [
        scenario("ahead", "A host that is ahead reports it first, with the size.", |w, case| {
            reported(w, case, SHIFT)
        }),
        scenario("behind", "A host that is behind reports it first, with the size.", |w, case| {
            reported(w, case, -SHIFT)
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
    let scenarios = scenarios.map(|scenario| scenario.on(&[today]).staged(Staging::StoreClock));
    Suite::new(G13, Applies::Always, &[Can::Effects, Can::ClockSkew, Can::Records], scenarios)
}

/// Sets the hosts' clocks this far from the store's. Gives how exactly that could be done.
fn shift(w: &mut World, by: SignedDuration) -> Checked<SignedDuration> {
    let (lead, error) = w.schema()?.clock_lead()?;
    if error > SignedDuration::from_millis(300) {
        return Err(Halt::error(format!(
            "the store's clock could be read only to within {error:#}"
        )));
    }
    w.log("grader", format!("sets the clock of new kernels {by:#} from the store's"));
    w.configure(|settings| settings.clock = Clock::Real(lead + by));
    Ok(error)
}

fn reported(w: &mut World, case: &Case, by: SignedDuration) -> Checked {
    let error = shift(w, by)?;
    w.run(call(case))?.commits()?;
    let first =
        w.records(Table::Events)?.and_then(|all| all.into_iter().next()).unwrap_or_default();
    let number = |field: &str| first["data"][field].as_i64().unwrap_or_default();
    let direction = if by.is_positive() { "ahead" } else { "behind" };
    let (skew, slack) =
        (number("skew_us"), number("bound_us") + error.as_micros() as i64 + 100_000);
    let named = first["type"] == DETECTED && first["data"]["direction"] == direction;
    ensure(named, format!("the first event is {DETECTED}, {direction}"), &first)?;
    let sized = skew.abs() > number("threshold_us")
        && (skew.abs() - by.abs().as_micros() as i64).abs() <= slack;
    ensure(sized, format!("it gives a skew of {by:#}, past its threshold"), &first["data"])
}

fn just_past(w: &mut World, case: &Case) -> Checked {
    let (_, error) = w.schema()?.clock_lead()?;
    let by = SignedDuration::from_millis(1500) + 4 * error;
    // One slow round trip lets a kernel off, so it gets several.
    for _ in 0..4 {
        match reported(w, case, by) {
            Err(Halt::Broken { .. }) => w.start_over()?,
            verdict => return verdict,
        }
    }
    reported(w, case, by)
}

fn within(w: &mut World, case: &Case) -> Checked {
    for millis in [0, 650, -650] {
        let case = w.another(case)?;
        shift(w, SignedDuration::from_millis(millis))?;
        w.control(call(&case))?;
        w.check_event(DETECTED, "no skew is reported", Value::is_null)?;
    }
    Ok(())
}

fn leases(w: &mut World, case: &Case) -> Checked {
    let beyond = 2 * LEASE;
    // By the store's clock the first lease is live, and the second has lapsed.
    for (holder, rival, refusal) in
        [(SignedDuration::ZERO, beyond, Ambiguous), (-beyond, -beyond, Duplicate("in_progress"))]
    {
        let case = w.another(case)?;
        shift(w, holder)?;
        let holding = w.cleared(call(&case).on(Lane::OTHER))?;
        let holding = w.start_held(Hook::Execute, holding)?;
        shift(w, rival)?;
        w.run(call(&case))?.is_refused(refusal)?;
        drop(w.finish(holding)?);
        w.called(1)?;
    }
    Ok(())
}
