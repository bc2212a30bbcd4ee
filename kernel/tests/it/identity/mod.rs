//! Signed tokens and key sets.

mod feeds;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ctrlrun_kernel::identity::{Endpoint, IdentityContext, IdentityProvider, JwtIdentity, Keys};
use ctrlrun_testbed::fixture;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey};
use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::web::{Server, Then};

const NOW: i64 = 1_900_000_000;
const ISSUER: &str = "https://login.example";
const SECRET: &[u8] = b"a secret of at least thirty-two bytes";

fn merged(mut base: Value, changes: Value) -> Value {
    let fields = base.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    base
}

fn sign(header: Value, changes: Value, key: &EncodingKey, algorithm: Algorithm) -> String {
    let claims = json!({"iss": ISSUER, "aud": "pay", "sub": "bot", "jti": "t1", "exp": NOW + 3600});
    let parts = [merged(json!({"alg": algorithm}), header), merged(claims, changes)];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", jsonwebtoken::crypto::sign(signed.as_bytes(), key, algorithm).unwrap())
}

fn token(header: Value, changes: Value) -> String {
    sign(header, changes, &EncodingKey::from_secret(SECRET), Algorithm::HS256)
}

/// A provider, and the seconds that its clock has moved on.
fn provider(keys: Keys, algorithms: &[&str]) -> (JwtIdentity, Arc<AtomicI64>) {
    let elapsed = Arc::new(AtomicI64::new(0));
    let seen = elapsed.clone();
    let clock = Arc::new(move || Timestamp::from_second(NOW + seen.load(SeqCst)).unwrap());
    (JwtIdentity::new(keys, algorithms, ISSUER, "pay").unwrap().with_clock(clock), elapsed)
}

fn with_secret() -> (JwtIdentity, Arc<AtomicI64>) {
    provider(Keys::secret(SECRET).unwrap(), &["HS256"])
}

async fn accepts(identity: &JwtIdentity, changes: Value) -> bool {
    identity.verify(&token(json!({}), changes)).await.is_ok()
}

fn endpoint(server: &Server) -> Endpoint {
    Endpoint::new(&server.url).unwrap().with_roots(server.root.as_bytes()).unwrap()
}

/// An Ed25519 key as a JWK, and a token that it signed.
fn signer(kid: impl serde::Serialize) -> (Value, String) {
    let pair = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let x = URL_SAFE_NO_PAD.encode(pair.public_key_raw());
    let key = EncodingKey::from_ed_der(&pair.serialize_der());
    let token = sign(json!({"kid": kid}), json!({}), &key, Algorithm::EdDSA);
    (json!({"kty": "OKP", "crv": "Ed25519", "kid": kid, "x": x}), token)
}

#[tokio::test]
async fn a_bearer_token_becomes_a_principal_with_only_the_listed_claims() {
    let identity = with_secret().0.with_user_claim("for").with_claims(["roles", "score", "absent"]);
    let claims =
        json!({"sub": " böt ", "for": "ann", "roles": ["cfo"], "score": 0.5, "email": "a@b"});
    let call = IdentityContext::new("refund", "production");
    assert_eq!(identity.resolve(&call).await, Ok(None));
    assert!(
        identity.resolve(&call.clone().with_header("authorization", "Basic eDp5")).await.is_err()
    );

    let call = call.with_header("Authorization", format!("bearer {}", token(json!({}), claims)));
    let principal = identity.resolve(&call).await.unwrap().unwrap();
    assert_eq!((&*principal.agent, principal.user.as_deref()), ("böt", Some("ann")));
    assert_eq!(principal.issuer.as_deref(), Some(ISSUER));
    assert_eq!(principal.expires_at.unwrap().as_second(), NOW + 3600);
    assert_eq!(Value::Object(principal.claims), json!({"roles": ["cfo"]}));
    assert!(!format!("{call:?}").contains("bearer"));
}

