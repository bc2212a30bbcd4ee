//! The history of a gate file's gate in words: a lane for each worker, with its store statements.

use ctrlrun_reports::Step as Line;
use ctrlrun_reports::internal::WORKER_LANES;

use crate::history::{Event, Fault, History, Loss};
use crate::step::{Does, StepId, Worker};

pub fn gate_timeline(history: &History) -> Vec<Line> {
    let name = |worker: Worker| WORKER_LANES[worker.0 % 2].to_owned();
    let of_step = |id: &StepId| history.step(*id).map(|asked| name(asked.step.worker));
    let grader = |what: String| ("grader".to_owned(), what, "");
    let mut received = "";
    let lines = history.events.iter().filter_map(|event| {
        Some(match event {
            Event::Asked(asked) => (name(asked.step.worker), asked.step.sent.clone()?, ""),
            Event::Replied(id, Ok(reply)) => {
                (of_step(id)?, reply.get("words")?.as_str()?.into(), "")
            }
            Event::Replied(id, Err(problem)) => (of_step(id)?, problem.message.clone(), ""),
            Event::Stated(worker, text, fault) => {
                (name(*worker), text.clone(), fault.map_or("", fate))
            }
            Event::Received(words) => {
                received = words;
                return None;
            }
            Event::Arrived(arrival) => {
                let does = match history.step(arrival.step)?.step.remote {
                    Does::Fails(mishap) => mishap.words(),
                    _ => "acts",
                };
                ("remote".into(), format!("gets {received}"), does)
            }
            Event::Deduplicated(_) => {
                ("remote".into(), "gets it again under the same header".into(), "does not act")
            }
            Event::Paused(id, _) => grader(format!("keeps {} waiting at the remote", of_step(id)?)),
            Event::Released(id, _) => grader(format!("delivers the statement of {}", of_step(id)?)),
            Event::Killed(worker) => grader(format!("kills {} with SIGKILL", name(*worker))),
            Event::Restarted(worker) => grader(format!("starts {} again", name(*worker))),
            Event::Waited(time) => grader(format!("waits {time:#}")),
            Event::StoreAway => grader("takes the store away".into()),
            Event::StoreBack => grader("brings the store back".into()),
            _ => return None,
        })
    });
    lines.map(|(lane, what, outcome)| Line { lane, what, outcome: outcome.into() }).collect()
}

fn fate(fault: Fault) -> &'static str {
    match fault {
        Fault::Hold => "HELD on its way to the store",
        Fault::Tear(Loss::Request) => "LOST, with its connection",
        Fault::Tear(Loss::Reply) => "done, but its reply is LOST, with the connection",
        Fault::Tear(Loss::Late) => "DELAYED, and the connection is cut",
        Fault::Tear(Loss::Refused) => "REFUSED with an error",
    }
}
