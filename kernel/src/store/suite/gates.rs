//! Cases in which several gates, each with its own writer, share a store.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use serde_json::json;

use crate::store::{ApprovalStatus, Filter, LedgerRow, Store};
use crate::{
    Answer, BoxError, Call, Error, Executed, Gate, NotExecuted, Policy, Principal, Reason, Records,
    Suspended, block_on,
};

const RACERS: usize = 8;

const POLICY: &str = "
schema: ctrlrun.policy/v8
actions:
  pay: {decision: allow}
  refund: {decision: approve}
  wire: {decision: approve, approvals_required: 8}
authority:
  grants:
    - {id: free, subject: {agent: bot}, actions: ['*']}
    - {id: capped, subject: {agent: spender}, actions: ['*'], budgets: [{metric: amount, limit: 70, window: P1D}]}
";

fn gate(store: &Arc<dyn Store>) -> Gate {
    let policy = Policy::from_yaml(POLICY).expect("the policy loads");
    Gate::builder(policy, store.clone())
        .approver_identity("roles")
        .build()
        .expect("the gate starts")
}

fn call(agent: &str, name: &str, key: impl Into<String>) -> Call {
    Call::new(name, json!({"amount": 7})).principal(Principal::new(agent)).effect_key(key)
}

/// Runs one racer on each gate, and then checks the chain that they wrote.
fn race(store: &Arc<dyn Store>, racer: impl Fn(&Gate, usize) + Sync) {
    let (gates, start): (Vec<_>, _) =
        ((0..RACERS).map(|_| gate(store)).collect(), Barrier::new(RACERS));
    std::thread::scope(|scope| {
        for (number, gate) in gates.iter().enumerate() {
            let (racer, start) = (&racer, &start);
            scope.spawn(move || {
                start.wait();
                racer(gate, number);
            });
        }
    });
    let chain = Records::new(store.clone()).check_chain().expect("the scan succeeds");
    assert!(chain.is_whole(), "{chain:?}");
}

fn commits_or_is_refused<T>(result: Result<Executed<T>, Error>, reasons: &[Reason]) {
    if let Err(error) = result {
        assert!(error.reason().is_some_and(|reason| reasons.contains(&reason)), "{error}");
    }
}

fn request(gate: &Gate, call: Call) -> String {
    match gate.call_blocking(call, |_| Ok(())) {
        Err(Error::ApprovalRequired { id, .. }) => id,
        other => panic!("expected a request for approval, got {other:?}"),
    }
}

fn grant(gate: &Gate, id: &str, person: usize) {
    let answer = Answer::grant("someone").verified(Principal::new(format!("person-{person}")));
    block_on(gate.operator().answer(id, answer)).expect("the answer is taken");
}

pub fn racers_run_each_key_once(store: &Arc<dyn Store>) {
    let first = gate(store);
    // Half the keys are new, and half are to be renewed.
    for key in 0..3 {
        let declined = first.call_blocking::<()>(call("bot", "pay", format!("k{key}")), |_| {
            Err(NotExecuted::new("no").into())
        });
        assert!(matches!(declined, Err(Error::Failed(_))));
    }
    let runs = [const { AtomicUsize::new(0) }; 6];
    race(store, |gate, _| {
        for (key, runs) in runs.iter().enumerate() {
            let result = gate.call_blocking(call("bot", "pay", format!("k{key}")), |_| {
                Ok(runs.fetch_add(1, SeqCst))
            });
            commits_or_is_refused(result, &[Reason::InProgress, Reason::Committed]);
        }
    });
    assert_eq!(runs.map(AtomicUsize::into_inner), [1; 6]);
    let chain = first.records().check_chain().expect("the scan succeeds");
    assert_eq!(chain.verified, 3 + 6 * RACERS as u64);
}

pub fn racers_spend_an_approval_once(store: &Arc<dyn Store>) {
    let first = gate(store);
    let ids = [(); 3].map(|()| request(&first, call("bot", "refund", "k")));
    ids.iter().for_each(|id| grant(&first, id, 0));
    let runs = AtomicUsize::new(0);
    race(store, |gate, racer| {
        for id in &ids {
            let presented = call("bot", "refund", format!("{id}/{racer}")).approval(id);
            let result = gate.call_blocking(presented, |_| Ok(runs.fetch_add(1, SeqCst)));
            commits_or_is_refused(result, &[Reason::ApprovalConsumed]);
        }
    });
    assert_eq!(runs.into_inner(), ids.len());
}

pub fn racing_voices_all_count(store: &Arc<dyn Store>) {
    let first = gate(store);
    let id = request(&first, call("bot", "wire", "k"));
    race(store, |gate, racer| grant(gate, &id, racer));
    let approval = first.records().approval(&id).expect("the read succeeds").expect("it exists");
    assert_eq!((approval.status, approval.approvers.len()), (ApprovalStatus::Granted, RACERS));
}

pub fn racers_cannot_overspend(store: &Arc<dyn Store>) {
    let runs = AtomicUsize::new(0);
    race(store, |gate, racer| {
        for round in 0..3 {
            let spend = call("spender", "pay", format!("{racer}/{round}"));
            let result = gate.call_blocking(spend, |_| Ok(runs.fetch_add(1, SeqCst)));
            commits_or_is_refused(result, &[Reason::BudgetExhausted]);
        }
    });
    let ledger = Records::new(store.clone()).all::<LedgerRow>(&Filter::default());
    assert_eq!((runs.into_inner(), ledger.map(|rows| rows.len())), (10, Ok(10)));
}

pub fn a_suspended_action_resumes_once(store: &Arc<dyn Store>) {
    let first = gate(store);
    let id = request(&first, call("spender", "refund", "k"));
    grant(&first, &id, 0);
    let approved = call("spender", "refund", "k").approval(&id).task("ticket:1");
    let paused = first.call_blocking::<()>(approved, |_| Err(Suspended::new("secret").into()));
    assert!(matches!(paused, Err(Error::Suspended(_))));
    let runs = AtomicUsize::new(0);
    race(store, |gate, _| {
        match block_on(
            gate.resume("secret", |_| async { Ok::<_, BoxError>(runs.fetch_add(1, SeqCst)) }),
        ) {
            Ok(Executed { receipt, .. }) => {
                assert_eq!(
                    (receipt.approval_id.as_ref(), receipt.task.as_deref()),
                    (Some(&id), Some("ticket:1"))
                );
                assert_eq!((receipt.budget_charges.len(), receipt.seq), (1, 1));
            }
            Err(error) => assert!(matches!(error, Error::InvalidArgument(_)), "{error}"),
        }
    });
    assert_eq!(runs.into_inner(), 1);
}
