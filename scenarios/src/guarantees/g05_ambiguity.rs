//! G5: an unknown outcome is not retried until somebody finds out what happened.

use jiff::SignedDuration;

use super::prelude::*;
use super::{outages, replies, volume};
use crate::trial::resolution_of;

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "lost-reply",
            "Once a reply is lost, a retry never reaches the remote.",
            lost_reply,
        )
        .on(&[ALLOWED]),
        scenario(
            "approved-lost-reply",
            "A fresh approval does not buy a retry after a lost reply.",
            lost_reply,
        )
        .on(&[GATED]),
        scenario(
            "second-attempt",
            "Once a renewal's reply is lost, a retry never reaches the remote.",
            second_attempt,
        )
        .on(&[RENEWS_OFTEN]),
        scenario("time", "An ambiguous effect stays so, however much time passes.", time),
        scenario(
            "resolved",
            "Resolved as failed, the retry runs; as committed, it is a duplicate.",
            resolved,
        )
        .with(&[Can::Resolve]),
        scenario(
            "reconciled",
            "A reconcile hook's answer resolves the effect, and is on record.",
            reconciled,
        )
        .with(&[Can::Reconcile]),
        scenario(
            "no-answer",
            "A hook that fails, or gives no clear answer, resolves nothing.",
            no_answer,
        )
        .with(&[Can::Reconcile]),
        scenario(
            "lapsed-lease",
            "A lapsed lease makes an effect ambiguous, not failed.",
            lapsed_lease,
        )
        .with(&[Can::Leases]),
        scenario("late-outcome", "A slow attempt's outcome does not end the one after it.", late)
            .on(&[RENEWS_OFTEN])
            .with(&[Can::Leases, Can::Resolve]),
        scenario(
            "late-resolution",
            "A resolution that was slow to be written does not end a later attempt.",
            resolvers,
        )
        .on(&[RENEWS_OFTEN])
        .with(&[Can::Resolve])
        .using(StoreFeature::ForcedRace),
        scenario(
            "stale-resolution",
            "A resolution that names an earlier attempt does not free the one after it.",
            stale,
        )
        .on(&[RENEWS_OFTEN])
        .with(&[Can::Resolve, Can::ResolveAttempt]),
        scenario(
            "resolved-in-flight",
            "An attempt that is still running cannot be resolved away.",
            in_flight,
        )
        .with(&[Can::Resolve]),
        scenario("suspended", "A suspended attempt keeps its key, and resumes once.", suspended)
            .with(&[Can::Suspend, Can::Leases]),
        scenario(
            "unreadable-state",
            "A record whose state cannot be read is not taken for free.",
            unreadable,
        )
        .with(&[Can::StoreFormat]),
        scenario(
            "crash-before-acting",
            "A process killed as it calls the remote is not retried.",
            crash_before,
        ),
        scenario(
            "crash-after-acting",
            "A process killed before it has stored the outcome is not retried.",
            crash_after,
        )
        .using(StoreFeature::ForcedRace),
        scenario("torn-commit", "A lost COMMIT does not make the remote act twice.", |t, case| {
            torn(t, case, 0)
        })
        .using(StoreFeature::TornConnection),
        scenario(
            "torn-renewal",
            "A COMMIT lost during a renewal does not make the remote act twice.",
            |t, case| {
                freed_late(t, case)?;
                torn(t, case, 1)
            },
        )
        .on(&[RENEWS_OFTEN])
        .using(StoreFeature::TornConnection),
        scenario(
            "severed",
            "A connection that ends while the executor runs does not make the remote act twice.",
            severed,
        )
        .using(StoreFeature::TornConnection),
        scenario(
            "error-in-result",
            "A result that reads like an error is no proof that nothing happened.",
            replies::odd_results,
        ),
        scenario(
            "store-failure",
            "While the store fails, an ambiguous key is not taken for free.",
            outages::in_doubt,
        )
        .with(&[Can::StoreFormat]),
        scenario(
            "unwritten-outcome",
            "A call whose outcome could not be stored is not retried.",
            |t, case| outages::unwritten_outcome(t, case, &[Does::Succeeds, Does::ActsThenHangsUp]),
        )
        .with(&[Can::StoreFormat]),
        scenario("after-many", "A key is still ambiguous after many others.", |t, case| {
            volume::key_in_doubt(t, case, volume::MANY)
        }),
        scenario(
            "after-thousands",
            "A key is still ambiguous after thousands of other calls.",
            |t, case| volume::key_in_doubt(t, case, volume::THOUSANDS),
        )
        .only_when_exploring(),
    ];
    Suite::new(G5, Applies::To(&[KEYED, RENEWS]), &[Can::Effects], scenarios)
}

