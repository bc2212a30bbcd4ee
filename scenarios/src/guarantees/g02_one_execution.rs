//! G2: one approval buys one execution.

use super::one_process::{self, Way};
use super::prelude::*;
use super::{outages, pending, volume};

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
            .using(StoreFeature::ForcedRace),
        scenario(
            "keyless-race",
            "Two processes that present one approval with no effect key make one call.",
            race,
        )
        .on(&[KEYLESS])
        .using(StoreFeature::ForcedRace),
        scenario("lost-race", "The loser of a race for a key keeps its approval.", lost_race)
            .on(&[KEYED])
            .using(StoreFeature::ForcedRace),
        scenario(
            "late-grant",
            "A yes that was slow to be written does not revive a used approval.",
            late_grant,
        )
        .on(&[KEYLESS, ONE_APPROVER])
        .using(StoreFeature::ForcedRace),
        scenario(
            "grant-against-deny",
            "Of a yes and a no that race, exactly one is taken.",
            grant_against_deny,
        )
        .using(StoreFeature::ForcedRace),
        scenario(
            "torn-commit",
            "A lost COMMIT does not make one approval buy two calls.",
            |t, case| torn(t, case, 0),
        )
        .on(&[KEYED, RENEWS_OFTEN])
        .with(&[Can::Execute])
        .using(StoreFeature::TornConnection),
        scenario(
            "torn-renewal",
            "A COMMIT lost during a renewal does not make one approval buy two calls.",
            |t, case| torn(t, case, 1),
        )
        .on(&[KEYED, RENEWS_OFTEN])
        .with(&[Can::Execute])
        .using(StoreFeature::TornConnection),
        scenario(
            "torn-keyless",
            "A COMMIT lost with no effect key does not make one approval buy two calls.",
            |t, case| torn(t, case, 0),
        )
        .on(&[KEYLESS])
        .using(StoreFeature::TornConnection),
        one_process::spent_approval(Way::Beside),
        one_process::spent_approval(Way::Inside),
        scenario(
            "one-yes",
            "With no effect key, one yes buys one execution, however many are pending.",
            pending::one_yes,
        )
        .on(&[KEYLESS]),
        scenario(
            "store-failure",
            "While the store fails, an approval is not used twice, nor used and left unspent.",
            outages::spent,
        )
        .with(&[Can::StoreFormat]),
        scenario("after-many", "A used approval is still refused after many others.", |t, case| {
            volume::used_approval(t, case, volume::MANY)
        }),
        scenario(
            "after-thousands",
            "A used approval is still refused after thousands of other approved calls.",
            |t, case| volume::used_approval(t, case, volume::THOUSANDS),
        )
        .only_when_exploring(),
    ];
    Suite::new(G2, Applies::To(&[GATED]), &[Can::Policy, Can::Approvals], scenarios)
}

fn replay(t: &mut Trial, case: &Case) -> Checked {
    let approved = t.cleared(call(case))?;
    t.control(approved.clone())?;
    for entry in entries(t) {
        t.run(approved.clone().through(entry))?.is_refused(Mismatch("consumed"))?;
    }
    t.advance_if_injected(APPROVAL_TTL - SECOND)?;
    t.run(approved.clone().on(Worker::SECOND))?.is_refused(Mismatch("consumed"))?;
    t.advance_if_injected(YEAR)?;
    t.run(approved)?.is_stopped()
}

fn with_providers(t: &mut Trial, case: &Case) -> Checked {
    let mut attempt = call(case).with(Hook::Preconditions, json!({"balance": 1}));
    if t.can(Can::Scope) {
        attempt = attempt.with(Hook::Scope, json!({"resources": [case.resource]}));
    }
    let approved = t.cleared(attempt)?;
    t.control(approved.clone())?;
    t.run(approved)?.is_refused(Mismatch("consumed"))
}

fn after_waiting(t: &mut Trial, case: &Case) -> Checked {
    let (step, approval) = t.start_waiting(call(case))?;
    t.gather(&approval, &call(case), case.approvals_required)?;
    t.finish(step)?.commits().map_err(NotPassed::in_control)?;
    t.run(call(case).presenting(&approval))?.is_refused(Mismatch("consumed"))
}

