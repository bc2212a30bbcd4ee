//! `ctrlrun resolve`.

use ctrlrun_kernel::{Resolution, block_on};

use super::store::StoreArgs;
use super::{LOCAL, show};
use crate::failure::Outcome;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("outcome").required(true))]
pub struct Args {
    /// The key, as `ctrlrun effects --state ambiguous` lists it
    effect_key: String,
    /// It happened: the key stays closed
    #[arg(long, group = "outcome")]
    committed: bool,
    /// It certainly did not: the key reopens, and its charges are released
    #[arg(long, group = "outcome")]
    failed: bool,
    /// The attempt that you looked into, as `ctrlrun effects` lists it. Refuse if the key is at another
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let (resolution, next) = if args.committed {
        (Resolution::Committed, "it will not run again")
    } else {
        (Resolution::Failed, "it may be tried again")
    };
    let (operator, key) = (args.store.operator()?, &args.effect_key);
    let effect = match args.attempt {
        Some(attempt) => block_on(operator.resolve_attempt(key, attempt, resolution, LOCAL))?,
        None => block_on(operator.resolve(key, resolution, LOCAL))?,
    };
    show::say(&[format!("{} resolved {} by {LOCAL}; {next}", effect.key, effect.state)])
}
