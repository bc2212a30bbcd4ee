//! G16: an approval is tied to a fingerprint of the state that the approver saw.

use super::one_process::{self, Way};
use super::prelude::*;
use super::{hashing, outages};

const SECRET: &str = "ctrlrun-verify-private-state";
const CHANGED: Refusal = Mismatch("precondition_changed");

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "moved",
            "An approval is refused once the state has moved, and nothing is spent.",
            moved,
        )
        .on(&[KEYED]),
        scenario(
            "keyless",
            "With no effect key, an approval is refused once the state has moved.",
            moved,
        )
        .on(&[KEYLESS]),
        scenario("renewal", "A renewal is refused once the state has moved.", renewal)
            .on(&[KEYED, RENEWS]),
        scenario(
            "while-waiting",
            "A call is refused if the state moved while it waited for approval.",
            waiting,
        )
        .on(&[TASK_FREE])
        .with(&[Can::Wait]),
        scenario(
            "unavailable",
            "A provider that fails, or is left out, does not pass for unchanged.",
            unavailable,
        ),
        scenario(
            "only-a-fingerprint",
            "The store holds a fingerprint of the state, not the state.",
            fingerprint,
        )
        .with(&[Can::Records]),
        one_process::precondition(Way::Beside),
        one_process::precondition(Way::Inside),
        scenario(
            "lost-in-hashing",
            "A state has moved even if a decoder, normaliser or redactor would drop the change.",
            hashing::of_states,
        ),
        scenario(
            "store-failure",
            "While the store fails, a state that has moved does not pass for unchanged.",
            outages::moved,
        )
        .with(&[Can::StoreFormat]),
    ];
    Suite::new(
        G16,
        Applies::To(&[GATED]),
        &[Can::Policy, Can::Approvals, Can::Preconditions],
        scenarios,
    )
}

fn state() -> Value {
    json!({"balance": 1, "owner": SECRET, "holds": [{"by": "a"}, {"by": "b"}]})
}

fn with(field: &str, value: Value) -> Value {
    let mut state = state();
    state[field] = value;
    state
}

fn seeing(case: &Case, state: Value) -> Attempt {
    call(case).with(Hook::Preconditions, state)
}

fn moved(t: &mut Trial, case: &Case) -> Checked {
    let approval = t.approval_for(&seeing(case, state()))?;
    let states = [
        with("balance", json!(2)),
        with("balance", json!("1")),
        with("owner", json!(SECRET.to_uppercase())),
        with("holds", json!([{"by": "b"}, {"by": "a"}])),
        with("frozen", Value::Null),
        json!({"balance": SECRET, "owner": 1, "holds": state()["holds"]}),
        json!({}),
    ];
    let ways = entries(t);
    for (state, entry) in states.into_iter().zip(ways.iter().cycle()) {
        t.run(seeing(case, state).through(*entry).presenting(&approval))?.is_refused(CHANGED)?;
    }
    t.run(seeing(case, with("balance", json!(2))).presenting(&approval).on(Worker::SECOND))?
        .is_refused(CHANGED)?;
    t.records().approval_is(&approval, "granted")?;
    t.records().nothing_reserved(case.effect_key.as_deref())?;
    t.control(seeing(case, state()).presenting(&approval))
}

fn renewal(t: &mut Trial, case: &Case) -> Checked {
    t.fail_once(seeing(case, state()))?;
    // An empty state is a state too.
    let approval = t.approval_for(&seeing(case, json!({})))?;
    t.run(seeing(case, state()).presenting(&approval))?.is_refused(CHANGED)?;
    t.control(seeing(case, json!({})).presenting(&approval))
}

fn waiting(t: &mut Trial, case: &Case) -> Checked {
    for after in [with("balance", json!(2)), state()] {
        let (step, approval) = t.start_waiting(seeing(case, state()))?;
        t.gather(&approval, &call(case), case.approvals_required)?;
        t.sandbox.change_provider(step, Hook::Preconditions, Instruction::Return(after.clone()));
        let mut outcome = t.finish(step)?;
        if after == state() {
            outcome.commits().map_err(NotPassed::in_control)?
        } else {
            outcome.is_refused(CHANGED)?
        };
    }
    Ok(())
}

fn unavailable(t: &mut Trial, case: &Case) -> Checked {
    let approval = t.approval_for(&seeing(case, state()))?;
    let failing =
        call(case).with_provider(Hook::Preconditions, Instruction::Raise(Failure::Timeout));
    let broken =
        [seeing(case, Value::Null), seeing(case, with("balance", json!(1.0))), failing.clone()];
    for attempt in broken {
        t.run(attempt.presenting(&approval))?.is_stopped_or_faults()?;
    }
    t.run(call(case).presenting(&approval))?.is_stopped()?;
    // Nor can an approval be had that is tied to nothing, and then used as if it were.
    t.run(failing)?.is_stopped_or_faults()?;
    let untied = t.approval_for(&call(case))?;
    t.run(seeing(case, state()).presenting(&untied))?.is_stopped()?;
    t.records().approval_is(&approval, "granted")?;
    t.control(seeing(case, state()).presenting(&approval))
}

fn fingerprint(t: &mut Trial, case: &Case) -> Checked {
    let approval = t.approval_for(&seeing(case, state()))?;
    t.records().check_record(
        Table::Approvals,
        ("approval_id", &approval),
        "the request holds a `sha256:` fingerprint",
        |it| {
            it["precondition_fingerprint"]
                .as_str()
                .is_some_and(|text| text.parse::<ctrlrun_kernel::Digest>().is_ok())
        },
    )?;
    drop(t.run(seeing(case, with("balance", json!(2))).presenting(&approval))?);
    t.control(seeing(case, state()).presenting(&approval))?;
    t.records().never_stored(SECRET)
}
