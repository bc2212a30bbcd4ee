//! `ctrlrun policy`.

use super::check;
use super::operator::propose;
use crate::failure::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Load a policy, warn of likely mistakes, and show which guarantees protect each action
    Check(check::Args),
    /// Ask for a policy to be approved, or present the approval
    Propose(propose::Args),
}

pub fn run(command: Command) -> Outcome {
    match command {
        Command::Check(args) => check::run(args),
        Command::Propose(args) => propose::run(args),
    }
}
