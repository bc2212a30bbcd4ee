//! Requests for approval, answers to them, and calls that present them rightly or wrongly.

use ctrlrun_model::internal::protocol::{AnswerEntry, Capability, Hook, Who};
use ctrlrun_model::internal::{Ruling, Status};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::aims::Feature::*;
use super::draft::{Draft, Request};
use crate::script::{AnswerOperation, CallOperation, Operation, Place, ScriptStep};
use crate::trial::{TICK, approver};

/// Gathering more yeses than this would be all that a history does.
const LARGEST_QUORUM: u32 = 4;

impl Draft<'_> {
    fn status(&self, request: &Request) -> Option<Status> {
        let approval = self.forecast.state.approvals.get(&request.label)?;
        approval.deadline().is_none_or(|end| self.forecast.now <= end).then_some(approval.status)
    }

    pub fn open_requests(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|it| self.status(it) == Some(Status::Pending))
    }

    /// A request's place, by these weights for a pending one, a granted one, and any other.
    fn some_request(&mut self, [pending, granted, other]: [usize; 3]) -> Option<usize> {
        let weight = |request| match self.status(request) {
            Some(Status::Pending) => pending,
            Some(Status::Granted) => granted,
            _ => other,
        };
        let weights: Vec<_> = self.requests.iter().map(weight).collect();
        self.dice.weighted(weights.into_iter().zip(0..))
    }

    fn asking(&mut self, call: CallOperation) -> Option<ScriptStep> {
        let terms = self.forecast.terms(&call);
        if terms.ruling != Ruling::Approve
            || terms.quorum > LARGEST_QUORUM
            || !self.is_playable(&terms)
        {
            return None;
        }
        let label = self.label("request");
        self.requests.push(Request {
            label: label.clone(),
            call: call.without_its_course(),
            terms,
            yeses: 0,
        });
        Some(ScriptStep { save: Some(label), ..call.into() })
    }

    pub fn ask(&mut self) -> Option<ScriptStep> {
        let call = self.proposal();
        self.asking(call)
    }

    /// The call with a granted approval, if it needs one: one that is left over, or else a new one.
    pub fn cleared(&mut self, call: CallOperation) -> Option<CallOperation> {
        let terms = self.forecast.terms(&call);
        if terms.ruling != Ruling::Approve {
            return self.is_playable(&terms).then_some(call);
        }
        let minds_state = self.dice.chance(60);
        let fits = |it: &Request| {
            are_alike(&it.call, &call)
                && self.status(it) == Some(Status::Granted)
                && (!minds_state || outside_state(&it.call) == outside_state(&call))
        };
        let request = match self.requests.iter().rposition(fits) {
            Some(request) => request,
            None => {
                let step = self.asking(call.clone())?;
                self.send(step);
                self.gather(self.requests.len() - 1);
                self.requests.len() - 1
            }
        };
        Some(CallOperation { approval: Some(self.requests[request].label.clone()), ..call })
    }

    fn gather(&mut self, request: usize) {
        while self.requests[request].yeses < self.requests[request].terms.quorum {
            if self.uses(Answers, 25) {
                self.answer_to(request).map(|step| self.send(step));
                continue;
            }
            let yes = self.next_yes(request);
            self.send(Operation::Answer(yes).into());
        }
    }

    fn next_yes(&mut self, request: usize) -> AnswerOperation {
        self.requests[request].yeses += 1;
        let Request { call, terms, yeses, .. } = &self.requests[request];
        let mut by = approver(*yeses, &terms.roles);
        // One who shares only the agent, or only the user, with the requester is somebody else.
        match (call.by.clone(), self.dice.below(12)) {
            (Some(requester), 0) => by.agent = requester.agent,
            (Some(requester), 1) if *yeses == 1 => by.user = requester.user.or(by.user),
            _ => {}
        }
        self.yes(request, by)
    }

    fn yes(&mut self, request: usize, by: Who) -> AnswerOperation {
        let entry = if self.dice.chance(30) { AnswerEntry::Console } else { AnswerEntry::Library };
        AnswerOperation {
            approval: self.requests[request].label.clone(),
            grant: true,
            by,
            signed: None,
            entry,
        }
    }

    pub fn answer(&mut self) -> Option<ScriptStep> {
        let request = self.some_request([8, 2, 1])?;
        self.answer_to(request)
    }

    pub fn answer_to(&mut self, request: usize) -> Option<ScriptStep> {
        let Request { call, terms, yeses, .. } = &self.requests[request];
        let (roles, verified) = (&terms.roles, usize::from(self.verifies_approvers));
        let mut requester = call.by.clone()?;
        requester.claims.insert("roles".into(), json!(roles));
        let mut fewer = roles.clone();
        if !fewer.is_empty() {
            fewer.remove(self.dice.below(roles.len()));
        }
        // The one who lacks a role may have held it in an earlier answer.
        let lacking = approver(1 + self.dice.below(3) as u32, &fewer);
        let others = [
            (6, None),
            (2, Some((false, approver(yeses + 1, roles)))),
            (
                if *yeses > 0 { 4 } else { 0 },
                Some((true, approver(1 + self.dice.below(*yeses as usize) as u32, roles))),
            ),
            (verified * 3, Some((true, requester))),
            (verified * if roles.is_empty() { 0 } else { 3 }, Some((true, lacking))),
        ];
        let answer = match self.dice.weighted(others)? {
            None => self.next_yes(request),
            Some((grant, by)) => {
                let signed = self.dice.chance(40).then(|| self.label("signature"));
                AnswerOperation { grant, signed, ..self.yes(request, by) }
            }
        };
        Some(Operation::Answer(answer).into())
    }

    /// The call that a request was made for.
    pub fn presenting(&self, request: usize) -> CallOperation {
        let Request { label, call, .. } = &self.requests[request];
        CallOperation { approval: Some(label.clone()), ..call.clone() }
    }

    /// Presents a request in whatever state it is, for its own call or for another.
    pub fn present(&mut self) -> Option<CallOperation> {
        let request = self.some_request([2, 5, 3])?;
        if self.status(&self.requests[request]) == Some(Status::Pending) && self.dice.chance(50) {
            self.gather(request);
        }
        let end = self
            .forecast
            .state
            .approvals
            .get(&self.requests[request].label)
            .and_then(|it| it.deadline());
        if let Some(end) = end.filter(|_| self.uses(Clock, 20)) {
            let past = self.dice.pick([SignedDuration::ZERO, TICK])?;
            self.advance_by(end.duration_since(self.forecast.now) + past);
        }
        let mut call = self.presenting(request);
        match self.dice.below(12) {
            0 | 1 => call.arguments.extend(self.dice.pick(&self.family.changes).cloned()),
            2 => call = CallOperation { approval: call.approval, ..self.proposal() },
            3 if self.subject.can(Capability::Policy) => self.change_caller(&mut call),
            4 if self.features.has(Tasks) => self.change_task(&mut call),
            5 => call.approval = None,
            _ => {}
        }
        if self.dice.chance(70) {
            self.provide(&mut call, 40);
        }
        let call = self.with_a_course(call);
        self.is_playable(&self.forecast.terms(&call)).then_some(call)
    }

    /// A call waits for its approval, while answers and other calls come.
    pub fn wait(&mut self) -> Option<()> {
        let call = self.proposal();
        // A gate that forgets a hop while it waits goes astray in ways that no rule could name.
        let call = CallOperation { own: None, hop: None, ..self.with_a_course(call) };
        let (step, label) = (self.asking(call)?, self.label("waiter"));
        let request = self.requests.len() - 1;
        self.send(ScriptStep { hold: Some((label.clone(), Place::Hook(Hook::Wait))), ..step });
        if self.uses(Answers, 50) {
            let answer = self.answer_to(request)?;
            self.send(answer);
        }
        if self.dice.chance(85) {
            self.gather(request);
        }
        if self.dice.chance(50) {
            self.finish(label);
        }
        Some(())
    }
}

/// Whether they are the same action, by the same caller.
pub fn are_alike(a: &CallOperation, b: &CallOperation) -> bool {
    let caller = |call: &CallOperation| call.by.as_ref().map(ToString::to_string);
    (&a.action, &a.arguments, caller(a)) == (&b.action, &b.arguments, caller(b))
}

fn outside_state(call: &CallOperation) -> Option<&(Hook, Option<Value>)> {
    call.providers.iter().find(|(hook, _)| *hook == Hook::Preconditions)
}
