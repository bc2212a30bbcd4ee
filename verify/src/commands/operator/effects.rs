//! `ctrlrun effects`.

use clap::builder::PossibleValuesParser;
use ctrlrun_kernel::Records;
use ctrlrun_kernel::store::{Access, Effect, EffectState, Filter, LedgerRow, Store, Wanted};
use jiff::Timestamp;
use serde_json::json;

use super::resolve::{advice, has_lapsed};
use super::show::{self, Listing};
use super::store::StoreArgs;
use crate::failure::{Failure, Outcome};

/// Charges are looked up for this many effects at once.
const BATCH: usize = 512;

/// No row is ever `new`. The Python package accepts the name, so scripts may pass it.
const STATES: [&str; 6] = ["new", "reserved", "executing", "committed", "failed", "ambiguous"];

#[derive(clap::Args)]
pub struct Args {
    /// Only the effects in this state. Those whose lease has lapsed count as ambiguous too
    #[arg(long, value_parser = PossibleValuesParser::new(STATES))]
    state: Option<String>,
    /// Print a JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let (store, now) = (args.store.open(Access::ReadOnly)?, Timestamp::now());
    let mut listing = Listing::new(args.json);
    let mut list = |effects: &[Effect]| list(effects, &*store, &args.store, now, &mut listing);
    let mut batch = Vec::new();
    Records::new(store.clone()).each(&Filter::default(), |effect: Effect| {
        let is_in = |state: &String| {
            state == effect.state.as_str() || state == "ambiguous" && has_lapsed(&effect, now)
        };
        if args.state.as_ref().is_none_or(is_in) {
            batch.push(effect);
        }
        if batch.len() == BATCH { list(&std::mem::take(&mut batch)) } else { Ok(()) }
    })?;
    list(&batch)?;
    listing.finish(
        &args.state.map_or("no effects yet".to_owned(), |state| format!("no effects are {state}")),
    )
}

fn list(
    effects: &[Effect],
    store: &dyn Store,
    named: &StoreArgs,
    now: Timestamp,
    listing: &mut Listing,
) -> Result<(), Failure> {
    let mut keys: Vec<_> = effects.iter().map(|effect| effect.key.clone()).collect();
    keys.sort();
    let ledger = store.read(&Wanted { ledger: keys, ..Wanted::default() })?.ledger;
    for effect in effects {
        let charges: Vec<_> = ledger
            .iter()
            .filter(|row| row.effect_key == effect.key && row.released_at.is_none())
            .collect();
        let lapsed = has_lapsed(effect, now);
        let document = || {
            let mut document = show::effect_json(effect);
            let charge = |row: &&LedgerRow| json!({"grant_id": row.grant_id, "metric": row.metric, "amount": row.amount});
            document["lease_expired"] = lapsed.into();
            document["charges"] = charges.iter().map(charge).collect();
            document.to_string()
        };
        listing.row(document, || {
            [vec![line(effect, lapsed, &charges)], advice(effect, named, now)].concat()
        })?;
    }
    Ok(())
}

fn line(effect: &Effect, lapsed: bool, charges: &[&LedgerRow]) -> String {
    let Effect { key, state, attempt, action_id, .. } = effect;
    let updated = show::plain(&show::time(effect.updated_at));
    let mut parts =
        vec![format!("{key}  {}  attempt {attempt}  {action_id}  {updated}", state.as_str())];
    parts.extend(lapsed.then(|| "(lease expired)".to_owned()));
    parts.extend(effect.resolved_by.iter().map(|who| format!("resolved by {who}")));
    if !charges.is_empty() {
        let verb = if *state == EffectState::Committed { "spent" } else { "holds" };
        let amounts: Vec<_> = charges
            .iter()
            .map(|row| format!("{} {} on {}", row.amount, row.metric, row.grant_id))
            .collect();
        parts.push(format!("{verb} {}", amounts.join(", ")));
    }
    parts.join("  ")
}
