//! `ctrlrun revoke`.

use std::collections::HashMap;
use std::process::ExitCode;

use ctrlrun_kernel::store::{Access, Delegation, Filter};
use ctrlrun_kernel::{Principal, block_on};

use super::store::StoreArgs;
use super::{LOCAL, show};
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Args {
    /// The delegation
    #[arg(group = "which")]
    delegation_id: Option<String>,
    /// Every delegation that this agent created; with /USER, only for that user
    #[arg(long, value_name = "AGENT[/USER]", value_parser = super::principal, group = "which")]
    created_by: Option<Principal>,
    /// Every delegation beneath this grant or delegation, at any depth
    #[arg(long, value_name = "ID", group = "which")]
    under: Option<String>,
    /// Who revokes
    #[arg(long, value_name = "WHO", default_value = LOCAL)]
    by: String,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let gate = args.store.gate(Access::Existing)?;
    let rows = || gate.records().all::<Delegation>(&Filter::default());
    let ids = match (args.created_by, args.under) {
        (Some(creator), _) => created_by(rows()?, &creator),
        (_, Some(ancestor)) => under(rows()?, ancestor),
        _ => Vec::from_iter(args.delegation_id),
    };
    if ids.is_empty() {
        // In an incident, a mistyped name must not look like a finished job.
        return Err(Failure::refused("no delegation matches, so nothing was revoked"));
    }
    for id in ids {
        let revoked = block_on(gate.revoke(&id, &args.by))?;
        let line = if revoked {
            format!("revoked {id} by {}", args.by)
        } else {
            format!("{id} was already revoked")
        };
        show::say(&[line])?;
    }
    Ok(ExitCode::SUCCESS)
}

fn created_by(rows: Vec<Delegation>, creator: &Principal) -> Vec<String> {
    let matches = |row: &Delegation| {
        row.created_by_agent == creator.agent
            && (creator.user.is_none() || row.created_by_user == creator.user)
    };
    rows.into_iter().filter(matches).map(|row| row.id).collect()
}

/// Parents come before their children. Each parent is visited once, so a cycle ends.
fn under(rows: Vec<Delegation>, ancestor: String) -> Vec<String> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for row in rows {
        children.entry(row.parent_id).or_default().push(row.id);
    }
    let (mut found, mut parents) = (Vec::new(), vec![ancestor]);
    while let Some(parent) = parents.pop() {
        let ids = children.remove(&parent).unwrap_or_default();
        found.extend_from_slice(&ids);
        parents.extend(ids);
    }
    found
}
