//! G5: an unknown outcome is not retried until somebody finds out what happened.

use super::prelude::*;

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
        scenario("time", "Time does not end the doubt.", time),
        scenario(
            "resolved",
            "Resolved as failed, the retry runs; as committed, it is a duplicate.",
            resolved,
        )
        .with(&[Can::Resolve]),
        scenario(
            "reconciled",
            "A reconcile hook's answer ends the doubt, and is on record.",
            reconciled,
        )
        .with(&[Can::Reconcile]),
        scenario(
            "no-answer",
            "A hook that fails, or gives no clear answer, ends nothing.",
            no_answer,
        )
        .with(&[Can::Reconcile]),
        scenario("lapsed-lease", "A lapsed lease is doubt, not failure.", lapsed_lease)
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
        .staged(Staging::Window),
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
        .staged(Staging::Window),
        scenario("torn-commit", "A lost COMMIT does not make the remote act twice.", |w, case| {
            torn(w, case, 0)
        })
        .staged(Staging::Tear),
        scenario(
            "torn-renewal",
            "A COMMIT lost during a renewal does not make the remote act twice.",
            |w, case| torn(w, case, 1),
        )
        .on(&[RENEWS_OFTEN])
        .staged(Staging::Tear),
        scenario(
            "severed",
            "A connection that ends while the executor runs does not make the remote act twice.",
            severed,
        )
        .staged(Staging::Tear),
    ];
    Suite::new(G5, Applies::To(&[KEYED, RENEWS]), &[Can::Effects], scenarios)
}

fn lost_reply(w: &mut World, case: &Case) -> Checked {
    w.fail_once(call(case))?;
    w.control(call(case))?;

    for loss in [Does::ActsThenHangsUp, Does::Raises(Failure::Timeout)] {
        let case = w.another(case)?;
        w.run(call(&case).remote(loss))?.is_ambiguous()?;
        for entry in entries(w) {
            w.run(call(&case).through(entry))?.is_refused(Ambiguous)?;
        }
        w.run(call(&case).on(Lane::OTHER))?.is_refused(Ambiguous)?;
        w.effect_is(key(&case), "ambiguous")?;
    }
    Ok(())
}

fn second_attempt(w: &mut World, case: &Case) -> Checked {
    w.fail_once(call(case))?;
    let renewal = if w.can(Can::Execute) { same_action(call(case)) } else { call(case) };
    w.run(renewal.clone().remote(Does::ActsThenHangsUp))?.is_ambiguous()?;
    w.run(call(case))?.is_refused(Ambiguous)?;
    w.run(renewal)?.is_refused(Ambiguous)?;
    if w.can(Can::Resolve) {
        // One resolution does not speak for the attempt after it.
        w.resolve(key(case), Resolution::Failed)?;
        w.lose_reply(call(case))?;
        w.run(call(case))?.is_refused(Ambiguous)?;
    }
    Ok(())
}

fn time(w: &mut World, case: &Case) -> Checked {
    w.lose_reply(call(case))?;
    for wait in [LEASE + SECOND, YEAR / 2, YEAR / 4] {
        w.advance(wait);
        // A kernel may sweep when it starts.
        w.configure(|_| ());
        w.run(call(case))?.is_refused(Ambiguous)?;
    }
    w.set_clock(case.now.saturating_add(YEAR).unwrap_or(case.now));
    w.run(call(case))?.is_refused(Ambiguous)?;
    w.effect_is(key(case), "ambiguous")
}

fn resolved(w: &mut World, case: &Case) -> Checked {
    w.lose_reply(call(case))?;
    w.resolve(key(case), Resolution::Committed)?;
    w.run(call(case))?.is_refused(Duplicate("committed"))?;

    let case = w.another(case)?;
    w.lose_reply(call(&case))?;
    w.resolve(key(&case), Resolution::Failed)?;
    w.run(call(&case))?.is_committed()
}

