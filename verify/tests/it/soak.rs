//! Eight processes share a store while they are killed, their commits are torn and the server
//! restarts. Their executors keep a log of what really ran, which the store must agree with.
//!
//! `CTRLRUN_SOAK` sets the number of actions, and `CTRLRUN_SOAK_SEED` the seed of every choice.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ctrlrun_audit::Audit;
use ctrlrun_kernel::store::{self, Effect, EffectState, Filter, LedgerRow, ReceiptRow};
use ctrlrun_kernel::*;
use ctrlrun_testbed::{Fate, Postgres};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

const PROCESSES: u64 = 8;
const CLIENTS: u64 = 4;
const AMOUNT: u64 = 3;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn actions() -> u64 {
    setting("CTRLRUN_SOAK", 1500)
}

/// Low enough to be reached part of the way through.
fn limit() -> u64 {
    actions() / 10
}

fn policy() -> Policy {
    let text = "
schema: ctrlrun.policy/v8
actions: {pay: {decision: allow, max_attempts: 3}, refund: {decision: approve}}
authority:
  grants:
    - {id: free, subject: {agent: bot}, actions: ['*']}
    - {id: capped, subject: {agent: spender}, actions: ['*'], budgets: [{metric: amount, limit: LIMIT, window: P30D}]}
";
    Policy::from_yaml(&text.replace("LIMIT", &limit().to_string())).unwrap()
}

/// One line in one write, so that a kill never leaves half of it.
fn append(path: &Path, text: &str) {
    File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

/// The number of calls that have ended, which is the length of a file.
fn progress(folder: &Path) -> u64 {
    fs::metadata(folder.join("calls")).map_or(0, |file| file.len())
}

/// Not a test: the soak starts this as each of its processes.
fn work_if_told_to() {
    let Ok(orders) = std::env::var("CTRLRUN_SOAK_WORKER") else { return };
    let (url, folder, seed): (String, PathBuf, u64) = serde_json::from_str(&orders).unwrap();
    // It ends with the test, however that ends.
    std::thread::spawn(|| std::process::exit(std::io::stdin().read(&mut [0]).map_or(1, |_| 0)));
    // A process may start while the server is down.
    let store =
        std::iter::repeat_with(|| store::open(&url).inspect_err(|_| pause())).find_map(Result::ok);
    let gate =
        Gate::builder(policy(), store.unwrap()).lease(Duration::from_secs(2)).build().unwrap();
    std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            let (gate, folder, mut random) =
                (&gate, &folder, StdRng::seed_from_u64(seed * CLIENTS + client));
            scope.spawn(move || {
                while progress(folder) < actions() {
                    act(gate, folder, &mut random);
                    append(&folder.join("calls"), ".");
                }
            });
        }
    });
    drop(gate);
    std::process::exit(0);
}

fn pause() {
    std::thread::sleep(Duration::from_millis(5));
}

fn act(gate: &Gate, folder: &Path, random: &mut StdRng) {
    // Most keys are near the front, where all the processes meet. Some are revisited much later.
    let front = progress(folder) / 2;
    let key = if random.random_bool(0.8) {
        front + random.random_range(0..16)
    } else {
        random.random_range(0..=front)
    };
    let (name, agent) = [("pay", "bot"), ("pay", "bot"), ("pay", "spender"), ("refund", "bot")]
        [random.random_range(0..4)];
    let mut call = Call::new(name, json!({"amount": AMOUNT}))
        .principal(Principal::new(agent))
        .effect_key(key.to_string());

    let mut approval = "-".to_owned();
    if name == "refund" {
        // Everyone presents the latest approval, whoever asked for it.
        if random.random_bool(0.4)
            && let Err(Error::ApprovalRequired { id, .. }) =
                gate.call_blocking::<()>(call.clone(), |_| unreachable!())
            && block_on(gate.operator().answer(&id, Answer::grant("ann"))).is_ok()
        {
            fs::write(folder.join(&id), &id).unwrap();
            fs::rename(folder.join(&id), folder.join("approval")).unwrap();
        }
        approval = fs::read_to_string(folder.join("approval")).unwrap_or(approval);
        call = call.approval(&approval);
    }
    let records = gate.records().clone();
    let reconcile = move |key: String| {
        let error = records.effect(&key).ok().flatten().and_then(|effect| effect.error);
        std::future::ready(Ok(match error.as_deref() {
            Some("the reply was lost") => Finding::Committed,
            Some("the request was lost") => Finding::NotExecuted,
            _ => Finding::Unknown,
        }))
    };
    let (acts, ending): (bool, Result<(), BoxError>) = match random.random_range(0..10) {
        0 | 1 => (false, Err(NotExecuted::new("declined").into())),
        2 => (false, Err("the request was lost".into())),
        3 => (true, Err("the reply was lost".into())),
        _ => (true, Ok(())),
    };
    let _ = gate.call_blocking(call.reconcile(reconcile), |_| {
        append(
            &folder.join("ran"),
            &format!("{key} {} {approval} {agent} {acts}\n", idempotency_token()?),
        );
        ending
    });
}

