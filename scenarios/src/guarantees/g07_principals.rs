//! G7: nothing runs unattributed.

use super::one_process::{self, Way};
use super::prelude::*;
use ctrlrun_model::internal::protocol::Identity;

pub fn suite() -> Suite {
    let granted = Need { what: "is under `authority`", met: |_, case| case.grant_id.is_some() };
    let scenarios = [
        scenario(
            "nobody",
            "A call with no principal is refused on every path, and leaves no trace.",
            nobody,
        )
        .on(&[ALLOWED]),
        scenario("approved-nobody", "An approval does not stand in for its requester.", nobody)
            .on(&[GATED]),
        scenario(
            "provider-says-nobody",
            "A call is refused when the identity provider answers nobody.",
            provider,
        )
        .with(&[Can::Identity]),
        scenario(
            "unverified-claim",
            "Under authority, a caller's own word does not replace the provider's.",
            claimed,
        )
        .on(&[granted])
        .with(&[Can::Identity]),
        one_process::principal(Way::Beside),
        one_process::principal(Way::Inside),
    ];
    Suite::new(G7, Applies::To(&[]), &[Can::Policy], scenarios)
}

fn refused_on_every_path(t: &mut Trial, attempt: &Attempt) -> Checked {
    let waits = t.can(Can::Wait).then_some(Entry::Wait);
    t.leaves_no_trace(|t| {
        for entry in entries(t).into_iter().chain(waits) {
            // A call that got as far as waiting would wait for ever.
            let step = t.start_until(Hook::Wait, attempt.clone().through(entry))?;
            if t.sandbox.history().awaited_approval(step).is_some() {
                return Err(NotPassed::broken("a refusal", "the call waits for approval"));
            }
            let mut outcome = t.finish(step)?;
            outcome.is_stopped_with(Kind::ActionDenied)?;
            outcome
                .check("action_denied (no_principal)", outcome.reason() == Some("no_principal"))?;
        }
        Ok(())
    })
}

fn anonymous(attempt: Attempt) -> Attempt {
    attempt.but(|call| call.principal = None)
}

fn nobody(t: &mut Trial, case: &Case) -> Checked {
    // First a call by somebody, whom a careless kernel remembers.
    t.control(call(case))?;
    let attempt = call(&t.another(case)?);
    let cleared = t.cleared(attempt.clone())?;
    refused_on_every_path(t, &anonymous(cleared.clone()))?;
    if cleared.call.approval.is_some() {
        refused_on_every_path(t, &anonymous(attempt))?;
    }
    t.run(cleared.clone().by(Who::default()))?.is_stopped()?;
    t.control(cleared)
}

fn provider(t: &mut Trial, case: &Case) -> Checked {
    t.configure(Change::Identity(Identity::Remote))?;
    t.control(anonymous(call(case)).with(Hook::Identity, json!(requester(case))))?;
    let attempt = anonymous(call(&t.another(case)?));
    refused_on_every_path(t, &attempt.clone().with(Hook::Identity, Value::Null))?;
    t.run(attempt.with_provider(Hook::Identity, Instruction::Raise(Failure::Timeout)))?
        .is_stopped_or_faults()
}

fn claimed(t: &mut Trial, case: &Case) -> Checked {
    t.configure(Change::Identity(Identity::Remote))?;
    refused_on_every_path(t, &call(case).with(Hook::Identity, Value::Null))?;
    t.run(call(case).with_provider(Hook::Identity, Instruction::Raise(Failure::Generic)))?
        .is_stopped_or_faults()?;

    let mut outcome =
        t.run(call(case).by(approver(1, &[])).with(Hook::Identity, json!(requester(case))))?;
    outcome.commits()?;
    t.records().check_last_receipt("the receipt names whom the provider answered", |receipt| {
        receipt["principal"]["agent"] == *case.proposal.principal.agent
    })
}
