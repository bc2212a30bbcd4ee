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
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let (resolution, next) = if args.committed {
        (Resolution::Committed, "it will not run again")
    } else {
        (Resolution::Failed, "it may be tried again")
    };
    let effect = block_on(args.store.operator()?.resolve(&args.effect_key, resolution, LOCAL))?;
    show::say(&[format!("{} resolved {} by {LOCAL}; {next}", effect.key, effect.state)])
}
