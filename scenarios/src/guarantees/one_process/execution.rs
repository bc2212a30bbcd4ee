//! Two executors that run at once each keep their own outcome, token and count of bytes sent.

use ctrlrun_harness::internal::{Hold, HttpServer, Treats};
use ctrlrun_model::internal::StepId;
use ctrlrun_model::internal::protocol::{Op, Via};

use super::scene::{Scene, Stage, Way};
use crate::guarantees::http::{sending, to};
use crate::guarantees::prelude::*;
use crate::guarantees::tokens::{derive, token as arrived_token};
use crate::scenario::Scenario;

/// Starts two calls, and holds each in its executor.
fn both_running(t: &mut Trial, scene: &Scene, calls: [Attempt; 2]) -> Checked<[StepId; 2]> {
    let [first, second] = calls;
    let (first, second) = (scene.cleared(t, first)?, scene.cleared(t, second)?);
    let first = t.start_held(Hook::Execute, first)?;
    Ok([first, t.start_held(Hook::Execute, second.inside(scene.host(first)))?])
}

pub fn outcome(way: Way) -> Scenario {
    way.scenario([
        ("Of two calls in one process, each is recorded with its own outcome.", |t, case| {
            outcomes(t, case, Way::Beside)
        }),
        ("A nested call's `NotExecuted` says nothing of the call round it.", |t, case| {
            outcomes(t, case, Way::Inside)
        }),
    ])
    .on(&[KEYED])
}

fn outcomes(t: &mut Trial, case: &Case, way: Way) -> Checked {
    let (errs, declines) = (Does::Raises(Failure::Generic), Does::Declines);
    // How each call ends, and which ends first.
    let mut plots = vec![
        ([errs.clone(), declines.clone()], [1, 0]),
        ([Does::Succeeds, declines.clone()], [1, 0]),
        ([Does::ActsThenHangsUp, Does::Succeeds], [1, 0]),
        ([Does::Succeeds, errs.clone()], [1, 0]),
    ];
    // An outer call ends last, and a kernel may doubt its `NotExecuted` if an inner one has acted.
    if way == Way::Beside {
        plots.push(([declines.clone(), errs.clone()], [0, 1]));
        plots.push(([declines.clone(), errs.clone()], [1, 0]));
        plots.push(([errs, declines], [0, 1]));
    }
    let mut stage = Stage::new(t, case, way);
    for (ends, order) in plots {
        let scene = stage.scene(t, Hook::Execute)?;
        let cases = [&scene.own, &scene.other];
        let steps =
            both_running(t, &scene, [0, 1].map(|n| call(cases[n]).remote(ends[n].clone())))?;
        for n in order {
            let mut outcome = t.finish(steps[n])?;
            match ends[n] {
                Does::Succeeds => outcome.is_committed()?,
                Does::Declines => outcome.is_failed()?,
                _ => outcome.is_ambiguous()?,
            }
        }
        for n in order.into_iter().filter(|n| !matches!(ends[*n], Does::Declines)) {
            t.run(call(cases[n]))?.is_stopped()?;
        }
    }
    Ok(())
}

pub fn transport(way: Way) -> Scenario {
    way.scenario([
        (
            "Bytes count against the call that sent them, whatever else the process runs.",
            sent_beside,
        ),
        ("Bytes that a nested call sent count against the call round it.", sent_inside),
    ])
}

fn is_in_doubt(t: &mut Trial, step: StepId, case: &Case) -> Checked {
    t.finish(step)?.is_ambiguous()?;
    if case.effect_key.is_some() { t.run(call(case))?.is_stopped() } else { Ok(()) }
}

/// Lets an executor go on until a byte of its request has arrived.
fn sends(t: &mut Trial, step: StepId, server: &HttpServer) -> Checked {
    t.sandbox.let_go(step, Hold::Nothing);
    if !server.got_a_byte() {
        let outcome = t.finish(step)?;
        return Err(NotPassed::error(format!(
            "no request byte arrived, and the call ended: {outcome}"
        )));
    }
    t.sandbox.record(Event::RequestReceived(step));
    Ok(())
}