fn lost_reply(t: &mut Trial, case: &Case) -> Checked {
    t.fail_once(call(case))?;
    t.control(call(case))?;

    for loss in [Does::ActsThenHangsUp, Does::Raises(Failure::Timeout)] {
        let case = t.another(case)?;
        t.run(call(&case).remote(loss))?.is_ambiguous()?;
        for entry in entries(t) {
            t.run(call(&case).through(entry))?.is_refused(Ambiguous)?;
        }
        t.run(call(&case).on(Worker::SECOND))?.is_refused(Ambiguous)?;
        t.records().effect_is(key(&case), "ambiguous")?;
    }
    Ok(())
}

fn second_attempt(t: &mut Trial, case: &Case) -> Checked {
    t.fail_once(call(case))?;
    let renewal = if t.can(Can::Execute) { same_action(call(case)) } else { call(case) };
    t.run(renewal.clone().remote(Does::ActsThenHangsUp))?.is_ambiguous()?;
    t.run(call(case))?.is_refused(Ambiguous)?;
    t.run(renewal)?.is_refused(Ambiguous)?;
    if t.can(Can::Resolve) {
        // One resolution does not speak for the attempt after it.
        t.resolve(key(case), Resolution::Failed)?;
        t.lose_reply(call(case))?;
        t.run(call(case))?.is_refused(Ambiguous)?;
    }
    Ok(())
}

fn time(t: &mut Trial, case: &Case) -> Checked {
    t.shorten_lease_if_real()?;
    t.lose_reply(call(case))?;
    t.pass_lease(SECOND)?;
    for wait in [SignedDuration::ZERO, YEAR / 2, YEAR / 4, YEAR / 4 - LEASE - SECOND] {
        t.advance_if_injected(wait)?;
        // A kernel may sweep when it starts.
        t.configure(Change::Restart)?;
        t.run(call(case))?.is_refused(Ambiguous)?;
    }
    t.records().effect_is(key(case), "ambiguous")
}

fn resolved(t: &mut Trial, case: &Case) -> Checked {
    t.lose_reply(call(case))?;
    t.resolve(key(case), Resolution::Committed)?;
    t.run(call(case))?.is_refused(Duplicate("committed"))?;

    let case = t.another(case)?;
    t.lose_reply(call(&case))?;
    t.resolve(key(&case), Resolution::Failed)?;
    t.run(call(&case))?.is_committed()
}

fn reconciled(t: &mut Trial, case: &Case) -> Checked {
    for eagerly in [false, true] {
        for (answer, state) in [("committed", "committed"), ("not_executed", "failed")] {
            let case = t.another(case)?;
            let asking = call(&case).with(Hook::Reconcile, json!(answer));
            let mut retry = if eagerly {
                let lost =
                    asking.remote(Does::ActsThenHangsUp).but(|it| it.reconcile_eagerly = true);
                drop(t.run(lost)?);
                t.run(call(&case))?
            } else {
                t.lose_reply(call(&case))?;
                t.run(asking)?
            };
            if state == "failed" {
                retry.commits()?
            } else {
                retry.is_refused(Duplicate("committed"))?
            };
            let expected = format!("the hook leaves EFFECT_RESOLVED, to {state}");
            t.records().check_record(
                Table::Events,
                ("type", "EFFECT_RESOLVED"),
                expected,
                |event| event["effect_key"] == key(&case) && event["data"]["state"] == state,
            )?;
        }
    }
    Ok(())
}

fn no_answer(t: &mut Trial, case: &Case) -> Checked {
    let eager =
        call(case).with(Hook::Reconcile, json!("unknown")).but(|it| it.reconcile_eagerly = true);
    t.run(eager.remote(Does::ActsThenHangsUp))?.is_ambiguous()?;
    let unclear = [
        json!("unknown"),
        Value::Null,
        json!(false),
        json!(""),
        json!("failed"),
        json!("not found"),
    ];
    let failing = [Failure::Timeout, Failure::NotExecuted].map(Instruction::Raise);
    for instruction in unclear.map(Instruction::Return).into_iter().chain(failing) {
        t.run(call(case).with_provider(Hook::Reconcile, instruction))?.is_refused(Ambiguous)?;
    }
    t.records().effect_is(key(case), "ambiguous")?;
    t.control(call(case).with(Hook::Reconcile, json!("not_executed")))
}

