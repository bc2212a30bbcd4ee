//! The benchmark: clients that use the kernel's public API, and a check of what they left.

mod backend;
mod check;
mod clients;
pub mod figures;
mod latency;
mod plot;
mod processes;
mod workload;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::failure::Failure;
pub use backend::Backend;
use clients::{Clients, Measured};
pub use plot::plot;
pub use processes::serve;
pub use workload::Workload;
use workload::Written;

/// Enough to fill the writer's batches.
const PREFILL_CLIENTS: u32 = 512;

/// The work of one process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub url: String,
    pub workload: Workload,
    pub durable: bool,
    pub clients: u32,
    pub until: Until,
    /// Sets its keys apart from those of the other processes.
    pub process: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Until {
    Elapsed(Duration),
    Done(u64),
}

/// What the store holds before the clock starts.
#[derive(Clone, clap::Args, Serialize)]
#[command(next_help_heading = "A store that is already large")]
pub struct Prefill {
    /// Start with this many effects
    #[arg(long = "prefill-effects", value_name = "N", default_value_t = 0)]
    pub effects: u32,
    /// Start with this many delegations to other agents
    #[arg(long = "prefill-delegations", value_name = "N", default_value_t = 0)]
    pub delegations: u32,
    /// Start with this many delegations to the clients' own agent, each for another task
    #[arg(long = "prefill-tasks", value_name = "N", default_value_t = 0)]
    pub tasks: u32,
    /// Start with this many charges in the window of each budget
    #[arg(long = "prefill-ledger", value_name = "N", default_value_t = 0)]
    pub ledger: u32,
}

/// Prepares the store, runs the job, and gives figures only if the store then holds what it should.
pub fn measure(
    job: &Job,
    processes: u32,
    prefill: &Prefill,
    stop: &Arc<AtomicBool>,
) -> Result<Measured, Failure> {
    let mut written = Written::default();
    let fill = |workload, count: u32, process| {
        let until = Until::Done(count.into());
        let (url, clients) = (job.url.clone(), PREFILL_CLIENTS.min(count));
        let job = Job { url, workload, durable: false, clients, until, process };
        Clients::open(&job)?.run(stop)
    };
    // Opening creates the tables, which the processes of the run should not race to do.
    Clients::open(job)?.delegate_to_clients()?;
    let fills = [
        (Workload::Reserve, prefill.effects),
        (Workload::Budget, prefill.ledger),
        (Workload::DelegateToOther, prefill.delegations),
        (Workload::DelegateForTask, prefill.tasks),
    ];
    for ((workload, count), process) in fills.into_iter().zip(processes..) {
        if count > 0 {
            written += fill(workload, count, process)?.written;
        }
    }

    let measured = match processes {
        1 => Clients::open(job)?.warmed()?.run(stop)?,
        _ => processes::spread(job, processes, stop)?,
    };
    written += measured.written;
    check::store(&job.url, written, stop)?;
    Ok(measured)
}

/// The store could not be used, or gave an answer that no workload expects.
fn fault(error: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("the run stopped, so there is no figure: {error}"))
}
