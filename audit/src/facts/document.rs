//! A row of `receipts`, or a line of an export, as far as it can be read.

use ctrlrun_kernel::Digest;

use super::link::{Content, DecidedUnder, Link, Stored};
use super::receipt::{self, Ending, Essentials, Receipt};
use super::revisions::Revisions;
use crate::json::{self, Document, Json};
use crate::source::rows::{Flaw, Row};
use crate::time::Time;
use crate::words::ReceiptName;

/// How one audit reads receipts.
pub struct Reading<'a> {
    pub is_export: bool,
    pub revisions: &'a Revisions<'a>,
    pub has_delegations: bool,
    pub amount_argument: &'a str,
}

/// Its text, parsed.
pub struct Parsed<'a> {
    row: Row<'a>,
    document: Result<Document<'a>, Flaw>,
    /// What stands for the id of a line that gives none.
    stand_in: String,
}

pub struct StoredReceipt<'a> {
    pub name: ReceiptName<'a>,
    pub version: u8,
    pub action_id: Option<&'a str>,
    pub repeated_key: Option<&'a str>,
    pub lacks_agent: bool,
    pub readable: Result<Readable<'a>, Flaw>,
}

pub struct Readable<'a> {
    pub finished: Time,
    pub content: Content,
    policy_version: Option<&'a str>,

    /// The columns that are no copy of the document.
    pub disagreeing: Vec<&'static str>,
    pub body: Body<'a>,
}

#[expect(clippy::large_enum_variant, reason = "one is alive at a time")]
pub enum Body<'a> {
    /// Written by the `prune` command, and exempt from all but the chain.
    Prune,
    Malformed(Flaw),
    Action {
        receipt: Receipt<'a>,
        hash_fits: bool,
    },
}

impl<'a> Parsed<'a> {
    pub fn new(row: Row<'a>, is_export: bool) -> Parsed<'a> {
        let document = row.get("json").and_then(|text| match json::parse(text) {
            Ok(document) if document.root.is_object() => Ok(document),
            Ok(_) => Err(Flaw("it is not a JSON object".to_owned())),
            Err(offset) => Err(Flaw(format!("it stops being JSON at byte {offset}"))),
        });
        let is_named = document.as_ref().is_ok_and(|it| it.root.at("receipt_id").text().is_some());
        let stand_in = if is_export && !is_named { name_in_debris(row) } else { String::new() };
        Parsed { row, document, stand_in }
    }

    pub fn read(&'a self, reading: &Reading, scratch: &'a mut Vec<u8>) -> StoredReceipt<'a> {
        let (row, document) = (self.row, self.document.as_ref());
        let root = document.map_or(&Json::Null, |document| &document.root);
        let name = match reading.is_export {
            true => ReceiptName {
                seq: root.at("seq").integer(),
                id: root.at("receipt_id").text().unwrap_or(&self.stand_in),
            },
            false => ReceiptName {
                seq: row.get("seq").ok(),
                id: row.get("receipt_id").unwrap_or_default(),
            },
        };
        let readable =
            document.map_err(Flaw::clone).and_then(|document| match document.unhashable {
                Some(what) => Err(Flaw(format!("it holds {what}, which cannot be hashed"))),
                None => Readable::read(reading, row, name, root, scratch),
            });
        let action_id = match &readable {
            Ok(Readable { body: Body::Action { .. }, .. }) => root.at("action_id").text(),
            _ if reading.is_export => None,
            _ => row.get("action_id").ok(),
        };
        StoredReceipt {
            name,
            version: receipt::version(root),
            action_id,
            repeated_key: document.ok().and_then(|document| document.repeated_key.as_deref()),
            lacks_agent: document.is_ok()
                && !receipt::has_agent(root)
                && root.get("refusal").is_none(),
            readable,
        }
    }
}

/// The id that can still be made out in a line that is not JSON, and where the line is.
fn name_in_debris(row: Row) -> String {
    let (text, line) =
        (row.get::<&str>("json").unwrap_or_default(), row.get("number").unwrap_or(0));
    let id = text.find("ctr_").and_then(|start| text[start..].split('"').next());
    id.map_or_else(|| format!("on line {line}"), |id| format!("{id:.36}, on line {line}"))
}

