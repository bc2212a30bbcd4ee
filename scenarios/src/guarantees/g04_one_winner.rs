//! G4: reserving a key is atomic across processes.

use super::prelude::*;

const RACERS: usize = 8;
const LOSERS_GET: &[Kind] = &[Kind::DuplicateEffect];

pub fn suite() -> Suite {
    let many_keys = Need {
        what: "can be made under 8 keys",
        met: |stage, case| stage.solver.siblings(case, RACERS).len() == RACERS,
    };
    let scenarios = [
        scenario(
            "eight-processes",
            "Of 8 processes on one key, one runs and 7 are told why not.",
            eight_processes,
        )
        .on(&[ROOMY, many_keys]),
        scenario("in-progress", "While one process holds a key, another is refused.", in_progress),
        scenario(
            "race",
            "A process that saw a free key does not take it from a rival.",
            |w, case| race(w, case, 0),
        )
        .staged(Staging::Window),
        scenario(
            "approved-race",
            "Of two racers for a key, each with its own approval, one runs.",
            |w, case| race(w, case, 0),
        )
        .on(&[GATED])
        .staged(Staging::Window),
        scenario(
            "renewal-race",
            "A process that saw a failed key does not renew it over a rival.",
            |w, case| race(w, case, 1),
        )
        .on(&[RENEWS_OFTEN])
        .staged(Staging::Window),
        scenario(
            "unwritten-reservation",
            "Nothing runs on a reservation that was not stored.",
            unwritten,
        )
        .with(&[Can::StoreFormat]),
    ];
    Suite::new(G4, Applies::To(&[KEYED]), &[Can::Effects], scenarios)
}

/// Starts one call in each process, lets them go together, and returns when each has replied or
/// is held in its executor.
fn stampede(w: &mut World, cases: &[Case]) -> Checked<Vec<Ticket>> {
    let lanes: Vec<_> = (0..cases.len()).map(Lane).collect();
    w.ready(&lanes)?;
    let cleared: Vec<_> = cases.iter().map(|case| w.cleared(call(case))).collect::<Checked<_>>()?;
    let mut tickets = Vec::new();
    for (attempt, lane) in cleared.into_iter().zip(lanes) {
        // The barrier is the first knock: at the clock where a driver can be stepped.
        tickets.push(w.start(Errand { hold: Hold::Everything, ..attempt.on(lane).into() })?);
    }
    w.lift_barrier(&tickets)?;
    Ok(tickets)
}

fn eight_processes(w: &mut World, case: &Case) -> Checked {
    let apart = w.stage().solver.siblings(case, RACERS);
    for ticket in stampede(w, &apart)? {
        w.finish(ticket)?.commits().map_err(Halt::in_control)?;
    }
    let before = w.calls();
    for ticket in stampede(w, &vec![case.clone(); RACERS])? {
        let outcome = w.finish(ticket)?;
        outcome.won_or_lost_with(LOSERS_GET)?;
        outcome.check("the winner commits", outcome.ran() == outcome.reply.is_ok())?;
    }
    let calls = w.calls() - before;
    ensure(calls == 1, "one of the 8 calls the remote", format!("{calls} did"))?;
    w.effect_is(key(case), "committed")
}

fn in_progress(w: &mut World, case: &Case) -> Checked {
    let mut holder = w.cleared(call(case).on(Lane::OTHER))?;
    if w.can(Can::Execute) {
        holder = same_action(holder);
    }
    let again = holder.clone().on(Lane::FIRST).but(|call| call.approval = None);
    let holder = w.start_held(Hook::Execute, holder)?;
    w.run(call(case))?.is_refused(Duplicate("in_progress"))?;
    w.run(again)?.is_refused(Duplicate("in_progress"))?;
    if w.can(Can::Leases) {
        w.advance(LEASE);
        w.run(call(case))?.is_refused(Duplicate("in_progress"))?;
    }
    w.finish(holder)?.is_committed().map_err(Halt::in_control)
}

fn race(w: &mut World, case: &Case, failures: usize) -> Checked {
    w.each_window(Span::Admission, &[&[Table::Effects]], |w, window| {
        let case = w.another(case)?;
        (0..failures).try_for_each(|_| w.fail_once(call(&case)))?;
        let (racer, rival) = (w.cleared(call(&case))?, w.cleared(call(&case))?);
        let Some(racer) = w.hold(window, racer)? else { return Ok(()) };
        let rival = w.start_until(Hook::Execute, rival)?;
        w.release(racer)?.won_or_lost_with(LOSERS_GET)?;
        w.finish(rival)?.won_or_lost_with(LOSERS_GET)?;
        w.called(failures + 1)?;
        w.effect_is(key(&case), "committed")
    })
}

fn unwritten(w: &mut World, case: &Case) -> Checked {
    w.with_writes_refused(Table::Effects, |w| w.run(call(case))?.is_stopped())?;
    w.control(call(case))
}
