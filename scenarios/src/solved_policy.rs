//! A policy as the grader uses it: solved, written where drivers can load it, and open to edits.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use ctrlrun_harness::internal::Settings;
use ctrlrun_kernel::internal::policy::CHANGE_ACTION;
use ctrlrun_kernel::internal::yaml::{Kind, Node, Source};
use ctrlrun_kernel::{Digest, DocumentError, Grant, Policy};
use ctrlrun_model::internal::protocol::PolicyFiles;
use ctrlrun_reports::{Catalogue, CatalogueId};
use serde_json::{Map, Value};
use tempfile::NamedTempFile;

use crate::not_passed::{Checked, NotPassed};
use crate::solver::{Case, Solver};

const EXAMPLE: &str = include_str!("example.yaml");
/// Further entries for its `actions`, which come last in it.
const EXAMPLE_PINS: &str = include_str!("example_pins.yaml");

/// A policy, with the text that it was read from.
#[derive(Clone)]
pub struct Documents {
    pub(crate) policy: Policy,
    pub(crate) source: Source,
    pub(crate) authority: Option<Source>,
}

impl Documents {
    /// Reads a policy and, if it has one, its separate authority document.
    pub fn read(policy: &Path, authority: Option<&Path>) -> Result<Self, DocumentError> {
        Self::new(Source::read(policy)?, authority.map(Source::read).transpose()?)
    }

    /// The built-in policy, which reaches every scenario of G1 to G24.
    pub fn example() -> Self {
        Self::example_for(Catalogue::V5)
    }

    /// The built-in policy that reaches every scenario of a catalogue. Pins need the format v8,
    /// which a deployment of G1 to G24 need not load.
    pub fn example_for(catalogue: Catalogue) -> Self {
        let text = match catalogue.has(CatalogueId::G27) {
            true => EXAMPLE.replace("ctrlrun.policy/v7", "ctrlrun.policy/v8") + EXAMPLE_PINS,
            false => EXAMPLE.to_owned(),
        };
        Self::new(Source::new("(built-in example)", &text), None).expect("a test loads it")
    }

    fn new(source: Source, authority: Option<Source>) -> Result<Self, DocumentError> {
        let mut policy = Policy::from_source(&source)?;
        if let Some(authority) = &authority {
            policy = policy.with_authority_source(authority)?;
        }
        Ok(Self { policy, source, authority })
    }

    /// Both documents as one value.
    fn merged(&self) -> Result<Value, DocumentError> {
        let mut merged = self.source.parse(|node| Ok(plain(node)))?;
        if let Some(authority) = &self.authority {
            let mut separate = authority.parse(|node| Ok(plain(node)))?;
            if separate["schema"].as_str() > merged["schema"].as_str() {
                merged["schema"] = separate["schema"].take();
            }
            merged["authority"] = separate["authority"].take();
        }
        Ok(merged)
    }
}

/// As [`Node::value`], with an unquoted `expires_at` taken for its text.
pub fn plain(node: &Node) -> Value {
    match &node.kind {
        Kind::Time(text) => ctrlrun_kernel::internal::yaml::iso_time(text).into(),
        Kind::List(items) => items.iter().map(plain).collect(),
        Kind::Mapping(members) => members.iter().map(|(k, v)| (&*k.name, plain(v))).collect(),
        _ => node.value().unwrap_or_default(),
    }
}

pub struct SolvedPolicy {
    pub documents: Documents,
    pub files: PolicyFiles,
    pub solver: Solver,
    folder: PathBuf,
    merged: OnceLock<Result<Value, DocumentError>>,
}

impl SolvedPolicy {
    pub fn new(
        documents: Documents,
        folder: &Path,
        interrupted: &Arc<AtomicBool>,
    ) -> io::Result<Self> {
        // Drivers get the very text that was solved, whatever happens to the user's file.
        let policy = write_once(folder, documents.source.contents())?;
        let authority = documents.authority.as_ref().map(|it| write_once(folder, it.contents()));
        Ok(Self {
            files: PolicyFiles { policy, authority: authority.transpose()? },
            solver: Solver::new(&documents.policy, documents.policy.environment())
                .stopped_by(interrupted),
            documents,
            folder: folder.into(),
            merged: OnceLock::new(),
        })
    }

    /// Another policy of the same run.
    pub fn beside(&self, documents: Documents) -> Checked<Arc<Self>> {
        Ok(Arc::new(Self::new(documents, &self.folder, self.solver.interrupt())?))
    }

    /// The same policy, solved for its pinned actions alone.
    pub fn for_its_pins(&self) -> Arc<Self> {
        let solver = Solver::new(self.loaded(), self.loaded().environment());
        Arc::new(Self {
            documents: self.documents.clone(),
            files: self.files.clone(),
            solver: solver.stopped_by(self.solver.interrupt()).for_pins(),
            folder: self.folder.clone(),
            merged: OnceLock::new(),
        })
    }

    /// A folder for other files that drivers read.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// How kernels are built for it, until a scenario says otherwise.
    pub fn settings(&self) -> Settings {
        Settings::new(self.files.clone(), self.loaded().environment())
    }

