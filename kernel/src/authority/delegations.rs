//! A store's delegations, parsed once each and found by the agent they are for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Grant, pattern::Index};
use crate::{id, yaml::quote};

/// A row of the `delegations` table, as stored. Nothing in it is trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delegation {
    /// `dlg_` and 32 hex digits.
    pub id: String,
    /// A grant or envelope of the policy, or another delegation.
    pub parent_id: String,
    /// Its depth when it was made. Evaluation walks the chain instead.
    pub depth: i64,
    /// The grant, as canonical JSON.
    pub grant_json: String,
    /// The agent that made it.
    pub created_by_agent: String,
    /// The user that this agent acted for.
    pub created_by_user: Option<String>,
    /// `api`, `cli`, `hop` or `break-glass`.
    pub created_via: String,
    /// When it was made.
    pub created_at: Timestamp,
    /// When it was revoked. It is revoked whatever the clock says.
    pub revoked_at: Option<Timestamp>,
    /// Who revoked it.
    pub revoked_by: Option<String>,
}

impl Delegation {
    /// The row's grant, or why the row is unreadable.
    #[doc(hidden)]
    pub fn grant(&self) -> Result<Grant, String> {
        if !id::is_well_formed("dlg_", &self.id) {
            return Err("its id is not `dlg_` and 32 lowercase hex digits".into());
        }
        if !["api", "cli", "hop", "break-glass"].contains(&self.created_via.as_str()) {
            return Err(format!("its `created_via` is {}", quote(&self.created_via)));
        }
        Grant::from_stored(&self.grant_json)
            .map_err(|cause| format!("in its `grant_json`, {cause}"))
    }
}

#[derive(Debug)]
pub(super) struct Parsed {
    pub row: Delegation,
    pub grant: Result<Grant, String>,
    /// Its place in the order of insertion.
    arrival: u64,
}

/// Every delegation of a store, revoked ones too.
///
/// Add rows in the order they were stored, and again whenever one changes.
#[derive(Clone, Debug, Default)]
pub struct Delegations {
    rows: HashMap<Arc<str>, Arc<Parsed>>,
    by_agent: Index<Arc<str>>,
    unreadable: BTreeMap<u64, Arc<str>>,
    arrivals: u64,
}

impl Delegations {
    /// No delegations.
    pub fn new() -> Delegations {
        Delegations::default()
    }

    /// Adds a row, or replaces the one with its id. A row that has not changed is not parsed again.
    pub fn insert(&mut self, row: Delegation) {
        if self.get(&row.id) == Some(&row) {
            return;
        }
        self.arrivals += 1;
        let arrival = self.parsed(&row.id).map_or(self.arrivals, |old| old.arrival);
        self.remove(&row.id);
        let (id, grant) = (Arc::<str>::from(row.id.as_str()), row.grant());
        match &grant {
            Ok(grant) => self.by_agent.insert(grant.subject.agent.as_ref(), id.clone()),
            Err(_) => drop(self.unreadable.insert(arrival, id.clone())),
        }
        self.rows.insert(id, Arc::new(Parsed { row, grant, arrival }));
    }

    /// Forgets a row.
    pub fn remove(&mut self, id: &str) {
        let Some((id, old)) = self.rows.remove_entry(id) else { return };
        match &old.grant {
            Ok(grant) => self.by_agent.remove(grant.subject.agent.as_ref(), &id),
            Err(_) => drop(self.unreadable.remove(&old.arrival)),
        }
    }

    /// The row with this id.
    pub fn get(&self, id: &str) -> Option<&Delegation> {
        self.parsed(id).map(|parsed| &parsed.row)
    }

    /// The grant of the row with this id, or why that row is unreadable.
    pub fn grant(&self, id: &str) -> Option<Result<&Grant, &str>> {
        self.parsed(id).map(|parsed| parsed.grant.as_ref().map_err(String::as_str))
    }

    /// The rows, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &Delegation> {
        self.rows.values().map(|parsed| &parsed.row)
    }

    /// How many rows there are.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The id of the earliest row that is unreadable.
    pub fn first_unreadable(&self) -> Option<&str> {
        self.unreadable.values().next().map(|id| &**id)
    }

    pub(super) fn parsed(&self, id: &str) -> Option<&Parsed> {
        self.rows.get(id).map(|parsed| &**parsed)
    }

    /// Sorted sets of ids that hold every readable row that may be for this agent.
    pub(super) fn near<'a>(
        &'a self,
        agent: &'a str,
    ) -> impl Iterator<Item = &'a BTreeSet<Arc<str>>> {
        self.by_agent.near(agent)
    }
}

impl Extend<Delegation> for Delegations {
    fn extend<I: IntoIterator<Item = Delegation>>(&mut self, rows: I) {
        rows.into_iter().for_each(|row| self.insert(row));
    }
}

impl FromIterator<Delegation> for Delegations {
    fn from_iter<I: IntoIterator<Item = Delegation>>(rows: I) -> Delegations {
        let mut all = Delegations::new();
        all.extend(rows);
        all
    }
}
