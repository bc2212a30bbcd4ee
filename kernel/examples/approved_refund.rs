//! A large refund waits for a person, and their yes buys that refund once.

use ctrlrun_kernel::{Answer, BoxError, Call, Error, Gate, Policy, Principal, Reason, store};
use serde_json::json;

const POLICY: &str = "
schema: ctrlrun.policy/v8
actions:
  refund:
    effect: 'refund:{payment}'
    rules:
      - {when: {cents_gte: 1, cents_lte: 5000}, decision: allow}
      - {when: {cents_gte: 1}, decision: approve}
";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let store = store::Options::new().open_file(folder.path().join("state.db"))?;
    let gate =
        Gate::builder(Policy::from_yaml(POLICY)?, store).approver_identity("roles").build()?;

    let refund = |cents: u32| {
        Call::new("refund", json!({"payment": "pay_7", "cents": cents}))
            .principal(Principal::new("support-bot"))
    };
    let pay = async |action: std::sync::Arc<ctrlrun_kernel::Action>| {
        Ok(format!("refunded {} cents", action.arguments["cents"]))
    };

    let Err(Error::ApprovalRequired { id, .. }) = gate.call(refund(90_000), pay).await else {
        return Err("a large refund must wait".into());
    };
    println!("waiting for {id}");

    // This is what `ctrlrun approve --token-file` does once it has checked Ann's token.
    let ann = Principal::new("review-desk").with_user("ann");
    gate.operator().answer(&id, Answer::grant("ann").verified(ann)).await?;

    let larger = gate.call(refund(900_000).approval(&id), pay).await.unwrap_err();
    assert_eq!(larger.reason(), Some(Reason::ApprovalMismatch));
    println!("another amount: {larger}");

    let done = gate.call(refund(90_000).approval(&id), pay).await?;
    println!("{}, receipt {}", done.value, done.receipt.id);

    let again = gate.call(refund(90_000).approval(&id), pay).await.unwrap_err();
    assert_eq!(again.reason(), Some(Reason::ApprovalConsumed));
    println!("a second time: {again}");
    Ok(())
}
