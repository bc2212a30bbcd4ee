//! Playing a script's steps, some of which are held while others go by.
//!
//! Whatever is held is finished when a step cannot go on beside it, and at the end. So any part of
//! a script can be played too, which is what shrinking needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ctrlrun_harness::internal::{Counting, Hold, HttpServer, Pick, Table, Treats, Window};
use ctrlrun_model::internal::protocol::{Capability, Hook, HttpStep, Kind, Op, Via};
use ctrlrun_model::internal::{Change, Does, Event, Step, StepId, Worker};
use serde_json::{Value, json};

use super::{Expectation, Expected, Judge, Operation, Place, Plan, Remote, ScriptStep};
use crate::not_passed::{Checked, NotPassed};
use crate::solved_policy::{Overrides, SolvedPolicy};
use crate::trial::{Outcome, Trial, Upkeep, approver, no};

/// The tables in which two operations can meet.
const RACED: &[Table] = &[Table::Effects, Table::Approvals, Table::Delegations, Table::Ledger];
const AMPLE_MS: u64 = 10_000;

/// A step that has been sent and not finished.
struct InFlight {
    /// Its place in the script.
    at: usize,
    id: StepId,
    worker: Worker,
    place: Place,
    inside: Option<StepId>,
    server: Option<HttpServer>,
    /// Whether its process is to build a new kernel before its next request.
    is_outdated: bool,
}

struct Player<'p, 't, 'a> {
    plan: &'p Plan,
    t: &'t mut Trial<'a>,
    saved: HashMap<&'p str, String>,
    /// Oldest first.
    in_flight: Vec<InFlight>,
    /// The step that is being played or finished.
    current: Option<usize>,
}

impl Plan {
    /// Installs the policy that `overridden` gives for its overrides, if it has any.
    pub fn install(
        &self,
        t: &mut Trial,
        overridden: impl FnOnce(&Overrides) -> Checked<Arc<SolvedPolicy>>,
    ) -> Checked {
        if self.overrides == Overrides::default() {
            return Ok(());
        }
        let difference = format!("these keys are overridden: {}", json!(self.overrides));
        t.install(&overridden(&self.overrides)?, &difference)
    }

    /// Fills `sent` with each step's id, if it was sent. An error comes with its step's place.
    pub fn play(
        &self,
        t: &mut Trial,
        sent: &mut Vec<Option<StepId>>,
    ) -> Result<(), (NotPassed, Option<usize>)> {
        let (saved, in_flight, current) = Default::default();
        let mut player = Player { plan: self, t, saved, in_flight, current };
        let played = player.play_all(sent);
        player.t.unless_out_of_reach(played).map_err(|why| (why, player.current))
    }
}

impl<'p> Player<'p, '_, '_> {
    fn play_all(&mut self, sent: &mut Vec<Option<StepId>>) -> Checked {
        if self.plan.forces_a_race() {
            self.t.sandbox.prepare_races()?;
        }
        self.t.verify_approvers(self.plan.verifies_approvers)?;
        self.plan.now.into_iter().try_for_each(|now| self.t.set_clock(now))?;
        for (at, step) in self.plan.steps.iter().enumerate() {
            sent.push(None);
            self.current = Some(at);
            match &step.operation {
                Operation::Advance(by) => {
                    // A request keeps the time that it was asked at, and has to be admitted by then.
                    self.finish_each(|it| it.place != Place::REMOTE)?;
                    self.t.advance(*by)?;
                }
                Operation::Finish(label) => {
                    let held = self.held(label).map(|it| it.id);
                    self.finish_each(|it| Some(it.id) == held)?;
                }
                Operation::Kill(worker) => self.kill(*worker)?,
                Operation::Restart => {
                    self.finish_each(InFlight::is_in_the_store)?;
                    self.in_flight.iter_mut().for_each(|it| it.is_outdated = true);
                    self.t.configure(Change::Restart)?;
                }
                Operation::EditReceipt(number) => self.edit_receipt(*number)?,
                _ => self.request(at, step, &mut sent[at])?,
            }
        }
        self.finish_each(|_| true)
    }

    fn held(&self, label: &str) -> Option<&InFlight> {
        let has_it =
            |it: &&InFlight| self.plan.steps[it.at].hold.as_ref().is_some_and(|it| it.0 == label);
        self.in_flight.iter().rfind(has_it)
    }

