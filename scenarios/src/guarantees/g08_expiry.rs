//! G8: each action checks its grant's expiry against the clock.

use jiff::{SignedDuration, Timestamp};

use super::children::*;
use super::prelude::*;

const EXPIRED: Refusal = NoAuthority("authority_expired");
const EXPIRES: Need =
    Need { what: "is served only by grants that expire", met: |s, c| last_instant(s, c).is_some() };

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
fn last_instant(stage: &Stage, case: &Case) -> Option<(Timestamp, String, String)> {
    let mut serving = case.clone();
    loop {
        let end = stage.grant(&serving)?.expires_at.as_ref()?.at();
        let at_end = stage.solver.evaluate(&case.proposal, end).ok()?;
        match stage.solver.evaluate(&case.proposal, end.checked_add(TICK).ok()?) {
            Ok(under_another) => serving = under_another,
            Err(Stop::Authority(reason, named)) if reason == "authority_expired" => {
                return Some((end, at_end.grant_id?, named?));
            }
            Err(_) => return None,
        }
    }
}

fn is_expired(w: &mut World, attempt: Attempt, grant: &str) -> Checked {
    let mut outcome = w.run(attempt)?;
    outcome.is_refused(EXPIRED)?;
    let named = outcome.problem().is_some_and(|it| {
        it.grant_id.as_ref().map_or(it.message.contains(grant), |id| id == grant)
    });
    let expected = format!("the refusal and its event name the grant {grant}");
    ensure(named, &expected, json!(outcome.problem()))?;
    w.check_event("AUTHORITY_DENIED", expected, |data| data["grant_id"] == grant)
}

fn expiry(w: &mut World, case: &Case) -> Checked {
    let (end, serving, named) = last_instant(&w.stage(), case).unwrap_or_default();
    w.set_clock(end);
    w.control(call(case))?;
    let expected = format!("AUTHORITY_RESOLVED names the grant {serving}");
    w.check_event("AUTHORITY_RESOLVED", expected, |data| data["grant_id"] == *serving)
        .map_err(Halt::in_control)?;

    w.advance(TICK);
    for entry in entries(w) {
        is_expired(w, call(case).through(entry), &named)?;
    }
    w.advance(SignedDuration::from_hours(1));
    is_expired(w, call(case).on(Lane::OTHER), &named)
}

fn approved(w: &mut World, case: &Case) -> Checked {
    let (end, _, named) = last_instant(&w.stage(), case).unwrap_or_default();
    w.set_clock(end);
    let approved = w.cleared(call(case))?;
    w.advance(TICK);
    is_expired(w, approved.clone(), &named)?;
    w.set_clock(end);
    w.control(approved)
}

fn renewal(w: &mut World, case: &Case) -> Checked {
    let (end, _, named) = last_instant(&w.stage(), case).unwrap_or_default();
    w.set_clock(end);
    w.fail_once(call(case))?;
    w.advance(TICK);
    is_expired(w, call(case), &named)
}

fn delegation(w: &mut World, case: &Case) -> Checked {
    for (n, zone) in [(0, 9), (1, -8)] {
        let case = w.another(case)?;
        let end = later(w.now, SignedDuration::from_micros(7_200_000_500));
        let mut grant = child(&w.stage(), &case, HELPERS[n]);
        grant["expires_at"] = spelt(end, zone);
        let id = w.delegate(root_id(&case), &grant, &requester(&case))?;
        let attempt = call(&case).by(helper(&case, n));
        w.set_clock(end);
        w.control(attempt.clone())?;
        w.advance(TICK);
        is_expired(w, attempt.clone(), &id)?;
        is_expired(w, attempt.on(Lane::OTHER), &id)?;
    }
    Ok(())
}
