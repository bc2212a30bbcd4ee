//! A prune: a long look that takes no lock, and then one transaction.
//!
//! What the look finds of the receipts and the charges stays true, since no writer changes them.
//! The holds and the checkpoint can change, so those are read again under the lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::breaks::{self, Hidden};
use super::charges::Charges;
use super::provider::{self, unavailable};
use super::receipts::{self, Stage};
use super::survey::{self, Survey};
use super::{Anchor, AnchorBreak, AnchorBreakKind, AnchorProvider, Retention};
use super::{Checkpoint, Prune};
use super::{again_on_conflict, anchors, holds, tables};
use crate::rules::chain::Walk;
use crate::store::sql::queries;
use crate::store::sql::session::{Intent, Session};
use crate::store::{Head, ReceiptRow, StoreError};
use crate::{Error, receipt};

/// What a prune did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// How many receipts it deleted.
    pub receipts: u64,
    /// How many ledger rows.
    pub ledger_rows: u64,
    /// What it left in their place.
    pub checkpoint: Checkpoint,
}

/// What the look found.
struct Plan {
    earlier: Option<Head>,
    checkpoint: Checkpoint,
    charges: Charges,
    lost_rows: Vec<Anchor>,
    /// Whether an earlier try, which then failed, has had this checkpoint anchored.
    is_anchored: bool,
}

impl Retention {
    /// Deletes a prefix of the receipts, all of it or none.
    ///
    /// It is refused if it would take the last receipt, reach a live hold, free budget, add a break
    /// to the chain or hide one, or if the provider does not anchor its checkpoint.
    pub fn prune(&self, prune: &Prune, provider: Arc<dyn AnchorProvider>) -> Result<Pruned, Error> {
        if prune.through < 1 {
            return Err(Error::invalid("a prune goes through receipt 1 or a later one"));
        }
        let run = || again_on_conflict(|| self.try_prune(prune, &provider));
        let Some(signature) = &prune.signature else {
            let unrecorded = || Error::invalid("a prune that accepts a break must be recorded");
            return if prune.accepted.is_empty() { run() } else { Err(unrecorded()) };
        };
        let action = receipts::action(prune, signature)?;
        self.record(&action, Stage::Proposed)?;
        let pruned = run();
        let stage = match &pruned {
            Ok(_) => Stage::Completed,
            // Neither stage is known to be true.
            Err(Error::Store(StoreError::UnknownCommit(_))) => return pruned,
            Err(error) => Stage::Refused(error),
        };
        if let Err(error) = self.record(&action, stage) {
            tracing::warn!("the prune's second receipt was not written: {error}");
        }
        pruned
    }

    fn try_prune(
        &self,
        prune: &Prune,
        provider: &Arc<dyn AnchorProvider>,
    ) -> Result<Pruned, Error> {
        // A hold keeps the provider from being called at all.
        let (earlier, stored) = self.session(Intent::Read, |session| {
            Ok((check_range(session, prune.through)?, tables::anchors(session)?))
        })?;
        // An anchor that is made from here on is of a later head, and so beyond the range.
        let listed = provider::list(&**provider, &stored)?;
        let plan = self.session(Intent::Read, |session| {
            check_unmoved(session, prune.through, &earlier)?;
            self.look(session, prune, &listed, &**provider)
        })?;
        self.session(Intent::Write(prune.deadline), |session| {
            delete(session, prune, &plan, provider)
        })
    }

