//! All that a store keeps to vouch for a place in its chain: the head, the anchors and a prune's
//! checkpoint, with the holds that forbid a prune.

use ctrlrun_kernel::Digest;

use crate::source::rows::{Flaw, Row};
use crate::time::Time;

/// A place in the chain. An unreadable receipt has no hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub seq: i64,
    pub hash: Option<Digest>,
}

#[derive(Default)]
pub struct Retention {
    /// None if the store is older than the chain.
    pub heads: Option<Vec<Place>>,
    pub checkpoint: Option<(Place, Time)>,
    pub anchors: Vec<Anchor>,
    pub holds: Vec<Hold>,
}

pub struct Anchor {
    pub token: String,
    pub place: Place,
    pub is_checkpoint: bool,
}

pub struct Hold {
    pub id: String,
    pub from: i64,
    pub placed: Time,
    pub released: Option<Time>,
}

fn place(row: Row) -> Result<Place, Flaw> {
    Ok(Place { seq: row.get("seq")?, hash: Some(row.get("hash")?) })
}

impl Retention {
    pub fn add_head(&mut self, row: Row) -> Result<(), Flaw> {
        self.heads.get_or_insert_default().push(place(row)?);
        Ok(())
    }

    pub fn add_checkpoint(&mut self, row: Row) -> Result<(), Flaw> {
        if self.checkpoint.is_some() || row.get::<i64>("id")? != 1 {
            return Err(Flaw("the table has one row, whose id is 1".to_owned()));
        }
        self.checkpoint = Some((place(row)?, row.get("at")?));
        Ok(())
    }

    pub fn add_anchor(&mut self, row: Row) -> Result<(), Flaw> {
        let token = row.get::<&str>("token")?.to_owned();
        let is_checkpoint = match row.get("kind")? {
            "checkpoint" => true,
            "interval" => false,
            _ => return Err(Flaw::new("kind", "is unknown")),
        };
        self.anchors.push(Anchor { token, place: place(row)?, is_checkpoint });
        Ok(())
    }

    pub fn add_hold(&mut self, row: Row) -> Result<(), Flaw> {
        self.holds.push(Hold {
            id: row.get::<&str>("hold_id")?.to_owned(),
            from: row.get("from_seq")?,
            placed: row.get("placed_at")?,
            released: row.nullable("released_at")?,
        });
        Ok(())
    }

    /// What the first receipt links to.
    pub fn start(&self) -> Place {
        self.checkpoint.map_or(Place { seq: 0, hash: Some(Digest::GENESIS) }, |(place, _)| place)
    }

    pub fn first_kept_seq(&self) -> Option<i64> {
        self.checkpoint.map(|(place, _)| place.seq.saturating_add(1))
    }
}
