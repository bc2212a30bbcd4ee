//! The gate and its stores.

mod calls;
mod failover;
mod files;
mod hops;
mod late;
mod limits;
mod model;
mod opening;
mod outcomes;
mod postgres;
mod retention;
mod stores;
mod traces;
mod writer;

use std::sync::Arc;

use ctrlrun_kernel::store::{self, Durability, Options, Store};
use ctrlrun_kernel::{Call, Error, Gate, GateBuilder, ManualClock, Policy, Principal};
use serde_json::json;
use tempfile::TempDir;

/// Makes the URLs of empty stores of one kind.
pub enum Backend {
    Sqlite(TempDir),
    Postgres(&'static ctrlrun_testbed::Postgres),
}

impl Backend {
    pub fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub fn postgres() -> Option<Self> {
        ctrlrun_testbed::postgres().filter(|_| cfg!(feature = "postgres")).map(Self::Postgres)
    }

    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(folder) => {
                format!("sqlite://{}/{:x}.db", folder.path().display(), rand::random::<u64>())
            }
            Self::Postgres(server) => server.store_url(&server.create_schema()),
        }
    }

    pub fn store(&self) -> Arc<dyn Store> {
        options().open(&self.url()).unwrap()
    }
}

/// No test here cuts the power.
pub fn options() -> store::Options {
    Options::new().durability(Durability::Normal)
}

pub const POLICY: &str = "
schema: ctrlrun.policy/v8
actions:
  pay: {decision: allow}
  retry: {decision: allow, max_attempts: 2}
  refund: {decision: approve}
  pinned: {decision: allow, upstream: {tool_schema_sha256: 'sha256:0000000000000000000000000000000000000000000000000000000000000000'}}
  ctrlrun.policy.change: {decision: allow}
authority:
  grants:
    - {id: free, subject: {agent: bot}, actions: ['**'], delegable: true, expires_at: '9000-01-01T00:00:00Z'}
    - {id: capped, subject: {agent: spender}, actions: ['*'], budgets: [{metric: amount, limit: 10, window: PT1H}]}
";

pub fn builder(store: Arc<dyn Store>) -> GateBuilder {
    Gate::builder(Policy::from_yaml(POLICY).unwrap(), store).environment("production")
}

/// A gate under [`POLICY`], and its clock.
pub fn gate(store: Arc<dyn Store>) -> (Gate, Arc<ManualClock>) {
    let clock = Arc::new(ManualClock::new("2030-01-01T00:00:00Z".parse().unwrap()));
    (builder(store).clock(clock.clone()).build().unwrap(), clock)
}

pub fn call(name: &str, key: &str) -> Call {
    Call::new(name, json!({"amount": 5})).principal(Principal::new("bot")).effect_key(key)
}

/// A call that is charged to a budget of 10.
pub fn spend(amount: u32, key: &str) -> Call {
    Call::new("pay", json!({"amount": amount})).principal(Principal::new("spender")).effect_key(key)
}

/// Makes a call whose executor succeeds.
pub fn run(gate: &Gate, call: Call) -> Result<(), Error> {
    gate.call_blocking(call, |_| Ok(())).map(drop)
}

/// Requests an approval and grants it.
pub fn approve(gate: &Gate, call: Call) -> String {
    let Err(Error::ApprovalRequired { id, .. }) = run(gate, call) else { panic!("no request") };
    ctrlrun_kernel::block_on(gate.operator().answer(&id, ctrlrun_kernel::Answer::grant("ann")))
        .unwrap();
    id
}

pub fn state(gate: &Gate, key: &str) -> &'static str {
    gate.records().effect(key).unwrap().map_or("absent", |effect| effect.state.as_str())
}
