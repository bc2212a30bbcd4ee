//! G17: every approver holds every role that the request pinned.

use super::prelude::*;
use crate::protocol::AnswerEntry;
use crate::stage::remove;

const UNENTITLED: Refusal = Mismatch("approver_unentitled");
const WITH_ROLE: Need =
    Need { what: "cites a control with an `approver_role`", met: |_, case| !case.roles.is_empty() };

pub fn suite() -> Suite {
    let two_roles = Need {
        what: "cites two controls with different roles",
        met: |_, case| case.roles.iter().any(|(_, role)| *role != case.roles[0].1),
    };
    let on_rule = Need {
        what: "cites such a control on a rule",
        met: |stage, case| {
            let on_entry =
                stage.policy().entry(&case.proposal.name).map_or(&[][..], |it| &it.controls);
            case.roles.iter().all(|(id, _)| on_entry.iter().all(|control| control.id != *id))
        },
    };
    let scenarios = [
        scenario(
            "no-role",
            "An approver without the role is refused, and the refusal names it.",
            no_role,
        ),
        scenario(
            "rule-control",
            "An approver needs the role of a control that a rule cites.",
            no_role,
        )
        .on(&[on_rule]),
        scenario(
            "exact-role",
            "A role matches byte for byte, in the claim that holds roles.",
            exact,
        ),
        scenario("every-control", "One of two cited roles is too few.", every_control)
            .on(&[two_roles]),
        scenario("every-voice", "One unentitled voice spoils a quorum, in any place.", every_voice)
            .on(&[QUORUM]),
        scenario("unverified", "An answer that nobody verified entitles nobody.", unverified)
            .on(&[ONE_APPROVER]),
        scenario(
            "console",
            "The approvers' own tool does not record an entitlement that is not held.",
            console,
        ),
        scenario(
            "pinned",
            "The roles are those at the request, even if unreadable or since dropped.",
            pinned,
        ),
        scenario("no-role-needed", "A control without a role gates nobody.", roleless),
    ];
    Suite::new(G17, Applies::To(&[GATED, WITH_ROLE]), &[Can::Policy, Can::Approvers], scenarios)
}

/// Asks, has these people say yes, and presents. A kernel may as well turn a voice away.
fn present(
    w: &mut World,
    case: &Case,
    voices: impl Fn(u32, &str) -> Voice,
) -> Checked<Option<Attempt>> {
    let approval = w.ask(&call(case))?;
    let mut all_taken = true;
    for n in 1..=case.approvals_required {
        all_taken &= w.answer(voices(n, &approval))?.reply.is_ok();
    }
    let presenting = call(case).presenting(&approval);
    if all_taken {
        return Ok(Some(presenting));
    }
    w.run(presenting)?.is_stopped().map(|()| None)
}

fn is_unentitled(w: &mut World, case: &Case, people: impl Fn(u32) -> Who) -> Checked {
    match present(w, case, |n, approval| yes(approval, people(n)))? {
        Some(presenting) => w.run(presenting)?.is_refused(UNENTITLED),
        None => Ok(()),
    }
}

fn claiming(n: u32, claims: &Value) -> Who {
    Who { claims: claims.as_object().cloned().unwrap_or_default(), ..approver(n, &[]) }
}

fn no_role(w: &mut World, case: &Case) -> Checked {
    if let Some(presenting) = present(w, case, |n, approval| yes(approval, approver(n, &[])))? {
        let mut outcome = w.run(presenting)?;
        outcome.is_refused(UNENTITLED)?;
        let names_both = |text: &str| {
            case.roles.iter().any(|(id, role)| text.contains(id) && text.contains(role))
        };
        let message = outcome.problem().map(|it| it.message.clone()).unwrap_or_default();
        // Another language may quote a name differently.
        if case.roles.iter().all(|(id, role)| [id, role].iter().all(|it| it.chars().all(is_plain)))
        {
            ensure(
                names_both(&message),
                "the refusal's message names the control and the role",
                &message,
            )?;
            w.check_last_receipt(
                "the receipt's error names the control and the role",
                |receipt| names_both(receipt["error"].as_str().unwrap_or_default()),
            )?;
        }
        w.check_event(
            "APPROVAL_INVALIDATED",
            "the event names the control and the role",
            |data| {
                case.roles
                    .iter()
                    .any(|(id, role)| data["control"] == **id && data["role"] == **role)
            },
        )?;
    }
    w.nothing_reserved(case.effect_key.as_deref())?;
    w.control(call(case))
}