#[tokio::test]
async fn the_leeway_can_be_narrowed() {
    let identity = with_secret().0.with_leeway(std::time::Duration::from_secs(5));
    assert!(accepts(&identity, json!({"exp": NOW - 5, "nbf": NOW + 5})).await);
    assert!(!accepts(&identity, json!({"exp": NOW - 6})).await);
    assert!(!accepts(&identity, json!({"nbf": NOW + 6})).await);
}

#[tokio::test]
async fn each_claim_is_checked_at_its_limit() {
    let (identity, _) = with_secret();
    for (claim, good, bad) in [
        ("exp", json!(NOW - 60), json!(NOW - 61)),
        ("exp", json!(NOW), json!(null)),
        ("exp", json!(NOW as f64 - 59.5), json!(NOW as f64 - 60.5)),
        ("exp", json!(NOW), json!(1e300)),
        ("exp", json!(NOW), json!(NOW.to_string())),
        ("nbf", json!(NOW + 60), json!(NOW + 61)),
        ("iat", json!(NOW + 60), json!(NOW + 61)),
        ("iat", json!(null), json!("yesterday")),
        ("iss", json!(ISSUER), json!(format!("{ISSUER}/"))),
        ("aud", json!(["other", "pay"]), json!("payroll")),
        ("aud", json!("pay"), json!(null)),
        ("sub", json!("x"), json!(" ")),
        ("jti", json!(null), json!(7)),
    ] {
        assert!(accepts(&identity, json!({claim: good})).await, "{claim} {good}");
        assert!(!accepts(&identity, json!({claim: bad})).await, "{claim} {bad}");
    }
}

#[tokio::test]
async fn every_bad_token_gets_the_same_refusal() {
    let identity = with_secret().0.with_token_type("at+jwt");
    let typed = || json!({"typ": "application/AT+JWT"});
    let good = token(typed(), json!({}));
    assert!(identity.verify(&good).await.is_ok());
    let unsigned = token(merged(typed(), json!({"alg": "none"})), json!({}));
    for bad in [
        sign(typed(), json!({}), &EncodingKey::from_secret(b"another"), Algorithm::HS256),
        sign(typed(), json!({}), &EncodingKey::from_secret(SECRET), Algorithm::HS512),
        format!("{}.", unsigned.rsplit_once('.').unwrap().0),
        token(json!({"typ": "JWT"}), json!({})),
        token(merged(typed(), json!({"crit": ["b64"]})), json!({})),
        token(typed(), json!({"pad": "x".repeat(64 << 10)})),
        format!("{good}.more"),
        String::new(),
    ] {
        assert_eq!(
            identity.verify(&bad).await.unwrap_err().to_string(),
            "the credential was refused"
        );
    }
}

#[tokio::test]
async fn public_keys_verify_and_never_serve_as_secrets() {
    let rsa = |name| std::fs::read(fixture(&format!("identity/test-only-rsa{name}.pem"))).unwrap();
    let ec = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    for (algorithm, private, public) in [
        ("RS256", EncodingKey::from_rsa_pem(&rsa("")).unwrap(), rsa(".pub")),
        ("PS384", EncodingKey::from_rsa_pem(&rsa("")).unwrap(), rsa(".pub")),
        ("ES256", EncodingKey::from_ec_der(&ec.serialize_der()), ec.public_key_pem().into_bytes()),
    ] {
        let (identity, _) = provider(Keys::pem(public.clone()), &[algorithm]);
        let signed = sign(json!({}), json!({}), &private, algorithm.parse().unwrap());
        assert!(identity.verify(&signed).await.is_ok(), "{algorithm}");
        let confused =
            sign(json!({}), json!({}), &EncodingKey::from_secret(&public), Algorithm::HS256);
        assert!(identity.verify(&confused).await.is_err());
        for unsuited in ["HS256", "EdDSA", "none"] {
            assert!(
                JwtIdentity::new(Keys::pem(public.clone()), &[unsuited], ISSUER, "pay").is_err()
            );
        }
    }
    assert!(JwtIdentity::new(Keys::secret(SECRET).unwrap(), &["RS256"], ISSUER, "pay").is_err());
}

