//! Requests, from the grader to a driver.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

/// One line on a driver's stdin.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The reply repeats it.
    pub id: u64,
    /// What the injected clock shows during this request. Without it the clock is the real one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub now: Option<Timestamp>,
    /// Call the `clock` hook before every reading of the clock, so that the grader can step the request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub step: bool,
    /// What to do.
    #[serde(flatten)]
    pub op: Op,
}

/// An operation. Its fields are documented in `docs/drivers.md`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "op", content = "with", rename_all = "snake_case")]
pub enum Op {
    Hello {
        protocol: u32,
    },
    Open(Box<Open>),
    Call(Box<Call>),
    Resume {
        continuation: String,
    },
    Answer(Answer),
    Resolve {
        effect_key: String,
        to: Resolution,
        by: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        attempt: Option<u64>,
    },
    Delegate {
        parent: String,
        grant: Value,
        by: Who,
    },
    Revoke {
        delegation: String,
        by: String,
    },
    Propose {
        candidate: PolicyFiles,
        by: Who,
        approval: Option<String>,
    },
    Token {
        effect_key: Option<String>,
        attempt: Option<u64>,
    },
    Read {},
    CheckChain {},
    Ping {},
    Hop {
        parent: String,
        grant: Value,
        by: Who,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        action_id: Option<String>,
    },
    Observe(Observation),
    Anchor {},
    CheckAnchors {},
    Prune {
        through: i64,
        older_than_seconds: u64,
    },
    PlaceHold {
        hold_id: String,
        from_seq: i64,
        to_seq: Option<i64>,
        reason: String,
        by: String,
    },
    ReleaseHold {
        hold_id: String,
        by: String,
    },
}

impl Op {
    /// The parent, the grant and the creator of a delegation or a hop.
    pub fn delegation(&self) -> Option<(&str, &Value, &Who)> {
        match self {
            Self::Delegate { parent, grant, by } | Self::Hop { parent, grant, by, .. } => {
                Some((parent, grant, by))
            }
            _ => None,
        }
    }
}

/// What a process has seen of an upstream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    pub upstream: String,
    /// The action whose tool was seen. Without one, it is the certificate.
    pub action: Option<String>,
    #[serde(flatten)]
    pub seen: Seen,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    /// The leaf's DER bytes, in hex.
    Certificate(String),
    /// The tool's whole entry in `tools/list`.
    Entry(Value),
    /// Of either, where the policy gives nothing else.
    Digest(String),
}

/// A policy on disk. A path's content never changes, so a driver may cache what it parsed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PolicyFiles {
    pub policy: PathBuf,
    pub authority: Option<PathBuf>,
}

/// Builds a kernel, in place of the one before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Open {
    /// `sqlite://PATH`, or a Postgres URL with `ctrlrun_schema`.
    pub store: String,
    pub files: PolicyFiles,
    pub environment: String,
    /// `host:port` of the grader's remote.
    pub remote: String,
    pub lease_seconds: u32,
    pub approval_ttl_seconds: u32,
    /// Added to the real clock, in requests that have no `now`.
    pub clock_offset_us: i64,
    pub identity: Option<Identity>,
    /// Verify approvers, and read their roles from the claim `roles`.
    pub approver_identity: bool,
    pub require_approved_policy: bool,
    /// The name of the server whose observations pins are checked against.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<String>,
}

/// The kernel's identity provider.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Identity {
    /// Asks the remote's `identity` hook.
    Remote,
    /// Verifies the call's `authorization` header.
    Jwt(Jwt),
}

/// HS256 tokens of any `typ`, checked against a file of Security Event Tokens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Jwt {
    pub secret: String,
    pub issuer: String,
    pub audience: String,
    pub agent_claim: String,
    pub user_claim: Option<String>,
    pub feed: PathBuf,
    pub feed_issuers: Vec<String>,
}

/// A principal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Who {
    pub agent: String,
    #[serde(default)]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub claims: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

impl std::fmt::Display for Who {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.user {
            Some(user) => write!(f, "{}/{user}", self.agent),
            None => f.write_str(&self.agent),
        }
    }
}

/// One action, proposed to the gate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub entry: Entry,
    pub action: String,
    pub arguments: Arguments,
    pub principal: Option<Who>,
    /// What the policy's templates give, unless the entry is `execute`.
    pub resource: Option<String>,
    pub effect_key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authorization: Option<String>,
    /// The providers to attach, among `scope`, `preconditions` and `reconcile`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub providers: Vec<Hook>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reconcile_eagerly: bool,
    /// In each provider, append to every list among the caller's own copy of the arguments.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tamper: bool,
}

/// The way into the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// The kernel applies the policy's templates.
    Protect,
    /// As `protect`, and a call that needs approval waits for the answer.
    Wait,
    /// The caller brings the resource and the effect key.
    Execute,
}

/// An action's arguments, and the order in which their keys are sent.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Arguments {
    pub values: Map<String, Value>,
    #[serde(skip)]
    pub backwards: bool,
}

impl Serialize for Arguments {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if self.backwards {
            to.collect_map(self.values.iter().rev().map(|(key, value)| (key, Backwards(value))))
        } else {
            self.values.serialize(to)
        }
    }
}

struct Backwards<'a>(&'a Value);

impl Serialize for Backwards<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Object(map) => to.collect_map(map.iter().rev().map(|(k, v)| (k, Backwards(v)))),
            other => other.serialize(to),
        }
    }
}

/// A yes or a no to an approval request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub entry: AnswerEntry,
    pub approval: String,
    pub grant: bool,
    /// The approver string, which proves nothing.
    pub name: String,
    /// Who the approver's credential shows, if one was verified.
    pub verified: Option<Who>,
}

/// The way an answer arrives. A kernel that has one way uses it for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerEntry {
    /// A library call.
    Library,
    /// The tool that approvers use.
    Console,
}

/// What a person found out about an ambiguous effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    Committed,
    Failed,
}

/// Who calls the remote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    Execute,
    Scope,
    Preconditions,
    Reconcile,
    Identity,
    Wait,
    Clock,
    /// The `ping` operation, which obeys as an executor does.
    Ping,
    AnchorMake,
    AnchorCheck,
    AnchorSince,
    AnchorLatest,
}