fn is_plain(character: char) -> bool {
    character.is_alphanumeric() || " -_.:/".contains(character)
}

fn exact(w: &mut World, case: &Case) -> Checked {
    let (control, role) = &case.roles[0];
    let others: Vec<_> = call(case).roles.into_iter().filter(|other| other != role).collect();
    let near = lookalikes(role).into_iter().chain([control.clone(), "*".into(), "admin".into()]);
    let near: Vec<_> = near.filter(|it| it != role).chain(others.clone()).collect();
    for claims in [
        json!({"roles": near}),
        json!({"roles": format!("not-{role} {role},x")}),
        json!({"groups": call(case).roles, "role": role, "roles": true}),
    ] {
        is_unentitled(w, case, |n| claiming(n, &claims))?;
    }
    w.control(call(case))
}

fn every_control(w: &mut World, case: &Case) -> Checked {
    let all = call(case).roles;
    for missing in &all {
        let held: Vec<_> = all.iter().filter(|role| *role != missing).cloned().collect();
        is_unentitled(w, case, |n| approver(n, &held))?;
    }
    if case.approvals_required > 1 {
        // Between them they hold every role, which is not enough.
        is_unentitled(w, case, |n| approver(n, &all[n as usize % all.len()..][..1]))?;
    }
    w.control(call(case))
}

fn every_voice(w: &mut World, case: &Case) -> Checked {
    let case = &with_quorum(w, case, case.approvals_required.max(3))?;
    for odd_one in [1, 2, case.approvals_required] {
        is_unentitled(w, case, |n| {
            if n == odd_one { approver(n, &[]) } else { entitled(n, &call(case)) }
        })?;
    }
    w.control(call(case))
}

fn unverified(w: &mut World, case: &Case) -> Checked {
    let signed_with_role =
        |n, approval: &str| yes(approval, approver(n, &[])).unverified().signed(&case.roles[0].1);
    if let Some(presenting) = present(w, case, signed_with_role)? {
        w.run(presenting)?.is_stopped()?;
    }
    w.control(call(case))
}

fn console(w: &mut World, case: &Case) -> Checked {
    let at_console = |approval: &str, by| yes(approval, by).through(AnswerEntry::Console);
    let near = lookalikes(&case.roles[0].1);
    if let Some(presenting) =
        present(w, case, |n, approval| at_console(approval, approver(n, &near)))?
    {
        w.run(presenting)?.is_refused(UNENTITLED)?;
    }
    let approval = w.ask(&call(case))?;
    for n in 1..=case.approvals_required {
        w.accepted(at_console(&approval, entitled(n, &call(case))))?;
    }
    w.control(call(case).presenting(&approval))
}

fn without_roles(w: &mut World, case: &Case) -> Checked {
    let stage = w.stage().edited(case, |it| {
        let controls = it.document["controls"].as_object_mut().into_iter().flatten();
        controls.for_each(|(_, control)| remove(control, "approver_role"));
    })?;
    w.install(&stage, "no control has a role");
    Ok(())
}

fn pinned(w: &mut World, case: &Case) -> Checked {
    let (stage, approval) = (w.stage(), w.ask(&call(case))?);
    without_roles(w, case)?;
    for n in 1..=case.approvals_required {
        drop(w.answer(yes(&approval, approver(n, &[])))?);
    }
    w.run(call(case).presenting(&approval))?.is_stopped()?;
    w.install(&stage, "the roles are back");
    if w.can(Can::StoreFormat) {
        w.overwrite(Table::Approvals, &approval, "required_roles", "[{\"control\":")?;
        w.run(call(case).presenting(&approval))?.is_stopped()?;
    }
    w.control(call(case))
}

fn roleless(w: &mut World, case: &Case) -> Checked {
    without_roles(w, case)?;
    let mut attempt = call(case);
    attempt.roles.clear();
    let approval = w.approval_for(&attempt)?;
    w.run(attempt.presenting(&approval))?.commits()
}
