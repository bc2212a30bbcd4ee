//! What `ctrlrun prune` of 900,000 of 1,000,000 receipts costs, and what it costs eight writers.
//!
//! Its argument is the URL of a store to fill and then prune, by default a SQLite file in `TMPDIR`.
//! With `--fill` before it, the store is only filled, so that copies of it can serve several runs.

use std::error::Error;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ctrlrun_kernel::store::{self, Durability, Options};
use ctrlrun_kernel::{Call, Gate, ManualClock, Policy, Principal};
use nix::sys::resource::{UsageWho, getrusage};
use serde_json::json;
use tokio::runtime::Runtime;

const RECEIPTS: u64 = 1_000_000;
const PRUNED: u64 = 900_000;
const WRITERS: usize = 8;
const FILLERS: u64 = 250;
/// Makes this program the parent of the prune alone, so that its children's memory is the prune's.
const AS_PARENT: &str = "--as-parent";

const POLICY: &str = "
schema: ctrlrun.policy/v8
actions:
  pay: {decision: allow, effect: 'pay:{id}'}
authority:
  grants:
    - id: capped
      subject: {agent: bot}
      actions: [pay]
      budgets: [{metric: count, limit: 1000000, window: PT1S}]
";

type Done<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Done {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let folder = tempfile::tempdir()?;
    let url = match &arguments[..] {
        [flag, url] if flag == AS_PARENT => {
            return prune(url, &format!("file:{}/anchors", folder.path().display()));
        }
        [flag, url] if flag == "--fill" => return Runtime::new()?.block_on(fill(url)),
        [url] => url.clone(),
        _ => format!("sqlite://{}/state.db", folder.path().display()),
    };
    Runtime::new()?.block_on(fill(&url))?;

    let is_over = AtomicBool::new(false);
    let (pruned, written) = std::thread::scope(|threads| {
        let writers = [(); WRITERS].map(|()| threads.spawn(|| write(&url, &is_over)));
        let parent = std::env::current_exe();
        let pruned = parent.and_then(|it| Command::new(it).args([AS_PARENT, &url]).status());
        is_over.store(true, Relaxed);
        (pruned, writers.map(|it| it.join().unwrap_or_else(|_| Err("a writer panicked".into()))))
    });
    assert!(pruned?.success());
    let calls = written.into_iter().collect::<Done<Vec<_>>>()?.concat();
    let refused = calls.iter().filter(|(is_done, _)| !is_done).count();
    let longest = calls.iter().map(|(_, time)| *time).max().unwrap_or_default();
    println!("{WRITERS} writers: {} calls, {refused} refused, longest {longest:.2?}", calls.len());
    Ok(())
}

fn payment() -> Call {
    let id = format!("{:032x}", rand::random::<u128>());
    Call::new("pay", json!({"id": id})).principal(Principal::new("bot"))
}

/// Every receipt has a ledger row, whose window ended long ago.
async fn fill(url: &str) -> Done {
    let clock = Arc::new(ManualClock::new("2020-01-01T00:00:00Z".parse()?));
    let store = Options::new().durability(Durability::Normal).open(url)?;
    let gate = Gate::builder(Policy::from_yaml(POLICY)?, store).clock(clock.clone()).build()?;
    for _ in gate.records().check_chain()?.chained / FILLERS..RECEIPTS / FILLERS {
        let mut calls = tokio::task::JoinSet::new();
        for gate in std::iter::repeat_n(gate.clone(), FILLERS as usize) {
            calls.spawn(async move { gate.call(payment(), async |_| Ok(())).await.map(drop) });
        }
        calls.join_all().await.into_iter().collect::<Result<(), _>>()?;
        clock.advance(Duration::from_secs(2));
    }
    Ok(())
}

/// Whether each call went through, and how long it took. A writer has a connection of its own.
fn write(url: &str, is_over: &AtomicBool) -> Done<Vec<(bool, Duration)>> {
    let gate = Gate::new(Policy::from_yaml(POLICY)?, store::open(url)?)?;
    let mut calls = Vec::new();
    while !is_over.load(Relaxed) {
        let started = Instant::now();
        let result = gate.call_blocking(payment(), |_| Ok(()));
        calls.push((result.inspect_err(|why| eprintln!("{why}")).is_ok(), started.elapsed()));
    }
    Ok(calls)
}

fn prune(url: &str, provider: &str) -> Done {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctrlrun"));
    command.args(["prune", "--through", &PRUNED.to_string(), "--older-than", "1d"]);
    command.args(["--by", "bench", "--reason", "a benchmark", "--provider", provider]);
    let started = Instant::now();
    assert!(command.env("CTRLRUN_STORE_URL", url).status()?.success());
    let peak = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss();
    let mebibytes = peak >> if cfg!(target_os = "macos") { 20 } else { 10 };
    println!("the prune: {:.1?}, {mebibytes} MiB", started.elapsed());
    Ok(())
}
