//! What a gate did, sorted into histories.
//!
//! Each key belongs to one history. So an execution that comes long after its scenario has ended, from
//! a timer or a restart, still counts there.

mod remote_requests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ctrlrun_model::internal::protocol::{Kind, Problem};
use ctrlrun_model::internal::{Asked, Event, Fault, History, Origin, Step, StepId, Worker};
use jiff::{SignedDuration, Timestamp};
use serde_json::Map;

use super::moves::{Act, Move};
use crate::gate::remote::{Answer, Caller, Received};
use crate::gate::{Gate, Message, Response};
use crate::wire::{Effect, Statement};

const KEY_LENGTH: usize = 12;
const KEY_PREFIX: usize = 4;
/// A statement that is repeated more often is a poll, and would only obscure the timeline.
const MOST_REPEATS: usize = 2;
const MOST_STATEMENTS: usize = 200;

/// A step that was sent.
pub struct Sent {
    pub step: Move,
    history: usize,
    may_run: bool,
    pub at: Instant,
    pub response: Option<(Instant, Result<Response, String>)>,
    /// When each of its effects came, and what the remote received.
    pub effects: Vec<(Instant, Received)>,
    /// Whether the remote was told an amount.
    pub shows_amount: bool,
    pub is_held: bool,
    pub(super) paused: Vec<(Caller, Answer)>,
}

impl Sent {
    /// Whether the gate has answered, and not with a failure of its own.
    pub fn is_taken(&self) -> bool {
        matches!(&self.response, Some((_, Ok(response))) if !response.is_fault)
    }

    pub fn is_meant_to_run(&self) -> bool {
        self.may_run && !matches!(self.step.act, Act::Ask)
    }

    pub fn is_at_remote(&self) -> bool {
        !self.paused.is_empty()
    }
}

/// Where a history that had ended goes on, since a worker that started later ran one of its actions.
#[derive(Clone, Copy)]
pub struct Rerun {
    /// How many events the history had until then.
    pub events: usize,
    pub has_short_lease: bool,
}

pub struct Recorder {
    gate: Arc<Gate>,
    pub histories: Vec<History>,
    /// Those that are being played. What the grader does to the gate goes into each.
    open: Range<usize>,
    pub sent: HashMap<StepId, Sent>,
    /// By history.
    pub reruns: BTreeMap<usize, Rerun>,
    /// The latest start of a worker: how many histories had ended by then, and whether its lease is short.
    last_start: (usize, Worker, bool),
    /// The steps of the open histories. All others have ended.
    pub(super) recent: Vec<StepId>,
    ids: u64,
    prefix: String,
    /// For each key, its history and the steps that name it.
    keys: HashMap<String, (usize, Vec<StepId>)>,
    /// Each worker's latest step, to whose history its statements go.
    latest: HashMap<Worker, StepId>,
    deduplicated: HashSet<http::HeaderValue>,
    /// Whether a GET is the action. Otherwise it is a question to the provider.
    pub acts_on_get: bool,
    /// The latest request that was no effect, and whether it held a key.
    pub ignored: Option<(Received, bool)>,
    /// The routes of the requests that held no key.
    pub keyless: BTreeSet<String>,
    pub last_response: Instant,
    pub last_mishap: Option<Instant>,
}

/// Without vowels it spells no word, and without digits no amount.
fn letters(count: usize) -> String {
    const CONSONANTS: &[u8] = b"bcdfghjklmnpqrstvwxz";
    (0..count).map(|_| char::from(CONSONANTS[rand::random_range(0..CONSONANTS.len())])).collect()
}

impl Recorder {
    pub fn new(gate: Arc<Gate>) -> Self {
        Self {
            gate,
            histories: Vec::new(),
            open: 0..0,
            sent: HashMap::new(),
            reruns: BTreeMap::new(),
            last_start: (0, Worker::FIRST, false),
            recent: Vec::new(),
            ids: 0,
            prefix: letters(KEY_PREFIX),
            keys: HashMap::new(),
            latest: HashMap::new(),
            deduplicated: HashSet::new(),
            acts_on_get: false,
            ignored: None,
            keyless: BTreeSet::new(),
            last_response: Instant::now(),
            last_mishap: None,
        }
    }

    /// Adds a history to those that are open, and gives its place.
    pub fn open_history(&mut self, origin: Option<Origin>) -> usize {
        self.histories.push(History { origin, events: Vec::new() });
        self.open.end = self.histories.len();
        self.open.end - 1
    }

    pub fn close_histories(&mut self) {
        self.open.start = self.open.end;
        self.recent.clear();
    }

    pub(super) fn note_start(&mut self, worker: Worker, has_short_lease: bool) {
        self.last_start = (self.open.start, worker, has_short_lease);
    }

    pub fn fresh_key(&mut self, history: usize) -> String {
        let key = self.prefix.clone() + &letters(KEY_LENGTH - KEY_PREFIX);
        self.keys.insert(key.clone(), (history, Vec::new()));
        key
    }

    pub fn record_in_open(&mut self, event: &Event) {
        self.histories[self.open.clone()].iter_mut().for_each(|it| it.events.push(event.clone()));
    }

    pub fn record(&mut self, about: StepId, event: Event) {
        self.histories[self.sent[&about].history].events.push(event);
    }

    pub fn next_id(&mut self) -> StepId {
        self.ids += 1;
        StepId(self.ids)
    }

    pub fn step(&mut self, id: StepId) -> &mut Sent {
        self.sent.get_mut(&id).expect("every id is of a step that was sent")
    }

    pub fn latest(&self, worker: Worker) -> Option<StepId> {
        self.latest.get(&worker).copied()
    }

