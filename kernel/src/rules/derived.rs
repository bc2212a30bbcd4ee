//! Values that are derived by hashing, so that anyone can derive them again.

use serde_json::Value;

use crate::document::Object;
use crate::{Digest, json};

/// The idempotency token of an attempt: a version 8 UUID.
pub fn token(effect_key: &str, attempt: u32) -> String {
    let input = Object::new()
        .raw("attempt", attempt)
        .text("effect_key", effect_key)
        .text("schema", "ctrlrun.idempotency/v1")
        .finish();
    let mut bytes = *Digest::of(input.as_bytes()).as_bytes();
    bytes[6] = bytes[6] & 0x0f | 0x80;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-")
}

/// The fingerprint of a precondition provider's answer, or why it has none.
pub fn fingerprint(state: &Value) -> Result<Digest, String> {
    hash_answer("ctrlrun.precondition/v1", "state", state)
}

/// The hash of a scope provider's answer, or why it has none.
pub fn scope_hash(scope: &Value) -> Result<Digest, String> {
    hash_answer("ctrlrun.scope/v1", "scope", scope)
}

fn hash_answer(schema: &str, key: &str, answer: &Value) -> Result<Digest, String> {
    if !answer.is_object() {
        return Err("the answer is not a JSON object".to_owned());
    }
    // The cause is left out: it would quote the answer, of which only a hash may be stored.
    let answer = json::canonical_text(answer).or(Err("the answer has no canonical form"))?;
    Ok(Digest::of(Object::new().text("schema", schema).raw(key, answer).finish().as_bytes()))
}
