//! What an audit cannot see, in general and for each guarantee.

use ctrlrun_reports::CatalogueId::{self, *};

use crate::facts::known::Known;
use crate::source::evidence::Medium;

pub fn general(
    known: &Known,
    has_log: bool,
    is_reconciled: bool,
    is_anchored: bool,
) -> Vec<String> {
    let mut limits = vec![
        match is_anchored {
            true => {
                "A writer who rewrites every table consistently is invisible after the last anchor."
            }
            false => {
                "A writer who rewrites every table consistently is invisible, unless the head is \
                 checked against one kept elsewhere (--expect-head)."
            }
        },
        match is_reconciled {
            true => {
                "An action that never went through the gate shows only if the provider's file has it."
            }
            false => {
                "An action that never went through the gate leaves no record. The provider's own file would show it (--against)."
            }
        },
        match is_anchored {
            true => "Times and approvers are as the writers recorded them.",
            false => {
                "Times and approvers are as the writers recorded them, and anchors were not shown \
                 to their provider."
            }
        },
    ];
    match known.medium {
        Medium::Export => limits.push(
            "An export has no events, approvals, delegations, ledger or stored hashes. Nothing \
             protects its last line or shows that its end was cut off.",
        ),
        Medium::Sqlite if !has_log => limits.push(
            "No -wal file came with this store. If it was copied while in use, its latest records \
             were in that file: check the date of the last receipt.",
        ),
        Medium::Sqlite | Medium::Postgres => {}
    }
    limits.into_iter().map(str::to_owned).collect()
}

/// What the store has that only a later catalogue covers.
pub fn ungraded(known: &Known) -> Vec<&'static str> {
    let retention = &known.retention;
    let features = [
        (G25, "hops", known.delegations.iter().any(|(_, it)| it.is_hop())),
        (G28, "anchors", !retention.anchors.is_empty()),
        (G29, "prunes", retention.checkpoint.is_some()),
        (G30, "holds", !retention.holds.is_empty()),
    ];
    let ungraded = features.into_iter().filter(|(id, _, has)| *has && !known.catalogue.has(*id));
    ungraded.map(|(_, name, _)| name).collect()
}

/// Why there was nothing to try a guarantee's rules on.
pub fn lacks(guarantee: CatalogueId, known: &Known) -> String {
    let is_export = known.is_export();
    match guarantee {
        G1 | G5 | G6 | G9 | G10 | G21 | G22 | G25 | G26 | G28 | G29 | G30 | G31 | G32
            if is_export =>
        {
            "needs the store, not an export".into()
        }
        G17 | G19 if is_export && known.survey.bound.is_empty() => {
            "an export does not show what an approval needed, and no supplied policy applies to it"
                .into()
        }
        G17 | G19 if is_export && known.survey.spans_policies() => {
            "the export spans several policies, and does not show which one an approval was asked \
             under"
                .into()
        }
        G11 | G12 | G13 | G20 | G27 | G28 | G29 | G30 | G31 | G32 => absent(guarantee).into(),
        _ if known.period.is_bounded() => format!("in the period, {}", absent(guarantee)),
        _ => absent(guarantee).into(),
    }
}

fn absent(guarantee: CatalogueId) -> &'static str {
    match guarantee {
        G1 | G2 => "nothing ran on an approval",
        G3 => "nothing committed with an effect key",
        G4 => "nothing ran with an effect key",
        G5 => "no attempt on an effect key ended ambiguous",
        G6 => "nothing ran",
        G7 => "there are no receipts",
        G8 => "nothing ran under a credential or a known grant that expires",
        G9 => "no delegation was used, and no supplied policy has grants",
        G10 => "no key's latest attempt has an ambiguous receipt",
        G11 => "no receipt is chained",
        G12 => "bytes on the wire leave no record",
        G13 => "the absence of a skew event proves nothing",
        G14 => "no effect key was renewed",
        G15 => "nothing ran under a supplied policy's `max_attempts`",
        G16 => "nothing ran on an approval with a precondition",
        G17 => "no verified approver was asked for a role",
        G18 => "nothing ran on a verified approver's word",
        G19 => "nothing ran that needed two or more approvers",
        G20 => "a revoked credential leaves no record",
        G21 => "no policy is marked as approved",
        G22 => "nothing ran under a known budget",
        G23 => "nothing ran under a scope provider",
        G24 => "nothing ran under a known grant with `tasks`",
        G25 | G26 => "nothing ran under a hop",
        G27 => "observations of an upstream leave no record",
        G28 => "no anchor was shown to its provider (--anchors)",
        G29 | G32 => "the store was never pruned",
        G30 => "the store has not had both a hold and a prune",
        G31 => "no chained receipt is of an older schema",
        _ => "the auditor has no rule for it",
    }
}
