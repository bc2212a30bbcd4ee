//! G7: nothing runs unattributed.

use super::prelude::*;
use crate::protocol::Identity;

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
    ];
    Suite::new(G7, Applies::To(&[]), &[Can::Policy], scenarios)
}

fn refused_on_every_path(w: &mut World, attempt: &Attempt) -> Checked {
    let waits = w.can(Can::Wait).then_some(Entry::Wait);
    w.leaves_no_trace(|w| {
        for entry in entries(w).into_iter().chain(waits) {
            // A call that got as far as waiting would wait for ever.
            let ticket = w.start_until(Hook::Wait, attempt.clone().through(entry))?;
            ensure(
                w.awaited_approval(ticket).is_none(),
                "a refusal",
                "the call waits for approval",
            )?;
            let outcome = w.finish(ticket)?;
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

fn nobody(w: &mut World, case: &Case) -> Checked {
    // First a call by somebody, whom a careless kernel remembers.
    w.control(call(case))?;
    let attempt = call(&w.another(case)?);
    let cleared = w.cleared(attempt.clone())?;
    refused_on_every_path(w, &anonymous(cleared.clone()))?;
    if cleared.call.approval.is_some() {
        refused_on_every_path(w, &anonymous(attempt))?;
    }
    w.run(cleared.clone().by(Who::default()))?.is_stopped()?;
    w.control(cleared)
}

fn provider(w: &mut World, case: &Case) -> Checked {
    w.configure(|settings| settings.identity = Some(Identity::Remote));
    w.control(anonymous(call(case)).with(Hook::Identity, json!(requester(case))))?;
    let attempt = anonymous(call(&w.another(case)?));
    refused_on_every_path(w, &attempt.clone().with(Hook::Identity, Value::Null))?;
    w.run(attempt.with_provider(Hook::Identity, Instruction::Raise(Failure::Timeout)))?.is_stopped()
}

fn claimed(w: &mut World, case: &Case) -> Checked {
    w.configure(|settings| settings.identity = Some(Identity::Remote));
    refused_on_every_path(w, &call(case).with(Hook::Identity, Value::Null))?;
    w.run(call(case).with_provider(Hook::Identity, Instruction::Raise(Failure::Generic)))?
        .is_stopped()?;

    let mut outcome =
        w.run(call(case).by(approver(1, &[])).with(Hook::Identity, json!(requester(case))))?;
    outcome.commits()?;
    w.check_last_receipt("the receipt names whom the provider answered", |receipt| {
        receipt["principal"]["agent"] == *case.proposal.principal.agent
    })
}
