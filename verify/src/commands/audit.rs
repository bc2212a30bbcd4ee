//! `ctrlrun audit`: judges a store or an export against the guarantees.

use std::io;
use std::path::{Path, PathBuf};

use ctrlrun_audit::Audit;
use ctrlrun_kernel::Digest;
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::{Failure, Outcome};
use crate::policy_file;
use crate::report::ReportArgs;

#[derive(clap::Args)]
pub struct Args {
    /// A SQLite file, a postgresql:// URL, a JSON lines export, or - for an export on stdin
    store: PathBuf,
    /// A policy that the store was written under; repeat it for each revision
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Standalone grants for the policies that have none inline; repeat it for each revision
    #[arg(long, value_name = "FILE", requires = "policy")]
    authority: Vec<PathBuf>,
    /// Fail unless the chain still holds this head, kept from an earlier audit
    #[arg(long, value_name = "SEQ:HASH", value_parser = parse_head)]
    expect_head: Option<(i64, Digest)>,
    #[command(flatten)]
    report: ReportArgs,
}

fn parse_head(text: &str) -> Result<(i64, Digest), &'static str> {
    let parse = || {
        let text = text.trim().to_ascii_lowercase();
        let (seq, hash) = text.split_once(':')?;
        let hash = format!("sha256:{}", hash.trim_start_matches("sha256:")).parse().ok()?;
        Some((seq.parse().ok().filter(|seq| *seq >= 0)?, hash))
    };
    parse().ok_or("expected a head as an audit prints it, such as 117:sha256: and 64 hex digits")
}

pub fn run(args: Args) -> Outcome {
    let text = args.store.to_string_lossy();
    let file = text.strip_prefix("sqlite://").map_or(&*args.store, Path::new);
    let documents = args.policy.iter().chain(&args.authority).map(PathBuf::as_path);
    args.report.check(&documents.chain([file]).collect::<Vec<_>>(), &[])?;

    let mut audit = Audit::new();
    for path in &args.policy {
        let (_, policy) = policy_file::load(Some(path), None)?;
        // A receipt's hash says which pair it was decided under, so each pair is offered.
        for authority in args.authority.iter().filter(|_| policy.authority().is_none()) {
            audit = audit.policy(policy.clone().with_authority_path(authority)?);
        }
        if args.authority.is_empty() || policy.authority().is_some() {
            audit = audit.policy(policy);
        }
    }
    if let Some((seq, hash)) = args.expect_head {
        audit = audit.expect_head(seq, hash);
    }
    let bar = ProgressBar::no_length();
    if !bar.is_hidden() {
        audit = audit.on_progress(show_on(bar.clone()));
    }

    let is_postgres = ["postgres://", "postgresql://"].iter().any(|start| text.starts_with(start));
    let (name, audited) = match &*text {
        "-" => ("standard input", audit.export(io::stdin().lock(), "standard input")),
        // Not the URL: one that does not parse may hold its password anywhere.
        url if is_postgres => ("the Postgres store", audit.postgres(url)),
        name => (name, audit.file(file)),
    };
    bar.finish_and_clear();
    args.report
        .emit(audited.map_err(|error| Failure::usage(format!("cannot audit {name}: {error}")))?)
}

fn show_on(bar: ProgressBar) -> impl Fn(u64, Option<u64>) {
    let style = ProgressStyle::with_template("reading {wide_bar} {human_pos} rows");
    bar.set_style(style.expect("the template is valid"));
    move |done, expected| {
        expected.inspect(|expected| bar.set_length(*expected));
        bar.set_position(done);
    }
}
