//! A policy: which actions run, which need approval, and who holds authority for them.
//!
//! What it does not list is denied. A policy that is missing or invalid is an error, never a default.

mod entry;
mod read;
mod template;
mod upstream;

use std::{collections::HashMap, env, fmt, path::Path, sync::Arc};

use serde_json::{Map, Value};

pub use crate::language::{Condition, DATA_SCOPE, HashForm, Op, Schema, Surprise};
pub use entry::{Control, Decision, Entry, PolicyReason, Rule, Ruling};
pub use template::{Part, Template, TemplateError, rendered};
pub use upstream::Pin;

use crate::{
    authority::Authority,
    json::{self, Digest},
    yaml::{self, DocumentError, Problem, Source},
};

/// The action that approves a policy. Only the policy-change flow executes it.
pub const CHANGE_ACTION: &str = "ctrlrun.policy.change";

/// How the effect key of an approved policy starts. No other key may.
pub const CHANGE_PREFIX: &str = "policy:";

/// Whether a policy's refusals stop anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// They do.
    Enforce,
    /// The action runs, and its receipt says what would have stopped it.
    Observe,
}

impl Mode {
    /// The word that a policy uses.
    pub fn as_str(self) -> &'static str {
        match self {
            Mode::Enforce => "enforce",
            Mode::Observe => "observe",
        }
    }
}

/// An environment's name is blank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is blank or not text; name an environment, or leave it unset")]
pub struct BlankEnvironment(&'static str);

/// A loaded policy, with its authority if it has one. Clones are cheap.
#[derive(Clone)]
pub struct Policy {
    document: Arc<Document>,
    authority: Option<Arc<Authority>>,
}

struct Document {
    file: String,
    schema: Schema,
    mode: Mode,
    environment: Option<String>,
    version: Option<String>,
    entries: Vec<Entry>,
    by_name: HashMap<String, usize>,
    /// `actions` and `controls` are hashed as written, so their canonical bytes are kept.
    actions_json: Vec<u8>,
    controls_json: Vec<u8>,
}

impl Policy {
    /// Loads a policy file.
    pub fn from_path(path: impl AsRef<Path>) -> Result<Policy, DocumentError> {
        Policy::from_source(&Source::read(path.as_ref())?)
    }

    /// Loads a policy from YAML text.
    pub fn from_yaml(text: &str) -> Result<Policy, DocumentError> {
        Policy::from_source(&Source::new("<policy>", text))
    }

    #[doc(hidden)]
    pub fn from_source(source: &Source) -> Result<Policy, DocumentError> {
        let (document, authority) = source.parse(|root| read::document(source.name(), root))?;
        Ok(Policy { document: Arc::new(document), authority: authority.map(Arc::new) })
    }

    /// Adds the authority of a standalone file. The policy must have none of its own.
    pub fn with_authority_path(self, path: impl AsRef<Path>) -> Result<Policy, DocumentError> {
        self.with_authority_source(&Source::read(path.as_ref())?)
    }

    /// Adds the authority of a standalone YAML document. The policy must have none of its own.
    pub fn with_authority_yaml(self, text: &str) -> Result<Policy, DocumentError> {
        self.with_authority_source(&Source::new("<authority>", text))
    }

    #[doc(hidden)]
    pub fn with_authority_source(self, source: &Source) -> Result<Policy, DocumentError> {
        if let Some(own) = &self.authority {
            return Err(Problem::whole(format!(
                "{} has an `authority` already",
                yaml::quote(&own.file)
            ))
            .hint("keep the grants in one of the two files")
            .in_file(source.name(), ""));
        }
        let authority = source.parse(|root| Authority::read_standalone(source.name(), root))?;
        Ok(Policy { authority: Some(Arc::new(authority)), ..self })
    }

    /// The decision for an action. Authority is a separate question, which a gate asks first.
    pub fn decide(&self, name: &str, arguments: &Map<String, Value>) -> Ruling<'_> {
        match self.entry(name) {
            Some(entry) => entry.decide(arguments),
            None => Ruling {
                decision: Decision::Deny,
                reason: PolicyReason::UnknownAction,
                controls: &[],
            },
        }
    }

    /// Whether refusals stop anything.
    pub fn mode(&self) -> Mode {
        self.document.mode
    }

    /// The policy's `version`: a label for receipts, which is not hashed.
    pub fn version(&self) -> Option<&str> {
        self.document.version.as_deref()
    }

    /// The environment in force: `explicit`, else `CTRLRUN_ENVIRONMENT`, else the policy's own.
    pub fn resolve_environment(&self, explicit: Option<&str>) -> Result<String, BlankEnvironment> {
        const VARIABLE: &str = "CTRLRUN_ENVIRONMENT";
        let variable = env::var_os(VARIABLE).map(|name| name.into_string().unwrap_or_default());
        for (origin, name) in [(VARIABLE, variable.as_deref()), ("the environment", explicit)] {
            if name.is_some_and(yaml::is_blank) {
                return Err(BlankEnvironment(origin));
            }
        }
        Ok(explicit.or(variable.as_deref()).map_or(self.environment(), yaml::trim).into())
    }

    /// The policy's own `environment`, or else `production`.
    pub fn environment(&self) -> &str {
        self.document.environment.as_deref().map_or("production", yaml::trim)
    }

    /// The hash that receipts carry when the policy runs in this environment.
    ///
    /// It covers the whole document, so compute it once.
    pub fn hash(&self, environment: &str) -> Digest {
        self.hash_as(environment, HashForm::Current)
    }

    #[doc(hidden)]
    pub fn hash_as(&self, environment: &str, form: HashForm) -> Digest {
        Digest::of(&self.canonical(environment, form))
    }

    /// The bytes that the hash is taken of.
    #[doc(hidden)]
    pub fn canonical(&self, environment: &str, form: HashForm) -> Vec<u8> {
        let Document { actions_json, controls_json, mode, schema, .. } = &*self.document;
        let authority = self.authority().map_or(Value::Null, |authority| authority.hashed(form));
        let mut out = [br#"{"actions":"#, &actions_json[..], br#","authority":"#].concat();
        json::write(&authority, &mut out).expect("a loaded document has no floats");
        out.extend([br#","controls":"#, &controls_json[..], br#","environment":"#].concat());
        json::write_str(environment, &mut out);
        out.extend(format!(r#","mode":"{}","schema":"{schema}"}}"#, mode.as_str()).bytes());
        out
    }

    /// The name that the document was loaded under.
    #[doc(hidden)]
    pub fn file(&self) -> &str {
        &self.document.file
    }

    #[doc(hidden)]
    pub fn schema(&self) -> Schema {
        self.document.schema
    }

    #[doc(hidden)]
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.document.by_name.get(name).map(|&index| &self.document.entries[index])
    }

    /// The entries, in the order written.
    #[doc(hidden)]
    pub fn entries(&self) -> &[Entry] {
        &self.document.entries
    }

    /// `None` if every principal passes.
    #[doc(hidden)]
    pub fn authority(&self) -> Option<&Authority> {
        self.authority.as_deref()
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy")
            .field("file", &self.file())
            .field("actions", &self.entries().len())
            .finish_non_exhaustive()
    }
}
