//! Steps in flight: sending them to workers, serving their hook calls, and recording both.
//!
//! Everything happens on one thread. Whenever it waits, it serves every worker.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ctrlrun_model::internal::protocol::{
    Capability, Hook, HookCall, Instruction, Kind, Op, Reply, Request,
};
use ctrlrun_model::internal::{Arrival, Asked, Event, History, Step, StepId, Worker};
use jiff::SignedDuration;
use serde_json::Value;

use crate::anchors::AnchorProvider;
use crate::clock::{Clock, SOME_DAY};
use crate::error::{Error, Result};
use crate::process::Process;
use crate::remote::{Caller, Message, Remote};
use crate::shared::Shared;
use crate::workers::{Place, Serial, Workers};

/// How often to look at something that sends no message, such as a lock or a signal's flag.
pub const SLOW_POLL: Duration = Duration::from_millis(50);
pub const FAST_POLL: Duration = Duration::from_micros(250);
/// How long a worker may take to go, once it is closed or killed.
const TIME_TO_EXIT: Duration = Duration::from_secs(2);

/// Which of a step's hook calls are left unanswered until further notice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Nothing,
    At(Hook),
    /// All, and the driver also calls a hook whenever it reads its clock.
    Everything,
}

/// A step that has been sent and not yet collected.
pub struct Pending {
    id: StepId,
    pub step: Step,
    pub hold: Hold,
    held: Vec<(Hook, Caller)>,
    pub reply: Option<Reply>,
    pub has_executed: bool,
    /// How many messages it has caused.
    pub progress: usize,
    sent: Instant,
    process: Serial,
    is_left_waiting: bool,
    /// Whether the grader has kept it waiting, so that its time says nothing of the subject.
    is_delayed: bool,
}

impl Pending {
    /// Whether it will do nothing more until it is let go.
    pub fn rests(&self) -> bool {
        self.reply.is_some() || self.is_held()
    }

    pub fn is_held(&self) -> bool {
        !self.held.is_empty()
    }

    /// The connection on which its executor is held.
    fn executor(&mut self) -> Option<&mut Caller> {
        let held = self.held.iter_mut().find(|it| matches!(it.0, Hook::Execute | Hook::Ping));
        held.map(|(_, caller)| caller)
    }
}

pub struct Dispatcher {
    pub shared: Arc<Shared>,
    pub clock: Clock,
    pub lease: SignedDuration,
    pub history: History,
    /// The longest that a call with no rival has taken to reach the remote.
    pub slowest: Duration,
    pub workers: Workers,
    pub provider: AnchorProvider,
    pending: Vec<Pending>,
    /// Arrivals for no call of the history that was being recorded when they came.
    pub strays: Vec<Arrival>,
    last_reply: Instant,
    awaits_marker: bool,
    remote: Remote,
}

/// Setting a worker up and reading its records are the grader's business, and no part of a history.
fn is_recorded(op: &Op) -> bool {
    !matches!(op, Op::Hello { .. } | Op::Open(_) | Op::Read {} | Op::Ping {})
}

impl Dispatcher {
    pub fn new(shared: Arc<Shared>) -> Result<Self> {
        Ok(Self {
            shared,
            clock: Clock::Injected(SOME_DAY),
            lease: SignedDuration::ZERO,
            history: History::default(),
            slowest: Duration::ZERO,
            workers: Workers::default(),
            provider: AnchorProvider::default(),
            pending: Vec::new(),
            strays: Vec::new(),
            last_reply: Instant::now(),
            awaits_marker: false,
            remote: Remote::start()?,
        })
    }

    pub fn remote_address(&self) -> String {
        self.remote.address.to_string()
    }

    pub fn record(&mut self, event: Event) {
        self.history.events.push(event);
    }

    /// Gives a worker a process if it has none, and says whether it did.
    pub fn start_worker(&mut self, worker: Worker) -> Result<bool> {
        if self.workers.current(worker).is_some() {
            return Ok(false);
        }
        let process = self.shared.subject.start_worker();
        let process = process.map_err(|why| Error::failed(format!("no driver started: {why}")))?;
        self.workers.add(worker, process);
        Ok(true)
    }

    pub fn process(&mut self, worker: Worker) -> Option<&mut Process> {
        self.workers.current(worker).map(|it| it.process.process())
    }

    /// Whether the worker's process has a step that was not collected.
    pub fn is_busy(&self, worker: Worker) -> bool {
        let process = self.workers.serial(worker);
        self.pending.iter().any(|it| Some(it.process) == process)
    }