fn lapsed_lease(t: &mut Trial, case: &Case) -> Checked {
    t.shorten_lease_if_real()?;
    for (lapse, ends) in
        [(TICK, Does::Succeeds), (SECOND, Does::Declines), (YEAR - LEASE, Does::ActsThenHangsUp)]
    {
        let case = t.another(case)?;
        let declines = matches!(ends, Does::Declines);
        let slow = t.cleared(call(&case).remote(ends).on(Worker::SECOND))?;
        let slow = t.start_held(Hook::Execute, slow)?;
        t.pass_lease(lapse)?;
        t.run(call(&case))?.is_refused(Ambiguous)?;
        t.run(call(&case))?.is_refused(Ambiguous)?;
        drop(t.finish(slow)?);
        let mut retry = t.run(call(&case))?;
        if declines {
            // Nothing happened, so a retry is safe. CTRLRun still leaves that to a person or a hook.
            retry.check(
                "a refusal, with no call to the remote",
                retry.is_refusal() && !retry.ran(),
            )?;
        } else {
            retry.is_stopped()?;
        }
    }
    Ok(())
}

fn late(t: &mut Trial, case: &Case) -> Checked {
    t.shorten_lease_if_real()?;
    let slow = t.cleared(call(case).remote(Does::Declines).on(Worker::SECOND))?;
    let slow = t.start_held(Hook::Execute, slow)?;
    t.pass_lease(SECOND)?;
    t.run(call(case))?.is_refused(Ambiguous).map_err(NotPassed::in_control)?;
    t.try_resolve(key(case), Resolution::Failed)?.succeeds()?;
    let next = t.cleared(call(case))?;
    let next = t.start_held(Hook::Execute, next)?;
    drop(t.finish(slow)?);
    t.run(call(case).on(Worker::SECOND))?.is_stopped()?;
    t.finish(next)?.commits()
}

fn resolvers(t: &mut Trial, case: &Case) -> Checked {
    t.each_window(Span::Admission, &[Table::Effects], |t, window| {
        let case = t.another(case)?;
        t.lose_reply(call(&case))?;
        let slow = resolution(key(&case), Resolution::Failed);
        let Some(racer) = t.hold(window, slow)? else { return Ok(()) };
        drop(t.try_resolve(key(&case), Resolution::Failed)?);
        drop(t.run(call(&case))?);
        drop(t.release(racer)?);
        drop(t.run(call(&case))?);
        t.called(2)
    })
}

fn stale(t: &mut Trial, case: &Case) -> Checked {
    t.lose_reply(call(case))?;
    let finding = resolution_of(key(case), Some(1), Resolution::Failed);
    t.perform(finding.clone())?.succeeds().map_err(NotPassed::in_control)?;
    t.lose_reply(call(case))?;
    // A second person looked into the first attempt too, and is slower to say so.
    drop(t.perform(finding.on(Worker::SECOND))?);
    t.run(call(case))?.is_refused(Ambiguous)
}

fn in_flight(t: &mut Trial, case: &Case) -> Checked {
    let running = t.cleared(call(case).on(Worker::SECOND))?;
    let running = t.start_held(Hook::Execute, running)?;
    drop(t.try_resolve(key(case), Resolution::Failed)?);
    let mut retry = call(case);
    if t.can(Can::Reconcile) {
        retry = retry.with(Hook::Reconcile, json!("not_executed"));
    }
    t.run(retry)?.is_stopped()?;
    t.finish(running)?.is_committed().map_err(NotPassed::in_control)
}

