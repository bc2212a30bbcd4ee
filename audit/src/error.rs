//! Why there is no report.

use std::io;

/// The evidence could not be read at all. Anything less is a finding.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuditError {
    /// It is neither a store nor an export, or it is damaged. The text names the cause.
    #[error("{0}")]
    NotEvidence(String),
    /// A file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The database refused, or could not be reached. The text holds no password.
    #[error("{0}")]
    Database(String),
    /// The file changed under every attempt to read it.
    #[error(
        "the file kept changing while it was read; audit a copy made with SQLite's `VACUUM INTO`"
    )]
    Unsteady,
    /// The audit's own working data could not be written.
    #[error("cannot use a temporary file (TMPDIR names its folder): {0}")]
    Scratch(#[source] io::Error),
    /// The provider's file cannot be read without a guess. The text names the line and the cause.
    #[error("{0}")]
    ProviderFile(String),
    /// A workpaper could not be written.
    #[error("cannot write the workpapers: {0}")]
    Workpapers(#[source] io::Error),
}

impl AuditError {
    pub(crate) fn not_evidence(cause: impl Into<String>) -> Self {
        AuditError::NotEvidence(cause.into())
    }
}

impl From<rusqlite::Error> for AuditError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match error.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) => {
                AuditError::NotEvidence(format!("the database is truncated or damaged: {error}"))
            }
            _ => AuditError::Database(error.to_string()),
        }
    }
}

impl From<sqlx_core::Error> for AuditError {
    fn from(error: sqlx_core::Error) -> Self {
        // sqlx would add a line number of the server's own source, which reads like a row's.
        let refusal = error.as_database_error().map(|refusal| refusal.message().to_owned());
        AuditError::Database(refusal.unwrap_or_else(|| error.to_string()))
    }
}
