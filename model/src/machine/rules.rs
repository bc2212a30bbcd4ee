//! What explored histories are held to. Each rule is a row of its guarantee in a report.

use ctrlrun_reports::CatalogueId;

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

            pub fn guarantee(self) -> CatalogueId {
                match self { $(Self::$variant => CatalogueId::$guarantee,)* }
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
    Some("A call gets this guarantee's refusal when the guarantee demands it, and only then.");
const AUDIT: Option<&str> = Some("The auditor finds no violation of it in the store that is left.");

rules! {
    Arguments G1 "arguments" SAFETY,
    Approved G1 "approved" SAFETY,
    SameAction G1 "same-action" Some("An approval fits only the action that it was asked for."),
    ApprovalRefusals G1 "refusals" REFUSALS,
    ApprovalAudit G1 "audit" AUDIT,
    OncePerApproval G2 "once-per-approval" SAFETY,
    ApprovalExpiry G2 "expired" Some("An approval that has expired fits nothing."),
    ReplayRefusals G2 "refusals" REFUSALS,
    ReplayAudit G2 "audit" AUDIT,
    NoRepeat G3 "no-repeat" SAFETY,
    RepeatRefusals G3 "refusals" REFUSALS,
    RepeatAudit G3 "audit" AUDIT,
    NoOverlap G4 "no-overlap" SAFETY,
    OverlapRefusals G4 "refusals" REFUSALS,
    OverlapAudit G4 "audit" AUDIT,
    NoBlindRetry G5 "no-blind-retry" SAFETY,
    LateSuccess G5 "late-success" Some("A success that is reported late does not leave its key open."),
    StaleFinding G5 "stale-finding" Some("What was found out about one attempt does not free the next."),
    StaleResume G5 "stale-resume" Some("A suspended attempt does not resume while a later one holds its key."),
    ResumesOnce G5 "resumes-once" Some("A suspended attempt resumes once, and only while it holds its key."),
    Resolutions G5 "resolutions" Some("An unknown outcome can be resolved, and nothing else can."),
    DoubtRefusals G5 "refusals" REFUSALS,
    DoubtAudit G5 "audit" AUDIT,
    Denied G6 "denied" SAFETY,
    Runs G6 "runs" Some("A call is not refused for a reason that no guarantee gives."),
    DenialAudit G6 "audit" AUDIT,
    Principal G7 "principal" SAFETY,
    PrincipalAudit G7 "audit" AUDIT,
    GrantExpiry G8 "expired" SAFETY,
    ExpiryRefusals G8 "refusals" REFUSALS,
    ExpiryAudit G8 "audit" AUDIT,
    Granted G9 "granted" SAFETY,
    Revoked G9 "revoked" SAFETY,
    Delegations G9 "delegations" Some("A delegation is made if it is narrower than a valid parent, and only then."),
    AuthorityRefusals G9 "refusals" REFUSALS,
    AuthorityAudit G9 "audit" AUDIT,
    ErrorKeepsKey G10 "error-keeps-key" SAFETY,
    Outcomes G10 "outcomes" Some("The caller is told what its executor knows: done, not done, or unknown."),
    OutcomeAudit G10 "audit" AUDIT,
    Chain G11 "chain" Some("The chain verifies if no receipt was edited, and only then."),
    ChainAudit G11 "audit" AUDIT,
    NestedAudit G11 "nested" Some("The auditor finds no violation after calls that were made inside an executor."),
    RequestKeepsKey G12 "request-keeps-key" SAFETY,
    RequestOutcomes G12 "outcomes" Some("The transport says that nothing happened if no byte was sent, and only then."),
    Tokens G14 "tokens" Some("Each attempt has one token, which no other attempt has."),
    KeylessToken G14 "keyless" Some("A call with no effect key is not handed the token of another."),
    TokenAudit G14 "audit" AUDIT,
    Ceiling G15 "ceiling" Some("A key is dispatched no more often than `max_attempts` says."),
    CeilingRefusals G15 "refusals" REFUSALS,
    CeilingAudit G15 "audit" AUDIT,
    Precondition G16 "precondition" Some("An approval fits only the outside state that it was asked in."),
    PreconditionRefusals G16 "refusals" REFUSALS,
    PreconditionAudit G16 "audit" AUDIT,
    Entitled G17 "entitled" Some("Only the yes of an approver with every role counts."),
    RoleRefusals G17 "refusals" REFUSALS,
    RoleAudit G17 "audit" AUDIT,
    NotRequester G18 "not-requester" Some("The requester's own yes does not count."),
    RequesterRefusals G18 "refusals" REFUSALS,
    RequesterAudit G18 "audit" AUDIT,
    Quorum G19 "quorum" Some("An action runs only once enough different people have said yes."),
    QuorumRefusals G19 "refusals" REFUSALS,
    QuorumAudit G19 "audit" AUDIT,
    WithinBudget G22 "within-budget" SAFETY,
    UnresolvedCharge G22 "unresolved-charge" Some("A charge whose outcome is unknown counts after its window too."),
    BudgetRefusals G22 "refusals" REFUSALS,
    BudgetAudit G22 "audit" AUDIT,
    Scope G23 "scope" Some("A call runs only if its scope provider covers its resource."),
    KeylessScope G23 "keyless" Some("Scope binds an allowed action with no effect key."),
    WaitingScope G23 "waiting" Some("Scope binds a call that has waited for its approval."),
    ScopeRefusals G23 "refusals" REFUSALS,
    ScopeAudit G23 "audit" AUDIT,
    OnTask G24 "on-task" SAFETY,
    WaitingTask G24 "waiting" Some("A call that has waited for its approval is still made for its task."),
    TaskRefusals G24 "refusals" REFUSALS,
    TaskAudit G24 "audit" AUDIT,
    WithinHop G25 "within-hop" SAFETY,
    Hops G25 "hops" Some("A hop is made if it is narrower than a valid parent, and only then."),
    HopAudit G25 "audit" AUDIT,
    NamingAudit G26 "audit" AUDIT,
    Anchors G28 "anchors" Some("A chain that has grown can be anchored, and an untouched one passes the check."),
    Prunes G29 "prunes" Some("A prune goes ahead when nothing forbids it, and only then, and the chain still verifies."),
    PrunedCharge G29 "charges" Some("No prune takes a charge that still counts."),
    PruneAudit G29 "audit" AUDIT,
    Holds G30 "holds" Some("A hold stops every prune that reaches it, until it is released."),
    HoldAudit G30 "audit" AUDIT,
    Superseded G32 "superseded" Some("The anchors pass the check after a prune."),
    CheckpointAudit G32 "audit" AUDIT,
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

    pub fn is_audit(self) -> bool {
        self.name() == "audit" || self == Self::NestedAudit
    }

    /// Whether a gate that breaks it goes on to break other guarantees too, through no further fault.
    pub fn has_sequels(self) -> bool {
        matches!(self, Self::LateSuccess | Self::StaleFinding | Self::StaleResume)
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
