//! What an operator does to the chain: anchors, prunes and holds.

use ctrlrun_harness::internal::Table;
use ctrlrun_model::internal::protocol::{Capability, Op};
use ctrlrun_model::internal::{Receipts, Step};

use super::{OPERATOR, Trial};
use crate::not_passed::Checked;

#[derive(Clone)]
pub enum Upkeep {
    Anchor,
    CheckAnchors,
    Prune { through: i64, older_than_seconds: u64 },
    PlaceHold { id: String, from: i64, to: Option<i64> },
    ReleaseHold(String),
}

impl Upkeep {
    pub fn capability(&self) -> Capability {
        match self {
            Self::Anchor | Self::CheckAnchors => Capability::Anchors,
            Self::Prune { .. } => Capability::Prunes,
            Self::PlaceHold { .. } | Self::ReleaseHold(_) => Capability::Holds,
        }
    }
}

impl From<Upkeep> for Step {
    fn from(upkeep: Upkeep) -> Self {
        let (by, reason) = (OPERATOR.into(), "the grader keeps these".into());
        Step::new(match upkeep {
            Upkeep::Anchor => Op::Anchor {},
            Upkeep::CheckAnchors => Op::CheckAnchors {},
            Upkeep::Prune { through, older_than_seconds } => {
                Op::Prune { through, older_than_seconds }
            }
            Upkeep::PlaceHold { id, from, to } => {
                Op::PlaceHold { hold_id: id, from_seq: from, to_seq: to, reason, by }
            }
            Upkeep::ReleaseHold(hold_id) => Op::ReleaseHold { hold_id, by },
        })
    }
}

impl Trial<'_> {
    /// What the model has to be told before this step, if the store can be read. No other step may
    /// be about to write.
    pub fn receipts_before(&mut self, upkeep: &Upkeep) -> Checked<Option<Receipts>> {
        let through = match upkeep {
            Upkeep::Anchor => 0,
            Upkeep::Prune { through, .. } => *through,
            _ => return Ok(None),
        };
        let Some(all) = self.records().all(Table::Receipts)? else { return Ok(None) };
        let places: Option<Vec<_>> = all.iter().map(|it| it["seq"].as_i64()).collect();
        let pruned = all.iter().filter(|it| it["seq"].as_i64() <= Some(through));
        let keys = pruned.filter_map(|it| Some(it["effect_key"].as_str()?.to_owned())).collect();
        Ok(places.map(|places| Receipts { last: places.into_iter().max().unwrap_or(0), keys }))
    }
}
