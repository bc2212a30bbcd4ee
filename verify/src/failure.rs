//! How a command that cannot give its result ends.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use ctrlrun_reports::visible_lines;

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
    // With stderr gone there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{}", visible_lines(&without_passwords(message)));
}

/// Masks `user:password@` and `password=` in every URL of a message.
fn without_passwords(message: &str) -> String {
    let mask = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        let rest = match rest.split_once("password=") {
            Some((before, after)) => {
                let end = after.find('&').unwrap_or(after.trim_end().len());
                format!("{before}password=***{}", &after[end..])
            }
            None => rest.to_owned(),
        };
        match rest.rsplit_once('@').and_then(|(login, host)| Some((login.split_once(':')?.0, host)))
        {
            Some((user, host)) => format!("{scheme}://{user}:***@{host}"),
            None => format!("{scheme}://{rest}"),
        }
    };
    message.split_inclusive(char::is_whitespace).map(mask).collect()
}

#[cfg(test)]
mod tests {
    use super::without_passwords;

    #[test]
    fn passwords_are_masked_and_the_rest_is_kept() {
        for (message, masked) in [
            ("bad 'postgres://ann:p@ss@db/x' here", "bad 'postgres://ann:***@db/x' here"),
            ("postgres://db/x?password=abc&a=b\nnext", "postgres://db/x?password=***&a=b\nnext"),
            ("postgres://db:5432/x for a@b", "postgres://db:5432/x for a@b"),
        ] {
            assert_eq!(without_passwords(message), masked);
        }
    }
}
