//! `ctrlrun verify`: grades a deployment on a policy.

use std::ffi::OsString;
use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ctrlrun_model::internal::{Check, Rule};
use ctrlrun_reports::{Report, Selection};
use ctrlrun_scenarios::{Deployment, Documents, KnownFailures, Options, Progress, Script};
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::{Failure, Outcome};
use crate::report::ReportArgs;
use crate::{interrupt, policy_file};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// The policy [default: CTRLRUN_CONFIG, else ./ctrlrun.yaml]
    policy: Option<PathBuf>,
    /// Grade a built-in policy that uses every feature
    #[arg(long, conflicts_with_all = ["policy", "authority"])]
    example: bool,
    /// A separate document that holds the grants
    #[arg(long, value_name = "FILE")]
    authority: Option<PathBuf>,
    /// Play only these: G3, G2/keyless-replay or G4/*, separated by commas
    #[arg(long, value_name = "IDS")]
    only: Option<Selection>,
    /// Where to make scratch stores: `sqlite`, or a Postgres URL
    #[arg(long, value_name = "URL", default_value = "sqlite")]
    store_url: String,
    /// Grade the deployment behind this shell command, not the reference kernel
    #[arg(long, value_name = "CMD", conflicts_with = "python")]
    driver: Option<OsString>,
    /// Grade the `ctrlrun` package of this Python interpreter
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Judge only what reaches the remote; differences in replies and records become notes
    #[arg(long)]
    safety_only: bool,
    /// Generate this many histories, and play the scenarios that take long
    #[arg(long, value_name = "N")]
    explore: Option<NonZero<u64>>,
    /// Generate other histories than the usual ones [default: 1]
    #[arg(long, value_name = "S", requires = "explore")]
    seed: Option<u64>,
    /// Save each failing history there, shrunk, as a script for --script
    #[arg(long, value_name = "DIR", requires = "explore")]
    counterexamples: Option<PathBuf>,
    /// Play at most this many scenarios at once; each has its own drivers and connections
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// How long to wait at the end for an execution that comes after its reply [default: 1, or 0
    /// for the reference kernel]
    #[arg(long, value_name = "SECONDS")]
    drain: Option<u32>,
    /// How long a driver may take over one reply
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    driver_timeout: u32,
    /// Play a scenario of your own; the built-in ones are then played only if --only names them
    #[arg(long, value_name = "FILE")]
    script: Vec<PathBuf>,
    /// Scenarios that are expected to fail, each with a reason
    #[arg(long, value_name = "FILE")]
    known_failures: Option<PathBuf>,
    /// Leave out the clauses that the policy does not reach, instead of playing them on the example
    #[arg(long)]
    policy_only: bool,
    #[command(flatten)]
    report: ReportArgs,
}

pub fn run(args: Args) -> Outcome {
    let path =
        (!args.example).then(|| policy_file::existing(args.policy.as_deref())).transpose()?;
    let documents = match &path {
        Some(path) => Documents::read(path, args.authority.as_deref())?,
        None => Documents::example(),
    };
    let scenarios = || ctrlrun_scenarios::catalogue().map(|scenario| scenario.id);
    let ids: Vec<_> = scenarios().chain(Rule::ALL.iter().map(|rule| rule.id())).collect();
    let mut options = args.options(path.as_deref())?;
    let checks = Check::ALL.iter().map(|check| check.id);
    options
        .only
        .check(&ids.iter().copied().chain(checks).collect::<Vec<_>>())
        .map_err(|error| Failure::usage(format!("--only: {error}")))?;
    let inputs = path.iter().chain(&args.authority).chain(&args.script).chain(&args.known_failures);
    args.report.check(&inputs.map(PathBuf::as_path).collect::<Vec<_>>(), &ids)?;
    if let Some(folder) = &args.counterexamples {
        let probed = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        probed.map_err(|error| Failure::unwritable(folder, &error))?;
    }

    let interrupt = interrupt::watch()?;
    options.interrupted = interrupt.flag().clone();
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")
        .map_err(Failure::internal)?;
    let named = (scenarios().count() + args.script.len()) as u64;
    let bar = ProgressBar::new(named.saturating_add(args.explore.map_or(0, NonZero::get)))
        .with_style(style);
    let graded = ctrlrun_scenarios::grade(&documents, &options, &|progress| {
        let (message, done) = match progress {
            Progress::Played(result) => (ctrlrun_reports::visible(&result.id).to_string(), 1),
            Progress::Explored => ("exploring".into(), 1),
            Progress::Shrinking(rule) => (format!("shrinking {rule}"), 0),
        };
        bar.set_message(message);
        bar.inc(done);
    });
    bar.finish_and_clear();
    let (report, exploration) = interrupt.unless_raised(graded.map_err(Failure::usage))?;
    let report = if args.safety_only { Report::Safety(report) } else { report.into() };
    args.report.emit(exploration.into_iter().fold(report, Report::explored))
}

impl Args {
    fn options(&self, policy: Option<&Path>) -> Result<Options, Failure> {
        let mut options = Options::new(match (&self.driver, &self.python) {
            (Some(command), _) => Deployment::Driver(command.clone()),
            (None, Some(interpreter)) => Deployment::Python(interpreter.clone()),
            (None, None) => Deployment::Reference(std::env::current_exe()?),
        });
        options.postgres = match self.store_url.split_once("://") {
            None if self.store_url == "sqlite" => None,
            Some(("postgres" | "postgresql", _)) => Some(self.store_url.clone()),
            _ => {
                return Err(Failure::usage(
                    "--store-url takes `sqlite` or a postgres:// URL; verify makes its own scratch \
                     stores, and never opens yours",
                ));
            }
        };
        options.only = self.only.clone().unwrap_or_default();
        options.scripts =
            self.script.iter().map(|path| Script::read(path)).collect::<Result<_, _>>()?;
        if let Some(path) = &self.known_failures {
            options.known_failures = KnownFailures::read(path)?;
        }
        (options.policy_only, options.safety_only) = (self.policy_only, self.safety_only);
        (options.explore, options.jobs) = (self.explore, self.jobs);
        options.seed = self.seed.unwrap_or(options.seed);
        options.counterexamples = self.counterexamples.clone();
        options.drain =
            self.drain.map_or(options.drain, |seconds| Duration::from_secs(seconds.into()));
        options.patience = Duration::from_secs(self.driver_timeout.into());

        options.rerun.push(policy.map_or("--example".into(), |path| path.display().to_string()));
        let text = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        for (flag, value) in [
            ("--authority", text(&self.authority)),
            ("--store-url", options.postgres.clone()),
            ("--driver", self.driver.as_ref().map(|command| command.display().to_string())),
            ("--python", text(&self.python)),
            ("--drain", self.drain.map(|seconds| seconds.to_string())),
        ] {
            options.rerun.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
        }
        options.rerun.extend(self.safety_only.then(|| "--safety-only".into()));
        Ok(options)
    }
}
