//! A JSON reader for text that may be hostile.
//!
//! A general reader hides what an audit must see: it drops the first of two equal keys, rounds a
//! float, and may give some keys a private meaning. This one keeps going and names each such flaw.
//! It borrows from its input, which is also most of the audit's speed.

use std::borrow::Cow;

use ctrlrun_kernel::internal::json::{self as canonical, MAX_DIGITS};
use serde_json::Value;

/// Past what either kernel writes, and well within a thread's stack.
const MAX_DEPTH: usize = 512;

#[derive(Debug, PartialEq)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    /// The canonical digits, with their sign.
    Integer(&'a str),
    /// A float, or an integer too long to hash.
    OtherNumber,
    /// Borrowed exactly when it was written without escapes.
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    /// Sorted by key. Of equal keys the last is kept, as the Python package does.
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

#[derive(Debug)]
pub struct Document<'a> {
    pub root: Json<'a>,
    pub repeated_key: Option<String>,
    /// What it holds that has no canonical form.
    pub unhashable: Option<&'static str>,
}

/// Reads one JSON value, or gives the offset at which the text stops being one.
pub fn parse(text: &str) -> Result<Document<'_>, usize> {
    let mut reader = Reader { text, at: 0, repeated_key: None, unhashable: None };
    match reader.value(0) {
        Some(root) if reader.peek().is_none() => {
            Ok(Document { root, repeated_key: reader.repeated_key, unhashable: reader.unhashable })
        }
        _ => Err(reader.at),
    }
}

/// Names of one length mostly differ in their first byte, which spares a call to compare them.
#[inline]
pub fn is_same(one: &str, other: &str) -> bool {
    one.len() == other.len() && one.as_bytes().first() == other.as_bytes().first() && one == other
}

impl<'a> Json<'a> {
    pub fn get(&self, key: &str) -> Option<&Json<'a>> {
        let Json::Object(members) = self else { return None };
        members.iter().find(|(name, _)| is_same(name, key)).map(|(_, value)| value)
    }

    /// The member of this name; an absent one reads as null.
    pub fn at(&self, key: &str) -> &Json<'a> {
        self.get(key).unwrap_or(&Json::Null)
    }

    pub fn is_object(&self) -> bool {
        matches!(self, Json::Object(_))
    }

    pub fn text(&self) -> Option<&str> {
        if let Json::String(text) = self { Some(text) } else { None }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Json::Integer(digits) = self { digits.parse().ok() } else { None }
    }

    /// `Some(None)` for null, and `None` if `read` refuses any other value.
    pub fn nullable<'s, T>(&'s self, read: impl Fn(&'s Self) -> Option<T>) -> Option<Option<T>> {
        if matches!(self, Json::Null) { Some(None) } else { read(self).map(Some) }
    }

    /// The items of a list, each through `read`. Null is an empty list.
    pub fn list<'s, T>(&'s self, read: impl Fn(&'s Self) -> Option<T>) -> Option<Vec<T>> {
        match self {
            Json::Null => Some(Vec::new()),
            Json::Array(items) => items.iter().map(read).collect(),
            _ => None,
        }
    }

    /// Appends the canonical bytes. They mean nothing if the document was unhashable.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Json::Null | Json::OtherNumber => out.extend_from_slice(b"null"),
            Json::Bool(true) => out.extend_from_slice(b"true"),
            Json::Bool(false) => out.extend_from_slice(b"false"),
            Json::Integer(digits) => out.extend_from_slice(digits.as_bytes()),
            Json::String(text) => write_string(text, out),
            Json::Array(items) => write_all(out, *b"[]", items, Json::write),
            Json::Object(members) => write_all(out, *b"{}", members, |(key, value), out| {
                write_string(key, out);
                out.push(b':');
                value.write(out);
            }),
        }
    }

    pub fn to_value(&self) -> Value {
        match self {
            Json::Null | Json::OtherNumber => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::Integer(digits) => digits.parse().map_or(Value::Null, Value::Number),
            Json::String(text) => Value::String(text.to_string()),
            Json::Array(items) => items.iter().map(Json::to_value).collect(),
            Json::Object(members) => {
                members.iter().map(|(key, value)| (key.to_string(), value.to_value())).collect()
            }
        }
    }
}

