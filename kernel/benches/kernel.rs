//! The kernel's hot paths, one at a time: `cargo bench -p ctrlrun-kernel`.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use ctrlrun_kernel::internal::authority::{Delegation, Delegations, Task};
use ctrlrun_kernel::internal::chain::Walk;
use ctrlrun_kernel::store::{Durability, Filter, Options, ReceiptRow};
use ctrlrun_kernel::{Action, Call, Decision, Gate, Grant, Policy, Principal, block_on};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

const TERMS: &str = "actions: ['refund.*'], expires_at: '9000-01-01T00:00:00Z'";
const CHAIN_LENGTH: u64 = 1000;

/// `actions` entries whose third rule decides, and a root grant.
fn policy(actions: usize) -> Policy {
    let entry = |number| {
        format!(
            "refund.n{number}: {{effect: 'refund:{{payment}}', rules: [
              {{when: {{currency_in: [XAU, XAG]}}, decision: deny}},
              {{when: {{amount_gt: 50000}}, decision: approve}},
              {{when: {{amount_gte: 0}}, decision: allow}}]}}"
        )
    };
    let entries = (0..actions).map(entry).collect::<Vec<_>>().join(", ");
    let root = format!("{{id: root, subject: {{agent: owner}}, delegable: true, {TERMS}}}");
    let text = format!(
        "{{schema: ctrlrun.policy/v8, actions: {{{entries}}}, authority: {{grants: [{root}]}}}}"
    );
    Policy::from_yaml(&text).unwrap()
}

fn arguments(payment: u64) -> Value {
    json!({"payment": payment, "amount": 1250, "currency": "EUR", "memo": "colis arrivé en retard"})
}

fn action(agent: &str) -> Action {
    let arguments = arguments(1).as_object().unwrap().clone();
    Action::new("refund.n0", arguments, Principal::new(agent), None, "production")
}

fn gate(folder: &TempDir, durability: Durability) -> Gate {
    let store = Options::new().durability(durability).open_file(folder.path().join("state.db"));
    Gate::new(policy(1), store.unwrap()).unwrap()
}

fn hashing(criterion: &mut Criterion) {
    let (action, policy) = (action("owner"), policy(200));
    criterion.bench_function("hash/action", |b| b.iter(|| black_box(&action).hash().unwrap()));
    criterion
        .bench_function("hash/policy/200", |b| b.iter(|| policy.hash(black_box("production"))));
}

fn policy_decision(criterion: &mut Criterion) {
    let (mut group, action) = (criterion.benchmark_group("policy"), action("owner"));
    for actions in [10, 5000] {
        let policy = policy(actions);
        let decide = || policy.decide(black_box(&action.name), &action.arguments).decision;
        assert_eq!(decide(), Decision::Allow);
        group.bench_function(BenchmarkId::new("actions", actions), |b| b.iter(decide));
    }
}

fn delegation(number: usize) -> Delegation {
    let grant = Grant::from_yaml(&format!("{{subject: {{agent: helper{number}}}, {TERMS}}}"));
    Delegation {
        id: format!("dlg_{number:032x}"),
        parent_id: "root".into(),
        depth: 1,
        grant_json: grant.unwrap().stored_text(),
        created_by_agent: "owner".into(),
        created_by_user: None,
        created_via: "api".into(),
        created_at: Timestamp::UNIX_EPOCH,
        revoked_at: None,
        revoked_by: None,
    }
}

fn authority_decision(criterion: &mut Criterion) {
    let (mut group, policy) = (criterion.benchmark_group("authority"), policy(1));
    let (authority, action) = (policy.authority().unwrap(), action("helper0"));
    let mut delegations = Delegations::new();
    for count in [1, 1000, 100_000] {
        (delegations.len()..count).for_each(|number| delegations.insert(delegation(number)));
        let (task, now) = (Task::Is(None), Timestamp::UNIX_EPOCH);
        let decide = || authority.evaluate(black_box(&action), task, None, &delegations, now);
        assert!(decide().passed());
        group.bench_function(BenchmarkId::new("delegations", count), |b| b.iter(decide));
    }
}

fn reservation(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("reserve");
    for (name, durability) in [("full", Durability::Full), ("normal", Durability::Normal)] {
        let folder = TempDir::new().unwrap();
        let gate = gate(&folder, durability);
        let key = || format!("refund:{:032x}", rand::random::<u128>());
        group.bench_function(name, |b| b.iter(|| block_on(gate.reserve(&key())).unwrap()));
    }
}

fn chain_walk(criterion: &mut Criterion) {
    let folder = TempDir::new().unwrap();
    let gate = gate(&folder, Durability::Normal);
    for payment in 0..CHAIN_LENGTH {
        let call = Call::new("refund.n0", arguments(payment)).principal(Principal::new("owner"));
        gate.call_blocking(call, |_| Ok(())).unwrap();
    }
    let rows: Vec<ReceiptRow> = gate.records().all(&Filter::default()).unwrap();
    let head = gate.records().check_chain().unwrap().head;
    let walk = || {
        let mut walk = Walk::new(None);
        rows.iter().for_each(|row| walk.push(row));
        walk.finish(head.clone()).verified
    };
    assert_eq!(walk(), CHAIN_LENGTH);
    let mut group = criterion.benchmark_group("chain");
    group.throughput(Throughput::Elements(CHAIN_LENGTH)).bench_function("walk", |b| b.iter(walk));
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for benchmark in [hashing, policy_decision, authority_decision, reservation, chain_walk] {
        benchmark(&mut criterion);
    }
    criterion.final_summary();
}
