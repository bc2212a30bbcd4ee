//! What an agent proposes to do, and the hash that an approval is bound to.

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::{
    id,
    json::{self, Digest, NotCanonical},
};

/// Who acts: an agent, perhaps for a user.
///
/// Only `agent` and `user` enter an action's hash, so an approval outlives a renewed token.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Principal {
    /// The agent's name. Never empty.
    pub agent: String,
    /// The user that the agent acts for.
    pub user: Option<String>,
    /// What the identity provider vouches for: strings, integers, booleans and lists of strings.
    pub claims: Map<String, Value>,
    /// Who issued the credential.
    pub issuer: Option<String>,
    /// The last instant at which the credential is valid.
    pub expires_at: Option<Timestamp>,
}

impl Principal {
    /// An agent that acts for nobody, with no credential.
    pub fn new(agent: impl Into<String>) -> Principal {
        let agent = agent.into();
        Principal { agent, user: None, claims: Map::new(), issuer: None, expires_at: None }
    }

    /// The same agent, acting for this user.
    #[must_use]
    pub fn with_user(self, user: impl Into<String>) -> Principal {
        Principal { user: Some(user.into()), ..self }
    }

    /// Whether the credential has lapsed. It is still valid at the instant it expires.
    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|deadline| now > deadline)
    }

    /// Checks that a receipt can carry this principal.
    pub fn validate(&self) -> Result<(), InvalidAction> {
        not_empty("agent", Some(&self.agent))?;
        not_empty("user", self.user.as_ref())?;
        not_empty("issuer", self.issuer.as_ref())?;
        for (name, value) in &self.claims {
            not_empty("claim name", Some(name))?;
            let fits = match value {
                Value::String(_) | Value::Bool(_) => true,
                Value::Number(_) => json::canonical(value).is_ok(),
                Value::Array(items) => items.iter().all(Value::is_string),
                Value::Null | Value::Object(_) => false,
            };
            if !fits {
                return Err(InvalidAction::Claim(name.clone()));
            }
        }
        Ok(())
    }
}

/// One proposed call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Action {
    /// `act_` and 32 hex digits. Not hashed.
    pub id: String,
    /// The name that the policy lists.
    pub name: String,
    /// The arguments. They hold no floats.
    pub arguments: Map<String, Value>,
    /// Who proposes it.
    pub principal: Principal,
    /// What it acts on.
    pub resource: Option<String>,
    /// Where it runs.
    pub environment: String,
}

/// Why an action cannot be proposed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidAction {
    /// The named field is an empty string.
    #[error("the {0} is empty")]
    Empty(&'static str),
    /// The named claim has a type that a receipt cannot carry.
    #[error("the claim {0:?} is not a string, an integer, a boolean or a list of strings")]
    Claim(String),
    /// The arguments cannot be hashed.
    #[error("in the arguments, {0}")]
    Arguments(#[from] NotCanonical),
}

impl Action {
    /// An action with a new id. [`Action::hash`] checks it.
    pub fn new(
        name: impl Into<String>,
        arguments: Map<String, Value>,
        principal: Principal,
        resource: Option<String>,
        environment: impl Into<String>,
    ) -> Action {
        let (name, environment) = (name.into(), environment.into());
        Action { id: id::action(), name, arguments, principal, resource, environment }
    }

    /// The action's hash, which covers all but its id and its principal's credential.
    pub fn hash(&self) -> Result<Digest, InvalidAction> {
        self.canonical().map(|bytes| Digest::of(&bytes))
    }

    /// The bytes that [`Action::hash`] is the hash of.
    pub fn canonical(&self) -> Result<Vec<u8>, InvalidAction> {
        not_empty("action name", Some(&self.name))?;
        not_empty("environment", Some(&self.environment))?;
        not_empty("resource", self.resource.as_ref())?;
        self.principal.validate()?;

        let mut out = Vec::with_capacity(320);
        out.extend_from_slice(br#"{"arguments":"#);
        json::write_member(&self.arguments, &mut out)?;
        out.extend_from_slice(br#","environment":"#);
        json::write_str(&self.environment, &mut out);
        out.extend_from_slice(br#","name":"#);
        json::write_str(&self.name, &mut out);
        out.extend_from_slice(br#","principal":{"agent":"#);
        json::write_str(&self.principal.agent, &mut out);
        out.extend_from_slice(br#","user":"#);
        json::write_optional(self.principal.user.as_deref(), &mut out);
        out.extend_from_slice(br#"},"resource":"#);
        json::write_optional(self.resource.as_deref(), &mut out);
        out.extend_from_slice(br#","schema":"ctrlrun.action/v1"}"#);
        Ok(out)
    }
}

fn not_empty(field: &'static str, text: Option<&String>) -> Result<(), InvalidAction> {
    if text.is_some_and(String::is_empty) { Err(InvalidAction::Empty(field)) } else { Ok(()) }
}
