//! The kernel's errors, as the protocol words them.

use ctrlrun_kernel::{Error, ErrorKind, Reason};
use ctrlrun_model::internal::protocol::{Kind, Problem};

pub struct ErrorReply(pub Box<Problem>);

impl From<Problem> for ErrorReply {
    fn from(problem: Problem) -> Self {
        Self(Box::new(problem))
    }
}

impl From<Error> for ErrorReply {
    fn from(error: Error) -> Self {
        // The kernel wraps its refusal of a suspension, since the executor has run.
        if let Error::Ambiguous(cause) = &error
            && let Some(Error::Refused(refusal)) = cause.downcast_ref()
            && matches!(refusal.reason, Reason::Authority(_))
        {
            let Self(problem) = Error::Refused(refusal.clone()).into();
            return Problem { executor_ran: Some(true), ..*problem }.into();
        }
        let kind = match error.kind() {
            ErrorKind::ActionDenied => Kind::ActionDenied,
            ErrorKind::AuthorityDenied => Kind::AuthorityDenied,
            ErrorKind::AuthorityEscalation => Kind::AuthorityEscalation,
            ErrorKind::ApprovalRequired => Kind::ApprovalRequired,
            ErrorKind::ApprovalMismatch => Kind::ApprovalMismatch,
            ErrorKind::DuplicateEffect => Kind::DuplicateEffect,
            ErrorKind::AmbiguousEffect => Kind::AmbiguousEffect,
            ErrorKind::EffectKey => Kind::EffectKeyError,
            ErrorKind::Identity => Kind::IdentityError,
            ErrorKind::InvalidArgument => Kind::InvalidArgument,
            ErrorKind::Suspended => Kind::Suspended,
            ErrorKind::NotExecuted => Kind::NotExecuted,
            ErrorKind::Executor => Kind::ExecutorError,
            _ => Kind::Fault,
        };
        let mut problem = Problem::new(kind, &error);
        problem.executor_ran = Some(error.executor_ran());
        problem.reason = error.reason().map(|reason| reason.to_string());
        if let Some(Reason::Delegation(refusal)) = error.reason() {
            problem.dimension = refusal.dimension().map(|dimension| dimension.as_str().into());
        }
        if let Error::ApprovalRequired { id, .. } = error {
            problem.approval = Some(id);
        }
        problem.into()
    }
}
