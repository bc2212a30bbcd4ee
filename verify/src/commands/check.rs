//! `ctrlrun policy check`.

use std::path::PathBuf;
use std::process::ExitCode;

use ::console::measure_text_width;
use ctrlrun_kernel::{Mode, Policy};
use ctrlrun_reports::{GuaranteeId, visible, wrap};
use ctrlrun_scenarios::lint::{self, Findings, Lint, Protection, Warning};
use jiff::Timestamp;
use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::{console, policy_file};

#[derive(clap::Args)]
pub struct Args {
    /// The policy [default: $CTRLRUN_CONFIG, else ./ctrlrun.yaml]
    file: Option<PathBuf>,
    /// A file that holds the policy's grants
    #[arg(long, value_name = "FILE")]
    authority: Option<PathBuf>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Exit 1 if there is a warning
    #[arg(long)]
    deny_warnings: bool,
    /// Leave out these kinds of warning, separated by commas
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    allow: Vec<Lint>,
}

pub fn run(args: Args) -> Outcome {
    let (_, policy) = policy_file::load(args.file.as_deref(), args.authority.as_deref())?;
    let environment = policy_file::environment(&policy)?;
    let mut findings = lint::check(&policy, &environment, Timestamp::now());
    findings.warnings.retain(|warning| !args.allow.contains(&warning.code));

    let render = if args.json { as_json } else { as_text };
    console::print(render(&policy, &environment, &findings))?;
    match findings.warnings.len() {
        count @ 1.. if args.deny_warnings => Err(Failure::refused(format!(
            "{}, and --deny-warnings is set",
            counted(count, "warning")
        ))),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn as_json(policy: &Policy, environment: &str, findings: &Findings) -> String {
    let report = json!({
        "schema": "ctrlrun.policy-check/v1",
        "file": policy.file(),
        "policy_hash": policy.hash(environment),
        "environment": environment,
        "mode": policy.mode().as_str(),
        "warnings": findings.warnings,
        "actions": findings.actions,
    });
    format!("{report:#}\n")
}

fn as_text(policy: &Policy, environment: &str, findings: &Findings) -> String {
    let mut text = String::new();
    if policy.mode() != Mode::Enforce {
        text += "The mode is `observe`: no refusal is enforced, so no guarantee protects any action.\n\n";
    } else if !findings.actions.is_empty() {
        text += &protection(&findings.actions);
    }
    for Warning { file, line, column, code, message, fix } in &findings.warnings {
        text += &format!("{}:{line}:{column}: warning[{code}]\n", visible(file));
        text += &format!("{}{}\n", wrap("  ", message), wrap("  fix: ", fix));
    }
    let grants = policy.authority().map(|authority| counted(authority.grants().len(), "grant"));
    text + &format!(
        "{} loads: {}, {}, {}\npolicy_hash in {}: {}\n",
        visible(policy.file()),
        counted(findings.actions.len(), "action"),
        grants.as_deref().unwrap_or("no authority"),
        counted(findings.warnings.len(), "warning"),
        visible(environment),
        policy.hash(environment),
    )
}

fn protection(actions: &[Protection]) -> String {
    let widths = actions.iter().map(|action| measure_text_width(&visible(&action.name)));
    let width = widths.max().unwrap_or_default().clamp("Action".len(), 40);
    let mut text = format!("{:width$}  Protected by (see `ctrlrun explain`)\n", "Action");
    for Protection { name, runnable, guarantees } in actions {
        let name = visible(name);
        let gap = " ".repeat(width.saturating_sub(measure_text_width(&name)));
        let note = if *runnable { "" } else { " (never runs)" };
        text += &format!("{name}{gap}  {}{note}\n", runs(guarantees));
    }
    text + "\n"
}

/// `G1-G7 G10 G11`.
fn runs(ids: &[GuaranteeId]) -> String {
    let runs = ids.chunk_by(|a, b| a.index() + 1 == b.index()).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        short => Vec::from_iter(short.iter().map(GuaranteeId::to_string)).join(" "),
    });
    Vec::from_iter(runs).join(" ")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
