//! Reads the evidence, table by table.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::time::{Duration, Instant};

use ctrlrun_reports::internal::{Input, InputRole};

use super::filing::Files;
use super::intake::{Intake, Taken};
use crate::error::AuditError;
use crate::facts::delegations::Delegations;
use crate::facts::document::Reading;
use crate::facts::outcomes::Outcomes;
use crate::facts::retention::Retention;
use crate::facts::revisions::Revisions;
use crate::findings::found::Found;

use crate::settings::Settings;
use crate::source::digest::{Hashing, RowDigest, StoreFile};
use crate::source::evidence::Medium;
use crate::source::export;
use crate::source::rows::{Batch, Flaw, Row};
use crate::source::snapshot::Snapshot;
use crate::source::store::{Opened, Store};
use crate::source::tables::{self, Table};

use crate::workpapers::papers::Papers;

/// How often a SQLite file that changed under the reader is read again.
const ATTEMPTS: usize = 8;

/// How long a missing receipt is waited for: in a store that shows no sign of life, and in one
/// whose other writers keep the lock from it.
const PATIENCE_WHEN_STILL: Duration = Duration::from_secs(2);
const PATIENCE_WHEN_BUSY: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The evidence once it has been read, and before it is judged.
pub struct Held {
    pub files: Files,
    pub papers: Option<Papers>,
    pub taken: Taken,
    pub small: SmallTables,
    pub rows: BTreeMap<String, u64>,
    pub inputs: Vec<Input>,
}

/// The tables that are held in memory.
#[derive(Default)]
pub struct SmallTables {
    pub delegations: Delegations,
    pub retention: Retention,
    pub migrations: Vec<String>,
    pub absent: Vec<&'static Table>,
    /// The last migration that the tables show to have been applied.
    pub migrated_to: usize,
    /// The last number that SQLite gave out, by table.
    pub counters: HashMap<String, i64>,
    pub has_continuations: bool,
}

pub struct Reader<'a> {
    pub settings: &'a Settings,
    pub revisions: &'a Revisions<'a>,
    pub medium: Medium,
}

impl Reader<'_> {
    /// `digests` are those of the zip file that it came from, if it did.
    pub fn export(
        &self,
        input: impl Read,
        name: &str,
        digests: Vec<Input>,
    ) -> Result<Held, AuditError> {
        let mut input = Hashing::new(input);
        let read = |sink: &mut dyn FnMut(Batch)| export::scan(&mut input, name, sink);
        let mut held = self.take_in(SmallTables::default(), 0, read)?;
        self.draw(&mut held, None)?;
        held.inputs = digests;
        if held.inputs.is_empty() {
            held.inputs.push(input.finish(InputRole::Store, name)?);
        }
        Ok(held)
    }

    pub fn store(&self, store: &mut Store) -> Result<Held, AuditError> {
        for _ in 0..ATTEMPTS {
            let mut opened = match store.open() {
                Err(AuditError::Unsteady) => continue,
                opened => opened?,
            };
            let Opened { snapshot, files, digests } = &mut opened;
            let files = if self.settings.skips_digests { &[] } else { &files[..] };
            let (held, hashed) = std::thread::scope(|scope| {
                let hashing =
                    scope.spawn(|| files.iter().map(StoreFile::digest).collect::<Vec<_>>());
                (self.snapshot(&mut **snapshot), hashing.join().expect("hashing does not panic"))
            });
            if snapshot.held_still() {
                let mut held = held?;
                held.inputs.append(digests);
                for (file, digest) in files.iter().zip(hashed) {
                    held.inputs.push(Input { changed: file.has_changed(), ..digest? });
                }
                return Ok(held);
            }
        }
        Err(AuditError::Unsteady)
    }

    fn snapshot(&self, snapshot: &mut dyn Snapshot) -> Result<Held, AuditError> {
        check_it_is_a_store(snapshot)?;
        let hashes_rows = self.medium == Medium::Postgres && !self.settings.skips_digests;
        let mut digest = hashes_rows.then(RowDigest::default);
        let (mut found, mut rows) = (Found::new(self.settings.period()), BTreeMap::new());
        let mut small = SmallTables::default();
        for table in tables::SMALL {
            if !snapshot.columns(table)?.is_empty() {
                small.begin(table);
                snapshot.scan(table, None, &mut |batch| {
                    digest.iter_mut().for_each(|digest| digest.add(&batch));
                    *rows.entry(table.name.to_owned()).or_default() += batch.rows().len() as u64;
                    for row in batch.rows() {
                        small.add(row).unwrap_or_else(|flaw| found.malformed(&row, &flaw));
                    }
                })?;
            } else if table != tables::COUNTERS {
                small.absent.push(table);
            }
        }
        rows.retain(|name, _| !tables::BOOKKEEPING.iter().any(|table| table.name == name));

        let (mut present, mut expected_rows) = (Vec::new(), 0_u64);
        for table in tables::BASELINE.into_iter().chain([tables::LEDGER, tables::CONTINUATIONS]) {
            if snapshot.columns(table)?.is_empty() {
                small.absent.push(table);
            // It holds secrets, so an auditor's role may rightly be kept from it.
            } else if table != tables::CONTINUATIONS || snapshot.may_read(table)? {
                small.begin(table);
                present.push(table);
                if self.settings.progress.is_some() {
                    expected_rows = expected_rows.saturating_add(snapshot.size(table)?);
                }
            }
        }
        let mut held = self.take_in(small, expected_rows, |sink| {
            let mut sink = |batch: Batch| {
                digest.iter_mut().for_each(|digest| digest.add(&batch));
                sink(batch);
            };
            present.into_iter().try_for_each(|table| snapshot.scan(table, None, &mut sink))
        })?;
        held.taken.output.keep(held.papers.as_ref(), found);
        held.rows.append(&mut rows);
        held.inputs.extend(digest.map(RowDigest::finish));
        self.draw(&mut held, Some(snapshot))?;
        Ok(held)
    }

    fn take_in(
        &self,
        mut small: SmallTables,
        expected_rows: u64,
        read: impl FnOnce(&mut dyn FnMut(Batch)) -> Result<(), AuditError>,
    ) -> Result<Held, AuditError> {
        let Reader { settings, revisions, medium } = *self;
        let (files, papers) = (Files::default(), settings.keeps_papers.then(Papers::new));
        let intake = Intake {
            settings,
            period: settings.period(),
            medium,
            reading: Reading {
                is_export: medium == Medium::Export,
                revisions,
                has_delegations: !small.delegations.is_empty(),
                amount_argument: settings.amount_argument(),
            },
            first_kept_seq: small.retention.first_kept_seq(),
            files: &files,
            papers: papers.as_ref(),
        };
        let (mut rows, mut done) = (BTreeMap::new(), 0);
        let mut taken = intake.run(|sink| {
            read(&mut |batch| {
                let count = batch.rows().len() as u64;
                *rows.entry(batch.table.name.to_owned()).or_default() += count;
                done += count;
                if let Some(progress) = &settings.progress {
                    progress(done, (expected_rows > 0).then_some(expected_rows));
                }
                sink(batch);
            })
        })?;
        small.delegations.complete(std::mem::take(&mut taken.announcements));
        Ok(Held { files, papers, taken, small, rows, inputs: Vec::new() })
    }

    fn draw(&self, held: &mut Held, snapshot: Option<&mut dyn Snapshot>) -> Result<(), AuditError> {
        let Some(papers) = held.papers.as_mut().filter(|_| self.settings.sample.is_some()) else {
            return Ok(());
        };
        std::mem::take(&mut held.taken.draw).write_trails(papers, &held.small.delegations, snapshot)
    }
}