    fn request(&mut self, at: usize, step: &'p ScriptStep, sent: &mut Option<StepId>) -> Checked {
        // Which delegations serve a call is written down when it is asked, so none is made meanwhile.
        let steps = &self.plan.steps;
        self.finish_each(|it| match (&step.operation, &steps[it.at].operation) {
            (Operation::Delegate { .. }, Operation::Call(_)) => it.place != Place::REMOTE,
            (Operation::Call(_) | Operation::Delegate { .. }, Operation::Delegate { .. }) => true,
            // So are the receipts that an anchor or a prune is about.
            (Operation::Upkeep(_), _) => it.is_in_the_store(),
            _ => false,
        })?;
        let is_racer = matches!(step.place(), Some(Place::Write(..)));
        let outer = step.inside.as_ref().and_then(|label| self.held(label));
        let outer = outer.filter(|it| it.place == Place::REMOTE && !it.is_outdated && !is_racer);
        let (inside, worker) = outer.map_or((None, step.worker), |it| (Some(it.id), it.worker));
        let takes_more = self.t.can(Capability::Concurrent) && !is_racer;
        self.finish_each(|it| match inside {
            Some(_) => it.inside == inside,
            None if it.worker == worker => !takes_more || it.is_outdated || it.is_in_the_store(),
            None => is_racer && it.is_in_the_store(),
        })?;
        self.current = Some(at);

        // Without the model, a name that no step saved is sent as it is.
        let is_lenient = self.plan.judge == Judge::Expectations;
        let id = |label: &str| self.saved.get(label).cloned().or(is_lenient.then(|| label.into()));
        let Some(request) = step.request(self.t.policy().loaded(), id) else { return Ok(()) };
        let mut request = Step { inside, worker, ..self.as_configured(request) };
        if let Operation::Upkeep(upkeep) = &step.operation {
            request.terms.receipts = self.t.receipts_before(upkeep)?;
        }
        let server = match step.operation.remote() {
            Some(Remote::Unreachable) => Some(HttpServer::absent()?),
            Some(Remote::Resets) => Some(HttpServer::start(Treats::Resets)?),
            _ => None,
        };
        if let Some(HttpServer { port, .. }) = server {
            let post = HttpStep { port, via: Via::OneShot, timeout_ms: AMPLE_MS, padding: 0 };
            request.remote = Does::Redirects(vec![post]);
        }
        let (id, is_held) = self.start(request, step.place())?;
        *sent = Some(id);
        let place = step.place().unwrap_or(Place::REMOTE);
        let flight = InFlight { at, id, worker, place, inside, server, is_outdated: false };
        if !is_held {
            return self.finish(flight);
        }
        let awaited = self.t.sandbox.history().awaited_approval(id);
        self.saved.extend(step.save.as_deref().zip(awaited.map(String::from)));
        self.in_flight.push(flight);
        Ok(())
    }

    /// An answer is unverified, where the kernels verify nobody.
    fn as_configured(&self, mut request: Step) -> Step {
        if let Op::Answer(answer) = &mut request.op {
            answer.verified.take_if(|_| !self.t.sandbox.settings().verifies_approvers);
        }
        request
    }

    /// Says whether the step is held.
    fn start(&mut self, request: Step, place: Option<Place>) -> Checked<(StepId, bool)> {
        match place {
            None => Ok((self.t.start(request, Hold::Nothing)?, false)),
            Some(Place::Hook(hook)) => {
                let id = self.t.start_until(hook, request)?;
                let is_held = self.t.sandbox.is_held(id);
                is_held.then(|| self.t.sandbox.record(Event::Paused(id, hook)));
                Ok((id, is_held))
            }
            Some(Place::Write(span, number)) => {
                let window =
                    Window { span, tables: RACED, index: number - 1, counting: Counting::Writes };
                Ok(self.t.sandbox.hold(window, self.t.with_terms(request))?)
            }
        }
    }

    /// The latest first, and before each the calls that its executor has made.
    fn finish_each(&mut self, wanted: impl Fn(&InFlight) -> bool) -> Checked {
        while let Some(mut at) = self.in_flight.iter().rposition(&wanted) {
            let inner = |outer: usize| {
                self.in_flight.iter().position(|it| it.inside == Some(self.in_flight[outer].id))
            };
            while let Some(deeper) = inner(at) {
                at = deeper;
            }
            if self.in_flight[at].place == Place::Hook(Hook::Wait) {
                let id = self.in_flight[at].id;
                self.finish_each_racer()?;
                at = self.in_flight.iter().position(|it| it.id == id).unwrap_or(at);
                self.end_the_wait(id)?;
            }
            let flight = self.in_flight.remove(at);
            if flight.is_in_the_store() {
                self.t.sandbox.release(flight.id)?;
            }
            self.finish(flight)?;
        }
        Ok(())
    }

    fn finish_each_racer(&mut self) -> Checked {
        self.finish_each(InFlight::is_in_the_store)
    }

    /// A call would wait for ever for a request that is still open, so that gets a no.
    fn end_the_wait(&mut self, id: StepId) -> Checked {
        let history = self.t.sandbox.history();
        let (Some(asked), Some(approval)) = (history.step(id), history.awaited_approval(id)) else {
            return Ok(());
        };
        let taken = history.steps().filter(|it| history.reply(it.id).is_some_and(Result::is_ok));
        let answers: Vec<_> = (taken.map(|it| &it.step.op))
            .filter_map(|op| if let Op::Answer(answer) = op { Some(answer) } else { None })
            .filter(|answer| answer.approval == approval)
            .collect();
        let people: HashSet<_> =
            answers.iter().map(|it| it.verified.as_ref().map(ToString::to_string)).collect();
        if answers.iter().any(|it| !it.grant) || people.len() >= asked.step.terms.quorum as usize {
            return Ok(());
        }
        let is_idle = |worker: &Worker| self.in_flight.iter().all(|it| it.worker != *worker);
        let idle = (0..).map(Worker).find(is_idle).unwrap_or(Worker::FIRST);
        let voice = no(approval, approver(1, &asked.step.terms.roles)).on(idle);
        self.t.answer(voice).map(drop)
    }

