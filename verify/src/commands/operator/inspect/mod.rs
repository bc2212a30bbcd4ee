//! `ctrlrun inspect`.

mod action;
mod budget;
mod hop;
mod lookup;

use serde_json::Value;

use super::show;
use super::store::StoreArgs;
use crate::failure::Outcome;

/// The same facts for programs and for people.
type View = (Value, Vec<String>);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Args {
    /// The action whose history to show: its id, its receipt's, its approval's, or its effect key
    #[arg(value_name = "ID", group = "subject")]
    action_id: Option<String>,
    /// Show what this grant's budgets have spent, and which effects hold them
    #[arg(long, value_name = "ID", group = "subject")]
    grant: Option<String>,
    /// Show this delegation's chain, and what each link narrowed
    #[arg(long, value_name = "ID", group = "subject")]
    hop: Option<String>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let records = args.store.records()?;
    let (document, text) = match (args.grant, args.hop) {
        (Some(id), _) => budget::view(&records, &super::policy()?, &id)?,
        (_, Some(id)) => hop::view(&records, &super::policy()?, &id)?,
        _ => action::view(&records, &args.action_id.unwrap_or_default(), &args.store)?,
    };
    show::result(args.json, &document, &text)
}
