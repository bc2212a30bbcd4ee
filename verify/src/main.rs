//! Tells whether an AI agent's execution gate keeps its guarantees.

mod anchor_provider;
mod bench;
mod commands;
mod console;
mod failure;
mod interrupt;
mod passwords;
mod policy_file;
mod report;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::failure::{Failure, Outcome};

/// A gate's callers allocate what its writer frees, which the system's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FIRST_STEPS: &str = "\
A gate stands in front of an action, such as a refund, and decides whether it runs.
  ctrlrun verify --example   Grade the reference kernel, the gate that is built in
  ctrlrun init --gate        Describe a service of your own, to grade that
  ctrlrun init               Write a first policy
The manual, with a glossary, is the docs folder of the repository.";

/// Tells whether an AI agent's execution gate keeps its guarantees.
#[derive(Parser)]
#[command(name = "ctrlrun", version, max_term_width = 100, after_help = FIRST_STEPS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Grade a gate: attack it on scratch stores, and report which guarantees it keeps
    Verify(Box<commands::verify::Args>),
    /// Check a store, or an export of its receipts, against the guarantees, changing nothing
    Audit(Box<commands::audit::Args>),
    /// Measure the reference kernel's throughput and latency on a scratch store
    Bench(commands::bench::Args),
    /// Show a guarantee's statement, limits and scenarios
    Explain(commands::explain::Args),
    /// Check a policy, or ask for its approval
    #[command(subcommand)]
    Policy(commands::policy::Command),
    #[command(flatten)]
    Operator(commands::operator::Command),
    /// Give a looping agent a budget of turns, and stop it when they are spent
    #[command(subcommand)]
    Turn(commands::turn::Command),
    /// Serve the reference kernel over the driver protocol, on stdin and stdout
    Driver,
    /// Print a completion script for a shell
    Completions(commands::completions::Args),
    /// Print the manual page, or write one for each command
    Man(commands::man::Args),
}

impl Command {
    fn run(self, given: &ArgMatches) -> Outcome {
        // The hook runs before every tool call of an agent, and logs nothing.
        if !matches!(self, Self::Turn(commands::turn::Command::Hook { .. })) {
            console::log_to_stderr();
        }
        match self {
            Self::Verify(args) => commands::verify::run(*args),
            Self::Driver => commands::driver::run(),
            Self::Audit(args) => commands::audit::run(*args, given),
            Self::Bench(args) => commands::bench::run(args),
            Self::Policy(command) => commands::policy::run(command),
            Self::Operator(command) => commands::operator::run(command),
            Self::Explain(args) => commands::explain::run(args),
            Self::Turn(command) => commands::turn::run(command),
            Self::Completions(args) => commands::completions::run(args),
            Self::Man(args) => commands::man::run(args),
        }
    }
}

fn main() -> ExitCode {
    let parsed = Cli::command()
        .try_get_matches()
        .and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (cli, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(error) => return failure::explain_usage(&error),
    };
    let (name, given) = matches.subcommand().unwrap_or(("", &matches));
    // Unwinding runs the destructors that remove scratch stores.
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| cli.command.run(given)))
        .unwrap_or_else(|_| Err(Failure::internal("a panic, which is a bug in ctrlrun")))
        .unwrap_or_else(|failure| failure.explain(name))
}