    fn finish(&mut self, flight: InFlight) -> Checked {
        let step = &self.plan.steps[flight.at];
        self.current = Some(flight.at);
        drop(self.t.finish(flight.id)?);
        self.note_its_request(&flight);
        let mut outcome = self.t.outcome(flight.id);
        let is_call = matches!(step.operation, Operation::Call(_));
        if self.plan.judge == Judge::Model {
            let made = if is_call {
                outcome.requested_approval()
            } else {
                outcome.text("delegation").ok()
            };
            self.saved.extend(step.save.as_deref().zip(made));
        }
        let by_default = (self.plan.judge == Judge::Expectations).then(Expectation::default);
        let Some(expect) = step.expect.clone().or(by_default) else { return Ok(()) };
        expect.check(&mut outcome, &step.operation)?;
        if let Some(label) = step.save.as_ref().filter(|_| flight.place != Place::Hook(Hook::Wait))
        {
            let made =
                if is_call { outcome.asks_for_approval()? } else { outcome.text("delegation")? };
            self.saved.insert(label, made);
        }
        expect.calls.map_or(Ok(()), |calls| self.t.called(calls))
    }

    fn note_its_request(&mut self, flight: &InFlight) {
        let is_told =
            |event: &Event| matches!(event, Event::RemoteAnswered(id) if *id == flight.id);
        let was_told = self.t.sandbox.history().events.iter().rev().any(is_told);
        if was_told && flight.server.as_ref().is_some_and(HttpServer::got_a_byte) {
            self.t.sandbox.record(Event::RequestReceived(flight.id));
        }
    }

    fn kill(&mut self, worker: Worker) -> Checked {
        // A kill ends the hold on the store, whoever has it.
        self.finish_each(|it| it.is_in_the_store() && it.worker != worker)?;
        self.t.sandbox.kill(worker)?;
        let killed: Vec<_> = self.in_flight.extract_if(.., |it| it.worker == worker).collect();
        killed.iter().for_each(|flight| self.note_its_request(flight));
        Ok(())
    }

    /// Does nothing if there is no such receipt yet.
    fn edit_receipt(&mut self, number: u64) -> Checked {
        self.finish_each_racer()?;
        if !self.t.sandbox.is_used() {
            return Ok(());
        }
        let rows = self.t.sandbox.store().rows(Table::Receipts, Pick::All)?;
        let Some(row) = rows.iter().find(|row| row["seq"] == number) else { return Ok(()) };
        let text = row["json"].as_str().unwrap_or_default();
        let mut receipt: serde_json::Map<String, Value> =
            serde_json::from_str(text).map_err(NotPassed::error)?;
        receipt.insert("arguments".into(), json!({"edited": true}));
        let store = self.t.sandbox.store();
        let edited = store.literal(&Value::Object(receipt).to_string());
        let update = format!("UPDATE receipts SET json = {edited} WHERE seq = {number}");
        Ok(self
            .t
            .sandbox
            .edit_store(&update, format!("changes the arguments in receipt {number}"))?)
    }
}

impl InFlight {
    fn is_in_the_store(&self) -> bool {
        matches!(self.place, Place::Write(..))
    }
}

impl Expectation {
    fn check(&self, outcome: &mut Outcome, operation: &Operation) -> Checked {
        let executes = operation.remote().is_some();
        match self.outcome {
            Expected::Success if executes => outcome.runs_once("committed", outcome.is_ok()),
            wanted @ (Expected::Success | Expected::AnyRefusal)
                if matches!(
                    operation,
                    Operation::CheckChain | Operation::Upkeep(Upkeep::CheckAnchors)
                ) =>
            {
                let is_intact = wanted == Expected::Success;
                let holds = outcome.succeeds()?.get("intact") == Some(&json!(is_intact));
                outcome.check(if is_intact { "the check passes" } else { "the check fails" }, holds)
            }
            Expected::Success => outcome.succeeds().map(drop),
            Expected::AnyRefusal => outcome.is_stopped(),
            Expected::Problem(
                kind @ (Kind::NotExecuted | Kind::ExecutorError | Kind::Suspended),
            ) if executes => outcome.runs_once(&kind.to_string(), outcome.kind() == Some(kind)),
            Expected::Problem(kind) => outcome.is_stopped_with(kind),
        }?;
        let Some(reason) = &self.reason else { return Ok(()) };
        outcome.check(format_args!("the reason {reason}"), outcome.reason() == Some(reason))
    }
}
