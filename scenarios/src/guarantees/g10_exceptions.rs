//! G10: only `NotExecuted` means that nothing happened.

use super::one_process::{self, Way};
use super::prelude::*;
use super::{outages, replies};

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
            |t, c| are_ambiguous(t, c, SEEMINGLY_HARMLESS),
        )
        .on(&[KEYED]),
        scenario("resumed", "An error after a call was resumed is ambiguous.", resumed)
            .on(&[KEYED])
            .with(&[Can::Suspend]),
        one_process::outcome(Way::Beside),
        one_process::outcome(Way::Inside),
        scenario(
            "odd-results",
            "Whatever an executor returns, it has acted.",
            replies::odd_results,
        )
        .on(&[KEYED]),
        scenario(
            "unwritten-outcome",
            "An error of the store after the executor is not taken for `NotExecuted`.",
            |t, case| outages::unwritten_outcome(t, case, &[Does::Raises(Failure::Generic)]),
        )
        .on(&[KEYED])
        .with(&[Can::StoreFormat]),
    ];
    Suite::new(G10, Applies::To(&[]), &[Can::Effects], scenarios)
}

fn errors(t: &mut Trial, case: &Case) -> Checked {
    are_ambiguous(t, case, UNKNOWN_OUTCOMES)
}

fn are_ambiguous(t: &mut Trial, case: &Case, failures: [Failure; 8]) -> Checked {
    t.fail_once(call(case))?;
    let ways = entries(t);
    for (failure, entry) in failures.into_iter().zip(ways.iter().cycle()) {
        let attempt = call(&t.another(case)?).through(*entry).remote(Does::Raises(failure));
        t.run(attempt.clone())?.is_ambiguous()?;
        if case.effect_key.is_some() {
            t.run(attempt)?.is_stopped()?;
        }
    }
    Ok(())
}

fn resumed(t: &mut Trial, case: &Case) -> Checked {
    t.run(call(case).remote(Does::suspends(CONTINUATION)))?.is_suspended()?;
    t.resume(CONTINUATION, Does::Raises(Failure::Generic))?.is_ambiguous()?;
    t.records().effect_is(key(case), "ambiguous")?;
    t.run(call(case))?.is_stopped()
}
