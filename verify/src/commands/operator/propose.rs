//! `ctrlrun policy propose`.

use std::path::PathBuf;

use ctrlrun_kernel::internal::time::millis;
use ctrlrun_kernel::store::Access;
use ctrlrun_kernel::{Error, Gate, Policy, Principal, block_on};
use serde_json::json;

use super::show;
use super::store::StoreArgs;
use super::token::TokenArgs;
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("proposer").required(true).args(["by", "token_file"]))]
pub struct Args {
    /// The proposed policy. It is not installed: only its hash is approved
    #[arg(long, value_parser = super::existing_file)]
    file: PathBuf,
    /// Present this approval, once it has been granted
    #[arg(long, value_name = "ID")]
    approval: Option<String>,
    /// Who proposes, as an assertion instead of a token
    #[arg(long = "as", value_name = "AGENT[/USER]", value_parser = super::principal)]
    by: Option<Principal>,
    #[command(flatten)]
    token: TokenArgs,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let candidate =
        Policy::from_path(&args.file).map_err(|error| Failure::from(error).into_refusal())?;
    let proposer = args.token.verify()?.map(|verified| verified.principal).or(args.by);
    let proposer = proposer.ok_or_else(|| Failure::usage("give --token-file or --as"))?;
    let mut gate = Gate::builder(super::policy()?, args.store.open(Access::Create)?);
    if args.token.is_configured()? {
        // This gate records no answer, so it never reads the claim.
        gate = gate.approver_identity("roles");
    }
    let gate = gate.build()?;
    let hash = candidate.hash(gate.environment());
    match block_on(gate.propose_policy(&candidate, proposer, args.approval.as_deref())) {
        Ok(receipt) => {
            let document = receipt.to_json().parse().map_err(Failure::internal)?;
            show::result(
                args.json,
                &document,
                &[format!("approved {hash}"), format!("receipt {}", receipt.id)],
            )
        }
        Err(Error::ApprovalRequired { id, expires_at }) => {
            let document =
                json!({"request_id": id, "policy_hash": hash, "expires_at": millis(expires_at)});
            let text = [
                format!("requested {id} for {hash}"),
                format!("someone else runs: ctrlrun approve {id}"),
                format!("then repeat this command with --approval {id}"),
            ];
            show::result(args.json, &document, &text)
        }
        Err(error) => Err(error.into()),
    }
}
