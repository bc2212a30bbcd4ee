//! Holds. A live one stops every prune that would reach its first receipt.

use super::Hold;
use super::{Retention, WRITE, again_on_conflict, tables};
use crate::Error;
use crate::gate::limits;
use crate::store::Head;
use crate::store::sql::queries;
use crate::store::sql::session::{Intent, Session};

impl Retention {
    /// Places a hold. Once this has returned, no prune deletes its receipts. It is refused if its
    /// id was ever used, or if its first receipt has been pruned.
    pub fn place_hold(
        &self,
        id: &str,
        from_seq: i64,
        to_seq: Option<i64>,
        reason: &str,
        by: &str,
    ) -> Result<Hold, Error> {
        limits::name("hold's id", id)?;
        limits::key("reason", reason)?;
        limits::name("name", by)?;
        if from_seq < 1 || to_seq.is_some_and(|last| last < from_seq) {
            return Err(Error::invalid("a hold starts at 1 or later, and ends at or after that"));
        }
        let place = |session: &mut dyn Session| {
            session.lock_chain()?;
            let pruned = session.one::<Head>(queries::CHECKPOINT)?.map_or(0, |it| it.seq);
            if from_seq <= pruned {
                return Err(Error::invalid(format!(
                    "the receipts through {pruned} have been pruned, so a hold starts after that"
                )));
            }
            let hold = Hold {
                id: id.to_owned(),
                from_seq,
                to_seq,
                reason: reason.to_owned(),
                placed_by: by.to_owned(),
                placed_at: self.now(),
                released_at: None,
                released_by: None,
            };
            let taken = || Error::invalid(format!("the id {id:?} is taken; none is used twice"));
            tables::add(session, &hold)?.then_some(hold).ok_or_else(taken)
        };
        again_on_conflict(|| self.session(WRITE, place))
    }

    /// Releases a live hold. Its row stays.
    pub fn release_hold(&self, id: &str, by: &str) -> Result<(), Error> {
        const RELEASE: &str = "UPDATE @holds SET released_at = ?1, released_by = ?2 \
                               WHERE hold_id = ?3 AND released_at IS NULL";
        limits::key("hold's id", id)?;
        limits::name("name", by)?;
        let release = |session: &mut dyn Session| match session
            .execute(RELEASE, &[self.now().into(), by.into(), id.into()])?
        {
            0 => Err(Error::invalid(format!("no live hold has the id {id:?}"))),
            _ => Ok(()),
        };
        again_on_conflict(|| self.session(WRITE, release))
    }

    /// Every hold, the released ones too, by first receipt and then id.
    pub fn holds(&self) -> Result<Vec<Hold>, Error> {
        self.session(Intent::Read, |session| Ok(tables::holds(session)?))
    }
}

/// Refuses a prune that a live hold stands in the way of.
pub(super) fn check(session: &mut dyn Session, through: i64) -> Result<(), Error> {
    let holds = tables::holds(session)?;
    match holds.iter().find(|it| it.released_at.is_none() && it.from_seq <= through) {
        Some(Hold { id, from_seq, reason, .. }) => Err(Error::invalid(format!(
            "the hold {id:?} keeps the receipts from {from_seq}: {reason:?}"
        ))),
        None => Ok(()),
    }
}
