//! `file:PATH`: one anchor a line, only ever appended to.

use std::collections::HashSet;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ctrlrun_harness::internal::lock;
use ctrlrun_kernel::BoxError;
use ctrlrun_kernel::internal::id;
use ctrlrun_kernel::retention::{Anchor, AnchorKind, AnchorProvider};
use jiff::Timestamp;

use super::{AnchorJson, LONGEST_LINE};

/// Ends a line that a crash or a full disk has cut short, whose anchor was never acknowledged. It
/// is ASCII's "cancel": one byte, which cannot be cut short itself.
const CUT_SHORT: char = '\u{18}';

pub struct AnchorFile {
    path: PathBuf,
    /// What the last reading held, so that a check of every anchor reads the file once.
    vouched: Mutex<HashSet<(i64, String, String)>>,
}

impl AnchorFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, vouched: Mutex::default() }
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn named(&self, why: impl std::fmt::Display) -> BoxError {
        format!("{}: {why}", self.path.display()).into()
    }

    fn read(&self) -> Result<Vec<Anchor>, BoxError> {
        let text = match File::open(&self.path) {
            // Without its folder, the disk may not be mounted.
            Err(why) if why.kind() == io::ErrorKind::NotFound && self.folder().is_dir() => {
                Ok(String::new())
            }
            opened => opened.and_then(|file| file.lock_shared().and_then(|()| text_of(&file))),
        };
        anchors(&text.map_err(|why| self.named(why))?).map_err(|why| self.named(why))
    }

    fn append(&self, anchor: impl FnOnce() -> Anchor) -> Result<Anchor, BoxError> {
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(&self.path)?;
        file.lock()?;
        let text = text_of(&file)?;
        // Nothing is added to a file that holds something else.
        anchors(&text)?;
        let mending = match text.rsplit('\n').next().unwrap_or_default() {
            "" => String::new(),
            line if is_unfinished(line) => format!("{CUT_SHORT}\n"),
            _ => "\n".to_owned(),
        };
        let anchor = anchor();
        let line = serde_json::to_string(&AnchorJson::from(&anchor))?;
        file.write_all(format!("{mending}{line}\n").as_bytes())?;
        file.sync_all()?;
        if text.is_empty() {
            File::open(self.folder())?.sync_all()?;
        }
        Ok(anchor)
    }
}

fn text_of(file: &File) -> io::Result<String> {
    let text = io::read_to_string(file.take(LONGEST_LINE))?;
    match text.len() as u64 {
        LONGEST_LINE => Err(io::Error::other("it is larger than 256 MiB")),
        _ => Ok(text),
    }
}

fn is_unfinished(line: &str) -> bool {
    line.starts_with('{') && serde_json::from_str::<AnchorJson>(line).is_err_and(|why| why.is_eof())
}

fn anchors(text: &str) -> Result<Vec<Anchor>, BoxError> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let lines = text.split_inclusive('\n').map(|whole| {
        // A power cut can leave zeros in place of what was being written.
        let line = whole.split([CUT_SHORT, '\0']).next().unwrap_or_default();
        if !line.ends_with('\n') && is_unfinished(line) { "" } else { line.trim() }
    });
    let anchor = |(line, number): (&str, u64)| {
        let read = serde_json::from_str::<AnchorJson>(line).map_err(BoxError::from);
        read.and_then(Anchor::try_from)
            .map_err(|why| format!("line {number} is no anchor: {why}").into())
    };
    lines.zip(1..).filter(|(line, _)| !line.is_empty()).map(anchor).collect()
}

impl AnchorProvider for AnchorFile {
    fn make(
        &self,
        seq: i64,
        hash: &str,
        kind: AnchorKind,
    ) -> Result<(String, Timestamp), BoxError> {
        // The time is read under the lock, so that the file's lines are in its order.
        let made =
            self.append(|| Anchor::new(seq, hash, id::random("anc_"), kind, Timestamp::now()));
        made.map(|it| (it.token, it.at)).map_err(|why| self.named(why))
    }

    fn check(&self, seq: i64, hash: &str, token: &str) -> Result<bool, BoxError> {
        let mut vouched = lock(&self.vouched);
        let pair = (seq, hash.to_owned(), token.to_owned());
        if !vouched.contains(&pair) {
            *vouched = self.read()?.into_iter().map(|it| (it.seq, it.hash, it.token)).collect();
        }
        Ok(vouched.contains(&pair))
    }

    fn since(&self, seq: i64) -> Result<Vec<Anchor>, BoxError> {
        Ok(self.read()?.into_iter().filter(|it| it.seq >= seq).collect())
    }

    fn latest(&self) -> Result<Option<(i64, String)>, BoxError> {
        Ok(self.read()?.into_iter().max_by_key(|it| it.seq).map(|it| (it.seq, it.token)))
    }
}
