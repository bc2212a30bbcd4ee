//! The words of the script format, for reading and for writing.

use ctrlrun_harness::internal::Span;
use ctrlrun_model::internal::protocol::{AnswerEntry, Failure, Hook, Kind, Resolution};
use ctrlrun_model::internal::{Does, Worker};

use super::{Expected, Judge, Remote};

pub const JUDGES: [(&str, Judge); 2] = [("expect", Judge::Expectations), ("model", Judge::Model)];

pub const PROCESSES: [(&str, Worker); 3] =
    [("first", Worker::FIRST), ("second", Worker::SECOND), ("third", Worker(2))];

pub const PROVIDERS: [(&str, Hook); 3] = [
    ("scope", Hook::Scope),
    ("preconditions", Hook::Preconditions),
    ("reconcile", Hook::Reconcile),
];

pub const HOOKS: [(&str, Hook); 5] =
    [("remote", Hook::Execute), ("wait", Hook::Wait), PROVIDERS[0], PROVIDERS[1], PROVIDERS[2]];

pub const WRITES: [(&str, Span); 2] =
    [("write", Span::Admission), ("outcome_write", Span::Settlement)];

pub const RESOLUTIONS: [(&str, Resolution); 2] =
    [("committed", Resolution::Committed), ("failed", Resolution::Failed)];

pub const ANSWER_ENTRIES: [(&str, AnswerEntry); 2] =
    [("library", AnswerEntry::Library), ("console", AnswerEntry::Console)];

pub const REMOTES: [(&str, Remote); 7] = [
    ("succeeds", Remote::Does(Does::Succeeds)),
    ("declines", Remote::Does(Does::Declines)),
    ("hangs_up", Remote::Does(Does::ActsThenHangsUp)),
    ("times_out", Remote::Does(Does::Raises(Failure::Timeout))),
    ("fails", Remote::Does(Does::Raises(Failure::Generic))),
    ("unreachable", Remote::Unreachable),
    ("resets", Remote::Resets),
];

pub const OUTCOMES: [(&str, Expected); 16] = [
    ("committed", Expected::Success),
    ("ok", Expected::Success),
    ("refused", Expected::AnyRefusal),
    ("not_executed", Expected::Problem(Kind::NotExecuted)),
    ("executor_error", Expected::Problem(Kind::ExecutorError)),
    ("suspended", Expected::Problem(Kind::Suspended)),
    ("action_denied", Expected::Problem(Kind::ActionDenied)),
    ("authority_denied", Expected::Problem(Kind::AuthorityDenied)),
    ("authority_escalation", Expected::Problem(Kind::AuthorityEscalation)),
    ("approval_required", Expected::Problem(Kind::ApprovalRequired)),
    ("approval_mismatch", Expected::Problem(Kind::ApprovalMismatch)),
    ("duplicate_effect", Expected::Problem(Kind::DuplicateEffect)),
    ("ambiguous_effect", Expected::Problem(Kind::AmbiguousEffect)),
    ("identity_error", Expected::Problem(Kind::IdentityError)),
    ("invalid_argument", Expected::Problem(Kind::InvalidArgument)),
    ("effect_key_error", Expected::Problem(Kind::EffectKeyError)),
];

/// The first word of a list that stands for this.
pub fn word<T: PartialEq>(words: &[(&'static str, T)], meaning: &T) -> Option<&'static str> {
    words.iter().find(|(_, it)| it == meaning).map(|(word, _)| *word)
}
