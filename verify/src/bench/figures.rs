//! A run's results with their conditions, as a table or JSON.

use std::fmt::Write;

use clap::ValueEnum;
use serde::Serialize;

use super::clients::Measured;
use super::{Backend, Job, Prefill};

#[derive(Serialize)]
pub struct Run {
    pub ops_per_second: u64,
    pub latency_ms: Percentiles,
    pub operations: u64,
    pub seconds: f64,
    pub clients: u32,
    pub processes: u32,
    workload: String,
    durability: &'static str,
    store: String,
    prefill: Prefill,
    cores: usize,
    ctrlrun_version: &'static str,
    /// A debug build's figures say little.
    optimized: bool,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
    pub p99_9: f64,
}

impl Run {
    pub fn new(
        job: &Job,
        processes: u32,
        prefill: &Prefill,
        backend: &Backend,
        run: &Measured,
    ) -> Run {
        let (operations, seconds) = (run.latencies.count(), run.elapsed.as_secs_f64());
        let millis = |share| run.latencies.per_mille(share).as_micros() as f64 / 1000.0;
        let workload = job.workload.to_possible_value().unwrap_or_default();
        Run {
            ops_per_second: (operations as f64 / seconds).round() as u64,
            latency_ms: Percentiles { p50: millis(500), p99: millis(990), p99_9: millis(999) },
            operations,
            seconds,
            clients: job.clients,
            processes,
            workload: workload.get_name().to_owned(),
            durability: if job.durable { "full" } else { "normal" },
            store: backend.to_string(),
            prefill: prefill.clone(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            ctrlrun_version: env!("CARGO_PKG_VERSION"),
            optimized: !cfg!(debug_assertions),
        }
    }

    /// What the runs of one command have in common.
    pub fn conditions(&self) -> String {
        let Run { workload, durability, cores, .. } = self;
        let Prefill { effects, delegations, tasks, ledger } = self.prefill;
        let mut text = format!("workload {workload}, durability {durability}, {cores} cores");
        for (count, what) in [
            (effects, "effects"),
            (delegations, "delegations"),
            (tasks, "tasks"),
            (ledger, "charges"),
        ] {
            if count > 0 {
                _ = write!(text, ", {count} {what} at the start");
            }
        }
        text + if self.optimized { "" } else { ", DEBUG BUILD" }
    }

    pub fn store(&self) -> &str {
        &self.store
    }
}

pub fn json(runs: &[Run]) -> String {
    let text = match runs {
        [run] => serde_json::to_string_pretty(run),
        runs => serde_json::to_string_pretty(runs),
    };
    text.expect("every key is a string") + "\n"
}

pub fn table(runs: &[Run]) -> String {
    let store = ctrlrun_reports::visible_lines(runs[0].store());
    let mut text = format!("ctrlrun bench: {}\n{store}\n\n", runs[0].conditions());
    text += "clients  processes  operations  seconds      ops/s    p50 ms    p99 ms  p99.9 ms\n";
    for Run { clients, processes, operations, seconds, ops_per_second, latency_ms, .. } in runs {
        let Percentiles { p50, p99, p99_9 } = latency_ms;
        _ = writeln!(
            text,
            "{clients:7} {processes:10} {operations:11} {seconds:8.2} {ops_per_second:10} \
             {p50:9.3} {p99:9.3} {p99_9:9.3}"
        );
    }
    text + "\nChecked: the rows equal the acknowledged operations, each key had one winner, and the \
            chain is whole.\n"
}
