//! `ctrlrun audit`: judges a store or an export against the guarantees.

mod inputs;
mod provider;

use std::fs;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use ctrlrun_audit::AuditError;
use ctrlrun_audit::internal::{NoteKinds, Sample, Settings, examine, parse_day, workpaper_paths};
use ctrlrun_kernel::Digest;
use ctrlrun_reports::internal::Days;
use ctrlrun_reports::{Catalogue, ChainHead};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::civil::Date;

use crate::anchor_provider::{Patience, ProviderSpec};
use crate::failure::{Failure, Outcome};
use crate::report::ReportArgs;

#[derive(clap::Args)]
pub struct Args {
    /// A SQLite file or a JSON lines export, either of which may be in a .gz, a .zip or a folder; a
    /// postgresql:// URL; or - for an export on stdin
    store: Option<PathBuf>,
    /// In place of STORE. With neither: CTRLRUN_STORE_URL, else the file that CTRLRUN_STATE names,
    /// else .ctrlrun/state.db
    #[arg(long, value_name = "URL", conflicts_with = "store")]
    store_url: Option<PathBuf>,
    /// A policy that the store was written under; repeat it for each revision
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Standalone grants for the policies that have none inline; repeat it for each revision
    #[arg(long, value_name = "FILE", requires = "policy")]
    authority: Vec<PathBuf>,
    /// Fail unless the chain still holds this head, kept from an earlier audit
    #[arg(long, value_name = "SEQ:HASH", value_parser = parse_head)]
    expect_head: Option<ChainHead>,
    /// Show the store's anchors to their provider: file:PATH or command:CMD
    #[arg(long, value_name = "PROVIDER")]
    anchors: Option<ProviderSpec>,
    /// The guarantees to report on: v5 is G1 to G24, v6 is G1 to G27, and v7 is G1 to G32 [default: v5]
    #[arg(long, value_name = "VERSION")]
    catalogue: Option<Catalogue>,
    /// The first day to report on, in UTC. Signs of an edit are reported whatever their date
    #[arg(long, value_name = "DATE", value_parser = parse_day)]
    from: Option<Date>,
    /// The last day to report on, included
    #[arg(long, value_name = "DATE", value_parser = parse_day)]
    to: Option<Date>,
    /// Exit 1 on these kinds of note, such as observed,unbound,unknown_outcome, or all
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    fail_on: Vec<NoteKinds>,
    /// The argument that holds an action's amount [default: amount]
    #[arg(long, value_name = "NAME")]
    amount_argument: Option<String>,
    /// Also write CSV files of every violation, note, difference and action into this folder
    #[arg(long, value_name = "DIR")]
    workpapers: Option<PathBuf>,
    /// Add to them this many of the period's actions, drawn at random, each with its whole trail
    #[arg(long, value_name = "N", requires = "workpapers", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    sample: Option<u16>,
    /// Any text. The same seed draws the same sample [default: 0]
    #[arg(long, value_name = "S", requires = "sample")]
    seed: Option<String>,
    #[command(flatten)]
    provider: provider::ProviderArgs,
    #[command(flatten)]
    report: ReportArgs,
}

fn parse_head(text: &str) -> Result<ChainHead, &'static str> {
    let parse = || {
        let text = text.trim().to_ascii_lowercase();
        let (seq, hash) = text.split_once(':')?;
        let hash: Digest = format!("sha256:{}", hash.trim_start_matches("sha256:")).parse().ok()?;
        Some(ChainHead { seq: seq.parse().ok().filter(|seq| *seq >= 0)?, hash: hash.to_string() })
    };
    parse().ok_or("expected a head as an audit prints it, such as 117:sha256: and 64 hex digits")
}

pub fn run(args: Args, given: &ArgMatches) -> Outcome {
    if let Some((from, to)) = args.from.zip(args.to).filter(|(from, to)| from > to) {
        return Err(Failure::usage(format!("--from {from} is after --to {to}")));
    }
    let (name, evidence) = inputs::evidence(args.store.or(args.store_url))?;
    let refusal = |error| match error {
        AuditError::ProviderFile(_) | AuditError::Workpapers(_) => Failure::usage(error),
        _ => Failure::usage(format!("cannot audit {name}: {error}")),
    };
    let evidence = evidence.map_err(refusal)?;
    if args.anchors.is_some() && evidence.is_export() {
        return Err(Failure::usage(
            "--anchors needs the store: an export has no anchors or checkpoint",
        ));
    }
    let (policies, documents) = inputs::policies(&args.policy, &args.authority)?;

    let read = (evidence.files().iter().chain(&args.policy).chain(&args.authority))
        .chain(&args.provider.against)
        .map(PathBuf::as_path)
        .chain(args.anchors.as_ref().and_then(ProviderSpec::path));
    let mut papers_at = Vec::new();
    if let Some(folder) = &args.workpapers {
        fs::create_dir_all(folder).map_err(|error| Failure::unwritable(folder, &error))?;
        papers_at = workpaper_paths(folder);
    }
    args.report.check_rows(args.catalogue.unwrap_or_default())?;
    args.report.check_with(&read.collect::<Vec<&Path>>(), &papers_at, &[])?;

    let bar = ProgressBar::no_length();
    let seed = args.seed.unwrap_or_else(|| "0".to_owned());
    let settings = Settings {
        policies,
        expected_head: args.expect_head,
        catalogue: args.catalogue.unwrap_or_default(),
        anchors: args.anchors.map(|it| it.open(Patience::new(None))),
        progress: (!bar.is_hidden()).then(|| Box::new(show_on(bar.clone())) as _),
        days: Days { from: args.from, to: args.to },
        amount_argument: args.amount_argument,
        provider: args.provider.provider(),
        fail_on: args.fail_on,
        keeps_papers: args.workpapers.is_some(),
        sample: args.sample.map(|size| Sample { size: size.into(), seed }),
        ..Settings::default()
    };
    let examined = examine(&settings, evidence);
    bar.finish_and_clear();
    let (mut examined, papers) = examined.map_err(refusal)?;
    examined.inputs.extend(documents);
    examined.flags = flags(given);

    args.report.emit_with(examined, |report| match papers.zip(args.workpapers) {
        Some((papers, folder)) => papers.write(&folder, report).map_err(refusal),
        None => Ok(()),
    })
}

/// The options that were given, in one order. The store is left out, since its URL may hold a
/// password, and so is where the reports go, which changes nothing in them.
fn flags(given: &ArgMatches) -> Vec<String> {
    const LEFT_OUT: [&str; 8] =
        ["store-url", "json", "junit", "junit-label", "html", "markdown", "badge", "workpapers"];
    let command = <Args as clap::Args>::augment_args(clap::Command::new("audit"));
    let mut words = Vec::new();
    for option in command.get_arguments() {
        let Some(name) = option.get_long().filter(|name| !LEFT_OUT.contains(name)) else {
            continue;
        };
        for value in given.get_raw(option.get_id().as_str()).into_iter().flatten() {
            let value = match value.to_string_lossy() {
                // So may a provider's command.
                text if name == "anchors" && text.starts_with("command:") => "command:CMD".into(),
                text => text,
            };
            words
                .extend([format!("--{name}"), shlex::try_quote(&value).unwrap_or_default().into()]);
        }
    }
    words
}

fn show_on(bar: ProgressBar) -> impl Fn(u64, Option<u64>) {
    let style = ProgressStyle::with_template("reading {wide_bar} {human_pos} rows");
    bar.set_style(style.expect("the template is valid"));
    move |done, expected| {
        expected.inspect(|expected| bar.set_length(*expected));
        bar.set_position(done);
    }
}
