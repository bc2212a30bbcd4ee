//! `ctrlrun delegate`.

use std::path::PathBuf;

use ctrlrun_kernel::internal::time::millis;
use ctrlrun_kernel::store::Access;
use ctrlrun_kernel::{Grant, Principal, block_on};
use serde_json::json;

use super::show;
use super::store::StoreArgs;
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// The grant or delegation to narrow
    #[arg(long, value_name = "ID")]
    parent: String,
    /// The new grant, in YAML, with no `id`
    #[arg(long, value_parser = super::existing_file)]
    file: PathBuf,
    /// Who holds the parent. This is recorded as an assertion, not verified
    #[arg(long = "as", value_name = "AGENT[/USER]", value_parser = super::principal)]
    by: Principal,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let grant =
        Grant::from_path(&args.file).map_err(|error| Failure::from(error).into_refusal())?;
    let gate = args.store.gate(Access::Create)?;
    let row = block_on(gate.delegate_via(&args.parent, &grant, &args.by, "cli"))?;
    let document = json!({
        "delegation_id": row.id,
        "parent_id": row.parent_id,
        "depth": row.depth,
        "created_by_agent": row.created_by_agent,
        "created_by_user": row.created_by_user,
        "created_via": row.created_via,
        "created_at": millis(row.created_at),
    });
    let text =
        [format!("created {}", row.id), format!("under {}, at depth {}", row.parent_id, row.depth)];
    show::result(args.json, &document, &text)
}
