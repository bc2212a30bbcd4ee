//! The end of an executor's run, and the resumption of one that was suspended.

use jiff::Timestamp;

use super::{Allowed, Barrier, Coverage, Key, Phase, Rule, Shown, State, Transition, after};
use crate::history::Asked;
use crate::step::{Does, StepId};

/// What an executor knows when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending<'h> {
    Succeeded,
    Declined,
    Raised,
    Suspended(&'h str),
    /// The transport could not connect.
    Unsent,
    /// The transport sent a request, and got no answer.
    Unanswered,
}

impl<'h> Ending<'h> {
    /// `is_received` is whether a byte of the executor's own requests arrived.
    pub fn of(remote: &'h Does, is_received: bool) -> Self {
        match remote {
            Does::Succeeds | Does::Returns(_) => Self::Succeeded,
            Does::Declines => Self::Declined,
            Does::ActsThenHangsUp | Does::Raises(_) | Does::Fails(_) => Self::Raised,
            Does::Suspends(continuation) => Self::Suspended(continuation),
            Does::Redirects(_) if is_received => Self::Unanswered,
            Does::Redirects(_) => Self::Unsent,
        }
    }

    fn duty(self) -> Rule {
        match self {
            Self::Unsent | Self::Unanswered => Rule::RequestOutcomes,
            _ => Rule::Outcomes,
        }
    }

    /// What the caller is told as a rule, and the transition that this is.
    fn usual(self) -> (Shown, Coverage) {
        let (shown, transition) = match self {
            Self::Succeeded => (Shown::Succeeds, Transition::Commits),
            Self::Declined | Self::Unsent => (Shown::NotExecuted, Transition::Fails),
            Self::Raised | Self::Unanswered => (Shown::Doubt, Transition::IsLost),
            Self::Suspended(_) => (Shown::Suspended, Transition::Suspends),
        };
        (shown, Coverage::from(transition) | self.duty())
    }
}

impl State {
    /// Whether the key's attempt has lost its authority, about which no guarantee speaks.
    fn is_unauthorised(&self, key: &Key, now: Timestamp) -> bool {
        let has_ended = |(id, expiry): &(String, Option<Timestamp>)| {
            self.is_revoked(id) || expiry.is_some_and(|expiry| now > expiry)
        };
        key.grants.iter().any(has_ended)
    }
}

pub fn settle(state: &State, asked: &Asked, ending: Ending, latest: Timestamp) -> Allowed {
    let (allowed, (shown, coverage)) = (Allowed::under(ending.duty()), ending.usual());
    let held = state.executing.get(&asked.id);
    let Some((name, call, key)) =
        held.and_then(|(name, call)| Some((name, *call, state.keys.get(name)?)))
    else {
        // What another call of the process has sent may count against this one.
        let may_doubt = ending == Ending::Unsent && asked.step.inside.is_some();
        let allowed = allowed.or(shown, state.clone(), coverage);
        return allowed.or_if(may_doubt, Shown::Doubt, state, coverage);
    };
    let Phase::Running { is_resumed } = key.phase else {
        return settle_late(state, name, call, ending);
    };
    if key.holder != call {
        return settle_late(state, name, call, ending);
    }
    let has_lapsed = key.may_have_lapsed(latest);
    let coverage = coverage.when(has_lapsed, Transition::EndsAfterLease);
    let given_up = state.giving_up(name);
    let ends = |allowed: Allowed, phase| allowed.or(shown, state.moving(name, phase), coverage);
    let failed = Phase::Failed { is_resolved: false };
    match ending {
        Ending::Succeeded => {
            ends(allowed, Phase::Committed).or_if(has_lapsed, Shown::Doubt, &given_up, coverage)
        }
        Ending::Raised => ends(allowed, Phase::InDoubt(Barrier::AfterError)),
        Ending::Unanswered => ends(allowed, Phase::InDoubt(Barrier::AfterRequest)),
        // An earlier round may have sent a request.
        Ending::Unsent if is_resumed => {
            let in_doubt = state.moving(name, Phase::InDoubt(Barrier::AfterRequest));
            allowed.or(Shown::Doubt, in_doubt, coverage)
        }
        Ending::Declined | Ending::Unsent => {
            let is_nested = ending == Ending::Unsent && asked.step.inside.is_some();
            let may_doubt = has_lapsed || is_resumed || is_nested || key.closed_by.is_some();
            ends(allowed, failed).or_if(may_doubt, Shown::Doubt, &given_up, coverage)
        }
        Ending::Suspended(continuation) => {
            let mut suspended = state.moving(name, Phase::Suspended(continuation.into()));
            let lease = (after(asked.at, asked.lease), after(latest, asked.lease).max(key.lease.1));
            suspended.keys.get_mut(name).into_iter().for_each(|key| key.lease = lease);
            let is_used = |key: &Key| {
                matches!(&key.phase, Phase::Suspended(other) if other == continuation)
                    || key.abandoned.iter().any(|other| other == continuation)
            };
            let may_refuse = has_lapsed
                || state.is_unauthorised(key, latest)
                || state.keys.values().any(is_used);
            (allowed.or(shown, suspended, coverage))
                .or_if(may_refuse, Shown::Doubt, &given_up, Transition::SuspensionRefused)
                .or_if(may_refuse, Shown::Doubt, state, Transition::SuspensionRefused)
        }
    }
}

