//! The rows of `anchors`, `holds` and `prune_checkpoint`.

use jiff::Timestamp;

use super::{Anchor, AnchorKind};
use crate::store::StoreError;
use crate::store::sql::Cell;
use crate::store::sql::codec::{Decode, Reader, Record, read};
use crate::store::sql::schema::{ANCHORS, CHECKPOINT, HOLDS, Layout};
use crate::store::sql::session::Session;

/// A row of `holds`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hold {
    /// No other hold of the store ever has it.
    pub id: String,
    /// The first receipt that it keeps.
    pub from_seq: i64,
    /// The last, if it has an end.
    pub to_seq: Option<i64>,
    /// Why.
    pub reason: String,
    /// Who placed it.
    pub placed_by: String,
    /// When.
    pub placed_at: Timestamp,
    /// When it was released. Until then it is live.
    pub released_at: Option<Timestamp>,
    /// Who released it.
    pub released_by: Option<String>,
}

/// The row of `prune_checkpoint`: the last receipt that was deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Its `seq`.
    pub seq: i64,
    /// Its hash, which the first kept receipt links to.
    pub hash: String,
    /// The receipt schema of whoever pruned.
    pub schema: String,
    /// When.
    pub at: Timestamp,
}

/// A damaged row counts as absent, so that damaging one does not stop the check of the others.
pub fn anchors(session: &mut dyn Session) -> Result<Vec<Anchor>, StoreError> {
    let (all, mut anchors) = (format!("SELECT {} FROM @anchors", ANCHORS.names()), Vec::new());
    session.each(&all, &[], &mut |row| {
        anchors.extend(read::<Anchor>(row).ok());
        Ok(())
    })?;
    Ok(anchors)
}

pub fn holds(session: &mut dyn Session) -> Result<Vec<Hold>, StoreError> {
    session.all(&format!("SELECT {} FROM @holds ORDER BY from_seq, hold_id", HOLDS.names()), &[])
}

/// Inserts a row unless its key is taken, and says whether it did.
pub fn add<T: Record>(session: &mut dyn Session, row: &T) -> Result<bool, StoreError> {
    insert(session, T::LAYOUT, &row.cells(), "ON CONFLICT DO NOTHING").map(|rows| rows > 0)
}

pub fn put_checkpoint(session: &mut dyn Session, it: &Checkpoint) -> Result<(), StoreError> {
    let cells = [1_i64.into(), it.seq.into(), (&it.hash).into(), (&it.schema).into(), it.at.into()];
    insert(session, CHECKPOINT, &cells, &CHECKPOINT.or_replace()).map(drop)
}

fn insert(
    session: &mut dyn Session,
    table: Layout,
    cells: &[Cell<'_>],
    conflict: &str,
) -> Result<u64, StoreError> {
    let places: Vec<_> = (1..=cells.len()).map(|place| format!("?{place}")).collect();
    session.execute(&format!("{} VALUES ({}) {conflict}", table.insert(), places.join(", ")), cells)
}

impl Record for Anchor {
    const LAYOUT: Layout = ANCHORS;

    fn cells(&self) -> Vec<Cell<'_>> {
        let Self { token, seq, hash, kind, at } = self;
        vec![token.into(), (*seq).into(), hash.into(), kind.as_str().into(), (*at).into()]
    }
}

impl Decode for Anchor {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            token: row.text()?,
            seq: row.parsed()?,
            hash: row.text()?,
            kind: AnchorKind::parse(&row.take()?)?,
            at: row.parsed()?,
        })
    }
}

impl Record for Hold {
    const LAYOUT: Layout = HOLDS;

    fn cells(&self) -> Vec<Cell<'_>> {
        vec![
            (&self.id).into(),
            self.from_seq.into(),
            self.to_seq.into(),
            (&self.reason).into(),
            (&self.placed_by).into(),
            self.placed_at.into(),
            self.released_at.into(),
            self.released_by.as_ref().into(),
        ]
    }
}

impl Decode for Hold {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            id: row.text()?,
            from_seq: row.parsed()?,
            to_seq: row.nullable()?,
            reason: row.text()?,
            placed_by: row.text()?,
            placed_at: row.parsed()?,
            released_at: row.nullable()?,
            released_by: row.text(),
        })
    }
}
