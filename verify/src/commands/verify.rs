//! `ctrlrun verify`: grades a deployment on a policy, or the gate of a gate file.

use std::ffi::OsString;
use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ctrlrun_model::internal::{Check, Rule};
use ctrlrun_reports::{Catalogue, Further, Report, Selection, VerifyReport};
use ctrlrun_scenarios::gate::{self, GateFile, GateOptions, GateScript};
use ctrlrun_scenarios::{
    Deployment, Documents, Graded, KnownFailures, Options, Progress, RunError, Script,
};
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::{Failure, Outcome};
use crate::report::ReportArgs;
use crate::{interrupt, policy_file};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// The policy [default: CTRLRUN_CONFIG, else ./ctrlrun.yaml]
    policy: Option<PathBuf>,
    /// Use a built-in policy that has every feature
    #[arg(long, conflicts_with_all = ["policy", "authority"])]
    example: bool,
    /// Grade any service from a gate file, with no policy or driver; `ctrlrun init --gate` writes one
    #[arg(long, value_name = "FILE", conflicts_with_all = ["policy", "example", "authority", "driver", "python", "policy_only"])]
    gate: Option<PathBuf>,
    /// A separate document that holds the grants
    #[arg(long, value_name = "FILE")]
    authority: Option<PathBuf>,
    /// Play only these guarantees or scenarios: G3, G2/keyless-replay or G4/*, separated by commas
    #[arg(long, value_name = "IDS")]
    only: Option<Selection>,
    /// The guarantees to grade: v5 is G1 to G24, v6 is G1 to G27, and v7 is G1 to G32 [default: v5,
    /// or v7 if --only or a script needs it]
    #[arg(long, value_name = "VERSION")]
    catalogue: Option<Catalogue>,
    /// Where to make scratch stores: `sqlite`, a Postgres URL, or for a gate a Redis URL [default:
    /// sqlite, or for a gate a throwaway server]
    #[arg(long, value_name = "URL")]
    store_url: Option<String>,
    /// Grade your gate through this driver, a shell command, and not the reference kernel
    #[arg(long, value_name = "CMD", conflicts_with = "python")]
    driver: Option<OsString>,
    /// Grade the `ctrlrun` package of this Python interpreter
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Judge only what reaches the remote, where actions take effect. Differences in replies and
    /// records become notes
    #[arg(long)]
    safety_only: bool,
    /// Also play this many histories (random sequences of calls and faults), and the scenarios
    /// that take long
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
    /// How long a driver or a gate may take over one reply
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    driver_timeout: u32,
    /// Play a scenario of your own; the built-in ones are then played only if --only names them
    #[arg(long, value_name = "FILE")]
    script: Vec<PathBuf>,
    /// Scenarios that are expected to fail, each with a reason
    #[arg(long, value_name = "FILE")]
    known_failures: Option<PathBuf>,
    /// Leave out the scenarios that the policy has no action for, instead of playing them on the
    /// built-in policy
    #[arg(long)]
    policy_only: bool,
    #[command(flatten)]
    report: ReportArgs,
}

pub fn run(args: Args) -> Outcome {
    match &args.gate {
        Some(path) => grade_gate(&args, path),
        None => grade_deployment(&args),
    }
}

fn grade_deployment(args: &Args) -> Outcome {
    let path =
        (!args.example).then(|| policy_file::existing(args.policy.as_deref())).transpose()?;
    let mut options = args.options(path.as_deref())?;
    let documents = match &path {
        Some(path) => match Documents::read(path, args.authority.as_deref()) {
            Err(_) if path.is_file() && GateFile::read(path).is_ok() => {
                let path = path.display();
                return Err(Failure::usage(format!(
                    "{path} is a gate file, not a policy\n  help: put `--gate` before it"
                )));
            }
            read => read?,
        },
        None => Documents::example_for(options.rows()),
    };
    let scenarios: Vec<_> = ctrlrun_scenarios::every_scenario().map(|it| it.1).collect();
    let played = ctrlrun_scenarios::every_scenario().filter(|it| options.rows().has(it.0)).count();
    let checks: Vec<_> = Check::ALL.iter().map(|check| check.id).collect();
    let run = Run {
        inputs: path.iter().chain(&args.authority).collect(),
        scenarios,
        played,
        rules: Rule::ALL,
        checks,
    };
    let level = if args.safety_only { Report::Safety } else { Report::Verify };
    args.grade(run, level, |interrupted, progress| {
        options.interrupted = interrupted;
        ctrlrun_scenarios::grade(&documents, &options, progress)
    })
}

fn grade_gate(args: &Args, path: &PathBuf) -> Outcome {
    let file = GateFile::read(path)?;
    let scripts =
        args.script.iter().map(|path| GateScript::read(path)).collect::<Result<_, _>>()?;
    // A gate may act from a timer, as a deployment behind a driver may.
    let usual = Options::new(Deployment::Driver(OsString::new()));
    let common = args.with_common_flags(usual, ["--gate".into(), path.display().to_string()])?;
    let mut options = GateOptions { store_url: args.store_url.clone(), scripts, common };
    let scenarios = gate::ATTACKS.iter().map(|attack| attack.id).collect();
    let run = Run {
        inputs: vec![path],
        scenarios,
        played: gate::ATTACKS.len(),
        rules: &gate::RULES,
        checks: Vec::new(),
    };
    args.grade(run, Report::Gate, |interrupted, progress| {
        options.common.interrupted = interrupted;
        let rows = options.common.only.catalogue(args.catalogue.unwrap_or_default());
        let (report, exploration) = gate::grade(&file, &options, progress)?;
        Ok(Graded { report, further: Further::new(rows), exploration })
    })
}

