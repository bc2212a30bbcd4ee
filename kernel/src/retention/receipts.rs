//! The two receipts of a prune. No policy governs it, so they have no policy's hash and no events.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::request::Signature;
use super::{Prune, Retention, again_on_conflict};
use crate::gate::limits;
use crate::rules::chain;
use crate::store::{Changes, Head, ReceiptRow, Rules, Snapshot, Wanted};
use crate::{Action, Decision, Digest, Error, Outcome, Principal, Receipt, id};

#[derive(Clone, Copy)]
pub enum Stage<'a> {
    Proposed,
    Completed,
    Refused(&'a Error),
}

/// The action that both receipts are of.
pub fn action(prune: &Prune, Signature { by, reason }: &Signature) -> Result<Action, Error> {
    limits::name("name", by)?;
    limits::key("reason", reason)?;
    let mut arguments = Map::new();
    arguments.insert("through".into(), json!(prune.through));
    arguments.insert("older_than".into(), json!(prune.spelling));
    arguments.insert("reason".into(), json!(reason));
    if !prune.accepted.is_empty() {
        arguments.insert("accepted_breaks".into(), json!(prune.accepted));
    }
    if Value::from(arguments.clone()).to_string().len() > limits::MOST_ACTION_BYTES {
        return Err(Error::invalid(
            "no receipt holds so many breaks; prune fewer receipts at once",
        ));
    }
    Ok(Action::new("ctrlrun.retention.prune", arguments, Principal::new(by), None, "production"))
}

impl Retention {
    pub(super) fn record(&self, action: &Action, stage: Stage<'_>) -> Result<(), Error> {
        const BY_OPERATOR: &str = "an operator's prune, which no policy governs";
        let (name, decision, why, result) = match stage {
            Stage::Proposed => ("proposed", Decision::Allow, BY_OPERATOR, Outcome::Blocked),
            Stage::Completed => ("completed", Decision::Allow, BY_OPERATOR, Outcome::Committed),
            Stage::Refused(_) => ("refused", Decision::Deny, "refused", Outcome::Denied),
        };
        let (mut action, now) = (action.clone(), self.now());
        action.arguments.insert("stage".into(), name.into());
        let hash = action.hash().map_err(Error::invalid)?;
        let mut it = Receipt::denying(Arc::new(action), hash, Digest::GENESIS, now);
        (it.id, it.decision, it.decision_reason) = (id::receipt(now), decision, why.into());
        it.result = result;
        if let Stage::Refused(error) = stage {
            it.error = Some(limits::error_text(error));
        }
        again_on_conflict(|| Ok(self.store.transact(&Wanted::default(), &mut Ungoverned(&it))?))
    }
}

struct Ungoverned<'a>(&'a Receipt);

impl Rules for Ungoverned<'_> {
    fn judge(&mut self, _: Snapshot) -> Changes {
        Changes { receipts: vec![self.0.clone()], ..Changes::default() }
    }

    fn seal(&mut self, head: &mut Head, receipts: Vec<Receipt>) -> Vec<ReceiptRow> {
        let seal = |mut it| chain::seal_as(head, &mut it, |it| it.document(None));
        receipts.into_iter().map(seal).collect()
    }
}
