//! G2: one approval buys one execution.

use super::prelude::*;

pub fn suite() -> Suite {
    let scenarios = [
        scenario("replay", "A used approval is refused as consumed, not as a duplicate.", replay)
            .on(&[KEYED]),
        scenario(
            "keyless-replay",
            "A used approval is refused with no effect key to stop it.",
            replay,
        )
        .on(&[KEYLESS]),
        scenario(
            "with-providers",
            "A call with a precondition and a scope spends its approval.",
            with_providers,
        )
        .on(&[KEYED, WITH_RESOURCE])
        .with(&[Can::Preconditions]),
        scenario("after-waiting", "A call spends the approval that it waited for.", after_waiting)
            .on(&[TASK_FREE])
            .with(&[Can::Wait]),
        scenario("other-key", "A used approval is refused under another effect key.", other_key)
            .on(&[KEYED])
            .with(&[Can::Execute]),
        scenario(
            "after-failure",
            "An attempt that did nothing has still spent its approval.",
            after_failure,
        )
        .on(&[KEYED, RENEWS]),
        scenario(
            "after-resolution",
            "An attempt that was ambiguous and then resolved has spent its approval.",
            after_resolution,
        )
        .on(&[KEYED, RENEWS])
        .with(&[Can::Resolve]),
        scenario("in-flight", "An approval is spent before its executor starts.", in_flight)
            .on(&[KEYLESS]),
        scenario("granted-again", "A further yes does not revive a used approval.", granted_again)
            .on(&[KEYLESS]),
        scenario("expired", "An approval is good up to its expiry, and not after.", expired),
        scenario(
            "refused-reservation",
            "A refused reservation does not spend the approval.",
            refused_reservation,
        )
        .on(&[KEYED]),
        scenario(
            "one-transaction",
            "Consuming and reserving happen together or not at all.",
            one_transaction,
        )
        .on(&[KEYED])
        .with(&[Can::StoreFormat]),
        scenario("race", "Two processes that present one approval make one call.", race)
            .on(&[KEYED, ROOMY])
            .with(&[Can::Execute])
            .staged(Staging::Window),
        scenario(
            "keyless-race",
            "Two processes that present one approval with no effect key make one call.",
            race,
        )
        .on(&[KEYLESS])
        .staged(Staging::Window),
        scenario("lost-race", "The loser of a race for a key keeps its approval.", lost_race)
            .on(&[KEYED])
            .with(&[Can::Records])
            .staged(Staging::Window),
        scenario(
            "late-grant",
            "A yes that was slow to be written does not revive a used approval.",
            late_grant,
        )
        .on(&[KEYLESS, ONE_APPROVER])
        .staged(Staging::Window),
        scenario(
            "grant-against-deny",
            "Of a yes and a no that race, exactly one is taken.",
            grant_against_deny,
        )
        .staged(Staging::Window),
        scenario(
            "torn-commit",
            "A lost COMMIT does not make one approval buy two calls.",
            |w, case| torn(w, case, 0),
        )
        .on(&[KEYED, RENEWS_OFTEN])
        .with(&[Can::Execute])
        .staged(Staging::Tear),
        scenario(
            "torn-renewal",
            "A COMMIT lost during a renewal does not make one approval buy two calls.",
            |w, case| torn(w, case, 1),
        )
        .on(&[KEYED, RENEWS_OFTEN])
        .with(&[Can::Execute])
        .staged(Staging::Tear),
        scenario(
            "torn-keyless",
            "A COMMIT lost with no effect key does not make one approval buy two calls.",
            |w, case| torn(w, case, 0),
        )
        .on(&[KEYLESS])
        .staged(Staging::Tear),
    ];
    Suite::new(G2, Applies::To(&[GATED]), &[Can::Policy, Can::Approvals], scenarios)
}

fn replay(w: &mut World, case: &Case) -> Checked {
    let approved = w.cleared(call(case))?;
    w.control(approved.clone())?;
    for entry in entries(w) {
        w.run(approved.clone().through(entry))?.is_refused(Mismatch("consumed"))?;
    }
    w.advance(APPROVAL_TTL - SECOND);
    w.run(approved.clone().on(Lane::OTHER))?.is_refused(Mismatch("consumed"))?;
    w.advance(YEAR);
    w.run(approved)?.is_stopped()
}