impl<'a> StoredReceipt<'a> {
    /// Its place in the chain, if it has one.
    pub fn link(&self) -> Option<Link<'_>> {
        let decided = |readable: &Readable<'a>| {
            let Body::Action { receipt, .. } = &readable.body else { return None };
            Some(DecidedUnder {
                at: receipt.finished,
                policy_hash: receipt.policy_hash?,
                version: readable.policy_version,
                environment: receipt.environment,
                revision: receipt.revision,
                observed: receipt.is_observed(),
            })
        };
        Some(Link {
            seq: self.name.seq?,
            id: self.name.id,
            content: self.readable.as_ref().map(|it| it.content).map_err(|flaw| flaw.0.as_str()),
            decided: self.readable.as_ref().ok().and_then(decided),
        })
    }
}

impl<'a> Readable<'a> {
    fn read(
        reading: &Reading,
        row: Row,
        name: ReceiptName<'a>,
        root: &'a Json,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Readable<'a>, Flaw> {
        let essentials = Essentials::read(root)?;
        let finished = essentials.finished;
        let content = content(reading, row, root, scratch);
        let body = match Receipt::read(root, name, essentials) {
            _ if receipt::is_prune(root) => Body::Prune,
            Ok(receipt) => complete(reading, receipt, root, scratch),
            Err(flaw) => Body::Malformed(flaw),
        };
        Ok(Readable {
            finished,
            content,
            policy_version: root.at("policy_version").text(),

            disagreeing: match reading.is_export {
                true => Vec::new(),
                false => disagreeing_columns(row, root, finished).collect(),
            },
            body,
        })
    }
}

fn content(reading: &Reading, row: Row, root: &Json, scratch: &mut Vec<u8>) -> Content {
    scratch.clear();
    root.write(scratch);
    let hash = Digest::of(scratch);
    let stored = match (!reading.is_export).then(|| row.nullable::<Digest>("hash")) {
        None => Stored::Fits,
        Some(Ok(Some(stored))) if stored == hash => Stored::Fits,
        Some(Ok(None)) => Stored::Absent,
        Some(_) => Stored::Differs,
    };
    let previous = root.at("prev_hash").text().and_then(|text| text.parse::<Digest>().ok());
    Content { hash: *hash.as_bytes(), previous: previous.map(|it| *it.as_bytes()), stored }
}

/// Adds what depends on the audit.
fn complete<'a>(
    reading: &Reading,
    receipt: Receipt<'a>,
    root: &'a Json,
    scratch: &'a mut Vec<u8>,
) -> Body<'a> {
    let hash_fits =
        receipt.action_hash.parse() == Ok(receipt::action_hash(root, "action", scratch));
    let (revision, arguments) = (reading.revisions.bind(&receipt), root.at("arguments"));
    scratch.clear();
    let has_grants = revision.is_some() || reading.has_delegations;
    if matches!(receipt.ending, Ending::Ran(_)) && has_grants || receipt.is_policy_change() {
        arguments.write(scratch);
    }
    let amount = match arguments.at(reading.amount_argument) {
        Json::Integer(digits) => Some(*digits),
        other => other.text(),
    };
    let arguments = str::from_utf8(scratch).expect("canonical JSON is UTF-8");
    Body::Action { receipt: Receipt { revision, arguments, amount, ..receipt }, hash_fits }
}

fn disagreeing_columns(
    row: Row,
    root: &Json,
    finished: Time,
) -> impl Iterator<Item = &'static str> {
    let text = |column| {
        let agrees = row
            .nullable(column)
            .is_ok_and(|copy: Option<&str>| root.at(column).nullable(Json::text) == Some(copy));
        (column, agrees)
    };
    let seq = root.at("seq").nullable(Json::integer);
    let checks = [
        text("receipt_id"),
        text("action_id"),
        text("effect_key"),
        text("result"),
        text("prev_hash"),
        ("seq", row.nullable("seq").is_ok_and(|copy| Some(copy) == seq)),
        ("ts", row.get("ts").is_ok_and(|ts: Time| ts.to_millis() == finished.to_millis())),
    ];
    checks.into_iter().filter(|(_, agrees)| !agrees).map(|(column, _)| column)
}
