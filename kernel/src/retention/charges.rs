//! The ledger rows of the keys that a prune touches: which stop it, which it deletes, which stay.

use jiff::Timestamp;

use crate::Error;
use crate::store::EffectState;
use crate::store::sql::codec::{Decode, Reader, read};
use crate::store::sql::ids::Ids;
use crate::store::sql::session::Session;

/// SQLite keeps the order of a `CROSS JOIN`, so it builds no list of the keys.
const OF_PRUNED_KEYS: &str = "SELECT l.id, l.effect_key, l.consumed_at, l.released_at, e.state \
     FROM @receipts r CROSS JOIN @budget_ledger l \
     LEFT JOIN @effects e ON e.effect_key = l.effect_key \
     WHERE r.seq IS NOT NULL AND r.seq <= ?1 AND l.effect_key = r.effect_key";

struct Charge {
    id: i64,
    key: String,
    consumed_at: Timestamp,
    is_released: bool,
    state: Option<EffectState>,
}

impl Decode for Charge {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            id: row.parsed()?,
            key: row.text()?,
            consumed_at: row.parsed()?,
            is_released: row.take().is_some(),
            state: row.take().map_or(Some(None), |it| EffectState::parse(&it).map(Some))?,
        })
    }
}

impl Charge {
    /// `edge` is the start of the window, and a budget still counts a row at that very instant.
    fn objection(&self, edge: Timestamp) -> Option<String> {
        let Self { key, consumed_at, .. } = self;
        match self.state? {
            EffectState::Failed => None,
            EffectState::Committed if *consumed_at <= edge => None,
            EffectState::Committed => Some(format!(
                "the effect {key:?} was charged at {consumed_at}, inside the window; deleting that \
                 would free budget"
            )),
            state => Some(format!(
                "the effect {key:?} is {state}, so its charge still counts; settle or resolve it \
                 first"
            )),
        }
    }
}

/// The rows to delete. They are named by id, so that a retry which comes later keeps its own.
#[derive(Default)]
pub struct Charges {
    /// Older than the window, and of a key that has ended.
    pub aged: Ids,
    /// A late success may still restore one of these.
    pub released: Ids,
}

impl Charges {
    pub fn of(session: &mut dyn Session, through: i64, edge: Timestamp) -> Result<Self, Error> {
        let (mut charges, mut objection) = (Self::default(), None);
        session.each(OF_PRUNED_KEYS, &[through.into()], &mut |row| {
            let charge: Charge = read(row)?;
            objection = objection.take().or_else(|| charge.objection(edge));
            if charge.is_released {
                charges.released.insert(charge.id);
            } else if charge.consumed_at < edge {
                charges.aged.insert(charge.id);
            }
            Ok(())
        })?;
        objection.map_or(Ok(charges), |why| Err(Error::invalid(why)))
    }
}
