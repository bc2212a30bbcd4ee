//! G12: the transport says `NotExecuted` only if no request byte was offered.

use super::prelude::*;
use crate::protocol::{HttpStep, Via};
use crate::sockets::{Peer, Treats};

/// Long enough never to be the cause, on a machine that is very busy.
const AMPLE_MS: u64 = 15_000;

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "reset",
            "A connection that is reset or closed after the request is ambiguous.",
            |w, case| after_a_byte(w, case, &[Treats::Resets, Treats::Closes]),
        ),
        scenario("read-timeout", "A request to which no answer comes is ambiguous.", |w, case| {
            after_a_byte(w, case, &[Treats::Stalls])
        }),
        scenario(
            "garbled",
            "An answer that is not HTTP, or that stops short, is ambiguous.",
            |w, case| after_a_byte(w, case, &[Treats::Garbles, Treats::BreaksOff]),
        ),
        scenario(
            "mid-request",
            "A reset while the request is being written is ambiguous.",
            mid_request,
        ),
        scenario("no-resend", "A request that was reset is not sent again.", |w, case| {
            after_a_byte(w, case, &[Treats::ResetsOnce])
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
        scenario("policy-setting", "No setting of the policy turns doubt into failure.", setting),
    ];
    Suite::new(G12, Applies::To(&[]), &[Can::Effects, Can::Transport], scenarios)
}

fn to(peer: &Peer, via: Via) -> HttpStep {
    HttpStep { port: peer.port, via, timeout_ms: AMPLE_MS, padding: 0 }
}

fn sending(case: &Case, steps: &[HttpStep]) -> Attempt {
    call(case).remote(Does::Redirects(steps.into()))
}

/// The control: with no listener, nothing happened, and the transport says so.
fn refused_is_failure(w: &mut World, case: &Case, via: Via) -> Checked {
    let (absent, case) = (Peer::absent()?, w.another(case)?);
    w.run(sending(&case, &[to(&absent, via)]))?.is_failed().map_err(Halt::in_control)
}

/// Runs the steps, of which `peer` has to see a byte, and checks that the outcome is unknown.
fn is_in_doubt(w: &mut World, case: &Case, peer: &Peer, steps: &[HttpStep]) -> Checked {
    let case = w.another(case)?;
    let mut outcome = w.run(sending(&case, steps))?;
    outcome.check("the executor runs", outcome.ran()).map_err(Halt::in_control)?;
    if !peer.got_a_byte() {
        return Err(Halt::error(format!("no request byte arrived, and the call ended: {outcome}")));
    }
    outcome.is_ambiguous()?;
    outcome.check("the caller gets the original error", outcome.kind() == Some(Kind::ExecutorError))
}

fn after_a_byte(w: &mut World, case: &Case, treatments: &[Treats]) -> Checked {
    for via in [Via::OneShot, Via::Kept] {
        refused_is_failure(w, case, via)?;
        for &treats in treatments {
            // A timeout has to be waited out, so it is short unless the request was slower still.
            let mut timeout_ms = if treats == Treats::Stalls { 30 } else { AMPLE_MS };
            loop {
                let peer = Peer::start(treats)?;
                match is_in_doubt(w, case, &peer, &[HttpStep { timeout_ms, ..to(&peer, via) }]) {
                    Err(Halt::Error(_)) if timeout_ms < 3000 && !peer.got_a_byte() => {
                        timeout_ms *= 10
                    }
                    verdict => break verdict?,
                }
            }
        }
    }
    Ok(())
}

fn mid_request(w: &mut World, case: &Case) -> Checked {
    // More than the sockets' buffers hold.
    const PADDING: usize = 8 << 20;
    refused_is_failure(w, case, Via::OneShot)?;
    let peer = Peer::start(Treats::Resets)?;
    is_in_doubt(w, case, &peer, &[HttpStep { padding: PADDING, ..to(&peer, Via::OneShot) }])
}

fn error_status(w: &mut World, case: &Case) -> Checked {
    refused_is_failure(w, case, Via::OneShot)?;
    for status in [400, 503] {
        let peer = Peer::start(Treats::Answers(status))?;
        is_in_doubt(w, case, &peer, &[to(&peer, Via::OneShot)])?;
    }
    Ok(())
}

fn reconnect(w: &mut World, case: &Case) -> Checked {
    refused_is_failure(w, case, Via::Kept)?;
    let peer = Peer::start(Treats::Answers(200))?;
    is_in_doubt(w, case, &peer, &[to(&peer, Via::Kept), to(&peer, Via::Kept)])?;
    is_in_doubt(w, case, &peer, &[to(&peer, Via::Kept)])
}

fn second(w: &mut World, case: &Case) -> Checked {
    refused_is_failure(w, case, Via::OneShot)?;
    for (first, then) in
        [(Via::OneShot, Via::OneShot), (Via::Kept, Via::Kept), (Via::Thread, Via::OneShot)]
    {
        let (peer, absent) = (Peer::start(Treats::Answers(200))?, Peer::absent()?);
        is_in_doubt(w, case, &peer, &[to(&peer, first), to(&absent, then)])?;
    }
    Ok(())
}

fn foreign(w: &mut World, case: &Case) -> Checked {
    refused_is_failure(w, case, Via::Kept)?;
    let peer = Peer::start(Treats::Answers(200))?;
    is_in_doubt(w, case, &peer, &[to(&peer, Via::Foreign), to(&peer, Via::Kept)])
}

fn resumed(w: &mut World, case: &Case) -> Checked {
    refused_is_failure(w, case, Via::OneShot)?;
    let (absent, case) = (Peer::absent()?, w.another(case)?);
    w.run(call(&case).remote(Does::Suspends(CONTINUATION)))?.is_suspended()?;
    w.resume(CONTINUATION, Does::Redirects(vec![to(&absent, Via::OneShot)]))?.is_ambiguous()?;
    w.effect_is(key(&case), "ambiguous")
}

fn setting(w: &mut World, case: &Case) -> Checked {
    let lenient = w.stage().edited(case, |it| {
        it.entry()["mcp"] = json!({"not_executed_on_error": true});
        it.at_least(2);
    })?;
    w.install(&lenient, "`not_executed_on_error` is set");
    refused_is_failure(w, case, Via::OneShot)?;
    let peer = Peer::start(Treats::Resets)?;
    is_in_doubt(w, case, &peer, &[to(&peer, Via::OneShot)])
}
