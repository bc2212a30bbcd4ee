//! Authority: who may propose which actions, and how that is handed on.
//!
//! With an `authority` section, an action needs a grant before the policy is asked. Everything
//! here is a function of the document, the stored delegations and a time.

mod chain;
mod charge;
mod create;
mod delegations;
mod evaluate;
mod expiry;
mod grant;
mod pattern;
mod read;

use std::collections::{BTreeSet, HashMap};

use jiff::SignedDuration;
use num_bigint::BigInt;
use serde_json::{Value, json};

pub use chain::{Chain, End};
pub use charge::{COUNT, Charge, Unmeasurable};
pub use create::DelegationRefusal;
pub use delegations::{Delegation, Delegations};
pub use evaluate::{AuthorityReason, Detail, Task, Verdict};
pub use expiry::Expiry;
pub use grant::{Budget, Dimension, Grant, Subject};
use pattern::Index;
pub use pattern::{BadPattern, Pattern, Patterns, Separator};

use crate::{action::Action, json, language::HashForm, yaml::Location};

/// A grant or a break-glass envelope that a document holds.
#[derive(Clone, Debug)]
pub struct Root {
    /// Its id.
    pub id: String,
    /// Where its id is.
    pub at: Location,
    /// What it permits.
    pub grant: Grant,
    /// Set for an envelope, which authorises nothing itself and only bounds what is opened under it.
    pub envelope: Option<Envelope>,
}

/// What a break-glass envelope has that a grant does not.
#[derive(Clone, Debug)]
pub struct Envelope {
    /// The longest life of a grant opened under it.
    pub max_ttl: SignedDuration,
    /// The controls that it cites.
    pub controls: Vec<String>,
}

/// An `authority` section.
#[derive(Debug)]
pub struct Authority {
    /// The name of the document that holds it.
    pub file: String,
    /// The grants in the order written, then the envelopes.
    roots: Vec<Root>,
    grant_count: usize,
    max_depth: BigInt,
    by_id: HashMap<String, usize>,
    by_action: Index<usize>,
    by_agent: Index<usize>,
}

impl Authority {
    fn new(file: &str, roots: Vec<Root>, max_depth: BigInt) -> Authority {
        let grant_count = roots.iter().take_while(|root| root.envelope.is_none()).count();
        let (mut by_action, mut by_agent) = (Index::default(), Index::default());
        for (place, Root { grant, .. }) in roots[..grant_count].iter().enumerate() {
            by_agent.insert(grant.subject.agent.as_ref(), place);
            grant.actions.iter().for_each(|pattern| by_action.insert(Some(pattern), place));
        }
        let by_id = roots.iter().map(|root| root.id.clone()).zip(0..).collect();
        Authority { file: file.into(), roots, grant_count, max_depth, by_id, by_action, by_agent }
    }

    /// The grants, in the order written.
    pub fn grants(&self) -> &[Root] {
        &self.roots[..self.grant_count]
    }

    /// The break-glass envelopes, in the order written.
    pub fn envelopes(&self) -> &[Root] {
        &self.roots[self.grant_count..]
    }

    /// The grant or envelope with this id.
    pub fn root(&self, id: &str) -> Option<&Root> {
        self.by_id.get(id).map(|&place| &self.roots[place])
    }

    /// The most delegations in one chain.
    pub fn max_depth(&self) -> usize {
        (&self.max_depth).try_into().unwrap_or(usize::MAX)
    }

    /// The grants whose `actions` match this name, in the order written.
    pub fn grants_for(&self, name: &str) -> Vec<&Root> {
        let places: BTreeSet<usize> = self.by_action.near(name).flatten().copied().collect();
        let near = places.into_iter().map(|place| &self.roots[place]);
        near.filter(|root| root.grant.actions.matches(name)).collect()
    }

    /// Grants among which are all that cover the action, from whichever index offers fewer.
    fn candidates<'a>(&'a self, action: &'a Action) -> impl Iterator<Item = &'a Root> {
        let size = |(index, key): &(&Index<usize>, &str)| -> usize {
            index.near(key).map(BTreeSet::len).sum()
        };
        let by_action = (&self.by_action, action.name.as_str());
        let by_agent = (&self.by_agent, action.principal.agent.as_str());
        let (index, key) = std::cmp::min_by_key(by_action, by_agent, size);
        index.near(key).flatten().map(|&place| &self.roots[place])
    }

    /// The section as a policy's hash covers it: parsed, and the same inline or standalone.
    pub(crate) fn hashed(&self, form: HashForm) -> Value {
        let by_id = |roots: &[Root]| -> Value {
            let hashed = |root: &Root| {
                let mut value = root.grant.hashed(form);
                if let Some(Envelope { max_ttl, controls }) = &root.envelope {
                    value["max_ttl"] = max_ttl.as_secs().into();
                    value["controls"] = controls.clone().into();
                }
                (root.id.clone(), value)
            };
            roots.iter().map(hashed).collect()
        };
        let mut value = json!({"max_delegation_depth": json::integer(&self.max_depth)});
        value["grants"] = by_id(self.grants());
        if form > HashForm::BeforeBreakGlass {
            value["break_glass"] = by_id(self.envelopes());
        }
        value
    }
}
