//! The checks of a call, in the order in which they are made.
//!
//! Enforcing stops at the first that objects, and observing notes it and goes on. Resuming makes
//! those of the action's standing again, and that of its upstream.

/// A check of whether the action is permitted at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Principal,
    PolicyApproval,
    Authority,
    Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Standing(Standing),
    /// The key has attempts left.
    Ceiling,
    Upstream,
    /// What the action costs can be measured.
    Charges,
    /// The gate can tell as many approvers apart as the action needs.
    Quorum,
    /// An approval was presented, if one is needed.
    Presented,
    Scope,
    /// That approval permits this action now.
    Approval,
    Key,
    Budgets,
}

pub const ORDER: [Check; 13] = [
    Check::Standing(Standing::Principal),
    Check::Standing(Standing::PolicyApproval),
    Check::Standing(Standing::Authority),
    Check::Standing(Standing::Policy),
    Check::Ceiling,
    Check::Upstream,
    Check::Charges,
    Check::Quorum,
    Check::Presented,
    Check::Scope,
    Check::Approval,
    Check::Key,
    Check::Budgets,
];

pub fn standing() -> impl Iterator<Item = Standing> {
    ORDER.into_iter().filter_map(|check| match check {
        Check::Standing(standing) => Some(standing),
        _ => None,
    })
}
