//! `ctrlrun verify --gate`, on the gate in `fixtures/gates/service`.

mod exploring;
mod first_run;
mod servers;
mod transports;
mod verdicts;

use ctrlrun_testbed::{fixture, peer_python};

use super::{Verify, verify};

const CALL: &str = r#"
call:
  post: /refunds
  headers: { Idempotency-Key: "{key}" }
  json: { id: "{key}", amount: "{amount}" }
"#;

const APPROVAL: &str = r#"
approval:
  ask: { post: /payouts, json: { id: "{key}", amount: "{amount}" }, ticket: /approval/id }
  approve: { post: "/approvals/{ticket}", json: { grant: true } }
  deny: { post: "/approvals/{ticket}", json: { grant: false } }
  present: { post: /payouts, json: { id: "{key}", amount: "{amount}", approval: "{ticket}" } }
"#;

/// The yes itself runs the action.
const RESUME: &str = r#"
approval:
  ask: { post: /payouts, json: { id: "{key}", amount: "{amount}" }, ticket: /approval/id }
  approve: { post: "/resume/{ticket}", json: { id: "{key}", amount: "{amount}", grant: true } }
  deny: { post: "/resume/{ticket}", json: { id: "{key}", amount: "{amount}", grant: false } }
"#;

const CAP: u64 = 60_000;

/// A gate file for the service. SQLite needs Python alone, and a server its client library.
fn gate_file(store: &str, design: &str, steps: &str) -> String {
    let python = if store == "sqlite" { "python3".into() } else { peer_python() };
    let app = format!("'{}' '{}'", python.display(), fixture("gates/service/app.py").display());
    let cap = steps.split_once("cap: ").map_or("0", |(_, cap)| cap.trim());
    let lease = if design.contains("lock_expires") { "{lease}" } else { "0" };
    let start = if steps.contains("stdio") { "stdio" } else { "serve {port}" };
    let start =
        if steps.contains("run:") { String::new() } else { format!("start: exec {app} {start}\n") };
    format!(
        "{start}store: {store}\nenv:\n  REMOTE: '{{remote}}'\n  STORE: '{{store}}'\n  \
         DESIGN: '{design}'\n  CAP: {cap}\n  LEASE: '{lease}'\n{}",
        steps.replace("APP", &app)
    )
}

fn with_cap(steps: &str) -> String {
    format!("{steps}cap: {CAP}\n")
}

fn grading(text: &str) -> Verify {
    verify(&["--gate", "gate.yaml", "--drain", "0"]).file("gate.yaml", text)
}

fn service(store: &str, design: &str, steps: &str) -> Verify {
    grading(&gate_file(store, design, steps))
}
