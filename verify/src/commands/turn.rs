//! `ctrlrun turn`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use ctrlrun_kernel::turn::{Answer, TurnGate};
use ctrlrun_reports::visible;
use serde_json::json;

use crate::console;
use crate::failure::{Failure, Outcome};

/// A hook that times out lets the tool call through, so it blocks of its own accord before that.
const HOOK_DEADLINE: Duration = Duration::from_secs(5);

/// How long the hook lets its caller finish writing the input, to spare it a broken pipe.
const INPUT_GRACE: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask for a turn. Exit 0: granted. 1: the budget is spent. 2: an error
    Allow {
        #[command(flatten)]
        run: Run,
        /// How many turns the run may take in all
        #[arg(long, value_name = "B", env = "CTRLRUN_TURN_BUDGET")]
        budget: u64,
    },
    /// Guard a tool call. Exit 0, in silence: go on. 2: block it
    Hook {
        /// The run; with none, nothing is gated
        #[arg(long, value_name = "ID", env = "CTRLRUN_TURN_RUN")]
        run: Option<String>,
        /// The folder of the ledgers
        #[arg(long, value_name = "DIR", env = "CTRLRUN_TURN_DIR")]
        dir: Option<PathBuf>,
        /// Block if the folder does not exist, so that a misspelt one cannot turn the hook off
        #[arg(long)]
        require_dir: bool,
    },
    /// Show how many turns a run has taken
    Status {
        #[command(flatten)]
        run: Run,
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct Run {
    /// The run
    #[arg(long = "run", value_name = "ID", env = "CTRLRUN_TURN_RUN")]
    id: String,
    /// The folder of the ledgers
    #[arg(long, value_name = "DIR", env = "CTRLRUN_TURN_DIR")]
    dir: PathBuf,
}

impl Run {
    fn gate(&self) -> Result<TurnGate, Failure> {
        TurnGate::new(&self.dir, &self.id).map_err(Failure::usage)
    }
}

pub fn run(command: Command) -> Outcome {
    match command {
        Command::Allow { run, budget } => allow(&run, budget),
        Command::Hook { run, dir, require_dir } => hook(run, dir, require_dir),
        Command::Status { run, json } => status(&run, json),
    }
}

fn allow(run: &Run, budget: u64) -> Outcome {
    let (line, code) = match run.gate()?.allow(budget).map_err(Failure::usage)? {
        Answer::Granted { turn } => {
            (format!("granted turn {turn} of {budget}\n"), ExitCode::SUCCESS)
        }
        Answer::Exhausted => {
            (format!("exhausted: the budget of {budget} is spent\n"), ExitCode::FAILURE)
        }
    };
    console::print(line)?;
    Ok(code)
}

/// Only exit 2 blocks, so every error, panic and delay must end there.
fn hook(run: Option<String>, dir: Option<PathBuf>, require_dir: bool) -> Outcome {
    let blocked =
        |why: String| Failure::usage(format!("blocked: {why}. Call no more tools, and stop."));
    let (sender, verdict) = mpsc::channel();
    let judge = move || {
        let _ = sender.send(judge(run, dir, require_dir));
        // The input is the model's to shape, so nothing in it is believed.
        if !io::stdin().is_terminal() {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
        }
    };
    std::thread::Builder::new().spawn(judge).map_err(|error| blocked(error.to_string()))?;
    let answer = verdict.recv_timeout(HOOK_DEADLINE);
    let _ = verdict.recv_timeout(INPUT_GRACE);
    answer
        .unwrap_or_else(|_| Err("the ledger could not be read in time".to_owned()))
        .map(|()| ExitCode::SUCCESS)
        .map_err(blocked)
}

fn judge(run: Option<String>, dir: Option<PathBuf>, require_dir: bool) -> Result<(), String> {
    let Some(run) = run.filter(|run| !run.is_empty()) else { return Ok(()) };
    let dir = dir.ok_or("a run is named but no folder: give --dir or CTRLRUN_TURN_DIR")?;
    if require_dir && !dir.is_dir() {
        return Err(format!("there is no folder {}, which --require-dir demands", dir.display()));
    }
    let status = TurnGate::new(dir, run)
        .and_then(|gate| gate.status())
        .map_err(|error| error.to_string())?;
    status.block().map_or(Ok(()), |block| {
        Err(format!("{block} ({} of {} turns granted)", status.granted, status.budget.unwrap_or(0)))
    })
}

fn status(run: &Run, json: bool) -> Outcome {
    let gate = run.gate()?;
    let status = gate.status().map_err(Failure::usage)?;
    let line = if json {
        json!({
            "run": run.id,
            "budget": status.budget,
            "granted": status.granted,
            "exhausted": status.exhausted,
            "blocked": status.block().is_some(),
            "ledger": gate.ledger().to_string_lossy(),
        })
        .to_string()
    } else {
        let turns = status.budget.map_or("no turn asked for yet".to_owned(), |budget| {
            format!("{} of {budget} turns granted", status.granted)
        });
        let block = status.block().map(|block| format!("; the hook blocks: {block}"));
        format!("{}: {turns}{}", visible(&run.id), block.unwrap_or_default())
    };
    console::print(line + "\n")?;
    Ok(ExitCode::SUCCESS)
}
