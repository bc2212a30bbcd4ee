//! Stores in which the reference kernel was told of a success, or refused a suspension, too late.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use ctrlrun_audit::Audit;
use ctrlrun_kernel::*;
use ctrlrun_testbed::{peer_command, postgres};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{assert_clean, has_note, rules};

const POLICY: &str = "
schema: ctrlrun.policy/v8
actions:
  pay: {decision: allow}
authority:
  grants:
    - {id: capped, subject: {agent: bot}, actions: [pay], budgets: [{metric: amount, limit: 10, window: PT1H}]}
";

type Ending = Result<(), BoxError>;

fn policy() -> Policy {
    Policy::from_yaml(POLICY).unwrap()
}

fn declined() -> Ending {
    Err(NotExecuted::new("declined").into())
}

fn suspended(key: &str) -> Ending {
    Err(Suspended::new(key).into())
}

/// One key's story.
struct Story<'a> {
    gate: &'a Gate,
    clock: &'a ManualClock,
    key: String,
    /// The action of every attempt, if they share one id.
    action: Option<Action>,
}

impl Story<'_> {
    fn pay(&self, executor: impl FnOnce() -> Ending) {
        self.clock.advance(Duration::from_secs(2));
        let fresh = || Call::new("pay", json!({"amount": 4})).principal(Principal::new("bot"));
        let call = self.action.clone().map_or_else(fresh, Call::of).effect_key(&self.key);
        let mut ran = false;
        let _ = self.gate.call_blocking(call, |_| {
            ran = true;
            let ending = executor();
            self.clock.advance(Duration::from_secs(2));
            ending
        });
        assert!(ran, "{}", self.key);
    }

    fn resolve(&self, to: Resolution) {
        self.clock.advance(Duration::from_secs(2));
        block_on(self.gate.operator().resolve(&self.key, to, "ops")).unwrap();
    }

    fn write_off(&self) {
        self.clock.advance(Duration::from_secs(301));
        block_on(self.gate.reserve(&self.key)).unwrap_err();
        self.resolve(Resolution::Failed);
    }

    /// Fills the budget, which only a release has made possible.
    fn spend_the_rest(&self) {
        self.clock.advance(Duration::from_secs(2));
        let call = Call::new("pay", json!({"amount": 10})).principal(Principal::new("bot"));
        self.gate.call_blocking(call.effect_key(format!("{}/rest", self.key)), |_| Ok(())).unwrap();
    }

    fn succeed_after(&self, meanwhile: impl FnOnce()) {
        self.pay(|| {
            self.write_off();
            meanwhile();
            Ok(())
        });
    }

    /// The first attempt succeeds while the second runs.
    fn overlap(&self, second: fn() -> Ending) {
        let ((started, has_started), (end, may_end)) =
            (std::sync::mpsc::channel(), std::sync::mpsc::channel());
        std::thread::scope(|scope| {
            self.succeed_after(|| {
                scope.spawn(move || {
                    self.pay(|| {
                        started.send(()).unwrap();
                        may_end.recv().unwrap();
                        second()
                    })
                });
                has_started.recv().unwrap();
            });
            end.send(()).unwrap();
        });
    }
}

/// Each leaves its key ambiguous or committed.
const STORIES: [fn(&Story); 11] = [
    |it| it.succeed_after(|| it.pay(declined)),
    |it| it.succeed_after(|| it.pay(|| Ok(()))),
    |it| it.succeed_after(|| it.pay(|| Err("timeout".into()))),
    |it| it.succeed_after(|| it.pay(|| suspended(&it.key))),
    |it| it.overlap(declined),
    |it| it.overlap(|| Ok(())),
    |it| it.succeed_after(|| it.succeed_after(|| it.spend_the_rest())),
    |it| {
        it.succeed_after(|| {
            it.pay(|| Err("timeout".into()));
            it.resolve(Resolution::Failed);
            it.spend_the_rest();
        })
    },
    |it| {
        it.pay(|| {
            it.clock.advance(Duration::from_secs(301));
            suspended(&it.key)
        })
    },
    |it| {
        it.pay(|| {
            it.write_off();
            it.pay(|| Ok(()));
            suspended(&it.key)
        })
    },
    |it| {
        let mut mortal = Principal::new("bot");
        mortal.expires_at = Some(it.clock.now() + Duration::from_secs(1));
        let call = Call::new("pay", json!({"amount": 4})).principal(mortal).effect_key(&it.key);
        let refused = it.gate.call_blocking(call, |_| {
            it.clock.advance(Duration::from_secs(2));
            suspended(&it.key)
        });
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Executor);
    },
];