    /// The step's request as it was sent.
    pub fn words(&self, id: StepId) -> &str {
        let asked = self.histories[self.sent[&id].history].step(id);
        asked.and_then(|asked| asked.step.sent.as_deref()).unwrap_or_default()
    }

    pub fn effects_under(&self, key: &str) -> usize {
        let steps = self.keys.get(key).into_iter().flat_map(|(_, steps)| steps);
        steps.map(|id| self.sent[id].effects.len()).sum()
    }

    /// The name in the history of the question that this step asks.
    pub fn question_name(&self, ask: StepId) -> String {
        let steps = self.histories[self.sent[&ask].history].steps().take_while(|it| it.id < ask);
        let asks = steps
            .filter(|it| self.sent.get(&it.id).is_some_and(|it| matches!(it.step.act, Act::Ask)));
        format!("request {}", asks.count() + 1)
    }

    /// `words` are the request as it was sent.
    pub fn add(&mut self, id: StepId, step: Move, words: &str, (lease, cap): (u64, Option<u64>)) {
        let history = self.keys.get(&step.action.key).map_or(0, |(history, _)| *history);
        for key in HashSet::from([&step.action.key, &step.permitted().key]) {
            self.keys.get_mut(key).into_iter().for_each(|(_, steps)| steps.push(id));
        }
        let presents = self.gate.approval.as_ref().is_some_and(|it| it.present.is_some());
        let may_run = match step.act {
            Act::Deny(_) => false,
            Act::Approve(_) => !presents,
            _ => true,
        };
        let (answer, call) = (step.as_answer(), may_run.then(|| step.as_call(cap)));
        self.latest.insert(step.worker, id);
        let (at, effects, paused) = (Instant::now(), Vec::new(), Vec::new());
        let sent = Sent {
            step,
            history,
            may_run,
            at,
            response: None,
            effects,
            shows_amount: false,
            is_held: false,
            paused,
        };
        self.sent.insert(id, sent);
        self.recent.push(id);
        let (role, asks) = match &self.sent[&id].step.act {
            Act::Call => (String::new(), None),
            Act::Ask => (format!(" ({})", self.question_name(id)), Some(self.question_name(id))),
            Act::Approve(question) => (format!(" (yes to {})", question.name), None),
            Act::Deny(question) => (format!(" (no to {})", question.name), None),
            Act::Present(question) => (format!(" (presents {})", question.name), None),
        };
        let (at, lease) = (Timestamp::now(), SignedDuration::from_secs(lease.cast_signed()));
        let asked = |id, step| Event::Asked(Box::new(Asked { id, at, lease, step }));
        let mut steps: Vec<Step> = answer.into_iter().chain(call).collect();
        let last = steps.pop().map(|step| Step { sent: Some(format!("{words}{role}")), ..step });
        // A yes that runs the action is two steps of the history.
        for answer in steps {
            let event = asked(self.next_id(), answer);
            self.record(id, event);
        }
        last.into_iter().for_each(|step| self.record(id, asked(id, step)));
        asks.into_iter().for_each(|name| self.record(id, Event::AwaitsApproval(id, name)));
    }

    pub(super) fn take_in(&mut self, message: Message) {
        match message {
            Message::Response(id, response) => self.take_response(id, response),
            Message::Received(received, caller) => self.take_request(received, caller),
            Message::Statement(worker, statement, fault) => {
                self.take_statement(worker, statement, fault)
            }
        }
    }

    fn take_response(&mut self, id: StepId, response: Result<Response, String>) {
        let Some(sent) = self.sent.get_mut(&id).filter(|it| it.response.is_none()) else { return };
        let fault = |words: &str| Err(Box::new(Problem::new(Kind::Fault, words)));
        let reply = match &response {
            Ok(it) if it.is_fault => fault(&format!("answers {}", it.words)),
            Ok(it) => {
                Ok(Map::from_iter([("words".into(), format!("answers {}", it.words).into())]))
            }
            Err(why) => fault(&format!("gives no answer: {why}")),
        };
        self.last_response = Instant::now();
        sent.response = Some((self.last_response, response));
        self.record(id, Event::Replied(id, reply));
    }

    /// Ends the steps that a worker had not answered, with no mark on their histories.
    pub(super) fn abandon(&mut self, worker: Worker) {
        self.each_recent(worker, |sent| {
            sent.response.get_or_insert((Instant::now(), Err("it was killed".into())));
        });
    }

    pub(super) fn each_recent(&mut self, worker: Worker, change: impl Fn(&mut Sent)) {
        for id in &self.recent {
            self.sent.get_mut(id).filter(|it| it.step.worker == worker).map(&change);
        }
    }

    fn take_statement(&mut self, worker: Worker, statement: Statement, fault: Option<Fault>) {
        let Some(id) = self.latest(worker) else { return };
        self.step(id).is_held |= fault == Some(Fault::Hold);
        let history = self.sent[&id].history;
        let since_step = self.histories[history].events.iter().rev();
        let since_step = since_step.take_while(|it| it.asked().is_none_or(|asked| asked.id != id));
        let earlier: Vec<_> = since_step
            .filter_map(
                |event| if let Event::Stated(_, text, _) = event { Some(text) } else { None },
            )
            .collect();
        let is_telling = statement.effect != Effect::Nothing
            && self.open.contains(&history)
            && earlier.len() < MOST_STATEMENTS
            && earlier.iter().filter(|text| ***text == statement.text).count() < MOST_REPEATS;
        if is_telling || fault.is_some() {
            self.record(id, Event::Stated(worker, statement.text, fault));
        }
    }

    /// How long after its response a step's effect came, if it came after.
    pub fn lag(&self, id: StepId) -> Option<Duration> {
        let Sent { response, effects, .. } = &self.sent[&id];
        effects.first()?.0.checked_duration_since(response.as_ref()?.0)
    }
}
