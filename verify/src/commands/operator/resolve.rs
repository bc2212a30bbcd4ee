//! `ctrlrun resolve`.

use ctrlrun_kernel::store::{Effect, EffectState};
use ctrlrun_kernel::{Resolution, block_on};
use jiff::Timestamp;

use super::store::StoreArgs;
use super::token::TokenArgs;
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
    /// Who resolves. Nothing checks the name; --token-file proves one
    #[arg(long, value_name = "WHO", default_value = LOCAL, value_parser = unproven, conflicts_with = "token_file")]
    by: String,
    /// What shows that it did or did not happen, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    token: TokenArgs,
    #[command(flatten)]
    store: StoreArgs,
}

/// A name that cannot be taken for one that a token proved, or for a hook's.
fn unproven(name: &str) -> Result<String, &'static str> {
    if name != LOCAL
        && ["cli:", "reconcile:"].iter().any(|start| name.trim_start().starts_with(start))
    {
        return Err("`cli:` marks a name from --token-file, and `reconcile:` a hook");
    }
    Ok(name.to_owned())
}

pub fn run(args: Args) -> Outcome {
    let (resolution, next) = if args.committed {
        (Resolution::Committed, "it will not run again")
    } else {
        (Resolution::Failed, "it may be tried again")
    };
    let by = args.token.verify()?.map_or(args.by, |person| person.recorded_name());
    let (operator, key) = (args.store.operator()?, &args.effect_key);
    let effect = match (args.attempt, &args.reason) {
        (attempt, Some(why)) => {
            block_on(operator.resolve_because(key, attempt, resolution, &by, why))
        }
        (Some(attempt), None) => block_on(operator.resolve_attempt(key, attempt, resolution, &by)),
        (None, None) => block_on(operator.resolve(key, resolution, &by)),
    }?;
    let mut text = vec![format!("{} resolved {} by {by}; {next}", effect.key, effect.state)];
    // It may have changed since it was looked into, as when a success is reported late.
    text.extend(effect.error.iter().map(|error| show::field("record", error)));
    show::say(&text)
}

/// Whether its worker has gone silent: it is ambiguous in all but name.
pub fn has_lapsed(effect: &Effect, now: Timestamp) -> bool {
    matches!(effect.state, EffectState::Reserved | EffectState::Executing) && !effect.is_held(now)
}

/// The commands that resolve this very attempt, if it needs that.
pub fn advice(effect: &Effect, store: &StoreArgs, now: Timestamp) -> Vec<String> {
    if effect.state != EffectState::Ambiguous && !has_lapsed(effect, now) {
        return Vec::new();
    }
    let (key, attempt, store) = (show::shell_word(&effect.key), effect.attempt, store.as_option());
    let command = |outcome| match effect.key.starts_with('-') {
        true => format!("ctrlrun resolve --attempt {attempt} {outcome}{store} -- {key}"),
        false => format!("ctrlrun resolve {key} --attempt {attempt} {outcome}{store}"),
    };
    vec![
        show::field("it happened", command("--committed")),
        show::field("it did not", command("--failed")),
    ]
}