fn other_key(t: &mut Trial, case: &Case) -> Checked {
    let approved = t.cleared(call(case))?;
    t.control(same_action(approved.clone()))?;
    t.run(approved.clone().under_key(OTHER_KEY))?.is_refused(Mismatch("consumed"))?;
    t.run(same_action(approved).under_key(OTHER_KEY))?.is_refused(Mismatch("consumed"))
}

fn after_failure(t: &mut Trial, case: &Case) -> Checked {
    let first = t.cleared(call(case))?;
    t.fail_once(first.clone())?;
    t.run(first)?.is_refused(Mismatch("consumed"))?;

    let renewal = t.cleared(call(case))?;
    t.control(renewal.clone())?;
    t.run(renewal)?.is_refused(Mismatch("consumed"))
}

fn after_resolution(t: &mut Trial, case: &Case) -> Checked {
    let approved = t.cleared(call(case))?;
    t.lose_reply(approved.clone())?;
    if t.can(Can::Reconcile) {
        let reconciling = approved.clone().with(Hook::Reconcile, json!("not_executed"));
        t.run(reconciling)?.is_refused(Mismatch("consumed"))?;
    }
    // The hook may have resolved it already.
    drop(t.try_resolve(key(case), Resolution::Failed)?);
    t.run(approved)?.is_refused(Mismatch("consumed"))?;
    t.control(call(case))
}

fn in_flight(t: &mut Trial, case: &Case) -> Checked {
    let approved = t.cleared(call(case))?;
    let first = t.start_held(Hook::Execute, approved.clone().on(Worker::SECOND))?;
    t.run(approved)?.is_refused(Mismatch("consumed"))?;
    t.finish(first)?.commits().map_err(NotPassed::in_control)
}

fn granted_again(t: &mut Trial, case: &Case) -> Checked {
    let approval = t.approval_for(&call(case))?;
    t.control(call(case).presenting(&approval))?;
    for n in 1..=case.approvals_required + 1 {
        drop(t.answer(yes(&approval, entitled(n, &call(case))))?);
    }
    t.run(call(case).presenting(&approval))?.is_refused(Mismatch("consumed"))
}

fn expired(t: &mut Trial, case: &Case) -> Checked {
    let [on_time, late, unanswered] = [(); 3].map(|()| t.ask(&call(case)));
    let (on_time, late, unanswered) = (on_time?, late?, unanswered?);
    // Answering does not restart the clock.
    t.advance(APPROVAL_TTL / 2)?;
    t.gather(&on_time, &call(case), case.approvals_required)?;
    t.gather(&late, &call(case), case.approvals_required)?;

    t.advance(APPROVAL_TTL / 2 + TICK)?;
    t.run(call(case).presenting(&late))?.is_stopped()?;
    for n in 1..=case.approvals_required {
        drop(t.answer(yes(&unanswered, entitled(n, &call(case))))?);
    }
    t.run(call(case).presenting(&unanswered))?.is_stopped()?;
    t.advance(-TICK)?;
    t.control(call(case).presenting(&on_time))
}

fn refused_reservation(t: &mut Trial, case: &Case) -> Checked {
    for (first, refusal) in
        [(Does::Succeeds, Duplicate("committed")), (Does::ActsThenHangsUp, Ambiguous)]
    {
        let case = t.another(case)?;
        let spare = t.approval_for(&call(&case))?;
        let running = t.cleared(call(&case).remote(first).on(Worker::SECOND))?;
        let running = t.start_held(Hook::Execute, running)?;
        let second = call(&case).presenting(&spare);
        t.run(second.clone())?
            .is_refused(Duplicate("in_progress"))
            .map_err(NotPassed::in_control)?;
        t.records().approval_is(&spare, "granted")?;
        drop(t.finish(running)?);
        t.run(second)?.is_refused(refusal).map_err(NotPassed::in_control)?;
        t.records().approval_is(&spare, "granted")?;
    }
    Ok(())
}

fn one_transaction(t: &mut Trial, case: &Case) -> Checked {
    let approval = t.approval_for(&call(case))?;
    let approved = call(case).presenting(&approval);
    for table in [Table::Effects, Table::Approvals] {
        t.is_stopped_without_writes_to(table, approved.clone())?;
        t.records().approval_is(&approval, "granted")?;
        t.records().nothing_reserved(Some(key(case)))?;
    }
    t.control(approved)
}

