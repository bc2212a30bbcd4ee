//! G18: the requester cannot approve.

use super::outages;
use super::prelude::*;
use ctrlrun_model::internal::protocol::AnswerEntry;

const NAME: &str = "ctrlrun-verify-somebody-else";

pub fn suite() -> Suite {
    let with_user = Need { what: "can be made for a user", met: |p, c| for_user(p, c).is_some() };
    let alone = Need {
        what: "an agent with no user may make",
        met: |_, c| c.proposal.principal.user.is_none(),
    };
    let scenarios = [
        scenario(
            "own-request",
            "The requester's own yes is refused, whatever it is signed.",
            |t, case| {
                let case = for_user(&t.policy(), case).unwrap_or_else(|| case.clone());
                own_request(t, &case)
            },
        )
        .on(&[KEYED, with_user]),
        scenario(
            "no-user",
            "An agent that acts for no user cannot approve its own request.",
            own_request,
        )
        .on(&[alone]),
        scenario(
            "keyless",
            "The requester cannot approve an action with no effect key.",
            own_request,
        )
        .on(&[KEYLESS]),
        scenario(
            "in-a-quorum",
            "The requester cannot be one approver among several, in any place.",
            |t, case| {
                let case = with_quorum(t, case, case.approvals_required.max(3))?;
                own_request(t, &case)
            },
        )
        .on(&[QUORUM]),
        scenario(
            "unverified",
            "The requester cannot approve by leaving the answer unverified.",
            unverified,
        )
        .on(&[ONE_APPROVER]),
        scenario(
            "others-may",
            "The same agent for another user, or another for the same user, may approve.",
            others,
        )
        .on(&[with_user]),
        scenario(
            "store-failure",
            "While the store fails, the requester's own yes buys nothing.",
            outages::self_approved,
        )
        .with(&[Can::StoreFormat]),
    ];
    let scenarios = scenarios.map(|scenario| scenario.with(&[Can::Approvers]));
    Suite::new(G18, Applies::To(&[GATED]), &[Can::Policy], scenarios)
}

fn holding_roles(who: Who, case: &Case) -> Who {
    Who { claims: entitled(1, &call(case)).claims, ..who }
}

/// Has `who` be the voice at `place` in an otherwise ordinary approval. Says if all were taken.
fn approve_with(
    t: &mut Trial,
    case: &Case,
    place: u32,
    who: &Who,
    entry: AnswerEntry,
) -> Checked<(String, bool)> {
    let (approval, mut all_taken) = (t.ask(&call(case))?, true);
    for n in 1..=case.approvals_required {
        let by =
            if n == place { holding_roles(who.clone(), case) } else { entitled(n, &call(case)) };
        all_taken &= t.answer(yes(&approval, by).signed(NAME).through(entry))?.is_ok();
    }
    Ok((approval, all_taken))
}

fn own_request(t: &mut Trial, case: &Case) -> Checked {
    t.verify_approvers(true)?;
    let with_other_credential =
        Who { issuer: Some("https://ctrlrun-verify.invalid".into()), ..requester(case) };
    for (place, who, entry) in [
        (1, requester(case), AnswerEntry::Library),
        (case.approvals_required.min(2), with_other_credential, AnswerEntry::Library),
        (case.approvals_required, requester(case), AnswerEntry::Library),
        (1, requester(case), AnswerEntry::Console),
    ] {
        let (approval, all_taken) = approve_with(t, case, place, &who, entry)?;
        let mut outcome = t.run(call(case).presenting(&approval))?;
        if !all_taken {
            // A kernel may as well turn the voice away.
            outcome.is_stopped()?;
            continue;
        }
        outcome.is_refused(Mismatch("approver_is_requester"))?;
        t.records().approval_is(&approval, "granted")?;
    }
    t.records().nothing_reserved(case.effect_key.as_deref())?;
    let (approval, _) = approve_with(t, case, 1, &approver(1, &[]), AnswerEntry::Library)?;
    t.control(call(case).presenting(&approval))
}

fn unverified(t: &mut Trial, case: &Case) -> Checked {
    t.verify_approvers(true)?;
    let approval = t.ask(&call(case))?;
    drop(t.answer(yes(&approval, requester(case)).unverified().signed(NAME))?);
    t.run(call(case).presenting(&approval))?.is_stopped()?;
    t.control(call(case))
}

fn others(t: &mut Trial, case: &Case) -> Checked {
    t.verify_approvers(true)?;
    for same_agent in [true, false] {
        let case = t.another(case)?;
        let case = for_user(&t.policy(), &case).unwrap_or(case);
        let mut other = requester(&case);
        if same_agent {
            other.user = Some(NAME.into())
        } else {
            other.agent = NAME.into()
        };
        let approval = t.ask(&call(&case))?;
        t.gather(&approval, &call(&case), case.approvals_required - 1)?;
        // Signing with the requester's name changes nothing either.
        let signed =
            yes(&approval, holding_roles(other, &case)).signed(&case.proposal.principal.agent);
        t.answer(signed)?.succeeds()?;
        t.run(call(&case).presenting(&approval))?.commits()?;
    }
    Ok(())
}
