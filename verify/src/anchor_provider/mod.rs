//! The anchor providers that a command line can name.

mod command;
mod file;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use ctrlrun_kernel::BoxError;
use ctrlrun_kernel::internal::time;
use ctrlrun_kernel::retention::{Anchor, AnchorKind, AnchorProvider};
use serde::{Deserialize, Serialize};

/// How long a provider may take over one answer.
#[derive(Clone, Copy)]
pub struct Patience {
    usual: Duration,
    /// Writers wait for this one.
    pub for_a_checkpoint: Duration,
}

impl Patience {
    /// By `--provider-timeout`.
    pub fn new(seconds: Option<u32>) -> Self {
        let or = |default| Duration::from_secs(seconds.unwrap_or(default).into());
        Self { usual: or(30), for_a_checkpoint: or(3) }
    }
}

/// No line of a provider is read beyond this. It is room for a million anchors.
const LONGEST_LINE: u64 = 256 << 20;

#[derive(Clone)]
pub enum ProviderSpec {
    File(PathBuf),
    Command(String),
}

impl FromStr for ProviderSpec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':').filter(|(_, rest)| !rest.trim().is_empty()) {
            Some(("file", path)) => Ok(Self::File(path.into())),
            Some(("command", command)) => Ok(Self::Command(command.into())),
            _ => Err("expected file:PATH or command:CMD; a Python object needs a command round it"),
        }
    }
}

impl ProviderSpec {
    /// Nothing is read or started until the provider is asked.
    pub fn open(self, patience: Patience) -> Arc<dyn AnchorProvider> {
        match self {
            Self::File(path) => Arc::new(file::AnchorFile::new(path)),
            Self::Command(command) => Arc::new(command::AnchorCommand::new(command, patience)),
        }
    }

    pub fn path(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

/// An anchor as JSON: a line of the file, an item of a command's list, and what `anchor` prints.
#[derive(Serialize, Deserialize)]
pub struct AnchorJson {
    seq: i64,
    hash: String,
    token: String,
    kind: String,
    at: String,
}

impl From<&Anchor> for AnchorJson {
    fn from(Anchor { seq, hash, token, kind, at, .. }: &Anchor) -> Self {
        let (hash, token, kind, at) =
            (hash.clone(), token.clone(), kind.to_string(), time::column(*at));
        Self { seq: *seq, hash, token, kind, at }
    }
}

impl TryFrom<AnchorJson> for Anchor {
    type Error = BoxError;

    fn try_from(AnchorJson { seq, hash, token, kind, at }: AnchorJson) -> Result<Self, BoxError> {
        let kind = AnchorKind::parse(&kind).ok_or("`kind` is neither interval nor checkpoint")?;
        Ok(Self::new(seq, hash, token, kind, instant(&at)?))
    }
}

fn instant(text: &str) -> Result<jiff::Timestamp, &'static str> {
    time::parse(text).ok_or("`at` is no time with an offset, such as 2030-01-31T17:00:00Z")
}
