//! The keys that a token's signature is checked against.

use std::sync::{Arc, Mutex};

use http::Method;
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;

use super::endpoint::is_due;
use super::{Endpoint, IdentityError};
use crate::mutex::lock;

/// Anyone can present an unknown `kid`, so it may cause a fetch only this often.
const REFETCH_AT_MOST: SignedDuration = SignedDuration::from_secs(30);

/// A key that its issuer has withdrawn stops working after this long.
const REFETCH_AT_LEAST: SignedDuration = SignedDuration::from_mins(10);

/// Where verification keys come from. A secret serves only the `HS` algorithms, and public keys
/// only the others, so a public key can never be passed off as a secret.
pub struct Keys(Source);

enum Source {
    /// And its length.
    Secret(DecodingKey, usize),
    Pem(Vec<u8>),
    Set(Value),
    Remote(Box<Remote>),
}

struct Remote {
    endpoint: Endpoint,
    /// The last good set, and when it was fetched.
    set: Mutex<(Arc<Value>, Option<Timestamp>)>,
    /// Held during a fetch, so that callers with a known key never wait for one.
    tried_at: tokio::sync::Mutex<Option<Timestamp>>,
}

impl Keys {
    /// A shared secret: at least 32 bytes for `HS256`, 48 for `HS384` and 64 for `HS512` (RFC 7518 §3.2).
    pub fn secret(secret: impl AsRef<[u8]>) -> Result<Self, IdentityError> {
        let secret = secret.as_ref();
        let keys = Self(Source::Secret(DecodingKey::from_secret(secret), secret.len()));
        keys.suit(Algorithm::HS256).map(|()| keys)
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
            (Source::Secret(_, length), "oct") => {
                let least = match algorithm {
                    Algorithm::HS256 => 32,
                    Algorithm::HS384 => 48,
                    _ => 64,
                };
                let why = || format!("{algorithm:?} needs a secret of at least {least} bytes");
                (*length >= least).then_some(()).ok_or_else(|| IdentityError::new(why()))
            }
            (Source::Secret(..), _) => {
                Err(IdentityError::new(format!("{algorithm:?} needs a public key")))
            }
            (_, "oct") => Err(IdentityError::new(format!("{algorithm:?} needs a secret"))),
            (Source::Pem(pem), _) => from_pem(pem, algorithm).map(drop),
            (Source::Set(_) | Source::Remote(_), _) => Ok(()),
        }
    }

    /// Succeeds if the key that the token names has signed it, or any suitable key if it names none.
    pub(super) async fn check(
        &self,
        signed: Signed<'_>,
        now: Timestamp,
    ) -> Result<(), IdentityError> {
        match &self.0 {
            Source::Secret(key, _) => signed.check(key),
            Source::Pem(pem) => signed.check(&from_pem(pem, signed.algorithm)?),
            Source::Set(set) => signed.check_in(set),
            Source::Remote(remote) => remote.check(signed, now).await,
        }
    }
}

/// The parts of a token that its signature is judged by.
#[derive(Clone, Copy)]
pub(super) struct Signed<'a> {
    pub algorithm: Algorithm,
    pub kid: Option<&'a str>,
    pub text: &'a str,
    pub signature: &'a str,
}

impl Signed<'_> {
    fn check(self, key: &DecodingKey) -> Result<(), IdentityError> {
        match jsonwebtoken::crypto::verify(
            self.signature,
            self.text.as_bytes(),
            key,
            self.algorithm,
        ) {
            Ok(true) => Ok(()),
            _ => Err(IdentityError::new("its signature is wrong")),
        }
    }

    fn check_in(self, set: &Value) -> Result<(), IdentityError> {
        let check = |key: &Value| self.check(&from_jwk(key, self.algorithm)?);
        match named(set, self.kid).collect::<Vec<_>>()[..] {
            [key] => check(key),
            // `kid` is optional, in a token and in a key.
            [] if for_verifying(set).any(|key| {
                (self.kid.is_none() || key.get("kid").is_none()) && check(key).is_ok()
            }) =>
            {
                Ok(())
            }
            [] if self.kid.is_none() => Err(IdentityError::new("no key of the set has signed it")),
            [] => Err(IdentityError::new("no key has the token's `kid`")),
            _ => Err(IdentityError::new("two keys have the token's `kid`")),
        }
    }
}

impl Remote {
    async fn check(&self, signed: Signed<'_>, now: Timestamp) -> Result<(), IdentityError> {
        let set = || lock(&self.set);
        let (keys, fetched_at) = set().clone();
        if !is_due(fetched_at, REFETCH_AT_LEAST, now) {
            let checked = signed.check_in(&keys);
            if checked.is_ok() || named(&keys, signed.kid).next().is_some() {
                return checked;
            }
        }
        let mut tried_at = self.tried_at.lock().await;
        if is_due(*tried_at, REFETCH_AT_MOST, now) {
            match self.endpoint.fetch(Method::GET, String::new()).await.and_then(key_set) {
                Ok(keys) => *set() = (Arc::new(keys), Some(now)),
                Err(error) => tracing::warn!("cannot fetch the key set: {error}"),
            }
            *tried_at = Some(now);
        }
        drop(tried_at);
        let keys = set().0.clone();
        signed.check_in(&keys)
    }
}

fn key_set(document: Value) -> Result<Value, IdentityError> {
    if document["keys"].is_array() {
        Ok(document)
    } else {
        Err(IdentityError::new("the key set has no `keys` list"))
    }
}

fn for_verifying(set: &Value) -> impl Iterator<Item = &Value> {
    set["keys"].as_array().into_iter().flatten().filter(|key| {
        key.get("use").is_none_or(|purpose| purpose == "sig")
            && key
                .get("key_ops")
                .is_none_or(|ops| ops.as_array().is_some_and(|ops| ops.contains(&"verify".into())))
    })
}

fn named<'a>(set: &'a Value, kid: Option<&'a str>) -> impl Iterator<Item = &'a Value> {
    for_verifying(set).filter(move |key| kid.is_some_and(|kid| key["kid"] == kid))
}

fn from_jwk(key: &Value, algorithm: Algorithm) -> Result<DecodingKey, IdentityError> {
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
