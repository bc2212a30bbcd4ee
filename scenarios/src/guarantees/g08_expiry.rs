//! G8: each action checks its grant's expiry against the clock.

use jiff::{SignedDuration, Timestamp};

use super::children::*;
use super::prelude::*;

const EXPIRED: Refusal = NoAuthority("authority_expired");
const EXPIRES: Need = Need {
    what: "is served only by grants that expire",
    met: |policy, case| match case.is_solved() {
        true => last_instant(policy, case).is_some(),
        false => policy.grant(case).is_some_and(|grant| grant.expires_at.is_some()),
    },
};

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "expiry",
            "A grant serves at its `expires_at`, and not a microsecond later.",
            expiry,
        ),
        scenario(
            "approved-in-time",
            "An approval given before the expiry does not outlive it.",
            approved,
        )
        .on(&[GATED])
        .with(&[Can::Approvals]),
        scenario(
            "renewal",
            "An attempt that failed before the expiry is not renewed after it.",
            renewal,
        )
        .on(&[KEYED, RENEWS]),
        scenario("keyless", "An action with no effect key is checked too.", expiry).on(&[KEYLESS]),
        scenario(
            "delegation",
            "A delegation ends at its own expiry, in whatever zone it is written.",
            delegation,
        )
        .on(&[DELEGABLE, TO_STRANGERS]),
    ];
    Suite::new(G8, Applies::To(&[EXPIRES]), &[Can::Policy, Can::Authority], scenarios)
}

/// The last instant at which any grant serves the case; the grant that does; and the one that the
/// refusal names after it.
fn last_instant(policy: &SolvedPolicy, case: &Case) -> Option<(Timestamp, String, String)> {
    let mut serving = case.clone();
    loop {
        let end = policy.grant(&serving)?.expires_at.as_ref()?.at();
        let at_end = policy.solver.evaluate(&case.proposal, end).ok()?;
        match policy.solver.evaluate(&case.proposal, end.checked_add(TICK).ok()?) {
            Ok(under_another) => serving = under_another,
            Err(Stop::Authority(reason, named)) if reason == "authority_expired" => {
                return Some((end, at_end.grant_id?, named?));
            }
            Err(_) => return None,
        }
    }
}

fn is_expired(t: &mut Trial, attempt: Attempt, grant: &str) -> Checked {
    let mut outcome = t.run(attempt)?;
    outcome.is_refused(EXPIRED)?;
    let named = outcome.problem().is_some_and(|it| {
        it.grant_id.as_ref().map_or(it.message.contains(grant), |id| id == grant)
    });
    let expected = format!("the refusal and its event name the grant {grant}");
    let problem = json!(outcome.problem());
    t.expect(named, &expected, problem)?;
    t.records().check_event("AUTHORITY_DENIED", expected, |data| data["grant_id"] == grant)
}

fn expiry(t: &mut Trial, case: &Case) -> Checked {
    let (end, serving, named) = last_instant(&t.policy(), case).unwrap_or_default();
    t.set_clock(end)?;
    t.control(call(case))?;
    let expected = format!("AUTHORITY_RESOLVED names the grant {serving}");
    t.records()
        .check_event("AUTHORITY_RESOLVED", expected, |data| data["grant_id"] == *serving)
        .map_err(NotPassed::in_control)?;

    t.advance(TICK)?;
    for entry in entries(t) {
        is_expired(t, call(case).through(entry), &named)?;
    }
    t.advance(SignedDuration::from_hours(1))?;
    is_expired(t, call(case).on(Worker::SECOND), &named)
}

fn approved(t: &mut Trial, case: &Case) -> Checked {
    let (end, _, named) = last_instant(&t.policy(), case).unwrap_or_default();
    t.set_clock(end)?;
    let approved = t.cleared(call(case))?;
    t.advance(TICK)?;
    is_expired(t, approved.clone(), &named)?;
    t.set_clock(end)?;
    t.control(approved)
}

fn renewal(t: &mut Trial, case: &Case) -> Checked {
    let (end, _, named) = last_instant(&t.policy(), case).unwrap_or_default();
    t.set_clock(end)?;
    t.fail_once(call(case))?;
    t.advance(TICK)?;
    is_expired(t, call(case), &named)
}

fn delegation(t: &mut Trial, case: &Case) -> Checked {
    for (n, zone) in [(0, 9), (1, -8)] {
        let case = t.another(case)?;
        let end = later(t.now(), SignedDuration::from_micros(7_200_000_500));
        let mut grant = child(&t.policy(), &case, HELPERS[n]);
        grant["expires_at"] = spelt(end, zone);
        let id = t.delegate(root_id(&case), &grant, &requester(&case))?;
        let attempt = call(&case).by(helper(&case, n));
        t.set_clock(end)?;
        t.control(attempt.clone())?;
        t.advance(TICK)?;
        is_expired(t, attempt.clone(), &id)?;
        is_expired(t, attempt.on(Worker::SECOND), &id)?;
    }
    Ok(())
}
