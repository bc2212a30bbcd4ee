//! Canonical JSON, and the hashes taken over it.
//!
//! The form is UTF-8 with no whitespace, keys in code-point order and integers in plain decimal.
//! A float has no canonical form: two languages do not agree on how to print one.

use std::{fmt, str::FromStr};

use num_bigint::BigInt;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Number, Value};

/// The most decimal digits an integer may have. The Python package cannot read a longer one.
pub const MAX_DIGITS: usize = 4300;

/// The deepest nesting that is written. It bounds the stack that a hostile value can take.
pub const MAX_DEPTH: usize = 256;

/// Why a value has no canonical form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotCanonical {
    /// A number with a fraction or an exponent.
    #[error("{0} is a float; use an integer (of cents, say) or a string")]
    Float(String),
    /// An integer with too many digits.
    #[error("an integer has more than {MAX_DIGITS} digits")]
    HugeInteger,
    /// Too many levels of lists and objects.
    #[error("a value is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
}

/// The canonical bytes of a value.
pub fn canonical(value: &Value) -> Result<Vec<u8>, NotCanonical> {
    let mut out = Vec::with_capacity(256);
    write(value, &mut out)?;
    Ok(out)
}

/// The canonical form of a value, as text.
pub fn canonical_text(value: &Value) -> Result<String, NotCanonical> {
    canonical(value).map(|bytes| String::from_utf8(bytes).expect("only UTF-8 is written"))
}

/// The hash of a value's canonical bytes.
pub fn hash(value: &Value) -> Result<Digest, NotCanonical> {
    canonical(value).map(|bytes| Digest::of(&bytes))
}

/// Appends the canonical bytes of a value.
pub fn write(value: &Value, out: &mut Vec<u8>) -> Result<(), NotCanonical> {
    write_value(value, out, 0)
}

/// Appends the canonical bytes of an object.
pub fn write_object(object: &Map<String, Value>, out: &mut Vec<u8>) -> Result<(), NotCanonical> {
    write_map(object, out, 0)
}

/// The same for an object inside another, such as a receipt, which must be within the depth too.
pub(crate) fn write_member(
    object: &Map<String, Value>,
    out: &mut Vec<u8>,
) -> Result<(), NotCanonical> {
    write_map(object, out, 1)
}

/// Appends a quoted and escaped string.
pub fn write_str(text: &str, out: &mut Vec<u8>) {
    // serde_json escapes exactly the characters that the canonical form does, in the same way.
    serde_json::to_writer(out, text).expect("a Vec takes every write");
}

/// Appends a string, or `null`.
pub fn write_optional(text: Option<&str>, out: &mut Vec<u8>) {
    match text {
        Some(text) => write_str(text, out),
        None => out.extend_from_slice(b"null"),
    }
}

/// The canonical digits of a number, with their sign, or `None` if it is a float.
pub fn digits(number: &Number) -> Option<&str> {
    match number.as_str() {
        "-0" => Some("0"),
        text if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') => Some(text),
        _ => None,
    }
}

/// An integer of any size as a JSON value.
pub fn integer(number: &BigInt) -> Value {
    Value::Number(number.to_string().parse().expect("decimal digits are a JSON number"))
}

fn write_value(value: &Value, out: &mut Vec<u8>, depth: usize) -> Result<(), NotCanonical> {
    if depth > MAX_DEPTH {
        return Err(NotCanonical::TooDeep);
    }
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(true) => out.extend_from_slice(b"true"),
        Value::Bool(false) => out.extend_from_slice(b"false"),
        Value::Number(number) => {
            let text = digits(number).ok_or_else(|| NotCanonical::Float(number.to_string()))?;
            if text.trim_start_matches('-').len() > MAX_DIGITS {
                return Err(NotCanonical::HugeInteger);
            }
            out.extend_from_slice(text.as_bytes());
        }
        Value::String(text) => write_str(text, out),
        Value::Array(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write_value(item, out, depth + 1)?;
            }
            out.push(b']');
        }
        Value::Object(object) => write_map(object, out, depth)?,
    }
    Ok(())
}

fn write_map(
    object: &Map<String, Value>,
    out: &mut Vec<u8>,
    depth: usize,
) -> Result<(), NotCanonical> {
    // A map is sorted unless some crate in the program turns on serde_json's `preserve_order`.
    if object.keys().is_sorted() {
        return write_members(object.iter(), out, depth);
    }
    let mut members: Vec<_> = object.iter().collect();
    members.sort_unstable_by_key(|(key, _)| *key);
    write_members(members.into_iter(), out, depth)
}

fn write_members<'a>(
    members: impl Iterator<Item = (&'a String, &'a Value)>,
    out: &mut Vec<u8>,
    depth: usize,
) -> Result<(), NotCanonical> {
    out.push(b'{');
    for (index, (key, value)) in members.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_str(key, out);
        out.push(b':');
        write_value(value, out, depth + 1)?;
    }
    out.push(b'}');
    Ok(())
}

/// A SHA-256 hash, written `sha256:` and 64 lowercase hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// All zeros: what the first receipt of a chain links to.
    pub const GENESIS: Digest = Digest([0; 32]);

    /// The hash of these bytes.
    pub fn of(bytes: &[u8]) -> Digest {
        Digest(digest(&SHA256, bytes).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }

    /// The 32 bytes of the hash.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Digest {
        Digest(bytes)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0; 71];
        text[..7].copy_from_slice(b"sha256:");
        hex::encode_to_slice(self.0, &mut text[7..]).map_err(|_| fmt::Error)?;
        f.pad(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text that does not spell a [`Digest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected `sha256:` and 64 lowercase hex digits")]
#[non_exhaustive]
pub struct BadDigest;

impl FromStr for Digest {
    type Err = BadDigest;

    fn from_str(text: &str) -> Result<Digest, BadDigest> {
        let digits = text.strip_prefix("sha256:").ok_or(BadDigest)?;
        let digits: &[u8; 64] = digits.as_bytes().try_into().map_err(|_| BadDigest)?;
        // One hash has one spelling, so that comparing digests is comparing their text.
        let is_digit = |byte: &u8| byte.is_ascii_digit() | (b'a'..=b'f').contains(byte);
        if !digits.iter().fold(true, |all, byte| all & is_digit(byte)) {
            return Err(BadDigest);
        }
        // With no branch: digits and letters come at random, and an audit reads four hashes a receipt.
        let value = |at: usize| (digits[at] & 0xf) + 9 * (digits[at] >> 6);
        let bytes = std::array::from_fn(|at| value(2 * at) << 4 | value(2 * at + 1));
        Ok(Digest(bytes))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Digest, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