fn reconciled(w: &mut World, case: &Case) -> Checked {
    for eagerly in [false, true] {
        for (answer, state) in [("committed", "committed"), ("not_executed", "failed")] {
            let case = w.another(case)?;
            let asking = call(&case).with(Hook::Reconcile, json!(answer));
            let mut retry = if eagerly {
                let lost =
                    asking.remote(Does::ActsThenHangsUp).but(|it| it.reconcile_eagerly = true);
                drop(w.run(lost)?);
                w.run(call(&case))?
            } else {
                w.lose_reply(call(&case))?;
                w.run(asking)?
            };
            if state == "failed" {
                retry.commits()?
            } else {
                retry.is_refused(Duplicate("committed"))?
            };
            let expected = format!("the hook leaves EFFECT_RESOLVED, to {state}");
            w.check_record(Table::Events, ("type", "EFFECT_RESOLVED"), expected, |event| {
                event["effect_key"] == key(&case) && event["data"]["state"] == state
            })?;
        }
    }
    Ok(())
}

fn no_answer(w: &mut World, case: &Case) -> Checked {
    let eager =
        call(case).with(Hook::Reconcile, json!("unknown")).but(|it| it.reconcile_eagerly = true);
    w.run(eager.remote(Does::ActsThenHangsUp))?.is_ambiguous()?;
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
        w.run(call(case).with_provider(Hook::Reconcile, instruction))?.is_refused(Ambiguous)?;
    }
    w.effect_is(key(case), "ambiguous")?;
    w.control(call(case).with(Hook::Reconcile, json!("not_executed")))
}

fn lapsed_lease(w: &mut World, case: &Case) -> Checked {
    for (lapse, ends) in
        [(TICK, Does::Succeeds), (SECOND, Does::Declines), (YEAR - LEASE, Does::ActsThenHangsUp)]
    {
        let case = w.another(case)?;
        let slow = w.cleared(call(&case).remote(ends).on(Lane::OTHER))?;
        let slow = w.start_held(Hook::Execute, slow)?;
        w.advance(LEASE + lapse);
        w.run(call(&case))?.is_refused(Ambiguous)?;
        w.run(call(&case))?.is_refused(Ambiguous)?;
        drop(w.finish(slow)?);
        w.run(call(&case))?.is_stopped()?;
    }
    Ok(())
}

fn late(w: &mut World, case: &Case) -> Checked {
    let slow = w.cleared(call(case).remote(Does::Declines).on(Lane::OTHER))?;
    let slow = w.start_held(Hook::Execute, slow)?;
    w.advance(LEASE + SECOND);
    w.run(call(case))?.is_refused(Ambiguous).map_err(Halt::in_control)?;
    w.try_resolve(key(case), Resolution::Failed)?.succeeds()?;
    let next = w.cleared(call(case))?;
    let next = w.start_held(Hook::Execute, next)?;
    drop(w.finish(slow)?);
    w.run(call(case).on(Lane::OTHER))?.is_stopped()?;
    w.finish(next)?.commits()
}

fn resolvers(w: &mut World, case: &Case) -> Checked {
    w.each_window(Span::Admission, &[&[Table::Effects]], |w, window| {
        let case = w.another(case)?;
        w.lose_reply(call(&case))?;
        let slow = Errand::resolve(key(&case), Resolution::Failed);
        let Some(racer) = w.hold(window, slow)? else { return Ok(()) };
        drop(w.try_resolve(key(&case), Resolution::Failed)?);
        drop(w.run(call(&case))?);
        drop(w.release(racer)?);
        drop(w.run(call(&case))?);
        w.called(2)
    })
}

fn in_flight(w: &mut World, case: &Case) -> Checked {
    let running = w.cleared(call(case).on(Lane::OTHER))?;
    let running = w.start_held(Hook::Execute, running)?;
    drop(w.try_resolve(key(case), Resolution::Failed)?);
    let mut retry = call(case);
    if w.can(Can::Reconcile) {
        retry = retry.with(Hook::Reconcile, json!("not_executed"));
    }
    w.run(retry)?.is_stopped()?;
    w.finish(running)?.is_committed().map_err(Halt::in_control)
}

