//! Several requests in flight in one driver process: the harness's part, and what relays do to it.

use std::sync::Arc;
use std::time::Duration;

use ctrlrun_harness::internal::{
    DriverCommand, Error, Hold, SOME_DAY, Sandbox, Settings, Shared, Sqlite,
};
use ctrlrun_model::internal::protocol::{Capability, Hook, Op, PolicyFiles};
use ctrlrun_model::internal::{Change, Step, StepId, Worker};
use ctrlrun_testbed::{fixture, peer_python};
use tempfile::TempDir;

use super::{in_repository, verify, wrapped};

fn ours() -> String {
    format!("'{}' driver", env!("CARGO_BIN_EXE_ctrlrun"))
}

fn sandbox(driver: &str) -> (Sandbox, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let command =
        DriverCommand { program: "/bin/sh".into(), arguments: vec!["-c".into(), driver.into()] };
    let shared = Arc::new(Shared::new(Box::new(command), Duration::from_secs(60), Arc::default()));
    let files = PolicyFiles { policy: fixture("policies/full.yaml"), authority: None };
    let settings = Settings::new(files, "production");
    let mut sandbox =
        Sandbox::new(shared, &Sqlite(folder.path().into()), settings.clone()).unwrap();
    sandbox.shake_hands().unwrap();
    sandbox.begin(None, settings, SOME_DAY).unwrap();
    sandbox.ready(&[Worker::FIRST]).unwrap();
    (sandbox, folder)
}

fn held(sandbox: &mut Sandbox, inside: Option<StepId>) -> StepId {
    let step = Step { inside, ..Step::new(Op::Ping {}) };
    let id = sandbox.start(step, Hold::At(Hook::Ping)).unwrap();
    assert!(sandbox.until_rest(id, None).unwrap() && sandbox.is_held(id));
    id
}

#[track_caller]
fn succeeds(sandbox: &mut Sandbox, id: StepId) {
    sandbox.finish(id).unwrap().unwrap();
}

fn takes_requests_together(driver: &str) {
    let (mut sandbox, _folder) = sandbox(driver);
    let s = &mut sandbox;
    assert!(Capability::PROBED.iter().all(|it| s.shared().can(*it)));

    // Replies come in any order, and an executor that is let go takes its nested calls along.
    let (first, second) = (held(s, None), held(s, None));
    let inner = held(s, Some(first));
    let innermost = held(s, Some(inner));
    let twice = Step { inside: Some(first), ..Step::new(Op::Ping {}) };
    assert!(matches!(s.start(twice, Hold::Nothing), Err(Error::Failed(_))));
    [first, innermost, inner, second].into_iter().for_each(|id| succeeds(s, id));

    // A step keeps its kernel when another is built.
    let old = held(s, None);
    s.configure(Change::Restart).unwrap();
    let new = held(s, None);
    [old, new].into_iter().for_each(|id| succeeds(s, id));

    // What shares a process with a step that is left waiting outlives the worker.
    let (left, beside) = (held(s, None), held(s, None));
    s.leave_waiting(left);
    let _doomed = (held(s, None), held(s, None));
    s.kill(Worker::FIRST).unwrap();
    [beside, left].into_iter().for_each(|id| succeeds(s, id));

    let outer = held(s, None);
    let _abandoned = held(s, Some(outer));
    s.settle().unwrap();
    let last = held(s, None);
    succeeds(s, last);
}

#[test]
fn our_driver_takes_requests_together() {
    takes_requests_together(&ours());
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON"]
fn the_python_driver_takes_requests_together() {
    let script = in_repository("drivers/python_driver.py");
    takes_requests_together(&format!("'{}' '{}'", peer_python().display(), script.display()));
}

#[test]
fn a_breach_ends_every_step_of_its_process() {
    let garbles = r#"while read -r line; do case $line in *intact*) line=junk;; esac; printf '%s\n' "$line"; done"#;
    let (mut sandbox, _folder) = sandbox(&format!("{} | {garbles}", ours()));
    let _lost = held(&mut sandbox, None);
    let check = sandbox.start(Step::new(Op::CheckChain {}), Hold::Nothing).unwrap();
    let told = sandbox.finish(check).unwrap_err().to_string();
    assert!(told.contains("not a reply"), "{told}");

    let next = held(&mut sandbox, None);
    succeeds(&mut sandbox, next);
    sandbox.settle().unwrap();
    assert_eq!(sandbox.shared().timeouts(), 0);
}

#[test]
#[ignore = "needs CTRLRUN_PEER_PYTHON, though any Python would do"]
fn a_relay_that_takes_one_request_at_a_time_is_graded_on_the_rest() {
    for (change, told) in [("passes-hello-on", "did not show it to work"), ("pipes", "lacks")] {
        let only = "G4/in-progress,G4/together,G4/nested";
        let report =
            verify(&["--example", "--drain=0", "--only", only, "--driver", &wrapped(change)])
                .report();
        report.assert_exit(0);
        assert_eq!(report.scenarios("pass"), ["G4/in-progress"]);
        for id in ["G4/together", "G4/nested"] {
            assert!(report.scenario(id)["reason"].as_str().unwrap().contains(told), "{id}");
        }
    }
}
