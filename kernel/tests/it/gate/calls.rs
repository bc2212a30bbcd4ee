//! What the recorded traces do not reach.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use ctrlrun_kernel::identity::{IdentityContext, IdentityError};
use ctrlrun_kernel::store::*;
use ctrlrun_kernel::*;
use serde_json::json;

use super::{Backend, builder, call, gate, run, spend, state};

const PAST_THE_LEASE: Duration = Duration::from_secs(301);

fn rig() -> (Gate, Arc<ManualClock>, Backend) {
    let backend = Backend::sqlite();
    let (gate, clock) = gate(backend.store());
    (gate, clock, backend)
}

fn reason<T: std::fmt::Debug>(result: Result<T, Error>) -> Reason {
    result.unwrap_err().reason().unwrap()
}

fn suspend(gate: &Gate, call: Call, continuation: &str) -> Error {
    gate.call_blocking::<()>(call, |_| Err(Suspended::new(continuation).into())).unwrap_err()
}

fn resume(gate: &Gate, continuation: &str) -> Result<Executed<()>, Error> {
    block_on(gate.resume(continuation, |_| async { Ok(()) }))
}

/// Lets a key's lease lapse, has that noticed, and declares the attempt failed.
fn write_off(gate: &Gate, clock: &ManualClock, key: &str) {
    clock.advance(PAST_THE_LEASE);
    assert_eq!(reason(block_on(gate.reserve(key))), Reason::Ambiguous);
    block_on(gate.operator().resolve(key, Resolution::Failed, "ops")).unwrap();
}

/// The traces reach the rest, and fail if they no longer do.
pub fn reasons_beyond_the_traces() -> Vec<Reason> {
    let (gate, _, _backend) = rig();
    let pinned = reason(run(&gate, call("pinned", "k")));
    let receipt =
        gate.records().all::<ReceiptRow>(&Filter::default()).unwrap()[0].document().unwrap();
    assert_eq!(
        (&receipt["result"], &receipt["decision_reason"]),
        (&json!("denied"), &json!("upstream_unverified"))
    );
    vec![
        pinned,
        super::hops::swapped(),
        super::limits::too_large(),
        super::outcomes::stalled(),
        super::outcomes::overtaken(),
    ]
}

#[test]
fn a_panic_leaves_the_effect_ambiguous_and_a_panicking_provider_refuses() {
    let (gate, _, _backend) = rig();
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        gate.call_blocking::<()>(call("pay", "k"), |_| panic!("boom"))
    }));
    assert!(panicked.is_err());
    assert_eq!(state(&gate, "k"), "ambiguous");
    assert_eq!(
        reason(run(&gate, call("pay", "s").scope(|_| async { panic!("boom") }))),
        Reason::ScopeUnavailable
    );
}

#[test]
fn a_nested_call_keeps_its_context_and_its_failure_to_itself() {
    let (gate, _, _backend) = rig();
    let outer = gate.call_blocking::<()>(call("pay", "outer").task("outer"), |_| {
        let token = idempotency_token()?;
        let inner = gate.call_blocking::<()>(spend(1, "inner").task("inner"), |_| {
            assert_ne!(idempotency_token()?, token);
            Err(NotExecuted::new("declined").into())
        });
        Err(inner.unwrap_err().into())
    });
    assert_eq!(outer.unwrap_err().kind(), ErrorKind::Executor);
    assert_eq!([state(&gate, "inner"), state(&gate, "outer")], ["failed", "ambiguous"]);
    let receipt =
        gate.records().all::<ReceiptRow>(&Filter::default()).unwrap()[1].document().unwrap();
    assert_eq!((&receipt["task"], &receipt["budget_charges"]), (&json!("outer"), &json!([])));
}

#[test]
fn a_call_that_waits_for_approval_keeps_its_task_and_scope() {
    let (gate, _, _backend) = rig();
    let waiting = |resource: &str, answer: Answer| {
        let operator = gate.operator().clone();
        let notify = move |id: String| {
            let (operator, answer) = (operator.clone(), answer.clone());
            std::thread::spawn(move || block_on(operator.answer(&id, answer)).unwrap());
            async { Ok(()) }
        };
        let call = call("refund", resource).resource(resource).task("t").wait_for_approval(notify);
        gate.call_blocking(call.scope(|_| async { Ok(json!({"resources": ["mine:*"]})) }), |_| {
            Ok(())
        })
    };
    assert_eq!(waiting("mine:1", Answer::grant("ann")).unwrap().receipt.task.as_deref(), Some("t"));
    assert_eq!(reason(waiting("theirs:1", Answer::grant("ann"))), Reason::OutOfScope);
    assert_eq!(reason(waiting("mine:2", Answer::deny("ann"))), Reason::ApprovalDenied);
}

