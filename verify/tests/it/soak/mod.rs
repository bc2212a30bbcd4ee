//! Eight processes share a store while they are killed, locked out, run out of disk, report late
//! and have their authority revoked. On Postgres commits are torn, and the server restarts and fails
//! over. The executors keep a log of what really ran, which the store must agree with.
//!
//! `CTRLRUN_SOAK` sets the number of actions, and `CTRLRUN_SOAK_SEED` the seed of every choice.

mod fleet;
mod judge;
mod worker;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ctrlrun_audit::Audit;
use ctrlrun_kernel::Policy;
use ctrlrun_postgres::{Address, Connection, Patience, Purpose};
use ctrlrun_testbed::{Fate, Postgres};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use fleet::{Fleet, Mishap};
use worker::{Order, Sight};

const AMOUNT: u64 = 3;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn actions() -> u64 {
    setting("CTRLRUN_SOAK", 1500)
}

fn seeded() -> StdRng {
    StdRng::seed_from_u64(setting("CTRLRUN_SOAK_SEED", 1))
}

/// About how many calls are charged to the budget. Each that it refuses reads every unresolved effect,
/// and a long soak leaves tens of thousands.
fn charged_calls() -> u64 {
    (actions() / 5).min(3000)
}

/// Low enough to be reached part of the way through.
fn limit() -> u64 {
    charged_calls() / 4
}

fn policy() -> Policy {
    let text = "
schema: ctrlrun.policy/v8
actions: {pay: {decision: allow, max_attempts: 3}, refund: {decision: approve}}
authority:
  grants:
    - {id: free, subject: {agent: bot}, actions: ['*'], delegable: true, expires_at: '9000-01-01T00:00:00Z'}
    - {id: capped, subject: {agent: spender}, actions: ['*'], budgets: [{metric: amount, limit: LIMIT, window: P30D}]}
";
    Policy::from_yaml(&text.replace("LIMIT", &limit().to_string())).unwrap()
}

fn pause() {
    std::thread::sleep(Duration::from_millis(5));
}

#[test]
fn sqlite_keeps_its_promises() {
    worker::work_if_told_to();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.db");
    let url = format!("sqlite://{}", path.display());
    let fleet = Fleet::start("soak::sqlite_keeps_its_promises", &url, folder.path());
    let log = fleet.torment(|fleet, mishap| match mishap {
        Mishap::Lock => {
            let db = rusqlite::Connection::open(&path).unwrap();
            fleet.strike(
                Sight::LockTimeout,
                |_| while db.execute_batch("BEGIN IMMEDIATE").is_err() {},
            );
        }
        Mishap::FullDisk => {
            fleet.strike(Sight::UnstoredOutcome, |fleet| fleet.tell_all(Order::FillDisk));
            fleet.tell_all(Order::FreeDisk);
        }
        Mishap::Restart | Mishap::Failover => {}
    });
    judge::judge(&url, &log, &Audit::new().policy(policy()).file(path).unwrap());
}

#[test]
fn postgres_keeps_its_promises() {
    worker::work_if_told_to();
    let Some(primary) = Postgres::start() else { return };
    let (folder, schema) = (tempfile::tempdir().unwrap(), primary.create_schema());
    // The error that a full disk gives. A real one would fill the test's own disk too.
    primary.sql(
        "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN RAISE 'No space left on device' USING errcode = 'disk_full'; END $$",
    );
    let standby = primary.synchronous_standby();
    let (tears, random) = (Arc::new(AtomicU64::new(0)), Arc::new(Mutex::new(seeded())));
    let [first, second] = [&primary, &standby].map(|server| {
        let (tears, random) = (tears.clone(), random.clone());
        server.torn_port(move || match random.lock().unwrap().random_bool(0.03) {
            true => [Fate::Dropped, Fate::ReplyDropped][tears.fetch_add(1, SeqCst) as usize % 2],
            false => Fate::Delivered,
        })
    });
    let hosts = format!("127.0.0.1:{first},127.0.0.1:{second}");
    let url =
        format!("postgres://postgres@{hosts}/postgres?sslmode=disable&ctrlrun_schema={schema}");

    let mut server = &primary;
    let fleet = Fleet::start("soak::postgres_keeps_its_promises", &url, folder.path());
    let log = fleet.torment(|fleet, mishap| match mishap {
        Mishap::Lock => {
            let (address, patience) =
                (Address::parse(&server.url()).unwrap(), Patience::of(Duration::from_secs(600)));
            let mut db = Connection::open(&address, Purpose::Writing, &patience).unwrap();
            let lock = format!("BEGIN; LOCK {schema}.effects IN EXCLUSIVE MODE");
            fleet.strike(Sight::LockTimeout, |_| drop(db.run(&lock).unwrap()));
        }
        Mishap::FullDisk => {
            let fill = format!(
                "CREATE TRIGGER disk BEFORE INSERT ON {schema}.events EXECUTE FUNCTION full_disk()"
            );
            fleet.strike(Sight::UnstoredOutcome, |_| drop(server.sql(&fill)));
            server.sql(&format!("DROP TRIGGER disk ON {schema}.events"));
        }
        Mishap::Restart => server.restart(),
        Mishap::Failover => {
            primary.stop();
            standby.promote();
            server = &standby;
        }
    });
    let url = standby.store_url(&schema);
    judge::judge(&url, &log, &Audit::new().policy(policy()).postgres(&url).unwrap());
    assert!(tears.load(SeqCst) >= 2);
    eprintln!("{} torn commits, 1 restart, 1 failover", tears.load(SeqCst));
}
