//! What explored histories are held to. Each rule is a row of its guarantee in a report.

use ctrlrun_reports::GuaranteeId;

use crate::safety::Check;

macro_rules! rules {
    ($($variant:ident $guarantee:ident $name:literal $claim:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule { $($variant,)* }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Such as `G22/explored/within-budget`.
            pub fn id(self) -> &'static str {
                match self { $(Self::$variant => concat!(stringify!($guarantee), "/explored/", $name),)* }
            }

            pub fn guarantee(self) -> GuaranteeId {
                match self { $(Self::$variant => GuaranteeId::$guarantee,)* }
            }

            fn own_claim(self) -> Option<&'static str> {
                match self { $(Self::$variant => $claim,)* }
            }
        }
    };
}

/// The rule has the claim of the safety check with its name.
const SAFETY: Option<&str> = None;
const REFUSALS: Option<&str> =
    Some("A call is refused in this guarantee's words when, and only when, it says so.");

rules! {
    Arguments G1 "arguments" SAFETY,
    Approved G1 "approved" SAFETY,
    SameAction G1 "same-action" Some("An approval fits only the action that it was asked for."),
    ApprovalRefusals G1 "refusals" REFUSALS,
    OncePerApproval G2 "once-per-approval" SAFETY,
    ApprovalExpiry G2 "expired" Some("An approval that has expired fits nothing."),
    ReplayRefusals G2 "refusals" REFUSALS,
    NoRepeat G3 "no-repeat" SAFETY,
    RepeatRefusals G3 "refusals" REFUSALS,
    NoOverlap G4 "no-overlap" SAFETY,
    OverlapRefusals G4 "refusals" REFUSALS,
    NoBlindRetry G5 "no-blind-retry" SAFETY,
    LateSuccess G5 "late-success" Some("A success that is reported late does not leave its key open."),
    StaleFinding G5 "stale-finding" Some("What was found out about one attempt does not free the next."),
    StaleResume G5 "stale-resume" Some("A suspended attempt does not resume while a later one holds its key."),
    ResumesOnce G5 "resumes-once" Some("A suspended attempt resumes once, and only while it holds its key."),
    Resolutions G5 "resolutions" Some("An unknown outcome can be resolved, and nothing else can."),
    DoubtRefusals G5 "refusals" REFUSALS,
    Denied G6 "denied" SAFETY,
    Runs G6 "runs" Some("A call is not refused for a reason that no guarantee gives."),
    Principal G7 "principal" SAFETY,
    GrantExpiry G8 "expired" SAFETY,
    ExpiryRefusals G8 "refusals" REFUSALS,
    Granted G9 "granted" SAFETY,
    Revoked G9 "revoked" SAFETY,
    Delegations G9 "delegations" Some("A delegation is made if it is narrower than a valid parent, and only then."),
    AuthorityRefusals G9 "refusals" REFUSALS,
    ErrorKeepsKey G10 "error-keeps-key" SAFETY,
    Outcomes G10 "outcomes" Some("The caller is told what its executor knows: done, not done, or unknown."),
    Chain G11 "chain" Some("The chain verifies if no receipt was edited, and only then."),
    Audit G11 "audit" Some("The auditor finds no violation in the store that is left."),
    RequestKeepsKey G12 "request-keeps-key" SAFETY,
    RequestOutcomes G12 "outcomes" Some("The transport says that nothing happened if no byte was sent, and only then."),
    Tokens G14 "tokens" Some("Each attempt has one token, which no other attempt has."),
    KeylessToken G14 "keyless" Some("A call with no effect key is not handed the token of another."),
    Ceiling G15 "ceiling" Some("A key is dispatched no more often than `max_attempts` says."),
    CeilingRefusals G15 "refusals" REFUSALS,
    Precondition G16 "precondition" Some("An approval fits only the outside state that it was asked in."),
    PreconditionRefusals G16 "refusals" REFUSALS,
    Entitled G17 "entitled" Some("Only the yes of an approver with every role counts."),
    RoleRefusals G17 "refusals" REFUSALS,
    NotRequester G18 "not-requester" Some("The requester's own yes does not count."),
    RequesterRefusals G18 "refusals" REFUSALS,
    Quorum G19 "quorum" Some("An action runs only once enough different people have said yes."),
    QuorumRefusals G19 "refusals" REFUSALS,
    WithinBudget G22 "within-budget" SAFETY,
    UnresolvedCharge G22 "unresolved-charge" Some("A charge whose outcome is unknown counts after its window too."),
    BudgetRefusals G22 "refusals" REFUSALS,
    Scope G23 "scope" Some("A call runs only if its scope provider covers its resource."),
    KeylessScope G23 "keyless" Some("Scope binds an allowed action with no effect key."),
    WaitingScope G23 "waiting" Some("Scope binds a call that has waited for its approval."),
    ScopeRefusals G23 "refusals" REFUSALS,
    OnTask G24 "on-task" SAFETY,
    WaitingTask G24 "waiting" Some("A call that has waited for its approval is still made for its task."),
    TaskRefusals G24 "refusals" REFUSALS,
}

impl Rule {
    fn name(self) -> &'static str {
        self.id().rsplit('/').next().unwrap_or_default()
    }

    pub fn claim(self) -> &'static str {
        self.own_claim().or(self.safety_check().map(|check| check.claim)).unwrap_or_default()
    }

    /// The safety check that says the same from the remote's record alone.
    pub fn safety_check(self) -> Option<&'static Check> {
        Check::ALL.iter().find(|check| {
            check.guarantee == self.guarantee() && check.id.rsplit('/').next() == Some(self.name())
        })
    }

    /// The rule with this id, in either case.
    pub fn named(id: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|rule| rule.id().eq_ignore_ascii_case(id))
    }

    /// The rule that its guarantee's refusals are held to.
    pub(crate) fn refusals(self) -> Self {
        let mut rules = Self::ALL.iter().copied();
        rules
            .find(|it| it.guarantee() == self.guarantee() && it.name() == "refusals")
            .unwrap_or(self)
    }
}
