//! What each event is evidence of.

use crate::case::Case;
use crate::findings::Remark;
use crate::json::{Document, Json};
use crate::receipt::Outcome;
use crate::rules::actions::{self, Stamp};
use crate::rules::effects::{self, Step};
use crate::source::rows::{Flaw, Row};
use crate::words::Numbered;

/// The types that show only that their action existed.
const OTHER_TYPES: [&str; 15] = [
    "POLICY_EVALUATED",
    "EXECUTION_STARTED",
    "ACTION_DENIED",
    "APPROVAL_DENIED",
    "APPROVAL_EXPIRED",
    "APPROVAL_GRANTED",
    "APPROVAL_INVALIDATED",
    "APPROVAL_REQUESTED",
    "AUTHORITY_DENIED",
    "DELEGATION_CREATED",
    "DELEGATION_REJECTED",
    "EFFECT_RESERVATION_REFUSED",
    "EXECUTION_SUSPENDED",
    "RECONCILIATION_RESOLVED",
    "RECONCILIATION_STARTED",
];

pub fn take<'r>(case: &Case, row: Row<'r>, previous: &mut Option<&'r str>) -> Result<(), Flaw> {
    let stamp = Stamp { id: row.get("event_id")?, at: row.get("ts")? };
    let action: Option<&str> = row.nullable("action_id")?;
    let key: Option<&str> = row.nullable("effect_key")?;
    let data = row.get::<Document>("data_json")?.root;
    if !data.is_object() {
        return Err(Flaw::new("data_json", "is not an object"));
    }
    let needed = |name| data.at(name).text().ok_or_else(|| Flaw::new("data_json", "is incomplete"));
    let step = |step| {
        if let Some(key) = key {
            let action = action.unwrap_or_default();
            case.by_key.add(key, &effects::Fact::Event(effects::Event { stamp, action, step }));
        }
    };
    let outcome = |outcome| {
        step(Step::Ended(outcome));
        Some(actions::Fact::Ended(stamp, outcome))
    };

    let fact = match row.get("type")? {
        "ACTION_PROPOSED" => {
            let key = key.filter(|_| case.retention.checkpoint.is_some());
            Some(actions::Fact::Proposed { stamp, hash: needed("action_hash")?, key })
        }
        "AUTHORITY_RESOLVED" => Some(actions::Fact::Granted(stamp, needed("grant_id")?)),
        "EXECUTION_COMMITTED" => outcome(Outcome::Committed),
        "EXECUTION_FAILED" => outcome(Outcome::Failed),
        "EXECUTION_AMBIGUOUS" => match data.at("succeeded_attempt").integer() {
            Some(attempt) => {
                step(Step::SucceededLate(attempt));
                Some(actions::Fact::Ended(stamp, Outcome::Ambiguous))
            }
            None => outcome(Outcome::Ambiguous),
        },
        "EXECUTION_RESUMED" => Some(actions::Fact::Resumed(stamp)),
        "APPROVAL_CONSUMED" => {
            Some(actions::Fact::Consumed { needed: *data.at("required") != Json::Bool(false) })
        }
        "EFFECT_RESERVED" => {
            step(Step::Reserved(data.at("attempt").integer()));
            None
        }
        "EFFECT_RESOLVED" => {
            let state = Outcome::parse(needed("state")?);
            step(Step::Resolved(state.ok_or_else(|| Flaw::new("data_json", "names no state"))?));
            None
        }
        "DELEGATION_REVOKED" => {
            case.delegations.revocation_announced(needed("delegation_id")?, stamp.at);
            None
        }
        "CLOCK_SKEW_DETECTED" => {
            case.findings.note(Remark::ClockSkew, stamp.id, &Numbered("event", stamp.id));
            None
        }
        other if OTHER_TYPES.contains(&other) => None,
        _ => return Err(Flaw::new("type", "is unknown")),
    };
    // An action's events mostly come together, and one fact is enough to show that it has some.
    let is_new = std::mem::replace(previous, action) != action;
    if let (Some(action), Some(fact)) = (action, fact.or(is_new.then_some(actions::Fact::Seen))) {
        case.by_action.add(action, &fact);
    }
    Ok(())
}
