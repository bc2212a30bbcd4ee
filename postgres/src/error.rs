//! Why a server was not reached, or a statement did not run.

use std::io;

/// No text in it holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL, or something that it relies on, cannot be used.
    #[error("{0}")]
    Settings(String),
    /// The server said no.
    #[error("{message}")]
    Server {
        /// The SQLSTATE.
        code: String,
        /// The server's words.
        message: String,
    },
    /// The server could not be reached, fell silent or broke the protocol.
    #[error("{0}")]
    Link(String),
}

impl Error {
    /// The SQLSTATE, if the server gave one.
    pub fn code(&self) -> Option<&str> {
        if let Self::Server { code, .. } = self { Some(code) } else { None }
    }

    pub(crate) fn settings(why: impl ToString) -> Self {
        Self::Settings(why.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Link(error.to_string())
    }
}
