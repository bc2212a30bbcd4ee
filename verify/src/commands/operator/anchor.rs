//! `ctrlrun anchor`.

use std::process::ExitCode;

use ctrlrun_kernel::retention::{AnchorKind, AnchorReport};
use ctrlrun_kernel::store::Access;
use serde_json::json;

use super::show;
use super::store::StoreArgs;
use crate::anchor_provider::{AnchorJson, Patience, ProviderSpec};
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Who keeps the anchors: file:PATH or command:CMD
    #[arg(long)]
    provider: ProviderSpec,
    /// Check the store against the provider, and make no anchor
    #[arg(long)]
    verify: bool,
    /// Only a prune makes a checkpoint
    #[arg(long, default_value = "interval", value_parser = ["interval", "checkpoint"])]
    kind: String,
    /// How long a command may take over one answer [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    provider_timeout: Option<u32>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let provider = args.provider.open(Patience::new(args.provider_timeout));
    if args.verify {
        let report = args.store.retention(Access::ReadOnly)?.check_anchors(&*provider)?;
        return show_report(&report, args.json);
    }
    if args.kind != AnchorKind::Interval.as_str() {
        return Err(Failure::refused(
            "only `ctrlrun prune` anchors a checkpoint: one of the head would excuse the loss of \
             every receipt so far",
        ));
    }
    let anchor = args.store.retention(Access::Existing)?.anchor(&*provider)?;
    let text = format!("anchored receipt {} ({}) as {}", anchor.seq, anchor.hash, anchor.token);
    show::result(args.json, &json!(AnchorJson::from(&anchor)), &[text])
}

fn show_report(report: &AnchorReport, is_json: bool) -> Outcome {
    let AnchorReport { unavailable, checked, superseded, breaks, .. } = report;
    let listed = breaks
        .iter()
        .map(|it| json!({"name": it.kind.as_str(), "seq": it.seq, "detail": it.detail}));
    let document = json!({
        "ok": report.is_ok(),
        "unavailable": unavailable.is_some(),
        "reason": unavailable,
        "checked": checked,
        "superseded": superseded,
        "breaks": Vec::from_iter(listed),
    });
    let mut text = vec![format!("anchors: {checked} checked, {superseded} superseded by a prune")];
    text.extend(breaks.iter().map(|it| format!("  {}: {}", it.kind, it.detail)));
    text.push(match (unavailable, report.is_ok()) {
        (Some(why), _) => format!("nothing is known either way: {why}"),
        (None, true) => "the store agrees with its provider".to_owned(),
        (None, false) => "the store does not agree with its provider".to_owned(),
    });
    show::result(is_json, &document, &text)?;
    Ok(if report.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