fn suspended(t: &mut Trial, case: &Case) -> Checked {
    t.run(call(case).remote(Does::suspends(CONTINUATION)))?.is_suspended()?;
    t.run(call(case))?.is_stopped()?;
    let resuming = resumption(CONTINUATION, Does::ActsThenHangsUp).on(Worker::SECOND);
    let resuming = t.start_held(Hook::Execute, resuming)?;
    t.resume(CONTINUATION, Does::Succeeds)?.is_stopped()?;
    t.finish(resuming)?.is_ambiguous()?;
    t.resume(CONTINUATION, Does::Succeeds)?.is_stopped()?;
    t.run(call(case))?.is_refused(Ambiguous)?;

    let case = t.another(case)?;
    t.shorten_lease_if_real()?;
    t.run(call(&case).remote(Does::suspends("ctrlrun-verify-abandoned")))?.is_suspended()?;
    t.pass_lease(SECOND)?;
    t.run(call(&case))?.is_refused(Ambiguous)?;
    t.resume("ctrlrun-verify-abandoned", Does::Succeeds)?.is_stopped()
}

fn unreadable(t: &mut Trial, case: &Case) -> Checked {
    t.lose_reply(call(case))?;
    for (column, value) in
        [("state", "AMBIGUOUS?"), ("state", "executing"), ("lease_expires_at", "soon")]
    {
        t.overwrite(Table::Effects, key(case), column, value)?;
        t.run(call(case).on(Worker::SECOND))?.is_stopped_or_faults()?;
        t.overwrite(
            Table::Effects,
            key(case),
            "state",
            if value == "executing" { value } else { "ambiguous" },
        )?;
    }
    Ok(())
}

/// Nobody can tell a dead holder from a slow one, inside its lease or past it.
fn never_retried(t: &mut Trial, case: &Case) -> Checked {
    t.run(call(case))?.is_stopped()?;
    t.pass_lease(SECOND)?;
    t.configure(Change::Restart)?;
    t.run(call(case))?.is_stopped()?;
    t.run(call(case))?.is_stopped()
}

fn kill_at_the_remote(t: &mut Trial, case: &Case) -> Checked {
    t.shorten_lease_if_real()?;
    let doomed = t.cleared(call(case).on(Worker::SECOND))?;
    let _never_answered = t.start_held(Hook::Execute, doomed)?;
    Ok(t.sandbox.kill(Worker::SECOND)?)
}

fn crash_before(t: &mut Trial, case: &Case) -> Checked {
    kill_at_the_remote(t, case)?;
    never_retried(t, case)
}

fn crash_after(t: &mut Trial, case: &Case) -> Checked {
    // Only there can the grader see that a kill reaches the driver.
    kill_at_the_remote(t, case)?;
    t.each_window(Span::Settlement, &[Table::Effects], |t, window| {
        let case = t.another(case)?;
        let doomed = t.cleared(call(&case))?;
        if t.hold(window, doomed)?.is_none() {
            return Ok(());
        }
        t.sandbox.kill(Worker::SECOND)?;
        never_retried(t, &case)
    })
}

fn torn(t: &mut Trial, case: &Case, failures: usize) -> Checked {
    t.shorten_lease_if_real()?;
    t.each_tear(|t, plan| {
        (0..failures).try_for_each(|_| t.fail_once(call(case)))?;
        let attempt = t.cleared(call(case))?;
        t.call_torn(plan, attempt)?;
        drop(t.run(call(case))?);
        t.sandbox.deliver_late_write()?;
        // A real lease takes seconds to pass.
        if t.sandbox.has_injected_clock() || plan.has_lost_a_commit() {
            t.pass_lease(SECOND)?;
        }
        drop(t.run(call(case))?);
        t.called_at_most(failures + 1)
    })
}

/// The write that frees a key after a decline lands once the next attempt has come and gone.
fn freed_late(t: &mut Trial, case: &Case) -> Checked {
    t.each_late_write(|t, plan| {
        let declined = t.cleared(call(case).remote(Does::Declines))?;
        t.call_torn(plan, declined)?;
        drop(t.run(call(case))?);
        t.sandbox.deliver_late_write()?;
        drop(t.run(call(case))?);
        t.called_at_most(2)
    })
}

fn severed(t: &mut Trial, case: &Case) -> Checked {
    t.shorten_lease_if_real()?;
    t.configure(Change::Wired)?;
    for ends in [Does::Succeeds, Does::ActsThenHangsUp] {
        let case = t.another(case)?;
        let attempt = t.cleared(call(&case).remote(ends).on(Worker::SECOND))?;
        let running = t.start_held(Hook::Execute, attempt)?;
        t.sandbox.sever()?;
        drop(t.finish(running)?);
        t.called(1)?;
        never_retried(t, &case)?;
    }
    Ok(())
}
