//! A receipt document, read field by field.

use std::fmt;

use ctrlrun_kernel::Digest;
use ctrlrun_kernel::internal::policy::CHANGE_ACTION;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::json::{self, Json};
use crate::source::rows::Flaw;
use crate::time::Time;
use crate::words::{Quoted, ReceiptName};

pub const NEWEST_VERSION: u8 = 7;
const PRUNE_ACTION: &str = "ctrlrun.retention.prune";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Committed,
    Failed,
    Ambiguous,
}

impl Outcome {
    pub const ALL: [Outcome; 3] = [Outcome::Committed, Outcome::Failed, Outcome::Ambiguous];

    pub fn name(self) -> &'static str {
        ["committed", "failed", "ambiguous"][self as usize]
    }

    pub fn parse(text: &str) -> Option<Outcome> {
        Outcome::ALL.into_iter().find(|outcome| outcome.name() == text)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Ran(Outcome),
    Denied,
    Blocked,
    /// It ran in observe mode, with this outcome.
    Observed(Option<Outcome>),
}

impl Ending {
    pub fn name(self) -> &'static str {
        match self {
            Ending::Ran(outcome) => outcome.name(),
            Ending::Denied => "denied",
            Ending::Blocked => "blocked",
            Ending::Observed(_) => "observed",
        }
    }

    pub fn is_refusal(self) -> bool {
        matches!(self, Ending::Denied | Ending::Blocked)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decided {
    Allow,
    Approve,
    Deny,
}

impl Decided {
    pub fn name(self) -> &'static str {
        ["allow", "approve", "deny"][self as usize]
    }
}

/// An agent and the user it acts for: what makes two principals the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Party<'a> {
    pub agent: &'a str,
    pub user: Option<&'a str>,
}

