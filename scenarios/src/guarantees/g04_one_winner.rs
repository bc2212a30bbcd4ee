//! G4: reserving a key is atomic across processes.

use super::one_process::{self, Way};
use super::outages;
use super::prelude::*;

const RACERS: usize = 8;
const LOSERS_GET: Kind = Kind::DuplicateEffect;

pub fn suite() -> Suite {
    let many_keys = Need {
        what: "can be made under 8 keys",
        met: |policy, case| policy.solver.siblings(case, RACERS).len() == RACERS,
    };
    let scenarios = [
        scenario(
            "eight-processes",
            "Of 8 processes on one key, one runs and 7 are told why not.",
            eight_processes,
        )
        .on(&[ROOMY, many_keys])
        .with_workers(RACERS),
        scenario("in-progress", "While one process holds a key, another is refused.", in_progress),
        scenario(
            "race",
            "A process that saw a free key does not take it from a rival.",
            |t, case| {
                race(t, case, 0, Rival::IsRunning)?;
                race(t, case, 0, Rival::HasEnded)
            },
        )
        .using(StoreFeature::ForcedRace),
        scenario(
            "approved-race",
            "Of two racers for a key, each with its own approval, one runs.",
            |t, case| race(t, case, 0, Rival::IsRunning),
        )
        .on(&[GATED])
        .using(StoreFeature::ForcedRace),
        scenario(
            "renewal-race",
            "A process that saw a failed key does not renew it over a rival.",
            |t, case| race(t, case, 1, Rival::IsRunning),
        )
        .on(&[RENEWS_OFTEN])
        .using(StoreFeature::ForcedRace),
        scenario(
            "unwritten-reservation",
            "Nothing runs on a reservation that was not stored.",
            unwritten,
        )
        .with(&[Can::StoreFormat]),
        one_process::effect_key(Way::Beside),
        one_process::effect_key(Way::Inside),
        scenario(
            "store-failure",
            "While the store fails, a key that is held is not taken for free.",
            outages::in_progress,
        )
        .with(&[Can::StoreFormat]),
    ];
    Suite::new(G4, Applies::To(&[KEYED]), &[Can::Effects], scenarios)
}

fn eight_processes(t: &mut Trial, case: &Case) -> Checked {
    let apart = t.policy().solver.siblings(case, RACERS);
    let apart = apart.iter().map(|case| t.cleared(call(case))).collect::<Checked<_>>()?;
    let apart = t.start_together(apart)?;
    t.finish_together(apart, |mut outcome| outcome.commits().map_err(NotPassed::in_control))?;

    let alike = (0..RACERS).map(|_| t.cleared(call(case))).collect::<Checked<_>>()?;
    let racers = t.start_together(alike)?;
    // Whether a loser met the key before or after its winner had started is left to chance, so each
    // tries again while the winner is at the remote.
    if racers.iter().any(|id| t.sandbox.is_held(*id)) {
        for (place, &id) in racers.iter().enumerate() {
            if t.sandbox.history().reply(id).is_some() {
                t.run(call(case).on(Worker(place)))?.won_or_lost_with(LOSERS_GET)?;
                t.called_at_most(RACERS + 1)?;
            }
        }
    }
    t.finish_together(racers, |mut outcome| {
        outcome.won_or_lost_with(LOSERS_GET)?;
        outcome.check("the winner commits", outcome.ran() == outcome.is_ok())
    })?;
    t.called(RACERS + 1)?;
    t.records().effect_is(key(case), "committed")
}

fn in_progress(t: &mut Trial, case: &Case) -> Checked {
    let mut holder = t.cleared(call(case).on(Worker::SECOND))?;
    if t.can(Can::Execute) {
        holder = same_action(holder);
    }
    let again = holder.clone().on(Worker::FIRST).but(|call| call.approval = None);
    let holder = t.start_held(Hook::Execute, holder)?;
    t.run(call(case))?.is_refused(Duplicate("in_progress"))?;
    t.run(again)?.is_refused(Duplicate("in_progress"))?;
    if t.can(Can::Leases) {
        t.advance_if_injected(LEASE)?;
        t.run(call(case))?.is_refused(Duplicate("in_progress"))?;
    }
    t.finish(holder)?.is_committed().map_err(NotPassed::in_control)
}

/// How far the rival has got when the racer writes.
#[derive(Clone, Copy, PartialEq)]
enum Rival {
    IsRunning,
    HasEnded,
}

fn race(t: &mut Trial, case: &Case, failures: usize, by_then: Rival) -> Checked {
    t.each_window(Span::Admission, &[Table::Effects], |t, window| {
        let case = t.another(case)?;
        (0..failures).try_for_each(|_| t.fail_once(call(&case)))?;
        let (racer, rival) = (t.cleared(call(&case))?, t.cleared(call(&case))?);
        let Some(racer) = t.hold(window, racer)? else { return Ok(()) };
        let rival = t.start_until(Hook::Execute, rival)?;
        if by_then == Rival::HasEnded {
            t.finish(rival)?.won_or_lost_with(LOSERS_GET)?;
        }
        t.release(racer)?.won_or_lost_with(LOSERS_GET)?;
        if by_then == Rival::IsRunning {
            t.finish(rival)?.won_or_lost_with(LOSERS_GET)?;
        }
        t.called(failures + 1)?;
        t.records().effect_is(key(&case), "committed")
    })
}

fn unwritten(t: &mut Trial, case: &Case) -> Checked {
    t.is_stopped_without_writes_to(Table::Effects, call(case))?;
    t.control(call(case))
}
