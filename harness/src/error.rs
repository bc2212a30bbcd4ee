//! Why the harness could not do what it was asked. None of these is a verdict on the subject.

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The subject crashed, hung or broke the protocol, or the grader's own means failed.
    #[error("{0}")]
    Failed(String),
    /// This subject, on this store, cannot be made to do it.
    #[error("{0}")]
    Unsupported(String),
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub fn failed(why: impl ToString) -> Self {
        Self::Failed(why.to_string())
    }

    pub fn out_of_the_wires_reach() -> Self {
        Self::Unsupported(
            "no race could be forced: the driver never connected to the proxy on 127.0.0.1 that \
             its `store` names, as one on another host cannot"
                .into(),
        )
    }

    pub(crate) fn out_of_the_tracers_reach() -> Self {
        Self::Unsupported(
            "no race could be forced: none of the driver's processes took a lock of SQLite's, as \
             behind a relay. Start it directly, or give --store-url a Postgres URL"
                .into(),
        )
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(format!("the grader's own I/O failed: {error}"))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(format!("the grader could not use the scratch store: {error}"))
    }
}

impl From<ctrlrun_postgres::Error> for Error {
    fn from(error: ctrlrun_postgres::Error) -> Self {
        Self::Failed(format!("the grader could not use the Postgres server: {error}"))
    }
}
