//! A budget of turns for a looping agent, shared by any number of processes.
//!
//! The loop asks [`TurnGate::allow`] before each turn. A tool hook asks [`TurnGate::status`] and
//! blocks on [`Status::block`], which stops a loop that was told no and carried on.
//!
//! ```
//! use ctrlrun_kernel::turn::{Answer, TurnGate};
//!
//! # let folder = tempfile::tempdir()?;
//! let gate = TurnGate::new(&folder, "nightly-42")?;
//! while let Answer::Granted { turn } = gate.allow(3)? {
//!     println!("turn {turn}");
//! }
//! assert_eq!(gate.status()?.granted, 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod ledger;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ledger::{Ledger, Record};

use crate::Digest;

const MAX_RUN_BYTES: usize = 1024;

/// Longer names are shortened with a hash, to stay under every file system's limit.
const MAX_FOLDER_BYTES: usize = 128;

/// The turns of one run.
#[derive(Debug, Clone)]
pub struct TurnGate {
    run: String,
    folder: PathBuf,
}

/// The gate's answer to a request for a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Answer {
    /// Go ahead. The grant is already on disk.
    Granted {
        /// Its number, from 1.
        turn: u64,
    },
    /// The budget is spent. This is how a loop normally ends.
    Exhausted,
}

/// What a run's ledger holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The budget that the first request set; none before that.
    pub budget: Option<u64>,
    /// How many turns were granted. A refusal is not a turn.
    pub granted: u64,
    /// Whether the gate has refused a turn.
    pub exhausted: bool,
}

/// Why a hook must stop a tool call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Block {
    /// The loop was told no.
    #[error("the turn gate has already refused this run")]
    Refused,
    /// The ledger holds more grants than the budget, which the gate never writes.
    #[error("the ledger holds more turns than the budget")]
    Breached,
}

/// Why the gate cannot answer. No turn is granted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The run id cannot be used.
    #[error("a run id is 1 to {MAX_RUN_BYTES} bytes long")]
    RunId,
    /// The request names another budget than the run's first did.
    #[error("this run's budget is {stored}, not {asked}; a new budget needs a new run id")]
    OtherBudget {
        /// The budget in the ledger.
        stored: u64,
        /// The budget in the request.
        asked: u64,
    },
    /// A complete line of the ledger is not one of this run's records.
    #[error("{}:{line}: {problem}", path.display())]
    Corrupt {
        /// The ledger.
        path: PathBuf,
        /// The line, from 1.
        line: u64,
        /// What is wrong with it.
        problem: String,
    },
    /// A file cannot be read or written.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
}

impl Status {
    /// The hook's rule. With `granted` equal to the budget the last turn is in flight, so only a
    /// recorded refusal, or a ledger past the budget, blocks.
    pub fn block(&self) -> Option<Block> {
        if self.granted > self.budget.unwrap_or(0) {
            Some(Block::Breached)
        } else {
            self.exhausted.then_some(Block::Refused)
        }
    }
}

impl TurnGate {
    /// The gate of one run, whose files live in a folder of their own under `dir`. Touches nothing.
    pub fn new(dir: impl AsRef<Path>, run: impl Into<String>) -> Result<Self, Error> {
        let run = run.into();
        if !(1..=MAX_RUN_BYTES).contains(&run.len()) {
            return Err(Error::RunId);
        }
        Ok(Self { folder: dir.as_ref().join(folder_name(&run)), run })
    }

    /// The run's ledger, one JSON record a line.
    pub fn ledger(&self) -> PathBuf {
        self.folder.join("ledger.jsonl")
    }

    /// Reads the ledger and writes nothing. A run with no ledger has used no turn.
    pub fn status(&self) -> Result<Status, Error> {
        let path = self.ledger();
        match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Status::default()),
            opened => {
                let file =
                    opened.and_then(|file| file.lock_shared().map(|()| file)).map_err(at(&path))?;
                Ok(Ledger::read(&file, &self.run, &path)?.status)
            }
        }
    }

    /// Asks for one of the run's `budget` turns. It blocks while another process is asking.
    pub fn allow(&self, budget: u64) -> Result<Answer, Error> {
        let path = self.ledger();
        let file = match self.open_to_append() {
            Ok(file) => file,
            // A ledger that cannot be written can still show that the answer is no.
            Err(error) if is_spent(&self.status()?, budget)? => return Ok(refuse(Err(error))),
            Err(error) => return Err(error),
        };
        let ledger = Ledger::read(&file, &self.run, &path)?;
        let spent = is_spent(&ledger.status, budget)?;
        if ledger.status.exhausted {
            return Ok(Answer::Exhausted);
        }
        let turn = if spent { None } else { self.claim_slot(ledger.last_turn, budget)? };
        let written =
            ledger.append(&file, &Record::new(&self.run, budget, turn)).map_err(at(&path));
        let written =
            written.and_then(|()| if ledger.is_new() { self.sync_folders() } else { Ok(()) });
        match turn {
            Some(turn) => written.map(|()| Answer::Granted { turn }),
            None => Ok(refuse(written)),
        }
    }

    fn open_to_append(&self) -> Result<File, Error> {
        fs::create_dir_all(&self.folder).map_err(at(&self.folder))?;
        let path = self.ledger();
        let file = File::options().read(true).append(true).create(true).open(&path);
        file.and_then(|file| file.lock().map(|()| file)).map_err(at(&path))
    }

    /// Takes the next free slot by exclusive create. The slots cap a run even where locks do not
    /// work or the ledger is lost, and one whose claimant crashed stays spent.
    fn claim_slot(&self, last_turn: u64, budget: u64) -> Result<Option<u64>, Error> {
        for turn in (last_turn..budget).map(|previous| previous + 1) {
            let slot = self.folder.join(format!("slot-{turn}"));
            match File::create_new(&slot) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                claimed => return claimed.map(|_| Some(turn)).map_err(at(&slot)),
            }
        }
        Ok(None)
    }

    /// A new ledger survives a power cut only once the folders that name it are on disk.
    fn sync_folders(&self) -> Result<(), Error> {
        [self.folder.clone(), self.folder.join("..")].iter().try_for_each(|folder| {
            File::open(folder).and_then(|open| open.sync_all()).map_err(at(folder))
        })
    }
}

fn is_spent(status: &Status, asked: u64) -> Result<bool, Error> {
    match status.budget {
        Some(stored) if stored != asked => Err(Error::OtherBudget { stored, asked }),
        _ => Ok(status.exhausted || status.granted >= asked),
    }
}

/// The answer is no whether or not its tombstone could be written.
fn refuse(recorded: Result<(), Error>) -> Answer {
    if let Err(error) = recorded {
        tracing::warn!("the refusal was not recorded, so the hook will not see it: {error}");
    }
    Answer::Exhausted
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |source| Error::Io { path: path.to_owned(), source }
}

/// A name that no other run id shares, even where case is ignored, and that leaves no folder.
fn folder_name(run: &str) -> String {
    let encode = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => char::from(byte).to_string(),
        _ => format!("%{byte:02x}"),
    };
    let name: String = run.bytes().map(encode).collect();
    if name.len() <= MAX_FOLDER_BYTES {
        return name;
    }
    format!("{}.{}", &name[..32], hex::encode(Digest::of(run.as_bytes()).as_bytes()))
}
