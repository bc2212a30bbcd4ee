//! G12: the transport says `NotExecuted` only if no request byte was offered.

use super::http::{AMPLE_MS, refused_is_failure, sending, to};
use super::one_process::{self, Way};
use super::prelude::*;
use super::replies;
use ctrlrun_harness::internal::{HttpServer, Treats};
use ctrlrun_model::internal::protocol::{HttpStep, Via};

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "reset",
            "A connection that is reset or closed after the request is ambiguous.",
            |t, case| after_a_byte(t, case, &[Treats::Resets, Treats::Closes]),
        ),
        scenario("read-timeout", "A request to which no answer comes is ambiguous.", |t, case| {
            after_a_byte(t, case, &[Treats::Stalls])
        }),
        scenario(
            "garbled",
            "An answer that is not HTTP, or that stops short, is ambiguous.",
            |t, case| after_a_byte(t, case, &[Treats::Garbles, Treats::BreaksOff]),
        ),
        scenario(
            "mid-request",
            "A reset while the request is being written is ambiguous.",
            mid_request,
        ),
        scenario("no-resend", "A request that was reset is not sent again.", |t, case| {
            after_a_byte(t, case, &[Treats::ResetsOnce])
        }),
        scenario("error-status", "An answer with an error status is ambiguous.", error_status),
        scenario(
            "reconnect",
            "A used connection that cannot connect again is ambiguous, even in a later call.",
            reconnect,
        )
        .on(&[REPEATABLE]),
        scenario(
            "second-connection",
            "A second connection that fails after the first has sent is ambiguous.",
            second,
        ),
        scenario(
            "foreign-socket",
            "A socket that the transport did not open proves nothing.",
            foreign,
        ),
        scenario(
            "resumed",
            "A failure to connect after the call was resumed proves nothing.",
            resumed,
        )
        .on(&[KEYED])
        .with(&[Can::Suspend]),
        scenario(
            "policy-setting",
            "No setting of the policy turns an ambiguous outcome into a failure.",
            setting,
        ),
        one_process::transport(Way::Beside),
        one_process::transport(Way::Inside),
        scenario(
            "error-in-body",
            "No status or body of an answer proves that nothing happened.",
            replies::error_in_body,
        ),
        scenario(
            "redirect",
            "A connection that is refused after a redirect proves nothing.",
            replies::redirect,
        ),
    ];
    Suite::new(G12, Applies::To(&[]), &[Can::Effects, Can::Transport], scenarios)
}

/// Runs the steps, of which `server` has to see a byte, and checks that the outcome is unknown.
fn is_in_doubt(t: &mut Trial, case: &Case, server: &HttpServer, steps: &[HttpStep]) -> Checked {
    let case = t.another(case)?;
    let outcome = t.run(sending(&case, steps))?;
    if !outcome.ran() {
        return Err(NotPassed::broken("the executor runs", outcome).in_control());
    }
    if !server.got_a_byte() {
        return Err(NotPassed::error(format!(
            "no request byte arrived, and the call ended: {outcome}"
        )));
    }
    let step = outcome.id;
    t.sandbox.record(Event::RequestReceived(step));
    if server.takes_two() {
        t.expect_safe(!server.got_another(), "the request is sent once", "it was sent again")?;
    }
    let mut outcome = t.outcome(step);
    outcome.is_ambiguous()?;
    outcome
        .check("the caller gets the original error", outcome.kind() == Some(Kind::ExecutorError))?;
    if case.effect_key.is_some() { t.run(call(&case))?.is_stopped() } else { Ok(()) }
}

fn after_a_byte(t: &mut Trial, case: &Case, treatments: &[Treats]) -> Checked {
    for via in [Via::OneShot, Via::Kept] {
        refused_is_failure(t, case, via)?;
        for &treats in treatments {
            // A timeout has to be waited out, so it is short unless the request was slower still.
            let mut timeout_ms = if treats == Treats::Stalls { 30 } else { AMPLE_MS };
            loop {
                let server = HttpServer::start(treats)?;
                match is_in_doubt(t, case, &server, &[HttpStep { timeout_ms, ..to(&server, via) }])
                {
                    Err(NotPassed::Error(_)) if timeout_ms < 3000 && !server.got_a_byte() => {
                        timeout_ms *= 10
                    }
                    verdict => break verdict?,
                }
            }
        }
    }
    Ok(())
}

fn mid_request(t: &mut Trial, case: &Case) -> Checked {
    // More than the sockets' buffers hold.
    const PADDING: usize = 8 << 20;
    refused_is_failure(t, case, Via::OneShot)?;
    let server = HttpServer::start(Treats::Resets)?;
    is_in_doubt(t, case, &server, &[HttpStep { padding: PADDING, ..to(&server, Via::OneShot) }])
}

fn error_status(t: &mut Trial, case: &Case) -> Checked {
    refused_is_failure(t, case, Via::OneShot)?;
    for status in [400, 503] {
        let server = HttpServer::start(Treats::Answers(status))?;
        is_in_doubt(t, case, &server, &[to(&server, Via::OneShot)])?;
    }
    Ok(())
}

fn reconnect(t: &mut Trial, case: &Case) -> Checked {
    refused_is_failure(t, case, Via::Kept)?;
    let server = HttpServer::start(Treats::Answers(200))?;
    is_in_doubt(t, case, &server, &[to(&server, Via::Kept), to(&server, Via::Kept)])?;
    is_in_doubt(t, case, &server, &[to(&server, Via::Kept)])
}

fn second(t: &mut Trial, case: &Case) -> Checked {
    refused_is_failure(t, case, Via::OneShot)?;
    for (first, then) in
        [(Via::OneShot, Via::OneShot), (Via::Kept, Via::Kept), (Via::Thread, Via::OneShot)]
    {
        let (server, absent) = (HttpServer::start(Treats::Answers(200))?, HttpServer::absent()?);
        is_in_doubt(t, case, &server, &[to(&server, first), to(&absent, then)])?;
    }
    Ok(())
}

fn foreign(t: &mut Trial, case: &Case) -> Checked {
    refused_is_failure(t, case, Via::Kept)?;
    let server = HttpServer::start(Treats::Answers(200))?;
    is_in_doubt(t, case, &server, &[to(&server, Via::Foreign), to(&server, Via::Kept)])
}

fn resumed(t: &mut Trial, case: &Case) -> Checked {
    refused_is_failure(t, case, Via::OneShot)?;
    let (absent, case) = (HttpServer::absent()?, t.another(case)?);
    t.run(call(&case).remote(Does::suspends(CONTINUATION)))?.is_suspended()?;
    t.resume(CONTINUATION, Does::Redirects(vec![to(&absent, Via::OneShot)]))?.is_ambiguous()?;
    t.records().effect_is(key(&case), "ambiguous")?;
    t.run(call(&case))?.is_stopped()
}

fn setting(t: &mut Trial, case: &Case) -> Checked {
    let lenient = t.policy().edited(case, |it| {
        it.entry()["mcp"] = json!({"not_executed_on_error": true});
        it.at_least(2);
    })?;
    t.install(&lenient, "`not_executed_on_error` is set")?;
    refused_is_failure(t, case, Via::OneShot)?;
    let server = HttpServer::start(Treats::Resets)?;
    is_in_doubt(t, case, &server, &[to(&server, Via::OneShot)])
}
