//! One receipt that ran, against its credential and its grants: G8, G9, G22 and G24.

use std::fmt::Display;

use ctrlrun_kernel::internal::authority::Authority;
use ctrlrun_kernel::{Grant, Policy};
use ctrlrun_reports::CatalogueId::{G8, G9, G24};

use super::decisions::RunFindings;
use crate::facts::delegations::{Delegation, Lineage, Top, is_delegation};
use crate::facts::known::Known;
use crate::facts::run::{Run, TASKS_FROM};
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::source::evidence::Medium;
use crate::time::Time;
use crate::words::{Named, Quoted};

/// The first receipt version that names its grant.
const GRANTS_FROM: u8 = 5;

/// A revocation is stamped before it waits for its lock and its commit, at most this long.
const LONGEST_REVOCATION: i64 = 5 * Time::SECOND;

pub fn judge(known: &Known, run: &Run) -> Found {
    let mut its = RunFindings::new(known, run.receipt);
    credential(&mut its, known, run);
    lineage(&mut its, known, run);
    for (index, (id, grant)) in run.grants().enumerate() {
        let name = Named(if is_delegation(id) { "delegation" } else { "grant" }, id);
        expiry(&mut its, run, name, grant);
        if index == 0 {
            own_grant(&mut its, known, run, name, grant);
        }
    }
    if run.receipt.effect_key.is_none()
        && !known.is_export()
        && let Some(charge) = run.owes().first()
    {
        let what = format_args!("with no effect key, so {} was not charged", Quoted(charge.grant));
        its.violation(Rule::Uncharged, None, what);
    }
    its.found
}

fn credential(its: &mut RunFindings, known: &Known, run: &Run) {
    let Some(expiry) = run.receipt.principal_expiry else { return };
    its.found.checked(G8);
    let start_is_known = !(known.is_export() && run.is_resumed());
    if run.started > expiry && start_is_known {
        let what = format_args!("at {}, after its credential expired at {expiry}", run.started);
        its.violation(Rule::PrincipalExpired, None, what);
    }
}

fn lineage(its: &mut RunFindings, known: &Known, run: &Run) {
    let authority = run.policy.and_then(Policy::authority);
    let Some(Lineage { stored, top }) = &run.lineage else {
        if authority.is_some() && (!known.is_export() || run.receipt.version >= GRANTS_FROM) {
            its.violation(Rule::OutsideGrant, None, "under no grant, though its policy needs one");
        }
        return;
    };
    for (id, delegation) in stored {
        revocation(its, known, run.started, Named("delegation", id), delegation);
    }
    match (top, authority) {
        (Top::Root(id), Some(authority)) => root(its, run, authority, Named("grant", id), stored),
        (Top::Missing(id), _) if !known.is_export() => {
            let name = Named("delegation", id);
            let what = format_args!("under {name}, which the store does not hold");
            its.violation(Rule::BrokenDelegation, Some(name), what);
        }
        _ => {}
    }
}

fn revocation(its: &mut RunFindings, known: &Known, started: Time, name: Named, of: &Delegation) {
    // The event stands for a revocation that the row no longer shows.
    let Some(revoked) = of.revoked.or(of.announced).filter(|at| started > *at) else { return };
    let latest = revoked.plus(LONGEST_REVOCATION);
    let in_force_by = match of.announced {
        // Row and event were one transaction. On Postgres a call does not wait for that to commit.
        Some(announced) if announced == revoked && known.medium == Medium::Postgres => latest,
        // The event was written after the change had committed.
        Some(announced) if announced <= latest => announced,
        _ => revoked,
    };
    if started < in_force_by {
        its.note(Remark::RacedRevocation);
    } else {
        let what = format_args!("at {started}, after {name} was revoked at {revoked}");
        its.violation(Rule::Revoked, Some(name), what);
    }
}

fn expiry(its: &mut RunFindings, run: &Run, name: Named, grant: &Grant) {
    let Some(expiry) = &grant.expires_at else { return };
    its.found.checked(G8);
    if grant.is_expired(run.started.timestamp()) {
        let what = format_args!("at {}, after {name} expired at {}", run.started, expiry.as_str());
        its.violation(Rule::GrantExpired, Some(name), what);
    }
}

/// What binds only under the grant that the action used.
fn own_grant(its: &mut RunFindings, known: &Known, run: &Run, name: Named, grant: &Grant) {
    let Some(action) = &run.action else { return };
    if !known.is_export() {
        its.found.checked(G9);
    }
    let constraints = (!grant.accepts(&action.arguments)).then_some("constraints");
    if let Some(dimension) = grant.mismatch(action).map(|it| it.as_str()).or(constraints) {
        let what = format_args!("outside the `{dimension}` of {name}");
        its.violation(Rule::OutsideGrant, Some(name), what);
    }
    if run.receipt.version < TASKS_FROM || grant.tasks.is_none() || run.is_resumed() {
        return;
    }
    its.found.checked(G24);
    match run.receipt.task {
        task if grant.serves(task) => {}
        // The release that wrote v6 dropped the task on resuming.
        None if known.is_export() && run.receipt.version == TASKS_FROM => {
            its.note(Remark::Undecidable)
        }
        task => {
            let task = task.map_or("no task".to_owned(), |task| Named("task", task).to_string());
            let what = format_args!("for {task}, outside the `tasks` of {name}");
            its.violation(Rule::OffTask, Some(name), what);
        }
    }
}

fn root(
    its: &mut RunFindings,
    run: &Run,
    authority: &Authority,
    name: Named,
    stored: &[(&str, &Delegation)],
) {
    let Some(root) = run.root else {
        let what = format_args!("under {name}, which its policy does not hold");
        return its.violation(Rule::OutsideGrant, Some(name), what);
    };
    let Some((child, Delegation { grant, created, .. })) = stored.last() else { return };
    let child = Named("delegation", child);
    let mut widened = |what: &dyn Display| {
        its.violation(Rule::Widened, Some(child), format_args!("under {child}, which {what}"));
    };
    if let Some(dimension) = root.grant.widened_by(grant) {
        widened(&format_args!("is wider in `{}` than {name}", dimension.as_str()));
    }
    if stored.len() > authority.max_depth() {
        widened(&"heads a chain longer than `max_delegation_depth`");
    }
    match &root.envelope {
        None if !root.grant.delegable => {
            widened(&format_args!("descends from the undelegable {name}"))
        }
        None => {}
        Some(envelope) => {
            let latest = created.plus(envelope.max_ttl.as_secs().saturating_mul(Time::SECOND));
            if grant.expires_at.as_ref().is_none_or(|expiry| Time::from(expiry.at()) > latest) {
                widened(&format_args!("outlasts the `max_ttl` of {name}"));
            }
        }
    }
}