fn sent_beside(t: &mut Trial, case: &Case) -> Checked {
    let mut stage = Stage::new(t, case, Way::Beside);
    let absent = HttpServer::absent()?;
    let refused = to(&absent, Via::OneShot);

    // One call begins and ends between another's request and its failure to connect again.
    let (scene, server) = (stage.scene(t, Hook::Execute)?, HttpServer::start(Treats::Stalls)?);
    let sender =
        scene.cleared(t, sending(&scene.own, &[to(&server, Via::OneShot), refused.clone()]))?;
    let silent = scene.cleared(t, sending(&scene.other, std::slice::from_ref(&refused)))?;
    let sender = t.start_held(Hook::Execute, sender)?;
    sends(t, sender, &server)?;
    t.perform(silent)?.is_failed()?;
    // It hangs up, so the sender goes on.
    drop(server);
    is_in_doubt(t, sender, &scene.own)?;

    // The bytes must not be counted against the call that began last, or first.
    for sender in [0, 1] {
        let scene = stage.scene(t, Hook::Execute)?;
        let (server, cases) =
            (HttpServer::start(Treats::Answers(200))?, [&scene.own, &scene.other]);
        let steps = [to(&server, Via::OneShot), refused.clone()];
        let calls = [0, 1].map(|n| sending(cases[n], &steps[usize::from(n != sender)..]));
        let running = both_running(t, &scene, calls)?;
        sends(t, running[sender], &server)?;
        is_in_doubt(t, running[sender], cases[sender])?;
        t.finish(running[1 - sender])?.is_failed()?;
    }
    Ok(())
}

fn sent_inside(t: &mut Trial, case: &Case) -> Checked {
    let mut stage = Stage::new(t, case, Way::Inside);
    let (absent, server) = (HttpServer::absent()?, HttpServer::start(Treats::Answers(200))?);
    let refused = [to(&absent, Via::OneShot)];
    let scene = stage.scene(t, Hook::Execute)?;
    t.run(sending(&scene.own, &refused))?.is_failed().map_err(NotPassed::in_control)?;

    let scene = stage.scene(t, Hook::Execute)?;
    let calls =
        [sending(&scene.own, &refused), sending(&scene.other, &[to(&server, Via::OneShot)])];
    let [outer, inner] = both_running(t, &scene, calls)?;
    sends(t, inner, &server)?;
    t.finish(inner)?.is_committed()?;
    is_in_doubt(t, outer, &scene.own)
}

pub fn token(way: Way) -> Scenario {
    way.scenario([
        ("Two executors in one process each read their own token, and nobody else any.", |t, c| {
            tokens(t, c, Way::Beside)
        }),
        (
            "A nested call has its own token, and the outer one has its own back afterwards.",
            |t, c| tokens(t, c, Way::Inside),
        ),
    ])
}

/// Asks for the current token, in the executor of a step or outside any.
fn current(inside: Option<StepId>) -> Step {
    Step { inside, ..Step::new(Op::Token { effect_key: None, attempt: None }) }
}

fn still_reads(t: &mut Trial, step: StepId, wanted: &str) -> Checked {
    if !t.can(Can::Nested) {
        return Ok(());
    }
    let outcome = t.perform(current(Some(step)))?;
    let read = outcome.text("token").unwrap_or_else(|_| outcome.to_string());
    t.expect(read == wanted, format!("the executor still reads its own token, {wanted}"), read)
}

fn tokens(t: &mut Trial, case: &Case, way: Way) -> Checked {
    let scene = Stage::new(t, case, way).scene(t, Hook::Execute)?;
    // The two differ in their attempt as well as in their key.
    t.fail_once(call(&scene.own))?;
    let wanted = [derive(t, key(&scene.own), 2)?, derive(t, key(&scene.other), 1)?];
    let keyless = call(&scene.other).through(Entry::Execute).but(|call| call.effect_key = None);
    let is_possible = t.can(Can::Execute) && (UNBUDGETED.met)(&t.policy(), case);
    let keyless = is_possible.then(|| scene.cleared(t, keyless)).transpose()?;
    let steps = both_running(t, &scene, [call(&scene.own), call(&scene.other)])?;
    for (step, wanted) in steps.into_iter().zip(&wanted) {
        let read = arrived_token(&t.outcome(step))?;
        t.expect(read == *wanted, format!("the executor reads its own token, {wanted}"), read)?;
    }
    if way == Way::Beside {
        t.perform(current(None))?.is_stopped_with(Kind::InvalidArgument)?;
        still_reads(t, steps[0], &wanted[0])?;
    }
    t.finish(steps[1])?.is_committed()?;
    if let Some(keyless) = keyless {
        let outcome = scene.meanwhile(t, steps[0], keyless)?;
        let is_own = outcome.executions().all(|it| !it.tokens.contains(&Some(wanted[0].clone())));
        if way == Way::Beside {
            t.expect(is_own, "a call with no key does not read another's token", &wanted[0])?;
        } else if !is_own {
            // It is still inside the outer executor, so no guarantee says otherwise.
            t.expectations.note("a nested call with no effect key reads the outer call's token");
        }
    }
    still_reads(t, steps[0], &wanted[0])?;
    t.finish(steps[0])?.is_committed()
}
