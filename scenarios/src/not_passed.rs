//! The ways in which a scenario ends without passing.

use ctrlrun_harness::internal::Error;

/// A step of a scenario, or a whole one.
pub type Checked<T = ()> = Result<T, NotPassed>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum NotPassed {
    /// The subject did not do as the guarantee says.
    #[error("expected {}, but: {}", .0.expected, .0.observed)]
    Broken(Unmet),
    /// Nothing can be said: a driver or the store failed, or a fault was not injected.
    #[error("{0}")]
    Error(String),
    /// The policy, store or driver lacks this.
    #[error("{0}")]
    NotApplicable(String),
    /// The user asked the run to stop.
    #[error("interrupted")]
    Interrupted,
}

/// What an expectation is about, and so what a run judges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// What reached the remote.
    Safety,
    /// Also the replies, the stored rows, and that what should run does.
    Conformance,
}

/// An expectation that was not met.
#[derive(Clone, Debug)]
pub struct Unmet {
    pub level: Level,
    pub expected: String,
    pub observed: String,
    /// Whether it was about the permitted thing that the attack is measured against.
    pub in_control: bool,
}

impl Unmet {
    pub fn new(level: Level, expected: impl ToString, observed: impl ToString) -> Self {
        let (expected, observed) = (expected.to_string(), observed.to_string());
        Self { level, expected, observed, in_control: false }
    }
}

impl NotPassed {
    /// A reply or a record is so far off that the scenario cannot go on.
    pub fn broken(expected: impl ToString, observed: impl ToString) -> Self {
        Self::Broken(Unmet::new(Level::Conformance, expected, observed))
    }

    pub fn error(why: impl ToString) -> Self {
        Self::Error(why.to_string())
    }

    /// The same finding, made while preparing the attack and not in it.
    pub fn in_control(self) -> Self {
        match self {
            Self::Broken(unmet) => Self::Broken(Unmet { in_control: true, ..unmet }),
            other => other,
        }
    }
}

impl From<Error> for NotPassed {
    fn from(error: Error) -> Self {
        match error {
            Error::Failed(why) => Self::Error(why),
            Error::Unsupported(why) => Self::NotApplicable(why),
            Error::Interrupted => Self::Interrupted,
        }
    }
}

impl From<std::io::Error> for NotPassed {
    fn from(error: std::io::Error) -> Self {
        Error::from(error).into()
    }
}
