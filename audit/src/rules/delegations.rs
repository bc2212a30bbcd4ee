//! G9: the stored delegations, each against its parent.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use ctrlrun_kernel::Grant;
use ctrlrun_reports::GuaranteeId::G9;

use super::budgets::{self, Limit};
use crate::findings::{Findings, Rule};
use crate::json::Document;
use crate::source::rows::{Flaw, Row};
use crate::words::{Named, Quoted, Time};

/// No policy allows such a depth. It keeps a hostile store from making every walk long.
const MAX_DEPTH: usize = 256;

#[derive(Default)]
pub struct Delegations(HashMap<String, Delegation>);

pub struct Delegation {
    pub parent: String,
    pub grant: Grant,
    pub created: Time,
    pub revoked: Option<Time>,
    /// When the event of its revocation was written, by when the revocation was in force.
    pub announced: OnceLock<Time>,
}

/// A grant and its ancestors.
pub struct Lineage<'a> {
    /// The delegations among them, nearest first.
    pub stored: Vec<(&'a str, &'a Delegation)>,
    pub top: Top<'a>,
}

pub enum Top<'a> {
    /// A grant of the policy.
    Root(&'a str),
    /// A delegation that the store lacks, or cannot read.
    Missing(&'a str),
    /// A cycle, or a chain too long to follow.
    Endless,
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
        if !id.starts_with("dlg_") || self.0.contains_key(id) {
            return Err(Flaw::new("delegation_id", "is taken, or is not that of a delegation"));
        }
        let delegation = Delegation {
            parent: row.get::<&str>("parent_id")?.to_owned(),
            grant,
            created: row.get("created_at")?,
            revoked: row.nullable("revoked_at")?,
            announced: OnceLock::new(),
        };
        self.0.insert(id.to_owned(), delegation);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn revocation_announced(&self, id: &str, at: Time) {
        if let Some(delegation) = self.0.get(id) {
            _ = delegation.announced.set(at);
        }
    }

    pub fn has_budgets(&self, id: &str) -> bool {
        self.0.get(id).is_some_and(|delegation| !delegation.grant.budgets.is_empty())
    }

    pub fn limits(&self, id: &str, metric: &str) -> impl Iterator<Item = Limit> {
        self.0.get(id).into_iter().flat_map(move |stored| budgets::limits(&stored.grant, metric))
    }

    pub fn lineage<'a>(&'a self, mut id: &'a str) -> Lineage<'a> {
        let (mut stored, mut seen) = (Vec::new(), HashSet::new());
        while let Some(delegation) = self.0.get(id) {
            if stored.len() == MAX_DEPTH || !seen.insert(id) {
                return Lineage { stored, top: Top::Endless };
            }
            stored.push((id, delegation));
            id = &delegation.parent;
        }
        Lineage {
            stored,
            top: if id.starts_with("dlg_") { Top::Missing(id) } else { Top::Root(id) },
        }
    }

    /// A stored grant never changes, so these hold whether or not a delegation was used.
    pub fn judge(&self, findings: &Findings) {
        for (id, child) in &self.0 {
            let (name, above) = (Named("delegation", id), Named("delegation", &child.parent));
            let violation = |rule, what: &str| {
                findings.violation(rule, 0, &[&name, &above], format!("{name} {what}"));
            };
            match self.lineage(id).top {
                Top::Endless => violation(Rule::BrokenDelegation, "never leads up to a root grant"),
                Top::Missing(id) if id == child.parent => {
                    violation(
                        Rule::BrokenDelegation,
                        &format!("descends from {above}, which is gone"),
                    );
                }
                Top::Missing(_) | Top::Root(_) => {}
            }
            let Some(parent) = self.0.get(&child.parent) else { continue };
            findings.checked(G9);
            if let Some(dimension) = parent.grant.widened_by(&child.grant) {
                let dimension = dimension.as_str();
                violation(
                    Rule::Widened,
                    &format!("is wider in `{dimension}` than its parent, {above}"),
                );
            }
            if !parent.grant.delegable {
                violation(Rule::Widened, &format!("descends from {above}, which is not delegable"));
            }
        }
    }
}
