//! The rules that one receipt can break by itself, and its facts for the others.

use ctrlrun_kernel::Digest;
use ctrlrun_reports::GuaranteeId;

use crate::case::{Case, malformed};
use crate::findings::{Remark, Rule};
use crate::json::{self, Document, Json};
use crate::receipt::{self, Ending, Essentials, NEWEST_VERSION, Receipt};
use crate::rules::chain::{self, Content, Link, Stored};
use crate::rules::{actions, scopes};
use crate::source::rows::{Flaw, Row};
use crate::words::{Quoted, ReceiptName, Time};

/// The first version that has a place in the chain.
const CHAINED_FROM: u8 = 3;

/// Takes a row of `receipts`, or a line of an export.
pub fn take(case: &Case, row: Row, scratch: &mut Vec<u8>) {
    let parsed = row.get("json").and_then(|text| match json::parse(text) {
        Ok(document) if document.root.is_object() => Ok(document),
        Ok(_) => Err(Flaw("it is not a JSON object".to_owned())),
        Err(offset) => Err(Flaw(format!("it stops being JSON at byte {offset}"))),
    });
    let root = parsed.as_ref().map_or(&Json::Null, |document| &document.root);
    let line;
    let (name, action) = if case.is_export {
        let id = match root.at("receipt_id").text() {
            Some(id) => id,
            None => {
                line = format!("on line {}", row.get::<i64>("number").unwrap_or_default());
                &line
            }
        };
        (ReceiptName { seq: root.at("seq").integer(), id }, None)
    } else {
        let id = row.get("receipt_id").unwrap_or_default();
        (ReceiptName { seq: row.get("seq").ok(), id }, row.get::<&str>("action_id").ok())
    };

    let taken = match &parsed {
        Ok(document) => take_document(case, row, name, document, scratch),
        Err(Flaw(flaw)) => {
            unreadable(case, name, Flaw(flaw.clone()));
            false
        }
    };
    if let (false, Some(action)) = (taken, action) {
        case.by_action.add(action, &actions::Fact::UnreadableReceipt);
    }
}

fn unreadable(case: &Case, name: ReceiptName, flaw: Flaw) {
    match name.seq {
        Some(seq) => chain::file(case, &Link { seq, id: name.id, content: Err(&flaw.0) }),
        None => malformed(&case.findings, &name, flaw),
    }
}

/// False if the document is too broken to be judged further.
fn take_document(
    case: &Case,
    row: Row,
    name: ReceiptName,
    document: &Document,
    scratch: &mut Vec<u8>,
) -> bool {
    let (root, findings) = (&document.root, &case.findings);
    let violation = |rule, sentence| findings.violation(rule, name.order(), &[&name], sentence);
    if let Some(key) = &document.repeated_key {
        let key = Quoted(key);
        violation(Rule::RepeatedKey, format!("{name} has the key {key} twice; only one is hashed"));
    }
    if !receipt::has_agent(root) && root.get("refusal").is_none() {
        violation(Rule::NoPrincipal, format!("{name} names no agent"));
    }
    let read = match document.unhashable {
        Some(what) => Err(Flaw(format!("it holds {what}, which cannot be hashed"))),
        None => Essentials::read(root),
    };
    let essentials = match read {
        Ok(essentials) => essentials,
        Err(flaw) => {
            unreadable(case, name, flaw);
            return false;
        }
    };
    link(case, row, name, root, scratch);
    if name.seq.is_some() && name.seq == case.retention.first_kept_seq() {
        _ = case.first_kept.set(essentials.finished);
    }
    if !case.is_export {
        for column in disagreeing_columns(row, root, essentials.finished) {
            let sentence = format!("the `{column}` column of {name} disagrees with its document");
            violation(Rule::ColumnDisagrees, sentence);
        }
    }
    if receipt::is_prune(root) {
        return true;
    }
    match Receipt::read(root, name, essentials) {
        Ok(receipt) => file(case, receipt, root, scratch),
        Err(flaw) => {
            malformed(findings, &name, flaw);
            return false;
        }
    }
    true
}

fn link(case: &Case, row: Row, name: ReceiptName, root: &Json, scratch: &mut Vec<u8>) {
    let version = receipt::version(root);
    if version > NEWEST_VERSION {
        case.findings.note(Remark::NewerFormat, name.order(), &name);
    }
    let Some(seq) = name.seq else {
        if version < CHAINED_FROM {
            return case.findings.note(Remark::PreChain, 0, &name);
        }
        let sentence = format!("chain break unchained: {name} is a v{version} receipt with no seq");
        return case.findings.violation(Rule::Unchained, 0, &[&name], sentence);
    };
    scratch.clear();
    root.write(scratch);
    let hash = Digest::of(scratch);
    let stored = match (!case.is_export).then(|| row.nullable::<Digest>("hash")) {
        None => Stored::Fits,
        Some(Ok(Some(stored))) if stored == hash => Stored::Fits,
        Some(Ok(None)) => Stored::Absent,
        Some(_) => Stored::Differs,
    };
    let previous = root.at("prev_hash").text().and_then(|text| text.parse::<Digest>().ok());
    let previous = previous.map(|digest| *digest.as_bytes());
    let content = Ok(Content { hash: *hash.as_bytes(), previous, stored });
    chain::file(case, &Link { seq, id: name.id, content });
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

fn file(case: &Case, receipt: Receipt, root: &Json, scratch: &mut Vec<u8>) {
    let (name, findings) = (receipt.name, &case.findings);
    findings.checked(GuaranteeId::G7);
    if receipt.action_hash.parse() != Ok(receipt::action_hash(root, "action", scratch)) {
        let sentence = format!("the action in {name} does not hash to its `action_hash`");
        findings.violation(Rule::ActionHash, name.order(), &[&name], sentence);
    }
    let revision = case.revisions.bind(&receipt, root.at("policy_hash").text());
    if revision.is_none() {
        findings.note(Remark::Unbound, name.order(), &name);
    }
    if receipt.ending == Ending::Observed {
        case.observation.include(receipt.started);
    }
    if let Some(scope) = root.at("scope_hash").text() {
        scopes::file(case, scope, &receipt, root.at("decision_reason").text());
    }

    scratch.clear();
    let has_grants = revision.is_some() || !case.delegations.is_empty();
    if matches!(receipt.ending, Ending::Ran(_)) && has_grants || receipt.is_policy_change() {
        root.at("arguments").write(scratch);
    }
    let arguments = str::from_utf8(scratch).expect("canonical JSON is UTF-8");
    let receipt = Receipt { revision, arguments, ..receipt };
    if case.is_export {
        actions::judge_alone(case, receipt);
    } else {
        let action = root.at("action_id").text().unwrap_or_default();
        case.by_action.add(action, &actions::Fact::Receipt(receipt));
    }
}
