//! The grader as the anchor provider. What it holds is what a subject has really had anchored.

use ctrlrun_model::internal::protocol::{Anchor, AnchorQuestion, Failure, Hook, Instruction};
use jiff::SignedDuration;
use serde_json::json;

use crate::clock::SOME_DAY;

#[derive(Default)]
pub struct AnchorProvider {
    /// Oldest first.
    pub anchors: Vec<Anchor>,
    /// The calls that fail.
    pub failing: &'static [Hook],
    /// It lists its anchors, and vouches for none.
    pub disowns: bool,
    /// How many it has made, the forgotten ones too.
    made: i64,
}

impl AnchorProvider {
    pub fn make(&mut self, seq: i64, hash: &str, kind: &str) -> &Anchor {
        self.made += 1;
        let (token, at) =
            (format!("anchor-{}", self.made), SOME_DAY + SignedDuration::from_secs(self.made));
        self.anchors.push(Anchor { seq, hash: hash.into(), kind: kind.into(), token, at });
        &self.anchors[self.anchors.len() - 1]
    }

    /// None for a hook that is not the provider's.
    pub(crate) fn answer(&mut self, hook: Hook, asked: &AnchorQuestion) -> Option<Instruction> {
        let AnchorQuestion { seq, hash, kind, token } = asked;
        let is_it = |it: &Anchor| (it.seq, &it.hash, &it.token) == (*seq, hash, token);
        Some(Instruction::Return(match hook {
            _ if self.failing.contains(&hook) => {
                return Some(Instruction::Raise(Failure::ConnectionRefused));
            }
            Hook::AnchorMake => json!(self.make(*seq, hash, kind)),
            Hook::AnchorCheck => json!(!self.disowns && self.anchors.iter().any(is_it)),
            Hook::AnchorSince => {
                json!(Vec::from_iter(self.anchors.iter().filter(|it| it.seq >= *seq)))
            }
            Hook::AnchorLatest => json!(self.anchors.iter().max_by_key(|it| it.seq)),
            _ => return None,
        }))
    }
}
