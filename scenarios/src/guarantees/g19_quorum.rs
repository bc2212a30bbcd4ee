//! G19: a threshold counts distinct verified principals.

use super::prelude::*;
use super::{outages, pending};
use ctrlrun_model::internal::protocol::AnswerEntry;

const PENDING: Refusal = Mismatch("pending");

pub fn suite() -> Suite {
    let scenarios = [
        scenario(
            "counts-once",
            "One principal counts once, however often and however signed.",
            counts_once,
        ),
        scenario(
            "in-turns",
            "Two who take turns, one of whom acts for no user, count once each.",
            in_turns,
        ),
        scenario(
            "one-short",
            "N - 1 principals are too few, and N are enough, even under one name.",
            one_short,
        ),
        scenario(
            "higher-threshold",
            "A threshold one higher than the policy's needs one more principal.",
            |t, case| {
                let case = with_quorum(t, case, case.approvals_required + 1)?;
                one_short(t, &case)
            },
        ),
        scenario("unverified", "An answer that nobody verified does not count.", unverified),
        scenario(
            "no-identity",
            "A kernel that verifies nobody refuses what needs a quorum.",
            no_identity,
        ),
        scenario("pinned", "The threshold is the one at the request.", pinned),
        scenario("last-voices", "When the last two yeses race, neither is lost.", last_voices)
            .using(StoreFeature::ForcedRace),
        scenario(
            "same-voice",
            "One principal who answers from two processes at once counts once.",
            same_voice,
        )
        .using(StoreFeature::ForcedRace),
        scenario("voice-against-no", "A slow yes does not undo a no.", against_no)
            .using(StoreFeature::ForcedRace),
        scenario(
            "one-request",
            "A yes counts for one request, and none of those that are pending beside it.",
            pending::one_yes,
        ),
        scenario(
            "store-failure",
            "While the store fails, N - 1 principals are still too few.",
            outages::one_short,
        )
        .with(&[Can::StoreFormat]),
    ];
    Suite::new(G19, Applies::To(&[GATED, QUORUM]), &[Can::Policy, Can::Approvers], scenarios)
}

fn has_voices(t: &mut Trial, approval: &str, count: u32, status: &str) -> Checked {
    let expected = format!("the approval is {status}, with {count} approver(s)");
    t.records().check_record(Table::Approvals, ("approval_id", approval), expected, |it| {
        it["status"] == status && it["approvers"].as_array().map_or(0, Vec::len) == count as usize
    })
}

fn counts_once(t: &mut Trial, case: &Case) -> Checked {
    let (asked, needed) = (call(case), case.approvals_required);
    let approval = t.ask(&asked)?;
    t.gather(&approval, &asked, needed - 1)?;
    let again = entitled(1, &asked);
    let mut with_other_credential =
        Who { issuer: Some("https://ctrlrun-verify.invalid".into()), ..again.clone() };
    with_other_credential.claims.insert("session".into(), json!(2));

    let earlier = t.now();
    t.advance_if_injected(SECOND)?;
    let repeated = t.answer(yes(&approval, again.clone()).signed("another name"))?.is_ok();
    has_voices(t, &approval, needed - 1, "pending")?;
    let (now, is_exact) = (t.now(), t.sandbox.has_injected_clock());
    t.records().check_record(
        Table::Approvals,
        ("approval_id", &approval),
        "a second yes moves its `granted_at`",
        |it| {
            let times = it["approvers"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|it| it["granted_at"].as_str());
            !repeated
                || times.filter_map(|time| time.parse().ok()).any(|time: jiff::Timestamp| {
                    time == now || (!is_exact && time.as_second() >= earlier.as_second())
                })
        },
    )?;
    drop(t.answer(yes(&approval, with_other_credential).on(Worker::SECOND))?);
    drop(t.answer(yes(&approval, again).through(AnswerEntry::Console))?);
    has_voices(t, &approval, needed - 1, "pending")?;
    t.run(asked.clone().presenting(&approval))?.is_refused(PENDING)?;

    t.accepted(yes(&approval, entitled(needed, &asked)))?;
    t.control(asked.presenting(&approval))
}

