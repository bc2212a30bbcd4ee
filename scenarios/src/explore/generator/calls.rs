//! Calls: whose they are, on which key, and what the remote and the providers do for them.

use ctrlrun_model::internal::protocol::{Capability, Failure, Hook, Who};
use ctrlrun_model::internal::{Does, Phase, Ruling, Terms};
use serde_json::json;

use super::aims::Feature::*;
use super::approvals::are_alike;
use super::draft::Draft;
use crate::names::STRANGER;
use crate::script::{CallOperation, Operation, OwnNames, Remote, ScriptStep};

const ERRORS: [Failure; 16] = {
    use Failure::*;
    [
        Timeout,
        Generic,
        ConnectionRefused,
        ConnectionReset,
        BadValue,
        Panic,
        KernelError,
        WrapsNotExecuted,
        BrokenPipe,
        NoSuchHost,
        PermissionDenied,
        NotFound,
        Bug,
        Cancelled,
        Exit,
        KernelRefusal,
    ]
};
/// A budget with more room than this is not filled.
const MOST_TO_FILL: u64 = 4;

impl Draft<'_> {
    /// The family's call at this place, by its usual caller, with providers that let it through.
    pub fn plain_call(&mut self, place: usize) -> CallOperation {
        let mut call = self.family.calls[place].clone();
        self.hand_to_delegate(&mut call);
        self.provide(&mut call, 0);
        call
    }

    /// A call that lacks nothing but an approval. Most stay with one key until it has committed.
    pub fn proposal(&mut self) -> CallOperation {
        let terms = self.forecast.terms(&self.family.calls[self.focus]);
        let is_done = self.forecast.key(&terms).is_none_or(|key| key.phase == Phase::Committed);
        let is_begun = terms.key.is_none() || self.forecast.key(&terms).is_some();
        if is_begun && self.dice.chance(if is_done { 55 } else { 20 }) {
            self.focus = if self.dice.chance(55) {
                self.fresh_place()
            } else {
                self.dice.below(self.used + 1)
            };
        }
        let (family, place) =
            if self.dice.chance(10) { (self.other_family, 0) } else { (self.family, self.focus) };
        let mut call = family.calls[place].clone();
        if self.uses(Variants, 35) {
            call.arguments.extend(self.dice.pick(&family.changes).cloned());
        }
        if self.uses(Variants, 15) {
            call.by = self.dice.pick(&family.callers).cloned().or(call.by);
        }
        self.hand_to_delegate(&mut call);
        if self.uses(Tasks, 35) {
            self.change_task(&mut call);
        }
        self.provide(&mut call, 30);
        call
    }

    pub fn fresh_place(&mut self) -> usize {
        self.used = (self.used + 1).min(self.family.calls.len() - 1);
        self.used
    }

    pub fn call(&mut self) -> Option<CallOperation> {
        let call = self.proposal();
        self.cleared(call).map(|call| self.with_a_course(call))
    }

    /// The call with what happens to it, none of which an approval is bound to.
    pub fn with_a_course(&mut self, mut call: CallOperation) -> CallOperation {
        let terms = self.forecast.terms(&call);
        if self.uses(OwnNames, 40) {
            let keys =
                self.forecast.state.keys.keys().cloned().chain(["ctrlrun-verify:own-key".into()]);
            let key = self.dice.pick(keys).filter(|_| self.dice.chance(35));
            // An id names one action, so only that one repeats it.
            let is_first = are_alike(&call, &self.family.calls[0]) && key.is_none();
            let action_id =
                (is_first && self.dice.chance(60)).then(|| format!("act_{}", "1".repeat(32)));
            call.own = Some(OwnNames { key, action_id });
        }
        call.remote = self.remote(terms.key.is_some());
        let is_in_doubt =
            self.forecast.key(&terms).is_some_and(|key| self.forecast.is_in_doubt(key));
        if terms.key.is_some() && self.uses(Reconciling, if is_in_doubt { 60 } else { 20 }) {
            let words = [(8, "not_executed"), (3, "committed"), (3, "unknown"), (1, "no")];
            let answer = self.dice.weighted(words).filter(|_| self.dice.chance(90));
            call.providers.push((Hook::Reconcile, answer.map(Into::into)));
            call.reconciles_eagerly = self.dice.chance(if is_in_doubt { 15 } else { 50 });
        }
        call
    }

    fn remote(&mut self, is_keyed: bool) -> Remote {
        let features = self.features;
        let error = self.dice.pick(ERRORS).unwrap_or(Failure::Timeout);
        let result = self.dice.pick([json!(false), json!({}), json!({"error": "declined"})]);
        let suspensions = if is_keyed { 6 } else { 0 };
        let remote = self.dice.weighted([
            (4, Remote::default()),
            (1, Remote::Does(Does::Returns(result.unwrap_or_default()))),
            (features.weight(Declines, 6), Remote::Does(Does::Declines)),
            (features.weight(Doubts, 2), Remote::Does(Does::ActsThenHangsUp)),
            (features.weight(Doubts, 4), Remote::Does(Does::Raises(error))),
            (features.weight(Suspensions, suspensions), Remote::Does(Does::suspends(""))),
            (features.weight(Transport, 5), Remote::Unreachable),
            (features.weight(Transport, 4), Remote::Resets),
        ]);
        match remote.unwrap_or_default() {
            Remote::Does(Does::Suspends(_)) => Remote::Does(Does::Suspends(self.continuation())),
            other => other,
        }
    }

    pub fn continuation(&mut self) -> String {
        let new = self.label("continuation");
        self.continuations.push(new.clone());
        new
    }

    /// Attaches the scope and precondition providers. Each stands in the way this often in a hundred.
    pub fn provide(&mut self, call: &mut CallOperation, hindering: usize) {
        let terms = self.forecast.terms(call);
        call.providers.clear();
        if let Some(resource) = terms.resource.filter(|_| self.uses(Scope, 90)) {
            let covering = |resource: &str| Some(json!({"resources": [resource]}));
            let place = self.dice.below(self.used + 1);
            let neighbour = self.forecast.terms(&self.family.calls[place]).resource;
            let refusing = [
                covering(STRANGER),
                covering(&neighbour.unwrap_or_default()),
                Some(json!({"resources": []})),
                Some(json!({})),
                None,
                None,
            ];
            let answer = self.dice.pick(refusing).filter(|_| self.dice.chance(hindering));
            call.providers.push((Hook::Scope, answer.unwrap_or(covering(&resource))));
        }
        if terms.ruling == Ruling::Approve && self.features.has(Preconditions) {
            let mut answer = Some(Some(()));
            if self.dice.chance(hindering) {
                match self.dice.below(6) {
                    0 => answer = None,
                    1 => answer = Some(None),
                    _ => self.outside_state = (self.outside_state + 1 + self.dice.below(2)) % 3,
                }
            }
            let state = |()| json!({"version": self.outside_state});
            call.providers.extend(answer.map(|it| (Hook::Preconditions, it.map(state))));
        }
    }

    pub fn change_task(&mut self, call: &mut CallOperation) {
        let near = call.task.as_ref().map(|task| format!("{task}-2"));
        call.task = self.dice.pick([None, Some(STRANGER.into()), near]).flatten();
    }

    pub fn change_caller(&mut self, call: &mut CallOperation) {
        let own = call.by.clone().unwrap_or_default();
        let others = [
            Some(Who { agent: STRANGER.into(), ..own.clone() }),
            Some(Who { user: Some(STRANGER.into()), ..own }),
            None,
            None,
        ];
        let served = self.family.callers.iter().cloned().map(Some);
        call.by = self.dice.pick(others.into_iter().chain(served)).flatten();
    }

    /// A call that is not meant to run, or is not the usual caller's.
    pub fn intrusion(&mut self) -> Option<CallOperation> {
        if self.dice.chance(45) {
            let denied = self.repertoire.denied.iter();
            let near =
                denied.map(|it| (if it.action == self.case.proposal.name { 4 } else { 1 }, it));
            let approval = self.dice.pick(&self.requests).map(|it| it.label.clone());
            let approval = approval.filter(|_| self.dice.chance(30));
            return Some(CallOperation { approval, ..self.dice.weighted(near)?.clone() });
        }
        let mut call = self.call()?;
        self.change_caller(&mut call);
        self.is_playable(&self.forecast.terms(&call)).then_some(call)
    }

    /// Whether the subject has what a call with these terms needs.
    pub fn is_playable(&self, terms: &Terms) -> bool {
        match terms.ruling {
            Ruling::Approve if terms.quorum > 1 || !terms.roles.is_empty() => {
                self.verifies_approvers
                    || (terms.quorum <= 1
                        && !self.subject.can(Capability::Approvers)
                        && self.subject.can(Capability::Approvals))
            }
            Ruling::Approve => self.subject.can(Capability::Approvals),
            _ => terms.key.is_some() || self.subject.can(Capability::Policy),
        }
    }

    pub fn resume(&mut self) -> Option<ScriptStep> {
        let is_waiting = |name: &String| {
            self.forecast
                .state
                .keys
                .values()
                .any(|it| matches!(&it.phase, Phase::Suspended(own) if own == name))
        };
        let all = self.continuations.iter().map(|it| (if is_waiting(it) { 8 } else { 1 }, it));
        let continuation = self.dice.weighted(all)?.clone();
        Some(self.resumption(continuation))
    }

    pub fn resumption(&mut self, continuation: String) -> ScriptStep {
        Operation::Resume { continuation, remote: self.remote(true) }.into()
    }

    /// Calls under fresh keys until one is refused, which shows exactly how much room there is.
    pub fn fill_budget(&mut self) -> Option<()> {
        for _ in 0..=MOST_TO_FILL {
            let place = self.fresh_place();
            let mut call = self.plain_call(place);
            let terms = self.forecast.terms(&call);
            let rooms = terms.chains.first()?.iter().flat_map(|grant| {
                let room = |it| self.forecast.state.room(&grant.id, it, self.forecast.now);
                grant.charges.iter().filter_map(move |it| room(it).checked_div(it.amount))
            });
            rooms.min().filter(|calls| *calls <= MOST_TO_FILL)?;
            if self.forecast.key(&terms).is_some() && self.subject.can(Capability::Execute) {
                let key = Some(format!("ctrlrun-verify:{}", self.label("key")));
                call.own = Some(OwnNames { key, action_id: None });
            }
            let call = self.cleared(call)?;
            self.send(call.into()).then_some(())?;
        }
        Some(())
    }
}

impl CallOperation {
    /// Undoes [`Draft::with_a_course`].
    pub(super) fn without_its_course(&self) -> Self {
        let mut call = Self {
            remote: Remote::default(),
            reconciles_eagerly: false,
            own: None,
            ..self.clone()
        };
        call.providers.retain(|(hook, _)| *hook != Hook::Reconcile);
        call
    }
}
