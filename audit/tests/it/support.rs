use std::collections::BTreeSet;
use std::path::PathBuf;

use ctrlrun_audit::Audit;
use ctrlrun_kernel::internal::json;
use ctrlrun_kernel::{Digest, Policy};
use ctrlrun_reports::AuditReport;
use ctrlrun_testbed::{fixture, unpack};
use rusqlite::Connection;
use serde_json::Value;
use tempfile::TempDir;

pub fn with_policy(name: &str) -> Audit {
    Audit::new().policy(Policy::from_path(fixture(&format!("stores/{name}"))).unwrap())
}

pub fn rules(report: &AuditReport) -> BTreeSet<&str> {
    report.findings.iter().map(|finding| finding.rule.as_str()).collect()
}

pub fn has_note(report: &AuditReport, kind: &str) -> bool {
    report.notes.iter().any(|note| note.kind == kind)
}

#[track_caller]
pub fn assert_clean(report: &AuditReport) {
    assert!(report.findings.is_empty(), "{}: {:#?}", report.source.location, report.findings);
}

/// A private copy of a sample store.
pub struct Sample {
    pub folder: TempDir,
    pub path: PathBuf,
}

impl Sample {
    pub fn new(name: &str) -> Sample {
        let folder = TempDir::new().unwrap();
        Sample { path: unpack(&format!("stores/{name}.gz"), folder.path()), folder }
    }

    pub fn rich() -> Sample {
        Sample::new("honest-rich.db")
    }

    pub fn connect(&self) -> Connection {
        let connection = Connection::open(&self.path).unwrap();
        connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
        connection
    }

    pub fn edit(self, sql: &str) -> Sample {
        self.connect().execute_batch(sql).unwrap();
        self
    }

    /// Edits, then makes the copied columns, the chain and the head fit, as a forger would.
    pub fn forge(self, sql: &str) -> Sample {
        let connection = self.connect();
        connection.execute_batch(&format!("BEGIN; {sql}")).unwrap();
        let start = "SELECT seq, hash FROM prune_checkpoint";
        let (mut seq, mut hash): (i64, String) = connection
            .query_row(start, [], |row| row.try_into())
            .unwrap_or((0, Digest::GENESIS.to_string()));
        let mut query =
            connection.prepare("SELECT rowid, json FROM receipts ORDER BY seq").unwrap();
        let rows = query.query_map([], |row| row.try_into()).unwrap();
        for (rowid, text) in rows.collect::<Result<Vec<(i64, String)>, _>>().unwrap() {
            let mut document: Value = serde_json::from_str(&text).unwrap();
            seq += 1;
            (document["seq"], document["prev_hash"]) = (seq.into(), hash.into());
            hash = json::hash(&document).unwrap().to_string();
            let update = "UPDATE receipts SET json = ?1, hash = ?2, seq = ?1 ->> 'seq',
                prev_hash = ?1 ->> 'prev_hash', result = ?1 ->> 'result',
                effect_key = ?1 ->> 'effect_key' WHERE rowid = ?3";
            connection.execute(update, (document.to_string(), &hash, rowid)).unwrap();
        }
        connection.execute("UPDATE receipt_chain SET seq = ?1, hash = ?2", (seq, hash)).unwrap();
        connection.execute_batch("COMMIT").unwrap();
        self
    }

    pub fn audit(&self) -> AuditReport {
        with_policy("shop-v8.yaml").file(&self.path).unwrap()
    }

    /// Every file in its folder, with its bytes.
    pub fn files(&self) -> BTreeSet<(PathBuf, Vec<u8>)> {
        let paths = std::fs::read_dir(self.folder.path()).unwrap().map(|file| file.unwrap().path());
        paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
    }
}
