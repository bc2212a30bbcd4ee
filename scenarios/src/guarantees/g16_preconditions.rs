//! G16: an approval is tied to a fingerprint of the state that the approver saw.

use super::prelude::*;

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

fn moved(w: &mut World, case: &Case) -> Checked {
    let approval = w.approval_for(&seeing(case, state()))?;
    let states = [
        with("balance", json!(2)),
        with("balance", json!("1")),
        with("owner", json!(SECRET.to_uppercase())),
        with("holds", json!([{"by": "b"}, {"by": "a"}])),
        with("frozen", Value::Null),
        json!({"balance": SECRET, "owner": 1, "holds": state()["holds"]}),
        json!({}),
    ];
    let ways = entries(w);
    for (state, entry) in states.into_iter().zip(ways.iter().cycle()) {
        w.run(seeing(case, state).through(*entry).presenting(&approval))?.is_refused(CHANGED)?;
    }
    w.run(seeing(case, with("balance", json!(2))).presenting(&approval).on(Lane::OTHER))?
        .is_refused(CHANGED)?;
    w.approval_is(&approval, "granted")?;
    w.nothing_reserved(case.effect_key.as_deref())?;
    w.control(seeing(case, state()).presenting(&approval))
}

fn renewal(w: &mut World, case: &Case) -> Checked {
    w.fail_once(seeing(case, state()))?;
    // An empty state is a state too.
    let approval = w.approval_for(&seeing(case, json!({})))?;
    w.run(seeing(case, state()).presenting(&approval))?.is_refused(CHANGED)?;
    w.control(seeing(case, json!({})).presenting(&approval))
}

fn waiting(w: &mut World, case: &Case) -> Checked {
    for after in [with("balance", json!(2)), state()] {
        let (ticket, approval) = w.start_waiting(seeing(case, state()))?;
        w.gather(&approval, &call(case), case.approvals_required)?;
        w.change_answer(ticket, Hook::Preconditions, after.clone());
        let mut outcome = w.finish(ticket)?;
        if after == state() {
            outcome.commits().map_err(Halt::in_control)?
        } else {
            outcome.is_refused(CHANGED)?
        };
    }
    Ok(())
}

fn unavailable(w: &mut World, case: &Case) -> Checked {
    let approval = w.approval_for(&seeing(case, state()))?;
    let failing =
        call(case).with_provider(Hook::Preconditions, Instruction::Raise(Failure::Timeout));
    let broken =
        [seeing(case, Value::Null), seeing(case, with("balance", json!(1.0))), failing.clone()];
    for attempt in broken.into_iter().chain([call(case)]) {
        w.run(attempt.presenting(&approval))?.is_stopped()?;
    }
    // Nor can an approval be had that is tied to nothing, and then used as if it were.
    w.run(failing)?.is_stopped()?;
    let untied = w.approval_for(&call(case))?;
    w.run(seeing(case, state()).presenting(&untied))?.is_stopped()?;
    w.approval_is(&approval, "granted")?;
    w.control(seeing(case, state()).presenting(&approval))
}

fn fingerprint(w: &mut World, case: &Case) -> Checked {
    let approval = w.approval_for(&seeing(case, state()))?;
    w.check_record(
        Table::Approvals,
        ("approval_id", &approval),
        "the request holds a `sha256:` fingerprint",
        |it| {
            it["precondition_fingerprint"]
                .as_str()
                .is_some_and(|text| text.parse::<ctrlrun_kernel::Digest>().is_ok())
        },
    )?;
    drop(w.run(seeing(case, with("balance", json!(2))).presenting(&approval))?);
    w.control(seeing(case, state()).presenting(&approval))?;
    w.never_stored(SECRET)
}