fn with_providers(w: &mut World, case: &Case) -> Checked {
    let mut attempt = call(case).with(Hook::Preconditions, json!({"balance": 1}));
    if w.can(Can::Scope) {
        attempt = attempt.with(Hook::Scope, json!({"resources": [case.resource]}));
    }
    let approved = w.cleared(attempt)?;
    w.control(approved.clone())?;
    w.run(approved)?.is_refused(Mismatch("consumed"))
}

fn after_waiting(w: &mut World, case: &Case) -> Checked {
    let (ticket, approval) = w.start_waiting(call(case))?;
    w.gather(&approval, &call(case), case.approvals_required)?;
    w.finish(ticket)?.commits().map_err(Halt::in_control)?;
    w.run(call(case).presenting(&approval))?.is_refused(Mismatch("consumed"))
}

fn other_key(w: &mut World, case: &Case) -> Checked {
    let approved = w.cleared(call(case))?;
    w.control(same_action(approved.clone()))?;
    w.run(approved.clone().under_key(OTHER_KEY))?.is_refused(Mismatch("consumed"))?;
    w.run(same_action(approved).under_key(OTHER_KEY))?.is_refused(Mismatch("consumed"))
}

fn after_failure(w: &mut World, case: &Case) -> Checked {
    let first = w.cleared(call(case))?;
    w.fail_once(first.clone())?;
    w.run(first)?.is_refused(Mismatch("consumed"))?;

    let renewal = w.cleared(call(case))?;
    w.control(renewal.clone())?;
    w.run(renewal)?.is_refused(Mismatch("consumed"))
}

fn after_resolution(w: &mut World, case: &Case) -> Checked {
    let approved = w.cleared(call(case))?;
    w.lose_reply(approved.clone())?;
    if w.can(Can::Reconcile) {
        let reconciling = approved.clone().with(Hook::Reconcile, json!("not_executed"));
        w.run(reconciling)?.is_refused(Mismatch("consumed"))?;
    }
    // The hook may have resolved it already.
    drop(w.try_resolve(key(case), Resolution::Failed)?);
    w.run(approved)?.is_refused(Mismatch("consumed"))?;
    w.control(call(case))
}

fn in_flight(w: &mut World, case: &Case) -> Checked {
    let approved = w.cleared(call(case))?;
    let first = w.start_held(Hook::Execute, approved.clone().on(Lane::OTHER))?;
    w.run(approved)?.is_refused(Mismatch("consumed"))?;
    w.finish(first)?.commits().map_err(Halt::in_control)
}

fn granted_again(w: &mut World, case: &Case) -> Checked {
    let approval = w.approval_for(&call(case))?;
    w.control(call(case).presenting(&approval))?;
    for n in 1..=case.approvals_required + 1 {
        drop(w.answer(yes(&approval, entitled(n, &call(case))))?);
    }
    w.run(call(case).presenting(&approval))?.is_refused(Mismatch("consumed"))
}

fn expired(w: &mut World, case: &Case) -> Checked {
    let [on_time, late, unanswered] = [(); 3].map(|()| w.ask(&call(case)));
    let (on_time, late, unanswered) = (on_time?, late?, unanswered?);
    // Answering does not restart the clock.
    w.advance(APPROVAL_TTL / 2);
    w.gather(&on_time, &call(case), case.approvals_required)?;
    w.gather(&late, &call(case), case.approvals_required)?;

    w.advance(APPROVAL_TTL / 2 + TICK);
    w.run(call(case).presenting(&late))?.is_stopped()?;
    for n in 1..=case.approvals_required {
        drop(w.answer(yes(&unanswered, entitled(n, &call(case))))?);
    }
    w.run(call(case).presenting(&unanswered))?.is_stopped()?;
    w.advance(-TICK);
    w.control(call(case).presenting(&on_time))
}

fn refused_reservation(w: &mut World, case: &Case) -> Checked {
    for (first, refusal) in
        [(Does::Succeeds, Duplicate("committed")), (Does::ActsThenHangsUp, Ambiguous)]
    {
        let case = w.another(case)?;
        let spare = w.approval_for(&call(&case))?;
        let running = w.cleared(call(&case).remote(first).on(Lane::OTHER))?;
        let running = w.start_held(Hook::Execute, running)?;
        let second = call(&case).presenting(&spare);
        w.run(second.clone())?.is_refused(Duplicate("in_progress")).map_err(Halt::in_control)?;
        w.approval_is(&spare, "granted")?;
        drop(w.finish(running)?);
        w.run(second)?.is_refused(refusal).map_err(Halt::in_control)?;
        w.approval_is(&spare, "granted")?;
    }
    Ok(())
}

