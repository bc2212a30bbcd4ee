//! The keys that a token's signature is checked against.

use std::sync::{Mutex, PoisonError};

use http::Method;
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;

use super::endpoint::is_due;
use super::{Endpoint, IdentityError};

/// Anyone can present an unknown `kid`, so it may cause a fetch only this often.
const REFETCH_AT_MOST: SignedDuration = SignedDuration::from_secs(30);

/// A key that its issuer has withdrawn stops working after this long.
const REFETCH_AT_LEAST: SignedDuration = SignedDuration::from_mins(10);

/// Where verification keys come from. A secret serves only the `HS` algorithms, and public keys
/// only the others, so a public key can never be passed off as a secret.
pub struct Keys(Source);

enum Source {
    Secret(DecodingKey),
    Pem(Vec<u8>),
    Set(Value),
    Remote(Box<Remote>),
}

struct Remote {
    endpoint: Endpoint,
    /// The last good set, and when it was fetched.
    set: Mutex<(Value, Option<Timestamp>)>,
    /// Held during a fetch, so that callers with a known key never wait for one.
    tried_at: tokio::sync::Mutex<Option<Timestamp>>,
}

impl Keys {
    /// A shared secret, for `HS256`, `HS384` and `HS512`.
    pub fn secret(secret: impl AsRef<[u8]>) -> Result<Self, IdentityError> {
        match secret.as_ref() {
            [] => Err(IdentityError::new("the secret is empty")),
            secret => Ok(Self(Source::Secret(DecodingKey::from_secret(secret)))),
        }
    }

    /// One public key in PEM.
    pub fn pem(pem: impl Into<Vec<u8>>) -> Self {
        Self(Source::Pem(pem.into()))
    }

    /// A JSON Web Key Set that is already at hand.
    pub fn set(document: Value) -> Result<Self, IdentityError> {
        Ok(Self(Source::Set(key_set(document)?)))
    }

    /// A JSON Web Key Set that is fetched on first use, for an unknown `kid` (at most every 30 s),
    /// and every ten minutes. While the endpoint is down, the last set stays in use.
    pub fn fetched(endpoint: Endpoint) -> Self {
        Self(Source::Remote(Box::new(Remote {
            endpoint,
            set: Mutex::default(),
            tried_at: None.into(),
        })))
    }

    /// Refuses an algorithm that these keys could never serve.
    pub(super) fn suit(&self, algorithm: Algorithm) -> Result<(), IdentityError> {
        match (&self.0, key_type(algorithm)) {
            (Source::Secret(_), "oct") => Ok(()),
            (Source::Secret(_), _) => {
                Err(IdentityError::new(format!("{algorithm:?} needs a public key")))
            }
            (_, "oct") => Err(IdentityError::new(format!("{algorithm:?} needs a secret"))),
            (Source::Pem(pem), _) => from_pem(pem, algorithm).map(drop),
            (Source::Set(_) | Source::Remote(_), _) => Ok(()),
        }
    }

    pub(super) async fn find(
        &self,
        algorithm: Algorithm,
        kid: Option<&str>,
        now: Timestamp,
    ) -> Result<DecodingKey, IdentityError> {
        let kid = || kid.ok_or_else(|| IdentityError::new("the token names no `kid`"));
        match &self.0 {
            Source::Secret(key) => Ok(key.clone()),
            Source::Pem(pem) => from_pem(pem, algorithm),
            Source::Set(set) => from_set(set, kid()?, algorithm),
            Source::Remote(remote) => remote.find(kid()?, algorithm, now).await,
        }
    }
}

impl Remote {
    async fn find(
        &self,
        kid: &str,
        algorithm: Algorithm,
        now: Timestamp,
    ) -> Result<DecodingKey, IdentityError> {
        let set = || self.set.lock().unwrap_or_else(PoisonError::into_inner);
        let wanted = {
            let (keys, fetched_at) = &*set();
            named(keys, kid).next().is_none() || is_due(*fetched_at, REFETCH_AT_LEAST, now)
        };
        if wanted {
            let mut tried_at = self.tried_at.lock().await;
            if is_due(*tried_at, REFETCH_AT_MOST, now) {
                match self.endpoint.fetch(Method::GET, "").await.and_then(key_set) {
                    Ok(keys) => *set() = (keys, Some(now)),
                    Err(error) => tracing::warn!("cannot fetch the key set: {error}"),
                }
                *tried_at = Some(now);
            }
        }
        from_set(&set().0, kid, algorithm)
    }
}

fn key_set(document: Value) -> Result<Value, IdentityError> {
    if document["keys"].is_array() {
        Ok(document)
    } else {
        Err(IdentityError::new("the key set has no `keys` list"))
    }
}

/// The keys of that id that are meant for verifying.
fn named<'a>(set: &'a Value, kid: &'a str) -> impl Iterator<Item = &'a Value> {
    set["keys"].as_array().into_iter().flatten().filter(move |key| {
        key["kid"] == kid
            && key.get("use").is_none_or(|purpose| purpose == "sig")
            && key
                .get("key_ops")
                .is_none_or(|ops| ops.as_array().is_some_and(|ops| ops.contains(&"verify".into())))
    })
}

fn from_set(set: &Value, kid: &str, algorithm: Algorithm) -> Result<DecodingKey, IdentityError> {
    let key = match named(set, kid).collect::<Vec<_>>()[..] {
        [key] => key,
        [] => return Err(IdentityError::new("no key has the token's `kid`")),
        _ => return Err(IdentityError::new("two keys have the token's `kid`")),
    };
    let agrees = key
        .get("alg")
        .is_none_or(|alg| alg.as_str().and_then(|alg| alg.parse().ok()) == Some(algorithm));
    if !agrees || key["kty"] != key_type(algorithm) {
        return Err(IdentityError::new("the key is for another algorithm"));
    }
    let part = |name| key[name].as_str().unwrap_or_default();
    match key_type(algorithm) {
        "RSA" => DecodingKey::from_rsa_components(part("n"), part("e")),
        "EC" => DecodingKey::from_ec_components(part("x"), part("y")),
        _ => DecodingKey::from_ed_components(part("x")),
    }
    .map_err(IdentityError::because)
}

fn from_pem(pem: &[u8], algorithm: Algorithm) -> Result<DecodingKey, IdentityError> {
    match key_type(algorithm) {
        "RSA" => DecodingKey::from_rsa_pem(pem),
        "EC" => DecodingKey::from_ec_pem(pem),
        _ => DecodingKey::from_ed_pem(pem),
    }
    .map_err(|_| IdentityError::new(format!("the key is not a PEM public key for {algorithm:?}")))
}

/// The `kty` of the keys that an algorithm uses.
fn key_type(algorithm: Algorithm) -> &'static str {
    use Algorithm::*;
    match algorithm {
        HS256 | HS384 | HS512 => "oct",
        RS256 | RS384 | RS512 | PS256 | PS384 | PS512 => "RSA",
        ES256 | ES384 => "EC",
        EdDSA => "OKP",
    }
}
