//! The clients of one process: tasks that share a gate. Each starts its next operation when the
//! last is acknowledged, which is once its commit is as durable as was asked for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ctrlrun_kernel::store::{Durability, Options};
use ctrlrun_kernel::{Error, Gate, block_on};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::latency::Latencies;
use super::workload::{self, Workload, Written};
use super::{Job, Until, fault};
use crate::failure::Failure;

#[derive(Default, Serialize, Deserialize)]
pub struct Measured {
    pub elapsed: Duration,
    /// One for each timed operation.
    pub latencies: Latencies,
    pub written: Written,
}

pub struct Clients {
    job: Job,
    gate: Gate,
    written: Written,
}

/// What the clients share while they run.
struct Race {
    job: Job,
    gate: Gate,
    began: Instant,
    next: AtomicU64,
    latencies: Latencies,
    stop: Arc<AtomicBool>,
}

impl Clients {
    pub fn open(job: &Job) -> Result<Clients, Failure> {
        let durability = if job.durable { Durability::Full } else { Durability::Normal };
        let store = Options::new().durability(durability).open(&job.url).map_err(fault)?;
        let gate = Gate::builder(job.workload.policy(), store).environment("production");
        Ok(Clients {
            job: job.clone(),
            gate: gate.build().map_err(fault)?,
            written: Written::default(),
        })
    }

    pub fn delegate_to_clients(self) -> Result<(), Failure> {
        if self.job.workload.has_budget() {
            block_on(workload::delegate_to_clients(&self.gate)).map_err(fault)?;
        }
        Ok(())
    }

    /// Does one untimed operation, which opens connections and loads what a gate loads only once.
    pub fn warmed(self) -> Result<Clients, Failure> {
        let operation = self.job.workload.operate(&self.gate, (self.job.process, u64::MAX));
        Ok(Clients { written: block_on(operation).map_err(fault)?, ..self })
    }

    pub fn run(self, stop: &Arc<AtomicBool>) -> Result<Measured, Failure> {
        let Clients { job, gate, mut written } = self;
        // One core is left to the gate's writer.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (cores - 1).clamp(1, 8);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(threads).enable_all().build().map_err(fault)?;

        let (next, latencies, stop) = (AtomicU64::new(0), Latencies::default(), stop.clone());
        let race = Arc::new(Race { job, gate, began: Instant::now(), next, latencies, stop });
        runtime.block_on(async {
            let mut clients: JoinSet<_> =
                (0..race.job.clients).map(|_| client(race.clone())).collect();
            while let Some(outcome) = clients.join_next().await {
                written += outcome.map_err(Failure::internal)?.map_err(fault)?;
            }
            Ok::<_, Failure>(())
        })?;
        let measured = Measured { elapsed: race.began.elapsed(), written, ..Measured::default() };
        measured.latencies.add(&race.latencies);
        Ok(measured)
    }
}

async fn client(race: Arc<Race>) -> Result<Written, Error> {
    let Job { workload, until, process, .. } = race.job;
    let mut written = Written::default();
    for turn in 0.. {
        let (serial, start) = (race.next.fetch_add(1, Relaxed), Instant::now());
        let is_over = match until {
            Until::Elapsed(limit) => turn > 0 && start - race.began >= limit,
            Until::Done(limit) => serial >= limit,
        };
        if is_over || race.stop.load(Relaxed) {
            break;
        }
        // Contending clients all walk one sequence of keys.
        let number = if workload == Workload::Contended { (0, turn) } else { (process, serial) };
        written += workload.operate(&race.gate, number).await?;
        race.latencies.record(start.elapsed());
    }
    Ok(written)
}
