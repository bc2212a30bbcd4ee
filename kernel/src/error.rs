//! The ways in which a call does not commit. A refusal is an answer; a store error is a fault.

use jiff::Timestamp;

use crate::identity::IdentityError;
use crate::names::spelled;
use crate::store::StoreError;
use crate::{AuthorityReason, DelegationRefusal, PolicyReason};

/// Any error of an executor or a provider.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call did not commit.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The gate said no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Someone must approve. Call again with this id once they have.
    #[error("the action needs approval: the request is {id}")]
    ApprovalRequired {
        /// The request.
        id: String,
        /// The last instant at which it can be answered and used.
        expires_at: Timestamp,
    },
    /// The identity provider refused the credential.
    #[error(transparent)]
    Identity(#[from] IdentityError),
    /// The executor suspended the action.
    #[error(transparent)]
    Suspended(Suspended),
    /// The executor's error, which proves that nothing happened. The key may be tried again.
    #[error("{0}")]
    Failed(BoxError),
    /// The executor's error, which proves nothing, or the [`Error`] for which its suspension was
    /// refused. The key is closed until it is resolved.
    #[error("the outcome is unknown: {0}")]
    Ambiguous(BoxError),
    /// The request itself is wrong.
    #[error("{0}")]
    InvalidArgument(String),
    /// The store failed. If the executor had run, it is [`StoreError::OutcomeNotStored`].
    #[error(transparent)]
    Store(#[from] StoreError),
}

spelled! {
    /// The classes of [`Error`], under the names that the Python package gives its exceptions.
    #[non_exhaustive]
    ErrorKind {
        ActionDenied = "ActionDenied",
        AuthorityDenied = "AuthorityDenied",
        AuthorityEscalation = "AuthorityEscalation",
        ApprovalRequired = "ApprovalRequired",
        ApprovalMismatch = "ApprovalMismatch",
        DuplicateEffect = "DuplicateEffect",
        AmbiguousEffect = "AmbiguousEffect",
        EffectKey = "EffectKeyError",
        Identity = "IdentityError",
        InvalidArgument = "InvalidArgument",
        Suspended = "Suspended",
        NotExecuted = "NotExecuted",
        Executor = "ExecutorError",
        Store = "StoreError",
    }
}

impl Error {
    /// The error's class.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Refused(refusal) => refusal.reason.kind(),
            Self::ApprovalRequired { .. } => ErrorKind::ApprovalRequired,
            Self::Identity(_) => ErrorKind::Identity,
            Self::Suspended(_) => ErrorKind::Suspended,
            Self::Failed(_) => ErrorKind::NotExecuted,
            Self::Ambiguous(_) => ErrorKind::Executor,
            Self::InvalidArgument(_) => ErrorKind::InvalidArgument,
            Self::Store(_) => ErrorKind::Store,
        }
    }

    /// Why the gate said no, if it did.
    pub fn reason(&self) -> Option<Reason> {
        if let Self::Refused(refusal) = self { Some(refusal.reason) } else { None }
    }

    /// Whether this call started the executor. If it did, only [`Error::Failed`] says that the
    /// action had no effect.
    pub fn executor_ran(&self) -> bool {
        match self {
            Self::Failed(_) | Self::Ambiguous(_) | Self::Suspended(_) => true,
            Self::Refused(refusal) => refusal.follows_run,
            Self::Store(error) => matches!(error, StoreError::OutcomeNotStored { .. }),
            Self::ApprovalRequired { .. } | Self::Identity(_) | Self::InvalidArgument(_) => false,
        }
    }

    pub(crate) fn invalid(why: impl std::fmt::Display) -> Self {
        Self::InvalidArgument(why.to_string())
    }
}

/// What an executor returns as its error to pause the action and keep its key.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("the action is suspended")]
pub struct Suspended(String);

impl Suspended {
    /// Whoever has the continuation can resume the action. It must be printable ASCII, of at
    /// most 2,048 bytes, and unique in the store.
    pub fn new(continuation: impl Into<String>) -> Self {
        Self(continuation.into())
    }

    /// What to pass to [`Gate::resume`](crate::Gate::resume).
    pub fn continuation(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for Suspended {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Suspended(..)")
    }
}

/// The gate's no.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} ({reason})")]
#[non_exhaustive]
pub struct Refusal {
    /// Why, for a program.
    pub reason: Reason,
    /// Why, for a person.
    pub message: String,
    follows_run: bool,
}

impl Refusal {
    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), follows_run: false }
    }

    /// The refusal of an outcome, which must not read like the refusal of a call.
    pub(crate) fn after_run(self) -> Self {
        let message = format!("the executor ran, but {}", self.message);
        Self { message, follows_run: true, ..self }
    }
}