#[tokio::test]
async fn a_key_set_gives_the_one_key_that_is_meant_for_the_token() {
    let (key, token) = signer("a");
    let changed = |changes| merged(key.clone(), changes);
    for (keys, accepted) in [
        (json!([changed(json!({"use": "sig", "alg": "EdDSA", "key_ops": ["verify"]}))]), true),
        (json!([key, changed(json!({"use": "enc"})), 7]), true),
        (json!([key, key]), false),
        (json!([signer("a").0]), false),
        (json!([changed(json!({"kid": "b"}))]), false),
        (json!([changed(json!({"alg": "RS256"}))]), false),
        (json!([changed(json!({"key_ops": ["sign"]}))]), false),
        (json!([changed(json!({"kty": "RSA", "n": "AQAB", "e": "AQAB"}))]), false),
    ] {
        let (identity, _) =
            provider(Keys::set(json!({"keys": keys})).unwrap(), &["EdDSA", "RS256"]);
        assert_eq!(identity.verify(&token).await.is_ok(), accepted, "{keys}");
    }
}

#[test]
fn a_secret_is_as_long_as_its_hash() {
    let serves = |bytes: usize, algorithm: &str| {
        Keys::secret("s".repeat(bytes))
            .and_then(|it| JwtIdentity::new(it, &[algorithm], ISSUER, "pay"))
            .is_ok()
    };
    for (bytes, algorithm) in [(32, "HS256"), (48, "HS384"), (64, "HS512")] {
        assert_eq!([serves(bytes - 1, algorithm), serves(bytes, algorithm)], [false, true]);
    }
}

#[tokio::test]
async fn a_token_or_a_key_may_have_no_kid() {
    let (key, unnamed) = signer(Value::Null);
    let (other_key, named) = signer("a");
    let set = json!({"keys": [signer("b").0, merged(key, json!({"kid": "c"}))]});
    let server = Server::https(Then::Reply(200, set.to_string()));
    for keys in [Keys::set(set).unwrap(), Keys::fetched(endpoint(&server))] {
        let (identity, _) = provider(keys, &["EdDSA"]);
        assert!(identity.verify(&unnamed).await.is_ok());
        assert!(identity.verify(&signer(Value::Null).1).await.is_err());
    }
    let set = json!({"keys": [merged(other_key, json!({"kid": null}))]});
    assert!(provider(Keys::set(set).unwrap(), &["EdDSA"]).0.verify(&named).await.is_ok());
}

#[tokio::test]
async fn a_fetched_key_set_follows_rotation_without_being_hammered() {
    let ((old_key, old), (new_key, new)) = (signer("old"), signer("new"));
    let serving = |keys| Then::Reply(200, json!({"keys": keys}).to_string());
    let server = Server::https(serving(json!([old_key])));
    let (identity, elapsed) = provider(Keys::fetched(endpoint(&server)), &["EdDSA"]);
    let check = async |at, token: &str| {
        elapsed.store(at, SeqCst);
        (identity.verify(token).await.is_ok(), server.requests().len())
    };
    assert_eq!(check(0, &old).await, (true, 1));
    server.now(serving(json!([old_key, new_key])));
    assert_eq!(check(29, &new).await, (false, 1));
    assert_eq!(check(30, &new).await, (true, 2));
    server.now(Then::Reply(302, String::new()));
    assert_eq!(check(630, &old).await, (true, 3), "the last good set outlives an outage");
    server.now(serving(json!([new_key])));
    assert_eq!(check(660, &old).await, (false, 4), "a withdrawn key stops working");
    assert!(Endpoint::new(&server.url.replace("https", "http")).is_err());
}
