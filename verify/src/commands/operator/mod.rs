//! The commands that an operator runs on a live store.
//!
//! Their names, flags and exit codes are the Python package's, so a store or policy that cannot be
//! used is exit 1 here.

mod anchor;
mod answer;
mod approvals;
mod chain;
mod delegate;
mod effects;
mod hold;
mod init;
mod inspect;
pub mod propose;
mod prune;
mod receipts;
mod resolve;
mod revoke;
mod show;
mod store;
mod token;

pub use store::default_file;

use ctrlrun_kernel::{Policy, Principal};

use crate::failure::{Failure, Outcome};
use crate::policy_file;

/// The name recorded for someone whom nobody has verified.
const LOCAL: &str = "cli:local";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a starter ctrlrun.yaml, or a gate file
    Init(init::Args),
    /// List the requests that wait for approval, and what a yes would permit
    Approvals(approvals::Args),
    /// Say yes to a request for approval
    Approve(answer::ApproveArgs),
    /// Say no to a request for approval
    Deny(answer::Args),
    /// List a store's effect keys, and what became of each
    Effects(effects::Args),
    /// Say whether an ambiguous effect, one whose outcome is unknown, happened
    Resolve(resolve::Args),
    /// List a store's receipts, or check their chain
    Receipts(receipts::Args),
    /// Show an action's history, a grant's budgets or a delegation's chain
    Inspect(inspect::Args),
    /// Hand part of a grant to another agent
    Delegate(delegate::Args),
    /// Revoke delegations, and all beneath them
    Revoke(revoke::Args),
    /// Record the head of the receipts' chain outside the store, or check the store against that
    Anchor(anchor::Args),
    /// Delete the oldest receipts, and leave an anchored checkpoint
    Prune(prune::Args),
    /// Keep receipts from being pruned
    #[command(subcommand)]
    Hold(hold::Command),
}

pub fn run(command: Command) -> Outcome {
    match command {
        Command::Init(args) => init::run(&args),
        Command::Approvals(args) => approvals::run(args),
        Command::Approve(args) => answer::approve(args),
        Command::Deny(args) => answer::deny(args),
        Command::Effects(args) => effects::run(args),
        Command::Resolve(args) => resolve::run(args),
        Command::Receipts(args) => receipts::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Delegate(args) => delegate::run(args),
        Command::Revoke(args) => revoke::run(args),
        Command::Anchor(args) => anchor::run(args),
        Command::Prune(args) => prune::run(args),
        Command::Hold(command) => hold::run(command),
    }
}

fn policy() -> Result<Policy, Failure> {
    Ok(policy_file::load(None, None).map_err(Failure::into_refusal)?.1)
}

/// Reads `AGENT` or `AGENT/USER`, split at the first slash.
fn principal(text: &str) -> Result<Principal, &'static str> {
    match text.split_once('/') {
        None if !text.is_empty() => Ok(Principal::new(text)),
        Some((agent, user)) if !agent.is_empty() && !user.is_empty() => {
            Ok(Principal::new(agent).with_user(user))
        }
        _ => Err("expected AGENT or AGENT/USER"),
    }
}

/// A file that is not there is bad usage; one that does not load is a refusal.
fn existing_file(text: &str) -> Result<std::path::PathBuf, std::io::Error> {
    std::fs::metadata(text).map(|_| text.into())
}

impl From<ctrlrun_kernel::Error> for Failure {
    fn from(error: ctrlrun_kernel::Error) -> Self {
        Failure::refused(error)
    }
}
