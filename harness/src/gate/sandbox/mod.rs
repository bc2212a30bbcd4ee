//! A gate's two workers, with a store and a remote of their own.
//!
//! Everything happens on one thread. Whenever it waits, it serves the remote.

mod faults;
mod moves;
mod recorder;
mod starts;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use ctrlrun_model::internal::{Event, StepId, Worker};
use tokio::runtime::Runtime;

pub use moves::{Act, Action, Move, Question};
pub use recorder::{Recorder, Rerun, Sent};

use super::client::mcp::is_question;
use super::store::{Store, StoreServer};
use super::worker::GateWorker;
use super::{Gate, Mailbox, Message, Placeholder, remote};
use crate::cleanup::{ScratchFolder, Watchdog};
use crate::error::{Error, Result};

pub const WORKERS: [Worker; 2] = [Worker::FIRST, Worker::SECOND];
/// In seconds. No scenario outlasts it.
const LONG_LEASE: u64 = 3600;
const POLL: Duration = Duration::from_millis(1);
/// How often a silent step is looked into.
const SLOW_POLL: Duration = Duration::from_millis(10);

/// Why a step does nothing more for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    Answered,
    AtRemote,
    /// One of its worker's statements is held on its way to the store.
    Held,
    /// It is silent and idle, as a duplicate that waits for the first call is.
    Waiting,
}

pub struct GateSandbox<'a> {
    // The workers go first, and then what they write to.
    workers: Vec<GateWorker>,
    store: Store,
    folder: Option<(ScratchFolder, Watchdog)>,
    server: &'a StoreServer,
    pub gate: Arc<Gate>,
    pub recorder: Recorder,
    pub remote_url: String,
    mailbox: Mailbox,
    messages: Receiver<Message>,
    runtime: Runtime,
    interrupted: Arc<AtomicBool>,
    pub patience: Duration,
    /// How long a worker is left running after its last reply or the remote's last failure.
    drain: Duration,
    /// How long after its reply a call may run, if the gate runs calls so.
    pub lag: Duration,
    lease: u64,
    is_store_down: bool,
    /// The cap that steps count towards.
    pub cap: Option<u64>,
    /// The sum of all that was asked for since the store was empty.
    pub asked_for: u64,
}

