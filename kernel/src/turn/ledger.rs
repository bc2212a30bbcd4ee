//! The append-only file that the gate writes and the hook reads.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Error, Status, at};

/// Longer than any record: a run id of control characters is 6 KiB in JSON.
const MAX_LINE_BYTES: u64 = 16 << 10;

/// A grant, which has a `turn`, or a tombstone, which is `exhausted`.
#[derive(Serialize, Deserialize)]
pub struct Record<'a> {
    #[serde(borrow)]
    run: Cow<'a, str>,
    budget: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    turn: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    exhausted: bool,
    /// For people only.
    #[serde(skip_deserializing)]
    at: Timestamp,
}

impl<'a> Record<'a> {
    pub fn new(run: &'a str, budget: u64, turn: Option<u64>) -> Self {
        Self { run: run.into(), budget, turn, exhausted: turn.is_none(), at: Timestamp::now() }
    }
}

/// The sum of a ledger's complete lines.
#[derive(Default)]
pub struct Ledger {
    pub status: Status,
    pub last_turn: u64,
    complete_bytes: u64,
}

impl Ledger {
    pub fn read(file: impl Read, run: &str, path: &Path) -> Result<Self, Error> {
        let (mut ledger, mut reader, mut text) =
            (Self::default(), BufReader::new(file), Vec::new());
        for line in 1.. {
            let corrupt = |problem| Error::Corrupt { path: path.to_owned(), line, problem };
            text.clear();
            let length = (&mut reader)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut text)
                .map_err(at(path))?;
            if length as u64 == MAX_LINE_BYTES {
                return Err(corrupt("the line is too long to be a record".to_owned()));
            }
            // A line with no end is a torn write: its writer never said yes.
            if !text.ends_with(b"\n") {
                break;
            }
            ledger.add(&text, run).map_err(corrupt)?;
            ledger.complete_bytes += length as u64;
        }
        Ok(ledger)
    }

    fn add(&mut self, line: &[u8], run: &str) -> Result<(), String> {
        let record: Record =
            serde_json::from_slice(line).map_err(|_| "the line is not a turn record")?;
        if record.run != run {
            return Err(format!("the record is of another run, {:?}", record.run));
        }
        if *self.status.budget.get_or_insert(record.budget) != record.budget {
            return Err("the record has another budget than the first".to_owned());
        }
        match (record.turn, record.exhausted) {
            (Some(turn), false) => {
                self.status.granted += 1;
                self.last_turn = self.last_turn.max(turn);
            }
            (None, true) => self.status.exhausted = true,
            _ => return Err("the record is neither a grant nor a refusal".to_owned()),
        }
        Ok(())
    }

    pub fn is_new(&self) -> bool {
        self.complete_bytes == 0
    }

    /// Cuts off any torn line and durably adds one. The caller has held the lock since it read.
    pub fn append(&self, mut file: &File, record: &Record) -> io::Result<()> {
        if file.metadata()?.len() > self.complete_bytes {
            file.set_len(self.complete_bytes)?;
        }
        file.write_all((serde_json::to_string(record)? + "\n").as_bytes())?;
        file.sync_data()
    }
}
