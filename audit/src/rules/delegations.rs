//! Each stored delegation against its parent (G9) and against its events (G11).

use std::collections::HashSet;

use ctrlrun_reports::CatalogueId::G9;

use crate::facts::delegations::{Announcement, Delegation, News, is_delegation};
use crate::facts::known::Known;
use crate::findings::comparison::Weight::{Doubt, Proof};
use crate::findings::comparison::{Comparison, at_odds, row_is_gone};
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::words::Named;

pub fn judge(known: &Known) -> Found {
    let (mut found, mut created) = (Found::new(known.period), HashSet::new());
    for announcement in &known.delegations.announcements {
        let Announcement { stamp, delegation: id, news } = announcement;
        match known.delegations.get(id) {
            Some(stored) => compare(&mut found, stored, announcement),
            None => row_is_gone(&mut found, stamp.id, stamp, &Named("delegation", id)),
        }
        if matches!(news, News::Created(_)) && !created.insert(id.as_str()) {
            at_odds(
                &mut found,
                Proof,
                &Named("delegation", id),
                format_args!("is created again in {stamp}"),
            );
        }
    }
    for (id, delegation) in known.delegations.iter() {
        let name = Named("delegation", id);
        if !created.contains(id) {
            found.doubt(Remark::RowUnannounced, 0, &name);
        }
        match (delegation.revoked, delegation.announced) {
            (Some(_), None) => {
                found.doubt(Remark::RowUnannounced, 0, &format_args!("the revocation of {name}"));
            }
            (None, None) if delegation.revoked_by.is_some() => {
                at_odds(&mut found, Proof, &name, "names a revoker, but is not revoked");
            }
            _ => {}
        }
        if delegation.height.is_some_and(|it| delegation.origin.depth != Some(it as i64)) {
            at_odds(&mut found, Doubt, &name, "has another `depth` than its ancestors give it");
        }
        judge_descent(&mut found, known, name, delegation);
    }
    found
}

fn compare(found: &mut Found, stored: &Delegation, event: &Announcement) {
    let (mut both, own, at) = (Comparison::default(), &stored.origin, event.stamp.at);
    match &event.news {
        News::Created(said) => {
            both.equal(Proof, "the parent", own.parent.as_str(), said.parent.as_str());
            both.echoed("the depth", own.depth, said.depth);
            both.echoed("the creator", own.agent.as_deref(), said.agent.as_deref());
            both.equal(Proof, "the creator's user", own.user.as_deref(), said.user.as_deref());
            both.echoed("how it was created", own.via.as_deref(), said.via.as_deref());
            both.together(Proof, "when it was created", stored.created, at);
        }
        News::Revoked { by } => match stored.revoked {
            Some(revoked) => {
                both.equal(Proof, "the revoker", stored.revoked_by.as_deref(), by.as_deref());
                both.together(Proof, "when it was revoked", revoked, at);
            }
            None => both.equal(Proof, "when it was revoked", None::<i64>, at),
        },
    }
    both.report(found, event.stamp.id, [&Named("delegation", &event.delegation), &event.stamp]);
}

/// A stored grant never changes, so these hold whether or not a delegation was used. It may be in
/// force in any period, so they have no date.
fn judge_descent(found: &mut Found, known: &Known, name: Named, child: &Delegation) {
    let above = Named("delegation", &child.origin.parent);
    let parent = known.delegations.get(above.1);
    if parent.is_some() {
        found.checked(G9);
    }
    let mut violation =
        |rule, what: &str| found.violation(rule, 0, &[&name, &above], format!("{name} {what}"));
    if child.height.is_none() {
        violation(Rule::BrokenDelegation, "never leads up to a root grant");
    }
    let Some(parent) = parent else {
        if is_delegation(above.1) {
            violation(Rule::BrokenDelegation, &format!("descends from {above}, which is gone"));
        }
        return;
    };
    if let Some(dimension) = parent.grant.widened_by(&child.grant) {
        let dimension = dimension.as_str();
        violation(Rule::Widened, &format!("is wider in `{dimension}` than its parent, {above}"));
    }
    if !parent.grant.delegable {
        violation(Rule::Widened, &format!("descends from {above}, which is not delegable"));
    }
}
