//! Random operations on two gates that share a store, against a model that is too simple to be wrong.

use std::collections::HashMap;
use std::time::Duration;

use ctrlrun_kernel::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::{Backend, builder, state};

const LEASE: u64 = 300;
const TTL: u64 = 900;
const WINDOW: u64 = 3600;
const LIMIT: u32 = 10;

#[derive(Clone, Debug)]
enum Op {
    /// `ends` is the state that the executor leaves. `approval` picks among those granted.
    Call {
        key: u8,
        amount: u32,
        approval: Option<usize>,
        ends: &'static str,
    },
    Approve,
    Resolve {
        key: u8,
        failed: bool,
    },
    Wait(u64),
}

fn op() -> impl Strategy<Value = Op> {
    let ends =
        prop::sample::select(&["committed", "failed", "failed", "ambiguous", "executing"][..]);
    let call = (0..8u8, 0..7u32, prop::option::weighted(0.3, 0..8usize), ends);
    prop_oneof![
        6 => call.prop_map(|(key, amount, approval, ends)| Op::Call { key, amount, approval, ends }),
        1 => Just(Op::Approve),
        3 => (0..8u8, any::<bool>()).prop_map(|(key, failed)| Op::Resolve { key, failed }),
        2 => prop::sample::select(&[1, LEASE, TTL, WINDOW][..]).prop_map(Op::Wait),
    ]
}

#[derive(Clone, Copy)]
struct Attempt {
    state: &'static str,
    number: u32,
    at: u64,
    amount: u32,
}

#[derive(Default)]
struct Model {
    now: u64,
    effects: HashMap<u8, Attempt>,
    /// An id, its deadline, and whether it is spent.
    approvals: Vec<(String, u64, bool)>,
}

impl Model {
    fn admit(
        &mut self,
        key: u8,
        amount: u32,
        approval: Option<usize>,
        ends: &'static str,
    ) -> Result<(), Reason> {
        let now = self.now;
        match approval.map(|place| &self.approvals[place]) {
            Some((_, _, true)) => return Err(Reason::ApprovalConsumed),
            Some((_, deadline, _)) if now > *deadline => return Err(Reason::ApprovalExpired),
            _ => {}
        }
        let number = match self.effects.get_mut(&key) {
            None => 1,
            Some(last) if last.state == "failed" => last.number + 1,
            Some(last) if last.state == "committed" => return Err(Reason::Committed),
            Some(last) if last.state == "executing" && now <= last.at + LEASE => {
                return Err(Reason::InProgress);
            }
            Some(last) => {
                last.state = "ambiguous";
                return Err(Reason::Ambiguous);
            }
        };
        let counts = |it: &&Attempt| {
            it.state != "failed" && (it.state != "committed" || now <= it.at + WINDOW)
        };
        if self.effects.values().filter(counts).map(|it| it.amount).sum::<u32>() + amount > LIMIT {
            return Err(Reason::BudgetExhausted);
        }
        approval.into_iter().for_each(|place| self.approvals[place].2 = true);
        self.effects.insert(key, Attempt { state: ends, number, at: now, amount });
        Ok(())
    }
}

fn spend(name: &str, amount: u32) -> Call {
    Call::new(name, json!({"amount": amount})).principal(Principal::new("spender"))
}

fn check(backend: &Backend, ops: Vec<(bool, Op)>) {
    let store = backend.store();
    let (first, clock) = super::gate(store.clone());
    let gates = [first, builder(store).clock(clock.clone()).build().unwrap()];
    let (mut model, mut receipts) = (Model::default(), 0);
    for (step, (second, op)) in ops.into_iter().enumerate() {
        let gate = &gates[usize::from(second)];
        match op {
            Op::Wait(seconds) => {
                model.now += seconds;
                clock.advance(Duration::from_secs(seconds));
            }
            Op::Approve => {
                let id = super::approve(gate, spend("refund", 2).effect_key("any"));
                model.approvals.push((id, model.now + TTL, false));
            }
            Op::Resolve { key, failed } => {
                let (to, state) = if failed {
                    (Resolution::Failed, "failed")
                } else {
                    (Resolution::Committed, "committed")
                };
                let has_lapsed =
                    |last: &Attempt| last.state == "executing" && model.now > last.at + LEASE;
                let open = model
                    .effects
                    .get_mut(&key)
                    .filter(|last| last.state == "ambiguous" || has_lapsed(last));
                let expected = open.map(|last| last.state = state).is_some();
                assert_eq!(
                    block_on(gate.operator().resolve(&key.to_string(), to, "ops")).is_ok(),
                    expected
                );
            }
            Op::Call { key, amount, approval, ends } => {
                let approval = approval.and_then(|pick| pick.checked_rem(model.approvals.len()));
                let (call, amount) = match approval {
                    Some(place) => (spend("refund", 2).approval(&model.approvals[place].0), 2),
                    None => (spend("pay", amount), amount),
                };
                let mut ran = false;
                let result = gate.call_blocking(call.effect_key(key.to_string()), |_| {
                    ran = true;
                    match ends {
                        "committed" => Ok(()),
                        "failed" => Err(NotExecuted::new("declined").into()),
                        "executing" => Err(Suspended::new(step.to_string()).into()),
                        _ => Err("timeout".into()),
                    }
                });
                let expected = model.admit(key, amount, approval, ends);
                assert_eq!(
                    (ran, result.err().and_then(|error| error.reason())),
                    (expected.is_ok(), expected.err())
                );
                receipts += u64::from(!ran || ends != "executing");
            }
        }
    }
    for (key, last) in model.effects {
        let attempt = gates[0].records().effect(&key.to_string()).unwrap().unwrap().attempt;
        assert_eq!((state(&gates[0], &key.to_string()), attempt), (last.state, last.number));
    }
    let chain = gates[0].records().check_chain().unwrap();
    assert_eq!((chain.is_whole(), chain.verified), (true, receipts));
}

fn agrees(backend: &Backend, cases: u32) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(24),
        failure_persistence: None,
        ..Config::default()
    };
    let sequences = prop::collection::vec((any::<bool>(), op()), 20..100);
    let passes = |ops| {
        check(backend, ops);
        Ok(())
    };
    TestRunner::new(config).run(&sequences, passes).unwrap();
}

#[test]
fn sqlite_agrees_with_the_model() {
    agrees(&Backend::sqlite(), 60);
}

#[test]
fn postgres_agrees_with_the_model() {
    Backend::postgres().iter().for_each(|backend| agrees(backend, 10));
}
