//! A row of `approvals`, and all else that names that approval.

use ctrlrun_kernel::Digest;
use serde::{Deserialize, Serialize};

use super::event::{Event, Kind};
use super::receipt::{Approver, Receipt, action_hash};
use super::revisions::Revisions;
use crate::groups::Group;
use crate::json::{Document, Json};
use crate::source::rows::{Flaw, Row};
use crate::time::Time;
use crate::words::Named;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Pending,
    Granted,
    Denied,
    Expired,
    Consumed,
}

impl Status {
    const ALL: [Status; 5] =
        [Status::Pending, Status::Granted, Status::Denied, Status::Expired, Status::Consumed];

    pub fn name(self) -> &'static str {
        ["pending", "granted", "denied", "expired", "consumed"][self as usize]
    }
}

#[derive(Serialize, Deserialize)]
pub struct ApprovalRow<'a> {
    pub status: Status,
    pub action_hash: &'a str,
    /// Whether the action that the approver was shown hashes to `action_hash`.
    pub shows_its_action: bool,
    /// The id of the action that asked for it.
    pub requester: Option<&'a str>,
    pub approver: Option<&'a str>,
    pub created: Option<Time>,
    pub granted: Option<Time>,
    pub expires: Time,
    pub consumed: Option<Time>,
    pub policy_hash: Option<&'a str>,
    pub fingerprint: Option<&'a str>,
    pub approvers: Vec<Approver<'a>>,
    /// The controls that each approver must be entitled to, each with its role.
    pub roles: Vec<(&'a str, &'a str)>,
    /// Older releases record none, which means one.
    pub required: Option<i64>,
    /// Whether its roles and its number are those of the policy that it names, if that was supplied.
    pub pins_its_policy: Option<bool>,
}

/// The columns of a row that hold JSON.
pub struct Documents<'a> {
    shown: Document<'a>,
    approvers: Json<'a>,
    roles: Json<'a>,
}

impl<'a> Documents<'a> {
    pub fn read(row: Row<'a>) -> Result<Documents<'a>, Flaw> {
        let list = |column| Ok(row.nullable::<Document>(column)?.map_or(Json::Null, |it| it.root));
        let shown = row.get("action_json")?;
        Ok(Documents { shown, approvers: list("approvers")?, roles: list("required_roles")? })
    }
}

impl<'a> ApprovalRow<'a> {
    pub fn read(
        row: Row<'a>,
        Documents { shown, approvers, roles }: &'a Documents,
        revisions: &Revisions,
        scratch: &mut Vec<u8>,
    ) -> Result<ApprovalRow<'a>, Flaw> {
        let (status, hash): (&str, &str) = (row.get("status")?, row.get("action_hash")?);
        let status = Status::ALL.into_iter().find(|known| known.name() == status);
        let bad_list = |column| Flaw::new(column, "is not a list of the right shape");
        let role = |pin: &'a Json| Some((pin.at("control").text()?, pin.at("role").text()?));
        let mut approval = ApprovalRow {
            status: status.ok_or_else(|| Flaw::new("status", "is unknown"))?,
            action_hash: hash,
            shows_its_action: shown.unhashable.is_none()
                && hash.parse::<Digest>() == Ok(action_hash(&shown.root, "name", scratch)),
            requester: shown.root.at("action_id").text(),
            approver: row.nullable("approver")?,
            created: row.nullable("created_at")?,
            granted: row.nullable("granted_at")?,
            expires: row.get("expires_at")?,
            consumed: row.nullable("consumed_at")?,
            policy_hash: row.nullable("policy_hash_at_approval")?,
            fingerprint: row.nullable("precondition_fingerprint")?,
            approvers: approvers.list(Approver::read).ok_or_else(|| bad_list("approvers"))?,
            roles: roles.list(role).ok_or_else(|| bad_list("required_roles"))?,
            required: row.nullable("approvals_required")?,
            pins_its_policy: None,
        };
        approval.pins_its_policy = approval.pins(&shown.root, revisions, scratch);
        Ok(approval)
    }

    fn pins(&self, action: &Json, revisions: &Revisions, scratch: &mut Vec<u8>) -> Option<bool> {
        let revision = revisions.find(action.at("environment").text()?, self.policy_hash)?;
        scratch.clear();
        action.at("arguments").write(scratch);
        let demands =
            revisions.demands(revision, action.at("name").text()?, str::from_utf8(scratch).ok()?);
        Some(demands.roles == self.roles && demands.approvers == self.required.unwrap_or(1))
    }
}

/// A receipt that names an approval.
#[derive(Serialize, Deserialize)]
pub struct Use<'a> {
    #[serde(borrow)]
    pub receipt: Receipt<'a>,
    /// False if the approval was spent without being needed, and so without being examined.
    pub needed: bool,
    pub resumed: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Fact<'a> {
    Row(#[serde(borrow)] ApprovalRow<'a>),
    Used(Use<'a>),
    /// With its action.
    Event(&'a str, Event<'a>),
    /// A refusal or an observed run names it, and spends nothing.
    Cited(Receipt<'a>),
}

/// The facts of one approval, each list in order.
pub struct Approval<'a> {
    pub name: Named<'a>,
    pub row: Option<ApprovalRow<'a>>,
    pub has_two_rows: bool,
    pub uses: Vec<Use<'a>>,
    pub events: Vec<(&'a str, Event<'a>)>,
    pub citations: Vec<Receipt<'a>>,
}

impl<'a> Approval<'a> {
    pub fn gather(group: &Group<'a>) -> Approval<'a> {
        let (mut row, mut has_two_rows) = (None, false);
        let (mut uses, mut events, mut citations) = (Vec::new(), Vec::new(), Vec::new());
        for fact in group.facts() {
            match fact {
                Fact::Row(read) => has_two_rows |= row.replace(read).is_some(),
                Fact::Used(used) => uses.push(used),
                Fact::Event(action, event) => events.push((action, event)),
                Fact::Cited(receipt) => citations.push(receipt),
            }
        }
        uses.sort_unstable_by_key(|used| used.receipt.name);
        events.sort_unstable_by_key(|(_, event)| event.stamp);
        Approval { name: Named("approval", group.key), row, has_two_rows, uses, events, citations }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.events.iter().any(|(_, event)| event.kind == kind)
    }
}