    /// Whether the worker's process owes a reply.
    pub fn has_in_flight(&self, worker: Worker) -> bool {
        self.workers.serial(worker).is_some_and(|process| self.owes_reply(process))
    }

    fn owes_reply(&self, process: Serial) -> bool {
        self.pending.iter().any(|it| it.process == process && it.reply.is_none())
    }

    pub fn send(&mut self, step: Step, hold: Hold) -> Result<StepId> {
        let process = match step.inside {
            Some(outer) => self.host(outer, step.worker)?,
            None => self.workers.serial(step.worker).expect("the worker was made ready"),
        };
        // A kernel may read its clock on a shared thread, which cannot tell for whom.
        let can_step = self.shared.can(Capability::Step) && !self.owes_reply(process);
        let request = Request {
            id: self.shared.requests.fetch_add(1, Ordering::Relaxed) + 1,
            now: if let Clock::Injected(now) = self.clock { Some(now) } else { None },
            step: hold == Hold::Everything && can_step,
            op: step.op.clone(),
        };
        let (id, at) = (StepId(request.id), self.clock.now());
        let running = self.workers.get(process).expect("a process outlives its steps");
        running.process.await_reply(id, &self.remote.mailbox);
        let outer = self.pending.iter_mut().find(|it| Some(it.id) == step.inside);
        match outer.and_then(Pending::executor) {
            Some(executor) => executor.tell(&Instruction::Call(Box::new(request))),
            None => running.process.send(&request)?,
        }
        if is_recorded(&step.op) {
            let asked = Asked { id, at, lease: self.lease, step: step.clone() };
            self.record(Event::Asked(Box::new(asked)));
        }
        self.pending.push(Pending {
            id,
            step,
            hold,
            held: Vec::new(),
            reply: None,
            has_executed: false,
            progress: 0,
            sent: Instant::now(),
            process,
            is_left_waiting: false,
            is_delayed: false,
        });
        Ok(id)
    }

    /// The process in which this step's executor waits, free to make a call.
    fn host(&mut self, outer: StepId, worker: Worker) -> Result<Serial> {
        let is_free = self.unfinished_inside(outer).is_none();
        let outer = self.pending.iter_mut().find(|it| it.id == outer && it.step.worker == worker);
        let process = outer.and_then(|it| it.executor().is_some().then_some(it.process));
        let has_kernel = |it: &Serial| self.workers.get(*it).is_some_and(|it| it.is_open);
        process.filter(has_kernel).filter(|_| is_free).ok_or_else(|| {
            Error::failed("a nested call needs an idle executor of its worker's current kernel")
        })
    }

    fn unfinished_inside(&self, outer: StepId) -> Option<StepId> {
        let mut unfinished = self.pending.iter().filter(|it| it.reply.is_none());
        unfinished.find(|it| it.step.inside == Some(outer)).map(|it| it.id)
    }

    fn position(&self, id: StepId) -> Option<usize> {
        self.pending.iter().position(|it| it.id == id)
    }

    pub fn pending(&mut self, id: StepId) -> &mut Pending {
        let at = self.position(id).expect("each step is collected once");
        &mut self.pending[at]
    }

    /// How many messages a step has caused, unless it was collected or killed.
    pub fn progress(&self, id: StepId) -> Option<usize> {
        self.position(id).map(|at| self.pending[at].progress)
    }

    /// Keeps the steps in flight out of [`Dispatcher::slowest`].
    pub fn excuse_delays(&mut self) {
        self.pending.iter_mut().for_each(|it| it.is_delayed = true);
    }

    /// Answers the hook calls at which a step is held, and holds it at others from now on.
    /// An executor cannot go on before the call inside it has ended, so that is let go too.
    pub fn let_go(&mut self, id: StepId, next: Hold) {
        if let Some(inner) = self.unfinished_inside(id) {
            self.let_go(inner, Hold::Nothing);
        }
        let pending = self.pending(id);
        pending.hold = next;
        for (hook, caller) in std::mem::take(&mut pending.held) {
            self.answer(id, hook, caller);
        }
    }

    /// Takes the reply of a step that has one.
    pub fn collect(&mut self, id: StepId) -> Option<Reply> {
        let reply = self.pending(id).reply.take()?;
        self.pending.retain(|it| it.id != id);
        Some(reply)
    }

