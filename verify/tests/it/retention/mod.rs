//! `anchor`, `prune` and `hold`, their providers, and what an audit makes of their work.

mod audit;
mod commands;
mod peer;
mod providers;

use std::sync::Arc;

use ctrlrun_kernel::ManualClock;
use serde_json::Value;

use crate::project::{Project, call, request};

const FILE: &str = "--provider file:anchors.jsonl";

/// A project on each kind of store.
fn projects() -> impl Iterator<Item = Project> {
    let on_postgres = ctrlrun_testbed::postgres().map(|server| {
        let mut project = Project::new();
        project.url = Some(server.store_url(&server.create_schema()));
        project
    });
    [Project::new()].into_iter().chain(on_postgres)
}

/// Makes charged payments, in a year whose budgets have long run out.
fn pay_long_ago(project: &Project, payments: usize) {
    let clock = Arc::new(ManualClock::new("2020-01-01T00:00:00Z".parse().unwrap()));
    let gate = project.builder().clock(clock).build().unwrap();
    for _ in 0..payments {
        let payment = request("lead", "pay", &rand::random::<u64>().to_string());
        assert_eq!(call(&gate, &payment)["outcome"], "done");
    }
}

/// The words of a prune. The timeout is for a machine under load.
fn prune(through: u32, provider: &str) -> String {
    format!(
        "prune --through {through} --older-than 90d --by ann --reason yearly {provider} \
         --provider-timeout 60"
    )
}

fn places(project: &Project) -> Vec<u64> {
    project.json("receipts").iter().filter_map(|it| it["seq"].as_u64()).collect()
}

/// What `anchor --verify` reports, whatever its exit code.
fn check(project: &Project, provider: &str) -> Value {
    let output = project.run(&format!("anchor --verify --json {provider}"));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(i32::from(report["ok"] != true)), "{report}");
    report
}

fn edit(project: &Project, sql: &str) {
    let db = rusqlite::Connection::open(project.path(".ctrlrun/state.db")).unwrap();
    db.execute_batch(sql).unwrap();
    assert!(db.total_changes() > 0, "{sql}");
}

/// The words for a provider that is this shell script. They are split at spaces, and not at a tab.
fn command(project: &Project, script: &str) -> String {
    project.write("provider.sh", script);
    "--provider command:.\t./provider.sh".to_owned()
}
