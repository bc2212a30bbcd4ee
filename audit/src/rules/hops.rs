//! G25: what ran under a hop stayed within it. G26: its receipt says which hop that was.

use ctrlrun_reports::CatalogueId::{G25, G26};

use super::decisions::RunFindings;
use super::grants;
use crate::facts::action::Action;
use crate::facts::event::{Data, Kind};
use crate::facts::known::Known;
use crate::facts::run::Run;
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::words::Named;

/// The first receipt version that has a hop.
pub const HOPS_FROM: u8 = 7;

/// Each stored hop, against the delegation that it was made from.
pub fn judge_rows(known: &Known) -> Found {
    let mut found = Found::new(known.period);
    let hops = known.delegations.iter().filter(|(_, it)| it.is_hop() && known.catalogue.has(G25));
    for (id, hop) in hops {
        let (name, above) = (Named("hop", id), Named("delegation", &hop.origin.parent));
        let Some(parent) = known.delegations.get(above.1) else { continue };
        found.checked(G25);
        if let Some(dimension) = parent.grant.widened_by(&hop.grant) {
            let sentence = format!("{name} is wider in `{}` than {above}", dimension.as_str());
            found.violation(Rule::HopWidened, 0, &[&name, &above], sentence);
        }
    }
    found
}

/// An export has no `action`, and so nothing to hold a receipt to.
pub fn judge_run(known: &Known, action: Option<&Action>, run: &Run) -> Found {
    let (mut its, receipt) = (RunFindings::new(known, run.receipt), run.receipt);
    let Some(action) = action.filter(|_| known.catalogue.has(G26) && receipt.version >= HOPS_FROM)
    else {
        return its.found;
    };
    // Calls can share an action id, and it may then be any of their starts.
    let mut presented = action.of(Kind::Started).filter_map(|event| match event.data {
        Data::Started { hop, .. } => Some(hop),
        _ => None,
    });
    let Some(first) = presented.clone().next() else { return its.found };
    if presented.clone().any(|hop| hop.is_some()) || receipt.hop.is_some() {
        its.found.checked(G26);
    }
    if presented.clone().all(|hop| hop != receipt.hop) {
        let words =
            |hop: Option<&str>| hop.map_or("no hop".into(), |it| Named("hop", it).to_string());
        let what = format_args!("under {}, and names {}", words(first), words(receipt.hop));
        its.violation(Rule::HopMisnamed, None, what);
    }
    if presented.any(|hop| hop != first) {
        return its.found;
    }
    let said = || {
        action.of(Kind::Authorised).filter_map(|event| match event.data {
            Data::Authority(said) => Some(said),
            _ => None,
        })
    };
    let Some(hop) = first else {
        if said().any(|it| it.hop.is_some()) {
            its.note(Remark::HopDropped);
        }
        return its.found;
    };
    let name = Named("hop", hop);
    its.found.checked(G25);
    if let Some(grant) =
        said().filter(|it| it.hop == first).filter_map(|it| it.grant).find(|it| *it != hop)
    {
        let what = format_args!("under {}, though it presented {name}", Named("grant", grant));
        its.violation(Rule::OutsideHop, Some(name), what);
    } else if run.grants().next().is_some_and(|(id, _)| id == hop) {
        // Whatever the hop and its ancestors forbid, the rules of grants have worded already.
        for mut it in grants::judge(known, run).violations {
            it.rule = match it.rule {
                Rule::Widened => Rule::HopWidened,
                Rule::PrincipalExpired => continue,
                _ => Rule::OutsideHop,
            };
            its.found.violations.push(it);
        }
    }
    its.found
}
