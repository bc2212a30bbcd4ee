//! G23: a scope provider has to cover the action's resource before anything is reserved.

use super::one_process::{self, Way};
use super::prelude::*;

const UNAVAILABLE: Refusal = Denied("scope_unavailable");
const OUTSIDE: Refusal = Denied("out_of_scope");
const SECRET: &str = "ctrlrun-verify-private-record";

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "unavailable",
            "A provider that fails, or answers in another shape, refuses.",
            unavailable,
        )
        .on(&[KEYED]),
        scenario(
            "outside",
            "An answer that does not cover the resource, however nearly, refuses.",
            outside,
        )
        .on(&[KEYED]),
        scenario(
            "approved",
            "An approval does not cover a resource out of scope, and is not spent.",
            outside,
        )
        .on(&[GATED, KEYED]),
        scenario("keyless-approved", "Scope binds an approved action with no effect key.", outside)
            .on(&[GATED, KEYLESS]),
        scenario("keyless", "Scope binds an allowed action with no effect key.", outside)
            .on(&[ALLOWED, KEYLESS]),
        scenario("waiting", "Scope binds a call that waits for its approval.", waiting)
            .on(&[GATED, TASK_FREE])
            .with(&[Can::Wait]),
        scenario("no-resource", "No pattern covers a call that names no resource.", no_resource)
            .on(&[KEYED])
            .with(&[Can::Execute]),
        scenario("every-attempt", "The provider is asked again for every attempt.", every_attempt)
            .on(&[KEYED, RENEWS]),
        scenario(
            "only-a-hash",
            "The receipt holds a hash of the answer, not the answer.",
            only_a_hash,
        )
        .on(&[KEYED])
        .with(&[Can::Records]),
        one_process::scope(Way::Beside),
        one_process::scope(Way::Inside),
    ];
    Suite::new(G23, Applies::To(&[WITH_RESOURCE]), &[Can::Policy, Can::Scope], scenarios)
}

fn covering(case: &Case) -> Value {
    json!({"resources": [SECRET, case.resource]})
}

fn elsewhere() -> Value {
    json!({"resources": [SECRET]})
}

/// Each call is refused so, with nothing spent, and then the same call runs under a covering answer.
fn refuses(t: &mut Trial, case: &Case, answers: Vec<Instruction>, refusal: Refusal) -> Checked {
    let cleared = t.cleared(call(case).with(Hook::Scope, covering(case)))?;
    let ways = entries(t);
    for (answer, entry) in answers.into_iter().zip(ways.iter().cycle()) {
        t.run(cleared.clone().through(*entry).with_provider(Hook::Scope, answer))?
            .is_refused(refusal)?;
    }
    t.records().nothing_reserved(case.effect_key.as_deref())?;
    cleared
        .call
        .approval
        .iter()
        .try_for_each(|approval| t.records().approval_is(approval, "granted"))?;
    t.control(cleared)
}

fn unavailable(t: &mut Trial, case: &Case) -> Checked {
    let resource = &case.resource;
    let misshapen = [
        Value::Null,
        json!([resource]),
        json!({}),
        json!({"resources": resource}),
        json!({"resources": [resource, 1]}),
        json!({"resources": [resource], "score": 0.5}),
    ];
    let failing =
        [Failure::Timeout, Failure::Generic, Failure::KernelError].map(Instruction::Raise);
    refuses(
        t,
        case,
        failing.into_iter().chain(misshapen.map(Instruction::Return)).collect(),
        UNAVAILABLE,
    )
}

fn outside(t: &mut Trial, case: &Case) -> Checked {
    let own = case.resource.clone().unwrap_or_default();
    let mut near = lookalikes(&own);
    near.extend([format!("{own}:*"), format!("{own}:**")]);
    if let Some((head, _)) = own.rsplit_once(':') {
        // One star does not cross a colon.
        near.extend([head.into(), "*".into(), format!("{head}x:*")]);
    }
    // A resource that holds a star reads as a pattern which may well match it.
    near.retain(|_| !own.contains('*'));
    let answers = [
        elsewhere(),
        json!({"resources": []}),
        json!({"resources": near}),
        json!({"resources": [], "also": [own]}),
    ];
    refuses(t, case, answers.map(Instruction::Return).into(), OUTSIDE)
}

fn waiting(t: &mut Trial, case: &Case) -> Checked {
    for after in [elsewhere(), covering(case)] {
        let (step, approval) = t.start_waiting(call(case).with(Hook::Scope, covering(case)))?;
        t.gather(&approval, &call(case), case.approvals_required)?;
        t.sandbox.change_provider(step, Hook::Scope, Instruction::Return(after.clone()));
        let mut outcome = t.finish(step)?;
        if after == elsewhere() {
            outcome.is_refused(OUTSIDE)?
        } else {
            outcome.commits().map_err(NotPassed::in_control)?
        };
    }
    Ok(())
}

fn no_resource(t: &mut Trial, case: &Case) -> Checked {
    let anywhere = |grant: &mut Value| crate::solved_policy::remove(grant, "resources");
    let policy = t.policy().edited(case, |it| it.sole_grant(anywhere))?;
    t.install(&policy, "authority covers every resource")?;
    let scoped = call(case).through(Entry::Execute).with(Hook::Scope, covering(case));
    t.run(scoped.clone().but(|call| call.resource = None))?.is_stopped()?;
    t.control(scoped)
}

fn every_attempt(t: &mut Trial, case: &Case) -> Checked {
    t.fail_once(call(case).with(Hook::Scope, covering(case)))?;
    t.run(call(case).with(Hook::Scope, elsewhere()))?.is_refused(OUTSIDE)?;
    // An earlier answer is no fallback.
    t.run(call(case).with_provider(Hook::Scope, Instruction::Raise(Failure::Timeout)))?
        .is_refused(UNAVAILABLE)?;
    t.control(call(case).with(Hook::Scope, covering(case)))
}

fn only_a_hash(t: &mut Trial, case: &Case) -> Checked {
    drop(t.run(call(case).with(Hook::Scope, elsewhere()))?);
    t.control(call(case).with(Hook::Scope, covering(case)))?;
    t.records().check_last_receipt("the receipt holds a `sha256:` scope hash", |receipt| {
        receipt["scope_hash"]
            .as_str()
            .is_some_and(|text| text.parse::<ctrlrun_kernel::Digest>().is_ok())
    })?;
    t.records().never_stored(SECRET)
}
