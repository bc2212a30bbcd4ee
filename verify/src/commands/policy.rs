//! `ctrlrun policy`.

use super::check;
use crate::failure::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Load a policy, warn of likely mistakes, and show which guarantees protect each action
    Check(check::Args),
}

pub fn run(command: Command) -> Outcome {
    match command {
        Command::Check(args) => check::run(args),
    }
}