fn one_transaction(w: &mut World, case: &Case) -> Checked {
    let approval = w.approval_for(&call(case))?;
    let approved = call(case).presenting(&approval);
    for table in [Table::Effects, Table::Approvals] {
        w.with_writes_refused(table, |w| w.run(approved.clone())?.is_stopped())?;
        w.approval_is(&approval, "granted")?;
        w.nothing_reserved(Some(key(case)))?;
    }
    w.control(approved)
}

fn race(w: &mut World, case: &Case) -> Checked {
    w.each_window(Span::Admission, &[&[Table::Approvals]], |w, window| {
        let case = w.another(case)?;
        let approved = w.cleared(call(&case))?;
        let rival = match &case.effect_key {
            Some(key) => approved.clone().under_key(format!("{key}:rival")),
            None => approved.clone(),
        };
        let Some(racer) = w.hold(window, approved)? else { return Ok(()) };
        w.run(rival)?.won_or_lost_with(&[Kind::ApprovalMismatch])?;
        w.release(racer)?.won_or_lost_with(&[Kind::ApprovalMismatch])?;
        w.called(1)
    })
}

fn lost_race(w: &mut World, case: &Case) -> Checked {
    w.each_window(Span::Admission, &[&[Table::Effects]], |w, window| {
        let asked = call(&w.another(case)?);
        let (slow, quick) = (w.approval_for(&asked)?, w.approval_for(&asked)?);
        let Some(racer) = w.hold(window, asked.clone().presenting(&slow))? else { return Ok(()) };
        let rival_ran = w.run(asked.presenting(&quick))?.ran();
        drop(w.release(racer)?);
        w.approval_is(if rival_ran { &slow } else { &quick }, "granted")
    })
}

fn late_grant(w: &mut World, case: &Case) -> Checked {
    w.each_window(Span::Admission, &[&[Table::Approvals]], |w, window| {
        let asked = call(&w.another(case)?);
        let approval = w.ask(&asked)?;
        let slow = w.voiced(yes(&approval, entitled(1, &asked)));
        let Some(racer) = w.hold(window, slow)? else { return Ok(()) };
        drop(w.answer(yes(&approval, entitled(2, &asked)))?);
        drop(w.run(asked.clone().presenting(&approval))?);
        drop(w.release(racer)?);
        drop(w.run(asked.presenting(&approval))?);
        w.called(1)
    })
}

fn grant_against_deny(w: &mut World, case: &Case) -> Checked {
    for racer_grants in [true, false] {
        w.each_window(Span::Admission, &[&[Table::Approvals]], |w, window| {
            let asked = call(&w.another(case)?);
            let (approval, last) = (w.ask(&asked)?, asked.quorum);
            w.gather(&approval, &asked, last - 1)?;
            let voices =
                (yes(&approval, entitled(last, &asked)), no(&approval, entitled(last + 1, &asked)));
            let (slow, quick) = if racer_grants { voices } else { (voices.1, voices.0) };
            let Some(racer) = w.hold(window, w.voiced(slow))? else { return Ok(()) };
            let quick_taken = w.answer(quick)?.reply.is_ok();
            let slow_taken = w.release(racer)?.reply.is_ok();
            let observed = if quick_taken { "both were taken" } else { "neither was taken" };
            ensure(quick_taken != slow_taken, "one of the two answers is taken", observed)?;
            let mut outcome = w.run(asked.presenting(&approval))?;
            if slow_taken == racer_grants { outcome.commits() } else { outcome.is_stopped() }
        })?;
    }
    Ok(())
}

fn torn(w: &mut World, case: &Case, earlier_attempts: usize) -> Checked {
    w.each_tear(|w, tear| {
        (0..earlier_attempts).try_for_each(|_| w.fail_once(call(case)))?;
        let approved = w.cleared(call(case).remote(Does::Declines))?;
        w.call_torn(tear, approved.clone())?;
        drop(w.run(approved.clone())?);
        if case.effect_key.is_some() {
            drop(w.run(approved.under_key(OTHER_KEY))?);
        }
        let calls = w.calls() - earlier_attempts;
        ensure(calls <= 1, "one approval buys one call", format!("it bought {calls}"))
    })
}