fn write_all<T>(out: &mut Vec<u8>, ends: [u8; 2], items: &[T], write: impl Fn(&T, &mut Vec<u8>)) {
    out.push(ends[0]);
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(ends[1]);
}

#[expect(clippy::ptr_arg, reason = "a borrowed string is known to need no escapes")]
fn write_string(text: &Cow<str>, out: &mut Vec<u8>) {
    match text {
        Cow::Borrowed(plain) => {
            out.push(b'"');
            out.extend_from_slice(plain.as_bytes());
            out.push(b'"');
        }
        Cow::Owned(text) => canonical::write_str(text, out),
    }
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    repeated_key: Option<String>,
    unhashable: Option<&'static str>,
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.rest().first() {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                next => return next.copied(),
            }
        }
    }

    fn eat(&mut self, literal: &str) -> bool {
        let found = self.rest().starts_with(literal.as_bytes());
        self.at += if found { literal.len() } else { 0 };
        found
    }

    fn punctuation(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn value(&mut self, depth: usize) -> Option<Json<'a>> {
        match self.peek()? {
            b'"' => self.string().map(Json::String),
            b'n' => self.eat("null").then_some(Json::Null),
            b't' => self.eat("true").then_some(Json::Bool(true)),
            b'f' => self.eat("false").then_some(Json::Bool(false)),
            b'[' | b'{' if depth == MAX_DEPTH => None,
            b'[' => self.items(b']', 0, |reader| reader.value(depth + 1)).map(Json::Array),
            b'{' => self.object(depth),
            _ => self.number(),
        }
    }

    fn items<T>(
        &mut self,
        close: u8,
        capacity: usize,
        item: impl Fn(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        self.at += 1;
        if self.punctuation(close) {
            return Some(Vec::new());
        }
        let mut items = Vec::with_capacity(capacity);
        loop {
            items.push(item(self)?);
            if !self.punctuation(b',') {
                return self.punctuation(close).then_some(items);
            }
        }
    }

    fn object(&mut self, depth: usize) -> Option<Json<'a>> {
        let receipt_sized = depth == 0 && self.text.len() > 400;
        let mut members = self.items(b'}', if receipt_sized { 36 } else { 0 }, |reader| {
            let key = reader.string()?;
            reader.punctuation(b':').then_some(())?;
            Some((key, reader.value(depth + 1)?))
        })?;
        // Most keys differ in their first byte, which spares a call to compare them.
        members.sort_by(|(a, _), (b, _)| {
            a.as_bytes().first().cmp(&b.as_bytes().first()).then_with(|| a.cmp(b))
        });
        members.dedup_by(|later, earlier| {
            let repeated = later.0 == earlier.0;
            if repeated {
                self.repeated_key.get_or_insert_with(|| later.0.to_string());
                std::mem::swap(later, earlier);
            }
            repeated
        });
        Some(Json::Object(members))
    }

    fn digits(&mut self) -> Option<usize> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        (count > 0).then_some(count)
    }

    fn number(&mut self) -> Option<Json<'a>> {
        let start = self.at;
        self.eat("-");
        let length = if self.eat("0") { 1 } else { self.digits()? };
        let integer = &self.text[start..self.at];
        if self.eat(".") {
            self.digits()?;
        }
        if self.eat("e") || self.eat("E") {
            _ = self.eat("+") || self.eat("-");
            self.digits()?;
        }
        if self.at > start + integer.len() {
            self.unhashable = Some("a float");
        } else if length > MAX_DIGITS {
            self.unhashable = Some("an integer that is too long");
        } else {
            return Some(Json::Integer(if integer == "-0" { "0" } else { integer }));
        }
        Some(Json::OtherNumber)
    }

    /// The text up to the next quote, backslash or control character.
    fn plain(&mut self) -> &'a str {
        let special = |byte: &u8| (*byte == b'"') | (*byte == b'\\') | (*byte < 0x20);
        let start = self.at;
        // Without an early exit inside the block, this compiles to vector instructions.
        while let Some(block) = self.rest().first_chunk::<16>()
            && !block.iter().fold(false, |found, byte| found | special(byte))
        {
            self.at += block.len();
        }
        self.at += self.rest().iter().take_while(|byte| !special(byte)).count();
        &self.text[start..self.at]
    }

    fn string(&mut self) -> Option<Cow<'a, str>> {
        self.punctuation(b'"').then_some(())?;
        let mut text = Cow::Borrowed(self.plain());
        while !self.eat("\"") {
            let escaped = self.escape()?;
            text.to_mut().push(escaped);
            text.to_mut().push_str(self.plain());
        }
        Some(text)
    }

    fn escape(&mut self) -> Option<char> {
        let [b'\\', letter, ..] = *self.rest() else { return None };
        let escaped = match letter {
            b'"' | b'\\' | b'/' => char::from(letter),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            _ => return self.unicode_escape(),
        };
        self.at += 2;
        Some(escaped)
    }

    fn unicode_escape(&mut self) -> Option<char> {
        let units = [Some(code_unit(self.rest())?), code_unit(&self.rest()[6..])];
        let decoded = char::decode_utf16(units.into_iter().flatten()).next()?;
        let decoded = decoded.unwrap_or_else(|_| {
            self.unhashable = Some("a lone surrogate");
            char::REPLACEMENT_CHARACTER
        });
        self.at += 6 * decoded.len_utf16();
        Some(decoded)
    }
}

