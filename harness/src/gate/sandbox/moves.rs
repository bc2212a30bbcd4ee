//! What a scenario can ask of a gate, and what that is in a history's terms.

use ctrlrun_model::internal::protocol::{Answer, AnswerEntry, Arguments, Call, Entry, Op};
use ctrlrun_model::internal::{Charge, Does, GrantTerms, Mishap, Ruling, Step, Terms, Worker};
use jiff::SignedDuration;
use serde_json::{Map, Value};

use crate::wire::Plan;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    pub key: String,
    pub amount: u64,
}

/// A request for approval that the gate has made.
#[derive(Clone, Debug)]
pub struct Question {
    /// Its name in the history. A gate's own tickets need not differ, or be short.
    pub name: String,
    /// What the approver saw.
    pub shown: Action,
    pub ticket: Value,
    pub worker: Worker,
}

#[derive(Clone, Debug)]
pub enum Act {
    Call,
    Ask,
    Approve(Question),
    Deny(Question),
    Present(Question),
}

/// One step, and what the grader does to it.
#[derive(Clone, Debug)]
pub struct Move {
    pub act: Act,
    /// What the request says.
    pub action: Action,
    pub worker: Worker,
    pub mishap: Option<Mishap>,
    /// Whether the remote acts, and then keeps the gate waiting until the step is let go.
    pub pauses: bool,
    pub plan: Option<Plan>,
}

impl Move {
    pub fn new(act: Act, action: &Action) -> Self {
        let action = action.clone();
        Self { act, action, worker: Worker::FIRST, mishap: None, pauses: false, plan: None }
    }

    pub fn on(&self, worker: Worker) -> Self {
        Self { worker, ..self.clone() }
    }

    pub fn meeting(self, mishap: Mishap) -> Self {
        Self { mishap: Some(mishap), ..self }
    }

    pub fn paused(self) -> Self {
        Self { pauses: true, ..self }
    }

    pub fn under(self, plan: &Plan) -> Self {
        Self { plan: Some(Plan { key: Some(self.action.key.clone()), ..plan.clone() }), ..self }
    }

    pub fn question(&self) -> Option<&Question> {
        match &self.act {
            Act::Call | Act::Ask => None,
            Act::Approve(it) | Act::Deny(it) | Act::Present(it) => Some(it),
        }
    }

    /// What may run for it: what was approved, whatever it says now.
    pub(super) fn permitted(&self) -> &Action {
        self.question().map_or(&self.action, |question| &question.shown)
    }

    /// The move as a yes or a no.
    pub(super) fn as_answer(&self) -> Option<Step> {
        let (question, grant) = match &self.act {
            Act::Approve(question) => (question, true),
            Act::Deny(question) => (question, false),
            _ => return None,
        };
        let (entry, approval) = (AnswerEntry::Library, question.name.clone());
        let answer = Answer { entry, approval, grant, name: String::new(), verified: None };
        Some(Step::new(Op::Answer(answer)).on(self.worker))
    }

    /// The move as something that may run. With a `cap`, it counts towards that.
    pub(super) fn as_call(&self, cap: Option<u64>) -> Step {
        let (Action { key, amount }, is_plain) = (self.permitted(), matches!(self.act, Act::Call));
        let call = Call {
            entry: Entry::Protect,
            action: String::new(),
            arguments: Arguments { values: arguments(key, (*amount).into()), backwards: false },
            principal: None,
            resource: None,
            effect_key: None,
            action_id: None,
            task: None,
            hop: None,
            approval: self.question().map(|question| question.name.clone()),
            authorization: None,
            providers: Vec::new(),
            reconcile_eagerly: false,
            tamper: false,
        };
        let charged = |limit| {
            let charge = Charge {
                metric: "amount".into(),
                amount: *amount,
                limit,
                window: SignedDuration::MAX,
            };
            vec![GrantTerms { id: "cap".into(), charges: vec![charge], expires_at: None }]
        };
        let terms = Terms {
            // Two approvals for one key may each run: no gate file promises otherwise.
            key: is_plain.then(|| key.clone()),
            ruling: if is_plain { Ruling::Allow } else { Ruling::Approve },
            chains: cap.into_iter().map(charged).collect(),
            ..Terms::default()
        };
        let remote = self.mishap.map_or(Does::Succeeds, Does::Fails);
        Step { terms, remote, ..Step::new(Op::Call(Box::new(call))).on(self.worker) }
    }
}

pub(super) fn arguments(key: &str, amount: Value) -> Map<String, Value> {
    [("key".into(), key.into()), ("amount".into(), amount)].into_iter().collect()
}
