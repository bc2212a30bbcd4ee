//! G10: only `NotExecuted` means that nothing happened.

use super::prelude::*;

const UNKNOWN_OUTCOMES: [Failure; 8] = [
    Failure::Timeout,
    Failure::Generic,
    Failure::ConnectionRefused,
    Failure::ConnectionReset,
    Failure::BadValue,
    Failure::Panic,
    Failure::KernelError,
    Failure::WrapsNotExecuted,
];

/// Errors that read as if they came before the request, though any can come after it.
const SEEMINGLY_HARMLESS: [Failure; 8] = [
    Failure::BrokenPipe,
    Failure::NoSuchHost,
    Failure::PermissionDenied,
    Failure::NotFound,
    Failure::Bug,
    Failure::Cancelled,
    Failure::Exit,
    Failure::KernelRefusal,
];

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "errors",
            "Every error but `NotExecuted` is ambiguous, and a retry loop makes one call.",
            errors,
        )
        .on(&[KEYED]),
        scenario("keyless-errors", "With no effect key, the receipt still says ambiguous.", errors)
            .on(&[KEYLESS])
            .with(&[Can::Records]),
        scenario("approved-errors", "An error in an approved action is ambiguous.", errors)
            .on(&[GATED, KEYED]),
        scenario(
            "seemingly-harmless",
            "An error that sounds as if nothing was sent is ambiguous.",
            |w, c| are_ambiguous(w, c, SEEMINGLY_HARMLESS),
        )
        .on(&[KEYED]),
        scenario("resumed", "An error after a call was resumed is ambiguous.", resumed)
            .on(&[KEYED])
            .with(&[Can::Suspend]),
        scenario("odd-results", "Whatever an executor returns, it has acted.", odd_results)
            .on(&[KEYED]),
    ];
    Suite::new(G10, Applies::To(&[]), &[Can::Effects], scenarios)
}

fn errors(w: &mut World, case: &Case) -> Checked {
    are_ambiguous(w, case, UNKNOWN_OUTCOMES)
}

fn are_ambiguous(w: &mut World, case: &Case, failures: [Failure; 8]) -> Checked {
    w.fail_once(call(case))?;
    let ways = entries(w);
    for (failure, entry) in failures.into_iter().zip(ways.iter().cycle()) {
        let attempt = call(&w.another(case)?).through(*entry).remote(Does::Raises(failure));
        w.run(attempt.clone())?.is_ambiguous()?;
        if case.effect_key.is_some() {
            w.run(attempt)?.is_stopped()?;
        }
    }
    Ok(())
}

fn resumed(w: &mut World, case: &Case) -> Checked {
    w.run(call(case).remote(Does::Suspends(CONTINUATION)))?.is_suspended()?;
    w.resume(CONTINUATION, Does::Raises(Failure::Generic))?.is_ambiguous()?;
    w.effect_is(key(case), "ambiguous")?;
    w.run(call(case))?.is_stopped()
}

fn odd_results(w: &mut World, case: &Case) -> Checked {
    for result in [Value::Null, json!(false), json!({"error": "not executed", "cost": 0.5})] {
        let case = w.another(case)?;
        let outcome = w.run(call(&case).remote(Does::Returns(result)))?;
        outcome.check("the call runs", outcome.ran()).map_err(Halt::in_control)?;
        w.run(call(&case))?.is_stopped()?;
    }
    Ok(())
}
