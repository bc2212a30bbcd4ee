//! The HTTPS addresses that keys and revocations are fetched from.

use http::{Method, Uri, header};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::IdentityError;
use crate::transport::{Client, Request};

/// An HTTPS address that answers in JSON. It gets 5 s and 1 MiB, and no redirect is followed.
#[derive(Clone)]
pub struct Endpoint {
    url: Uri,
    client: Client,
    bearer: Option<String>,
}

impl Endpoint {
    /// Refuses any URL that is not `https://`.
    pub fn new(url: &str) -> Result<Self, IdentityError> {
        let url = url.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https"));
        let url = url.ok_or_else(|| IdentityError::new("keys and feeds need an https:// URL"))?;
        Ok(Self { url, client: Client::for_credentials(), bearer: None })
    }

    /// Trusts these PEM certificates instead of the system's.
    pub fn with_roots(self, pem: &[u8]) -> Result<Self, IdentityError> {
        Ok(Self { client: self.client.with_roots(pem).map_err(IdentityError::because)?, ..self })
    }

    /// Sends this token in the `Authorization` header.
    #[must_use]
    pub fn with_bearer(self, token: impl Into<String>) -> Self {
        Self { bearer: Some(token.into()), ..self }
    }

    pub(super) async fn fetch(&self, method: Method, body: String) -> Result<Value, IdentityError> {
        let mut request = Request::builder()
            .method(method)
            .uri(&self.url)
            .header(header::ACCEPT, "application/json");
        if !body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        if let Some(token) = &self.bearer {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(body).map_err(IdentityError::because)?;
        let reply = self.client.send(request).await.map_err(IdentityError::because)?;
        if !reply.status().is_success() {
            return Err(IdentityError::new(format!("the server answered {}", reply.status())));
        }
        serde_json::from_slice(reply.body()).map_err(IdentityError::because)
    }
}

/// Whether something last done at `last` is to be done again. A clock set back does not put it off.
pub(super) fn is_due(last: Option<Timestamp>, every: SignedDuration, now: Timestamp) -> bool {
    last.is_none_or(|last| now.duration_since(last).abs() >= every)
}