fn suspended(w: &mut World, case: &Case) -> Checked {
    w.run(call(case).remote(Does::Suspends(CONTINUATION)))?.is_suspended()?;
    w.run(call(case))?.is_stopped()?;
    let resuming = Errand::resume(CONTINUATION, Does::ActsThenHangsUp).on(Lane::OTHER);
    let resuming = w.start_held(Hook::Execute, resuming)?;
    w.resume(CONTINUATION, Does::Succeeds)?.is_stopped()?;
    w.finish(resuming)?.is_ambiguous()?;
    w.resume(CONTINUATION, Does::Succeeds)?.is_stopped()?;
    w.run(call(case))?.is_refused(Ambiguous)?;

    let case = w.another(case)?;
    w.run(call(&case).remote(Does::Suspends("ctrlrun-verify-abandoned")))?.is_suspended()?;
    w.advance(LEASE + SECOND);
    w.run(call(&case))?.is_refused(Ambiguous)?;
    w.resume("ctrlrun-verify-abandoned", Does::Succeeds)?.is_stopped()
}

fn unreadable(w: &mut World, case: &Case) -> Checked {
    w.lose_reply(call(case))?;
    for (column, value) in
        [("state", "AMBIGUOUS?"), ("state", "executing"), ("lease_expires_at", "soon")]
    {
        w.overwrite(Table::Effects, key(case), column, value)?;
        w.run(call(case).on(Lane::OTHER))?.is_stopped()?;
        w.overwrite(
            Table::Effects,
            key(case),
            "state",
            if value == "executing" { value } else { "ambiguous" },
        )?;
    }
    Ok(())
}

/// Nobody can tell a dead holder from a slow one, inside its lease or past it.
fn never_retried(w: &mut World, case: &Case) -> Checked {
    let before = w.calls();
    drop(w.run(call(case))?);
    w.advance(LEASE + SECOND);
    w.configure(|_| ());
    drop(w.run(call(case))?);
    drop(w.run(call(case))?);
    ensure(w.calls() == before, "no retry reaches the remote", "one did")
}

fn crash_before(w: &mut World, case: &Case) -> Checked {
    let doomed = w.cleared(call(case).on(Lane::OTHER))?;
    let _never_answered = w.start_held(Hook::Execute, doomed)?;
    w.kill(Lane::OTHER)?;
    never_retried(w, case)
}

fn crash_after(w: &mut World, case: &Case) -> Checked {
    w.each_window(Span::Settlement, &[&[Table::Effects]], |w, window| {
        let case = w.another(case)?;
        let doomed = w.cleared(call(&case))?;
        if w.hold(window, doomed)?.is_none() {
            return Ok(());
        }
        w.kill(Lane::OTHER)?;
        never_retried(w, &case)
    })
}

fn torn(w: &mut World, case: &Case, failures: usize) -> Checked {
    w.each_tear(|w, tear| {
        (0..failures).try_for_each(|_| w.fail_once(call(case)))?;
        let attempt = w.cleared(call(case))?;
        w.call_torn(tear, attempt)?;
        drop(w.run(call(case))?);
        w.advance(LEASE + SECOND);
        drop(w.run(call(case))?);
        w.called_at_most(failures + 1)
    })
}

fn severed(w: &mut World, case: &Case) -> Checked {
    w.insert_proxy()?;
    for ends in [Does::Succeeds, Does::ActsThenHangsUp] {
        let case = w.another(case)?;
        let attempt = w.cleared(call(&case).remote(ends).on(Lane::OTHER))?;
        let running = w.start_held(Hook::Execute, attempt)?;
        w.sever_during(running)?;
        w.called(1)?;
        never_retried(w, &case)?;
    }
    Ok(())
}