/// The value of a leading `\uXXXX`.
fn code_unit(bytes: &[u8]) -> Option<u16> {
    let mut unit = [0; 2];
    hex::decode_to_slice(bytes.strip_prefix(b"\\u")?.get(..4)?, &mut unit).ok()?;
    Some(u16::from_be_bytes(unit))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn written(text: &str) -> String {
        let mut out = Vec::new();
        parse(text).unwrap().root.write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn spelling_does_not_reach_the_canonical_form() {
        let text = r#" { "\ud800\udf48" : -0 , "\uff5e": ["\u0041\/\u001F\n"], "": {} } "#;
        assert_eq!(written(text), "{\"\":{},\"～\":[\"A/\\u001f\\n\"],\"𐍈\":0}");
    }

    #[test]
    fn a_key_that_serde_reserves_is_an_ordinary_key() {
        let text = r#"{"amount":{"$serde_json::private::Number":"5"}}"#;
        assert_eq!(written(text), text);
        assert!(parse(text).unwrap().root.to_value()["amount"].is_object());
    }

    #[test]
    fn flaws_are_named() {
        let repeated = r#"[{"a":1,"b":2,"\u0061":3}]"#;
        assert_eq!(parse(repeated).unwrap().repeated_key.as_deref(), Some("a"));
        assert_eq!(written(repeated), r#"[{"a":3,"b":2}]"#);
        for text in ["1.0", "1e3", r#""\ud800""#, r#""\udc00\u0041""#, &"9".repeat(4301)] {
            assert!(parse(text).unwrap().unhashable.is_some(), "{text}");
        }
        assert!(parse(&"[".repeat(1_000_000)).is_err());
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaves = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            "(?s).{0,40}".prop_map(Value::from),
        ];
        leaves.prop_recursive(3, 24, 5, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::vec(("(?s).{0,3}", inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #[test]
        fn writes_what_the_kernel_writes(value in values()) {
            let pretty = serde_json::to_string_pretty(&value).unwrap();
            prop_assert_eq!(written(&pretty), canonical::canonical_text(&value).unwrap());
        }

        #[test]
        fn accepts_what_serde_accepts(text in r#"([\[\]{}:,"\\01.eE+ \né-]|"a"|null|\\u00e9){0,9}"#) {
            prop_assert_eq!(parse(&text).is_ok(), serde_json::from_str::<Value>(&text).is_ok());
        }
    }
}