/// Keeps the processes going until they have made enough calls. Returns how many it killed.
fn torment(test: &str, url: &str, folder: &Path, at_half_time: impl FnOnce()) -> u64 {
    let mut random = StdRng::seed_from_u64(setting("CTRLRUN_SOAK_SEED", 1));
    let start = |seed: u32| -> Child {
        Command::new(std::env::current_exe().unwrap())
            .args(["--exact", test, "--nocapture"])
            .env("CTRLRUN_SOAK_WORKER", json!([url, folder, seed]).to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    let mut workers: Vec<_> = (0..PROCESSES).map(|_| start(random.random())).collect();
    let (kills, mut at_half_time) = (20.max(actions() / 500), Some(at_half_time));
    for kill in 1..=kills {
        while progress(folder) < actions() * kill / (kills + 1) {
            let has_failed =
                |worker: &mut Child| worker.try_wait().unwrap().is_some_and(|it| !it.success());
            assert!(!workers.iter_mut().any(has_failed));
            pause();
        }
        let victim = &mut workers[random.random_range(0..PROCESSES as usize)];
        victim.kill().and_then(|()| victim.wait()).unwrap();
        *victim = start(random.random());
        at_half_time.take_if(|_| kill >= kills / 2).into_iter().for_each(|event| event());
    }
    for mut worker in workers {
        // `wait` would close its stdin, and so end it early.
        let _lifeline = worker.stdin.take();
        assert!(worker.wait().unwrap().success());
    }
    kills
}

fn judge(url: &str, folder: &Path) {
    let (records, all) = (Records::new(store::open(url).unwrap()), Filter::default());
    let effects = records.all::<Effect>(&all).unwrap();
    let effects: HashMap<_, _> =
        effects.iter().map(|effect| (effect.key.as_str(), effect)).collect();

    let log = fs::read_to_string(folder.join("ran")).unwrap();
    let (mut happened, mut attempts, mut approvals, mut spent) =
        (HashSet::new(), HashSet::new(), HashSet::new(), 0);
    for line in log.lines() {
        let [key, token, approval, agent, acted] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        assert!(effects.contains_key(key), "dispatched with no reservation: {line}");
        assert!(attempts.insert(token), "one attempt ran twice: {line}");
        assert!(
            approval == "-" || approvals.insert(approval),
            "an approval was spent twice: {line}"
        );
        if acted == "true" {
            assert!(happened.insert(key), "an effect happened twice: {line}");
            assert_ne!(
                effects[key].state,
                EffectState::Failed,
                "it happened, and its key is open: {line}"
            );
            spent += if agent == "spender" { AMOUNT } else { 0 };
        }
    }
    let ledger = records.all::<LedgerRow>(&all).unwrap();
    let held: i64 =
        ledger.iter().filter(|row| row.released_at.is_none()).map(|row| row.amount).sum();
    assert!(
        spent <= held as u64 && held as u64 <= limit(),
        "spent {spent}, held {held}, of {}",
        limit()
    );

    let (mut receipted, mut refused_for_budget) = (HashSet::new(), 0);
    let note = |row: ReceiptRow| {
        let attempt = row.document().unwrap()["attempt"].as_u64().unwrap();
        refused_for_budget += u32::from(row.json.contains("budget_exhausted"));
        receipted.insert((row.action_id.unwrap(), attempt));
        Ok::<_, Error>(())
    };
    records.each(&all, note).unwrap();
    for effect in effects.values().filter(|effect| effect.state != EffectState::Executing) {
        let has_lapsed = effect.error.as_ref().is_some_and(|error| error.contains("lease expired"));
        let has_receipt = receipted.contains(&(effect.action_id.clone(), effect.attempt.into()));
        assert!(has_receipt || has_lapsed, "an outcome has no receipt: {effect:?}");
    }
    let chain = records.check_chain().unwrap();
    assert!(chain.is_whole(), "{chain:?}");
    assert!(
        !happened.is_empty() && !approvals.is_empty() && refused_for_budget > 0,
        "the soak was too tame"
    );
    let (calls, runs, receipts) = (progress(folder), attempts.len(), chain.verified);
    eprintln!(
        "{calls} calls, {runs} runs, {} approvals spent, {receipts} receipts",
        approvals.len()
    );
}

#[test]
fn sqlite_keeps_its_promises() {
    work_if_told_to();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.db");
    let url = format!("sqlite://{}", path.display());
    let kills = torment("soak::sqlite_keeps_its_promises", &url, folder.path(), || {});
    judge(&url, folder.path());
    let findings = Audit::new().policy(policy()).file(path).unwrap().findings;
    assert!(findings.is_empty(), "{findings:#?}");
    eprintln!("{kills} kills");
}

#[test]
fn postgres_keeps_its_promises() {
    work_if_told_to();
    let Some(server) = Postgres::start() else { return };
    let (folder, schema, tears) =
        (tempfile::tempdir().unwrap(), server.create_schema(), Arc::new(AtomicU64::new(0)));
    let (random, counted) =
        (Mutex::new(StdRng::seed_from_u64(setting("CTRLRUN_SOAK_SEED", 1))), tears.clone());
    let torn = server.torn_url(&schema, move || match random.lock().unwrap().random_bool(0.03) {
        true => [Fate::Dropped, Fate::ReplyDropped][counted.fetch_add(1, SeqCst) as usize % 2],
        false => Fate::Delivered,
    });
    let kills =
        torment("soak::postgres_keeps_its_promises", &torn, folder.path(), || server.restart());
    let url = server.store_url(&schema);
    judge(&url, folder.path());
    let findings = Audit::new().policy(policy()).postgres(&url).unwrap().findings;
    assert!(findings.is_empty(), "{findings:#?}");
    assert!(tears.load(SeqCst) >= 2);
    eprintln!("{kills} kills, {} torn commits, 1 restart", tears.load(SeqCst));
}