    /// Stops waiting for a step, and frees its worker's place. Its process is still served.
    pub fn leave_waiting(&mut self, id: StepId) {
        self.record(Event::LeftWaiting(id));
        let pending = self.pending(id);
        pending.is_left_waiting = true;
        let process = pending.process;
        self.workers.get(process).into_iter().for_each(|it| it.place = Place::LeftWaiting);
    }

    /// Ends every step. Those that were left waiting get this long to see how their rival ended.
    pub fn abandon_steps(&mut self, last_chance: Duration) -> Result {
        let served = self.serve_for(last_chance, SLOW_POLL, |it| {
            it.pending.iter().all(|step| !step.is_left_waiting || step.reply.is_some())
        });
        // Their hooks are hung up on only afterwards, which a live driver would act on.
        let abandoned = std::mem::take(&mut self.pending);
        for pending in abandoned.iter().filter(|it| it.reply.is_none()) {
            // A driver in the middle of a request is of no further use.
            self.workers.remove(pending.process);
        }
        self.workers.close(|it| it.place != Place::Current);
        served.map(drop)
    }

    /// SIGKILL, wherever the worker is. A process that was left waiting is spared.
    pub fn kill(&mut self, worker: Worker) -> Result {
        self.record(Event::Killed(worker));
        let killed = self.workers.kill(worker);
        let ended: Vec<_> =
            self.pending.extract_if(.., |it| killed.contains(&it.process)).collect();
        let mut callers = ended.into_iter().flat_map(|it| it.held);
        if callers.all(|(_, mut caller)| caller.goes_within(TIME_TO_EXIT)) {
            return Ok(());
        }
        Err(Error::Unsupported(
            "the driver outlived SIGKILL, as one behind a relay does, so nothing crashed".into(),
        ))
    }

    /// Ends a worker and forgets its steps, with no mark on the history.
    pub fn discard(&mut self, worker: Worker) {
        let killed = self.workers.kill(worker);
        self.pending.retain(|it| !killed.contains(&it.process));
    }

    /// Serves until `quiet` has passed since the last reply and then until every worker has exited.
    pub fn drain(&mut self, quiet: Duration) -> Result {
        self.serve_for(quiet.saturating_sub(self.last_reply.elapsed()), SLOW_POLL, |_| false)?;
        self.workers.close(|_| true);
        self.serve_for(TIME_TO_EXIT, 4 * FAST_POLL, |it| it.workers.have_closed_ended())?;
        self.workers.kill_closed();
        self.remote.send_marker()?;
        self.awaits_marker = true;
        self.serve_for(self.shared.patience(), SLOW_POLL, |it| !it.awaits_marker).map(drop)
    }

