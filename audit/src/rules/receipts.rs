//! The rules that one receipt can break by itself.

use ctrlrun_reports::CatalogueId::{G7, G11, G31};

use crate::facts::document::{Body, Readable, StoredReceipt};
use crate::facts::link::Stored;
use crate::facts::receipt::{NEWEST_VERSION, Receipt};
use crate::facts::revisions::Revisions;
use crate::findings::found::Found;
use crate::findings::kinds::{Remark, Rule};
use crate::time::Period;
use crate::words::Quoted;

/// The first version that has a place in the chain.
const CHAINED_FROM: u8 = 3;

pub fn judge(period: Period, revisions: &Revisions, stored: &StoredReceipt) -> Found {
    let (name, version) = (stored.name, stored.version);
    let mut found = Found::new(period);
    found.date(stored.readable.as_ref().ok().map(|readable| readable.finished));
    if name.seq.is_some() {
        found.checked(G11);
    }
    if let Some(key) = stored.repeated_key {
        let sentence = format!("{name} has the key {} twice; only one is hashed", Quoted(key));
        found.violation(Rule::RepeatedKey, name.order(), &[&name], sentence);
    }
    if stored.lacks_agent {
        found.violation(
            Rule::NoPrincipal,
            name.order(),
            &[&name],
            format!("{name} names no agent"),
        );
    }
    let Readable { disagreeing, body, .. } = match &stored.readable {
        Ok(readable) => readable,
        // The chain reports it in its place.
        Err(_) if name.seq.is_some() => return found,
        Err(flaw) => {
            found.malformed(&name, flaw);
            return found;
        }
    };
    if version > NEWEST_VERSION {
        found.note(Remark::NewerFormat, name.order(), &name);
    }
    if name.seq.is_none() && version < CHAINED_FROM {
        found.note(Remark::PreChain, 0, &name);
    } else if name.seq.is_none() {
        let sentence = format!("chain break unchained: {name} is a v{version} receipt with no seq");
        found.violation(Rule::Unchained, 0, &[&name], sentence);
    }
    for column in disagreeing {
        let sentence = format!("the `{column}` column of {name} disagrees with its document");
        found.violation(Rule::ColumnDisagrees, name.order(), &[&name], sentence);
    }
    match body {
        Body::Prune => {}
        Body::Malformed(flaw) => found.malformed(&name, flaw),
        Body::Action { receipt, hash_fits } => {
            if !hash_fits {
                let sentence = format!("the action in {name} does not hash to its `action_hash`");
                found.violation(Rule::ActionHash, name.order(), &[&name], sentence);
            }
            judge_policy(&mut found, revisions, receipt);
        }
    }
    found
}

/// G31: a chained receipt of an older schema still hashes as the document that was stored.
pub fn judge_old(period: Period, stored: &StoredReceipt) -> Found {
    let (mut found, name, version) = (Found::new(period), stored.name, stored.version);
    if let Ok(readable) = &stored.readable
        && name.seq.is_some()
        && (CHAINED_FROM..NEWEST_VERSION).contains(&version)
    {
        found.checked(G31);
        if !matches!(readable.content.stored, Stored::Fits) {
            let sentence =
                format!("{name}, of schema v{version}, does not hash to its stored hash");
            found.violation(Rule::OldReceiptAltered, name.order(), &[&name], sentence);
        }
    }
    found
}

fn judge_policy(found: &mut Found, revisions: &Revisions, receipt: &Receipt) {
    let name = receipt.name;
    found.checked(G7);
    if receipt.revision.is_none() {
        found.note(Remark::Unbound, name.order(), &name);
    }
    if !receipt.is_observed() {
        return;
    }
    found.note(Remark::Observed, name.order(), &name);
    // The mode is part of a policy's hash, so `observed` cannot excuse a run under an enforcing one.
    if receipt.revision.is_some_and(|revision| revisions.enforces(revision)) {
        let sentence = format!("{name} is `observed`, but the policy that it names enforces");
        found.violation(Rule::OutcomeDisagrees, name.order(), &[&name], sentence);
    }
}
