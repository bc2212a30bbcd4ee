//! Credentials that were revoked before they expired.
//!
//! A feed can only refuse, so its entries need no signature: whoever writes it can deny service,
//! and nothing more.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::endpoint::is_due;
use super::events::Revoked;
use super::{Endpoint, IdentityError};

const POLL_EVERY: SignedDuration = SignedDuration::from_secs(60);

/// A page of signed events stays under the 1 MiB that a reply may take.
const PAGE: usize = 400;

/// The credential that is being checked waits for them all.
const MOST_PAGES: usize = 100;

/// A file written this recently may be written again with no change to its modification time.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

/// A feed of Security Event Tokens (RFC 8417), refreshed when a credential is checked.
///
/// A revocation lasts as long as this value does, whatever the feed says later.
pub struct Revocations {
    endpoint: Option<Endpoint>,
    file: Option<PathBuf>,
    issuers: Vec<String>,
    max_staleness: Option<Duration>,
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    revoked: Revoked,
    read_at: Option<Timestamp>,
    polled_at: Option<Timestamp>,
    file_version: Option<(SystemTime, u64)>,
}

impl Revocations {
    /// Reads one event token a line, as JSON or as a JWT, whenever the file changes. It applies to
    /// the credentials of `issuers` alone.
    pub fn file(path: impl Into<PathBuf>, issuers: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(None, Some(path.into()), issuers)
    }

    /// Polls an RFC 8936 endpoint at most once a minute.
    ///
    /// An event that is acknowledged is never sent again, to this process or another. So without
    /// [`Revocations::kept_in`], events are acknowledged only where that is the way to the next page.
    pub fn polled(endpoint: Endpoint, issuers: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(Some(endpoint), None, issuers)
    }

    fn new(
        endpoint: Option<Endpoint>,
        file: Option<PathBuf>,
        issuers: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let issuers = issuers.into_iter().map(Into::into).collect();
        Self { endpoint, file, issuers, max_staleness: None, state: State::default().into() }
    }

    /// Has a polled feed append each event to this file and then acknowledge it. The file is read as
    /// by [`Revocations::file`], so a restart, or another process that shares it, misses nothing.
    #[must_use]
    pub fn kept_in(self, path: impl Into<PathBuf>) -> Self {
        Self { file: Some(path.into()), ..self }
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
        claims: &Value,
        now: Timestamp,
    ) -> Result<(), IdentityError> {
        if !self.issuers.iter().any(|listed| listed == issuer) {
            return Ok(());
        }
        let mut state = self.state.lock().await;
        let polled = match &self.endpoint {
            Some(endpoint) => state.poll(endpoint, self.file.as_deref(), now).await,
            // An unchanged file is an up-to-date one.
            None => Ok(true),
        };
        let read = self
            .file
            .iter()
            .try_for_each(|path| state.read(path).map_err(|why| in_file(path, &why)));
        match read.and(polled) {
            Ok(true) => state.read_at = Some(now),
            Ok(false) => {}
            Err(error) => tracing::warn!("cannot read the revocation feed: {error}"),
        }
        let fresh =
            |limit| state.read_at.is_some_and(|at| now.duration_since(at).unsigned_abs() <= limit);
        if !self.max_staleness.is_none_or(fresh) {
            return Err(IdentityError::new("the revocation feed is stale"));
        }
        if state.revoked.covers(issuer, claims) {
            return Err(IdentityError::new("it has been revoked"));
        }
        Ok(())
    }
}

impl State {
    fn read(&mut self, path: &Path) -> io::Result<()> {
        let metadata = path.metadata()?;
        let version = (metadata.modified()?, metadata.len());
        if self.file_version != Some(version) {
            let bytes = fs::read(path)?;
            if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
                return Err(io::Error::other("the file is UTF-16; save it as UTF-8"));
            }
            // One damaged line must not hide the revocations on the others.
            for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
                self.revoked.learn(line);
            }
            self.file_version =
                version.0.elapsed().is_ok_and(|age| age > SETTLED_AFTER).then_some(version);
        }
        Ok(())
    }

    /// Takes in all that the endpoint has, if it is time to. Says whether it was.
    async fn poll(
        &mut self,
        endpoint: &Endpoint,
        file: Option<&Path>,
        now: Timestamp,
    ) -> Result<bool, IdentityError> {
        if !is_due(self.polled_at, POLL_EVERY, now) {
            return Ok(false);
        }
        // Set afterwards: a check that is cancelled half way must not put the next poll off.
        let polled = self.take_pages(endpoint, file).await;
        self.polled_at = Some(now);
        polled.map(|()| true)
    }

    async fn take_pages(
        &mut self,
        endpoint: &Endpoint,
        file: Option<&Path>,
    ) -> Result<(), IdentityError> {
        let mut taken: Vec<String> = Vec::new();
        for _ in 0..MOST_PAGES {
            let mut request = json!({"maxEvents": PAGE, "returnImmediately": true});
            if !taken.is_empty() {
                request["ack"] = json!(taken);
            }
            let reply = endpoint.fetch(Method::POST, request.to_string()).await?;
            let sets = reply["sets"]
                .as_object()
                .ok_or_else(|| IdentityError::new("the reply has no `sets`"))?;
            let fresh = sets.iter().filter(|(id, _)| !taken.contains(id));
            let text =
                |token: &Value| token.as_str().map_or_else(|| token.to_string(), str::to_owned);
            let (ids, tokens): (Vec<_>, Vec<_>) =
                fresh.map(|(id, token)| (id.clone(), text(token))).unzip();
            tokens.iter().for_each(|token| self.revoked.learn(token));
            file.iter()
                .try_for_each(|path| append(path, &tokens).map_err(|why| in_file(path, &why)))?;

            // `moreAvailable` is optional, so a full page may have another behind it too.
            let has_more = reply["moreAvailable"].as_bool().unwrap_or(sets.len() >= PAGE);
            match (ids.is_empty(), has_more, file) {
                (true, false, _) | (false, false, None) => return Ok(()),
                (true, true, _) => break,
                (false, true, None) => tracing::warn!(
                    "revocations are acknowledged to reach the next page, and no restart or other \
                     process will know of them; keep them in a file with `Revocations::kept_in`"
                ),
                (false, _, Some(_)) => {}
            }
            taken = ids;
        }
        Err(IdentityError::new("it has more events than it has given out"))
    }
}

fn in_file(path: &Path, why: &io::Error) -> IdentityError {
    IdentityError::new(format!("{}: {why}", path.display()))
}

/// In one write, which starts a new line: a crash may have left the last one unfinished.
fn append(path: &Path, tokens: &[String]) -> io::Result<()> {
    let mut file = File::options().create(true).append(true).open(path)?;
    let lines: String =
        tokens.iter().flat_map(|it| ["\n".into(), it.replace(['\r', '\n'], " ")]).collect();
    file.write_all(lines.as_bytes()).and_then(|()| file.sync_all())
}
