//! What a process has last seen of the server behind its actions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::mutex::lock;
use crate::policy::Pin;
use crate::{Digest, NotCanonical, Reason, json};

/// The observations of one server, which actions with an `upstream` pin are checked against.
///
/// Give a clone to [`GateBuilder::upstream`](crate::GateBuilder::upstream), and tell it what you
/// see whenever you connect. The latest observation wins, and none is stored.
#[derive(Clone, Debug, Default)]
pub struct Upstream(Arc<Mutex<Observed>>);

#[derive(Debug, Default)]
struct Observed {
    certificate: Option<Digest>,
    /// By action. An entry that has no digest fits no pin.
    tools: HashMap<String, Option<Digest>>,
}

impl Upstream {
    /// A server of which nothing has been seen.
    pub fn new() -> Self {
        Self::default()
    }

    /// Notes the DER bytes of the server's leaf certificate, and gives the digest that pins it.
    pub fn observe_certificate(&self, der: &[u8]) -> Digest {
        let digest = Digest::of(der);
        self.observe_certificate_digest(digest);
        digest
    }

    /// The same, where only the digest is known.
    pub fn observe_certificate_digest(&self, digest: Digest) {
        self.observed().certificate = Some(digest);
    }

    /// Notes the whole `tools/list` entry of the tool behind an action, and gives the digest that
    /// pins it. An entry with a float has none: it still replaces the last, and fits no pin.
    pub fn observe_tool(&self, action: &str, entry: &Value) -> Result<Digest, NotCanonical> {
        let digest =
            json::hash(&json!({"schema": "ctrlrun.upstream.tool_schema/v1", "entry": entry}));
        self.observed().tools.insert(action.to_owned(), digest.as_ref().ok().copied());
        digest
    }

    /// The same, where only the digest is known.
    pub fn observe_tool_digest(&self, action: &str, digest: Digest) {
        self.observed().tools.insert(action.to_owned(), Some(digest));
    }

    /// Why the action may not run, and which part of its pin says so.
    pub(crate) fn check(&self, pin: &Pin, action: &str) -> Result<(), (Reason, &'static str)> {
        let observed = self.observed();
        let judge = |part, fits: Option<bool>| match fits {
            None => Err((Reason::UpstreamUnverified, part)),
            Some(false) => Err((Reason::UpstreamMismatch, part)),
            Some(true) => Ok(()),
        };
        if !pin.certificates.is_empty() {
            judge("certificate", observed.certificate.map(|it| pin.certificates.contains(&it)))?;
        }
        if pin.tool.is_some() {
            judge("tool", observed.tools.get(action).map(|it| *it == pin.tool))?;
        }
        Ok(())
    }

    fn observed(&self) -> MutexGuard<'_, Observed> {
        lock(&self.0)
    }
}