/// Plays the stories, with each way of resolving them, and calls `check` wherever one could end.
fn play(url: &str, stories: &[fn(&Story)], check: impl Fn()) {
    let clock = Arc::new(ManualClock::new("2030-01-01T00:00:00Z".parse().unwrap()));
    let store = store::Options::new().durability(store::Durability::Normal).open(url).unwrap();
    let gate = Gate::builder(policy(), store).environment("production").clock(clock.clone());
    let gate = gate.build().unwrap();
    for (n, story) in stories.iter().enumerate() {
        for (to, shares_id) in [(Resolution::Committed, false), (Resolution::Failed, false)]
            .into_iter()
            .chain([(Resolution::Failed, true)])
        {
            let arguments = json!({"amount": 4}).as_object().unwrap().clone();
            let action = Action::new("pay", arguments, Principal::new("bot"), None, "production");
            let key = format!("{n}/{to:?}/{shares_id}");
            let it = Story { gate: &gate, clock: &clock, key, action: shares_id.then_some(action) };
            story(&it);
            check();
            let state = gate.records().effect(&it.key).unwrap().unwrap().state;
            if state != store::EffectState::Committed {
                it.resolve(to);
                if to == Resolution::Failed {
                    clock.advance(Duration::from_secs(3601));
                    it.pay(|| Ok(()));
                }
            }
            clock.advance(Duration::from_secs(3601));
        }
    }
    check();
}

fn scratch() -> (TempDir, std::path::PathBuf, String) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("state.db");
    let url = format!("sqlite://{}", path.display());
    (folder, path, url)
}

#[test]
fn they_are_clean_on_sqlite() {
    let ((_folder, path, url), audit) = (scratch(), Audit::new().policy(policy()));
    play(&url, &STORIES, || assert_clean(&audit.file(&path).unwrap()));
    let report = audit.file(&path).unwrap();
    assert_eq!(report.policies[0].receipts, report.source.rows["receipts"]);
    assert!(has_note(&report, "charge_restored"), "{:?}", report.notes);
}

#[test]
fn a_late_success_beside_a_commit_is_a_known_double() {
    let ((_folder, path, url), audit) = (scratch(), Audit::new());
    play(&url, &STORIES[1..2], || {});
    let report = audit.file(&path).unwrap();
    assert_eq!((&*report.notes[0].kind, report.notes[0].count), ("ran_twice", 3));

    // It is the only success, whatever the resolution says, until the key runs again.
    let (_folder, path, url) = scratch();
    play(&url, &STORIES[..1], || {});
    assert_eq!(audit.file(&path).unwrap().notes[0].rows.len(), 2);
}

#[test]
fn they_are_clean_on_postgres() {
    let Some(server) = postgres() else { return };
    let (url, audit) = (server.store_url(&server.create_schema()), Audit::new().policy(policy()));
    play(&url, &STORIES, || {});
    assert_clean(&audit.postgres(&url).unwrap());
}

#[test]
fn a_late_success_excuses_no_retry_and_nothing_is_excused_without_one() {
    for (edit, rule) in [
        (
            "DELETE FROM events WHERE event_id = (SELECT max(event_id) FROM events \
             WHERE type = 'EFFECT_RESOLVED' AND effect_key = '0/Failed/false')",
            "blind_retry",
        ),
        ("UPDATE events SET data_json = '{}' WHERE type = 'EXECUTION_AMBIGUOUS'", "released_early"),
    ] {
        let (_folder, path, url) = scratch();
        play(&url, &STORIES[..1], || {});
        rusqlite::Connection::open(&path).unwrap().execute_batch(edit).unwrap();
        let report = Audit::new().policy(policy()).file(&path).unwrap();
        assert!(rules(&report).contains(rule), "{rule}: {:?}", report.findings);
    }
}

#[test]
#[ignore = "needs the Python package"]
fn the_python_package_reads_them() {
    let (folder, _, url) = scratch();
    play(&url, &STORIES, || {});
    let store = store::open(&url).unwrap();
    let late = Records::new(store).all::<Event>(&store::Filter::default()).unwrap();
    let late = late.into_iter().find(|it| it.kind == EventKind::ExecutionAmbiguous).unwrap();
    let action = late.action_id.unwrap();
    for words in [&["effects"][..], &["receipts", "--verify-chain"], &["inspect", &action]] {
        let mut peer = Command::new(peer_command());
        let done = peer.args(words).args(["--store-url", &url]).current_dir(&folder).output();
        let done = done.unwrap();
        assert!(done.status.success() && !done.stdout.is_empty(), "{words:?}: {done:?}");
    }
}
