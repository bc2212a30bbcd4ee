//! Principals from signed JSON Web Tokens.
//!
//! The library checks signatures. Claims are checked here, against the injected clock.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::Algorithm;
use serde_json::Value;

use super::keys::Signed;
use super::segment::segment;
use super::{IdentityContext, IdentityError, IdentityProvider, Keys, Resolving, Revocations};
use crate::{Clock, Principal, SystemClock};

/// Far above any real token, and small enough that parsing an unsigned one costs nothing.
const MAX_TOKEN_BYTES: usize = 64 << 10;

/// An [`IdentityProvider`] that reads `Authorization: Bearer <token>`.
///
/// Every refusal is the same [`IdentityError`], so that a caller cannot probe for what is wrong.
/// The cause is logged as a warning.
///
/// ```
/// use ctrlrun_kernel::identity::{Endpoint, JwtIdentity, Keys};
///
/// let keys = Keys::fetched(Endpoint::new("https://login.example/jwks.json")?);
/// let identity = JwtIdentity::new(keys, &["RS256"], "https://login.example", "payments")?
///     .with_claims(["roles"]);
/// # Ok::<(), ctrlrun_kernel::identity::IdentityError>(())
/// ```
pub struct JwtIdentity {
    keys: Keys,
    algorithms: Vec<Algorithm>,
    issuer: String,
    audience: String,
    token_type: Option<String>,
    header: String,
    agent_claim: String,
    user_claim: Option<String>,
    claims: Vec<String>,
    leeway: Duration,
    revocations: Option<Revocations>,
    clock: Arc<dyn Clock>,
}

impl JwtIdentity {
    /// Accepts tokens of one issuer for one audience, signed with one of `algorithms`: `HS256`,
    /// `RS256`, `PS256` and their 384 and 512 forms, `ES256`, `ES384` or `EdDSA`.
    pub fn new(
        keys: Keys,
        algorithms: &[impl AsRef<str>],
        issuer: impl Into<String>,
        audience: impl Into<String>,
    ) -> Result<Self, IdentityError> {
        let (issuer, audience) = (issuer.into(), audience.into());
        require(!issuer.is_empty() && !audience.is_empty(), "the issuer or the audience is empty")?;
        require(!algorithms.is_empty(), "no algorithm is listed")?;
        let algorithms = algorithms.iter().map(|name| {
            let name = name.as_ref();
            let algorithm = name
                .parse()
                .map_err(|_| IdentityError::new(format!("unsupported algorithm {name:?}")))?;
            keys.suit(algorithm).map(|()| algorithm)
        });
        Ok(Self {
            algorithms: algorithms.collect::<Result<_, _>>()?,
            keys,
            issuer,
            audience,
            token_type: None,
            header: "authorization".to_owned(),
            agent_claim: "sub".to_owned(),
            user_claim: None,
            claims: Vec::new(),
            leeway: Duration::from_secs(60),
            revocations: None,
            clock: Arc::new(SystemClock),
        })
    }

    /// Demands this `typ`, such as `at+jwt`, so that an ID token cannot stand in for an access token.
    #[must_use]
    pub fn with_token_type(self, token_type: &str) -> Self {
        Self { token_type: Some(media_type(token_type)), ..self }
    }

    /// Reads the token from this header instead of `authorization`.
    #[must_use]
    pub fn with_header(self, header: impl Into<String>) -> Self {
        Self { header: header.into(), ..self }
    }

    /// Takes the agent from this claim instead of `sub`.
    #[must_use]
    pub fn with_agent_claim(self, claim: impl Into<String>) -> Self {
        Self { agent_claim: claim.into(), ..self }
    }

    /// Takes the user from this claim, where a token has it.
    #[must_use]
    pub fn with_user_claim(self, claim: impl Into<String>) -> Self {
        Self { user_claim: Some(claim.into()), ..self }
    }

    /// Copies these claims into the principal, and so into receipts. No other is kept.
    #[must_use]
    pub fn with_claims(mut self, claims: impl IntoIterator<Item: Into<String>>) -> Self {
        self.claims.extend(claims.into_iter().map(Into::into));
        self
    }

    /// Allows this much disagreement with the issuer's clock, instead of 60 s. The gate itself
    /// refuses a principal past its `exp` with no leeway.
    #[must_use]
    pub fn with_leeway(self, leeway: Duration) -> Self {
        Self { leeway, ..self }
    }

    /// Refuses the tokens that this feed revokes.
    #[must_use]
    pub fn with_revocations(self, feed: Revocations) -> Self {
        Self { revocations: Some(feed), ..self }
    }

    /// Judges times by this clock instead of the host's.
    #[must_use]
    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// The principal that a bare token proves.
    pub async fn verify(&self, token: &str) -> Result<Principal, IdentityError> {
        self.check(token).await.map_err(refusal)
    }

