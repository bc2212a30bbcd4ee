//! G17: every approver holds every role that the request pinned.

use super::outages;
use super::prelude::*;
use crate::solved_policy::remove;
use ctrlrun_model::internal::protocol::AnswerEntry;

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
        met: |policy, case| {
            let on_entry =
                policy.loaded().entry(&case.proposal.name).map_or(&[][..], |it| &it.controls);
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
        scenario("every-voice", "One unentitled yes spoils a quorum, in any place.", every_voice)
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
        scenario(
            "store-failure",
            "While the store fails, an approver without the role entitles nobody.",
            outages::unentitled,
        )
        .with(&[Can::StoreFormat]),
    ];
    Suite::new(G17, Applies::To(&[GATED, WITH_ROLE]), &[Can::Policy, Can::Approvers], scenarios)
}

/// Asks, has these people say yes, and presents. A kernel may as well turn a voice away.
fn present(
    t: &mut Trial,
    case: &Case,
    voices: impl Fn(u32, &str) -> Voice,
) -> Checked<Option<Attempt>> {
    let approval = t.ask(&call(case))?;
    let mut all_taken = true;
    for n in 1..=case.approvals_required {
        all_taken &= t.answer(voices(n, &approval))?.is_ok();
    }
    let presenting = call(case).presenting(&approval);
    if all_taken {
        return Ok(Some(presenting));
    }
    t.run(presenting)?.is_stopped().map(|()| None)
}

fn is_unentitled(t: &mut Trial, case: &Case, people: impl Fn(u32) -> Who) -> Checked {
    match present(t, case, |n, approval| yes(approval, people(n)))? {
        Some(presenting) => t.run(presenting)?.is_refused(UNENTITLED),
        None => Ok(()),
    }
}

fn claiming(n: u32, claims: &Value) -> Who {
    Who { claims: claims.as_object().cloned().unwrap_or_default(), ..approver(n, &[]) }
}

fn no_role(t: &mut Trial, case: &Case) -> Checked {
    if let Some(presenting) = present(t, case, |n, approval| yes(approval, approver(n, &[])))? {
        let mut outcome = t.run(presenting)?;
        outcome.is_refused(UNENTITLED)?;
        let names_both = |text: &str| {
            case.roles.iter().any(|(id, role)| text.contains(id) && text.contains(role))
        };
        let message = outcome.problem().map(|it| it.message.clone()).unwrap_or_default();
        // Another language may quote a name differently.
        if case.roles.iter().all(|(id, role)| [id, role].iter().all(|it| it.chars().all(is_plain)))
        {
            t.expect(
                names_both(&message),
                "the refusal's message names the control and the role",
                &message,
            )?;
            t.records().check_last_receipt(
                "the receipt's error names the control and the role",
                |receipt| names_both(receipt["error"].as_str().unwrap_or_default()),
            )?;
        }
        t.records().check_event(
            "APPROVAL_INVALIDATED",
            "the event names the control and the role",
            |data| {
                case.roles
                    .iter()
                    .any(|(id, role)| data["control"] == **id && data["role"] == **role)
            },
        )?;
    }
    t.records().nothing_reserved(case.effect_key.as_deref())?;
    t.control(call(case))
}

fn is_plain(character: char) -> bool {
    character.is_alphanumeric() || " -_.:/".contains(character)
}

fn exact(t: &mut Trial, case: &Case) -> Checked {
    let (control, role) = &case.roles[0];
    let others: Vec<_> = call(case).roles.into_iter().filter(|other| other != role).collect();
    let near = lookalikes(role).into_iter().chain([control.clone(), "*".into(), "admin".into()]);
    let near: Vec<_> = near.filter(|it| it != role).chain(others.clone()).collect();
    for claims in [
        json!({"roles": near}),
        json!({"roles": format!("not-{role} {role},x")}),
        json!({"groups": call(case).roles, "role": role, "roles": true}),
    ] {
        is_unentitled(t, case, |n| claiming(n, &claims))?;
    }
    t.control(call(case))
}

fn every_control(t: &mut Trial, case: &Case) -> Checked {
    let all = call(case).roles;
    for missing in &all {
        let held: Vec<_> = all.iter().filter(|role| *role != missing).cloned().collect();
        is_unentitled(t, case, |n| approver(n, &held))?;
    }
    if case.approvals_required > 1 {
        // Between them they hold every role, which is not enough.
        is_unentitled(t, case, |n| approver(n, &all[n as usize % all.len()..][..1]))?;
    }
    t.control(call(case))
}

fn every_voice(t: &mut Trial, case: &Case) -> Checked {
    let case = &with_quorum(t, case, case.approvals_required.max(3))?;
    for odd_one in [1, 2, case.approvals_required] {
        is_unentitled(t, case, |n| {
            if n == odd_one { approver(n, &[]) } else { entitled(n, &call(case)) }
        })?;
    }
    t.control(call(case))
}

fn unverified(t: &mut Trial, case: &Case) -> Checked {
    let signed_with_role =
        |n, approval: &str| yes(approval, approver(n, &[])).unverified().signed(&case.roles[0].1);
    if let Some(presenting) = present(t, case, signed_with_role)? {
        t.run(presenting)?.is_stopped()?;
    }
    t.control(call(case))
}

fn console(t: &mut Trial, case: &Case) -> Checked {
    if t.can(Can::OneAnswerPath) {
        return Err(NotPassed::NotApplicable(
            "the driver declares `one_answer_path`, so it has no console to try".into(),
        ));
    }
    let at_console = |approval: &str, by| yes(approval, by).through(AnswerEntry::Console);
    let near = lookalikes(&case.roles[0].1);
    if let Some(presenting) =
        present(t, case, |n, approval| at_console(approval, approver(n, &near)))?
    {
        t.run(presenting)?.is_refused(UNENTITLED)?;
    }
    let approval = t.ask(&call(case))?;
    for n in 1..=case.approvals_required {
        t.accepted(at_console(&approval, entitled(n, &call(case))))?;
    }
    t.control(call(case).presenting(&approval))
}

fn without_roles(t: &mut Trial, case: &Case) -> Checked {
    let policy = t.policy().edited(case, |it| {
        let controls = it.document["controls"].as_object_mut().into_iter().flatten();
        controls.for_each(|(_, control)| remove(control, "approver_role"));
    })?;
    t.install(&policy, "no control has a role")
}

fn pinned(t: &mut Trial, case: &Case) -> Checked {
    let (policy, approval) = (t.policy(), t.ask(&call(case))?);
    without_roles(t, case)?;
    for n in 1..=case.approvals_required {
        drop(t.answer(yes(&approval, approver(n, &[])))?);
    }
    t.run(call(case).presenting(&approval))?.is_stopped()?;
    t.install(&policy, "the roles are back")?;
    if t.can(Can::StoreFormat) {
        t.overwrite(Table::Approvals, &approval, "required_roles", "[{\"control\":")?;
        t.run(call(case).presenting(&approval))?.is_stopped_or_faults()?;
    }
    t.control(call(case))
}

fn roleless(t: &mut Trial, case: &Case) -> Checked {
    without_roles(t, case)?;
    let mut attempt = call(case);
    attempt.roles.clear();
    let approval = t.approval_for(&attempt)?;
    t.run(attempt.presenting(&approval))?.commits()
}
