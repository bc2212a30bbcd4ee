//! How each kind of row maps to its columns.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::python_json::python_list;
use super::schema::{self, Layout};
use super::{Cell, Columns};
use crate::store::{
    Approval, ApprovalStatus, Continuation, Delegation, Effect, EffectState, Head, LedgerRow,
    ReceiptRow, StoreError, Sum,
};
use crate::{Event, EventKind, time};

/// A row that can be read from the columns of a query.
pub trait Decode: Sized {
    fn decode(row: &mut Reader<'_>) -> Option<Self>;
}

/// A row of a table.
pub trait Record: Decode {
    const LAYOUT: Layout;

    /// The values of [`Layout::written`].
    fn cells(&self) -> Vec<Cell<'_>>;
}

/// Reads a row, or says which one is damaged.
pub fn read<T: Decode>(columns: &dyn Columns) -> Result<T, StoreError> {
    let mut reader = Reader { columns, next: 0 };
    T::decode(&mut reader).ok_or_else(|| {
        let key = columns.get(0).unwrap_or_default();
        StoreError::Rejected(format!("column {} of the row {key:?} is damaged", reader.next))
    })
}

/// Takes columns from left to right. `None` means that one is damaged.
pub struct Reader<'a> {
    columns: &'a dyn Columns,
    next: usize,
}

impl<'a> Reader<'a> {
    pub fn take(&mut self) -> Option<Cow<'a, str>> {
        self.next += 1;
        self.columns.get(self.next - 1)
    }

    pub fn text(&mut self) -> Option<String> {
        self.take().map(Cow::into_owned)
    }

    pub fn parsed<T: std::str::FromStr>(&mut self) -> Option<T> {
        self.take()?.parse().ok()
    }

    pub fn nullable<T: std::str::FromStr>(&mut self) -> Option<Option<T>> {
        self.take().map(|text| text.parse()).transpose().ok()
    }

    fn list<T: DeserializeOwned>(&mut self) -> Option<Vec<T>> {
        self.take().map_or(Some(Vec::new()), |text| serde_json::from_str(&text).ok())
    }

    fn sum(&mut self) -> Option<i64> {
        Some(self.nullable::<i128>()?.map_or(0, |sum| sum.try_into().unwrap_or(i64::MAX)))
    }
}

macro_rules! cells {
    ($($value:expr),+ $(,)?) => { vec![$(Cell::from($value)),+] };
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Cell::Text(text.into())
    }
}

impl<'a> From<&'a String> for Cell<'a> {
    fn from(text: &'a String) -> Self {
        Cell::Text(text.into())
    }
}

impl From<Timestamp> for Cell<'_> {
    fn from(at: Timestamp) -> Self {
        Cell::Text(time::column(at).into())
    }
}

impl From<i64> for Cell<'_> {
    fn from(number: i64) -> Self {
        Cell::Int(number)
    }
}

impl From<u32> for Cell<'_> {
    fn from(number: u32) -> Self {
        Cell::Int(number.into())
    }
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Cell::Null, Into::into)
    }
}

impl Record for Effect {
    const LAYOUT: Layout = schema::EFFECTS;

    fn cells(&self) -> Vec<Cell<'_>> {
        cells![
            &self.key,
            self.state.as_str(),
            &self.action_id,
            self.attempt,
            self.lease_expires_at,
            self.result_json.as_ref(),
            self.error.as_ref(),
            self.created_at,
            self.updated_at,
            self.resolved_by.as_ref(),
        ]
    }
}

impl Decode for Effect {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            key: row.text()?,
            state: EffectState::parse(&row.take()?)?,
            action_id: row.text()?,
            attempt: row.parsed()?,
            lease_expires_at: row.nullable()?,
            result_json: row.text(),
            error: row.text(),
            created_at: row.nullable()?,
            updated_at: row.nullable()?,
            resolved_by: row.text(),
        })
    }
}

impl Record for Continuation {
    const LAYOUT: Layout = schema::CONTINUATIONS;

    fn cells(&self) -> Vec<Cell<'_>> {
        let Self { effect_key, action_id, action_json, value, rounds, updated_at } = self;
        cells![effect_key, action_id, action_json, value, *rounds, *updated_at]
    }
}

impl Decode for Continuation {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            effect_key: row.text()?,
            action_id: row.text()?,
            action_json: row.text()?,
            value: row.text()?,
            rounds: row.parsed()?,
            updated_at: row.nullable()?,
        })
    }
}

