//! `ctrlrun bench`: what it reports and what it leaves. Never how fast it is.

use std::path::Path;
use std::process::{Command, Stdio};

use ctrlrun_testbed::{Postgres, postgres};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::tempdir;

fn bench(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctrlrun"));
    command.current_dir(folder).env("TMPDIR", folder).arg("bench").args(arguments.split(' '));
    command
}

fn json(folder: &Path, arguments: &str) -> Value {
    let output = bench(folder, arguments).arg("--json").output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn is_empty(folder: &Path) -> bool {
    folder.read_dir().unwrap().next().is_none()
}

fn every_workload(store: &str) {
    let folder = tempdir().unwrap();
    for workload in ["reserve", "action", "contended", "budget", "approval"] {
        let arguments = "--clients 1,5 --processes 2 --operations 21 --durability normal";
        let runs =
            json(folder.path(), &format!("--workload {workload} --store-url {store} {arguments}"));
        for (run, processes) in runs.as_array().unwrap().iter().zip([1, 2]) {
            assert_eq!((&run["operations"], &run["processes"]), (&21.into(), &processes.into()));
            let latency =
                ["p50", "p99", "p99_9"].map(|name| run["latency_ms"][name].as_f64().unwrap());
            assert!(latency[0] > 0.0 && latency.is_sorted(), "{run}");
        }
        assert!(!runs.to_string().contains(Postgres::PASSWORD));
    }
    assert!(is_empty(folder.path()));
}

const SCRATCH_SCHEMAS: &str = "SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'ctrlrun%'";

/// A new database, and the URL of a role that may only create schemas in it.
fn database(server: &Postgres) -> (String, String) {
    let name = server.create_database();
    let url = server.managed_url().replace("/postgres?", &format!("/{name}?"));
    (name, url)
}

#[test]
fn every_workload_runs_on_sqlite() {
    every_workload("sqlite");
}

#[test]
fn every_workload_runs_on_postgres() {
    let Some(server) = postgres() else { return };
    let (name, url) = database(server);
    every_workload(&url);
    assert_eq!(server.sql_in(&name, SCRATCH_SCHEMAS), "0");
}

#[test]
fn a_timed_run_gives_one_object_a_table_and_a_plot() {
    let folder = tempdir().unwrap();
    let run = json(folder.path(), "--clients 2 --seconds 0.05");
    let figure = |name: &str| run[name].as_f64().unwrap();
    assert_eq!(figure("ops_per_second"), (figure("operations") / figure("seconds")).round());
    assert_eq!((&run["workload"], &run["durability"]), (&"reserve".into(), &"full".into()));

    let table =
        bench(folder.path(), "--clients 1,3 --operations 9 --plot out.svg").output().unwrap();
    assert!(String::from_utf8(table.stdout).unwrap().contains("p99.9 ms"));
    let plot = std::fs::read_to_string(folder.path().join("out.svg")).unwrap();
    assert_eq!(plot.matches("<circle").count(), 6);
}

#[test]
fn a_kept_store_holds_its_prefill_and_audits_clean() {
    let folder = tempdir().unwrap();
    let prefill = "--prefill-delegations 7 --prefill-tasks 3 --prefill-ledger 11";
    json(
        folder.path(),
        &format!("--workload approval --clients 4 --operations 9 --keep kept.db {prefill}"),
    );

    let mut audit = Command::new(env!("CARGO_BIN_EXE_ctrlrun"));
    let output = audit.current_dir(&folder).args(["audit", "kept.db", "--json"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let rows = serde_json::from_slice::<Value>(&output.stdout).unwrap()["source"]["rows"].take();
    let counts =
        ["delegations", "approvals", "receipts", "budget_ledger"].map(|name| rows[name].clone());
    // One delegation is the clients' own, and one operation warms up.
    assert_eq!(counts, [7 + 3 + 1, 9 + 1, 11 + 9 + 1, 2 * (11 + 9 + 1)]);
}

#[test]
fn bad_usage_is_refused_before_anything_runs() {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("mine.db"), "mine").unwrap();
    for arguments in [
        "--clients 0",
        "--seconds nan",
        "--store-url sqlite://mine.db",
        "--clients 1 --keep mine.db",
        "--prefill-ledger 5",
        "--plot absent/out.svg",
    ] {
        let output = bench(folder.path(), arguments).output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{arguments}");
    }
    assert_eq!(std::fs::read(folder.path().join("mine.db")).unwrap(), b"mine");
}

fn interrupt(folder: &Path, arguments: &str, signal: Signal, has_scratch: impl Fn() -> bool) {
    let mut command = bench(folder, &format!("--seconds 600 --clients 4 {arguments}"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    while !has_scratch() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(128 + signal as i32), 0));
    assert!(!has_scratch());
}

#[test]
fn a_signal_leaves_no_figure_and_no_scratch_store() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    interrupt(folder, "--processes 1", Signal::SIGINT, || !is_empty(folder));
    interrupt(folder, "--processes 2", Signal::SIGTERM, || !is_empty(folder));

    let Some(server) = postgres() else { return };
    let (name, url) = database(server);
    let has_schema = || server.sql_in(&name, SCRATCH_SCHEMAS) != "0";
    interrupt(folder, &format!("--store-url {url}"), Signal::SIGTERM, has_schema);
}