#[test]
fn a_late_success_restores_its_charge_for_every_gate() {
    let backend = Backend::sqlite();
    let store = backend.store();
    let ((slow, clock), (other, other_clock)) = (gate(store.clone()), gate(store));
    let late = slow.call_blocking(spend(8, "late"), |_| {
        write_off(&slow, &clock, "late");
        other_clock.set(clock.now());
        // The other gate sums the budget while the charge is released.
        Ok(run(&other, spend(1, "meanwhile"))?)
    });
    assert_eq!((reason(late), state(&slow, "late")), (Reason::Ambiguous, "ambiguous"));
    assert_eq!(reason(run(&other, spend(2, "over"))), Reason::BudgetExhausted);
    run(&other, spend(1, "fits")).unwrap();
}

#[test]
fn an_earlier_attempt_cannot_touch_a_later_one_with_the_same_action_id() {
    let (gate, clock, _backend) = rig();
    let action = Action::new("pay", Default::default(), Principal::new("bot"), None, "production");
    let same = |key| Call::of(action.clone()).effect_key(key);

    suspend(&gate, same("a"), "first");
    write_off(&gate, &clock, "a");
    let second =
        gate.call_blocking(same("a"), |_| Ok(resume(&gate, "first").unwrap_err().kind().as_str()));
    assert_eq!(second.unwrap().value, "InvalidArgument");

    let first = gate.call_blocking::<()>(same("b"), |_| {
        write_off(&gate, &clock, "b");
        suspend(&gate, same("b"), "second");
        Err(NotExecuted::new("declined").into())
    });
    assert_eq!((reason(first), state(&gate, "b")), (Reason::InProgress, "executing"));
}

#[test]
fn a_hook_resolves_only_the_attempt_that_it_was_asked_about() {
    let (gate, _, _backend) = rig();
    let time_out = |gate: &Gate| {
        gate.call_blocking::<()>(call("pay", "k"), |_| Err("timeout".into())).unwrap_err()
    };
    time_out(&gate);
    let rival = gate.clone();
    let stale = move |_| {
        block_on(rival.operator().resolve("k", Resolution::Failed, "ops")).unwrap();
        time_out(&rival);
        async { Ok(Finding::NotExecuted) }
    };
    assert_eq!(reason(run(&gate, call("pay", "k").reconcile(stale))), Reason::Ambiguous);
}

#[test]
fn suspending_keeps_a_longer_lease_and_takes_only_a_usable_continuation() {
    let (gate, clock, _backend) = rig();
    suspend(&gate, call("pay", "long").lease(Duration::from_secs(3600)), "c");
    assert_eq!(suspend(&gate, call("pay", "twin"), "c").kind(), ErrorKind::Executor);
    clock.advance(PAST_THE_LEASE);
    resume(&gate, "c").unwrap();

    assert_eq!(suspend(&gate, call("pay", "accent"), "é").kind(), ErrorKind::Executor);
    assert_eq!(state(&gate, "accent"), "ambiguous");
}

#[test]
fn a_revocation_stops_a_suspension_and_a_resumption() {
    let (gate, _, _backend) = rig();
    let grant = Grant::from_yaml(
        "{subject: {agent: kid}, actions: [pay], expires_at: '2031-01-01T00:00:00Z'}",
    )
    .unwrap();
    let child = block_on(gate.delegate("free", &grant, &Principal::new("bot"))).unwrap();
    let as_kid = |key| call("pay", key).principal(Principal::new("kid"));
    let revoked = Reason::Authority(AuthorityReason::Revoked);
    assert_eq!(
        reason(run(&gate, as_kid("h").hop("dlg_absent"))),
        Reason::Authority(AuthorityReason::Hop)
    );

    suspend(&gate, as_kid("paused").hop(&child.id), "c");
    let pausing = gate.call_blocking::<()>(as_kid("pausing"), |_| {
        assert!(block_on(gate.revoke(&child.id, "ops"))?);
        Err(Suspended::new("d").into())
    });
    let Err(Error::Ambiguous(why)) = pausing else { panic!("{pausing:?}") };
    assert_eq!(why.downcast_ref().and_then(Error::reason), Some(revoked));
    assert_eq!(reason(resume(&gate, "c")), revoked);
    assert_eq!([state(&gate, "pausing"), state(&gate, "paused")], ["ambiguous"; 2]);
}

#[test]
fn a_call_loads_only_its_task_s_delegations_but_is_refused_in_view_of_all() {
    for backend in [Some(Backend::sqlite()), Backend::postgres()].into_iter().flatten() {
        let store = backend.store();
        let (gate, _) = gate(store.clone());
        let [first, _, third] = ["t:1", "t:2", "t:3"].map(|task| {
            let grant = format!("{{subject: {{agent: kid}}, actions: [pay], tasks: ['{task}'], expires_at: '2031-01-01T00:00:00Z'}}");
            block_on(gate.delegate("free", &Grant::from_yaml(&grant).unwrap(), &Principal::new("bot"))).unwrap()
        });
        let wanted = Wanted {
            delegations_of: vec!["kid".into()],
            only_tasks: Some(vec!["t:1".into()]),
            ..Wanted::default()
        };
        assert_eq!(store.read(&wanted).unwrap().delegations, [first]);

        let serve =
            |task: &str| run(&gate, call("pay", task).principal(Principal::new("kid")).task(task));
        serve("t:2").unwrap();
        assert_eq!(reason(serve("t:4")), Reason::Authority(AuthorityReason::Task));
        block_on(gate.revoke(&third.id, "ops")).unwrap();
        assert_eq!(reason(serve("t:3")), Reason::Authority(AuthorityReason::Revoked));
    }
}

