//! `ctrlrun driver`: the reference kernel behind the driver protocol.

use std::io;
use std::process::ExitCode;

use crate::failure::Outcome;

pub fn run() -> Outcome {
    ctrlrun_scenarios::driver::serve_concurrently(&(), io::stdin().lock(), io::stdout())?;
    Ok(ExitCode::SUCCESS)
}
