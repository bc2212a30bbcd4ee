//! Turns rows into facts, and files each under the key that it will be judged by.

mod events;
mod receipts;

use ctrlrun_kernel::Digest;

use crate::case::{Case, malformed};
use crate::findings::Remark;
use crate::json::{Document, Json};
use crate::receipt::{Approver, Outcome, action_hash};
use crate::rules::actions;
use crate::rules::approvals::{self, Approval};
use crate::rules::budgets::LedgerRow;
use crate::rules::effects::{self, Effect};
use crate::source::rows::{Batch, Flaw, Row};
use crate::source::tables;
use crate::words::{Named, Time};

pub fn batch(case: &Case, batch: &Batch) {
    let mut scratch = Vec::new();
    let mut previous_action = None;
    for row in batch.rows() {
        let taken = match batch.table.name {
            name if name == tables::EVENTS.name => events::take(case, row, &mut previous_action),
            name if name == tables::EFFECTS.name => effect(case, row),
            name if name == tables::APPROVALS.name => approval(case, row, &mut scratch),
            name if name == tables::LEDGER.name => charge(case, row),
            _ => {
                receipts::take(case, row, &mut scratch);
                Ok(())
            }
        };
        if let Err(flaw) = taken {
            malformed(&case.findings, &row, flaw);
        }
    }
}

fn effect(case: &Case, row: Row) -> Result<(), Flaw> {
    let (key, action): (&str, &str) = (row.get("effect_key")?, row.get("action_id")?);
    let state = match row.get("state")? {
        "reserved" | "executing" => None,
        other => Some(Outcome::parse(other).ok_or_else(|| Flaw::new("state", "is unknown"))?),
    };
    let lease = row.nullable::<Time>("lease_expires_at")?;
    let error = row.nullable::<&str>("error")?.unwrap_or_default();
    let resolved = row.nullable::<&str>("resolved_by")?.is_some() || error.starts_with("resolved ");
    let effect = Effect { action, attempt: row.get("attempt")?, state, resolved };

    let name = Named("effect", key);
    match state {
        Some(Outcome::Ambiguous) => case.findings.note(Remark::Ambiguous, 0, &name),
        None if lease >= Some(case.now) => case.findings.note(Remark::InFlight, 0, &name),
        None => case.findings.note(Remark::LapsedLease, 0, &name),
        Some(_) => {}
    }
    case.by_action.add(action, &actions::Fact::Holds(key));
    case.by_key.add(key, &effects::Fact::Row(effect));
    Ok(())
}

fn approval(case: &Case, row: Row, scratch: &mut Vec<u8>) -> Result<(), Flaw> {
    let (id, status): (&str, &str) = (row.get("approval_id")?, row.get("status")?);
    if !["pending", "granted", "denied", "expired", "consumed"].contains(&status) {
        return Err(Flaw::new("status", "is unknown"));
    }
    let (hash, shown): (&str, Document) = (row.get("action_hash")?, row.get("action_json")?);
    let list = |column| Ok(row.nullable::<Document>(column)?.map_or(Json::Null, |list| list.root));
    let (approvers, roles) = (list("approvers")?, list("required_roles")?);
    let bad_list = |column| Flaw::new(column, "is not a list of the right shape");
    let approval = Approval {
        status,
        action_hash: hash,
        shows_its_action: shown.unhashable.is_none()
            && hash.parse::<Digest>() == Ok(action_hash(&shown.root, "name", scratch)),
        expires: row.get("expires_at")?,
        consumed: row.nullable("consumed_at")?,
        policy_hash: row.nullable("policy_hash_at_approval")?,
        fingerprint: row.nullable("precondition_fingerprint")?,
        approvers: approvers.list(Approver::read).ok_or_else(|| bad_list("approvers"))?,
        controls: roles
            .list(|role| role.at("control").text())
            .ok_or_else(|| bad_list("required_roles"))?,
        required: row.nullable("approvals_required")?.unwrap_or(1),
    };
    if matches!(status, "pending" | "granted") && approval.expires < case.now {
        case.findings.note(Remark::StaleApproval, 0, &Named("approval", id));
    }
    case.by_approval.add(id, &approvals::Fact::Row(approval));
    Ok(())
}

fn charge(case: &Case, row: Row) -> Result<(), Flaw> {
    let charge = LedgerRow {
        id: row.get("id")?,
        grant: row.get("grant_id")?,
        metric: row.get("metric")?,
        amount: row.get("amount")?,
        attempt: row.get("attempt")?,
        consumed: row.get("consumed_at")?,
        released: row.nullable("released_at")?,
    };
    if charge.amount < 0 {
        return Err(Flaw::new("amount", "is negative"));
    }
    case.by_key.add(row.get("effect_key")?, &effects::Fact::Charged(charge));
    Ok(())
}
