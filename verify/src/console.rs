//! Results go to stdout; progress and logs go to stderr.

use std::io::{self, BufWriter, IsTerminal, Write};

use tracing::Level;

use crate::failure::Failure;

/// Writes a whole result. A reader that has gone away is no error and leaves the exit code alone:
/// `ctrlrun verify | head` must not turn a failure green.
pub fn print(result: impl AsRef<[u8]>) -> Result<(), Failure> {
    print_with(|stdout| stdout.write_all(result.as_ref()))
}

/// As [`print()`], for a result that is written piece by piece.
pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Whether to colour what is written to this stream.
pub fn colours(stream: &impl IsTerminal) -> bool {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    stream.is_terminal()
        && set("NO_COLOR").is_none()
        && set("TERM").is_none_or(|term| term != "dumb")
}

/// Shows warnings, or the level that `CTRLRUN_LOG` names.
pub fn log_to_stderr() {
    let level = std::env::var("CTRLRUN_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(Level::WARN))
        .with_writer(io::stderr)
        .with_target(false)
        .without_time()
        .init();
}
