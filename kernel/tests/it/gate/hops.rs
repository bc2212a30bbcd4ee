//! Hops and upstream pins, beyond what the grader's scenarios ask of every kernel.

use ctrlrun_kernel::store::{Filter, ReceiptRow};
use ctrlrun_kernel::*;
use serde_json::json;

use super::{Backend, builder, call, gate, run};

/// The reason for which a tool that has changed is refused.
pub fn swapped() -> Reason {
    let (backend, upstream) = (Backend::sqlite(), Upstream::new());
    let gate = builder(backend.store()).upstream(upstream.clone()).build().unwrap();
    upstream.observe_tool_digest("pinned", Digest::GENESIS);
    run(&gate, call("pinned", "before")).unwrap();
    upstream.observe_tool("pinned", &json!({"name": "pinned"})).unwrap();
    run(&gate, call("pinned", "after")).unwrap_err().reason().unwrap()
}

#[test]
fn a_gate_goes_by_the_latest_observation_of_its_upstream() {
    assert_eq!(swapped(), Reason::UpstreamMismatch);
}

#[test]
fn a_hop_that_is_no_id_is_recorded_by_its_length_alone() {
    let backend = Backend::sqlite();
    let (gate, _) = gate(backend.store());
    let refused = run(&gate, call("pay", "k").hop("sécret\0".repeat(100_000)));
    assert_eq!(refused.unwrap_err().reason(), Some(Reason::Authority(AuthorityReason::Hop)));
    let (records, all) = (gate.records(), Filter::default());
    let receipt = records.all::<ReceiptRow>(&all).unwrap()[0].document().unwrap();
    let events = records.all::<Event>(&all).unwrap();
    let denial = events.iter().find(|it| it.kind == EventKind::AuthorityDenied).unwrap().data();
    assert_eq!([&receipt["hop"], &denial["hop"]], ["<malformed, 700000 characters>"; 2]);
}