    fn look(
        &self,
        session: &mut dyn Session,
        prune: &Prune,
        listed: &[Anchor],
        provider: &dyn AnchorProvider,
    ) -> Result<Plan, Error> {
        let (through, now) = (prune.through, self.now());
        let mut hidden = Hidden::new(&prune.accepted);
        let next = survey::receipts("> ?1 ORDER BY seq LIMIT 1");
        let next = session.all::<ReceiptRow>(&next, &[through.into()])?;
        let mut survey =
            Survey::through(session, through, listed, |it| hidden.add(breaks::name_of(&it)))?;
        let place = match survey.last_readable.take() {
            Some((seq, Some(hash))) if Some(seq) > survey.checkpoint.as_ref().map(|it| it.seq) => {
                Head { seq, hash }
            }
            _ => {
                return Err(Error::invalid(format!(
                    "the receipts through {through} do not end in a readable one with a stored \
                     hash, so there is no checkpoint to leave"
                )));
            }
        };
        let edge = now.checked_sub(prune.older_than).unwrap_or(Timestamp::MIN);
        let charges = Charges::of(session, through, edge)?;

        // Beyond the first kept receipt, the walk is the same before and after.
        let breaks_at_next = |walk: &mut Walk| {
            next.iter().for_each(|row| walk.push(row));
            walk.take_breaks().iter().map(breaks::name_of).collect::<BTreeSet<_>>()
        };
        let before = breaks_at_next(&mut survey.walk);
        let after = breaks_at_next(&mut Walk::new(Some(place.clone())));
        if let Some(added) = after.difference(&before).next() {
            return Err(Error::invalid(format!(
                "the prune would add a break to the chain: {added}"
            )));
        }
        before.difference(&after).for_each(|name| hidden.add(name.clone()));

        let evidence = survey.evidence();
        let anchors =
            anchors::judge(evidence, (listed, None), through, provider).map_err(unavailable)?;
        let earlier = survey.checkpoint.as_ref().map(|it| it.seq);
        let is_hidden = |it: &&AnchorBreak| match it.kind {
            AnchorBreakKind::Broken => true,
            AnchorBreakKind::Missing => false,
            AnchorBreakKind::Repudiated => it.seq > earlier,
        };
        for it in anchors.breaks.iter().filter(is_hidden) {
            hidden.add(breaks::name(it.kind, it.seq.unwrap_or_default()));
        }
        hidden.check()?;

        let is_anchored = listed.iter().any(|it| it.is_checkpoint_of(&place));
        let Head { seq, hash } = place;
        Ok(Plan {
            lost_rows: evidence.lost_rows(listed),
            earlier: survey.checkpoint,
            checkpoint: Checkpoint { seq, hash, schema: receipt::SCHEMA.to_owned(), at: now },
            charges,
            is_anchored,
        })
    }
}

/// The refusals that need no walk. Gives the checkpoint so far.
fn check_range(session: &mut dyn Session, through: i64) -> Result<Option<Head>, Error> {
    // In SQLite a damaged `seq` can be text, which sorts after every number.
    let last = survey::receipts(&format!("<= {} ORDER BY seq DESC LIMIT 1", i64::MAX));
    let last = session.one::<ReceiptRow>(&last)?;
    let Some((last, _)) = last.and_then(|it| it.seq).zip(session.one::<Head>(queries::HEAD)?)
    else {
        return Err(Error::invalid("the store has no chain of receipts to prune"));
    };
    if through >= last {
        return Err(Error::invalid(format!("the last receipt is {last}, and a prune keeps it")));
    }
    let checkpoint = session.one::<Head>(queries::CHECKPOINT)?;
    if let Some(Head { seq, .. }) = checkpoint.as_ref().filter(|it| through <= it.seq) {
        return Err(Error::invalid(format!("the receipts through {seq} are pruned already")));
    }
    holds::check(session, through).map(|()| checkpoint)
}

fn check_unmoved(
    session: &mut dyn Session,
    through: i64,
    checkpoint: &Option<Head>,
) -> Result<(), Error> {
    if session.one::<Head>(queries::CHECKPOINT)? != *checkpoint {
        return Err(StoreError::Conflict("another prune came first".to_owned()).into());
    }
    holds::check(session, through)
}

/// On Postgres the long statements come before the lock, so that writers do not wait for them. The
/// provider comes last, so that little can fail once it has an anchor.
fn delete(
    session: &mut dyn Session,
    prune: &Prune,
    plan: &Plan,
    provider: &Arc<dyn AnchorProvider>,
) -> Result<Pruned, Error> {
    check_unmoved(session, prune.through, &plan.earlier)?;
    let receipts = session.delete_receipts(prune.through)?;
    let aged = session.delete_charges(&plan.charges.aged, "released_at IS NULL")?;
    session.lock_chain()?;
    session.lock_holds()?;
    check_unmoved(session, prune.through, &plan.earlier)?;
    let released = session.delete_charges(&plan.charges.released, "released_at IS NOT NULL")?;
    plan.lost_rows.iter().try_for_each(|anchor| tables::add(session, anchor).map(drop))?;
    tables::put_checkpoint(session, &plan.checkpoint)?;
    if !plan.is_anchored {
        let place = Head { seq: plan.checkpoint.seq, hash: plan.checkpoint.hash.clone() };
        let stored = tables::anchors(session)?;
        tables::add(session, &provider::make_within(prune.deadline, provider, &place, stored)?)?;
    }
    Ok(Pruned { receipts, ledger_rows: aged + released, checkpoint: plan.checkpoint.clone() })
}
