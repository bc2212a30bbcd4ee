//! Writing and reading the JSON that rows hold.

use std::collections::BTreeMap;
use std::io::Write;

use jiff::Timestamp;
use serde_json::{Map, Value, value::RawValue};

use crate::{Action, Principal, json, time};

/// Writes an object member by member. It is canonical if the keys are given in order.
pub(crate) struct Object(Vec<u8>);

impl Object {
    pub fn new() -> Self {
        Self::with_capacity(96)
    }

    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    fn member(mut self, key: &str, value: impl FnOnce(&mut Vec<u8>)) -> Self {
        let opening = if self.0.is_empty() { b"{\"" } else { b",\"" };
        self.0.extend_from_slice(opening);
        self.0.extend_from_slice(key.as_bytes());
        self.0.extend_from_slice(b"\":");
        value(&mut self.0);
        self
    }

    pub fn text(self, key: &str, text: &str) -> Self {
        self.member(key, |out| json::write_str(text, out))
    }

    /// A string, or `null`.
    pub fn nullable(self, key: &str, text: Option<&str>) -> Self {
        self.member(key, |out| json::write_optional(text, out))
    }

    /// A string, or no member at all.
    pub fn optional(self, key: &str, text: Option<&str>) -> Self {
        match text {
            Some(text) => self.text(key, text),
            None => self,
        }
    }

    /// A value whose `Display` is JSON: an integer, a boolean, or a finished object.
    pub fn raw(self, key: &str, json: impl std::fmt::Display) -> Self {
        self.member(key, |out| write!(out, "{json}").expect("a Vec takes every write"))
    }

    pub fn time(self, key: &str, at: Timestamp) -> Self {
        self.text(key, &time::millis(at))
    }

    pub fn map(self, key: &str, map: &Map<String, Value>) -> Self {
        self.member(key, |out| {
            let start = out.len();
            if json::write_object(map, out).is_err() {
                // The gate has hashed every map it writes. Another caller's floats are kept as
                // they are, and the chain walk then reports the receipt.
                out.truncate(start);
                serde_json::to_writer(out, map).expect("a Vec takes every write");
            }
        })
    }

    pub fn texts(self, key: &str, texts: &[String]) -> Self {
        self.member(key, |out| serde_json::to_writer(out, texts).expect("a Vec takes every write"))
    }

    pub fn objects(self, key: &str, objects: impl Iterator<Item = Object>) -> Self {
        let objects: Vec<_> = objects.map(Object::finish).collect();
        self.raw(key, format_args!("[{}]", objects.join(",")))
    }

    pub fn finish(mut self) -> String {
        if self.0.is_empty() {
            self.0.push(b'{');
        }
        self.0.push(b'}');
        String::from_utf8(self.0).expect("only UTF-8 is written")
    }
}

/// Reads stored JSON as it was written, whatever its keys.
pub(crate) fn parse(text: &str) -> Option<Value> {
    // serde_json reads an object keyed `$serde_json::private::…` as a number or as raw text, and
    // stops at a depth that arguments may pass.
    let plain = !text.contains('$') && !text.contains("\\u");
    let quick = plain.then(|| serde_json::from_str(text).ok()).flatten();
    quick.or_else(|| parse_by_level(serde_json::from_str(text).ok()?, 0))
}

fn parse_by_level(raw: &RawValue, depth: usize) -> Option<Value> {
    let text = raw.get();
    let inner = |raw| parse_by_level(raw, depth + 1);
    match text.as_bytes().first()? {
        _ if depth > json::MAX_DEPTH => None,
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            members.into_iter().map(|(key, raw)| Some((key, inner(raw)?))).collect()
        }
        b'[' => serde_json::from_str::<Vec<&RawValue>>(text).ok()?.into_iter().map(inner).collect(),
        _ => serde_json::from_str(text).ok(),
    }
}

/// A principal, with its expiry in the given spelling.
pub(crate) fn principal(principal: &Principal, spell: fn(Timestamp) -> String) -> String {
    Object::new()
        .text("agent", &principal.agent)
        .map("claims", &principal.claims)
        .nullable("expires_at", principal.expires_at.map(spell).as_deref())
        .nullable("issuer", principal.issuer.as_deref())
        .nullable("user", principal.user.as_deref())
        .finish()
}

/// The `action_json` column.
pub(crate) fn action(action: &Action) -> String {
    Object::with_capacity(320)
        .text("action_id", &action.id)
        .text("name", &action.name)
        .map("arguments", &action.arguments)
        .raw("principal", principal(&action.principal, time::column))
        .nullable("resource", action.resource.as_deref())
        .text("environment", &action.environment)
        .finish()
}

/// Reads an `action_json` column.
pub(crate) fn read_action(text: &str) -> Option<Action> {
    let document = parse(text)?;
    let string = |value: &Value| value.as_str().map(str::to_owned);
    let who = &document["principal"];
    let expires_at = match who["expires_at"].as_str() {
        Some(text) => Some(time::parse(text)?),
        None => None,
    };
    Some(Action {
        id: string(&document["action_id"])?,
        name: string(&document["name"])?,
        arguments: document["arguments"].as_object()?.clone(),
        principal: Principal {
            agent: string(&who["agent"])?,
            user: string(&who["user"]),
            claims: who["claims"].as_object().cloned().unwrap_or_default(),
            issuer: string(&who["issuer"]),
            expires_at,
        },
        resource: string(&document["resource"]),
        environment: string(&document["environment"])?,
    })
}
