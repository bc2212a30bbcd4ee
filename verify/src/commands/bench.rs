//! `ctrlrun bench`: how many operations a second a database holds behind the gate.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::bench::{self, Backend, Job, Prefill, Until, Workload, figures};
use crate::failure::{Failure, Outcome};
use crate::{console, interrupt, report};

const MAX_CLIENTS: i64 = 100_000;

#[derive(clap::Args)]
pub struct Args {
    /// What one operation is
    #[arg(long, value_enum, default_value_t = Workload::Reserve)]
    workload: Workload,
    /// Concurrent clients. Each count of a list, such as 1,8,64, is a run on a fresh store
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1,8,64")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_CLIENTS))]
    clients: Vec<u32>,
    /// Spread the clients over this many OS processes. Only those of one process share commits
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=256))]
    processes: u32,
    /// How long each run lasts
    #[arg(long, value_name = "S", default_value = "3", value_parser = parse_seconds)]
    seconds: Duration,
    /// End each run after this many operations instead
    #[arg(long, value_name = "N", conflicts_with = "seconds")]
    operations: Option<NonZero<u64>>,
    /// What a commit survives: a power cut (full), or only a crash of the program (normal)
    #[arg(long = "durability", value_name = "LEVEL", default_value = "full")]
    #[arg(action = clap::ArgAction::Set)]
    #[arg(value_parser = PossibleValuesParser::new(["full", "normal"]).map(|level| level == "full"))]
    durable: bool,
    /// Where to make the scratch store: sqlite, sqlite://FOLDER, or a postgresql:// URL
    #[arg(long, value_name = "URL", default_value = "sqlite")]
    store_url: String,
    /// Save the SQLite store of a single run as this new file
    #[arg(long, value_name = "FILE")]
    keep: Option<PathBuf>,
    /// Print JSON instead of a table: an object, or a list of them for several client counts
    #[arg(long)]
    json: bool,
    /// Also draw the results, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Be one of the processes of another `bench`
    #[arg(long, hide = true)]
    worker: bool,
    #[command(flatten)]
    prefill: Prefill,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.001 to 86400")
}

pub fn run(args: Args) -> Outcome {
    if args.worker {
        return bench::serve().map(|()| ExitCode::SUCCESS);
    }
    let interrupt = interrupt::watch()?;
    let backend = interrupt.unless_raised(Backend::reach(&args.store_url, interrupt.flag()))?;
    check(&args, &backend)?;

    let mut runs = Vec::new();
    for &clients in &args.clients {
        let scratch = interrupt.unless_raised(backend.scratch())?;
        let job = Job {
            url: scratch.url(),
            workload: args.workload,
            durable: args.durable,
            clients,
            until: args.operations.map_or(Until::Elapsed(args.seconds), |n| Until::Done(n.get())),
            process: 0,
        };
        let processes = args.processes.min(clients);
        let measured = bench::measure(&job, processes, &args.prefill, interrupt.flag());
        let measured = interrupt.unless_raised(measured)?;
        runs.push(figures::Run::new(&job, processes, &args.prefill, &backend, &measured));
        if let Some(path) = &args.keep {
            scratch.save(path).map_err(|error| Failure::unwritable(path, &error))?;
        }
    }
    console::print(if args.json { figures::json(&runs) } else { figures::table(&runs) })?;
    if let Some(path) = &args.plot {
        std::fs::write(path, bench::plot(&runs)).map_err(|e| Failure::unwritable(path, &e))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Refuses, before anything runs, what would lose the result or mislead.
fn check(args: &Args, backend: &Backend) -> Result<(), Failure> {
    let Prefill { delegations, tasks, ledger, .. } = args.prefill;
    if [delegations, tasks, ledger] != [0; 3] && !args.workload.has_budget() {
        return Err(Failure::usage(
            "only the workloads `budget` and `approval` read delegations and the ledger",
        ));
    }
    if let Some(path) = &args.keep {
        if args.clients.len() > 1 || !backend.is_sqlite() {
            return Err(Failure::usage("--keep needs SQLite and one count in --clients"));
        }
        if path.symlink_metadata().is_ok() {
            return Err(Failure::usage(format!("{} already exists", path.display())));
        }
    }
    for path in args.keep.iter().chain(&args.plot) {
        report::probe(path).map_err(|error| Failure::unwritable(path, &error))?;
    }
    Ok(())
}