/// The attempt was given up before it ended. Only a success can still change anything for sure.
fn settle_late(state: &State, name: &str, call: StepId, ending: Ending) -> Allowed {
    let key = &state.keys[name];
    let is_in_doubt = matches!(key.phase, Phase::InDoubt(_));
    let coverage = match key.holder == call {
        true if is_in_doubt => Transition::EndsInDoubt,
        true => Transition::EndsAfterResolution,
        false => Transition::EndsAfterRenewal,
    };
    let allowed = Allowed::under(ending.duty());
    let is_released = key.holder != call || matches!(key.phase, Phase::Failed { .. });
    if matches!(ending, Ending::Declined | Ending::Unsent) || !is_released {
        let lands = ending == Ending::Succeeded && is_in_doubt;
        let landed = state.moving(name, Phase::Committed);
        let allowed = allowed.or(Shown::Anything, state.clone(), coverage);
        // What was found out before this word came may be taken for outdated.
        let noted = state.clone().closing(name, Some(Barrier::LateSuccess));
        let allowed = allowed.or_if(is_in_doubt, Shown::Anything, &noted, coverage);
        return allowed.or_if(lands, Shown::Succeeds, &landed, coverage);
    }
    let heard_of = state.with(|next| next.may_restore(call));
    let is_final = key.phase == Phase::Committed;
    if ending != Ending::Succeeded {
        let may_close = key.holder == call;
        let allowed = allowed.or(Shown::Anything, state.clone(), coverage);
        return allowed.or_if(may_close, Shown::Anything, &heard_of.giving_up(name), coverage);
    }
    if is_final {
        return allowed.or(Shown::Anything, heard_of, coverage);
    }
    // However the gate has it down, no attempt may follow until somebody has found out again.
    let mut closed = heard_of.closing(name, Some(Barrier::LateSuccess));
    closed.may_restore(key.holder);
    (allowed.or(
        Shown::Anything,
        closed.moving(name, Phase::InDoubt(Barrier::LateSuccess)),
        coverage,
    ))
    .or(Shown::Anything, closed.moving(name, Phase::Committed), coverage)
    .or(Shown::Anything, closed, coverage)
}

pub fn resume(state: &State, asked: &Asked, continuation: &str) -> Allowed {
    let is_it = |key: &Key| matches!(&key.phase, Phase::Suspended(own) if own == continuation);
    let Some((name, key)) = state.keys.iter().find(|(_, key)| is_it(key)) else {
        let is_taken =
            |key: &Key| key.is_leased() && key.abandoned.iter().any(|it| it == continuation);
        let is_taken = state.keys.values().any(is_taken);
        return Allowed::barred(
            if is_taken { Barrier::KeyTaken } else { Barrier::NotSuspended },
            state,
        );
    };
    let resumed = state.with(|next| {
        next.executing.insert(asked.id, (name.clone(), key.holder));
        let lease = (key.lease.0, key.lease.1.max(after(asked.at, asked.lease)));
        let phase = Phase::Running { is_resumed: true };
        next.keys.insert(name.clone(), Key { phase, lease, ..key.clone() });
    });
    let (has_lapsed, refused) = (key.may_have_lapsed(asked.at), Transition::ResumptionRefused);
    let may_refuse = has_lapsed || state.is_unauthorised(key, asked.at);
    (Allowed::under(Rule::ResumesOnce).or_if(has_lapsed, Shown::RefusedAnyhow, state, refused))
        .or(Shown::Runs, resumed, Transition::Resumes)
        .or_if(may_refuse, Shown::RefusedAnyhow, &state.giving_up(name), refused)
        .or_if(may_refuse, Shown::RefusedAnyhow, state, refused)
}
