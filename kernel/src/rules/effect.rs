//! Who may attempt an effect next.
//!
//! A key reopens only on proof that nothing happened. A lapsed lease is no proof: its holder may
//! have acted and then died.

use jiff::Timestamp;

use crate::store::{Effect, EffectState};
use crate::{Reason, Refusal};

/// The answer to a caller that wants a key.
#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    /// The caller may have this attempt.
    Attempt(u32),
    Refuse(Reason),
    /// The holder's lease has lapsed: store [`lapse`], and refuse as ambiguous.
    Lapsed,
}

pub fn admit(effect: Option<&Effect>, now: Timestamp) -> Admission {
    let Some(effect) = effect else { return Admission::Attempt(1) };
    match effect.state {
        EffectState::Failed => Admission::Attempt(effect.attempt.saturating_add(1)),
        EffectState::Committed => Admission::Refuse(Reason::Committed),
        EffectState::Ambiguous => Admission::Refuse(Reason::Ambiguous),
        _ if effect.is_held(now) => Admission::Refuse(Reason::InProgress),
        EffectState::Reserved | EffectState::Executing => Admission::Lapsed,
    }
}

/// Why a key is not to be had, in words.
pub fn refusal(reason: Reason, key: &str) -> Refusal {
    let why = match reason {
        Reason::Committed => "has already been committed",
        Reason::InProgress => "is held by an attempt that is still running",
        _ => "has an unknown outcome; find out what happened, then resolve it",
    };
    Refusal::new(reason, format!("the effect {key:?} {why}"))
}

/// One attempt's claim on a key.
#[derive(Clone, Copy, Debug)]
pub struct Holder<'a> {
    pub key: &'a str,
    pub action_id: &'a str,
    /// A retry may reuse an action id, so the id alone does not tell attempts apart.
    pub attempt: u32,
}

impl Holder<'_> {
    pub fn owns(&self, effect: &Effect) -> bool {
        effect.action_id == self.action_id && effect.attempt == self.attempt
    }

    /// The record of this attempt, which replaces `previous`.
    pub fn take(
        &self,
        previous: Option<&Effect>,
        state: EffectState,
        until: Timestamp,
        now: Timestamp,
    ) -> Effect {
        Effect {
            key: self.key.to_owned(),
            state,
            action_id: self.action_id.to_owned(),
            attempt: self.attempt,
            lease_expires_at: Some(until),
            result_json: None,
            error: None,
            created_at: previous.and_then(|effect| effect.created_at).or(Some(now)),
            updated_at: Some(now),
            resolved_by: None,
        }
    }

    /// Why this attempt may not write to a record.
    pub fn lost(&self, effect: Option<&Effect>, now: Timestamp) -> Refusal {
        match effect.map(|effect| admit(Some(effect), now)) {
            Some(Admission::Refuse(reason)) => refusal(reason, self.key),
            _ => Refusal::new(
                Reason::KeyLost,
                format!("attempt {} no longer holds the effect {:?}", self.attempt, self.key),
            ),
        }
    }
}

/// The record once it is no longer held.
pub fn end(effect: &Effect, state: EffectState, error: Option<String>, now: Timestamp) -> Effect {
    Effect { state, error, lease_expires_at: None, updated_at: Some(now), ..effect.clone() }
}

pub fn lapse(effect: &Effect, now: Timestamp) -> Effect {
    let error = "lease expired: no outcome was reported in time".to_owned();
    end(effect, EffectState::Ambiguous, Some(error), now)
}

/// What becomes of an outcome that an attempt reports.
#[derive(Debug, PartialEq, Eq)]
pub enum Settlement {
    Record,
    /// The attempt reports success after it lost the key. Whatever was said of it since, it acted:
    /// its charges count, and the record is to be [`close`]d.
    LateSuccess,
    /// The record is ambiguous already, for a reason that matters more than this one.
    Agrees,
    TooLate,
}

/// The lease is not consulted: a late outcome stands if nobody has noticed the lapse.
pub fn settle(holder: Holder<'_>, effect: &Effect, outcome: EffectState) -> Settlement {
    use EffectState::{Ambiguous, Committed, Executing, Reserved};
    match (holder.owns(effect), effect.state, outcome) {
        (true, Ambiguous, Ambiguous) if tells_of_success(effect) => Settlement::Agrees,
        (true, Executing, _) | (true, Reserved | Ambiguous, Ambiguous) => Settlement::Record,
        (_, _, Committed) => Settlement::LateSuccess,
        _ => Settlement::TooLate,
    }
}

/// How the error of a record starts once a late success has closed it.
const LATE_SUCCESS: &str = "success was reported late by attempt";

fn tells_of_success(effect: &Effect) -> bool {
    effect.error.as_ref().is_some_and(|error| error.starts_with(LATE_SUCCESS))
}

fn was(effect: &Effect) -> String {
    effect.error.as_ref().map(|error| format!(" (was: {error})")).unwrap_or_default()
}

/// The record once `attempt` has reported success late, unless it is committed and so stays.
///
/// An attempt that holds the key loses it, or its failure would open the key again.
pub fn close(effect: &Effect, attempt: u32, now: Timestamp) -> Option<Effect> {
    (effect.state != EffectState::Committed).then(|| {
        let error = format!("{LATE_SUCCESS} {attempt}{}", was(effect));
        Effect { resolved_by: None, ..end(effect, EffectState::Ambiguous, Some(error), now) }
    })
}

/// Whether a finding of `state`, sought when the record was `asked`, speaks for it as it now is.
///
/// It is about one attempt, and it cannot deny a success that was reported while it was sought.
pub fn speaks_for(asked: &Effect, state: EffectState, effect: &Effect) -> bool {
    let has_news = tells_of_success(effect) && effect.error != asked.error;
    effect.attempt == asked.attempt && !(has_news && state == EffectState::Failed)
}

/// The record once someone has said what happened. Only an ambiguous effect can be resolved.
pub fn resolve(effect: &Effect, state: EffectState, by: &str, now: Timestamp) -> Option<Effect> {
    (effect.state == EffectState::Ambiguous).then(|| {
        let error = format!("resolved {state} by {by}{}", was(effect));
        Effect { resolved_by: Some(by.to_owned()), ..end(effect, state, Some(error), now) }
    })
}
