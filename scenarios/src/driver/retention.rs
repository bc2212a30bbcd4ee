//! The operations on anchors, prunes and holds. The grader's remote is the provider.

use std::sync::Arc;
use std::time::Duration;

use ctrlrun_kernel::BoxError;
use ctrlrun_kernel::retention::{Anchor, AnchorKind, AnchorProvider, Prune, Retention};
use ctrlrun_model::internal::protocol::{self, AnchorQuestion, Hook, Kind, Op, Problem};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::hooks::Hooks;
use super::reply::Served;

/// The grader keeps a prune at the provider for as long as a scenario needs.
const PROVIDER_DEADLINE: Duration = Duration::from_secs(600);

pub fn serve(retention: Option<&Retention>, hooks: &Arc<Hooks>, id: u64, op: Op) -> Served {
    let unsupported = |why| Problem::new(Kind::Unsupported, why);
    let retention = retention.ok_or_else(|| unsupported("the store is not one of the shipped"))?;
    let provider = Remote { hooks: Arc::clone(hooks), id };
    Ok(match op {
        Op::Anchor {} => retention.anchor(&provider).map(|_| json!({}))?,
        Op::CheckAnchors {} => {
            let report = retention.check_anchors(&provider)?;
            let breaks =
                report.breaks.iter().map(|it| json!({"name": it.kind.as_str(), "seq": it.seq}));
            json!({
                "intact": report.is_ok(),
                "unavailable": report.unavailable.is_some(),
                "checked": report.checked,
                "superseded": report.superseded,
                "breaks": Vec::from_iter(breaks),
            })
        }
        Op::Prune { through, older_than_seconds } => {
            let prune = Prune::new(through, Duration::from_secs(older_than_seconds));
            let prune = prune.provider_deadline(PROVIDER_DEADLINE);
            retention.prune(&prune, Arc::new(provider)).map(|_| json!({}))?
        }
        Op::PlaceHold { hold_id, from_seq, to_seq, reason, by } => {
            retention.place_hold(&hold_id, from_seq, to_seq, &reason, &by).map(|_| json!({}))?
        }
        Op::ReleaseHold { hold_id, by } => {
            retention.release_hold(&hold_id, &by).map(|()| json!({}))?
        }
        _ => return Err(unsupported("not inside an executor").into()),
    })
}

struct Remote {
    hooks: Arc<Hooks>,
    id: u64,
}

impl Remote {
    fn ask<T: DeserializeOwned>(&self, hook: Hook, asked: AnchorQuestion) -> Result<T, BoxError> {
        Ok(serde_json::from_value(self.hooks.ask_provider(self.id, hook, asked)?)?)
    }
}

fn about(seq: i64, hash: &str) -> AnchorQuestion {
    AnchorQuestion { seq, hash: hash.into(), ..AnchorQuestion::default() }
}

impl AnchorProvider for Remote {
    fn make(
        &self,
        seq: i64,
        hash: &str,
        kind: AnchorKind,
    ) -> Result<(String, Timestamp), BoxError> {
        let asked = AnchorQuestion { kind: kind.to_string(), ..about(seq, hash) };
        self.ask(Hook::AnchorMake, asked).map(|it: protocol::Anchor| (it.token, it.at))
    }

    fn check(&self, seq: i64, hash: &str, token: &str) -> Result<bool, BoxError> {
        self.ask(Hook::AnchorCheck, AnchorQuestion { token: token.into(), ..about(seq, hash) })
    }

    fn since(&self, seq: i64) -> Result<Vec<Anchor>, BoxError> {
        let anchor = |protocol::Anchor { seq, hash, kind, token, at }| {
            Ok(Anchor::new(
                seq,
                hash,
                token,
                AnchorKind::parse(&kind).ok_or("an unknown kind")?,
                at,
            ))
        };
        self.ask::<Vec<_>>(Hook::AnchorSince, about(seq, ""))?.into_iter().map(anchor).collect()
    }

    fn latest(&self) -> Result<Option<(i64, String)>, BoxError> {
        let latest: Option<protocol::Anchor> = self.ask(Hook::AnchorLatest, about(0, ""))?;
        Ok(latest.map(|it| (it.seq, it.token)))
    }
}
