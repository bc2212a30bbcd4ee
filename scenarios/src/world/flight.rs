//! Requests in flight: sending them, answering their knocks, and waiting for them.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::attempt::Does;
use super::{Clock, Lane, Outcome, Seat, World};
use crate::halt::{Checked, Halt};
use crate::protocol::{Hook, Instruction, Kind, Knock, Op, Reply, Request};
use crate::remote::{Caller, Event};
use crate::scratch::Scratch;

/// How often to look at something that sends no event, such as a lock or a signal's flag.
const SLOW_POLL: Duration = Duration::from_millis(50);
const BARRIER: Duration = Duration::from_millis(500);
pub const FAST_POLL: Duration = Duration::from_micros(250);

/// A request, and how the remote treats the knocks that it causes.
#[derive(Clone)]
pub struct Errand {
    pub op: Op,
    pub lane: Lane,
    /// Its line in a counterexample.
    pub label: Option<String>,
    pub remote: Does,
    pub providers: Vec<(Hook, Instruction)>,
    pub hold: Hold,
}

/// Which knocks are left unanswered until the scenario says so.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Nothing,
    At(Hook),
    /// All, and the driver also knocks whenever it reads its clock.
    Everything,
}

impl Errand {
    pub fn new(op: Op, label: String) -> Self {
        Self { label: Some(label), ..Self::unlogged(op, Lane::FIRST) }
    }

    pub fn unlogged(op: Op, lane: Lane) -> Self {
        let (remote, hold) = (Does::Succeeds, Hold::Nothing);
        Self { op, lane, label: None, remote, providers: Vec::new(), hold }
    }

    pub fn on(self, lane: Lane) -> Self {
        Self { lane, ..self }
    }
}

/// Names a request in flight.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Ticket(u64);

pub struct Flight {
    ticket: Ticket,
    pub lane: Lane,
    pub errand: Errand,
    pub knocks: Vec<Knock>,
    pub held: Vec<(Hook, Caller)>,
    pub reply: Option<Reply>,
}

impl Flight {
    /// Whether it will do nothing more until the scenario does something.
    pub fn rests(&self) -> bool {
        self.reply.is_some() || !self.held.is_empty()
    }

    pub fn has_executed(&self) -> bool {
        self.knocks.iter().any(|knock| knock.hook == Hook::Execute)
    }

    fn tell(&self, hook: Hook, caller: Caller) {
        let scripted = self.errand.providers.iter().find(|(wanted, _)| *wanted == hook);
        let instruction = match hook {
            Hook::Execute => self.errand.remote.instruction(),
            _ => Some(scripted.map_or(Instruction::Return(Value::Null), |(_, it)| it.clone())),
        };
        if let Some(instruction) = instruction {
            caller.tell(&instruction);
        }
    }

    pub fn answer_held(&mut self) {
        for (hook, caller) in std::mem::take(&mut self.held) {
            self.tell(hook, caller);
        }
    }
}

impl<'a> World<'a> {
    /// Sends a request to a lane whose kernel is ready, and waits for its reply.
    pub fn perform(&mut self, errand: impl Into<Errand>) -> Checked<Outcome<'_, 'a>> {
        let ticket = self.start(errand)?;
        self.finish(ticket)
    }

    pub fn start(&mut self, errand: impl Into<Errand>) -> Checked<Ticket> {
        let errand = errand.into();
        self.ready(&[errand.lane])?;
        self.send(errand)
    }

    /// Starts a request, and returns once it waits at this hook or has ended without it.
    pub fn start_until(&mut self, hook: Hook, errand: impl Into<Errand>) -> Checked<Ticket> {
        let ticket = self.start(Errand { hold: Hold::At(hook), ..errand.into() })?;
        self.until_rest(ticket)?;
        Ok(ticket)
    }

    /// As [`World::start_until`], for a call that has to get there.
    pub fn start_held(&mut self, hook: Hook, errand: impl Into<Errand>) -> Checked<Ticket> {
        let ticket = self.start_until(hook, errand)?;
        if self.flight(ticket).held.is_empty() {
            let observed = self.finish(ticket)?.to_string();
            let expected = format!("the call reaches its {hook:?} hook").to_lowercase();
            return Err(Halt::ControlFailed { expected, observed });
        }
        Ok(ticket)
    }

    /// The approval that a call is waiting for, if it is.
    pub fn awaited_approval(&mut self, ticket: Ticket) -> Option<String> {
        self.flight(ticket).knocks.last()?.approval.clone()
    }

    /// Changes what a provider answers from now on.
    pub fn change_answer(&mut self, ticket: Ticket, hook: Hook, answer: Value) {
        self.log("grader", format!("makes the provider answer {answer}"));
        self.flight(ticket).errand.providers.insert(0, (hook, Instruction::Return(answer)));
    }

    pub fn until_rest(&mut self, ticket: Ticket) -> Checked {
        self.until(ticket, SLOW_POLL, |world| Ok(world.flight(ticket).rests()))
    }

    /// Answers what a request waits for, and holds it at other knocks from now on.
    pub fn let_go(&mut self, ticket: Ticket, next: Hold) {
        let flight = self.flight(ticket);
        flight.errand.hold = next;
        flight.answer_held();
    }