macro_rules! reasons {
    ($($(#[$doc:meta])+ $variant:ident = $text:literal as $kind:ident,)+) => {
        /// Why the gate said no. It displays as events and receipts spell it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason {
            /// The policy denies the action.
            Policy(PolicyReason),
            /// No grant permits the action.
            Authority(AuthorityReason),
            /// The delegation may not be created.
            Delegation(DelegationRefusal),
            $($(#[$doc])+ $variant,)+
        }

        impl Reason {
            /// Every reason that wraps no other.
            #[doc(hidden)]
            pub const PLAIN: &[Self] = &[$(Self::$variant),+];

            /// The class of error that this reason gives.
            pub fn kind(self) -> ErrorKind {
                match self {
                    Self::Policy(_) => ErrorKind::ActionDenied,
                    Self::Authority(_) => ErrorKind::AuthorityDenied,
                    Self::Delegation(DelegationRefusal::PrincipalExpired) => ErrorKind::Identity,
                    Self::Delegation(_) => ErrorKind::AuthorityEscalation,
                    $(Self::$variant => ErrorKind::$kind,)+
                }
            }
        }

        impl std::fmt::Display for Reason {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self {
                    Self::Policy(reason) => reason.fmt(f),
                    Self::Authority(reason) => reason.fmt(f),
                    Self::Delegation(refusal) => f.pad(refusal.reason()),
                    $(Self::$variant => f.pad($text),)+
                }
            }
        }
    };
}

reasons! {
    /// Nobody is calling.
    NoPrincipal = "no_principal" as ActionDenied,
    /// The principal's credential has expired.
    PrincipalExpired = "principal_expired" as Identity,
    /// The arguments do not fill the effect key's template.
    EffectKey = "effect_key_error" as EffectKey,
    /// The gate requires an approved policy, and this one is not.
    PolicyUnapproved = "policy_unapproved" as ActionDenied,
    /// The key has had `max_attempts` attempts.
    AttemptCeiling = "attempt_ceiling" as ActionDenied,
    /// The action is pinned to an upstream, of which this gate has not seen what is pinned.
    UpstreamUnverified = "upstream_unverified" as ActionDenied,
    /// The arguments lack an amount that a budget counts.
    BudgetUnmeasurable = "budget_unmeasurable" as InvalidArgument,
    /// An action that is charged to a budget has no effect key.
    BudgetUnkeyed = "budget_unkeyed" as InvalidArgument,
    /// A budget has no room for the action.
    BudgetExhausted = "budget_exhausted" as ActionDenied,
    /// The scope provider failed, or gave no list of resources.
    ScopeUnavailable = "scope_unavailable" as ActionDenied,
    /// The resource is outside the scope.
    OutOfScope = "out_of_scope" as ActionDenied,
    /// The action needs several approvers, and the gate cannot tell approvers apart.
    ApprovalsUnverifiable = "approvals_unverifiable" as ActionDenied,
    /// The approval that was presented had been denied.
    ApprovalDenied = "approval_denied" as ActionDenied,
    /// No approval has that id.
    ApprovalUnknown = "unknown" as ApprovalMismatch,
    /// The approval is for another action.
    ApprovalMismatch = "mismatch" as ApprovalMismatch,
    /// The approval has not been granted yet.
    ApprovalPending = "pending" as ApprovalMismatch,
    /// The approval has been used.
    ApprovalConsumed = "consumed" as ApprovalMismatch,
    /// The approval has expired.
    ApprovalExpired = "expired" as ApprovalMismatch,
    /// The request being answered has already been granted.
    AlreadyGranted = "granted" as ApprovalMismatch,
    /// The request being answered has already been denied.
    AlreadyDenied = "denied" as ApprovalMismatch,
    /// No verified principal granted the approval.
    ApproverUnverified = "approver_unverified" as ApprovalMismatch,
    /// An approver lacked a role that the request demands.
    ApproverUnentitled = "approver_unentitled" as ApprovalMismatch,
    /// The requester is among the approvers.
    ApproverIsRequester = "approver_is_requester" as ApprovalMismatch,
    /// The precondition provider failed, so no approval was requested.
    PreconditionUnavailable = "precondition_unavailable" as ActionDenied,
    /// The precondition provider failed when the approval was presented.
    RecheckUnavailable = "precondition_unavailable" as ApprovalMismatch,
    /// Only one of the request and the presentation has a precondition.
    PreconditionMissing = "precondition_missing" as ApprovalMismatch,
    /// The state has changed since the request.
    PreconditionChanged = "precondition_changed" as ApprovalMismatch,
    /// The effect has already happened.
    Committed = "committed" as DuplicateEffect,
    /// Another attempt holds the key.
    InProgress = "in_progress" as DuplicateEffect,
    /// An earlier attempt's outcome is unknown.
    Ambiguous = "ambiguous" as AmbiguousEffect,
    /// The action is too large for a receipt.
    ActionTooLarge = "action_too_large" as InvalidArgument,
    /// The lease ran out before the executor could start.
    LeaseLapsed = "lease_lapsed" as NotExecuted,
    /// The attempt reported after its key had been reopened, or its lease had run out.
    KeyLost = "key_lost" as InvalidArgument,
    /// The last observation of the action's upstream does not fit its pin.
    UpstreamMismatch = "upstream_mismatch" as ActionDenied,
}