impl<'a> Party<'a> {
    fn read(object: &'a Json) -> Option<Party<'a>> {
        let user = object.at("user").nullable(Json::text)?;
        Some(Party { agent: object.at("agent").text()?, user })
    }
}

impl fmt::Display for Party<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Quoted(self.agent).fmt(f)?;
        self.user.map_or(Ok(()), |user| write!(f, " for {}", Quoted(user)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approver<'a> {
    #[serde(borrow)]
    pub who: Party<'a>,
    /// Control ids.
    pub entitled: Vec<&'a str>,
    pub issuer: Option<&'a str>,
    pub granted: Option<Time>,
}

impl<'a> Approver<'a> {
    pub fn read(object: &'a Json) -> Option<Approver<'a>> {
        let entitled = object.at("entitled").list(Json::text)?;
        let (issuer, granted) = (object.at("issuer").text(), time(object.at("granted_at")));
        Some(Approver { who: Party::read(object)?, entitled, issuer, granted })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Charge<'a> {
    pub grant: &'a str,
    pub metric: &'a str,
    /// None if the action has no such amount, so that no ledger row can match.
    pub amount: Option<i64>,
}

/// What the rules need of a receipt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt<'a> {
    #[serde(borrow)]
    pub name: ReceiptName<'a>,
    pub version: u8,
    pub action: &'a str,
    pub action_hash: &'a str,
    /// Canonical JSON. Left empty when no policy or grant will ask for it.
    pub arguments: &'a str,
    pub principal: Party<'a>,
    pub principal_expiry: Option<Time>,
    pub resource: Option<&'a str>,
    pub environment: &'a str,
    pub decision: Decided,
    pub reason: Option<&'a str>,
    pub ending: Ending,
    pub error: Option<&'a str>,
    pub approval: Option<&'a str>,
    pub approver: Option<&'a str>,
    pub approvers: Vec<Approver<'a>>,
    pub fingerprint_at_request: Option<&'a str>,
    pub fingerprint_at_recheck: Option<&'a str>,
    pub effect_key: Option<&'a str>,
    pub attempt: i64,
    pub started: Time,
    pub finished: Time,
    pub policy_hash: Option<&'a str>,
    /// Which of the supplied policies it is bound to.
    pub revision: Option<usize>,
    pub grant: Option<&'a str>,
    pub task: Option<&'a str>,
    pub hop: Option<&'a str>,
    pub scope_hash: Option<&'a str>,
    pub charges: Vec<Charge<'a>>,
    /// The argument that the audit takes for the amount, if that is a number or a text.
    pub amount: Option<&'a str>,
    pub currency: Option<&'a str>,
}

/// The fields without which a document is no receipt, and its link in the chain is broken.
pub struct Essentials {
    pub decision: Decided,
    pub ending: Ending,
    pub started: Time,
    pub finished: Time,
}

const FIRST_KEYS: [&str; 18] = [
    "receipt_id",
    "action_id",
    "action",
    "action_hash",
    "principal",
    "resource",
    "arguments",
    "environment",
    "decision",
    "decision_reason",
    "approval_id",
    "approver",
    "effect_key",
    "attempt",
    "result",
    "error",
    "started_at",
    "finished_at",
];

fn field<'a, 'j, T>(
    object: &'a Json<'j>,
    key: &str,
    read: impl FnOnce(&'a Json<'j>) -> Option<T>,
) -> Result<T, Flaw> {
    read(object.at(key)).ok_or_else(|| Flaw::new(key, "is not valid"))
}

pub fn time(value: &Json) -> Option<Time> {
    Time::parse(value.text()?)
}

pub fn has_agent(document: &Json) -> bool {
    document.at("principal").at("agent").text().is_some_and(|agent| !agent.is_empty())
}

/// The number in `schema`. A label that names none is judged as the newest.
pub fn version(document: &Json) -> u8 {
    let label = document.at("schema").text().and_then(|s| s.strip_prefix("ctrlrun.receipt/v"));
    match label.and_then(|number| number.parse().ok()) {
        Some(number @ 1..) => number,
        _ if document.get("schema").or(document.get("seq")).is_none() => 1,
        _ => NEWEST_VERSION,
    }
}

/// Whether the `prune` command wrote it. The name alone would exempt any receipt given that name.
pub fn is_prune(document: &Json) -> bool {
    let absent = |key| *document.at(key) == Json::Null;
    document.at("action").text() == Some(PRUNE_ACTION)
        && ["effect_key", "approval_id", "policy_hash"].into_iter().all(absent)
}

impl Essentials {
    pub fn read(document: &Json) -> Result<Essentials, Flaw> {
        if let Some(key) = FIRST_KEYS.iter().find(|key| document.get(key).is_none()) {
            return Err(Flaw::new(key, "is missing"));
        }
        field(document, "principal", |_| has_agent(document).then_some(()))?;
        field(document, "controls", |controls| controls.list(Json::text))?;
        let decision = field(document, "decision", |decision| match decision.text()? {
            "allow" => Some(Decided::Allow),
            "approve" => Some(Decided::Approve),
            "deny" => Some(Decided::Deny),
            _ => None,
        })?;
        let ending = field(document, "result", |result| match result.text()? {
            "denied" => Some(Ending::Denied),
            "blocked" => Some(Ending::Blocked),
            "observed" => {
                Some(Ending::Observed(document.at("execution").text().and_then(Outcome::parse)))
            }
            other => Outcome::parse(other).map(Ending::Ran),
        })?;
        let started = field(document, "started_at", time)?;
        Ok(Essentials {
            decision,
            ending,
            started,
            finished: field(document, "finished_at", time)?,
        })
    }
}

impl<'a> Receipt<'a> {
    pub fn is_policy_change(&self) -> bool {
        self.action == CHANGE_ACTION
    }

    pub fn is_observed(&self) -> bool {
        matches!(self.ending, Ending::Observed(_))
    }

    /// Reads all but `arguments`, `revision` and `amount`, which depend on the audit.
    pub fn read(
        document: &'a Json,
        name: ReceiptName<'a>,
        essentials: Essentials,
    ) -> Result<Receipt<'a>, Flaw> {
        let text = |key| field(document, key, Json::text);
        let optional = |key| field(document, key, |value| value.nullable(Json::text));
        let charge = |charge: &'a Json| {
            let (grant, metric) = (charge.at("grant_id").text()?, charge.at("metric").text()?);
            Some(Charge { grant, metric, amount: charge.at("amount").integer() })
        };
        for key in ["receipt_id", "action_id"] {
            text(key)?;
        }

        field(document, "arguments", |arguments| arguments.is_object().then_some(()))?;
        let Essentials { decision, ending, started, finished } = essentials;
        Ok(Receipt {
            name,
            version: version(document),
            action: text("action")?,
            action_hash: text("action_hash")?,
            arguments: "",
            principal: field(document, "principal", Party::read)?,
            principal_expiry: field(document.at("principal"), "expires_at", |at| {
                at.nullable(time)
            })?,
            resource: optional("resource")?,
            environment: text("environment")?,
            decision,
            reason: document.at("decision_reason").text(),
            ending,
            error: document.at("error").text(),
            approval: optional("approval_id")?,
            approver: document.at("approver").text(),
            approvers: field(document, "approvers", |list| list.list(Approver::read))?,
            fingerprint_at_request: optional("precondition_at_request")?,
            fingerprint_at_recheck: optional("precondition_at_recheck")?,
            effect_key: optional("effect_key")?,
            attempt: field(document, "attempt", |n| n.integer().filter(|n| *n > 0))?,
            started,
            finished,
            policy_hash: optional("policy_hash")?,
            revision: None,
            grant: optional("authority_grant_id")?,
            task: optional("task")?,
            hop: document.at("hop").text(),
            scope_hash: optional("scope_hash")?,
            charges: field(document, "budget_charges", |list| list.list(charge))?,
            amount: None,
            currency: document.at("arguments").at("currency").text(),
        })
    }
}

/// Whether this is how a kernel words an attempt that succeeded after it had lost its key.
pub fn tells_of_late_success(error: &str) -> bool {
    ["success (reported too late", "the executor returned, so"]
        .iter()
        .any(|it| error.starts_with(it))
}

pub fn parse_arguments(canonical: &str) -> Map<String, Value> {
    match json::parse(canonical).map(|document| document.root.to_value()) {
        Ok(Value::Object(arguments)) => arguments,
        _ => Map::new(),
    }
}

/// The hash of the action that a receipt or an approval spells out. They differ in `name_key`.
pub fn action_hash(object: &Json, name_key: &str, scratch: &mut Vec<u8>) -> Digest {
    let principal = object.at("principal");
    scratch.clear();
    for (lead, value) in [
        (r#"{"arguments":"#, object.at("arguments")),
        (r#","environment":"#, object.at("environment")),
        (r#","name":"#, object.at(name_key)),
        (r#","principal":{"agent":"#, principal.at("agent")),
        (r#","user":"#, principal.at("user")),
        (r#"},"resource":"#, object.at("resource")),
    ] {
        scratch.extend_from_slice(lead.as_bytes());
        value.write(scratch);
    }
    scratch.extend_from_slice(br#","schema":"ctrlrun.action/v1"}"#);
    Digest::of(scratch)
}
