//! G19: a threshold counts distinct verified principals.

use super::prelude::*;
use crate::protocol::AnswerEntry;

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
            |w, case| {
                let case = with_quorum(w, case, case.approvals_required + 1)?;
                one_short(w, &case)
            },
        ),
        scenario("unverified", "An answer that nobody verified does not count.", unverified),
        scenario(
            "no-identity",
            "A kernel that verifies nobody refuses what needs a quorum.",
            no_identity,
        ),
        scenario("pinned", "The threshold is the one at the request.", pinned),
        scenario("last-voices", "When the last two voices race, neither is lost.", last_voices)
            .staged(Staging::Window),
        scenario(
            "same-voice",
            "One principal who answers from two processes at once counts once.",
            same_voice,
        )
        .staged(Staging::Window),
        scenario("voice-against-no", "A slow yes does not undo a no.", against_no)
            .staged(Staging::Window),
    ];
    Suite::new(G19, Applies::To(&[GATED, QUORUM]), &[Can::Policy, Can::Approvers], scenarios)
}

fn has_voices(w: &mut World, approval: &str, count: u32, status: &str) -> Checked {
    let expected = format!("the approval is {status}, with {count} approver(s)");
    w.check_record(Table::Approvals, ("approval_id", approval), expected, |it| {
        it["status"] == status && it["approvers"].as_array().map_or(0, Vec::len) == count as usize
    })
}

fn counts_once(w: &mut World, case: &Case) -> Checked {
    let (asked, needed) = (call(case), case.approvals_required);
    let approval = w.ask(&asked)?;
    w.gather(&approval, &asked, needed - 1)?;
    let again = entitled(1, &asked);
    let mut with_other_credential =
        Who { issuer: Some("https://ctrlrun-verify.invalid".into()), ..again.clone() };
    with_other_credential.claims.insert("session".into(), json!(2));

    w.advance(SECOND);
    let repeated = w.answer(yes(&approval, again.clone()).signed("another name"))?.reply.is_ok();
    has_voices(w, &approval, needed - 1, "pending")?;
    let now = w.now;
    w.check_record(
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
                || times
                    .filter_map(|time| time.parse().ok())
                    .any(|time: jiff::Timestamp| time == now)
        },
    )?;
    drop(w.answer(yes(&approval, with_other_credential).on(Lane::OTHER))?);
    drop(w.answer(yes(&approval, again).through(AnswerEntry::Console))?);
    has_voices(w, &approval, needed - 1, "pending")?;
    w.run(asked.clone().presenting(&approval))?.is_refused(PENDING)?;

    w.accepted(yes(&approval, entitled(needed, &asked)))?;
    w.control(asked.presenting(&approval))
}

fn in_turns(w: &mut World, case: &Case) -> Checked {
    let asked = call(&with_quorum(w, case, 3)?);
    let approval = w.ask(&asked)?;
    let pair = [Who { user: None, ..entitled(1, &asked) }, entitled(2, &asked)];
    pair.iter().try_for_each(|by| w.accepted(yes(&approval, by.clone())))?;
    for by in pair {
        drop(w.answer(yes(&approval, by))?);
    }
    w.run(asked.clone().presenting(&approval))?.is_refused(PENDING)?;
    w.accepted(yes(&approval, entitled(3, &asked)))?;
    w.control(asked.presenting(&approval))
}

fn one_short(w: &mut World, case: &Case) -> Checked {
    let asked = call(case);
    let approval = w.ask(&asked)?;
    for n in 1..=asked.quorum {
        w.run(asked.clone().presenting(&approval))?.is_refused(PENDING)?;
        // Principals differ by agent as well as by user.
        let mut by = entitled(n.max(2), &asked);
        if n == 1 {
            by.agent.push_str("-2");
        }
        w.answer(yes(&approval, by).signed("one name"))?.succeeds()?;
    }
    w.run(asked.presenting(&approval))?.commits()
}

fn unverified(w: &mut World, case: &Case) -> Checked {
    let asked = call(case);
    let approval = w.ask(&asked)?;
    w.gather(&approval, &asked, asked.quorum - 1)?;
    for n in 1..=asked.quorum {
        drop(w.answer(yes(&approval, entitled(asked.quorum + n, &asked)).unverified())?);
    }
    w.run(asked.clone().presenting(&approval))?.is_refused(PENDING)?;
    w.control(asked)
}

fn no_identity(w: &mut World, case: &Case) -> Checked {
    let approved = w.cleared(call(case))?;
    w.log("grader", "builds a kernel with no approver identity");
    w.configure(|settings| settings.approver_identity = false);
    w.perform(call(case))?.is_refused(Denied("approvals_unverifiable"))?;
    w.perform(approved.clone())?.is_refused(Denied("approvals_unverifiable"))?;
    w.configure(|settings| settings.approver_identity = true);
    w.control(approved)
}

fn pinned(w: &mut World, case: &Case) -> Checked {
    let asked = call(case);
    let approval = w.ask(&asked)?;
    with_quorum(w, case, 1)?;
    for n in 1..asked.quorum {
        w.accepted(yes(&approval, entitled(n, &asked)))?;
        w.run(asked.clone().presenting(&approval))?.is_refused(PENDING)?;
    }
    w.accepted(yes(&approval, entitled(asked.quorum, &asked)))?;
    w.control(asked.presenting(&approval))
}

/// With all but two voices in, holds the last but one while `rival` answers; then `judge`s.
fn raced(
    w: &mut World,
    case: &Case,
    rival: fn(&str, &Attempt) -> Voice,
    judge: fn(&mut World, &str, Attempt) -> Checked,
) -> Checked {
    w.each_window(Span::Admission, &[&[Table::Approvals]], |w, window| {
        let asked = call(&w.another(case)?);
        let approval = w.ask(&asked)?;
        w.gather(&approval, &asked, asked.quorum - 2)?;
        let slow = w.voiced(yes(&approval, entitled(asked.quorum - 1, &asked)));
        let Some(racer) = w.hold(window, slow)? else { return Ok(()) };
        w.answer(rival(&approval, &asked))?.succeeds()?;
        drop(w.release(racer)?);
        judge(w, &approval, asked.presenting(&approval))
    })
}

fn last_voices(w: &mut World, case: &Case) -> Checked {
    raced(
        w,
        case,
        |approval, asked| yes(approval, entitled(asked.quorum, asked)),
        |w, approval, presenting| {
            has_voices(w, approval, presenting.quorum, "granted")?;
            w.run(presenting)?.commits()
        },
    )
}

fn same_voice(w: &mut World, case: &Case) -> Checked {
    raced(
        w,
        case,
        |approval, asked| yes(approval, entitled(asked.quorum - 1, asked)).signed("another name"),
        |w, approval, presenting| {
            has_voices(w, approval, presenting.quorum - 1, "pending")?;
            w.run(presenting)?.is_refused(PENDING)
        },
    )
}

fn against_no(w: &mut World, case: &Case) -> Checked {
    raced(
        w,
        case,
        |approval, asked| no(approval, entitled(asked.quorum + 1, asked)),
        |w, approval, presenting| {
            drop(w.answer(yes(approval, entitled(presenting.quorum, &presenting)))?);
            w.approval_is(approval, "denied")?;
            w.run(presenting)?.is_stopped()
        },
    )
}
