//! `ctrlrun completions`.

use std::process::ExitCode;

use clap::CommandFactory;

use crate::failure::Outcome;
use crate::{Cli, console};

#[derive(clap::Args)]
pub struct Args {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Outcome {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ctrlrun", &mut script);
    console::print(script)?;
    Ok(ExitCode::SUCCESS)
}
