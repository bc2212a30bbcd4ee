//! How a command that cannot give its result ends.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use ctrlrun_reports::visible_lines;

use crate::passwords::without_passwords;

/// What every command returns.
pub type Outcome = Result<ExitCode, Failure>;

/// An exit code, and the message for stderr.
#[derive(Debug)]
pub struct Failure {
    code: u8,
    message: Option<String>,
}

impl Failure {
    /// Exit 1: the request was understood, and the answer is no.
    pub fn refused(message: impl Display) -> Self {
        Self { code: 1, message: Some(message.to_string()) }
    }

    /// Exit 2: bad usage, or a file or database that cannot be used.
    pub fn usage(message: impl Display) -> Self {
        Self { code: 2, message: Some(message.to_string()) }
    }

    /// Exit 3: our own fault.
    pub fn internal(message: impl Display) -> Self {
        Self { code: 3, message: Some(format!("internal error: {message}")) }
    }

    /// The exit code that a shell gives a process which this signal ended.
    pub fn signalled(signal: u8) -> Self {
        Self { code: 128 + signal, message: Some("interrupted".to_owned()) }
    }

    /// Exit 2 for an output file.
    pub fn unwritable(path: &Path, error: &io::Error) -> Self {
        Self::usage(format!("cannot write {}: {error}", path.display()))
    }

    /// The same message, with exit 1.
    pub fn into_refusal(self) -> Self {
        Self { code: 1, ..self }
    }

    /// The same message, with exit 2.
    pub fn into_usage(self) -> Self {
        Self { code: 2, ..self }
    }

    /// Prints `ctrlrun <command>: <message>` and gives the exit code.
    pub fn explain(self, command: &str) -> ExitCode {
        if let Some(message) = self.message {
            complain(&format!("ctrlrun {command}: {message}"));
        }
        ExitCode::from(self.code)
    }
}

/// For writes to stdout. A listing whose reader has gone away ends quietly.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self { code: 0, message: None },
            _ => Self::usage(error),
        }
    }
}

/// Prints the help, the version or a usage error. clap quotes arguments back, and one may be a URL.
pub fn explain_usage(error: &clap::Error) -> ExitCode {
    if error.use_stderr() {
        complain(&error.to_string());
        return ExitCode::from(2);
    }
    error.print().map_or_else(|error| Failure::from(error).explain("help"), |()| ExitCode::SUCCESS)
}

fn complain(message: &str) {
    let arguments: Vec<_> =
        std::env::args_os().map(|it| it.to_string_lossy().into_owned()).collect();
    // With stderr gone there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{}", visible_lines(&without_passwords(message, &arguments)));
}
