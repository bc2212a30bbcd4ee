//! A lead agent hands a worker part of its budget, and takes it back. No async runtime is needed.

use ctrlrun_kernel::{
    AuthorityReason, BoxError, Call, Gate, Grant, Policy, Principal, Reason, block_on, store,
};
use serde_json::json;

const POLICY: &str = "
schema: ctrlrun.policy/v8
actions:
  refund: {decision: allow, effect: 'refund:{payment}'}
authority:
  grants:
    - id: refunds
      subject: {agent: lead-bot}
      actions: [refund]
      delegable: true
      expires_at: '2999-01-01T00:00:00Z'
      budgets: [{metric: cents, limit: 100000, window: P1D}]
";

fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let store = store::Options::new().open_file(folder.path().join("state.db"))?;
    let gate = Gate::new(Policy::from_yaml(POLICY)?, store)?;

    let share = |cents: u32| {
        Grant::from_json(&json!({
            "subject": {"agent": "worker-bot"},
            "actions": ["refund"],
            "expires_at": "2999-01-01T00:00:00Z",
            "budgets": [{"metric": "cents", "limit": cents, "window": "P1D"}],
        }))
    };
    let lead = Principal::new("lead-bot");
    let too_much = block_on(gate.delegate("refunds", &share(200_000)?, &lead)).unwrap_err();
    println!("more than the lead has: {too_much}");
    let delegation = block_on(gate.delegate("refunds", &share(5_000)?, &lead))?;

    let refund = |payment: &str, cents: u32| {
        let call = Call::new("refund", json!({"payment": payment, "cents": cents}));
        gate.call_blocking(call.principal(Principal::new("worker-bot")), |_action| Ok(()))
    };
    for charge in refund("pay_1", 4_000)?.receipt.budget_charges {
        println!("charged {} {} to {}", charge.amount, charge.metric, charge.grant_id);
    }
    let over = refund("pay_2", 1_001).unwrap_err();
    assert_eq!(over.reason(), Some(Reason::BudgetExhausted));
    println!("one cent too many: {over}");

    block_on(gate.revoke(&delegation.id, "lead-bot"))?;
    let revoked = refund("pay_3", 1).unwrap_err();
    assert_eq!(revoked.reason(), Some(Reason::Authority(AuthorityReason::Revoked)));
    println!("after the revocation: {revoked}");
    Ok(())
}