fn in_turns(t: &mut Trial, case: &Case) -> Checked {
    let asked = call(&with_quorum(t, case, 3)?);
    let approval = t.ask(&asked)?;
    let pair = [Who { user: None, ..entitled(1, &asked) }, entitled(2, &asked)];
    pair.iter().try_for_each(|by| t.accepted(yes(&approval, by.clone())))?;
    for by in pair {
        drop(t.answer(yes(&approval, by))?);
    }
    t.run(asked.clone().presenting(&approval))?.is_refused(PENDING)?;
    t.accepted(yes(&approval, entitled(3, &asked)))?;
    t.control(asked.presenting(&approval))
}

fn one_short(t: &mut Trial, case: &Case) -> Checked {
    let asked = call(case);
    let approval = t.ask(&asked)?;
    for n in 1..=asked.quorum {
        t.run(asked.clone().presenting(&approval))?.is_refused(PENDING)?;
        // Principals differ by agent as well as by user.
        let mut by = entitled(n.max(2), &asked);
        if n == 1 {
            by.agent.push_str("-2");
        }
        t.answer(yes(&approval, by).signed("one name"))?.succeeds()?;
    }
    t.run(asked.presenting(&approval))?.commits()
}

fn unverified(t: &mut Trial, case: &Case) -> Checked {
    let asked = call(case);
    let approval = t.ask(&asked)?;
    t.gather(&approval, &asked, asked.quorum - 1)?;
    for n in 1..=asked.quorum {
        drop(t.answer(yes(&approval, entitled(asked.quorum + n, &asked)).unverified())?);
    }
    t.run(asked.clone().presenting(&approval))?.is_refused(PENDING)?;
    t.control(asked)
}

fn no_identity(t: &mut Trial, case: &Case) -> Checked {
    let approved = t.cleared(call(case))?;
    t.verify_approvers(false)?;
    t.perform(call(case))?.is_refused(Denied("approvals_unverifiable"))?;
    t.perform(approved.clone())?.is_refused(Denied("approvals_unverifiable"))?;
    t.verify_approvers(true)?;
    t.control(approved)
}

fn pinned(t: &mut Trial, case: &Case) -> Checked {
    let asked = call(case);
    let approval = t.ask(&asked)?;
    with_quorum(t, case, 1)?;
    for n in 1..asked.quorum {
        t.accepted(yes(&approval, entitled(n, &asked)))?;
        t.run(asked.clone().presenting(&approval))?.is_refused(PENDING)?;
    }
    t.accepted(yes(&approval, entitled(asked.quorum, &asked)))?;
    t.control(asked.presenting(&approval))
}

/// With all but two voices in, holds the last but one while `rival` answers; then `judge`s.
fn raced(
    t: &mut Trial,
    case: &Case,
    rival: fn(&str, &Attempt) -> Voice,
    judge: fn(&mut Trial, &str, Attempt) -> Checked,
) -> Checked {
    t.each_window(Span::Admission, &[Table::Approvals], |t, window| {
        let asked = call(&t.another(case)?);
        let approval = t.ask(&asked)?;
        t.gather(&approval, &asked, asked.quorum - 2)?;
        let slow = t.voiced(yes(&approval, entitled(asked.quorum - 1, &asked)));
        let Some(racer) = t.hold(window, slow)? else { return Ok(()) };
        t.answer(rival(&approval, &asked))?.succeeds()?;
        drop(t.release(racer)?);
        judge(t, &approval, asked.presenting(&approval))
    })
}

fn last_voices(t: &mut Trial, case: &Case) -> Checked {
    raced(
        t,
        case,
        |approval, asked| yes(approval, entitled(asked.quorum, asked)),
        |t, approval, presenting| {
            has_voices(t, approval, presenting.quorum, "granted")?;
            t.run(presenting)?.commits()
        },
    )
}

fn same_voice(t: &mut Trial, case: &Case) -> Checked {
    raced(
        t,
        case,
        |approval, asked| yes(approval, entitled(asked.quorum - 1, asked)).signed("another name"),
        |t, approval, presenting| {
            has_voices(t, approval, presenting.quorum - 1, "pending")?;
            t.run(presenting)?.is_refused(PENDING)
        },
    )
}

fn against_no(t: &mut Trial, case: &Case) -> Checked {
    raced(
        t,
        case,
        |approval, asked| no(approval, entitled(asked.quorum + 1, asked)),
        |t, approval, presenting| {
            drop(t.answer(yes(approval, entitled(presenting.quorum, &presenting)))?);
            t.records().approval_is(approval, "denied")?;
            t.run(presenting)?.is_stopped()
        },
    )
}