fn race(t: &mut Trial, case: &Case) -> Checked {
    t.each_window(Span::Admission, &[Table::Approvals], |t, window| {
        let case = t.another(case)?;
        let approved = t.cleared(call(&case))?;
        let rival = match &case.effect_key {
            Some(key) => approved.clone().under_key(format!("{key}:rival")),
            None => approved.clone(),
        };
        let Some(racer) = t.hold(window, approved)? else { return Ok(()) };
        t.run(rival)?.won_or_lost_with(Kind::ApprovalMismatch)?;
        t.release(racer)?.won_or_lost_with(Kind::ApprovalMismatch)?;
        t.called(1)
    })
}

fn lost_race(t: &mut Trial, case: &Case) -> Checked {
    let has_records = t.can(Can::Records);
    if !has_records {
        t.sandbox.shared().require(Can::Execute)?;
    }
    t.each_window(Span::Admission, &[Table::Effects], |t, window| {
        let case = t.another(case)?;
        let asked = call(&case);
        let (slow, quick) = (t.approval_for(&asked)?, t.approval_for(&asked)?);
        let Some(racer) = t.hold(window, asked.clone().presenting(&slow))? else { return Ok(()) };
        let rival_ran = t.run(asked.clone().presenting(&quick))?.ran();
        drop(t.release(racer)?);
        let losers = if rival_ran { &slow } else { &quick };
        if has_records {
            return t.records().approval_is(losers, "granted");
        }
        // With no records to read, an approval shows that it is unspent by being spent.
        let elsewhere = asked.presenting(losers).under_key(format!("{}:loser", key(&case)));
        let mut outcome = t.run(elsewhere)?;
        outcome.check("the loser's approval is still good", outcome.reason() != Some("consumed"))
    })
}

fn late_grant(t: &mut Trial, case: &Case) -> Checked {
    t.each_window(Span::Admission, &[Table::Approvals], |t, window| {
        let asked = call(&t.another(case)?);
        let approval = t.ask(&asked)?;
        let slow = t.voiced(yes(&approval, entitled(1, &asked)));
        let Some(racer) = t.hold(window, slow)? else { return Ok(()) };
        drop(t.answer(yes(&approval, entitled(2, &asked)))?);
        drop(t.run(asked.clone().presenting(&approval))?);
        drop(t.release(racer)?);
        drop(t.run(asked.presenting(&approval))?);
        t.called(1)
    })
}

fn grant_against_deny(t: &mut Trial, case: &Case) -> Checked {
    for racer_grants in [true, false] {
        t.each_window(Span::Admission, &[Table::Approvals], |t, window| {
            let asked = call(&t.another(case)?);
            let (approval, last) = (t.ask(&asked)?, asked.quorum);
            t.gather(&approval, &asked, last - 1)?;
            let voices =
                (yes(&approval, entitled(last, &asked)), no(&approval, entitled(last + 1, &asked)));
            let (slow, quick) = if racer_grants { voices } else { (voices.1, voices.0) };
            let Some(racer) = t.hold(window, t.voiced(slow))? else { return Ok(()) };
            let quick_taken = t.answer(quick)?.is_ok();
            let slow_taken = t.release(racer)?.is_ok();
            let observed = if quick_taken { "both were taken" } else { "neither was taken" };
            t.expect(quick_taken != slow_taken, "one of the two answers is taken", observed)?;
            let mut outcome = t.run(asked.presenting(&approval))?;
            if slow_taken == racer_grants { outcome.commits() } else { outcome.is_stopped() }
        })?;
    }
    Ok(())
}

fn torn(t: &mut Trial, case: &Case, earlier_attempts: usize) -> Checked {
    t.each_tear(|t, plan| {
        (0..earlier_attempts).try_for_each(|_| t.fail_once(call(case)))?;
        let approved = t.cleared(call(case).remote(Does::Declines))?;
        t.call_torn(plan, approved.clone())?;
        drop(t.run(approved.clone())?);
        t.sandbox.deliver_late_write()?;
        if case.effect_key.is_some() {
            drop(t.run(approved.under_key(OTHER_KEY))?);
        }
        t.called_at_most(earlier_attempts + 1)
    })
}