    async fn check(&self, token: &str) -> Result<Principal, IdentityError> {
        let claims = self.signed_claims(token).await?;
        let principal = self.principal(&claims, self.clock.now())?;
        if let Some(feed) = &self.revocations {
            feed.clear(&self.issuer, &claims, self.clock.now()).await?;
        }
        Ok(principal)
    }

    async fn signed_claims(&self, token: &str) -> Result<Value, IdentityError> {
        require(token.len() <= MAX_TOKEN_BYTES, "the token is over 64 KiB")?;
        let malformed = || IdentityError::new("the token is not a signed JWT");
        let (signed, signature) = token.rsplit_once('.').ok_or_else(malformed)?;
        let (header, payload) = signed.split_once('.').ok_or_else(malformed)?;
        let header = segment(header).ok_or_else(malformed)?;

        let algorithm = (header["alg"].as_str().and_then(|name| name.parse().ok()))
            .filter(|algorithm| self.algorithms.contains(algorithm))
            .ok_or_else(|| IdentityError::new("its `alg` is not among those configured"))?;
        let token_type = header["typ"].as_str().map(media_type);
        require(
            self.token_type.is_none() || self.token_type == token_type,
            "its `typ` is another",
        )?;
        require(header.get("crit").is_none(), "it demands an extension")?;

        let signed = Signed { algorithm, kid: header["kid"].as_str(), text: signed, signature };
        self.keys.check(signed, self.clock.now()).await?;
        segment(payload).ok_or_else(malformed)
    }

    fn principal(&self, claims: &Value, now: Timestamp) -> Result<Principal, IdentityError> {
        require(claims["iss"] == *self.issuer, "its `iss` is another")?;
        let text_or_absent = |name| claims.get(name).is_none_or(Value::is_string);
        require(
            text_or_absent("sub") && text_or_absent("jti"),
            "its `sub` or `jti` is not a string",
        )?;

        // It may have a fraction. A receipt holds milliseconds, and must not say less than was allowed.
        let instant = |exp: f64| Timestamp::from_millisecond((exp * 1000.0).floor() as i64).ok();
        let expires_at = (claims["exp"].as_f64().and_then(instant))
            .ok_or_else(|| IdentityError::new("it has no `exp` that is a time"))?;
        let earliest = now.checked_sub(self.leeway).unwrap_or(Timestamp::MIN);
        require(expires_at >= earliest, "it has expired")?;
        let latest =
            now.checked_add(self.leeway).unwrap_or(Timestamp::MAX).as_duration().as_secs_f64();
        let begun =
            |name| claims.get(name).is_none_or(|at| at.as_f64().is_some_and(|at| at <= latest));
        require(begun("iat") && begun("nbf"), "its `iat` or `nbf` is in the future")?;

        let audiences =
            claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        require(audiences.iter().any(|aud| *aud == *self.audience), "its `aud` is another")?;

        let name = |claim: &str| {
            (claims[claim].as_str().map(str::trim).filter(|name| !name.is_empty()))
                .ok_or_else(|| IdentityError::new(format!("its `{claim}` is not a name")))
        };
        let mut principal = Principal::new(name(&self.agent_claim)?);
        if let Some(claim) = self.user_claim.as_ref().filter(|claim| !claims[claim].is_null()) {
            principal.user = Some(name(claim)?.to_owned());
        }
        principal.issuer = Some(self.issuer.clone());
        principal.expires_at = Some(expires_at);
        for claim in &self.claims {
            // A claim that a receipt cannot carry is left out.
            principal.claims.insert(claim.clone(), claims[claim].clone());
            if principal.validate().is_err() {
                principal.claims.remove(claim);
            }
        }
        Ok(principal)
    }
}

impl IdentityProvider for JwtIdentity {
    fn resolve<'a>(&'a self, context: &'a IdentityContext) -> Resolving<'a> {
        Box::pin(async move {
            let Some(value) = context.header(&self.header) else { return Ok(None) };
            match value.trim().split_once(' ') {
                Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                    self.verify(token.trim()).await.map(Some)
                }
                _ => Err(refusal(IdentityError::new("the header is not `Bearer <token>`"))),
            }
        })
    }
}

fn media_type(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    name.strip_prefix("application/").unwrap_or(&name).to_owned()
}

fn require(holds: bool, otherwise: &str) -> Result<(), IdentityError> {
    if holds { Ok(()) } else { Err(IdentityError::new(otherwise)) }
}

fn refusal(cause: IdentityError) -> IdentityError {
    tracing::warn!("a credential was refused: {cause}");
    IdentityError::new("the credential was refused")
}