    /// Serves every worker until `done`, or for this long. Says whether it is done.
    pub fn serve_for(
        &mut self,
        limit: Duration,
        poll: Duration,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> Result<bool> {
        self.serve(limit, poll, |it, _| Ok(done(it)))
    }

    /// Serves every worker until `done`, which is told whether the last poll passed in silence. The
    /// worker of this step is blamed if that takes too long.
    pub fn until(
        &mut self,
        id: StepId,
        poll: Duration,
        done: impl FnMut(&mut Self, bool) -> Result<bool>,
    ) -> Result {
        if self.serve(self.shared.patience(), poll, done)? {
            return Ok(());
        }
        Err(self.time_out(id))
    }

    /// Gives up the worker of a step that has taken too long.
    pub fn time_out(&mut self, id: StepId) -> Error {
        self.shared.timeouts.fetch_add(1, Ordering::Relaxed);
        let seconds = self.shared.patience().as_secs_f32();
        self.dismiss(id, &format!("gave no reply within {seconds} s"))
    }

    pub fn until_rest(&mut self, id: StepId) -> Result {
        self.until(id, SLOW_POLL, |it, _| Ok(it.pending(id).rests()))
    }

    fn serve(
        &mut self,
        limit: Duration,
        poll: Duration,
        mut done: impl FnMut(&mut Self, bool) -> Result<bool>,
    ) -> Result<bool> {
        let (began, mut silent) = (Instant::now(), false);
        loop {
            if self.shared.interrupted.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            if done(self, silent)? {
                return Ok(true);
            }
            let Some(left) = limit.checked_sub(began.elapsed()) else { return Ok(false) };
            let message = self.remote.messages.recv_timeout(poll.min(left)).ok();
            silent = message.is_none();
            message.map_or(Ok(()), |message| self.take_in(message))?;
        }
    }

    /// Ends the process of this step, and with it every step that it had not answered.
    fn dismiss(&mut self, id: StepId, what: &str) -> Error {
        let serial = self.pending(id).process;
        self.pending.retain(|it| it.id != id && (it.process != serial || it.reply.is_some()));
        let process = self.workers.remove(serial);
        Error::Failed(
            process.map(|mut it| it.process().kill_and_describe(what)).unwrap_or_default(),
        )
    }

    /// Keeps an outcome of this history from landing in the store of the next.
    pub fn kill_owing_workers(&mut self) {
        let killed = self.workers.kill_owing();
        self.pending.retain(|it| it.reply.is_some() || !killed.contains(&it.process));
    }

    fn take_in(&mut self, message: Message) -> Result {
        match message {
            Message::Hook(call, caller) => self.take_hook_call(call, caller),
            // It is from a worker that was killed.
            Message::Reply(id, _) if self.position(id).is_none() => {}
            Message::Reply(id, Err(breach)) => return Err(self.dismiss(id, &breach)),
            Message::Reply(id, Ok(reply)) => {
                if is_recorded(&self.pending(id).step.op) {
                    self.record(Event::Replied(id, reply.clone()));
                }
                self.last_reply = Instant::now();
                let pending = self.pending(id);
                let is_fault = reply.as_ref().is_err_and(|problem| problem.kind == Kind::Fault);
                let (serial, owes_outcome) = (pending.process, is_fault && pending.has_executed);
                (pending.reply, pending.progress) = (Some(reply), pending.progress + 1);
                self.workers.get(serial).into_iter().for_each(|it| it.owes_outcome |= owes_outcome);
            }
            Message::Garbled(why) => {
                return Err(Error::failed(format!(
                    "the remote got a line that is no hook call: {why}"
                )));
            }
            Message::Marker => self.awaits_marker = false,
        }
        Ok(())
    }

    fn take_hook_call(&mut self, call: HookCall, mut caller: Caller) {
        let HookCall { id, hook, arguments, tokens, approval, anchor } = call;
        let id = StepId(id);
        if hook == Hook::Execute {
            let arrival = Arrival { step: id, at: self.clock.now(), arguments, tokens };
            if !self.history.step(id).is_some_and(|asked| asked.step.executes()) {
                self.strays.push(arrival);
                return caller.tell(&Instruction::Return(Value::Null));
            }
            self.record(Event::Arrived(arrival));
        }
        if let Some(approval) = approval.filter(|_| hook == Hook::Wait) {
            self.record(Event::AwaitsApproval(id, approval));
        }
        // The provider acts at once, and only its answer can be held.
        let (asked, made) = (anchor.unwrap_or_default(), self.provider.anchors.len());
        let provided = self.provider.answer(hook, &asked);
        if self.provider.anchors.len() > made {
            self.record(Event::Anchoring(format!("anchors {} as {:.20}", asked.seq, asked.kind)));
        }
        match (provided, self.position(id)) {
            (Some(answer), Some(at)) => self.pending[at].step.providers.insert(0, (hook, answer)),
            (Some(answer), None) => return caller.tell(&answer),
            (None, _) => {}
        }
        if let Some(at) = self.position(id) {
            let is_alone = self.pending.len() == 1;
            let pending = &mut self.pending[at];
            pending.progress += 1;
            if hook == Hook::Execute
                && is_alone
                && pending.progress == 1
                && !pending.is_left_waiting
                && !pending.is_delayed
            {
                self.slowest = self.slowest.max(pending.sent.elapsed());
            }
            pending.has_executed |= hook == Hook::Execute;
            if [Hold::At(hook), Hold::Everything].contains(&pending.hold) {
                return pending.held.push((hook, caller));
            }
        }
        self.answer(id, hook, caller);
    }

    /// Tells a hook what its step says. That of a step which has ended is served like any other.
    fn answer(&mut self, id: StepId, hook: Hook, mut caller: Caller) {
        let pending = self.pending.iter().find(|it| it.id == id).map(|it| &it.step);
        let Some(step) = pending.or_else(|| Some(&self.history.step(id)?.step)) else { return };
        if hook == Hook::Execute {
            step.remote.instruction().inspect(|instruction| caller.tell(instruction));
            return self.record(Event::RemoteAnswered(id));
        }
        let instruction = step.provided(hook).cloned().unwrap_or(Instruction::Return(Value::Null));
        caller.tell(&instruction);
        if !matches!(hook, Hook::Clock | Hook::Ping) {
            self.record(Event::ProviderAnswered(id, hook, instruction));
        }
    }
}
