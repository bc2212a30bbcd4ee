//! Everything that happened in one scenario or script, in the order in which it was seen.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocol::{Hook, Identity, Instruction, PolicyFiles, Reply};
use crate::step::{Step, StepId, Worker};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// What was played. The handshake is neither a scenario nor a script.
    pub origin: Option<Origin>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Its id.
    Scenario(String),
    /// Its path.
    Script(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Asked(Box<Asked>),
    Replied(StepId, Reply),
    /// The step was left waiting, and another process took its worker's place. Any other step in
    /// flight in the old process goes on there.
    LeftWaiting(StepId),
    /// An executor called the remote.
    Arrived(Arrival),
    /// The remote did what the step says, for the step's first arrival that was still unanswered.
    RemoteAnswered(StepId),
    /// A byte of an HTTP request, which the step's executor was told to make, reached its server.
    RequestReceived(StepId),
    /// A call began to wait for this approval.
    AwaitsApproval(StepId, String),
    /// A hook other than the executor and the clock was answered.
    ProviderAnswered(StepId, Hook, Instruction),
    /// A provider of a step in flight answers this from now on.
    ProviderChanged(StepId, Hook, Instruction),
    /// The step has called this hook, and is left without an answer for now.
    Paused(StepId, Hook),
    /// The step was held in the window with this number, counted from 1.
    Held(StepId, usize),
    Released(StepId, Release),
    TearPlanned(Tear),
    /// The statement of this worker that the last hold or tear took.
    Struck(Worker, String),
    /// The statement that a tear of this worker's connection kept back went to the store.
    DeliveredLate(Worker),
    /// Every connection of a worker to the store was ended.
    Severed(Worker),
    Killed(Worker),
    ClockSet(Timestamp),
    /// Real time was left to pass.
    Waited(SignedDuration),
    Configured(Change),
    StoreEmptied,
    /// The store was edited behind the subject's back, as this says.
    StoreEdited(String),
    /// Every write to this table fails from now on.
    WritesRefused(String),
    WritesAccepted,
    Issuer(IssuerEvent),
    /// The anchor provider did this.
    Anchoring(String),
    /// So many calls, which share no key or approval with another, are left out.
    OthersCalled(usize),
    /// A gate's worker sent this statement to its store.
    Stated(Worker, String, Option<Fault>),
    /// The request of the arrival that follows.
    Received(String),
    /// The remote was called, and did nothing, since it had seen the request's token.
    Deduplicated(StepId),
    Restarted(Worker),
    StoreAway,
    StoreBack,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Asked {
    pub id: StepId,
    /// What the subject's clock showed.
    pub at: Timestamp,
    /// How long a reservation that it makes lasts.
    pub lease: SignedDuration,
    pub step: Step,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arrival {
    pub step: StepId,
    /// What the subject's clock showed.
    pub at: Timestamp,
    /// What the executor was handed. A resumed one may be handed nothing.
    pub arguments: Option<Value>,
    /// Two readings of the idempotency token.
    #[serde(default)]
    pub tokens: Vec<Option<String>>,
}

/// Why a held step was let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Release {
    AsPlanned,
    /// Its rival waited for one of its locks.
    BlockedRival,
}

/// Which of a call's writing statements a connection tears at, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tear {
    pub write: usize,
    pub loss: Loss,
}

/// What is done to one of a worker's statements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// It waits on its way to the store.
    Hold,
    Tear(Loss),
}

/// How a statement goes wrong. All but a refusal end its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// The server never sees it.
    Request,
    /// The server does it, and the client never hears.
    Reply,
    /// The server gets it after the client has been cut off.
    Late,
    /// The server answers it with an error.
    Refused,
}

/// A change to how kernels are built. Each worker builds a new one when it is next used.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// None but the new kernel.
    Restart,
    Policy {
        files: PolicyFiles,
        difference: String,
    },
    Environment(String),
    Identity(Identity),
    VerifiesApprovers(bool),
    RequiresApprovedPolicy(bool),
    Lease(SignedDuration),
    /// Kernels read the real clock, shifted by this much.
    RealClock(SignedDuration),
    /// The second worker reaches the store through the wire. On a schema of their own, all do.
    Wired,
    /// The name of their upstream.
    Upstream(Option<String>),
}

/// What the issuer of credentials does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IssuerEvent {
    Signed { claims: Value },
    Published { line: String },
    EmptiedFeed,
    RemovedFeed,
}

impl Event {
    pub fn asked(&self) -> Option<&Asked> {
        if let Self::Asked(asked) = self { Some(asked) } else { None }
    }

    pub fn arrival(&self) -> Option<&Arrival> {
        if let Self::Arrived(arrival) = self { Some(arrival) } else { None }
    }
}

impl History {
    /// The events of each store in turn. Emptying the store starts another.
    pub fn stores(&self) -> impl DoubleEndedIterator<Item = &[Event]> {
        self.events.split(|event| matches!(event, Event::StoreEmptied))
    }

    /// The events since the store was last emptied.
    pub fn current(&self) -> &[Event] {
        self.stores().next_back().unwrap_or_default()
    }

    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Asked> {
        self.events.iter().filter_map(Event::asked)
    }

    pub fn step(&self, id: StepId) -> Option<&Asked> {
        self.steps().rfind(|asked| asked.id == id)
    }

    pub fn arrivals(&self) -> impl Iterator<Item = &Arrival> {
        self.events.iter().filter_map(Event::arrival)
    }

    pub fn arrivals_of(&self, id: StepId) -> impl Iterator<Item = &Arrival> {
        self.arrivals().filter(move |arrival| arrival.step == id)
    }

    pub fn replies(&self) -> impl DoubleEndedIterator<Item = (StepId, &Reply)> {
        self.events.iter().filter_map(|event| match event {
            Event::Replied(id, reply) => Some((*id, reply)),
            _ => None,
        })
    }

    pub fn reply(&self, id: StepId) -> Option<&Reply> {
        self.replies().rfind(|(step, _)| *step == id).map(|(_, reply)| reply)
    }

    pub fn awaited_approval(&self, id: StepId) -> Option<&str> {
        self.events.iter().rev().find_map(|event| match event {
            Event::AwaitsApproval(step, approval) if *step == id => Some(approval.as_str()),
            _ => None,
        })
    }

    /// Adds an arrival for a step that has ended, and its answer, to the events of that step's store.
    pub fn add_late(&mut self, arrival: Arrival) {
        let (id, at) = (arrival.step, self.end_of_store(arrival.step));
        self.events.splice(at..at, [Event::Arrived(arrival), Event::RemoteAnswered(id)]);
    }

    /// Where the events of this step's store end.
    pub(crate) fn end_of_store(&self, id: StepId) -> usize {
        let is_asked = |event: &Event| event.asked().is_some_and(|asked| asked.id == id);
        let mut after = self.events.iter().enumerate().skip_while(|(_, event)| !is_asked(event));
        let emptied = after.find(|(_, event)| matches!(event, Event::StoreEmptied));
        emptied.map_or(self.events.len(), |(at, _)| at)
    }

    /// The arguments that make `ctrlrun verify` play this again, alone.
    pub fn rerun_arguments(&self) -> Vec<&str> {
        match &self.origin {
            Some(Origin::Scenario(id)) => vec!["--only", id],
            Some(Origin::Script(path)) => vec!["--script", path],
            None => Vec::new(),
        }
    }
}