#[test]
fn a_policy_that_allows_its_own_change_still_needs_an_approval() {
    let (gate, _, _backend) = rig();
    let proposal = block_on(gate.propose_policy(gate.policy(), Principal::new("bot"), None));
    assert_eq!(proposal.unwrap_err().kind(), ErrorKind::ApprovalRequired);
}

#[test]
fn the_identity_provider_outranks_the_caller() {
    let backend = Backend::sqlite();
    let provider = |context: &IdentityContext| match context.header("authorization") {
        Some("good") => Ok(Some(Principal::new("bot").with_user("verified"))),
        Some(_) => Err(IdentityError::new("refused")),
        None => Ok(None),
    };
    let gate = builder(backend.store()).identity(Arc::new(provider)).build().unwrap();
    assert_eq!(
        run(&gate, call("pay", "k").header("Authorization", "bad")).unwrap_err().kind(),
        ErrorKind::Identity
    );
    assert_eq!(reason(run(&gate, call("pay", "k"))), Reason::NoPrincipal);
    assert_eq!(gate.records().all::<Event>(&Filter::default()), Ok(Vec::new()));
    let who = gate.call_blocking(call("pay", "k").header("Authorization", "good"), |it| {
        Ok(it.principal.user.clone())
    });
    assert_eq!(who.unwrap().value.as_deref(), Some("verified"));
}

#[test]
fn a_malformed_request_is_refused_before_anything_is_written() {
    let (gate, _, backend) = rig();
    let bot = || Principal::new("bot");
    let calls = [
        call("pay", "a\0b"),
        call("pay", &"k".repeat(2049)),
        call("pay", "k").approval("a\0"),
        call("pay", "k").lease(Duration::ZERO),
        call("pay", "k").reconcile_eagerly(),
        call("pay", "k").principal(Principal::new("")),
        Call::new("pay", json!([1])).principal(bot()),
        Call::new("pay", json!({"amount": 1.5})).principal(bot()),
    ];
    let mut errors = Vec::from(calls.map(|call| run(&gate, call).unwrap_err()));
    errors.extend([
        block_on(gate.operator().answer("a", Answer::grant("ann\u{202e}"))).unwrap_err(),
        block_on(gate.operator().resolve("k", Resolution::Failed, "")).unwrap_err(),
        block_on(gate.revoke("free", "ops")).unwrap_err(),
        builder(backend.store()).approval_ttl(Duration::ZERO).build().unwrap_err(),
        builder(backend.store()).skew_threshold(PAST_THE_LEASE).build().unwrap_err(),
    ]);
    assert!(errors.iter().all(|error| matches!(error, Error::InvalidArgument(_))), "{errors:?}");
    assert_eq!(gate.records().all::<Event>(&Filter::default()), Ok(Vec::new()));
    run(&gate, call("pay", &"k".repeat(2048)).lease(Duration::MAX)).unwrap();
}

#[test]
fn the_events_name_the_grant_that_decides_once_a_hook_has_been_asked() {
    let (gate, _, _backend) = rig();
    let grant = "{subject: {agent: kid}, actions: [pay], expires_at: '2031-01-01T00:00:00Z'}";
    let (grant, bot) = (Grant::from_yaml(grant).unwrap(), Principal::new("bot"));
    let as_kid = call("pay", "k").principal(Principal::new("kid"));
    let first = block_on(gate.delegate("free", &grant, &bot)).unwrap().id;
    gate.call_blocking::<()>(as_kid.clone(), |_| Err("lost".into())).unwrap_err();
    let operator = gate.clone();
    let replace_grant = move |_| {
        let (gate, first, grant, bot) =
            (operator.clone(), first.clone(), grant.clone(), bot.clone());
        async move {
            gate.revoke(&first, "ops").await?;
            gate.delegate("free", &grant, &bot).await?;
            Ok(Finding::NotExecuted)
        }
    };
    let receipt = gate.call_blocking(as_kid.reconcile(replace_grant), |_| Ok(())).unwrap().receipt;
    let events = gate.records().all::<Event>(&Filter::default()).unwrap();
    let last = events.iter().rfind(|it| it.kind == EventKind::AuthorityResolved).unwrap();
    assert_eq!(last.data()["grant_id"].as_str(), receipt.authority_grant_id.as_deref());
}