    pub fn loaded(&self) -> &Policy {
        &self.documents.policy
    }

    /// The root grant that decides a case.
    pub fn grant(&self, case: &Case) -> Option<&Grant> {
        Some(&self.loaded().authority()?.root(case.grant_id.as_ref()?)?.grant)
    }

    /// This policy, cut down to what a case uses and then changed.
    pub fn edited(&self, case: &Case, edit: impl FnOnce(&mut Draft)) -> Checked<Arc<Self>> {
        let merged = self.merged.get_or_init(|| self.documents.merged());
        let merged = merged.as_ref().map_err(NotPassed::error)?;
        let others = merged.as_object().into_iter().flatten().filter(|(key, _)| *key != "actions");
        let mut document: Value = others.map(|(key, value)| (key, value.clone())).collect();
        let listed = |name| Some((name, merged["actions"].get(name)?.clone()));
        document["actions"] =
            [&case.proposal.name, CHANGE_ACTION].into_iter().filter_map(listed).collect();
        let mut draft = Draft { document, case };
        edit(&mut draft);
        self.rewritten(&draft.document)
    }

    /// This policy, whole, with other values for some keys of its actions and grants.
    pub fn overridden(&self, overrides: &Overrides) -> Checked<Arc<Self>> {
        let merged = self.merged.get_or_init(|| self.documents.merged());
        let mut document = merged.clone().map_err(NotPassed::error)?;
        let set = |part: Option<&mut Value>, name: &str, keys: &Value| {
            let lacking = || NotPassed::error(format!("the policy has no `{name}` to override"));
            let part = part.and_then(Value::as_object_mut).ok_or_else(lacking)?;
            part.extend(keys.as_object().cloned().unwrap_or_default());
            Checked::Ok(())
        };
        for (name, keys) in &overrides.actions {
            set(document.pointer_mut("/actions").and_then(|it| it.get_mut(name)), name, keys)?;
        }
        for (id, keys) in &overrides.grants {
            let grants = document.pointer_mut("/authority/grants").and_then(Value::as_array_mut);
            set(grants.into_iter().flatten().find(|grant| grant["id"] == **id), id, keys)?;
        }
        self.rewritten(&document)
    }

    fn rewritten(&self, document: &Value) -> Checked<Arc<Self>> {
        let source = Source::new("an edited policy", &as_yaml(document));
        self.beside(Documents::new(source, None).map_err(NotPassed::error)?)
    }
}

/// New values for keys of a policy's actions, by name, and of its grants, by id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Overrides {
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub actions: Map<String, Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub grants: Map<String, Value>,
}

/// A change to a policy, and how a counterexample words it.
pub type Edit<'a> = (&'a str, &'a dyn Fn(&mut Draft));

/// A policy being edited round one case.
pub struct Draft<'a> {
    pub document: Value,
    case: &'a Case,
}

impl Draft<'_> {
    /// The entry of the case's action.
    pub fn entry(&mut self) -> &mut Value {
        &mut self.document["actions"][&self.case.proposal.name]
    }

    /// The grant that decides the case, which must have one.
    pub fn grant(&mut self) -> &mut Value {
        let grants = self.document["authority"]["grants"].as_array_mut().into_iter().flatten();
        let mut ours = grants.filter(|grant| grant["id"].as_str() == self.case.grant_id.as_deref());
        ours.next().expect("the scenario needs a case under a grant")
    }

    /// Changes the grant that decides the case, if one does, and leaves no other.
    pub fn sole_grant(&mut self, change: impl FnOnce(&mut Value)) {
        if self.case.grant_id.is_some() {
            let mut grant = self.grant().take();
            change(&mut grant);
            self.document["authority"]["grants"] = Value::Array(vec![grant]);
        }
    }

    /// Declares at least this version of the format, for an edit that needs it.
    pub fn at_least(&mut self, version: u8) {
        let wanted = format!("ctrlrun.policy/v{version}");
        if self.document["schema"].as_str() < Some(&wanted) {
            self.document["schema"] = wanted.into();
        }
    }
}

/// Takes a key out of an object.
pub fn remove(object: &mut Value, key: &str) {
    object.as_object_mut().map(|members: &mut Map<_, _>| members.remove(key));
}

/// JSON is YAML, once the characters that YAML refuses or takes for line ends are escaped.
pub fn as_yaml(document: &Value) -> String {
    let mut text = String::new();
    for character in document.to_string().chars() {
        match character {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(character));
            }
            other => text.push(other),
        }
    }
    text
}

/// Names a file by its content, so that a driver parses each text once.
fn write_once(folder: &Path, text: &str) -> io::Result<PathBuf> {
    let name = hex::encode(&Digest::of(text.as_bytes()).as_bytes()[..8]);
    let path = folder.join(format!("policy-{name}.yaml"));
    if !path.exists() {
        // It gets its name once it is whole, so one that could not be written is never used.
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.persist(&path)?;
    }
    Ok(path)
}
