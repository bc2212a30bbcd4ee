use serde_json::json;

use crate::Digest;
use crate::rules::derived::{fingerprint, scope_hash, token};

/// Worked out with Python's `hashlib` and `uuid`.
#[test]
fn tokens_match_known_values() {
    assert_eq!(token("refund:p1", 1), "ce9174b1-2843-8d18-8a91-77e0aa97d197");
    assert_eq!(token("refund:p1", 3), "c5f9f72f-dc81-8564-b635-1ff1ae8c5b3c");
}

#[test]
fn an_answer_is_hashed_under_its_schema() {
    let answer = json!({"b": 1, "a": "x"});
    let state = br#"{"schema":"ctrlrun.precondition/v1","state":{"a":"x","b":1}}"#;
    let scope = br#"{"schema":"ctrlrun.scope/v1","scope":{"a":"x","b":1}}"#;
    assert_eq!(fingerprint(&answer), Ok(Digest::of(state)));
    assert_eq!(scope_hash(&answer), Ok(Digest::of(scope)));
}

#[test]
fn only_a_canonical_object_has_a_hash() {
    assert!(fingerprint(&json!([1])).is_err());
    assert!(!fingerprint(&json!({"secret": 1.5})).unwrap_err().contains("secret"));
}
