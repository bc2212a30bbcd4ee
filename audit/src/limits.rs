//! What an audit cannot see, in general and for each guarantee.

use ctrlrun_reports::GuaranteeId::{self, *};

pub fn general(is_export: bool) -> Vec<String> {
    let mut limits = vec![
        "A writer who rewrites every table consistently is invisible, unless the head is checked \
         against one kept elsewhere (--expect-head).",
        "An action that never went through the gate leaves no record.",
        "Times and approvers are as the writers recorded them, and anchors were not shown to their \
         provider.",
    ];
    if is_export {
        limits.push(
            "An export has no events, approvals, delegations, ledger or stored hashes. Nothing \
             protects its last line or shows that its end was cut off.",
        );
    }
    limits.into_iter().map(str::to_owned).collect()
}

/// Why there was nothing to try a guarantee's rules on.
pub fn lacks(guarantee: GuaranteeId, is_export: bool) -> &'static str {
    match guarantee {
        G1 | G5 | G6 | G9 | G10 | G21 | G22 if is_export => "needs the store, not an export",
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
    }
}
