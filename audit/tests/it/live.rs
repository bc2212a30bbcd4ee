//! Audits of a store that eight processes of the Python package are writing.
//!
//! `CTRLRUN_LIVE_AUDITS` sets how many.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use ctrlrun_audit::{Audit, AuditError};
use ctrlrun_kernel::Policy;
use ctrlrun_reports::AuditReport;
use ctrlrun_testbed::{fixture, peer_python, postgres};

use crate::support::assert_clean;

fn stays_clean(store: &str, run: impl Fn(&Audit) -> Result<AuditReport, AuditError>) {
    let policy = fixture("writers/busy_store.yaml");
    let mut writers = Command::new(peer_python())
        .arg(fixture("writers/busy_store.py"))
        .args([store.as_ref(), policy.as_os_str(), "8".as_ref()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(writers.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "busy\n");

    let audit = Audit::new().policy(Policy::from_path(policy).unwrap());
    let wanted = std::env::var("CTRLRUN_LIVE_AUDITS").map_or(10, |count| count.parse().unwrap());
    let mut heads = std::collections::BTreeSet::new();
    // Only audits that saw the store move are counted.
    while heads.len() < wanted && writers.try_wait().unwrap().is_none() {
        let report = run(&audit).unwrap();
        assert_clean(&report);
        assert_eq!(report.policies[0].receipts, report.source.rows["receipts"]);
        heads.insert(report.head.unwrap().seq);
    }
    assert!(writers.wait().unwrap().success());
    assert_eq!(heads.len(), wanted);
    assert_clean(&run(&audit).unwrap());
}

#[test]
#[ignore = "needs the Python package"]
fn on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.db");
    stays_clean(path.to_str().unwrap(), |audit| audit.file(&path));
}

#[test]
#[ignore = "needs the Python package"]
fn on_postgres() {
    let Some(server) = postgres() else { return };
    let url = server.store_url(&server.create_schema());
    stays_clean(&url, |audit| audit.postgres(&url));
}

#[test]
#[ignore = "needs the Python package"]
fn a_hooks_resolution_that_is_announced_after_an_ambiguous_retry_still_counts() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.db");
    let mut writer = Command::new(peer_python());
    writer.arg(fixture("writers/slow_resolver.py")).arg(&path);
    assert!(writer.arg(fixture("writers/busy_store.yaml")).status().unwrap().success());
    let report = Audit::new().file(&path).unwrap();
    assert_eq!(report.source.rows["receipts"], 3);
    assert_clean(&report);
}
