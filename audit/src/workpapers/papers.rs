//! Keeps the workpapers' lines until the audit is over, and then writes them in order.
//!
//! Lines come from several threads, and there may be millions. They wait in a nameless SQLite
//! database, which sorts on disk.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Mutex;

use ctrlrun_reports::Report;
use ctrlrun_reports::internal::facts;
use rusqlite::Connection;

use super::cell::inert;
use super::sheet::{self, Sheet};
use crate::error::AuditError;
use crate::facts::receipt::{Outcome, Receipt};
use crate::findings::found::Found;
use crate::groups::lock;

/// The lines of an audit's workpapers.
pub struct Papers {
    /// Or the first failure to add a line.
    lines: Mutex<rusqlite::Result<Connection>>,
    /// The place of each sampled receipt in the draw, by its id. None if no sample was asked for.
    draws: Option<HashMap<String, usize>>,
}

fn encode<T: AsRef<str>>(cells: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    let written = line.write_record(cells.into_iter().map(|cell| inert(cell.as_ref())));
    written.ok().and_then(|()| line.into_inner().ok()).expect("writing to memory cannot fail")
}

impl Papers {
    pub(crate) fn new() -> Papers {
        let open = || {
            let connection = Connection::open("")?;
            connection.execute_batch(
                "PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE;
                 CREATE TABLE lines (sheet, major, minor, receipt, line); BEGIN",
            )?;
            Ok(connection)
        };
        Papers { lines: Mutex::new(open()), draws: None }
    }

    /// `place` orders it in its sheet.
    pub(crate) fn add(
        &self,
        sheet: Sheet,
        place: [i64; 2],
        receipt: Option<&str>,
        cells: &[String],
    ) {
        let (line, lines) = (encode(cells), &mut *lock(&self.lines));
        let Ok(connection) = lines else { return };
        let added =
            connection.prepare_cached("INSERT INTO lines VALUES (?1, ?2, ?3, ?4, ?5)").and_then(
                |mut insert| insert.execute((sheet as u8, place[0], place[1], receipt, line)),
            );
        if let Err(error) = added {
            *lines = Err(error);
        }
    }

    pub(crate) fn add_findings(&self, found: &Found) {
        for it in &found.violations {
            self.add(
                Sheet::Violations,
                [it.rule.rank() as i64, it.order],
                None,
                &sheet::violation(it),
            );
        }
        for it in &found.notes {
            self.add(Sheet::Notes, [it.remark as i64, it.order], None, &sheet::note(it));
        }
    }

    pub(crate) fn add_action(&self, receipt: &Receipt, resolved: Option<Outcome>) {
        let place = [receipt.name.order(), receipt.finished.0];
        self.add(Sheet::Actions, place, Some(receipt.name.id), &sheet::action(receipt, resolved));
    }

    pub(crate) fn set_sample(&mut self, receipts: impl Iterator<Item = String>) {
        self.draws = Some(receipts.zip(1..).collect());
    }

    /// Writes the files into a folder that exists, and removes those of an earlier run that this
    /// one does not make.
    pub fn write(&self, folder: &Path, report: &Report) -> Result<(), AuditError> {
        let Report::Examined(examined) = report else { return Ok(()) };
        let mut sampled = Vec::new();
        let mut write = |sheet: Sheet| {
            let is_made = match sheet {
                Sheet::Reconciliation => examined.reconciliation.is_some(),
                Sheet::Sample | Sheet::Trails => self.draws.is_some(),
                _ => true,
            };
            let path = sheet.path(folder);
            if !is_made {
                return if path.is_file() { fs::remove_file(path) } else { Ok(()) };
            }
            let mut file = BufWriter::new(File::create(path)?);
            // Without the mark, Excel reads the file in the system's own encoding.
            writeln!(file, "\u{feff}{}", sheet.header())?;
            match sheet {
                Sheet::About => facts(report).iter().try_for_each(|(what, value)| {
                    file.write_all(&encode([what, value.as_str()]))
                })?,
                Sheet::Reconciliation => {
                    let mut all = examined.reconciliation.iter().flat_map(|it| &it.differences);
                    all.try_for_each(|it| file.write_all(&encode(sheet::difference(it))))?;
                }
                Sheet::Sample => {
                    sampled.sort_unstable();
                    for (draw, line) in &sampled {
                        write!(file, "{draw},")?;
                        file.write_all(Vec::as_slice(line))?;
                    }
                }
                _ => self.each_line(sheet, |receipt, line| {
                    let draw = self.draws.as_ref().zip(receipt).and_then(|(it, id)| it.get(id));
                    sampled.extend(draw.map(|draw| (*draw, line.to_vec())));
                    file.write_all(line)
                })?,
            }
            file.flush()
        };
        Sheet::ALL.into_iter().try_for_each(&mut write).map_err(AuditError::Workpapers)
    }

    fn each_line(
        &self,
        sheet: Sheet,
        mut each: impl FnMut(Option<&str>, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let lines = lock(&self.lines);
        let connection = lines.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        let sql = "SELECT receipt, line FROM lines WHERE sheet = ?1 ORDER BY major, minor, line";
        let mut select = connection.prepare(sql).map_err(io::Error::other)?;
        let rows =
            select.query_map([sheet as u8], |row| row.try_into()).map_err(io::Error::other)?;
        for row in rows {
            let (receipt, line): (Option<String>, Vec<u8>) = row.map_err(io::Error::other)?;
            each(receipt.as_deref(), &line)?;
        }
        Ok(())
    }
}