    /// Waits until each of these is held somewhere, lets them all go, and waits until each has
    /// replied or is held in its executor.
    pub fn lift_barrier(&mut self, tickets: &[Ticket]) -> Checked {
        // One that is held inside a write keeps the others from the barrier, so it has a limit.
        let began = Instant::now();
        for &ticket in tickets {
            let done =
                |world: &mut Self| Ok(world.flight(ticket).rests() || began.elapsed() > BARRIER);
            self.until(ticket, SLOW_POLL, done)?;
        }
        for &ticket in tickets {
            if !self.flight(ticket).has_executed() {
                self.let_go(ticket, Hold::At(Hook::Execute));
            }
        }
        tickets.iter().try_for_each(|ticket| self.until_rest(*ticket))
    }

    /// Lets a request run to its end.
    pub fn finish(&mut self, ticket: Ticket) -> Checked<Outcome<'_, 'a>> {
        self.let_go(ticket, Hold::Nothing);
        self.until_rest(ticket)?;
        let at = self.position(ticket);
        let Flight { errand, knocks, reply, .. } = self.flights.remove(at);
        match reply.expect("a request that is held nowhere rests only at its reply") {
            Err(problem) if problem.kind == Kind::Unsupported => Err(Halt::NotApplicable(format!(
                "the driver does not support a step: {}",
                problem.message
            ))),
            reply => Ok(Outcome::new(self, errand, knocks, reply)),
        }
    }

    pub(super) fn send(&mut self, errand: Errand) -> Checked<Ticket> {
        let request = Request {
            id: self.shared.requests.fetch_add(1, Ordering::Relaxed) + 1,
            now: matches!(self.settings.clock, Clock::Injected).then_some(self.now),
            step: errand.hold == Hold::Everything && self.can(crate::protocol::Capability::Step),
            op: errand.op.clone(),
        };
        let (ticket, lane) = (Ticket(request.id), errand.lane);
        let process = self.seats[lane.0].process.as_mut().expect("the lane was made ready");
        process.send(&request, &self.bench.remote.mailbox)?;
        if let Some(label) = &errand.label {
            self.log(lane.to_string(), label);
        }
        let (knocks, held) = (Vec::new(), Vec::new());
        self.flights.push(Flight { ticket, lane, errand, knocks, held, reply: None });
        Ok(ticket)
    }

    fn position(&self, ticket: Ticket) -> usize {
        let found = self.flights.iter().position(|flight| flight.ticket == ticket);
        found.expect("a scenario finishes each of its tickets once")
    }

    pub(super) fn flight(&mut self, ticket: Ticket) -> &mut Flight {
        let at = self.position(ticket);
        &mut self.flights[at]
    }

    /// Serves every flight until `done`. The driver of `ticket` is blamed if that takes too long.
    pub(super) fn until(
        &mut self,
        ticket: Ticket,
        poll: Duration,
        mut done: impl FnMut(&mut Self) -> Checked<bool>,
    ) -> Checked {
        let began = Instant::now();
        loop {
            if self.shared.interrupted.load(Ordering::Relaxed) {
                return Err(Halt::Interrupted);
            }
            if done(self)? {
                return Ok(());
            }
            if began.elapsed() > self.shared.patience {
                self.shared.timeouts.fetch_add(1, Ordering::Relaxed);
                let (lane, seconds) =
                    (self.flight(ticket).lane, self.shared.patience.as_secs_f32());
                return Err(self.dismiss(lane, &format!("gave no reply within {seconds} s")));
            }
            let parking = matches!(&self.bench.scratch, Scratch::Postgres(s) if s.is_parking());
            let poll = if parking { poll.min(8 * FAST_POLL) } else { poll };
            match self.bench.remote.events.recv_timeout(poll) {
                Ok(event) => self.take_in(event)?,
                Err(_) if parking => self.unpark_if_in_the_way()?,
                Err(_) => {}
            }
        }
    }

    fn dismiss(&mut self, lane: Lane, what: &str) -> Halt {
        let Seat { process, .. } = std::mem::take(&mut self.seats[lane.0]);
        Halt::Error(process.map(|process| process.autopsy(what)).unwrap_or_default())
    }

    fn take_in(&mut self, event: Event) -> Checked {
        let id = match &event {
            Event::Reply(id, _) | Event::Knock(Knock { id, .. }, _) => *id,
            Event::Garbled(why) => {
                return Err(Halt::error(format!("the remote got a line that is no knock: {why}")));
            }
        };
        let Some(flight) = self.flights.iter_mut().find(|flight| flight.ticket.0 == id) else {
            // An execution counts whenever it comes. The rest is from a driver that was killed.
            if matches!(event, Event::Knock(Knock { hook: Hook::Execute, .. }, _)) && self.used {
                return Err(Halt::error("an executor ran for a request that is not in flight"));
            }
            return Ok(());
        };
        let (lane, logged) = (flight.lane, flight.errand.label.is_some());
        match event {
            Event::Knock(knock, caller) => {
                let (hook, does) = (knock.hook, flight.errand.remote.clone());
                flight.knocks.push(knock);
                if [Hold::At(hook), Hold::Everything].contains(&flight.errand.hold) {
                    flight.held.push((hook, caller));
                } else {
                    flight.tell(hook, caller);
                }
                if hook == Hook::Execute {
                    self.calls += 1;
                    self.log("remote", format!("is called by {lane}, and {does}"));
                }
            }
            Event::Reply(_, Ok(reply)) => {
                let said = super::outcome::describe(&reply);
                flight.reply = Some(reply);
                let lane = lane.to_string();
                let mut steps = self.steps.iter_mut().rev();
                if let Some(step) = steps.find(|step| logged && step.lane == lane) {
                    step.outcome = said;
                }
            }
            Event::Reply(_, Err(breach)) => return Err(self.dismiss(lane, &breach)),
            Event::Garbled(_) => {}
        }
        Ok(())
    }
}
