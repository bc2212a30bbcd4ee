//! `ctrlrun approvals`.

use ctrlrun_kernel::Action;
use ctrlrun_kernel::internal::time::millis;
use ctrlrun_kernel::store::{Approval, ApprovalStatus, Approver, Filter};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::show::{self, Listing, field};
use super::store::StoreArgs;
use crate::failure::Outcome;

pub const ALTERED: &str = "the stored action is not the one that the request's hash permits";

#[derive(clap::Args)]
pub struct Args {
    /// Also those that were answered or have expired
    #[arg(long)]
    all: bool,
    /// Print a JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let (mut listing, now) = (Listing::new(args.json), Timestamp::now());
    args.store.records()?.each(&Filter::default(), |it: Approval| {
        let waits = it.status == ApprovalStatus::Pending && now <= it.expires_at;
        if args.all || waits {
            listing.row(|| document(&it).to_string(), || text(&it))
        } else {
            Ok(())
        }
    })?;
    listing.finish(if args.all { "no approvals yet" } else { "no approval is waiting" })
}

/// The action that a yes would permit. A yes binds the hash, so a stored action that hashes to
/// anything else would mislead the approver, and is not shown.
pub fn permitted(approval: &Approval) -> Option<Action> {
    let is_hashed =
        |action: &Action| action.hash().is_ok_and(|hash| hash.to_string() == approval.action_hash);
    approval.action().filter(is_hashed)
}

fn document(approval: &Approval) -> Value {
    let mut document = show::approval_json(approval);
    document["permits"] = permitted(approval).as_ref().map(show::action_json).into();
    document["approvals_required"] = approval.approvals_required.into();
    document["approvers"] = json!(approval.approvers);
    document["required_roles"] = json!(approval.required_roles);
    document
}

fn text(approval: &Approval) -> Vec<String> {
    let (status, expires) = (approval.status.as_str(), millis(approval.expires_at));
    let mut text = vec![format!("{}  {status}  expires {expires}", approval.id)];
    match permitted(approval) {
        Some(action) => text.extend(show::action_lines(&show::action_json(&action))),
        None => text.push(field("ALTERED", ALTERED)),
    }
    text.extend(
        approval
            .required_roles
            .iter()
            .map(|it| field("needs role", format!("{} ({})", it.role, it.control))),
    );
    if approval.approvals_required > 1 {
        text.push(field(
            "quorum",
            format!("{} of {}", approval.approvers.len(), approval.approvals_required),
        ));
    }
    let answered_by =
        |it: &Approver| field("answered by", show::who(&it.agent, it.user.as_deref()));
    text.extend(approval.approvers.iter().map(answered_by));
    let verdict =
        if approval.status == ApprovalStatus::Denied { "denied by" } else { "granted by" };
    text.extend(approval.approver.iter().map(|name| field(verdict, name)));
    text.push(String::new());
    text
}