impl SmallTables {
    /// Notes that a table exists.
    fn begin(&mut self, table: &Table) {
        self.migrated_to = self.migrated_to.max(table.migration().unwrap_or(0));
        self.has_continuations |= table == tables::CONTINUATIONS;
        if table == tables::HEAD {
            self.retention.heads.get_or_insert_default();
        }
    }

    fn add(&mut self, row: Row) -> Result<(), Flaw> {
        match row.table() {
            tables::DELEGATIONS => self.delegations.add(row),
            tables::CHECKPOINT => self.retention.add_checkpoint(row),
            tables::ANCHORS => self.retention.add_anchor(row),
            tables::HOLDS => self.retention.add_hold(row),
            tables::HEAD => self.retention.add_head(row),
            tables::MIGRATIONS => {
                row.get("migration_id").map(|id: &str| self.migrations.push(id.into()))
            }
            _ => {
                self.counters.insert(row.get::<&str>("name")?.to_owned(), row.get("seq")?);
                Ok(())
            }
        }
    }
}

/// One table of the right shape is enough: a store that has lost the others is a finding.
fn check_it_is_a_store(snapshot: &mut dyn Snapshot) -> Result<(), AuditError> {
    let marks: [(_, &[_]); 3] = [
        (tables::EFFECTS, &["effect_key", "state", "action_id", "attempt"]),
        (tables::RECEIPTS, &["receipt_id", "action_id", "json"]),
        (tables::MIGRATIONS, &["migration_id", "ctrlrun_version"]),
    ];
    for (table, wanted) in marks {
        let columns = snapshot.columns(table)?;
        if wanted.iter().all(|name| columns.iter().any(|column| column == name)) {
            return Ok(());
        }
    }
    Err(AuditError::NotEvidence(format!(
        "it is not a ctrlrun store: it has no `receipts` or `effects` table of that format{}",
        snapshot.elsewhere()?
    )))
}

/// Waits for receipts that were on their way when the snapshot was taken, while `is_alarming`.
///
/// The Python package writes an outcome and its receipt apart, so a snapshot of a busy store can
/// look like an erasure.
pub fn look_again(
    store: &mut Store,
    outcomes: &mut Outcomes,
    mut last_seq: i64,
    is_alarming: impl Fn(&Outcomes) -> bool,
) {
    let (began, mut patience) = (Instant::now(), PATIENCE_WHEN_STILL);
    while began.elapsed() < patience && is_alarming(outcomes) {
        std::thread::sleep(LOOK_EVERY);
        let (table, after) = (tables::RECEIPT_ACTIONS, Some(last_seq));
        // If this look fails, the next may not; and without one, the finding stands.
        _ = store.open().and_then(|mut opened| {
            opened.snapshot.scan(table, after, &mut |batch| {
                for seq in batch.rows().filter_map(|row| row.get("seq").ok()) {
                    (last_seq, patience) = (last_seq.max(seq), PATIENCE_WHEN_BUSY);
                }
                let actions = batch.rows().filter_map(|row| row.get("action_id").ok());
                outcomes.arrived(&actions.collect::<HashSet<_>>());
            })
        });
    }
}
