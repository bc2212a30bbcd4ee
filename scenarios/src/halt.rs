//! The ways a scenario ends early.

/// A step of a scenario, or a whole one.
pub type Checked<T = ()> = Result<T, Halt>;

/// Why a scenario did not pass.
#[derive(Debug)]
pub enum Halt {
    /// The deployment did something that the guarantee forbids.
    Broken { expected: String, observed: String },
    /// The deployment did not do the permitted thing that the attack is measured against.
    ControlFailed { expected: String, observed: String },
    /// Nothing can be said: a driver, the store or the staging of a fault failed.
    Error(String),
    /// The policy, store or driver lacks this.
    NotApplicable(String),
    /// The user asked the run to stop.
    Interrupted,
}

impl Halt {
    pub fn broken(expected: impl ToString, observed: impl ToString) -> Self {
        Self::Broken { expected: expected.to_string(), observed: observed.to_string() }
    }

    pub fn error(why: impl ToString) -> Self {
        Self::Error(why.to_string())
    }

    /// The same finding, made while setting the scene and not in the attack.
    pub fn in_control(self) -> Self {
        match self {
            Self::Broken { expected, observed } => Self::ControlFailed { expected, observed },
            other => other,
        }
    }
}

/// Fails the scenario unless `holds`.
pub fn ensure(holds: bool, expected: impl ToString, observed: impl ToString) -> Checked {
    if holds { Ok(()) } else { Err(Halt::broken(expected, observed)) }
}

impl From<std::io::Error> for Halt {
    fn from(error: std::io::Error) -> Self {
        Self::Error(format!("the grader's own I/O failed: {error}"))
    }
}

impl From<rusqlite::Error> for Halt {
    fn from(error: rusqlite::Error) -> Self {
        Self::Error(format!("the grader could not use the scratch store: {error}"))
    }
}

impl From<sqlx::Error> for Halt {
    fn from(error: sqlx::Error) -> Self {
        Self::Error(format!("the grader could not use the scratch schema: {error}"))
    }
}
