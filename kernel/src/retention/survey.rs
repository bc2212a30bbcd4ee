//! One walk along the start of the chain, which notes what anchors and a prune ask about.

use std::collections::BTreeSet;

use super::evidence::{Evidence, Place};
use super::{Anchor, tables};
use crate::Break;
use crate::rules::chain::Walk;
use crate::store::sql::codec::read;
use crate::store::sql::queries;
use crate::store::sql::schema::RECEIPTS;
use crate::store::sql::session::Session;
use crate::store::{Head, ReceiptRow, StoreError};

pub struct Survey {
    pub stored: Vec<Anchor>,
    pub checkpoint: Option<Head>,
    /// What stands at each anchored `seq` that has a receipt.
    pub places: Vec<Place>,
    /// The `seq` and the stored hash of the last readable receipt.
    pub last_readable: Option<(i64, Option<String>)>,
    /// It stands after the last receipt.
    pub walk: Walk,
}

impl Survey {
    /// Walks through a `seq`, and passes on each break as it is found.
    pub fn through(
        session: &mut dyn Session,
        through: i64,
        listed: &[Anchor],
        mut found: impl FnMut(Break),
    ) -> Result<Self, StoreError> {
        let checkpoint = session.one::<Head>(queries::CHECKPOINT)?;
        let anchored: BTreeSet<i64> = listed.iter().map(|anchor| anchor.seq).collect();
        let (mut walk, mut places) = (Walk::new(checkpoint.clone()), Vec::new());
        let (mut last_readable, mut first_break) = (None, None);
        session.each(&receipts("<= ?1 ORDER BY seq"), &[through.into()], &mut |row| {
            let row: ReceiptRow = read(row)?;
            let Some(seq) = row.seq else { return Ok(()) };
            walk.push(&row);
            for it in walk.take_breaks() {
                first_break = first_break.or(it.seq);
                found(it);
            }
            if anchored.contains(&seq) {
                places.push(Place { seq, hash: walk.last_hash().map(str::to_owned), first_break });
            }
            if walk.last_hash().is_some() {
                last_readable = Some((seq, row.hash));
            }
            Ok(())
        })?;
        Ok(Self { stored: tables::anchors(session)?, checkpoint, places, last_readable, walk })
    }

    pub fn evidence(&self) -> Evidence<'_> {
        Evidence {
            stored: &self.stored,
            checkpoint: self.checkpoint.as_ref(),
            places: &self.places,
        }
    }
}

/// The query for the chained receipts whose `seq` is this.
pub fn receipts(condition: &str) -> String {
    format!("SELECT {} FROM @receipts WHERE seq IS NOT NULL AND seq {condition}", RECEIPTS.names())
}
