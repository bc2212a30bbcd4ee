//! Credentials that were revoked before they expired.
//!
//! A feed can only refuse, so its entries need no signature: whoever writes it can deny service,
//! and nothing more.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::endpoint::is_due;
use super::jwt::segment;
use super::{Endpoint, IdentityError};

const EVENT_PREFIX: &str = "https://schemas.openid.net/secevent/";
const REVOKING_EVENTS: [&str; 4] = [
    "caep/event-type/session-revoked",
    "caep/event-type/credential-change",
    "risc/event-type/account-credential-change-required",
    "risc/event-type/account-disabled",
];
const POLL_EVERY: SignedDuration = SignedDuration::from_secs(60);

/// A file written this recently may be written again with no change to its modification time.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

/// A feed of Security Event Tokens (RFC 8417), refreshed when a credential is checked.
///
/// A revocation lasts as long as this value does, whatever the feed says later.
pub struct Revocations {
    source: Source,
    issuers: Vec<String>,
    max_staleness: Option<Duration>,
    state: tokio::sync::Mutex<State>,
}

enum Source {
    File(PathBuf),
    Poll(Box<Endpoint>),
}

#[derive(Default)]
struct State {
    revoked: HashSet<Revoked>,
    read_at: Option<Timestamp>,
    polled_at: Option<Timestamp>,
    file_version: Option<(SystemTime, u64)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Revoked {
    Subject { issuer: String, subject: String },
    TokenId(String),
}

impl Revocations {
    /// Reads one event token a line, as JSON or as a JWT, whenever the file changes. It applies to
    /// the credentials of `issuers` alone.
    pub fn file(path: impl Into<PathBuf>, issuers: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(Source::File(path.into()), issuers)
    }

    /// Polls an RFC 8936 endpoint at most once a minute. It acknowledges nothing, so that every
    /// process, and every restart, is sent the same events.
    pub fn polled(endpoint: Endpoint, issuers: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(Source::Poll(Box::new(endpoint)), issuers)
    }

    fn new(source: Source, issuers: impl IntoIterator<Item: Into<String>>) -> Self {
        let issuers = issuers.into_iter().map(Into::into).collect();
        Self { source, issuers, max_staleness: None, state: State::default().into() }
    }

    /// Refuses every credential once the feed has been unreadable for this long, or if it has
    /// never been read. Without this, an unreadable feed is only logged.
    #[must_use]
    pub fn with_max_staleness(self, limit: Duration) -> Self {
        Self { max_staleness: Some(limit), ..self }
    }

    pub(super) async fn clear(
        &self,
        issuer: &str,
        subject: Option<&str>,
        token_id: Option<&str>,
        now: Timestamp,
    ) -> Result<(), IdentityError> {
        if !self.issuers.iter().any(|listed| listed == issuer) {
            return Ok(());
        }
        let mut state = self.state.lock().await;
        let refreshed = match &self.source {
            Source::File(path) => {
                state.read(path, now).map_err(|error| format!("{}: {error}", path.display()))
            }
            Source::Poll(endpoint) => {
                state.poll(endpoint, now).await.map_err(|error| error.to_string())
            }
        };
        if let Err(error) = refreshed {
            tracing::warn!("cannot read the revocation feed: {error}");
        }
        let fresh =
            |limit| state.read_at.is_some_and(|at| now.duration_since(at).unsigned_abs() <= limit);
        if !self.max_staleness.is_none_or(fresh) {
            return Err(IdentityError::new("the revocation feed is stale"));
        }
        let by_subject = subject
            .map(|subject| Revoked::Subject { issuer: issuer.into(), subject: subject.into() });
        let by_id = token_id.map(|id| Revoked::TokenId(id.into()));
        if by_subject.iter().chain(&by_id).any(|name| state.revoked.contains(name)) {
            return Err(IdentityError::new("it has been revoked"));
        }
        Ok(())
    }
}

impl State {
    fn read(&mut self, path: &Path, now: Timestamp) -> io::Result<()> {
        let metadata = path.metadata()?;
        let version = (metadata.modified()?, metadata.len());
        if self.file_version != Some(version) {
            let bytes = std::fs::read(path)?;
            if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
                return Err(io::Error::other("the file is UTF-16; save it as UTF-8"));
            }
            // One damaged line must not hide the revocations on the others.
            for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
                self.learn(line);
            }
            self.file_version =
                version.0.elapsed().is_ok_and(|age| age > SETTLED_AFTER).then_some(version);
        }
        // An unchanged file is an up-to-date one.
        self.read_at = Some(now);
        Ok(())
    }

    async fn poll(&mut self, endpoint: &Endpoint, now: Timestamp) -> Result<(), IdentityError> {
        if !is_due(self.polled_at, POLL_EVERY, now) {
            return Ok(());
        }
        let reply =
            endpoint.fetch(Method::POST, r#"{"maxEvents":100,"returnImmediately":true}"#).await;
        self.polled_at = Some(now);
        let reply = reply?;
        let sets = reply["sets"]
            .as_object()
            .ok_or_else(|| IdentityError::new("the reply has no `sets`"))?;
        for token in sets.values() {
            self.learn(&token.as_str().map_or_else(|| token.to_string(), str::to_owned));
        }
        if reply["moreAvailable"] == true {
            return Err(IdentityError::new("it holds more events than one poll returns"));
        }
        self.read_at = Some(now);
        Ok(())
    }

    fn learn(&mut self, entry: &str) {
        let entry = entry.trim();
        let token = match entry.split('.').collect::<Vec<_>>()[..] {
            [""] => return,
            [_, payload, _] if !entry.starts_with('{') => segment(payload),
            _ => serde_json::from_str(entry).ok(),
        };
        match token.as_ref().and_then(revoked_by) {
            Some(revoked) => self.revoked.extend(revoked),
            None => {
                tracing::warn!("skipped an entry of the revocation feed that is no event token")
            }
        }
    }
}

fn revoked_by(token: &Value) -> Option<impl Iterator<Item = Revoked>> {
    let revoking = token["events"].as_object()?.iter().filter(|(kind, _)| {
        kind.strip_prefix(EVENT_PREFIX).is_some_and(|kind| REVOKING_EVENTS.contains(&kind))
    });
    Some(revoking.filter_map(|(_, event)| {
        let named =
            event.get("subject").filter(|subject| subject.is_object()).unwrap_or(&token["sub_id"]);
        let part = |name| named[name].as_str().map(str::to_owned);
        Some(match (named["format"].as_str()?, token["iss"].as_str()) {
            ("iss_sub", _) => Revoked::Subject { issuer: part("iss")?, subject: part("sub")? },
            ("opaque", Some(issuer)) => {
                Revoked::Subject { issuer: issuer.into(), subject: part("id")? }
            }
            ("opaque", None) => Revoked::TokenId(part("id")?),
            ("jwt_id", _) => Revoked::TokenId(part("jti")?),
            _ => return None,
        })
    }))
}
