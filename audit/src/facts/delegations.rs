//! The stored delegations, and the events that announce them. They are held in memory.

use std::collections::HashMap;

use ctrlrun_kernel::Grant;

use super::charge::{Limit, limits};
use super::event::{Event, Kind};
use crate::json::{Document, Json};
use crate::source::rows::{Flaw, Row};
use crate::time::{Stamp, Time};
use crate::words::Quoted;

#[derive(Default)]
pub struct Delegations {
    stored: HashMap<String, Delegation>,
    /// In order. They may name delegations that are gone.
    pub announcements: Vec<Announcement>,
}

pub struct Delegation {
    pub origin: Origin,
    pub grant: Grant,
    pub created: Time,
    pub revoked: Option<Time>,
    pub revoked_by: Option<String>,
    /// When the event of its revocation was stamped.
    pub announced: Option<Time>,
    /// How many stored delegations lead up from it, itself among them. None in or below a cycle.
    pub height: Option<usize>,
}

/// What both the row and the event of a new delegation record.
pub struct Origin {
    pub parent: String,
    pub depth: Option<i64>,
    pub agent: Option<String>,
    pub user: Option<String>,
    pub via: Option<String>,
}

pub struct Announcement {
    pub stamp: Stamp,
    pub delegation: String,
    pub news: News,
}

pub enum News {
    Created(Origin),
    Revoked { by: Option<String> },
}

/// A grant and its ancestors.
pub struct Lineage<'a> {
    /// The delegations among them, nearest first.
    pub stored: Vec<(&'a str, &'a Delegation)>,
    pub top: Top<'a>,
}

#[derive(Clone, Copy)]
pub enum Top<'a> {
    /// A grant of the policy.
    Root(&'a str),
    /// A delegation that the store lacks, or cannot read.
    Missing(&'a str),
    Cycle,
}

pub fn is_delegation(id: &str) -> bool {
    id.starts_with("dlg_")
}

impl Delegation {
    pub fn is_hop(&self) -> bool {
        self.origin.via.as_deref() == Some("hop")
    }
}

impl Announcement {
    pub fn of(event: &Event, data: &Json) -> Option<Announcement> {
        let text = |name| data.at(name).text().map(str::to_owned);
        let news = match event.kind {
            Kind::Delegated => News::Created(Origin {
                parent: text("parent_id").unwrap_or_default(),
                depth: data.at("depth").integer(),
                agent: text("created_by_agent"),
                user: text("created_by_user"),
                via: text("created_via"),
            }),
            Kind::Revoked => News::Revoked { by: text("revoked_by") },
            _ => return None,
        };
        Some(Announcement { stamp: event.stamp, delegation: text("delegation_id")?, news })
    }
}

impl Delegations {
    pub fn add(&mut self, row: Row) -> Result<(), Flaw> {
        let id: &str = row.get("delegation_id")?;
        row.get::<Document>("grant_json")?;
        let grant = Grant::from_stored(row.get("grant_json")?)
            .map_err(|cause| Flaw(format!("its `grant_json` is no grant: {}", Quoted(&cause))))?;
        if !["api", "cli", "hop", "break-glass"].contains(&row.get("created_via")?) {
            return Err(Flaw::new("created_via", "is unknown"));
        }
        if !is_delegation(id) || self.stored.contains_key(id) {
            return Err(Flaw::new("delegation_id", "is taken, or is not that of a delegation"));
        }
        let text = |column| Ok(row.nullable::<&str>(column)?.map(str::to_owned));
        let delegation = Delegation {
            origin: Origin {
                parent: row.get::<&str>("parent_id")?.to_owned(),
                depth: row.nullable("depth")?,
                agent: text("created_by_agent")?,
                user: text("created_by_user")?,
                via: text("created_via")?,
            },
            grant,
            created: row.get("created_at")?,
            revoked: row.nullable("revoked_at")?,
            revoked_by: text("revoked_by")?,
            announced: None,
            height: None,
        };
        self.stored.insert(id.to_owned(), delegation);
        Ok(())
    }

    /// Works out what needs every row and every event.
    pub fn complete(&mut self, mut announcements: Vec<Announcement>) {
        announcements.sort_unstable_by_key(|announcement| announcement.stamp);
        for Announcement { stamp, delegation, news } in &announcements {
            if let (News::Revoked { .. }, Some(stored)) = (news, self.stored.get_mut(delegation)) {
                stored.announced.get_or_insert(stamp.at);
            }
        }
        self.announcements = announcements;

        // From the roots down, so that a chain of any length costs one visit each.
        let mut children: HashMap<String, Vec<String>> = HashMap::new();
        let mut reached = Vec::new();
        for (id, Delegation { origin, .. }) in &self.stored {
            match self.stored.contains_key(&origin.parent) {
                true => children.entry(origin.parent.clone()).or_default().push(id.clone()),
                false => reached.push((id.clone(), 1)),
            }
        }
        while let Some((id, height)) = reached.pop() {
            reached.extend(children.remove(&id).into_iter().flatten().map(|it| (it, height + 1)));
            self.stored.entry(id).and_modify(|stored| stored.height = Some(height));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stored.is_empty()
    }

    pub fn get(&self, id: &str) -> Option<&Delegation> {
        self.stored.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Delegation)> {
        self.stored.iter().map(|(id, delegation)| (id.as_str(), delegation))
    }

    pub fn has_budgets(&self, id: &str) -> bool {
        self.get(id).is_some_and(|delegation| !delegation.grant.budgets.is_empty())
    }

    pub fn limits(&self, id: &str, metric: &str) -> impl Iterator<Item = Limit> {
        self.get(id).into_iter().flat_map(move |stored| limits(&stored.grant, metric))
    }

    pub fn lineage<'a>(&'a self, mut id: &'a str) -> Lineage<'a> {
        let mut stored = Vec::new();
        while let Some(delegation) = self.get(id) {
            stored.push((id, delegation));
            if delegation.height.is_none() {
                return Lineage { stored, top: Top::Cycle };
            }
            id = &delegation.origin.parent;
        }
        Lineage { stored, top: if is_delegation(id) { Top::Missing(id) } else { Top::Root(id) } }
    }
}
