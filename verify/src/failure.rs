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

/// Masks `user:password@` in every URL of a message, and every `password=` or `sslpassword=`.
fn without_passwords(message: &str) -> String {
    let mask_login = |word: &str| {
        let masked = word.split_once("://").and_then(|(scheme, rest)| {
            let (login, host) = rest.rsplit_once('@')?;
            Some(format!("{scheme}://{}:***@{host}", login.split_once(':')?.0))
        });
        masked.unwrap_or_else(|| word.to_owned())
    };
    let message = without_password_values(message);
    message.split_inclusive(char::is_whitespace).map(mask_login).collect()
}

/// In a URL a value ends at `&`. In libpq's `key=value` form it may be quoted, and hold anything.
fn without_password_values(mut rest: &str) -> String {
    const NAME: &str = "password";
    let mut masked = String::new();
    while let Some(place) = rest.to_ascii_lowercase().find(NAME) {
        let (before, after) = rest.split_at(place + NAME.len());
        masked += before;
        rest = after;
        let Some(value) = after.trim_start_matches(' ').strip_prefix('=') else { continue };
        let is_in_url =
            masked.rsplit(char::is_whitespace).next().is_some_and(|it| it.contains("://"));
        let value = if is_in_url { value } else { value.trim_start_matches(' ') };
        let is_end = |c: char| match (is_in_url, value.starts_with('\'')) {
            (true, _) => c == '&' || c.is_whitespace(),
            (false, true) => c == '\n',
            (false, false) => c.is_whitespace(),
        };
        masked += "=***";
        rest = &value[value.find(is_end).unwrap_or(value.len())..];
    }
    masked + rest
}

#[cfg(test)]
mod tests {
    use super::without_passwords;

    #[test]
    fn passwords_are_masked_and_the_rest_is_kept() {
        for (message, masked) in [
            ("bad 'postgres://ann:p@ss@db/x' here", "bad 'postgres://ann:***@db/x' here"),
            ("postgres://db/x?password=abc&a=b\nnext", "postgres://db/x?password=***&a=b\nnext"),
            ("pg://db?sslpassword=a@b&password=c d", "pg://db?sslpassword=***&password=*** d"),
            ("'host=db password = a&b user=c'", "'host=db password=*** user=c'"),
            (
                "host=db password='a b'\nno password given",
                "host=db password=***\nno password given",
            ),
            ("postgres://db:5432/x for a@b", "postgres://db:5432/x for a@b"),
        ] {
            assert_eq!(without_passwords(message), masked);
        }
    }
}
