//! Requests for approval, the answers to them, and what an approval fits.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Obstacle::{self, Certain, Possible};
use super::{Allowed, Barrier, Coverage, Rule, Setup, Shown, State, Transition, after};
use crate::history::Asked;
use crate::protocol::{Answer, Hook, Instruction, Who};
use crate::step::Step;

#[derive(Clone, Debug, PartialEq)]
pub struct Approval {
    pub status: Status,
    /// All that the approver was shown, as JSON.
    action: String,
    requester: Person,
    expires_at: Timestamp,
    quorum: usize,
    roles: Vec<String>,
    /// What the precondition provider answered.
    state: Option<Value>,
    /// Each yes, and what is wrong with it.
    voices: BTreeMap<Person, Option<Barrier>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Pending,
    Granted,
    Denied,
    Spent,
}

/// An agent, and the user that it acts for.
type Person = (String, Option<String>);

fn person(who: Option<&Who>) -> Person {
    who.map(|who| (who.agent.clone(), who.user.clone())).unwrap_or_default()
}

fn caller(step: &Step) -> Person {
    person(step.call().and_then(|call| call.principal.as_ref()))
}

fn action(step: &Step) -> String {
    let asked = step.call().map(|call| (&call.action, &call.arguments.values));
    json!([asked, caller(step), step.terms.resource]).to_string()
}

/// The outside state: none without a provider, and an error where that fails.
pub fn outside_state(step: &Step) -> Result<Option<&Value>, Barrier> {
    match step.provided(Hook::Preconditions) {
        None => Ok(None),
        Some(Instruction::Return(state)) if state.is_object() => Ok(Some(state)),
        Some(_) => Err(Barrier::StateUnknown),
    }
}

impl Approval {
    pub(super) fn requested_by(asked: &Asked, setup: &Setup) -> Self {
        Self {
            status: Status::Pending,
            action: action(&asked.step),
            requester: caller(&asked.step),
            expires_at: after(asked.at, setup.approval_ttl),
            quorum: asked.step.terms.quorum.max(1) as usize,
            roles: asked.step.terms.roles.clone(),
            state: outside_state(&asked.step).ok().flatten().cloned(),
            voices: BTreeMap::new(),
        }
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        matches!(self.status, Status::Pending | Status::Granted).then_some(self.expires_at)
    }

    /// What keeps it from being spent on this call.
    pub(super) fn obstacles(&self, asked: &Asked) -> Vec<Obstacle> {
        let mut found = Vec::new();
        if self.action != action(&asked.step) {
            found.push(Certain(Barrier::OtherAction));
        }
        match self.status {
            Status::Pending if self.quorum > 1 => found.push(Certain(Barrier::ShortOfQuorum)),
            Status::Pending => found.push(Certain(Barrier::Pending)),
            Status::Granted => found.extend(self.voices.values().flatten().copied().map(Certain)),
            Status::Denied => found.push(Certain(Barrier::SaidNo)),
            Status::Spent => found.push(Certain(Barrier::Spent)),
        }
        if asked.at > self.expires_at {
            let is_all = found.is_empty();
            found.push(if is_all { Certain } else { Possible }(Barrier::ApprovalExpired));
        }
        found.extend(match (&self.state, outside_state(&asked.step)) {
            (Some(then), Ok(Some(now))) => (then != now).then_some(Certain(Barrier::StateMoved)),
            (None, Ok(None)) => None,
            (Some(_), _) => Some(Certain(Barrier::StateUnknown)),
            (None, _) => Some(Possible(Barrier::StateUnknown)),
        });
        found
    }

    /// What spending it now would show.
    pub(super) fn coverage(&self, now: Timestamp) -> Coverage {
        Coverage::from(Transition::Approved)
            .when(self.quorum > 1, Transition::ApprovedByMany)
            .when(now == self.expires_at, Transition::ApprovedAtExpiry)
    }

    /// The rule that its quorum of yeses is held to.
    pub(super) fn duty(&self) -> Rule {
        if self.quorum > 1 { Rule::QuorumRefusals } else { Rule::ApprovalRefusals }
    }

    fn objection_to(&self, approver: Option<&Who>, setup: &Setup) -> Option<Barrier> {
        let approver = approver.filter(|_| setup.verifies_approvers)?;
        let holds = |role: &String| match approver.claims.get("roles") {
            Some(Value::Array(held)) => held.iter().any(|it| it == role),
            held => held.is_some_and(|it| it == role),
        };
        if !self.roles.iter().all(holds) {
            return Some(Barrier::Unentitled);
        }
        (person(Some(approver)) == self.requester).then_some(Barrier::OwnApproval)
    }
}

pub fn answer(state: &State, answer: &Answer, now: Timestamp, setup: &Setup) -> Allowed {
    let Some(approval) = state.approvals.get(&answer.approval) else {
        return Allowed::default().or(Shown::Anything, state.clone(), Coverage::default());
    };
    let changed = |change: &dyn Fn(&mut Approval)| {
        state.with(|next| next.approvals.get_mut(&answer.approval).into_iter().for_each(change))
    };
    let (allowed, denied) =
        (Allowed::under(approval.duty()), changed(&|it| it.status = Status::Denied));
    if approval.status != Status::Pending || now > approval.expires_at {
        // A gate need not take a no that comes after the yes, but one that says it has is bound by it.
        let withdraws = !answer.grant && approval.status == Status::Granted;
        return allowed.or(Shown::RefusedAnyhow, state.clone(), Transition::AnsweredLate).or(
            Shown::Succeeds,
            if withdraws { denied } else { state.clone() },
            Transition::AnsweredLate,
        );
    }
    let objection = approval.objection_to(answer.verified.as_ref(), setup);
    let is_wrong = objection.is_some();
    if !answer.grant {
        let allowed = allowed.or(Shown::Succeeds, denied, Transition::Denied);
        return allowed.or_if(is_wrong, Shown::RefusedAnyhow, state, Coverage::default());
    }
    let approver = person(answer.verified.as_ref());
    let is_again = approval.voices.contains_key(&approver);
    let is_last = !is_again && approval.voices.len() + 1 >= approval.quorum;
    let counted = changed(&|it| {
        it.voices.insert(approver.clone(), objection);
        it.status = if is_last { Status::Granted } else { Status::Pending };
    });
    let shown = match (is_wrong, is_again, is_last) {
        (true, ..) => Transition::VoicedWithoutRight,
        (_, true, _) => Transition::VoicedAgain,
        (.., true) => Transition::Granted,
        _ => Transition::Voiced,
    };
    // A yes that cannot count may spoil the request, or be ignored, or be refused.
    (allowed.or(Shown::Succeeds, counted, shown))
        .or_if(is_wrong, Shown::Succeeds, state, shown)
        .or_if(is_wrong || is_again, Shown::RefusedAnyhow, state, shown)
}
