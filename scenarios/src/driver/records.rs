//! The store's rows in the shapes that the protocol gives them.

use ctrlrun_kernel::store::{Approval, Delegation, Effect, Filter, ReceiptRow, StoreError};
use ctrlrun_kernel::{Event, Listed};
use serde_json::{Value, json};

use ctrlrun_model::internal::protocol::Records;

pub fn read(store: &ctrlrun_kernel::Records) -> Result<Records, StoreError> {
    Ok(Records {
        effects: all(store, |it: Effect| {
            let state = it.state.to_string();
            json!({"effect_key": it.key, "state": state, "action_id": it.action_id, "attempt": it.attempt})
        })?,
        approvals: all(store, |it: Approval| {
            json!({
                "approval_id": it.id,
                "status": it.status.to_string(),
                "approvers": it.approvers,
                "precondition_fingerprint": it.precondition_fingerprint,
            })
        })?,
        delegations: all(store, |it: Delegation| json!({"delegation_id": it.id}))?,
        events: all(store, |it: Event| {
            let kind = it.kind.to_string();
            json!({"type": kind, "action_id": it.action_id, "effect_key": it.effect_key, "data": it.data()})
        })?,
        receipts: all(store, |it: ReceiptRow| it.document().unwrap_or_default())?,
    })
}

fn all<T: Listed>(
    store: &ctrlrun_kernel::Records,
    shape: fn(T) -> Value,
) -> Result<Vec<Value>, StoreError> {
    Ok(store.all(&Filter::default())?.into_iter().map(shape).collect())
}
