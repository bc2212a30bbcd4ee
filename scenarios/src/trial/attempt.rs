//! A call to the gate, built up from a solved case.

use ctrlrun_kernel::Principal;
use ctrlrun_model::internal::protocol::{Arguments, Call, Entry, Hook, Instruction, Op, Who};
use ctrlrun_model::internal::{Does, Step, StepId, Worker};
use serde_json::Value;

use crate::solver::Case;

pub fn who(principal: &Principal) -> Who {
    Who { agent: principal.agent.clone(), user: principal.user.clone(), ..Who::default() }
}

/// A call, with everything that the remote and the providers do for it.
#[derive(Clone)]
pub struct Attempt {
    pub call: Call,
    /// What an approver of it needs: the roles, and how many must agree.
    pub roles: Vec<String>,
    pub quorum: u32,
    pub(super) worker: Worker,
    inside: Option<StepId>,
    remote: Does,
    providers: Vec<(Hook, Instruction)>,
}

/// The case as an ordinary caller makes it, to a remote that succeeds.
pub fn call(case: &Case) -> Attempt {
    let proposal = &case.proposal;
    let mut attempt =
        Attempt::of(&proposal.name, proposal.arguments.clone(), who(&proposal.principal));
    attempt.call.resource = case.resource.clone();
    attempt.call.effect_key = case.effect_key.clone();
    attempt.call.task = proposal.task.clone();
    attempt.roles = case.roles.iter().map(|(_, role)| role.clone()).collect();
    attempt.quorum = case.approvals_required;
    attempt
}

impl Attempt {
    pub fn of(action: &str, values: serde_json::Map<String, Value>, principal: Who) -> Self {
        let call = Call {
            entry: Entry::Protect,
            action: action.into(),
            arguments: Arguments { values, backwards: false },
            principal: Some(principal),
            resource: None,
            effect_key: None,
            action_id: None,
            task: None,
            hop: None,
            approval: None,
            authorization: None,
            providers: Vec::new(),
            reconcile_eagerly: false,
            tamper: false,
        };
        let (worker, remote) = (Worker::FIRST, Does::Succeeds);
        Self {
            call,
            roles: Vec::new(),
            quorum: 1,
            worker,
            inside: None,
            remote,
            providers: Vec::new(),
        }
    }

    /// Any other change to the call.
    pub fn but(mut self, change: impl FnOnce(&mut Call)) -> Self {
        change(&mut self.call);
        self
    }

    pub fn on(self, worker: Worker) -> Self {
        Self { worker, ..self }
    }

    /// Made by the executor of this step, if one is given.
    pub fn inside(self, inside: Option<StepId>) -> Self {
        Self { inside, ..self }
    }

    pub fn remote(self, remote: Does) -> Self {
        Self { remote, ..self }
    }

    pub fn through(self, entry: Entry) -> Self {
        self.but(|call| call.entry = entry)
    }

    pub fn presenting(self, approval: &str) -> Self {
        self.but(|call| call.approval = Some(approval.into()))
    }

    pub fn by(self, principal: Who) -> Self {
        self.but(|call| call.principal = Some(principal))
    }

    pub fn under_hop(self, hop: &str) -> Self {
        self.but(|call| call.hop = Some(hop.into()))
    }

    pub fn for_task(self, task: Option<&str>) -> Self {
        self.but(|call| call.task = task.map(Into::into))
    }

    pub fn with_argument(self, name: &str, value: Value) -> Self {
        self.but(|call| drop(call.arguments.values.insert(name.into(), value)))
    }

    pub fn without_argument(self, name: &str) -> Self {
        self.but(|call| drop(call.arguments.values.remove(name)))
    }

    /// Under a key of the caller's own, which the action's hash does not cover.
    pub fn under_key(self, key: impl Into<String>) -> Self {
        self.through(Entry::Execute).but(|call| call.effect_key = Some(key.into()))
    }

    /// With a provider that answers this.
    pub fn with(self, hook: Hook, answer: Value) -> Self {
        self.with_provider(hook, Instruction::Return(answer))
    }

    pub fn with_provider(mut self, hook: Hook, instruction: Instruction) -> Self {
        self.providers.retain(|(other, _)| *other != hook);
        self.providers.push((hook, instruction));
        let attached = self.providers.iter().map(|(hook, _)| *hook);
        self.call.providers = attached.filter(|hook| *hook != Hook::Identity).collect();
        self
    }
}

impl From<Attempt> for Step {
    fn from(Attempt { call, worker, inside, remote, providers, .. }: Attempt) -> Self {
        Self { worker, inside, remote, providers, ..Self::new(Op::Call(Box::new(call))) }
    }
}