/// What a run reads, and the ids that its flags may name.
struct Run<'a> {
    inputs: Vec<&'a PathBuf>,
    scenarios: Vec<&'static str>,
    /// How many of them the progress bar will hear of.
    played: usize,
    rules: &'a [Rule],
    checks: Vec<&'static str>,
}

impl Args {
    /// Refuses what would waste the run, shows its progress, and writes its reports.
    fn grade(
        &self,
        run: Run,
        level: fn(VerifyReport) -> Report,
        grade: impl FnOnce(Arc<AtomicBool>, &(dyn Fn(Progress) + Sync)) -> Result<Graded, RunError>,
    ) -> Outcome {
        let ids: Vec<_> =
            run.scenarios.iter().copied().chain(run.rules.iter().map(|it| it.id())).collect();
        for only in self.only.iter() {
            let known = [&ids[..], &run.checks].concat();
            only.check(&known).map_err(|error| Failure::usage(format!("--only: {error}")))?;
        }
        let widen = |rows, only: &Selection| only.catalogue(rows);
        self.report.check_rows(self.only.iter().fold(self.catalogue.unwrap_or_default(), widen))?;
        let inputs = run.inputs.into_iter().chain(&self.script).chain(&self.known_failures);
        self.report.check(&inputs.map(PathBuf::as_path).collect::<Vec<_>>(), &ids)?;
        if let Some(folder) = &self.counterexamples {
            let probed = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
            probed.map_err(|error| Failure::unwritable(folder, &error))?;
        }

        let interrupt = interrupt::watch()?;
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")
            .map_err(Failure::internal)?;
        let named = (run.played + self.script.len()) as u64;
        let bar = ProgressBar::new(named.saturating_add(self.explore.map_or(0, NonZero::get)))
            .with_style(style);
        let graded = grade(interrupt.flag().clone(), &|progress| {
            let (message, done) = match progress {
                Progress::Played(result) => (ctrlrun_reports::visible(&result.id).to_string(), 1),
                Progress::Explored => ("exploring".into(), 1),
                Progress::Shrinking(rule) => (format!("shrinking {rule}"), 0),
            };
            bar.set_message(message);
            bar.inc(done);
        });
        bar.finish_and_clear();
        self.report.emit(interrupt.unless_raised(graded.map_err(Failure::usage))?.at(level))
    }

    fn options(&self, policy: Option<&Path>) -> Result<Options, Failure> {
        let mut options = Options::new(match (&self.driver, &self.python) {
            (Some(command), _) => Deployment::Driver(command.clone()),
            (None, Some(interpreter)) => Deployment::Python(interpreter.clone()),
            (None, None) => Deployment::Reference(std::env::current_exe()?),
        });
        options.postgres = self.store_url.clone().filter(|url| url != "sqlite");
        let is_postgres =
            |url: &String| matches!(url.split_once("://"), Some(("postgres" | "postgresql", _)));
        if options.postgres.as_deref().is_some_and(ctrlrun_postgres::is_keyword_string) {
            return Err(Failure::usage(ctrlrun_postgres::KEYWORD_STRING));
        }
        if !options.postgres.iter().all(is_postgres) {
            return Err(Failure::usage(
                "--store-url takes `sqlite` or a postgres:// URL; verify makes its own scratch \
                 stores, and never opens yours",
            ));
        }
        options.scripts =
            self.script.iter().map(|path| Script::read(path)).collect::<Result<_, _>>()?;
        (options.policy_only, options.safety_only) = (self.policy_only, self.safety_only);
        (options.jobs, options.catalogue) = (self.jobs, self.catalogue.unwrap_or_default());
        self.with_common_flags(
            options,
            [policy.map_or("--example".into(), |it| it.display().to_string())],
        )
    }

    /// `subject` are the words that say what is graded, for the command that reruns a failure.
    fn with_common_flags(
        &self,
        mut options: Options,
        subject: impl IntoIterator<Item = String>,
    ) -> Result<Options, Failure> {
        options.only = self.only.clone().unwrap_or_default();
        if let Some(path) = &self.known_failures {
            options.known_failures = KnownFailures::read(path)?;
        }
        (options.explore, options.seed) = (self.explore, self.seed.unwrap_or(options.seed));
        options.counterexamples = self.counterexamples.clone();
        options.drain =
            self.drain.map_or(options.drain, |seconds| Duration::from_secs(seconds.into()));
        options.patience = Duration::from_secs(self.driver_timeout.into());

        options.rerun.extend(subject);
        let catalogue = options.rows();
        let text = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        for (flag, value) in [
            ("--authority", text(&self.authority)),
            ("--store-url", self.store_url.clone().filter(|url| url != "sqlite")),
            ("--driver", self.driver.as_ref().map(|command| command.display().to_string())),
            ("--python", text(&self.python)),
            (
                "--catalogue",
                Some(catalogue).filter(|it| *it != Catalogue::V5).map(|it| it.to_string()),
            ),
            ("--drain", self.drain.map(|seconds| seconds.to_string())),
        ] {
            options.rerun.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
        }
        options.rerun.extend(self.safety_only.then(|| "--safety-only".into()));
        Ok(options)
    }
}
