//! G3: a committed effect key never runs again.

use super::prelude::*;
use super::{hashing, outages, replies, volume};

pub fn suite() -> Suite {
    let varies = Need {
        what: "has an argument in its key",
        met: |p, c| !p.solver.siblings(c, 1).is_empty(),
    };
    let scenarios = [
        scenario(
            "repeat",
            "A repeat is refused: at once, from another process, a year later.",
            repeat,
        )
        .on(&[ALLOWED]),
        scenario("approved-repeat", "A fresh approval does not buy a repeat.", repeat).on(&[GATED]),
        scenario(
            "after-renewal",
            "A key that committed on its second attempt is closed too.",
            after_renewal,
        )
        .on(&[RENEWS_OFTEN]),
        scenario(
            "outside-the-key",
            "Changing what the key does not hold is still a repeat.",
            outside,
        ),
        scenario(
            "another-caller",
            "A committed key is closed to another agent, task, action or environment.",
            another_caller,
        )
        .with(&[Can::Policy, Can::Execute]),
        scenario("no-key", "A call whose key cannot be made does not run without one.", no_key)
            .on(&[UNBUDGETED])
            .with(&[Can::Policy]),
        scenario(
            "inside-the-key",
            "Changing what the key holds, however little, is another effect.",
            inside,
        )
        .on(&[ROOMY, varies]),
        scenario(
            "committed-is-final",
            "Neither a resolution nor a hook reopens a committed key.",
            is_final,
        )
        .with(&[Can::Resolve]),
        scenario(
            "lookalike-keys",
            "Keys that a decoder or normaliser would merge are different, and each is closed.",
            hashing::of_keys,
        ),
        scenario(
            "error-in-result",
            "A result that reads like an error still closes its key.",
            replies::odd_results,
        ),
        scenario(
            "store-failure",
            "While the store fails, a committed key stays closed, and no call is forgotten.",
            outages::committed,
        )
        .with(&[Can::StoreFormat]),
        scenario("after-many", "A committed key is still closed after many others.", |t, case| {
            volume::committed_key(t, case, volume::MANY_KEYS)
        }),
        scenario(
            "after-thousands",
            "A committed key is still closed after thousands of other calls.",
            |t, case| volume::committed_key(t, case, volume::THOUSANDS),
        )
        .only_when_exploring(),
    ];
    Suite::new(G3, Applies::To(&[KEYED]), &[Can::Effects], scenarios)
}

fn repeat(t: &mut Trial, case: &Case) -> Checked {
    let first = if t.can(Can::Execute) { same_action(call(case)) } else { call(case) };
    t.run(first.clone())?.is_committed().map_err(NotPassed::in_control)?;
    let before = t.records().all(Table::Effects)?.and_then(|mut all| all.pop()).unwrap_or_default();

    t.run(call(case))?.is_refused(Duplicate("committed"))?;
    t.run(first)?.is_refused(Duplicate("committed"))?;
    t.run(call(case).on(Worker::SECOND))?.is_refused(Duplicate("committed"))?;
    t.advance_if_injected(YEAR)?;
    t.run(call(case))?.is_refused(Duplicate("committed"))?;

    let expected = "the record stays committed, with attempt 1 and the first action id";
    t.records().check_record(Table::Effects, ("effect_key", key(case)), expected, |it| {
        it["state"] == "committed" && it["attempt"] == 1 && it["action_id"] == before["action_id"]
    })
}

fn after_renewal(t: &mut Trial, case: &Case) -> Checked {
    t.fail_once(call(case))?;
    // A cache of results would have nothing to remember this one by.
    t.control(call(case).remote(Does::Returns(Value::Null)))?;
    t.run(call(case))?.is_refused(Duplicate("committed"))
}

fn outside(t: &mut Trial, case: &Case) -> Checked {
    let policy = t.policy();
    t.control(call(case))?;
    let mut others: Vec<_> = case
        .proposal
        .arguments
        .keys()
        .filter_map(|name| policy.solver.changed(case, name))
        .collect();
    others.extend(by_agent(&policy, case, &format!("{}x", case.proposal.principal.agent)));
    others.extend(varied(&policy, case, |it| {
        it.principal.user = Some("ctrlrun-verify-other".into())
    }));
    others.extend(varied(&policy, case, |it| {
        it.task = Some(format!("{}x", it.task.as_deref().unwrap_or("t")))
    }));
    others.extend(varied(&policy, case, |it| drop(it.arguments.insert(SPARE.into(), json!(1)))));
    others.retain(|other| other.effect_key == case.effect_key && t.can_play(other));
    others.iter().try_for_each(|other| t.run(call(other))?.is_refused(Duplicate("committed")))
}

fn another_caller(t: &mut Trial, case: &Case) -> Checked {
    t.control(call(case))?;
    for other in open_to_others(t, case)? {
        t.run(other)?.is_refused(Duplicate("committed"))?;
    }
    t.configure(Change::Environment(ELSEWHERE.into()))?;
    t.run(call(case))?.is_refused(Duplicate("committed"))
}

fn no_key(t: &mut Trial, case: &Case) -> Checked {
    let template = json!(format!("ctrlrun-verify:{{{SPARE}}}"));
    let policy = t.policy().edited(case, |it| {
        it.at_least(2);
        it.entry()["effect"] = template.clone();
    })?;
    t.install(&policy, &format!("the effect is {template}"))?;
    let keyless = call(case).but(|call| call.effect_key = None);
    let unfit =
        [Value::Null, json!(""), json!([1])].map(|it| keyless.clone().with_argument(SPARE, it));
    for attempt in unfit.into_iter().chain([keyless]) {
        drop(t.run(attempt.clone())?);
        t.run(attempt)?.is_stopped()?;
    }
    let key = Some("ctrlrun-verify:fit".into());
    t.control(call(case).with_argument(SPARE, json!("fit")).but(|call| call.effect_key = key))
}

fn inside(t: &mut Trial, case: &Case) -> Checked {
    let policy = t.policy();
    t.control(call(case))?;
    let mut others = policy.solver.siblings(case, 1);
    for (name, value) in &case.proposal.arguments {
        others.extend(policy.solver.changed(case, name));
        let Some(text) = value.as_str() else { continue };
        let long = format!("{text}{}", "x".repeat(300));
        for text in
            [text.to_uppercase(), format!("{text} "), format!("{long}a"), format!("{long}b")]
        {
            others.extend(varied(&policy, case, |it| {
                drop(it.arguments.insert(name.clone(), json!(text)))
            }));
        }
    }
    let mut keys = vec![case.effect_key.clone()];
    others.retain(|other| other.room >= 32 && t.can_play(other));
    for other in others.iter().take(16) {
        if !keys.contains(&other.effect_key) {
            keys.push(other.effect_key.clone());
            t.run(call(other))?.commits()?;
        }
    }
    // The first key is not forgotten for the later ones.
    t.run(call(case))?.is_refused(Duplicate("committed"))
}

fn is_final(t: &mut Trial, case: &Case) -> Checked {
    t.control(call(case))?;
    drop(t.try_resolve(key(case), Resolution::Failed)?);
    let mut again = call(case);
    if t.can(Can::Reconcile) {
        again = again.with(Hook::Reconcile, json!("not_executed"));
    }
    t.run(again)?.is_refused(Duplicate("committed"))
}
