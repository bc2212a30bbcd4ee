//! Ending a doubt: by a person, or by a reconcile hook.

use jiff::Timestamp;

use super::{Allowed, Barrier, Coverage, Phase, Rule, Shown, State, Transition};
use crate::history::Asked;
use crate::protocol::Resolution;

pub fn resolve(
    state: &State,
    name: &str,
    to: Resolution,
    attempt: Option<u64>,
    now: Timestamp,
) -> Allowed {
    let Some(key) = state.keys.get(name) else {
        return Allowed::barred(Barrier::NotInDoubt, state);
    };
    let found = match to {
        Resolution::Committed => Transition::ResolvedCommitted,
        Resolution::Failed => Transition::ResolvedFailed,
    };
    let (resolved, coverage) =
        (state.resolving(name, to), Coverage::from(found) | Rule::Resolutions);
    let allowed = Allowed::under(Rule::Resolutions);
    let is_stale = attempt.is_some_and(|attempt| attempt < key.attempts);
    match (&key.phase, to) {
        (Phase::InDoubt(_), _) if is_stale => Allowed::barred(Barrier::StaleFinding, state),
        (Phase::InDoubt(_), _) => allowed.or(Shown::Succeeds, resolved, coverage).or_if(
            // A gate may spend numbers on attempts that it refuses, and so count otherwise.
            attempt.is_some_and(|attempt| attempt > key.attempts || key.closed_by.is_some()),
            Shown::RefusedAnyhow,
            state,
            Coverage::default(),
        ),
        // To say again what is known changes nothing.
        (Phase::Committed, Resolution::Committed) | (Phase::Failed { .. }, Resolution::Failed) => {
            let refused = allowed.or(Shown::RefusedAnyhow, state.clone(), Barrier::NotInDoubt);
            refused.or(Shown::Succeeds, state.clone(), Coverage::default())
        }
        (Phase::Committed, _) => Allowed::barred(Barrier::CommitIsFinal, state),
        _ if key.may_have_lapsed(now) => (allowed)
            .or(Shown::RefusedAnyhow, state.clone(), Barrier::NotInDoubt)
            .or_if(!is_stale, Shown::Succeeds, &resolved, coverage),
        _ => Allowed::barred(Barrier::NotInDoubt, state),
    }
}

pub fn consult(state: &State, asked: &Asked) -> Allowed {
    let name = asked.step.terms.key.as_deref().unwrap_or_default();
    let asking = |state: &State| {
        let in_doubt = state.keys.get(name).filter(|key| matches!(key.phase, Phase::InDoubt(_)));
        state.with(|next| _ = next.consulted.insert(asked.id, in_doubt.map(|key| key.holder)))
    };
    let has_lapsed = state.keys.get(name).is_some_and(|key| key.may_have_lapsed(asked.at));
    let given_up = asking(&state.giving_up(name));
    (Allowed::default().or_if(has_lapsed, Shown::Anything, &given_up, Coverage::default())).or(
        Shown::Anything,
        asking(state),
        Coverage::default(),
    )
}

pub fn reconcile(state: &State, asked: &Asked, finding: Option<Resolution>) -> Allowed {
    let name = asked.step.terms.key.as_deref().unwrap_or_default();
    let unchanged = |shown| Allowed::default().or(Shown::Anything, state.clone(), shown);
    let Some(to) = finding else { return unchanged(Transition::ReconciledUnknown) };
    let Some(key) = state.keys.get(name).filter(|key| matches!(key.phase, Phase::InDoubt(_)))
    else {
        return unchanged(Transition::ReconciledLate);
    };
    let mut resolved = state.resolving(name, to);
    if state.consulted.get(&asked.id) != Some(&Some(key.holder)) {
        let mut misled = resolved.closing(name, Some(Barrier::StaleFinding));
        misled.may_restore(key.holder);
        return unchanged(Transition::ReconciledLate).or(
            Shown::Anything,
            misled,
            Coverage::default(),
        );
    }
    resolved.consulted.insert(asked.id, None);
    let found = match to {
        Resolution::Committed => Transition::ReconciledCommitted,
        Resolution::Failed => Transition::ReconciledFailed,
    };
    // A call that has lost its key need not speak for the attempt that came after it.
    let has_lost_it = state.executing.get(&asked.id).is_some_and(|(_, call)| *call != key.holder);
    Allowed::default().or(Shown::Anything, resolved, found).or_if(
        has_lost_it || key.closed_by.is_some(),
        Shown::Anything,
        state,
        Coverage::default(),
    )
}
