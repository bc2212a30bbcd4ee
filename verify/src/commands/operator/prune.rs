//! `ctrlrun prune`.

use std::time::Duration;

use ctrlrun_kernel::internal::time;
use ctrlrun_kernel::retention::{Checkpoint, Prune, Pruned};
use ctrlrun_kernel::store::Access;
use serde_json::json;

use super::show;
use super::store::StoreArgs;
use crate::anchor_provider::{Patience, ProviderSpec};
use crate::failure::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// The last receipt to delete
    #[arg(long, value_name = "SEQ", allow_negative_numbers = true)]
    through: i64,
    /// At least the longest window of any budget, such as 90d, 12h, 30m or 45s. A shorter one frees
    /// budget
    #[arg(long, value_name = "DURATION", value_parser = window)]
    older_than: Window,
    /// Who keeps the anchors: file:PATH or command:CMD
    #[arg(long)]
    provider: ProviderSpec,
    /// Who prunes
    #[arg(long, value_name = "WHO")]
    by: String,
    /// Why, for the receipts
    #[arg(long)]
    reason: String,
    /// Prune although that hides this break, as a refusal names it; repeat it for each
    #[arg(long, value_name = "NAME:SEQ", value_delimiter = ',')]
    accept_break: Vec<String>,
    /// How long the provider may take over one answer [default: 30, but 3 to anchor the checkpoint,
    /// since writers wait for that]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    provider_timeout: Option<u32>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(Clone)]
struct Window {
    length: Duration,
    as_typed: String,
}

fn window(text: &str) -> Result<Window, &'static str> {
    let length = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)].into_iter().find_map(
        |(unit, seconds)| {
            let digits = text
                .strip_suffix(unit)
                .filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()))?;
            digits.parse::<u64>().ok()?.checked_mul(seconds).map(Duration::from_secs)
        },
    );
    let length = length.ok_or("expected a whole number and d, h, m or s, such as 90d")?;
    Ok(Window { length, as_typed: text.to_owned() })
}

pub fn run(args: Args) -> Outcome {
    let Window { length, as_typed } = args.older_than;
    let patience = Patience::new(args.provider_timeout);
    let prune = Prune::new(args.through, length).spelt(as_typed).recorded(args.by, args.reason);
    // A moment longer, so that a command which is too slow has been ended by then.
    let prune = prune.provider_deadline(patience.for_a_checkpoint + Duration::from_secs(1));
    let prune = args.accept_break.iter().map(|name| name.trim()).fold(prune, Prune::accept_break);
    let provider = args.provider.open(patience);

    let Pruned { receipts, ledger_rows, checkpoint, .. } =
        args.store.retention(Access::Existing)?.prune(&prune, provider)?;
    let Checkpoint { seq, hash, schema, at, .. } = checkpoint;
    let document = json!({
        "through": args.through,
        "receipts_deleted": receipts,
        "ledger_rows_deleted": ledger_rows,
        "checkpoint": {"seq": seq, "hash": hash, "schema": schema, "at": time::column(at)},
        "anchored": true,
    });
    let text = [
        format!("pruned through {}", args.through),
        format!("  receipts deleted     {receipts}"),
        format!("  ledger rows deleted  {ledger_rows}"),
        format!("  anchored checkpoint  {seq}:{hash}"),
    ];
    show::result(args.json, &document, &text)
}