impl Record for Approval {
    const LAYOUT: Layout = schema::APPROVALS;

    fn cells(&self) -> Vec<Cell<'_>> {
        cells![
            &self.id,
            &self.action_hash,
            self.status.as_str(),
            &self.action_json,
            self.approver.as_ref(),
            self.created_at,
            self.granted_at,
            self.expires_at,
            self.consumed_at,
            self.policy_hash.as_ref(),
            self.precondition_fingerprint.as_ref(),
            python_list(&self.approvers),
            python_list(&self.required_roles),
            self.approvals_required,
        ]
    }
}

impl Decode for Approval {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            id: row.text()?,
            action_hash: row.text()?,
            status: ApprovalStatus::parse(&row.take()?)?,
            action_json: row.text()?,
            approver: row.text(),
            created_at: row.nullable()?,
            granted_at: row.nullable()?,
            expires_at: row.parsed()?,
            consumed_at: row.nullable()?,
            policy_hash: row.text(),
            precondition_fingerprint: row.text(),
            approvers: row.list()?,
            required_roles: row.list()?,
            approvals_required: row.nullable()?.unwrap_or(1),
        })
    }
}

impl Record for Delegation {
    const LAYOUT: Layout = schema::DELEGATIONS;

    fn cells(&self) -> Vec<Cell<'_>> {
        cells![
            &self.id,
            &self.parent_id,
            self.depth,
            &self.grant_json,
            &self.created_by_agent,
            self.created_by_user.as_ref(),
            &self.created_via,
            self.created_at,
            self.revoked_at,
            self.revoked_by.as_ref(),
        ]
    }
}

impl Decode for Delegation {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            id: row.text()?,
            parent_id: row.text()?,
            depth: row.parsed()?,
            grant_json: row.text()?,
            created_by_agent: row.text()?,
            created_by_user: row.text(),
            created_via: row.text()?,
            created_at: row.parsed()?,
            revoked_at: row.nullable()?,
            revoked_by: row.text(),
        })
    }
}

impl Record for LedgerRow {
    const LAYOUT: Layout = schema::LEDGER;

    fn cells(&self) -> Vec<Cell<'_>> {
        let Self { grant_id, metric, amount, effect_key, attempt, .. } = self;
        cells![grant_id, metric, *amount, effect_key, *attempt, self.consumed_at, self.released_at]
    }
}

impl Decode for LedgerRow {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            id: row.parsed()?,
            grant_id: row.text()?,
            metric: row.text()?,
            amount: row.parsed()?,
            effect_key: row.text()?,
            attempt: row.parsed()?,
            consumed_at: row.parsed()?,
            released_at: row.nullable()?,
        })
    }
}

impl Record for Event {
    const LAYOUT: Layout = schema::EVENTS;

    fn cells(&self) -> Vec<Cell<'_>> {
        cells![
            self.at,
            self.kind.as_str(),
            self.action_id.as_ref(),
            self.effect_key.as_ref(),
            self.approval_id.as_ref(),
            &self.data_json,
        ]
    }
}

impl Decode for Event {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            id: row.parsed()?,
            at: row.parsed()?,
            kind: EventKind::parse(&row.take()?)?,
            action_id: row.text(),
            effect_key: row.text(),
            approval_id: row.text(),
            data_json: row.text().unwrap_or_default(),
        })
    }
}

impl Record for ReceiptRow {
    const LAYOUT: Layout = schema::RECEIPTS;

    fn cells(&self) -> Vec<Cell<'_>> {
        cells![
            &self.id,
            self.action_id.as_ref(),
            self.effect_key.as_ref(),
            self.result.as_ref(),
            &self.json,
            self.at,
            self.seq,
            self.prev_hash.as_ref(),
            self.hash.as_ref(),
        ]
    }
}

/// Never fails: damage to a receipt is for the chain walk to report.
impl Decode for ReceiptRow {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            id: row.text().unwrap_or_default(),
            action_id: row.text(),
            effect_key: row.text(),
            result: row.text(),
            json: row.text().unwrap_or_default(),
            at: row.parsed(),
            seq: row.parsed(),
            prev_hash: row.text(),
            hash: row.text(),
        })
    }
}

impl Decode for Head {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self { seq: row.parsed()?, hash: row.text()? })
    }
}

impl Decode for Sum {
    fn decode(row: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            amount: row.sum()?,
            unsettled: row.sum()?,
            restorable: row.sum()?,
            last_id: row.sum()?,
        })
    }
}
