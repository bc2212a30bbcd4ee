//! Nothing that a caller sends makes a receipt that cannot be read back.

use ctrlrun_kernel::store::{Filter, ReceiptRow};
use ctrlrun_kernel::*;
use serde_json::{Value, json};

use super::{Backend, gate, run};

/// The refusal, if there is one, and the receipts' lengths. The chain is whole in any case.
fn try_call(name: &str, arguments: Value, principal: Principal) -> (Option<Error>, Vec<usize>) {
    let backend = Backend::sqlite();
    let (gate, _) = gate(backend.store());
    let error = run(&gate, Call::new(name, arguments).principal(principal)).err();
    assert!(gate.records().check_chain().unwrap().is_whole());
    let receipts = gate.records().all::<ReceiptRow>(&Filter::default()).unwrap();
    (error, receipts.iter().map(|row| row.json.len()).collect())
}

fn refused_briefly(name: &str, arguments: Value, principal: Principal) -> Reason {
    let (error, lengths) = try_call(name, arguments, principal);
    assert!(matches!(lengths[..], [..20_000]), "{lengths:?}");
    error.unwrap().reason().unwrap()
}

pub fn too_large() -> Reason {
    // Each of these characters takes six bytes in JSON.
    refused_briefly("unlisted", json!({"file": "\u{1}".repeat(3 << 20)}), Principal::new("bot"))
}

#[test]
fn an_action_past_the_limit_is_refused_with_a_small_receipt_whichever_part_is_large() {
    let (huge, bot) = ("x".repeat(15 << 20), Principal::new("bot"));
    let mut claiming = bot.clone();
    claiming.claims.insert("note".into(), json!(huge));
    let reasons = [
        too_large(),
        refused_briefly(&huge, json!({}), bot.clone()),
        refused_briefly("pay", json!({}), bot.with_user(&huge)),
        refused_briefly("pay", json!({}), claiming),
    ];
    assert_eq!(reasons, [Reason::ActionTooLarge; 4]);
}

#[test]
fn an_action_just_within_the_limit_runs() {
    let (error, lengths) =
        try_call("pay", json!({"file": "x".repeat((15 << 20) - 1000)}), Principal::new("bot"));
    assert!(error.is_none() && lengths[0] < 16 << 20, "{error:?}");
}

#[test]
fn arguments_of_any_depth_are_refused_or_leave_a_whole_chain() {
    let runs = |depth| {
        let nested = (0..depth).fold(json!(1), |inner, _| json!([inner]));
        try_call("pay", json!({"a": nested}), Principal::new("bot")).0.is_none()
    };
    assert_eq!([253, 254, 255, 256].map(runs), [true, true, false, false]);
}