impl<'a> GateSandbox<'a> {
    /// It has no store or worker until [`GateSandbox::start_anew`].
    pub fn new(
        gate: Arc<Gate>,
        server: &'a StoreServer,
        (patience, drain): (Duration, Duration),
        interrupted: Arc<AtomicBool>,
    ) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (mailbox, messages) = mpsc::channel();
        Ok(Self {
            workers: Vec::new(),
            store: Store::None,
            folder: None,
            server,
            recorder: Recorder::new(Arc::clone(&gate)),
            remote_url: remote::start(&runtime, gate.tools(), mailbox.clone())?,
            gate,
            mailbox,
            messages,
            runtime,
            interrupted,
            patience,
            drain,
            lag: Duration::ZERO,
            lease: LONG_LEASE,
            is_store_down: false,
            cap: None,
            asked_for: 0,
        })
    }

    /// A step's request and reply, as lines of a message.
    pub fn exchange_of(&self, id: StepId) -> String {
        let sent = &self.recorder.sent[&id];
        let reply = match &sent.response {
            Some((_, Ok(response))) => response.words.clone(),
            Some((_, Err(why))) => format!("none: {why}"),
            None => format!("none within {} s", sent.at.elapsed().as_secs()),
        };
        let (worker, request) = (sent.step.worker.0 + 1, self.recorder.words(id));
        format!("  request:  worker {worker} {request}\n  reply:    {reply}")
    }

    /// The same, with the end of what its worker wrote.
    pub fn account_of(&self, id: StepId) -> String {
        format!(
            "{}\n{}",
            self.exchange_of(id),
            self.last_lines(self.recorder.sent[&id].step.worker)
        )
    }

    /// Serves until `done`, or for this long. Says whether it is done.
    fn serve(
        &mut self,
        limit: Duration,
        mut done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        let began = Instant::now();
        loop {
            if self.interrupted.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            self.messages.try_iter().take(1024).for_each(|message| self.recorder.take_in(message));
            if done(self)? {
                return Ok(true);
            }
            let Some(left) = limit.checked_sub(began.elapsed()) else { return Ok(false) };
            if let Ok(message) = self.messages.recv_timeout(POLL.min(left)) {
                self.recorder.take_in(message);
            }
        }
    }

    /// Lets real time pass, or waits for something to be so of what was recorded.
    pub fn wait_until(
        &mut self,
        limit: Duration,
        done: impl Fn(&Recorder) -> bool,
    ) -> Result<bool> {
        self.serve(limit, |it| Ok(done(&it.recorder)))
    }

    /// Sends a step without waiting. A worker that has ended by itself is started again first.
    pub fn send(&mut self, mut step: Move) -> Result<StepId> {
        let (gate, question) = (Arc::clone(&self.gate), step.question().cloned());
        // An open call can be answered only where it was made.
        if let Some(question) = question
            .as_ref()
            .filter(|it| it.ticket.get("method").is_some_and(|_| is_question(&it.ticket)))
        {
            step.worker = question.worker;
        }
        if self.workers.get(step.worker.0).is_none() {
            return Err(Error::failed("the gate's store could not be made"));
        }
        if self.workers[step.worker.0].is_gone() {
            self.restart(step.worker)?;
        }
        let approval = gate.approval.as_ref();
        let request = match step.act {
            Act::Call => gate.call.as_ref().map(|call| &call.request),
            Act::Ask => approval.map(|it| &it.ask),
            Act::Approve(_) => approval.map(|it| &it.approve),
            Act::Deny(_) => approval.and_then(|it| it.deny.as_ref()),
            Act::Present(_) => approval.and_then(|it| it.present.as_ref()),
        };
        let request =
            request.ok_or_else(|| Error::Unsupported("the gate file has no such step".into()))?;
        // What the workers did before is recorded before it.
        self.serve(Duration::ZERO, |_| Ok(true))?;
        let (id, worker) = (self.recorder.next_id(), &mut self.workers[step.worker.0]);
        let ticket = question.map(|question| question.ticket);
        let values = (worker.values().with(Placeholder::Key, step.action.key.clone()))
            .with(Placeholder::Amount, step.action.amount)
            .with(Placeholder::Ticket, ticket.clone());
        let words = worker.send(id, (request, &values), ticket.as_ref(), step.plan.take())?;
        if matches!(step.act, Act::Call | Act::Ask) {
            self.asked_for = self.asked_for.saturating_add(step.action.amount);
        }
        self.recorder.add(id, step, &words, (self.lease, self.cap));
        Ok(id)
    }

    /// The question that an `ask` step was answered with, if it was.
    pub fn question(&self, ask: StepId) -> Option<Question> {
        let (sent, approval) = (&self.recorder.sent[&ask], self.gate.approval.as_ref()?);
        let response = sent.response.as_ref()?.1.as_ref().ok()?;
        let ticket = match &approval.ticket {
            _ if approval.is_elicited() => Some(response.document.clone()).filter(is_question)?,
            Some(pointer) => response.find(pointer)?,
            None => serde_json::Value::Null,
        };
        let (name, shown) = (self.recorder.question_name(ask), sent.step.action.clone());
        Some(Question { name, shown, ticket, worker: sent.step.worker })
    }

    /// Waits until a step does nothing more. It counts as waiting once its worker has been idle for
    /// `idle` in all, so a busy machine does not make a slow step look like one that waits.
    pub fn until_rest(&mut self, id: StepId, idle: Duration) -> Result<Rest> {
        let (mut rest, mut looked, mut idled) = (None, Instant::now(), Duration::ZERO);
        self.serve(self.patience.max(idle), |it| {
            let sent = &it.recorder.sent[&id];
            rest = [
                (sent.is_held, Rest::Held),
                (sent.is_at_remote(), Rest::AtRemote),
                (sent.response.is_some(), Rest::Answered),
            ]
            .into_iter()
            .find_map(|(is_so, rest)| is_so.then_some(rest));
            if rest.is_none() && looked.elapsed() >= SLOW_POLL {
                let worker = &it.workers[sent.step.worker.0];
                idled += if worker.is_working() || it.server.is_working() {
                    Duration::ZERO
                } else {
                    looked.elapsed().min(2 * SLOW_POLL)
                };
                looked = Instant::now();
                // Only a held statement's locks are the grader's to give back.
                let holds = || it.workers.iter().any(|worker| worker.tap.is_closed());
                if idled >= idle || (holds() && it.store.has_waiter()?) {
                    rest = Some(Rest::Waiting);
                }
            }
            Ok(rest.is_some())
        })?;
        Ok(rest.unwrap_or(Rest::Waiting))
    }

    /// Waits until the workers have been idle for this long, or for long enough. A gate may write
    /// to its store after it has answered.
    pub fn until_quiet(&mut self, quiet: Duration) -> Result {
        let mut since = Instant::now();
        self.serve(10 * quiet, |it| {
            if it.workers.iter().any(GateWorker::is_working) {
                since = Instant::now();
            }
            Ok(since.elapsed() >= quiet)
        })
        .map(drop)
    }

    /// Ends all that a round left open. A worker in which a step still waits is replaced, since the
    /// step may keep it from other work.
    pub fn end_round(&mut self, idle: Duration) -> Result {
        self.set_store_down(false)?;
        let open = self.recorder.recent.clone();
        for worker in (0..self.workers.len()).map(Worker) {
            self.release(worker);
            self.workers[worker.0].cancel_questions();
        }
        open.iter().for_each(|id| self.recorder.answer(*id));
        for id in open {
            if self.until_rest(id, idle)? == Rest::Waiting {
                let worker = self.recorder.sent[&id].step.worker;
                self.stop_worker(worker)?;
                self.restart(worker)?;
            }
        }
        self.recorder.close_histories();
        Ok(())
    }

    /// Lets this much real time pass, and says so in the histories.
    pub fn wait(&mut self, time: Duration) -> Result {
        self.recorder.record_in_open(&Event::Waited(time.try_into().unwrap_or_default()));
        self.serve(time, |_| Ok(false)).map(drop)
    }

    /// Waits for executions that come after their replies.
    pub fn drain(&mut self) -> Result {
        let left = self.drain.max(self.lag).saturating_sub(self.recorder.last_response.elapsed());
        self.serve(left, |_| Ok(false)).map(drop)
    }

    /// Fails if the store's server is in trouble, which the gate is not to blame for.
    pub fn check_health(&mut self) -> Result {
        self.store.check_health()
    }
}
