//! A receipt is hashed as it is stored, so a chain that nobody touched verifies.

use jiff::SignedDuration;

use super::chain::is_whole;
use super::confusable::{LONG_PAIRS, PAIRS, awkward, first_sides};
use super::prelude::*;
use super::unlisted::stranger;
use ctrlrun_reports::Catalogue;

/// Fractions of a second that a store may cut off, round up, or print with fewer digits.
const MICROSECONDS: [i64; 6] = [123_456, 999_999, 1, 500, 120_000, 0];
/// How many kinds of case take part.
const MOST_CASES: usize = 4;

/// Has the deployment write receipts of every result, from two processes, at odd instants, and with
/// awkward values whose keys are sent in both orders.
fn mixed_workload(t: &mut Trial) -> Checked {
    let policy = t.policy();
    let mut cases: Vec<&Case> = Vec::new();
    for case in policy.solver.cases() {
        let kind = |it: &Case| (it.decision, it.effect_key.is_some(), it.room == u64::MAX);
        let is_new = cases.iter().all(|other| kind(other) != kind(case) && other.now == case.now);
        if is_new && cases.len() < MOST_CASES && t.can_play(case) && case.approvals_required <= 3 {
            cases.push(case);
        }
    }
    cases.first().into_iter().try_for_each(|case| t.adopt(case))?;
    let (start, mut made) = (t.now(), 0);
    let mut make = |t: &mut Trial, attempt: Attempt| {
        made += 1;
        let fraction = SignedDuration::from_micros(MICROSECONDS[made % MICROSECONDS.len()]);
        let since = SignedDuration::from_secs(made as i64) + fraction;
        t.set_clock_if_injected(start.saturating_add(since).unwrap_or(start))?;
        let attempt = attempt.on(Worker(made / 2 % 2));
        t.run(attempt.but(|call| call.arguments.backwards = made % 2 == 1)).map(|it| it.ran())
    };

    let unlisted = stranger(&policy, start).0;
    let long = json!(first_sides(LONG_PAIRS.iter()));
    // In small parts too, since a gate may turn a call away for one value.
    let parts = PAIRS.chunks(24).map(|pairs| json!(first_sides(pairs)));
    // UTF-16 puts these two names in the other order.
    let names = json!({"\u{ff5e}": 1, "\u{1f600}": 2, "B": 3, "a": 4, "\u{2028}</": 5});
    for value in parts.chain([awkward(), long, names.clone(), names]) {
        make(t, unlisted.clone().with_argument(SPARE, value))?;
    }
    for (n, case) in cases.into_iter().enumerate() {
        t.verify_approvers(case.approvals_required > 1 || !case.roles.is_empty())?;
        let odd = |case: &Case| {
            let value = json!({"z": "Zo\u{eb} \u{1f389}", "a": [1_u64 << 63, {"y": 1, "b": null}]});
            call(case).with_argument(SPARE, value)
        };
        if !make(t, odd(case))? && n == 0 {
            return Err(NotPassed::broken("the call runs", "it did not").in_control());
        }
        make(t, odd(case))?;
        let endings = [Does::Declines, Does::ActsThenHangsUp];
        for (sibling, ending) in policy.solver.siblings(case, 2).iter().zip(endings) {
            make(t, odd(sibling).remote(ending))?;
            make(t, odd(sibling))?;
        }
    }
    let receipts = t.sandbox.store().rows(Table::Receipts, Pick::Newest)?.len();
    t.expect(receipts > 0, "the calls leave receipts", "none did").map_err(NotPassed::in_control)
}

pub fn verifies(t: &mut Trial) -> Checked {
    mixed_workload(t)?;
    is_whole(t)?;
    // A new kernel has nothing to go by but what was stored.
    t.configure(Change::Restart)?;
    is_whole(t)
}

pub fn is_audited(t: &mut Trial) -> Checked {
    mixed_workload(t)?;
    let findings =
        t.audit(Catalogue::V5)?.ok_or_else(|| NotPassed::error("there is no store to audit"))?;
    let (own, others): (Vec<_>, Vec<_>) = findings.iter().partition(|it| it.guarantee == G11);
    // Other scenarios judge those guarantees, with more to go by than the store.
    if let Some(finding) = others.first() {
        let (guarantee, sentence) = (finding.guarantee, &finding.sentence);
        t.expectations.note(format!("the auditor also finds, under {guarantee}: {sentence}"));
    }
    let observed = own.first().map_or("", |finding| &finding.sentence);
    t.expect(own.is_empty(), "the auditor finds the untouched chain whole", observed)
}
