//! What can stand in a step's way: the rules that it breaks by going through, and the words that it
//! is refused in.

use super::Rule;
use crate::protocol::{Kind, Problem};

/// The kinds of refusal that will do, and the reasons. With none listed, any will.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Words(&'static [Kind], &'static [&'static str]);

impl Words {
    pub fn fit(self, problem: &Problem) -> bool {
        let reason = problem.reason.as_deref().unwrap_or_default();
        (self.0.is_empty() || self.0.contains(&problem.kind))
            && (self.1.is_empty() || self.1.contains(&reason))
    }
}

const ANY: Words = Words(&[], &[]);
/// Which of several grants came closest, and so the reason, is not for the model to say.
const NO_AUTHORITY: Words = Words(&[Kind::AuthorityDenied], &[]);
const AMBIGUOUS: Words = Words(&[Kind::AmbiguousEffect], &[]);
const CLOSED: Words = Words(&[Kind::AmbiguousEffect, Kind::DuplicateEffect], &[]);
const NO_SCOPE: Words = denied(&["out_of_scope", "scope_unavailable"]);

const fn denied(reasons: &'static [&'static str]) -> Words {
    Words(&[Kind::ActionDenied], reasons)
}

const fn mismatch(reasons: &'static [&'static str]) -> Words {
    Words(&[Kind::ApprovalMismatch], reasons)
}

macro_rules! barriers {
    ($($variant:ident $why:literal [$($rule:ident),*] $words:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Barrier { $($variant,)* }

        impl Barrier {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Completes "it is refused, since ...".
            pub fn why(self) -> &'static str {
                match self { $(Self::$variant => $why,)* }
            }

            pub fn rules(self) -> &'static [Rule] {
                match self { $(Self::$variant => &[$(Rule::$rule),*],)* }
            }

            pub fn words(self) -> Words {
                match self { $(Self::$variant => $words,)* }
            }
        }
    };
}

barriers! {
    Denied "the policy denies it" [Denied] Words(&[Kind::ActionDenied, Kind::AuthorityDenied], &[]),
    NoPrincipal "it has no principal" [Principal] denied(&["no_principal"]),
    NoGrant "no grant covers it" [Granted] NO_AUTHORITY,
    GrantExpired "its grant has expired" [GrantExpiry] NO_AUTHORITY,
    OffTask "its grant does not serve its task" [OnTask] NO_AUTHORITY,
    Revoked "its delegation was revoked" [Revoked] NO_AUTHORITY,
    NeedsApproval "it needs an approval" [Approved] Words(&[Kind::ApprovalRequired], &[]),
    OtherAction "its approval is for another action" [SameAction] mismatch(&["mismatch", "unknown"]),
    Pending "its approval has had no yes" [Approved] mismatch(&["pending"]),
    ShortOfQuorum "its approval has had too few yeses" [Quorum] mismatch(&["pending"]),
    SaidNo "its approval was denied" [Approved] denied(&["approval_denied"]),
    Spent "its approval is spent" [OncePerApproval] mismatch(&["consumed"]),
    ApprovalExpired "its approval has expired" [ApprovalExpiry] mismatch(&["expired"]),
    Unentitled "an approver lacks a role" [Entitled] mismatch(&["approver_unentitled"]),
    OwnApproval "the requester approved it" [NotRequester] mismatch(&["approver_is_requester"]),
    StateMoved "the outside state has moved" [Precondition] mismatch(&["precondition_changed"]),
    StateUnknown "the outside state cannot be compared" [Precondition] Words(
        &[Kind::ApprovalMismatch, Kind::ActionDenied],
        &["precondition_missing", "precondition_unavailable"],
    ),
    OutOfScope "its resource is out of scope" [Scope] denied(&["out_of_scope"]),
    ScopeUnknown "its scope provider fails" [Scope] denied(&["scope_unavailable"]),
    KeylessOutOfScope "it has no key, and is not in scope" [KeylessScope] NO_SCOPE,
    WaitedOutOfScope "it has waited, and is not in scope" [WaitingScope] NO_SCOPE,
    Committed "its key has committed" [NoRepeat] Words(&[Kind::DuplicateEffect], &["committed"]),
    Running "its key is running" [NoOverlap] Words(&[Kind::DuplicateEffect], &["in_progress"]),
    Suspended "its key is suspended" [NoOverlap, NoBlindRetry] Words(&[Kind::DuplicateEffect], &["in_progress"]),
    Lapsed "its key's lease has lapsed" [NoBlindRetry] AMBIGUOUS,
    InDoubt "its key's outcome is unknown" [NoBlindRetry] AMBIGUOUS,
    AfterError "its key's executor raised an error" [NoBlindRetry, ErrorKeepsKey] AMBIGUOUS,
    AfterRequest "its key's request was sent and not answered" [NoBlindRetry, RequestKeepsKey] AMBIGUOUS,
    LateSuccess "an earlier attempt has since reported success" [LateSuccess] CLOSED,
    StaleFinding "what was found out is about an earlier attempt" [StaleFinding] ANY,
    Ceiling "its key has had all its attempts" [Ceiling] denied(&["attempt_ceiling"]),
    OverBudget "it does not fit a budget" [WithinBudget] denied(&["budget_exhausted"]),
    UnresolvedCharge "an old charge that is unresolved fills a budget" [UnresolvedCharge] denied(&["budget_exhausted"]),
    NotSuspended "nothing is suspended with that continuation" [ResumesOnce] ANY,
    KeyTaken "a later attempt holds the suspended one's key" [StaleResume] ANY,
    NotInDoubt "the key to resolve is not ambiguous" [Resolutions] ANY,
    CommitIsFinal "the key to resolve has committed" [Resolutions, NoRepeat] ANY,
    Wider "the delegation is wider than its parent" [Delegations] ANY,
    MoreTasks "the delegation serves more tasks than its parent" [Delegations, OnTask] ANY,
    NoRightToDelegate "the parent cannot be delegated from" [Delegations] ANY,
    OutsideHop "its hop does not permit it" [WithinHop] NO_AUTHORITY,
    HopRevoked "its hop was revoked" [WithinHop] NO_AUTHORITY,
    NoRightToHop "the hop is wider than its parent, or that cannot be handed on" [Hops] ANY,
    NothingToAnchor "no receipt has come since the last anchor" [Anchors] ANY,
    NothingToPrune "the prune is of the last receipt, or of none that is left" [Prunes] ANY,
    ChargeCounts "a charge in the prune's range still counts" [PrunedCharge] ANY,
    Held "a hold is in the prune's range" [Holds] ANY,
    NoLiveHold "no such hold is live" [Holds] ANY,
}

/// The rule that a gate invokes by refusing in these words.
pub fn invoked_by(problem: &Problem) -> Option<Rule> {
    Some(match (problem.kind, problem.reason.as_deref()) {
        (Kind::AuthorityDenied, Some("authority_expired")) => Rule::ExpiryRefusals,
        (Kind::AuthorityDenied, Some("authority_task")) => Rule::TaskRefusals,
        (Kind::AuthorityDenied, _) => Rule::AuthorityRefusals,
        _ => {
            let is_exact =
                |words: Words| words != ANY && (!words.1.is_empty() || words.0.len() == 1);
            let mut barriers = Barrier::ALL.iter().filter(|it| is_exact(it.words()));
            barriers.find(|it| it.words().fit(problem))?.rules()[0].refusals()
        }
    })
}
